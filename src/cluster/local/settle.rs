//! What an attempt's outcome means, and whether another follows.

use rand::Rng;

use super::{Local, NO_ROUTE};
use crate::balance::Outcome as Blame;
use crate::cluster::call::{MOST_TRIED, Purpose, Stage};
use crate::cluster::setup::Rules;
use crate::cluster::{Attempt, Call, Outcome, Verdict};
use crate::policy::lag::Latency;
use crate::policy::limit::Ending;
use crate::policy::retry;
use crate::time::Time;

impl Local {
    /// Called once per attempt, at the response head or the failure. `replayable` says that all
    /// of the request can be sent again.
    #[inline]
    pub fn settle(
        &mut self,
        call: &mut Call,
        attempt: &mut Attempt,
        outcome: Outcome,
        replayable: bool,
        now: Time,
        rng: &mut impl Rng,
    ) -> Verdict {
        let latency = Latency::new(now - attempt.sent, call.ask.lag);
        let lane = self.lanes.touch(call.lane);
        let blame = match outcome {
            // The time went on our own event loop.
            Outcome::TimedOut | Outcome::ConnectFailed if latency.net < latency.gross / 2 => {
                Blame::Ignored
            }
            _ => blame(outcome, &lane.rules),
        };
        let is_response = matches!(outcome, Outcome::Response { .. } | Outcome::Connected);
        lane.counts.responses += u64::from(is_response);
        lane.counts.response_micros += u64::from(is_response) * latency.net.as_micros() as u64;
        if is_response && blame != Blame::Failure {
            lane.fastest.record(latency.gross, now);
        }
        self.balance.record(&mut attempt.lease, blame, now);
        self.measure(attempt, outcome, blame, latency, now);

        call.unsettled = call.unsettled.saturating_sub(1);
        if !self.is_acceptable(call, outcome, blame) {
            if call.unsettled > 0 {
                return Verdict::AwaitOther;
            }
            if replayable && self.repeat(call, outcome, now, rng) {
                return Verdict::Retry;
            }
        }
        self.conclude(call, attempt, blame, now);
        self.stop_pending(call, is_response);
        Verdict::Final
    }

    /// Explains, for operators, the failure that is about to be settled.
    pub fn failed_to_connect(&mut self, attempt: &Attempt, cause: &'static str) {
        self.balance.failed_to_connect(&attempt.lease, cause);
    }

    /// The exchange is over. `late` is what was learnt after the head: a gRPC status in the
    /// trailers, or that the body was cut short.
    #[inline]
    pub fn release(&mut self, mut attempt: Attempt, late: Option<Outcome>, now: Time) {
        self.measure(&mut attempt, Outcome::Abandoned, Blame::Ignored, Latency::default(), now);
        if let Some(outcome) = late {
            let lane = self.lanes.touch(attempt.lane);
            let blame = blame(outcome, &lane.rules);
            if blame != Blame::Success {
                self.balance.record(&mut attempt.lease, blame, now);
            }
            if let (Blame::Failure, Outcome::Response { .. }, Some((epoch, client))) =
                (blame, outcome, attempt.credited)
            {
                lane.breaker.retract(epoch, client);
            }
        }
        self.lanes[attempt.lane].users -= 1;
        self.balance.release(attempt.lease, now);
        self.in_flight.change(-1, now);
        self.has_news = true;
        self.wake_parked();
    }

    /// Gives the attempt's slot back, if it still has it.
    #[inline]
    fn measure(
        &mut self,
        attempt: &mut Attempt,
        outcome: Outcome,
        blame: Blame,
        latency: Latency,
        now: Time,
    ) {
        let Some((index, slot)) = attempt.slot.take() else { return };
        let ending = match (outcome, blame) {
            (_, Blame::Success) => Ending::Served(latency),
            (Outcome::TimedOut, Blame::Failure) => Ending::TimedOut(latency),
            (Outcome::TimedOut | Outcome::Abandoned, _) => Ending::Abandoned,
            (Outcome::Response { .. } | Outcome::Reset, _) => Ending::Failed,
            _ => Ending::Unsent,
        };
        self.lanes.touch(index).gate.finish(slot, ending, now);
        self.serve(Some(index), now);
    }

    /// Whether the outcome will do, or another attempt might bring a better one.
    #[inline]
    fn is_acceptable(&self, call: &Call, outcome: Outcome, blame: Blame) -> bool {
        let Outcome::Response { status, grpc_status, shed, .. } = outcome else {
            return outcome == Outcome::Connected;
        };
        let retry = self.lanes[call.lane].rules.retry.as_ref();
        !shed
            && blame != Blame::Failure
            && !retry.is_some_and(|retry| retry.covers(as_http(status, grpc_status)))
    }

    /// Schedules another attempt, if one is safe, useful and paid for.
    #[cold]
    fn repeat(&mut self, call: &mut Call, outcome: Outcome, now: Time, rng: &mut impl Rng) -> bool {
        let lane = &self.lanes[call.lane];
        let settings = lane.rules.retry.as_ref();
        let may_repeat = call.ask.idempotent || settings.is_some_and(|it| it.non_idempotent);
        let has_free_repeat = usize::from(call.free_repeats) + 1 < MOST_TRIED;
        let route = call.ask.route.unwrap_or(NO_ROUTE);

        let (purpose, retry_after) = match outcome {
            Outcome::ConnectFailed
                if has_free_repeat && self.balance.has_untried(route, &call.tried, now) =>
            {
                (Purpose::Failover, None)
            }
            Outcome::Unprocessed if has_free_repeat => (Purpose::Failover, None),
            Outcome::Stale if may_repeat && !call.resent => (Purpose::Resend, None),
            Outcome::Stale | Outcome::Reset | Outcome::TimedOut if may_repeat => {
                (Purpose::Retry, None)
            }
            Outcome::Response { status, grpc_status, shed: false, retry_after }
                if may_repeat
                    && settings.is_some_and(|it| it.covers(as_http(status, grpc_status))) =>
            {
                (Purpose::Retry, retry_after)
            }
            _ => return false,
        };

        let mut due = now;
        if purpose == Purpose::Retry {
            let retries = u32::from(call.retries);
            let settings =
                settings.filter(|it| retries + 1 < it.attempts.get().min(u8::MAX.into()));
            let wait = settings.and_then(|it| retry::backoff(it, retries, retry_after, rng));
            match wait {
                Some(wait) if !lane.breaker.refuses(call.client(), now) => due += wait,
                _ => return false,
            }
        }
        if !lane.fastest.can_finish(due, call.ask.deadline) {
            return false;
        }

        match purpose {
            // It is paid for now, or all the retries that are backing off would go unbudgeted.
            Purpose::Retry => {
                let bucket = self.lanes.payer(call.lane).retries.as_mut();
                if !bucket.is_some_and(|bucket| bucket.try_spend()) {
                    self.lanes[call.lane].counts.retries_denied += 1;
                    return false;
                }
                call.retries += 1;
            }
            Purpose::Resend => call.resent = true,
            _ => call.free_repeats += 1,
        }
        // The backend did nothing wrong, and a key or a cookie may want it again.
        if purpose == Purpose::Resend || (outcome == Outcome::Unprocessed && call.free_repeats == 1)
        {
            call.tried.pop();
        }
        (call.purpose, call.stage) = (purpose, Stage::Due(due));
        true
    }

    /// The breaker and the hedge delay go by whole requests, as their clients see them.
    #[inline]
    fn conclude(&mut self, call: &Call, attempt: &mut Attempt, blame: Blame, now: Time) {
        if blame == Blame::Ignored {
            return;
        }
        let (lane, failed) = (&mut self.lanes[call.lane], blame == Blame::Failure);
        if lane.rules.breaker.is_some() {
            lane.breaker.record(call.epoch, call.client(), failed);
            attempt.credited = (!failed).then_some((call.epoch, call.client()));
        }
        let Some(hedging) = &mut lane.hedging else { return };
        let is_hedge = attempt.purpose == Purpose::Hedge;
        lane.counts.hedges_won += u64::from(is_hedge && !failed);
        hedging.failed += u32::from(failed);
        if blame == Blame::Success {
            hedging.latencies.record(now - if is_hedge { call.since } else { attempt.sent });
        }
    }
}

/// What an outcome says about the backend.
#[inline]
fn blame(outcome: Outcome, rules: &Rules) -> Blame {
    match outcome {
        Outcome::Response { shed: true, .. } => Blame::Ignored,
        Outcome::Response { status, grpc_status, .. } => match as_http(status, grpc_status) {
            status if rules.is_failure(status) => Blame::Failure,
            500.. => Blame::ServerError,
            _ => Blame::Success,
        },
        Outcome::Connected => Blame::Success,
        Outcome::ConnectFailed | Outcome::Reset | Outcome::TimedOut => Blame::Failure,
        Outcome::Unprocessed | Outcome::Stale | Outcome::Abandoned => Blame::Ignored,
    }
}

/// Of gRPC's errors only UNAVAILABLE is a failure; a few more are the server's own.
#[inline]
fn as_http(status: u16, grpc_status: Option<u8>) -> u16 {
    const UNKNOWN: u8 = 2;
    const INTERNAL: u8 = 13;
    const UNAVAILABLE: u8 = 14;
    const DATA_LOSS: u8 = 15;
    match grpc_status {
        Some(UNAVAILABLE) => 503,
        Some(UNKNOWN | INTERNAL | DATA_LOSS) => 500,
        _ => status,
    }
}

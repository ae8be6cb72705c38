//! From a request's arrival to its next attempt.

use arrayvec::ArrayVec;
use rand::Rng;

use super::lane::CLUSTER;
use super::{Local, NO_ROUTE};
use crate::balance::{Unavailable, Want};
use crate::cluster::call::{Purpose, Stage};
use crate::cluster::{Ask, Attempt, Call, Refusal, Step};
use crate::http::Criticality;
use crate::policy::TICK;
use crate::policy::breaker::Pass;
use crate::policy::limit::Admission;
use crate::policy::queue::Ticket;
use crate::time::Time;

impl Local {
    #[inline]
    pub fn begin(&mut self, ask: Ask, now: Time) -> Call {
        let index = self.lanes.of(ask.route);
        let lane = self.lanes.touch(index);
        lane.users += 1;
        lane.counts.arrivals += 1;
        // A TCP connection has no latency to go by.
        let is_limited = lane.rules.limit.is_some() && ask.route.is_some();
        Call {
            ask,
            stage: Stage::New,
            lane: index,
            gate: is_limited.then_some(if lane.rules.has_own_limit { index } else { CLUSTER }),
            since: now,
            tried: ArrayVec::new(),
            purpose: Purpose::First,
            attempts: 0,
            retries: 0,
            free_repeats: 0,
            unsettled: 0,
            resent: false,
            hedged: false,
            pending: false,
            epoch: 0,
        }
    }

    /// A wait never reaches past the call's deadline.
    #[inline]
    pub fn next(&mut self, call: &mut Call, now: Time, rng: &mut impl Rng) -> Step {
        let held = match call.stage {
            Stage::New | Stage::Asking => self.admit(call, now),
            Stage::Queued(ticket) => self.wait_for_slot(call, ticket, now),
            Stage::Due(until) if now < until => Err(Held::Until(until)),
            Stage::Due(_) | Stage::Parked(_) | Stage::Sent => Ok(()),
            Stage::Refused(refusal) => return Step::Refuse(refusal),
        };
        let step = match held.and_then(|()| self.send(call, now, rng)) {
            Ok(attempt) => Step::Send(attempt),
            Err(Held::Until(until)) if now < call.ask.deadline => {
                Step::Wait { until: until.min(call.ask.deadline) }
            }
            Err(Held::Until(_)) => self.refuse(call, Refusal::Deadline, now),
            Err(Held::Refused(refusal)) => self.refuse(call, refusal, now),
        };
        self.serve(call.gate, now);
        step
    }

    /// The request's body has all been sent, so the backend's time to answer starts now.
    pub fn sent(&mut self, attempt: &mut Attempt, now: Time) {
        self.balance.sent(&mut attempt.lease, now);
        if let Some((gate, slot)) = &mut attempt.slot {
            self.lanes.touch(*gate).gate.uploaded(slot, now);
        }
        attempt.sent = now;
        attempt.deadline = self.per_try_deadline(attempt.lane, now);
    }

    #[inline]
    pub fn end(&mut self, mut call: Call, now: Time) {
        self.stop_waiting(&mut call, now);
        self.stop_pending(&mut call, false);
        self.serve(call.gate, now);
        let lane = self.lanes.touch(call.lane);
        lane.users -= 1;
        if call.attempts > 0 {
            lane.counts.by_attempts[usize::from(call.attempts).min(4) - 1] += 1;
        }
    }

    #[inline]
    fn admit(&mut self, call: &mut Call, now: Time) -> Result<(), Held> {
        let Ask { criticality, lag, token, .. } = call.ask;
        let lane = self.lanes.touch(call.lane);
        match lane.breaker.check(call.client(), call.stage == Stage::Asking, now) {
            Pass::Go => call.epoch = lane.breaker.epoch(),
            Pass::Refuse => return Err(Held::Refused(Refusal::CircuitOpen)),
            Pass::Ask { again } => {
                call.stage = Stage::Asking;
                return Err(Held::Until(again));
            }
        }
        if call.gate.is_some()
            && !self.lag.admits(criticality, self.setup.top_criticality, lag, now)
        {
            return Err(Held::Refused(Refusal::ShardOverloaded));
        }
        if !self.bulkhead.try_enter(now) {
            return Err(Held::Refused(Refusal::MaxPending));
        }
        call.pending = true;
        lane.pending += 1;

        let Some(gate) = call.gate else { return Ok(()) };
        let gate = &mut self.lanes.touch(gate).gate;
        let is_refused = match gate.arrive(criticality, now) {
            Admission::Enter => return Ok(()),
            Admission::Refuse => true,
            Admission::Queue => {
                criticality != Criticality::Critical
                    && gate.has_critical_waiting()
                    && self.bulkhead.is_nearly_full(now)
            }
        };
        if is_refused {
            gate.note_shed();
            return Err(Held::Refused(Refusal::ConcurrencyLimit));
        }
        call.stage = Stage::Queued(gate.enqueue(criticality, token));
        call.since = now;
        self.queued += 1;
        Err(Held::Until(gate.gives_up_at(criticality, now)))
    }

    fn wait_for_slot(&mut self, call: &mut Call, ticket: Ticket, now: Time) -> Result<(), Held> {
        let gate = &mut self.lanes.touch(call.gate.unwrap_or(CLUSTER)).gate;
        if !gate.is_waiting(ticket) {
            self.stop_waiting(call, now);
            return Ok(());
        }
        let until = gate.gives_up_at(call.ask.criticality, call.since);
        if now < until {
            return Err(Held::Until(until));
        }
        gate.note_shed();
        Err(Held::Refused(Refusal::ConcurrencyLimit))
    }

    #[inline]
    fn send(&mut self, call: &mut Call, now: Time, rng: &mut impl Rng) -> Result<Attempt, Held> {
        if !self.lanes[call.lane].fastest.can_finish(now, call.ask.deadline) {
            return Err(Held::Refused(Refusal::Deadline));
        }
        match self.pick(call, call.purpose, now, rng) {
            Ok(attempt) => {
                self.stop_waiting(call, now);
                (call.stage, call.since) = (Stage::Sent, now);
                Ok(attempt)
            }
            Err(Unavailable::NoBackend) => Err(Held::Refused(Refusal::NoBackend)),
            Err(Unavailable::Full) => Err(self.park(call, now)),
        }
    }

    #[inline]
    pub(super) fn pick(
        &mut self,
        call: &mut Call,
        purpose: Purpose,
        now: Time,
        rng: &mut impl Rng,
    ) -> Result<Attempt, Unavailable> {
        let want = Want {
            route: call.ask.route.unwrap_or(NO_ROUTE),
            hash: call.ask.hash,
            affinity: call.ask.affinity,
            tried: &call.tried,
            long_lived: call.ask.long_lived,
            first_draw: call.gate.and_then(|gate| self.lanes[gate].gate.first_draw(rng)),
        };
        let lease = self.balance.pick(&want, now, rng)?;
        if call.tried.is_full() {
            call.tried.remove(0);
        }
        call.tried.push(lease.backend());
        call.attempts = call.attempts.saturating_add(1);
        call.unsettled += 1;
        self.in_flight.change(1, now);

        let lane = self.lanes.touch(call.lane);
        lane.users += 1;
        match purpose {
            Purpose::Retry => lane.counts.retries += 1,
            Purpose::Hedge => lane.counts.hedges += 1,
            Purpose::Failover => lane.counts.failovers += 1,
            Purpose::Resend => lane.counts.resends += 1,
            Purpose::First => {
                lane.hedges.iter_mut().for_each(|bucket| bucket.earn());
                if lane.rules.retry.is_some() {
                    self.lanes.payer(call.lane).retries.iter_mut().for_each(|bucket| bucket.earn());
                }
            }
        }
        let has_body = call.ask.has_body;
        Ok(Attempt {
            lease,
            sent: now,
            deadline: self.per_try_deadline(call.lane, now),
            slot: call.gate.map(|gate| (gate, self.lanes.touch(gate).gate.dispatch(has_body, now))),
            lane: call.lane,
            purpose,
            credited: None,
        })
    }

    #[cold]
    fn park(&mut self, call: &mut Call, now: Time) -> Held {
        if !matches!(call.stage, Stage::Parked(_)) {
            call.stage = Stage::Parked(self.parked.push(call.ask.criticality, call.ask.token));
            call.since = now;
        }
        let until = call.since + self.setup.queue_timeout;
        if now >= until {
            return Held::Refused(Refusal::MaxInFlight);
        }
        // Room at its own backend may have been offered only to those ahead, who want another.
        let is_pinned = call.ask.hash.or(call.ask.affinity).is_some();
        Held::Until(if is_pinned { until.min(now + TICK) } else { until })
    }

    #[cold]
    fn refuse(&mut self, call: &mut Call, refusal: Refusal, now: Time) -> Step {
        self.stop_waiting(call, now);
        self.stop_pending(call, false);
        call.stage = Stage::Refused(refusal);
        let counts = &mut self.lanes.touch(call.lane).counts;
        counts.refused[refusal as usize] += 1;
        counts.shed[call.ask.criticality as usize] += u64::from(refusal.is_shed());
        Step::Refuse(refusal)
    }

    #[inline]
    fn stop_waiting(&mut self, call: &mut Call, now: Time) {
        match call.stage {
            Stage::Queued(ticket) => {
                self.lanes.touch(call.gate.unwrap_or(CLUSTER)).gate.leave(ticket, now);
                self.queued -= 1;
            }
            Stage::Parked(ticket) => {
                self.parked.remove(ticket);
                self.wake_parked();
            }
            _ => return,
        }
        call.stage = Stage::Due(now);
    }

    #[inline]
    pub(super) fn stop_pending(&mut self, call: &mut Call, answered: bool) {
        if std::mem::take(&mut call.pending) {
            self.bulkhead.leave(answered);
            self.lanes[call.lane].pending -= 1;
        }
    }

    /// Lets those who wait at a gate have what room it has.
    #[inline]
    pub(super) fn serve(&mut self, gate: Option<u32>, now: Time) {
        if let Some(gate) = gate.filter(|_| self.queued > 0) {
            self.lanes[gate].gate.serve(now, |token| self.wakes.push_back(token));
        }
    }

    /// Whoever gets the room wakes the next in turn.
    #[inline]
    pub(super) fn wake_parked(&mut self) {
        if !self.parked.is_empty() {
            let balance = &self.setup.balance;
            let pins = balance.has_affinity || balance.algorithm == crate::config::Balance::Hash;
            self.wakes.extend(self.parked.tokens().take(if pins { PINNED_WOKEN } else { 1 }));
        }
    }

    #[inline]
    fn per_try_deadline(&self, lane: u32, now: Time) -> Time {
        now.after(self.lanes[lane].rules.retry.as_ref().and_then(|it| it.per_try_timeout.get()))
    }
}

/// Why a call is not sent now.
enum Held {
    Until(Time),
    Refused(Refusal),
}

const PINNED_WOKEN: usize = 8;

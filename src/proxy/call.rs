//! A request's dealings with its cluster, held so that nothing leaks however the request ends.

use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::relay::Pump;
use super::room::{self, Claim, Room};
use super::summary::Summary;
use super::{Failure, ShardCluster};
use crate::cluster::{self, Ask, Attempt, Outcome, Refusal, Step, Verdict};
use crate::config::Timeouts;
use crate::conn::proxy_header::Addresses;
use crate::conn::{Fault, Side};
use crate::metrics::Counter;
use crate::metrics::access_log::Phase;
use crate::pool::{Host, Link, Purpose};
use crate::runtime::{self, Timer, now};
use crate::time::Time;

pub(super) struct Call<'a> {
    pub(super) cluster: &'a Rc<ShardCluster>,
    pub(super) timeouts: &'a Timeouts,
    /// `None` only while it is being dropped.
    core: Option<cluster::Call>,
    token: u32,
    has_waited: bool,
    /// How often it has claimed room from slow clients, and when it may again.
    claims: u8,
    next_claim: Time,
    purpose: Purpose,
    client: &'a Addresses,
}

impl<'a> Call<'a> {
    /// `ask` is completed with what only the shard knows.
    #[inline]
    pub(super) fn begin(
        cluster: &'a Rc<ShardCluster>,
        ask: Ask,
        origin: IpAddr,
        purpose: Purpose,
        timeouts: &'a Timeouts,
        client: &'a Addresses,
    ) -> Self {
        let token = cluster.take_token();
        let long_lived = purpose != Purpose::Request;
        let ask = Ask { token, long_lived, client: fold(origin), lag: runtime::lag(), ..ask };
        let core = Some(cluster.ask(|local| local.begin(ask, now())));
        Self {
            cluster,
            timeouts,
            core,
            token,
            has_waited: false,
            claims: 0,
            next_claim: Time::ZERO,
            purpose,
            client,
        }
    }

    #[inline]
    pub(super) fn set_deadline(&mut self, deadline: Time) {
        if let Some(call) = &mut self.core {
            call.set_deadline(deadline);
        }
    }

    /// Waits for admission, or for a retry's turn, and starts an attempt.
    #[inline]
    pub(super) fn poll_next(
        &mut self,
        timer: &mut Timer,
        summary: &mut Summary,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Leg<'a>, Failure>> {
        let Some(call) = &mut self.core else { return Poll::Pending };
        let rng = &self.cluster.context.rng;
        let step = self.cluster.decide(|local| {
            let step = local.next(call, now(), &mut *rng.borrow_mut());
            // Before the notices are read, as the very call that says to wait may also give a turn.
            if matches!(step, Step::Wait { .. }) {
                self.has_waited = true;
                self.cluster.waiting.borrow_mut().insert(self.token, cx.waker().clone());
            }
            step
        });
        let is_parked = call.is_parked();
        let until = match step {
            Step::Send(attempt) => return Poll::Ready(self.start(attempt, summary)),
            Step::Refuse(Refusal::MaxPending) if self.claim_pending() => now(),
            Step::Refuse(refusal) => return Poll::Ready(Err(Failure::Refused(refusal))),
            Step::Wait { until } if is_parked => until.min(self.claim_backend(|| true)),
            Step::Wait { until } => until,
        };
        // Time stands still within a turn, so a wait that is over asks again in the next.
        let _ = timer.poll_until(until.max(Time::from_nanos(now().as_nanos() + 1)), cx);
        Poll::Pending
    }

    /// Claims room for an attempt that queues at `max_connections`. Says when to call again.
    pub(super) fn claim_connection(&mut self, leg: &Leg<'_>) -> Time {
        // An HTTP/2 connection is dialled by a task that has yet to start.
        self.claim_backend(|| now() > leg.began && !leg.host.is_being_dialled())
    }

    /// Looks again ever less often, and says when.
    fn claim_backend(&mut self, is_queued: impl FnOnce() -> bool) -> Time {
        if now() >= self.next_claim {
            let is_granted =
                is_queued() && Room::Backend(self.cluster.id).claim() == Claim::Granted;
            self.claims = if is_granted { MAX_CLAIMS } else { MAX_CLAIMS.min(self.claims + 1) };
            self.next_claim = now() + Duration::from_millis(1 << self.claims);
        }
        self.next_claim
    }

    /// Whether it is worth asking again in the next turn. Another may take the room first.
    #[cold]
    fn claim_pending(&mut self) -> bool {
        let Some(call) = self.core.as_mut().filter(|_| self.claims < MAX_CLAIMS) else {
            return false;
        };
        self.claims += 1;
        let claim = Room::Pending(self.cluster.id).claim();
        if claim == Claim::Granted {
            call.start_over();
        }
        claim != Claim::Denied
    }

    #[inline]
    pub(super) fn hedge_at(&self) -> Time {
        let at = self.core.as_ref().and_then(|call| self.cluster.ask(|local| local.hedge_at(call)));
        at.unwrap_or(Time::NEVER)
    }

    pub(super) fn hedge(&mut self, summary: &mut Summary) -> Option<Leg<'a>> {
        let (call, rng) = (self.core.as_mut()?, &self.cluster.context.rng);
        let attempt =
            self.cluster.decide(|local| local.hedge(call, now(), &mut *rng.borrow_mut()))?;
        self.start(attempt, summary).ok()
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        leg: &mut Leg<'_>,
        outcome: Outcome,
        is_replayable: bool,
    ) -> Verdict {
        let (Some(call), Some(attempt)) = (&mut self.core, &mut leg.attempt) else {
            return Verdict::Final;
        };
        let rng = &mut *self.cluster.context.rng.borrow_mut();
        self.cluster.decide(|local| local.settle(call, attempt, outcome, is_replayable, now(), rng))
    }

    #[inline]
    fn start(&self, attempt: Attempt, summary: &mut Summary) -> Result<Leg<'a>, Failure> {
        let (cluster, id) = (self.cluster, attempt.backend());
        let Some(host) = cluster.ask(|local| Some(cluster.pool.host(id, local.backend(id)?)))
        else {
            cluster.decide(|local| local.release(attempt, None, now()));
            return Err(Failure::Refused(Refusal::NoBackend));
        };
        summary.attempts += 1;
        summary.phase = Phase::Connect;
        let must_be_new = attempt.wants_fresh_connection();
        let link = if must_be_new { None } else { host.reuse(self.purpose) };
        let connecting = link.is_none().then(|| -> Connecting {
            room::claim_sockets();
            Box::pin(Rc::clone(&host).connect(
                self.purpose,
                must_be_new,
                *self.timeouts,
                *self.client,
            ))
        });
        Ok(Leg {
            cluster,
            attempt: Some(attempt),
            host,
            connecting,
            link,
            upload: None,
            began: now(),
            late: None,
        })
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.has_waited {
            self.cluster.waiting.borrow_mut().remove(&self.token);
        }
        if let Some(call) = self.core.take() {
            self.cluster.decide(|local| local.end(call, now()));
        }
    }
}

/// One attempt, with its connection.
pub(super) struct Leg<'a> {
    cluster: &'a Rc<ShardCluster>,
    /// `None` only while it is being dropped.
    attempt: Option<Attempt>,
    pub(super) host: Rc<Host>,
    connecting: Option<Connecting>,
    link: Option<Link>,
    /// Present once the head has been sent.
    pub(super) upload: Option<Pump>,
    pub(super) began: Time,
    /// What was learnt after the response head.
    pub(super) late: Option<Outcome>,
}

type Connecting = Pin<Box<dyn Future<Output = Result<(Link, bool), Fault>>>>;

impl Leg<'_> {
    #[inline]
    pub(super) fn poll_link(&mut self, cx: &mut Context<'_>) -> Poll<Result<&mut Link, Failure>> {
        if self.host.is_cut() {
            return Poll::Ready(Err(Failure::Cut));
        }
        if let Some(connecting) = &mut self.connecting {
            let connected = ready!(connecting.as_mut().poll(cx));
            self.connecting = None;
            let (link, is_new) = connected.map_err(|fault| self.failed_to_connect(fault))?;
            self.cluster.context.count(Counter::BackendConnectionsOpened, is_new.into());
            self.link = Some(link);
        }
        Poll::Ready(self.link.as_mut().ok_or(Failure::Backend(Fault::Closed)))
    }

    #[cold]
    fn failed_to_connect(&self, fault: Fault) -> Failure {
        let failure = Failure::Backend(fault);
        if let (Some(attempt), Outcome::ConnectFailed) = (&self.attempt, self.outcome_of(failure)) {
            self.cluster.ask(|local| local.failed_to_connect(attempt, fault.as_str()));
        }
        failure
    }

    /// The connection and the upload on it, unless the backend has been cut off.
    #[inline]
    pub(super) fn open(&mut self) -> Option<(&mut Link, &mut Pump)> {
        self.link.as_mut().zip(self.upload.as_mut()).filter(|_| !self.host.is_cut())
    }

    #[inline]
    pub(super) fn awaits_upload(&self) -> bool {
        self.upload.as_ref().is_some_and(Pump::awaits_source)
    }

    /// When `per_try_timeout` ends.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.attempt.as_ref().map_or(Time::NEVER, Attempt::deadline)
    }

    /// The backend's time to answer starts now.
    pub(super) fn upload_has_ended(&mut self) {
        self.began = now();
        if let Some(attempt) = &mut self.attempt {
            self.cluster.ask(|local| local.sent(attempt, now()));
        }
    }

    /// What the policies make of a failure of this attempt.
    pub(super) fn outcome_of(&self, failure: Failure) -> Outcome {
        let is_unsent = self.upload.is_none();
        match failure.outcome() {
            // We ended it, so the backend is not blamed, but another may answer in its place.
            _ if failure == Failure::Cut && is_unsent => Outcome::Unprocessed,
            _ if failure == Failure::Cut => Outcome::Stale,
            // The time went on waiting at `max_connections`.
            Outcome::TimedOut if is_unsent && !self.host.is_being_dialled() => Outcome::Abandoned,
            Outcome::Reset | Outcome::TimedOut if is_unsent => Outcome::ConnectFailed,
            outcome => outcome,
        }
    }

    /// Ends an exchange that failed after its head.
    pub(super) fn abort(&mut self) {
        if let Some(link) = &mut self.link {
            link.abort();
        }
    }
}

impl Drop for Leg<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            link.release();
        }
        if let Some(attempt) = self.attempt.take() {
            self.cluster.decide(|local| local.release(attempt, self.late, now()));
        }
    }
}

#[inline]
fn fold(ip: IpAddr) -> u32 {
    let bits = match ip {
        IpAddr::V4(ip) => u64::from(ip.to_bits()),
        // One client usually has a whole /64.
        IpAddr::V6(ip) => (ip.to_bits() >> 64) as u64,
    };
    (bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

const MAX_CLAIMS: u8 = 8;

#[cfg(test)]
mod tests;

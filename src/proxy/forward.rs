//! Gets a response for a request, over as many attempts as its cluster allows.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use super::call::{Call, Leg};
use super::dispatch::Order;
use super::failure::is_marked_as_shed;
use super::relay::{LONG_PAUSE, Patience, Pump};
use super::room::{Pace, Room};
use super::shard_cluster::Charge;
use super::summary::Summary;
use super::upload::Upload;
use super::{Client, Exchange, Failure, Routing, forwarding};
use crate::cluster::{Ask, Outcome, Refusal, Verdict};
use crate::conn::{Downstream, Fault, Side};
use crate::http::{BodySize, Name, Request, Response, grpc, parse_decimal};
use crate::metrics::access_log::Phase;
use crate::pool::Purpose;
use crate::runtime::{Timer, now};
use crate::time::Time;

/// The client's side of the wait for a response.
pub(super) struct Forward<'a, D> {
    pub(super) exchange: &'a mut Exchange,
    pub(super) down: &'a mut D,
    pub(super) timer: &'a mut Timer,
    pub(super) summary: &'a mut Summary,
}

impl<D: Downstream> Forward<'_, D> {
    /// Leaves the head for the client in `exchange.response`, and its attempt in `state.leg`.
    #[inline]
    pub(super) fn run(
        mut self,
        state: &mut Attempts<'_>,
    ) -> impl Future<Output = Result<(), Failure>> {
        self.summary.phase = Phase::Admission;
        let mut is_first = true;
        poll_fn(move |cx| {
            if std::mem::take(&mut is_first) {
                state.upload.prefetch(self.down, cx)?;
            }
            self.poll_response(state, cx)
        })
    }

    #[inline]
    fn poll_response(
        &mut self,
        state: &mut Attempts<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        loop {
            if state.leg.is_none() && self.poll_attempt(state, cx)?.is_pending() {
                break;
            }
            let Poll::Ready(result) = self.poll_legs(state, cx) else { break };
            let Some(leg) = &mut state.leg else { break };
            self.summary.backend = Some(Rc::clone(&leg.host));
            let outcome = match result {
                Ok(()) => outcome_of_response(&self.exchange.response),
                Err(failure) if failure.is_of_client() => return Poll::Ready(Err(failure)),
                Err(failure) => match leg.outcome_of(failure) {
                    Outcome::Reset
                        if leg.awaits_upload()
                            && now() >= self.down.last_progress() + LONG_PAUSE =>
                    {
                        Outcome::Abandoned
                    }
                    outcome => outcome,
                },
            };
            match state.call.settle(leg, outcome, state.upload.is_replayable()) {
                Verdict::Final => {
                    state.rival = None;
                    return Poll::Ready(result);
                }
                Verdict::Retry => (state.leg, state.rival) = (None, None),
                Verdict::AwaitOther => state.leg = state.rival.take().map(|rival| *rival),
            }
            state.last_failure = result.err();
            state.idle_since = now();
        }
        let awaits_client = state.leg.as_ref().is_some_and(Leg::awaits_upload);
        let holds = awaits_client.then(|| Room::Pending(state.call.cluster.id));
        if state.pace.poll(holds, state.upload.bytes, cx).is_ready() {
            return Poll::Ready(Err(Failure::Displaced));
        }
        self.down.poll_gone(cx).map(|fault| Err(Failure::Client(fault)))
    }

    #[inline]
    fn poll_attempt(
        &mut self,
        state: &mut Attempts<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        // Until the request has ended its timeout does not run, but no wait may be endless.
        let deadline = state.deadline().min(state.idle_since.after(state.call.timeouts.response));
        state.call.set_deadline(deadline.min(state.client_deadline));
        match ready!(state.call.poll_next(self.timer, self.summary, cx)) {
            Ok(leg) => {
                state.leg = Some(leg);
                state.hedge_at = state.call.hedge_at();
                Poll::Ready(Ok(()))
            }
            Err(Failure::Refused(Refusal::Deadline)) if state.client_deadline <= deadline => {
                Poll::Ready(Err(Failure::ClientDeadline))
            }
            // What went wrong says more than why it was not tried again.
            Err(refusal) => Poll::Ready(Err(state.last_failure.unwrap_or(refusal))),
        }
    }

    /// Ready when an attempt has its head or has failed. That attempt is then `state.leg`.
    #[inline]
    fn poll_legs(
        &mut self,
        state: &mut Attempts<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        // The backend was told this deadline too, and its giving up is no failure of its own.
        if now() >= state.client_deadline {
            return Poll::Ready(Err(Failure::ClientDeadline));
        }
        let mut wake_at = state.client_deadline;
        if let result @ Poll::Ready(_) = self.poll_leg(state, &mut wake_at, cx) {
            return result;
        }
        if state.hedge_at <= now() {
            state.hedge_at = Time::NEVER;
            if state.upload.is_kept_whole() {
                state.rival = state.call.hedge(self.summary).map(Box::new);
            }
        }
        if state.swap_legs() {
            if let result @ Poll::Ready(_) = self.poll_leg(state, &mut wake_at, cx) {
                return result;
            }
            state.swap_legs();
        }
        self.timer
            .poll_until(wake_at.min(state.hedge_at), cx)
            .map(|()| Err(Failure::ClientDeadline))
    }

    /// Drives `state.leg`, and brings `wake_at` forward to when it would time out.
    #[inline]
    fn poll_leg(
        &mut self,
        state: &mut Attempts<'_>,
        wake_at: &mut Time,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        if let result @ Poll::Ready(_) = self.poll_head(state, cx) {
            return result;
        }
        let mut limit = (state.deadline(), Failure::Timeout);
        let Some(leg) = &mut state.leg else { return Poll::Pending };
        let (began, per_try) = (leg.began, leg.deadline());
        match leg.open() {
            Some((link, upload)) if !upload.has_stopped() => {
                let mut stall = state.patience.limit_upload(upload, self.down, link);
                if state.upload.is_held_back(&self.exchange.request) {
                    stall = (
                        stall.0.min(began.after(state.call.timeouts.response)),
                        Failure::NoContinue,
                    );
                }
                limit = if stall.0 < limit.0 { stall } else { limit };
                state.charge.update(state.upload.buffered(), self.down, link);
            }
            Some((link, upload)) if upload.bytes > 0 => {
                limit.0 = limit.0.min(per_try);
                state.charge.update(state.upload.buffered(), self.down, link);
            }
            Some(_) => limit.0 = limit.0.min(per_try),
            None => {
                limit.0 = limit.0.min(per_try);
                *wake_at = state.call.claim_connection(leg).min(*wake_at);
            }
        }
        *wake_at = limit.0.min(*wake_at);
        if limit.0 <= now() && limit.0 < state.client_deadline {
            Poll::Ready(Err(limit.1))
        } else {
            Poll::Pending
        }
    }

    /// Connects, sends the request and reads the response's head, as far as each can go now.
    #[inline]
    fn poll_head(
        &mut self,
        state: &mut Attempts<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        let time_left_until = state.deadline_to_pass_on();
        let Some(leg) = &mut state.leg else { return Poll::Pending };
        let Exchange { request, response, .. } = &mut *self.exchange;
        let (is_new, per_try) = (leg.upload.is_none(), leg.deadline());
        let link = ready!(leg.poll_link(cx))?;
        if is_new {
            if time_left_until != Time::NEVER {
                forwarding::set_time_left(request, time_left_until.min(per_try) - now());
            }
            state.was_sent = true;
            link.send_head(request);
            if request.body == BodySize::None {
                link.flush();
            }
            leg.upload = Some(Pump::new(request.body != BodySize::None));
            self.summary.phase = Phase::ResponseHead;
        }
        if let Some((link, upload)) = leg.open().filter(|(_, upload)| !upload.has_stopped()) {
            self.summary.phase = Phase::RequestBody;
            upload.run(link, cx, state.upload.from(self.down))?;
            if upload.has_stopped() {
                self.summary.phase = Phase::ResponseHead;
                state.deadline.get_or_insert(now().after(state.call.timeouts.response));
                leg.upload_has_ended();
            }
        }
        let link = ready!(leg.poll_link(cx))?;
        loop {
            ready!(link.poll_head(response, cx)).map_err(Failure::Backend)?;
            if response.status == 101 && !request.offers_upgrade_of(response) {
                return Poll::Ready(Err(Failure::Backend(Fault::Protocol)));
            }
            if !response.is_interim() {
                return Poll::Ready(Ok(()));
            }
            state.upload.is_invited |= response.status == 100;
            // A long task may send any number of them, but not faster than the client reads.
            state.interim_responses = state.interim_responses.saturating_add(1);
            if state.interim_responses > FREE_INTERIM_RESPONSES
                && self.down.poll_ready(cx).is_pending()
            {
                return Poll::Ready(Err(Failure::Backend(Fault::Protocol)));
            }
            self.down.send_head(response);
            self.down.flush();
        }
    }
}

/// What a request's attempts share. Legs come before the call, so that they are dropped first.
pub(super) struct Attempts<'a> {
    pub(super) leg: Option<Leg<'a>>,
    /// The other attempt of a hedged request.
    rival: Option<Box<Leg<'a>>>,
    pub(super) call: Call<'a>,
    pub(super) upload: Upload,
    pub(super) charge: Charge<'a>,
    pub(super) patience: Patience,
    pub(super) pace: Pace,
    pub(super) client_deadline: Time,
    /// For the response's head. It is set when the request has ended.
    deadline: Option<Time>,
    /// When the wait for the next attempt began.
    idle_since: Time,
    hedge_at: Time,
    interim_responses: u8,
    was_sent: bool,
    last_failure: Option<Failure>,
}

/// What a request takes along to the fallback: its body so far, and the caller's deadline.
pub(super) struct Unsent(Box<(Upload, Time)>);

impl<'a> Attempts<'a> {
    #[inline]
    pub(super) fn new(
        client: &'a Client,
        routing: &Routing,
        listener: usize,
        order: &'a Order,
        request: &Request,
    ) -> Self {
        let (config, route) = (&routing.plan.config, &routing.plan.routes[order.route]);
        let (cluster, timeouts) = (&order.backends, &order.timeouts);
        let keep_up_to =
            if cluster.is_short_of_memory() { 0 } else { config.limits.retry_body.get() };
        let ask = Ask {
            criticality: order.criticality,
            idempotent: request.method().is_idempotent(),
            safe: request.method().is_safe() && !request.upgrade,
            has_body: request.body != BodySize::None,
            hash: order.target.hash,
            affinity: order.target.affinity,
            ..Ask::new(Some(route.id), 0)
        };
        let purpose = if request.upgrade { Purpose::Upgrade } else { Purpose::Request };
        Self {
            leg: None,
            rival: None,
            call: Call::begin(cluster, ask, order.origin.ip, purpose, timeouts, &client.addresses),
            upload: Upload::new(request.body, keep_up_to as usize, route.max_request_body),
            charge: Charge::new(cluster),
            patience: Patience::Body {
                client: config.listeners[listener].body_timeout.get(),
                backend: timeouts.body,
            },
            pace: Pace::new(),
            client_deadline: now().after(forwarding::received_timeout(&request.fields)),
            deadline: None,
            idle_since: now(),
            hedge_at: Time::NEVER,
            interim_responses: 0,
            was_sent: false,
            last_failure: None,
        }
    }

    /// Whether the cluster is down, and has had nothing of the request.
    pub(super) fn may_fall_back(&self, failure: Failure) -> bool {
        let is_down =
            matches!(failure, Failure::Refused(Refusal::CircuitOpen | Refusal::NoBackend))
                || failure.outcome() == Outcome::Reset;
        is_down && !self.was_sent
    }

    pub(super) fn into_unsent(self) -> Unsent {
        Unsent(Box::new((self.upload, self.client_deadline)))
    }

    pub(super) fn resume(&mut self, unsent: Unsent) {
        (self.upload, self.client_deadline) = *unsent.0;
    }

    #[inline]
    fn deadline(&mut self) -> Time {
        if self.deadline.is_none() && self.upload.is_whole() {
            self.deadline = Some(now().after(self.call.timeouts.response));
        }
        self.deadline.unwrap_or(Time::NEVER)
    }

    /// What a backend is told. While the request is still coming, the route's timeout has no end
    /// yet, and a stream that was given one would be cut by it.
    #[inline]
    fn deadline_to_pass_on(&mut self) -> Time {
        let is_configured = self.call.timeouts.response_is_configured;
        if is_configured { self.deadline().min(self.client_deadline) } else { self.client_deadline }
    }

    #[inline]
    fn swap_legs(&mut self) -> bool {
        let both = self.leg.as_mut().zip(self.rival.as_deref_mut());
        both.map(|(leg, rival)| std::mem::swap(leg, rival)).is_some()
    }
}

#[inline]
fn outcome_of_response(response: &Response) -> Outcome {
    let grpc_status = grpc::status(&response.fields);
    if response.status < 400 && grpc_status.is_none() {
        return Outcome::status(response.status);
    }
    let retry_after = response.fields.get(Name::RetryAfter).and_then(|value| {
        parse_decimal(value).map(Duration::from_secs).or_else(|| {
            let date = httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()?;
            date.duration_since(SystemTime::now()).ok()
        })
    });
    Outcome::Response {
        status: response.status,
        grpc_status,
        shed: is_marked_as_shed(response),
        retry_after,
    }
}

const FREE_INTERIM_RESPONSES: u8 = 8;

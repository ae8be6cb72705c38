//! Turns the balancer's running totals into rates.

use crate::autoscale::Traffic;
use crate::cluster::{Refusal, Status};
use crate::policy::limit;
use crate::time::Time;

#[derive(Default)]
pub(in crate::scaling) struct Meter {
    last: Option<Totals>,
    /// What has no running total is sampled between readings.
    glances: u32,
    queued: u64,
    allowed: f64,
    limited: bool,
}

impl Meter {
    pub(in crate::scaling) fn glance(&mut self, status: &Status) {
        let serving = status.balance.backends.iter().filter(|backend| backend.serving).count();
        let cap = status.max_in_flight.map(|each| u64::from(each) * serving.max(1) as u64);
        let allowed = status.limit.into_iter().chain(cap).min();
        self.glances += 1;
        self.queued += status.queued;
        self.allowed += allowed.map_or(0.0, |allowed| 1.0 / allowed.max(1) as f64);
        let limiters =
            status.routes.iter().filter_map(|route| route.limiter).chain([status.limiter]);
        self.limited |=
            limiters.into_iter().any(|limiter| limiter.state != limit::State::Unlimited);
    }

    /// The traffic since the last reading.
    pub(in crate::scaling) fn read(&mut self, status: &Status, now: Time) -> Option<Traffic> {
        self.glance(status);
        let refused = |causes: [Refusal; 3]| {
            causes.iter().map(|cause| status.counts.refused[*cause as usize]).sum()
        };
        let totals = Totals {
            at: now,
            arrivals: status.counts.arrivals,
            responses: status.counts.responses,
            response_micros: status.counts.response_micros,
            held_back: refused([
                Refusal::ConcurrencyLimit,
                Refusal::MaxInFlight,
                Refusal::MaxPending,
            ]),
            failed: refused([Refusal::CircuitOpen, Refusal::NoBackend, Refusal::ShardOverloaded]),
            request_seconds: status.request_seconds,
        };
        let since = std::mem::replace(self, Self { last: Some(totals), ..Self::default() });
        let last = since.last.filter(|last| last.at < now)?;
        let seconds = (now - last.at).as_secs_f64();
        let rate = |total: u64, before| Some(total.checked_sub(before)? as f64 / seconds);
        let concurrency = (totals.request_seconds - last.request_seconds).max(0.0) / seconds;
        let glances = f64::from(since.glances);
        let queued = since.queued as f64 / glances;
        let limited = since.limited || totals.held_back > last.held_back;
        Some(Traffic {
            arrivals: rate(totals.arrivals, last.arrivals)?,
            served: rate(totals.responses, last.responses)?,
            concurrency: if limited { concurrency } else { concurrency + queued },
            waiting: rate(totals.response_micros, last.response_micros)? / 1e6,
            saturation: (concurrency + queued) * since.allowed / glances,
            limited,
            failing: totals.failed > last.failed,
            partial: false,
        })
    }
}

#[derive(Clone, Copy)]
struct Totals {
    at: Time,
    arrivals: u64,
    responses: u64,
    response_micros: u64,
    held_back: u64,
    failed: u64,
    request_seconds: f64,
}

//! A cluster's figures, for `/status`, the metrics and the autoscaler.

use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::balance;
use crate::policy::{breaker, limit};

/// Counts are running totals, and outlive reloads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The concurrency limit, while there is one.
    pub limit: Option<u64>,
    /// Attempts and tunnels that a backend has.
    pub in_flight: u64,
    /// Requests that wait for room, under the concurrency limit or `max_in_flight`.
    pub queued: u64,
    /// Requests that have no response yet, queued or sent.
    pub pending: u64,
    pub max_pending: u64,
    /// Per backend.
    pub max_in_flight: Option<u32>,
    /// The integral of `in_flight` over time.
    pub request_seconds: f64,
    /// The least closed of its routes' breakers.
    pub circuit: breaker::State,
    pub limiter: limit::Status,
    /// Of all routes, those since removed too.
    pub counts: Counts,
    pub routes: Vec<RouteStatus>,
    #[serde(flatten)]
    pub balance: balance::Status,
}

/// One route's traffic to the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouteStatus {
    /// Empty for TCP connections.
    pub name: String,
    pub circuit: breaker::State,
    /// How often it went to each of [`breaker::State::ALL`].
    pub circuit_transitions: [u64; 3],
    /// Only if the route has a `concurrency_limit` of its own.
    pub limiter: Option<limit::Status>,
    /// Only while it may hedge.
    pub hedge_delay_seconds: Option<f64>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Every request, refused or not.
    pub arrivals: u64,
    /// Attempts that a backend answered.
    pub responses: u64,
    /// The time that those took, in all.
    pub response_micros: u64,
    /// Requests that took one, two, three, and more attempts of any kind.
    pub by_attempts: [u64; 4],
    /// Those that the budget paid for.
    pub retries: u64,
    /// Those that it could not pay for.
    pub retries_denied: u64,
    /// Attempts made because the one before never reached a backend.
    pub failovers: u64,
    /// Attempts made because a pooled connection turned out closed.
    pub resends: u64,
    pub hedges: u64,
    pub hedges_won: u64,
    pub hedges_denied: u64,
    /// By [`Criticality::ALL`](crate::http::Criticality::ALL).
    pub shed: [u64; 4],
    /// By [`Refusal::ALL`].
    pub refused: [u64; Refusal::ALL.len()],
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        fn add_all(sums: &mut [u64], others: &[u64]) {
            sums.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
        }
        self.arrivals += other.arrivals;
        self.responses += other.responses;
        self.response_micros += other.response_micros;
        self.retries += other.retries;
        self.retries_denied += other.retries_denied;
        self.failovers += other.failovers;
        self.resends += other.resends;
        self.hedges += other.hedges;
        self.hedges_won += other.hedges_won;
        self.hedges_denied += other.hedges_denied;
        add_all(&mut self.by_attempts, &other.by_attempts);
        add_all(&mut self.shed, &other.shed);
        add_all(&mut self.refused, &other.refused);
    }
}

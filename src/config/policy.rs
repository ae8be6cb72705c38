//! Retries, hedging, the circuit breaker and the concurrency limit.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Delay, Period, Ratio, Status, Timeout};

/// Tries a failed request again, on another backend.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Retries and hedges together, as a share of requests.
    pub budget: Ratio,
    /// Retries allowed on top of that share, once. Default: 10, or one per shard if that is more.
    pub reserve: Option<u32>,
    /// The most attempts at one request, the first included.
    pub attempts: NonZeroU32,
    /// The statuses that are retried. May be empty.
    pub statuses: Vec<Status>,
    /// How long one attempt may wait for its response head. Default: as long as `timeout` allows.
    pub per_try_timeout: Timeout,
    /// The first retry waits a random time up to this, and each later one up to twice as long.
    pub backoff: Delay,
    /// The longest wait before a retry. A reply whose `Retry-After` asks for more is passed on.
    pub max_backoff: Delay,
    /// Also repeats a POST or PATCH that a backend may have processed.
    pub non_idempotent: bool,
}

impl Retry {
    /// Whether a response with this status is retried.
    #[inline]
    pub fn covers(&self, status: u16) -> bool {
        self.statuses.iter().any(|retried| retried.get() == status)
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            budget: Ratio::new(0.1),
            reserve: None,
            attempts: const { NonZeroU32::new(3).unwrap() },
            statuses: [502, 503, 504].map(Status::new).into(),
            per_try_timeout: Timeout::OFF,
            backoff: Delay::from_millis(25),
            max_backoff: Delay::from_secs(2),
            non_idempotent: false,
        }
    }
}

/// Sends a second copy of a slow request to another backend.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hedge {
    /// The most hedges, as a share of the route's requests.
    pub budget: Ratio,
    /// How long to wait before the copy is sent. Default: the route's measured p95.
    pub delay: Option<Period>,
    /// Also hedges methods other than GET, HEAD and OPTIONS, such as the POST of a gRPC call.
    pub any_method: bool,
}

impl Default for Hedge {
    fn default() -> Self {
        Self { budget: Ratio::new(0.05), delay: None, any_method: false }
    }
}

/// Refuses a route's requests at once while nearly all of them fail.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CircuitBreaker {
    /// The share of failed requests that opens it.
    pub failure_rate: Ratio,
    /// The time over which that share is taken. Stretched up to tenfold to hold `min_requests`.
    pub window: Period,
    /// Fewer requests than this never open it.
    pub min_requests: NonZeroU32,
    /// How long it stays open before it probes, give or take a fifth.
    pub open_for: Period,
    /// The requests let through by the whole process when half-open. All must succeed.
    pub probes: NonZeroU32,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self {
            failure_rate: Ratio::new(0.8),
            window: Period::from_secs(1),
            min_requests: const { NonZeroU32::new(20).unwrap() },
            open_for: Period::from_secs(1),
            probes: const { NonZeroU32::new(3).unwrap() },
        }
    }
}

/// Finds how much concurrency the backends can take, and sheds the rest.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConcurrencyLimit {
    /// The queueing allowed at the backends while shedding, as a share of their no-load latency.
    pub tolerance: Ratio,
    /// A backlog that takes less than this to serve is waited out, not shed.
    pub patience: Period,
    /// How often the no-load latency is measured again while shedding.
    pub no_load_window: Period,
    /// The limit never falls below this.
    pub min: NonZeroU32,
}

impl Default for ConcurrencyLimit {
    fn default() -> Self {
        Self {
            tolerance: Ratio::new(0.25),
            patience: Period::from_millis(250),
            no_load_window: Period::from_secs(10),
            min: const { NonZeroU32::new(2).unwrap() },
        }
    }
}

//! What the request path and a cluster say to each other about one request.

use std::time::Duration;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use crate::balance::Lease;
use crate::http::Criticality;
use crate::id::{BackendId, RouteId};
use crate::policy::breaker::Client;
use crate::policy::limit::Slot;
use crate::policy::queue::Ticket;
use crate::time::Time;

/// What a cluster needs to know of a request.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    /// `None` for a TCP connection.
    pub route: Option<RouteId>,
    pub criticality: Criticality,
    /// For the response head, over all attempts.
    pub deadline: Time,
    pub idempotent: bool,
    /// GET, HEAD or OPTIONS.
    pub safe: bool,
    /// [`Local::sent`](super::Local::sent) will say when an attempt has sent all of it.
    pub has_body: bool,
    /// A tunnel, a TCP connection or a stream.
    pub long_lived: bool,
    pub hash: Option<u64>,
    pub affinity: Option<u64>,
    /// Any hash of the client's address.
    pub client: u32,
    /// How long ready work waits in this shard's event loop.
    pub lag: Duration,
    /// Names the request in [`Notice::Wake`].
    pub token: u32,
}

impl Ask {
    /// A request of normal criticality that must not be repeated, with no deadline.
    pub fn new(route: Option<RouteId>, token: u32) -> Self {
        Self {
            route,
            criticality: Criticality::Normal,
            deadline: Time::NEVER,
            idempotent: false,
            safe: false,
            has_body: false,
            long_lived: false,
            hash: None,
            affinity: None,
            client: 0,
            lag: Duration::ZERO,
            token,
        }
    }
}

/// One request's dealings with a cluster. It must be given to [`Local::end`](super::Local::end).
#[derive(Debug)]
#[must_use]
pub struct Call {
    pub(super) ask: Ask,
    pub(super) stage: Stage,
    pub(super) lane: u32,
    /// The lane whose limit it is under.
    pub(super) gate: Option<u32>,
    /// When its current wait began, or else when its latest attempt other than a hedge was sent.
    pub(super) since: Time,
    pub(super) tried: ArrayVec<BackendId, MOST_TRIED>,
    /// Why the next attempt is made.
    pub(super) purpose: Purpose,
    pub(super) attempts: u8,
    pub(super) retries: u8,
    /// Attempts repeated because the request never reached a backend.
    pub(super) free_repeats: u8,
    pub(super) unsettled: u8,
    pub(super) resent: bool,
    pub(super) hedged: bool,
    /// It counts against the bulkhead.
    pub(super) pending: bool,
    pub(super) epoch: u16,
}

impl Call {
    /// For a deadline that starts to run only when the upload ends.
    pub fn set_deadline(&mut self, deadline: Time) {
        self.ask.deadline = deadline;
    }

    /// Whether it waits for room under `max_in_flight`.
    pub fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked(_))
    }

    /// Has a call that met `max_pending` ask anew. Its refusal stays counted, for the request that
    /// gives way to it.
    pub fn start_over(&mut self) {
        if self.stage == Stage::Refused(Refusal::MaxPending) {
            self.stage = Stage::New;
        }
    }

    #[inline]
    pub(super) fn client(&self) -> Client {
        Client::new(self.ask.client)
    }
}

/// One try at one backend. It must be given to [`Local::release`](super::Local::release).
#[derive(Debug)]
#[must_use]
pub struct Attempt {
    pub(super) lease: Lease,
    pub(super) sent: Time,
    pub(super) deadline: Time,
    /// The lane whose limit it holds a slot of, until it is settled.
    pub(super) slot: Option<(u32, Slot)>,
    pub(super) lane: u32,
    pub(super) purpose: Purpose,
    /// Set when the breaker was told of a success, which trailers may yet belie.
    pub(super) credited: Option<(u16, Client)>,
}

impl Attempt {
    #[inline]
    pub fn backend(&self) -> BackendId {
        self.lease.backend()
    }

    /// When `per_try_timeout` ends, or [`Time::NEVER`]. The call's own deadline holds as well.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.deadline
    }

    /// It follows [`Outcome::Stale`], so a pooled connection must not be used.
    #[inline]
    pub fn wants_fresh_connection(&self) -> bool {
        self.purpose == Purpose::Resend
    }
}

#[derive(Debug)]
pub enum Step {
    Send(Attempt),
    /// Ask again at `until`, or when woken. Asking sooner does no harm.
    Wait {
        until: Time,
    },
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// The backends are saturated.
    ConcurrencyLimit,
    /// This shard is the bottleneck.
    ShardOverloaded,
    /// The cluster has `max_pending` requests waiting for it.
    MaxPending,
    /// No backend had room under `max_in_flight` within `queue_timeout`.
    MaxInFlight,
    CircuitOpen,
    NoBackend,
    /// Too little time is left for an attempt. The only refusal that is a 504, not a 503.
    Deadline,
}

impl Refusal {
    /// `refusal as usize` is the position.
    pub const ALL: [Self; 7] = [
        Self::ConcurrencyLimit,
        Self::ShardOverloaded,
        Self::MaxPending,
        Self::MaxInFlight,
        Self::CircuitOpen,
        Self::NoBackend,
        Self::Deadline,
    ];

    /// Refused for want of room. The reply must say so, so that a shardgate in front neither
    /// retries it nor holds it against this one.
    pub const fn is_shed(self) -> bool {
        !matches!(self, Self::CircuitOpen | Self::NoBackend | Self::Deadline)
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ConcurrencyLimit => "concurrency_limit",
            Self::ShardOverloaded => "shard_overloaded",
            Self::MaxPending => "max_pending",
            Self::MaxInFlight => "max_in_flight",
            Self::CircuitOpen => "circuit_open",
            Self::NoBackend => "no_backend",
            Self::Deadline => "deadline",
        }
    }
}

/// How an attempt ended, or got as far as a response head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Response {
        status: u16,
        grpc_status: Option<u8>,
        /// A shardgate behind this one made the reply by shedding.
        shed: bool,
        retry_after: Option<Duration>,
    },
    /// A TCP connection was made.
    Connected,
    /// The connect or the TLS handshake failed or timed out.
    ConnectFailed,
    /// The backend provably did not process it, as after GOAWAY or REFUSED_STREAM.
    Unprocessed,
    /// A reused connection ended before any byte of a response.
    Stale,
    /// The connection broke, or the response was malformed.
    Reset,
    /// A timeout of the route or the cluster ended.
    TimedOut,
    /// A client's abort or its own deadline, a hedge's loser, or our own shortage.
    Abandoned,
}

impl Outcome {
    /// A plain response.
    pub const fn status(status: u16) -> Self {
        Self::Response { status, grpc_status: None, shed: false, retry_after: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// This outcome is the client's answer. Cancel the other attempt, if there is one.
    Final,
    /// Drop this attempt, and ask for the next step.
    Retry,
    /// Drop this attempt, and go on waiting for the other. Only a hedged call gets this.
    AwaitOther,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The call with this token should ask for its next step. It may have ended already.
    Wake(u32),
    /// End this backend's open connections.
    Cut(BackendId),
    /// This backend has left: drop its pool.
    Gone(BackendId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    /// Hopes to be a probe of a half-open breaker.
    Asking,
    /// Waits for room under the concurrency limit.
    Queued(Ticket),
    /// Waits for room under `max_in_flight`.
    Parked(Ticket),
    /// May be sent from this time on.
    Due(Time),
    Sent,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    First,
    Retry,
    Hedge,
    /// The last attempt never reached a backend.
    Failover,
    /// The last attempt met a stale connection.
    Resend,
}

pub(super) const MOST_TRIED: usize = 8;

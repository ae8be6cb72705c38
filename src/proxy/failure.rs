//! Every way in which an exchange ends early, and the one place where that becomes a reply.

use crate::cluster::{Outcome, Refusal};
use crate::conn::Fault;
use crate::http::h1::Malformed;
use crate::http::{BodySize, Name, Response};
use crate::metrics::access_log::{Ending, Party, Phase};
use crate::metrics::{CLIENT_GONE, Close};
use crate::route::Miss;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The client left, or sent something that is not HTTP.
    Client(Fault),
    /// It sent plain HTTP to a listener with `tls`.
    NotTls,
    HeadTimeout,
    /// The client made no progress in sending or reading a body.
    ClientStalled,
    /// There was no room, and this client had been waited for longest.
    Displaced,
    /// The time that the caller itself allowed has run out.
    ClientDeadline,
    BodyTooLarge,
    /// We do not open tunnels to hosts of the client's choosing.
    Connect,
    LastHop,
    /// The connection's certificate is not for this host, and another one is.
    Misdirected,
    Unrouted(Miss),
    RateLimited,
    Refused(Refusal),
    Backend(Fault),
    /// No response head in time.
    Timeout,
    /// The client holds its body back for a 100 that does not come. It counts against no backend,
    /// or a silent client could get one ejected that merely ignores `Expect`.
    NoContinue,
    BackendStalled,
    TunnelIdle,
    /// The backend failed a check or finished draining, or the shutdown ran out of time.
    Cut,
}

impl Failure {
    /// [`CLIENT_GONE`] where nobody is left to tell.
    pub(super) fn status(self) -> u16 {
        self.describe().0
    }

    pub(super) fn reason(self) -> &'static str {
        self.describe().2
    }

    /// Whether it ends the request whatever any backend does.
    pub(super) fn is_of_client(self) -> bool {
        matches!(
            self,
            Self::Client(_) | Self::ClientStalled | Self::ClientDeadline | Self::BodyTooLarge
        )
    }

    /// What the policies make of it, when it ends an attempt.
    pub(super) fn outcome(self) -> Outcome {
        match self {
            Self::Backend(Fault::Shortage | Fault::PoolFull) => Outcome::Abandoned,
            Self::Backend(Fault::Oversized) => Outcome::Abandoned,
            Self::Backend(Fault::Stale) => Outcome::Stale,
            Self::Backend(Fault::Unprocessed) => Outcome::Unprocessed,
            Self::Backend(_) => Outcome::Reset,
            Self::Timeout | Self::BackendStalled => Outcome::TimedOut,
            _ => Outcome::Abandoned,
        }
    }

    pub(super) fn ending(self, phase: Phase) -> Ending<'static> {
        let by = match self {
            Self::Client(Fault::Malformed(_))
            | Self::Backend(Fault::Shortage | Fault::PoolFull) => Party::Proxy,
            Self::Client(_) | Self::ClientDeadline => Party::Client,
            Self::Backend(_) => Party::Backend,
            _ => Party::Proxy,
        };
        Ending { by, phase, reason: self.reason() }
    }

    /// What it is counted as, if the connection ends with it.
    pub fn close(self) -> Close {
        match self {
            Self::Client(Fault::Malformed(_)) | Self::BodyTooLarge | Self::Connect => {
                Close::BadRequest
            }
            Self::Client(_) | Self::ClientDeadline => Close::ClientAborted,
            Self::NotTls => Close::TlsFailed,
            Self::HeadTimeout => Close::HeadTimeout,
            Self::ClientStalled => Close::BodyTimeout,
            Self::Displaced => Close::ConnectionLimit,
            Self::LastHop | Self::RateLimited => Close::Completed,
            Self::Misdirected | Self::Unrouted(_) => Close::NoRoute,
            Self::Refused(_) | Self::Backend(Fault::Shortage | Fault::PoolFull) => Close::NoBackend,
            Self::Backend(_) | Self::Timeout | Self::NoContinue | Self::BackendStalled => {
                Close::BackendFailed
            }
            Self::TunnelIdle => Close::IdleTimeout,
            Self::Cut => Close::BackendCut,
        }
    }

    /// Writes the head of our reply, whose body is the reason and a newline.
    pub(super) fn write_reply(self, deployment: &str, response: &mut Response) {
        let (status, error, reason) = self.describe();
        response.clear();
        response.status = status;
        response.body = BodySize::Known(reason.len() as u64 + 1);
        let fields = &mut response.fields;
        fields.add(Name::ContentType, b"text/plain; charset=utf-8");
        fields.add(Name::ContentLength, itoa::Buffer::new().format(reason.len() + 1).as_bytes());
        fields.add_with(Name::ProxyStatus, Name::ProxyStatus.as_str().as_bytes(), |out| {
            for part in [deployment, "; error=", error, if self.is_shed() { SHED_MARK } else { "" }]
            {
                out.extend_from_slice(part.as_bytes());
            }
        });
        if status == 503 {
            fields.add(Name::RetryAfter, b"1");
        }
    }

    fn is_shed(self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_shed(),
            other => {
                matches!(other, Self::Displaced | Self::Backend(Fault::PoolFull | Fault::Shortage))
            }
        }
    }

    /// The status, the error type of RFC 9209, and words that show no internal address.
    fn describe(self) -> (u16, &'static str, &'static str) {
        const REQUEST: &str = "http_request_error";
        match self {
            Self::Client(Fault::Malformed(malformed)) => {
                (malformed.status(), REQUEST, malformed.as_str())
            }
            Self::Client(fault) => (CLIENT_GONE, REQUEST, fault.as_str()),
            Self::NotTls => (400, REQUEST, "this port speaks TLS: use https://"),
            Self::HeadTimeout => (408, REQUEST, "no whole request head within head_timeout"),
            Self::ClientStalled => {
                (408, REQUEST, "the client made no progress within body_timeout")
            }
            Self::Displaced => (503, LIMIT, "shed: there is no room to wait for a slow client"),
            Self::ClientDeadline => {
                (504, "http_response_timeout", "the caller's own deadline passed")
            }
            Self::BodyTooLarge => (413, REQUEST, "the body is larger than max_request_body"),
            Self::Connect => (501, REQUEST, "CONNECT is not supported"),
            Self::LastHop => (200, "proxy_internal_response", "Max-Forwards ends the request here"),
            Self::Misdirected => (421, REQUEST, "this host needs a connection of its own"),
            Self::Unrouted(miss @ Miss::NoRoute) => (404, "destination_not_found", miss.as_str()),
            Self::Unrouted(miss) => (400, REQUEST, miss.as_str()),
            Self::RateLimited => (429, REQUEST, "too many requests: over the rate limit"),
            Self::Refused(refusal) => describe_refusal(refusal),
            Self::Backend(fault) => {
                let (status, error) = describe_fault(fault);
                (status, error, fault.as_str())
            }
            Self::Timeout => {
                (504, "http_response_timeout", "no response from the backend within the timeout")
            }
            Self::NoContinue => {
                (504, "http_response_timeout", "no 100 Continue from the backend in time")
            }
            Self::BackendStalled => (
                504,
                "connection_write_timeout",
                "the backend made no progress within body_timeout",
            ),
            Self::TunnelIdle => {
                (504, "connection_read_timeout", "idle for longer than tunnel_timeout")
            }
            Self::Cut => (502, "connection_terminated", "the backend was taken out of service"),
        }
    }
}

/// Whether a 503 comes from a shardgate that is shedding load, which a retry would only add to.
pub(super) fn is_marked_as_shed(response: &Response) -> bool {
    let is_marked = |value: &[u8]| memchr::memmem::find(value, SHED_MARK.as_bytes()).is_some();
    response.fields.all(Name::ProxyStatus).any(is_marked)
}

fn describe_refusal(refusal: Refusal) -> (u16, &'static str, &'static str) {
    match refusal {
        Refusal::ConcurrencyLimit => (503, LIMIT, "shed: the backends are overloaded"),
        Refusal::ShardOverloaded => (503, LIMIT, "shed: the proxy is overloaded"),
        Refusal::MaxPending => (503, LIMIT, "shed: too many requests are waiting for the backends"),
        Refusal::MaxInFlight => (503, LIMIT, "shed: every backend is at max_in_flight"),
        Refusal::CircuitOpen => (503, "destination_unavailable", "the circuit breaker is open"),
        Refusal::NoBackend => (503, "destination_unavailable", "no backend is available"),
        Refusal::Deadline => {
            (504, "http_response_timeout", "too little time is left for an attempt")
        }
    }
}

fn describe_fault(fault: Fault) -> (u16, &'static str) {
    match fault {
        Fault::Refused => (502, "connection_refused"),
        Fault::Unreachable => (502, "destination_ip_unroutable"),
        Fault::ConnectTimeout | Fault::HandshakeTimeout => (504, "connection_timeout"),
        Fault::Shortage | Fault::PoolFull => (503, LIMIT),
        Fault::Oversized => (431, "http_request_error"),
        Fault::Certificate(_) => (502, "tls_certificate_error"),
        Fault::TlsAlert => (502, "tls_alert_received"),
        Fault::Tls => (502, "tls_protocol_error"),
        Fault::Closed | Fault::Reset | Fault::StreamReset | Fault::Stale | Fault::Unprocessed => {
            (502, "connection_terminated")
        }
        Fault::Malformed(Malformed::HeadTooLarge | Malformed::TooManyFields) => {
            (502, "http_response_header_section_size")
        }
        Fault::Malformed(Malformed::TransferCoding) => (502, "http_response_transfer_coding"),
        Fault::Malformed(_) | Fault::Protocol | Fault::NotHttp2 => (502, "http_protocol_error"),
    }
}

const LIMIT: &str = "connection_limit_reached";
const SHED_MARK: &str = "; details=\"shed\"";

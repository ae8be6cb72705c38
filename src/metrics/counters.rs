//! Plain counts that every shard keeps. To add one, add a line to its list.

use std::ops::{AddAssign, Index};

/// Declares an enum that indexes an array, with each variant's name in the metrics.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident => $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named! {
    /// Exported as `shardgate_NAME_total`.
    Counter {
        ConnectionsAccepted => "connections_accepted",
        ConnectionsHandedOver => "connections_handed_over",
        ConnectionsTakenOver => "connections_taken_over",
        AcceptErrors => "accept_errors",
        BackendConnectionsOpened => "backend_connections_opened",
        BackendConnectionWaits => "backend_connection_waits",
        BytesReceived => "received_bytes",
        BytesSent => "sent_bytes",
        Panics => "panics",
        RateLimited => "rate_limited",
        RateLimitWaits => "rate_limit_waits",
        RateLimitFallbacks => "rate_limit_fallbacks",
        TlsHandshakes => "tls_handshakes",
        TlsResumptions => "tls_resumptions",
        LogLinesDropped => "access_log_dropped_lines",
    }
}

impl Counter {
    pub const fn help(self) -> &'static str {
        match self {
            Self::ConnectionsAccepted => "Client connections accepted",
            Self::ConnectionsHandedOver => "HTTP/2 connections passed to a shard that had fewer",
            Self::ConnectionsTakenOver => "HTTP/2 connections taken from a shard that had more",
            Self::AcceptErrors => "Failed accepts, mostly for want of descriptors",
            Self::BackendConnectionsOpened => "Connections opened to backends",
            Self::BackendConnectionWaits => "Requests that waited at a cluster's max_connections",
            Self::BytesReceived => "Bytes received from clients",
            Self::BytesSent => "Bytes sent to clients",
            Self::Panics => "Panics caught, each of which cost one connection",
            Self::RateLimited => "Requests refused by a rate limit",
            Self::RateLimitWaits => "Requests that waited for a rate limit's store",
            Self::RateLimitFallbacks => "Requests judged locally because a store was down or slow",
            Self::TlsHandshakes => "Completed TLS handshakes with clients, resumed ones included",
            Self::TlsResumptions => "TLS handshakes with clients that resumed a session",
            Self::LogLinesDropped => "Access log lines dropped because the log fell behind",
        }
    }
}

named! {
    /// Why a client's connection ended.
    Close {
        /// The protocol called for it: `Connection: close`, a body that ends with the connection,
        /// or both ends of a tunnel finishing.
        Completed => "completed",
        ClientClosed => "client_closed",
        /// The client left, or reset the connection, in the middle of an exchange.
        ClientAborted => "client_aborted",
        IdleTimeout => "idle_timeout",
        HeadTimeout => "head_timeout",
        BodyTimeout => "body_timeout",
        BadRequest => "bad_request",
        BackendFailed => "backend_failed",
        /// Its backend failed a check, or reached the end of a drain.
        BackendCut => "backend_cut",
        NoBackend => "no_backend",
        NoRoute => "no_route",
        ConnectionLimit => "connection_limit",
        TlsFailed => "tls_failed",
        TlsTimeout => "tls_timeout",
        ProxyHeaderInvalid => "proxy_header_invalid",
        ProxyHeaderTimeout => "proxy_header_timeout",
        Http2Error => "http2_error",
        Http2Flood => "http2_flood",
        Shutdown => "shutdown",
        Panic => "panic",
    }
}

/// One number for each [`Counter`] and each [`Close`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    plain: [u64; Counter::ALL.len()],
    closed: [u64; Close::ALL.len()],
}

impl Counters {
    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.plain[counter as usize] += amount;
    }

    #[inline]
    pub fn close(&mut self, reason: Close) {
        self.closed[reason as usize] += 1;
    }

    /// Client connections accepted and not yet ended.
    pub fn open_connections(&self) -> u64 {
        let gone = self[Counter::ConnectionsHandedOver] + self.closed.iter().sum::<u64>();
        (self[Counter::ConnectionsAccepted] + self[Counter::ConnectionsTakenOver])
            .saturating_sub(gone)
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self { plain: [0; _], closed: [0; _] }
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.plain[counter as usize]
    }
}

impl Index<Close> for Counters {
    type Output = u64;

    fn index(&self, reason: Close) -> &u64 {
        &self.closed[reason as usize]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        let ours = self.plain.iter_mut().chain(&mut self.closed);
        for (sum, more) in ours.zip(other.plain.iter().chain(&other.closed)) {
            *sum += more;
        }
    }
}

//! What can go wrong with a peer, in terms that replies, logs and policies share.

use std::io;

use rustix::io::Errno;

use crate::http::h1::Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.as_str())]
pub enum Fault {
    Refused,
    Unreachable,
    ConnectTimeout,
    HandshakeTimeout,
    /// We lacked a descriptor, a port or memory, which is no fault of the peer.
    Shortage,
    /// The cluster is at its cap on connections, and none came free in time.
    PoolFull,
    Certificate(Flaw),
    TlsAlert,
    Tls,
    /// It closed in the middle of a message.
    Closed,
    Reset,
    /// One HTTP/2 stream was reset, and its connection lives on.
    StreamReset,
    /// A reused connection ended before any byte of the response.
    Stale,
    /// The backend said that it did not process the request.
    Unprocessed,
    /// The request's head is larger than the backend said that it takes, and was not sent.
    Oversized,
    Malformed(Malformed),
    NotHttp2,
    /// Any other breach of the protocol.
    Protocol,
}

impl Fault {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "the connection was refused",
            Self::Unreachable => "the address is unreachable",
            Self::ConnectTimeout => "no connection within connect_timeout",
            Self::HandshakeTimeout => "no TLS or HTTP/2 handshake within handshake_timeout",
            Self::Shortage => "the proxy is out of descriptors, ports or memory",
            Self::PoolFull => "the cluster is at max_connections",
            Self::Certificate(Flaw::Issuer) => {
                "the TLS certificate was not accepted: its issuer is not trusted"
            }
            Self::Certificate(Flaw::Name) => {
                "the TLS certificate was not accepted: it is for another name"
            }
            Self::Certificate(Flaw::Date) => {
                "the TLS certificate was not accepted: it has expired, or is not valid yet"
            }
            Self::Certificate(Flaw::Other) => "the TLS certificate was not accepted",
            Self::TlsAlert => "the peer ended TLS with an alert",
            Self::Tls => "TLS failed",
            Self::Closed => "the connection was closed early",
            Self::Reset => "the connection was reset",
            Self::StreamReset => "the stream was reset",
            Self::NotHttp2 => "the backend does not speak HTTP/2",
            Self::Stale => "a reused connection was closed before the response",
            Self::Unprocessed => "the request was refused unprocessed",
            Self::Oversized => "the head is larger than the backend accepts",
            Self::Malformed(malformed) => malformed.as_str(),
            Self::Protocol => "the peer broke the protocol",
        }
    }

    pub(super) fn of_connect(error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS) => Self::Shortage,
            Some(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => Self::Shortage,
            Some(Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOENT | Errno::AGAIN) => {
                Self::Refused
            }
            Some(Errno::TIMEDOUT) => Self::ConnectTimeout,
            _ => Self::Unreachable,
        }
    }
}

/// What is wrong with a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Issuer,
    Name,
    Date,
    Other,
}

impl From<rustls::CertificateError> for Flaw {
    fn from(error: rustls::CertificateError) -> Self {
        use rustls::CertificateError::*;
        match error {
            UnknownIssuer | BadSignature => Self::Issuer,
            NotValidForName | NotValidForNameContext { .. } => Self::Name,
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => Self::Date,
            _ => Self::Other,
        }
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Reset
    }
}

impl From<rustls::Error> for Fault {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(error) => Self::Certificate(error.into()),
            rustls::Error::AlertReceived(_) => Self::TlsAlert,
            _ => Self::Tls,
        }
    }
}

//! Why a stream or a connection ends early.

/// An error code of RFC 9113 §7, as RST_STREAM and GOAWAY carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    pub const NO_ERROR: Self = Self(0);
    pub const PROTOCOL_ERROR: Self = Self(1);
    pub const INTERNAL_ERROR: Self = Self(2);
    pub const FLOW_CONTROL_ERROR: Self = Self(3);
    pub const STREAM_CLOSED: Self = Self(5);
    pub const FRAME_SIZE_ERROR: Self = Self(6);
    pub const REFUSED_STREAM: Self = Self(7);
    pub const CANCEL: Self = Self(8);
    pub const COMPRESSION_ERROR: Self = Self(9);
    pub const ENHANCE_YOUR_CALM: Self = Self(11);
}

/// Something the peer did that ends the whole connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Violation {
    pub code: Code,
    /// Sent to the peer as GOAWAY's debug data.
    pub reason: &'static str,
}

impl Violation {
    pub(super) const fn protocol(reason: &'static str) -> Self {
        Self { code: Code::PROTOCOL_ERROR, reason }
    }

    pub(super) const fn size(reason: &'static str) -> Self {
        Self { code: Code::FRAME_SIZE_ERROR, reason }
    }

    pub(super) const fn flow(reason: &'static str) -> Self {
        Self { code: Code::FLOW_CONTROL_ERROR, reason }
    }

    pub(super) const fn excess(reason: &'static str) -> Self {
        Self { code: Code::ENHANCE_YOUR_CALM, reason }
    }
}

/// Why a stream ended before both of its messages were complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The peer promises that it did nothing with the request (RFC 9113 §8.7).
    Unprocessed,
    /// The peer reset the stream.
    Reset(Code),
    /// The peer broke the rules on this stream, and was sent a reset.
    Malformed,
    /// A response head or a trailer section was over the limits.
    TooLarge,
    /// The connection ended.
    Disconnected,
}

//! HTTP/1.1 by RFC 9112. httparse checks syntax; all that decides framing is checked here.

mod body;
mod parse;
mod write;

#[cfg(test)]
mod tests;

pub use body::{BodyDecoder, Decoded};
pub use parse::{Head, HeadParser};
pub use write::{Persistence, write_chunk_size, write_last_chunk, write_request, write_response};

/// Why bytes are not a message. The text goes to the sender, and never quotes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.as_str())]
pub enum Malformed {
    Syntax,
    BareLineFeed,
    HeadTooLarge,
    TooManyFields,
    Version,
    Target,
    Host,
    ContentLength,
    AmbiguousFraming,
    TransferCoding,
    Chunk,
}

impl Malformed {
    /// The status that tells a client so.
    pub fn status(self) -> u16 {
        match self {
            Self::HeadTooLarge | Self::TooManyFields => 431,
            Self::TransferCoding => 501,
            Self::Version => 505,
            _ => 400,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Syntax => "the head is not valid HTTP/1.1",
            Self::BareLineFeed => "a line ends in LF without CR",
            Self::HeadTooLarge => "the head is larger than limits.head_size",
            Self::TooManyFields => "the head has more fields than limits.head_fields",
            Self::Version => "the version of HTTP is not supported",
            Self::Target => "the request target is not valid",
            Self::Host => "the request needs exactly one valid Host field",
            Self::ContentLength => "Content-Length is not one whole number",
            Self::AmbiguousFraming => "the length of the body is ambiguous",
            Self::TransferCoding => "only the chunked transfer coding is supported",
            Self::Chunk => "the chunked body is not valid",
        }
    }
}

impl From<httparse::Error> for Malformed {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooManyFields,
            _ => Self::Syntax,
        }
    }
}

//! The version-neutral message and its codecs.
//!
//! A codec hands over a message that is valid and free of hop-by-hop fields, and writes whatever
//! its own version needs in their place. Messages keep their memory when cleared, so a shard that
//! reuses them allocates nothing.

mod criticality;
mod fields;
pub mod grpc;
pub mod h1;
pub mod h2;
mod message;
mod name;

pub use criticality::Criticality;
pub use fields::{Field, Fields, is_token, is_valid_value, list_items, parse_decimal};
pub use message::{
    BodySize, HeadLimits, Method, Request, Response, Version, is_valid_host, reason_phrase,
};
pub use name::Name;

/// Where a codec writes its bytes.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

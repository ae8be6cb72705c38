//! Field blocks as requests, responses and trailers (RFC 9113 §8).

mod class;
mod read;
mod write;

pub use read::{Fault, Reader};
pub use write::Writer;

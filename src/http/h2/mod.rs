//! HTTP/2 by RFC 9113, as a state machine that serves both roles and touches no socket.

mod connection;
mod error;
mod flood;
mod frame;
mod head;
mod hpack;
mod inbox;
mod receive;
mod send;
mod stream;
mod window;

#[cfg(test)]
mod tests;

pub use connection::{Connection, Limits, Role};
pub use error::{Broken, Code, Violation};
pub use frame::PREFACE;
pub use inbox::Received;
pub use stream::Key;

use std::ops::DerefMut;

use super::Sink;

/// Where a connection gathers its output, and each stream the data that it has received.
pub trait Bytes: Sink + Default + DerefMut<Target = [u8]> {
    fn reserve(&mut self, additional: usize);
}

impl Bytes for Vec<u8> {
    fn reserve(&mut self, additional: usize) {
        Vec::reserve(self, additional);
    }
}

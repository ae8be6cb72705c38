//! Servers written straight on io_uring, so that they cost little more than the kernel's own work.

mod http1;
mod http2;
pub mod origin;
pub mod relay;
#[allow(unsafe_code)]
mod ring;
pub mod websocket;

//! HTTP/1.1 on a stream, towards clients and towards backends.

mod client;
mod server;
mod wire;

pub use client::Client;
pub use server::{After, Server, ServerSettings};
pub use wire::Wire;

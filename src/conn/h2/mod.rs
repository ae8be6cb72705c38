//! HTTP/2 on a stream, towards clients and towards backends.
//!
//! One task per connection owns the socket. Exchanges run in tasks of their own and write frames
//! into the connection's output, which its task, woken behind them, sends in one write.

mod channel;
mod client;
mod server;
mod shared;

pub use client::{Client, Session, Usage};
pub use server::{Server, ServerSettings, serve};

//! TLS with rustls: configurations made at load time, and the session that runs on a shard.

mod client;
mod files;
mod hello;
mod server;
mod session;
mod verifier;

pub use client::ClientConfigs;
pub use files::Expiry;
pub use hello::peek_server_name;
pub use server::ServerTls;
pub(super) use session::Session;

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub const ALPN_HTTP1: &[u8] = b"http/1.1";
pub const ALPN_HTTP2: &[u8] = b"h2";

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

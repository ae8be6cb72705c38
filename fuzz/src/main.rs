//! The parsers are included by path, so that none of the main crate's heavy dependencies is built.
//! `FUZZ_TARGET` names the one to fuzz.

#![no_main]
#![expect(clippy::duplicate_mod, reason = "HPACK is private to HTTP/2, so it is included again")]

#[allow(unused)]
#[path = "../../src/http/mod.rs"]
mod http;
#[allow(unused)]
#[path = "../../src/time.rs"]
mod time;

mod conn;
mod field_blocks;
mod hello;
mod http1;
mod http2;
mod message;
mod paths;

use std::sync::LazyLock;

/// What `proxy_header` needs of the configuration.
mod config {
    #[derive(Clone, Copy)]
    pub enum ProxyProtocol {
        V1,
        V2,
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        "requests" => http1::requests,
        "responses" => http1::responses,
        "http2" => http2::connection,
        "hpack" => field_blocks::blocks,
        "proxy-header" => conn::header,
        "hello" => hello::server_name,
        "paths" => paths::readings,
        other => panic!("FUZZ_TARGET is {other:?}, which is no target"),
    });

/// Cuts `bytes` into pieces whose sizes take turns between the two halves of `pattern`. With no
/// pattern, they stay whole.
fn pieces(mut bytes: &[u8], pattern: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let sizes = pattern.map_or([usize::MAX; 2], |it| [it & 15, it >> 4].map(usize::from));
    sizes.into_iter().cycle().map_while(move |size| {
        let size = size.saturating_mul(size).clamp(1, bytes.len().max(1));
        bytes.split_off(..size)
    })
}

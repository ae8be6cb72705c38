//! Reads the server name from a ClientHello without taking part in the handshake.

use std::future::poll_fn;

use rustls::server::Acceptor;

use crate::conn::{Fault, Stream};

/// Leaves every byte in the stream's input, to be passed on as it came.
pub async fn peek_server_name(stream: &mut Stream) -> Result<Option<String>, Fault> {
    let mut acceptor = Acceptor::default();
    let mut seen = 0;
    while seen < MAX_HELLO_BYTES {
        if seen == stream.input.len() && !poll_fn(|cx| stream.poll_fill(cx)).await? {
            return Err(Fault::Closed);
        }
        seen += acceptor.read_tls(&mut &stream.input[seen..]).or(Err(Fault::Tls))?;
        if let Some(accepted) = acceptor.accept().or(Err(Fault::Tls))? {
            return Ok(accepted.client_hello().server_name().map(str::to_owned));
        }
    }
    Err(Fault::Tls)
}

const MAX_HELLO_BYTES: usize = 64 << 10;

//! Opens a connection to a backend, for requests, tunnels and health checks alike.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::SockAddr;

use super::{Fault, Stream};
use crate::runtime::{Buffer, Socket, now, until};

#[derive(Clone)]
pub struct Target {
    pub address: SockAddr,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// Sent before all else, TLS included; empty if there is none.
    pub proxy_header: Vec<u8>,
    pub connect_timeout: Option<Duration>,
    pub handshake_timeout: Option<Duration>,
}

pub async fn dial(target: Target) -> Result<Stream, Fault> {
    let socket = until(now().after(target.connect_timeout), Socket::connect(target.address))
        .await
        .ok_or(Fault::ConnectTimeout)?
        .map_err(|error| Fault::of_connect(&error))?;
    let mut stream = Stream::new(socket);
    if !target.proxy_header.is_empty() {
        stream.send(Buffer::copy_of(&target.proxy_header));
    }
    if let Some((config, name)) = target.tls {
        let handshake = stream.handshake(ClientConnection::new(config, name)?.into());
        until(now().after(target.handshake_timeout), Box::pin(handshake))
            .await
            .ok_or(Fault::HandshakeTimeout)??;
    }
    Ok(stream)
}

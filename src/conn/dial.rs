//! Opens a connection to a backend, for requests, tunnels and health checks alike.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::{Domain, SockAddr, Type};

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
    let ip_address = target.address.as_socket();
    let socket = until(now().after(target.connect_timeout), Socket::connect(target.address))
        .await
        .ok_or(Fault::ConnectTimeout)?
        .map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::ADDRNOTAVAIL) if !ip_address.is_some_and(has_source) => Fault::Unreachable,
            _ => Fault::of_connect(&error),
        })?;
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

/// One error stands both for running out of ports and for a host that has no address to reach this
/// one from, as where IPv6 is off. A UDP socket, which sends nothing, meets only the second.
fn has_source(address: SocketAddr) -> bool {
    socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)
        .and_then(|socket| socket.connect(&address.into()))
        .is_ok()
}

//! Loopback addresses at which nothing serves.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, SockAddr, Socket, Type};

/// A free port, held so that no other test is given it. It refuses connections until a server
/// that sets `SO_REUSEADDR`, as nearly all do, binds it; and again once that server has gone.
pub struct Port(Socket);

impl Port {
    pub fn reserve() -> Self {
        Self(bind(&ANY_PORT.into()))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}

/// Shows the whole address.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}

/// An address at which a connect hangs: the kernel drops SYNs while the accept queue is full.
pub struct BlackHole {
    port: Port,
    _queued: TcpStream,
}

impl BlackHole {
    pub fn start() -> Self {
        let port = Port::reserve();
        port.0.listen(0).unwrap();
        Self { _queued: TcpStream::connect(port.address()).unwrap(), port }
    }
}

impl fmt::Display for BlackHole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

pub(super) fn bind(address: &SockAddr) -> Socket {
    let socket = Socket::new(address.domain(), Type::STREAM, None).unwrap();
    socket.set_reuse_address(address.domain() != Domain::UNIX).unwrap();
    socket.bind(address).unwrap();
    socket
}

pub(super) const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

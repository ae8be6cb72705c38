//! The listening sockets. Closing one resets the connections queued on it, so each is kept, across
//! reloads and upgrades, for as long as the configuration names its address.

use std::io;
use std::mem::discriminant;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::id::Place;

#[derive(Clone, Debug, Default)]
pub struct Sockets {
    pub groups: Vec<Group>,
}

impl Sockets {
    /// One group for each of `wanted`, in order: ours where we have it, else newly bound.
    pub fn rebind(&self, wanted: Vec<Purpose>) -> anyhow::Result<Self> {
        let mut next = Self::default();
        for purpose in wanted {
            let kept = self.groups.iter().find(|group| group.serves(&purpose));
            let group = match kept {
                Some(kept) => Group { purpose, ..kept.clone() },
                None => {
                    let mut ours = self.groups.iter().chain(&next.groups);
                    let beside_ours = ours.any(|group| group.overlaps(&purpose));
                    Group::bind(purpose, beside_ours)?
                }
            };
            next.groups.push(group);
        }
        Ok(next)
    }

    /// Gives each listener a socket for every shard. This is a step of its own, taken when nothing
    /// else can fail, because the new sockets take a share of the connections at once.
    pub fn widen(&mut self, shards: usize) {
        for group in self.groups.iter_mut().filter(|group| group.purpose.is_listener()) {
            while group.sockets.len() < shards {
                match listen(group.bound, true) {
                    Ok(socket) => group.sockets.push(Arc::new(socket.into())),
                    Err(error) => {
                        tracing::warn!("shards have to share sockets on {}: {error}", group.bound);
                        break;
                    }
                }
            }
        }
    }

    pub fn of_listener(&self, listener: &str) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(
            move |group| matches!(&group.purpose.role, Role::Listener { name, .. } if name == listener),
        )
    }

    pub fn find(&self, role: &Role) -> Option<&Group> {
        self.groups.iter().find(|group| group.purpose.role == *role)
    }
}

/// What the configuration wants an address for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purpose {
    pub role: Role,
    /// As written, so its port may be 0.
    pub address: SocketAddr,
}

impl Purpose {
    fn is_listener(&self) -> bool {
        matches!(self.role, Role::Listener { .. })
    }

    fn is_like(&self, other: &Self) -> bool {
        discriminant(&self.role) == discriminant(&other.role)
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let (address, port) = (self.address, self.address.port());
        let key = match self.role {
            Role::Admin => "`admin.address` (with no file, --admin)",
            Role::Metrics => "`admin.metrics_address`",
            Role::Listener { .. } => "the listener's `address`",
        };
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => format!(
                "the address is already in use\n\
                 Stop the program that holds it (`ss -ltnp 'sport = :{port}'` names it), or change \
                 {key}. If it is another shardgate, `shardgate reload` or `shardgate upgrade` \
                 changes that one without dropping a connection."
            ),
            io::ErrorKind::PermissionDenied => format!(
                "permission denied\n\
                 A port below 1024 needs CAP_NET_BIND_SERVICE (`AmbientCapabilities=` in a systemd \
                 unit, or `setcap cap_net_bind_service=+ep` on the binary). Grant it, or change {key}."
            ),
            io::ErrorKind::AddrNotAvailable => format!(
                "no interface of this machine has that address\n\
                 Change {key}; 0.0.0.0 and [::] stand for every interface."
            ),
            _ if error.raw_os_error() == Some(libc::EMFILE) => {
                "out of file descriptors\nRaise the limit with `ulimit -n` or `LimitNOFILE=`."
                    .into()
            }
            _ => error.to_string(),
        };
        anyhow!("cannot listen on {address}: {advice}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    Metrics,
    /// `name` and `nth` tell apart the addresses that are all written with port 0.
    Listener {
        name: String,
        nth: usize,
    },
}

/// The sockets on one address.
#[derive(Clone, Debug)]
pub struct Group {
    pub purpose: Purpose,
    pub bound: SocketAddr,
    pub sockets: Vec<Arc<OwnedFd>>,
}

impl Group {
    /// The sockets that one shard accepts on. After an upgrade to another number of shards they may
    /// not divide evenly; every shard then accepts on those left over.
    pub fn share(&self, place: Place) -> impl Iterator<Item = &Arc<OwnedFd>> {
        let (even, left_over) =
            self.sockets.split_at(self.sockets.len() / place.shards * place.shards);
        even.iter().skip(place.index).step_by(place.shards).chain(left_over)
    }

    /// The first socket listens before it allows `SO_REUSEPORT`, so that it fails, rather than
    /// silently takes half the traffic, if another copy of the program has the port.
    fn bind(purpose: Purpose, beside_ours: bool) -> anyhow::Result<Self> {
        let first = || -> io::Result<(SocketAddr, TcpListener)> {
            let socket = listen_patiently(purpose.address, beside_ours)?;
            socket.set_reuse_port(true)?;
            let socket = TcpListener::from(socket);
            Ok((socket.local_addr()?, socket))
        };
        let (bound, socket) = first().map_err(|error| purpose.explain(&error))?;
        Ok(Self { purpose, bound, sockets: vec![Arc::new(socket.into())] })
    }

    fn serves(&self, wanted: &Purpose) -> bool {
        self.purpose == *wanted || self.bound == wanted.address && self.purpose.is_like(wanted)
    }

    /// Whether one is the wildcard address of the other's port.
    fn overlaps(&self, wanted: &Purpose) -> bool {
        let (ours, theirs) = (self.bound, wanted.address);
        self.purpose.is_like(wanted)
            && (ours.port(), ours.is_ipv4()) == (theirs.port(), theirs.is_ipv4())
            && ours.ip().is_unspecified() != theirs.ip().is_unspecified()
    }
}

/// The rings of a process that was just killed keep its ports bound for a moment.
fn listen_patiently(address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    let deadline = Instant::now() + BUSY_PORT_WAIT;
    loop {
        match listen(address, reuse_port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(BUSY_PORT_WAIT / 40);
            }
            result => return result,
        }
    }
}

fn listen(address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)?;
    crate::runtime::Socket::tune(&socket)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

const BUSY_PORT_WAIT: Duration = Duration::from_secs(1);

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    fn listener(name: &str, address: SocketAddr) -> Purpose {
        Purpose { role: Role::Listener { name: name.into(), nth: 0 }, address }
    }

    fn bound(shards: usize) -> Sockets {
        let any_port = listener("a", ([127, 0, 0, 1], 0).into());
        let mut sockets = Sockets::default().rebind(vec![any_port]).unwrap();
        sockets.widen(shards);
        sockets
    }

    #[test]
    fn every_socket_of_a_group_gets_connections() {
        let group = &bound(3).groups[0];
        let _clients: Vec<_> = (0..90).map(|_| TcpStream::connect(group.bound).unwrap()).collect();
        assert_eq!(group.sockets.len(), 3);
        for socket in &group.sockets {
            let socket = socket2::SockRef::from(socket);
            socket.set_nonblocking(true).unwrap();
            socket.accept().unwrap();
        }
    }

    #[test]
    fn a_renamed_listener_keeps_its_sockets() {
        let before = bound(2);
        let after = before.rebind(vec![listener("b", before.groups[0].bound)]).unwrap();
        assert!(Arc::ptr_eq(&before.groups[0].sockets[1], &after.groups[0].sockets[1]));
    }

    #[test]
    fn any_number_of_shards_covers_every_socket_and_leaves_no_shard_out() {
        let group = &bound(5).groups[0];
        for shards in 1..=8 {
            let shares = (0..shards).map(|index| group.share(Place { index, shards }).collect());
            let shares: Vec<Vec<_>> = shares.collect();
            assert!(shares.iter().all(|share| !share.is_empty() && share.len() == shares[0].len()));
            for socket in &group.sockets {
                assert!(shares.iter().flatten().any(|taken| Arc::ptr_eq(taken, socket)));
            }
        }
    }
}

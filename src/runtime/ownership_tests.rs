//! Drops sockets and operations at random moments, while their peers go on sending and reading.
//!
//! Freed memory is in [`quarantine`], so a late write by the kernel shows as damage, and a late
//! read as poison on the wire. Descriptor numbers are reused at once, and each connection has
//! bytes of its own, so an operation on a stale number shows as another's bytes.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use socket2::SockRef;

use super::driver::with_driver;
use super::*;
use crate::http::Sink;

#[test]
fn the_kernel_touches_nothing_that_was_freed_or_closed() {
    let seeds = std::env::var("SHARDGATE_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        for features in [Features::Best, Features::Linux58] {
            let test = async move { quarantine::damage_during(|| stress(seed)) };
            let damage = std::thread::spawn(move || run(features, test)).join().unwrap();
            assert_eq!(damage, Some(0), "seed {seed}, {features:?}");
        }
    }
}

fn stress(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let at_rest = buffered_bytes();
    let noise: Vec<u8> = (0..1 << 17).map(|_| rng.random()).collect();
    let noise = noise.repeat(2);
    let door = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut live: Vec<_> = (0..16).map(|_| Connection::open(&door, &noise, &mut rng)).collect();
    let mut orphans = Vec::new();
    let mut doorway = Doorway::new();

    for _ in 0..STEPS {
        let index = rng.random_range(..live.len());
        match rng.random_range(0..100) {
            0..3 => {
                let Connection { socket, peer, .. } = live.swap_remove(index);
                drop(socket);
                orphans.push(peer);
                live.push(Connection::open(&door, &noise, &mut rng));
            }
            3..5 => doorway.step(&mut rng),
            5..20 => {
                orphans.retain_mut(|peer: &mut Peer| {
                    peer.write(&mut rng);
                    rng.random_bool(0.7) || peer.read()
                });
                turn();
            }
            _ => live[index].step(&mut rng),
        }
    }

    drop(doorway);
    orphans.extend(live.into_iter().map(|connection| connection.peer));
    let began = Instant::now();
    while open_sockets() + orphans.len() > 0 {
        assert!(began.elapsed() < Duration::from_secs(20), "a dropped socket was never closed");
        turn();
        orphans.retain_mut(Peer::read);
    }
    assert_eq!(buffered_bytes(), at_rest);
}

fn turn() {
    with_driver(|driver| driver.turn(false));
}

struct Connection<'a> {
    socket: Option<Socket>,
    sent: Flow<'a>,
    received: Flow<'a>,
    peer: Peer<'a>,
}

impl<'a> Connection<'a> {
    fn open(door: &TcpListener, noise: &'a [u8], rng: &mut StdRng) -> Self {
        let ours = TcpStream::connect(door.local_addr().unwrap()).unwrap();
        let stream = door.accept().unwrap().0;
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        // A small buffer leaves sends waiting in the kernel.
        SockRef::from(&ours).set_send_buffer_size(1 << rng.random_range(12..18)).unwrap();
        let [sent, received] =
            [(); 2].map(|()| Flow { noise, at: rng.random_range(..noise.len() / 2) });
        // Only a run of small messages leaves a receive armed.
        let most = if rng.random() { 100 } else { 100_000 };
        let peer = Peer { stream, sent: received, received: sent, most };
        Self { socket: Some(Socket::adopt(ours.into())), sent, received, peer }
    }

    fn step(&mut self, rng: &mut StdRng) {
        let mut socket = self.socket.take().unwrap();
        let len = rng.random_range(1..=self.peer.most);
        match rng.random_range(0..16) {
            0..2 => socket.send(Buffer::copy_of(self.sent.take(len))),
            2 => socket.write(|out| out.put(self.sent.take(len))),
            3 => assert!(self.peer.read(), "a connection in use was closed"),
            4..8 => self.peer.write(rng),
            8 => socket = socket.detach().map_or_else(|kept| kept, Socket::adopt),
            _ => {
                while let Poll::Ready(bytes) = socket.poll_receive(&mut idle()) {
                    let bytes = bytes.unwrap();
                    assert!(!bytes.is_empty(), "a connection in use was closed");
                    self.received.check(&bytes);
                }
            }
        }
        self.socket = Some(socket);
    }
}

/// The other end of a connection, on plain system calls.
struct Peer<'a> {
    stream: TcpStream,
    sent: Flow<'a>,
    received: Flow<'a>,
    most: usize,
}

impl Peer<'_> {
    fn write(&mut self, rng: &mut StdRng) {
        let written = self.stream.write({ self.sent }.take(rng.random_range(1..=self.most)));
        self.sent.take(written.unwrap_or(0));
    }

    /// Whether the connection is still open.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 1 << 16];
        match self.stream.read(&mut bytes) {
            Ok(count) => {
                self.received.check(&bytes[..count]);
                count > 0
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }
}

/// A place in an endless loop of noise, which is stored twice over.
#[derive(Clone, Copy)]
struct Flow<'a> {
    noise: &'a [u8],
    at: usize,
}

impl<'a> Flow<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        let bytes = &self.noise[self.at..][..len];
        self.at = (self.at + len) % (self.noise.len() / 2);
        bytes
    }

    fn check(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(1 << 16) {
            assert!(chunk == self.take(chunk.len()), "these bytes are not this connection's");
        }
    }
}

/// Accepts and connects, which give the kernel an address to write or to read.
struct Doorway {
    door: Arc<std::os::fd::OwnedFd>,
    address: std::net::SocketAddr,
    listener: Listener,
    connect: Option<Pin<Box<dyn Future<Output = std::io::Result<Socket>>>>>,
}

impl Doorway {
    fn new() -> Self {
        let door = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, door) = (door.local_addr().unwrap(), Arc::new(door.into()));
        Self { listener: Listener::new(Arc::clone(&door)), door, address, connect: None }
    }

    fn step(&mut self, rng: &mut StdRng) {
        if self.connect.is_none() || rng.random() {
            self.connect = Some(Box::pin(Socket::connect(self.address.into())));
        }
        self.connect
            .take_if(|connect| connect.as_mut().poll(&mut idle()).map(Result::unwrap).is_ready());
        while self.listener.poll_accept(&mut idle()).is_ready() {}
        if rng.random() {
            self.listener = Listener::new(Arc::clone(&self.door));
        }
    }
}

fn idle() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

const STEPS: usize = 10_000;

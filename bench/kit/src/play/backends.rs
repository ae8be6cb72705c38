//! Backends whose workers, latency, failures and readiness change on command.
//! Each line of input is a [`Command`], and is answered by one line of JSON once it holds.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use async_executor::{LocalExecutor, Task};
use async_io::{Async, Timer};
use futures_lite::{AsyncBufReadExt, FutureExt, StreamExt, io::BufReader};
use serde::{Deserialize, Serialize};

use super::wire::Wire;

/// Serves until standard input closes.
pub fn serve(listeners: Vec<TcpListener>, seed: u64) -> io::Result<()> {
    let executor = LocalExecutor::new();
    let mut seeds = fastrand::Rng::with_seed(seed);
    let mut servers = Vec::new();
    for (index, listener) in listeners.into_iter().enumerate() {
        let port = listener.local_addr()?.port();
        let backend = Rc::new(RefCell::new(Backend::new(index, seeds.fork())));
        let running = Some(executor.spawn(accept(Async::new(listener)?, backend.clone())));
        servers.push(Server { port, backend, running });
    }
    async_io::block_on(executor.run(async {
        let mut lines = BufReader::new(blocking::Unblock::new(io::stdin())).lines();
        while let Some(line) = lines.next().await {
            let mut tallies = Vec::new();
            match serde_json::from_str(&line?)? {
                Command::Behave(index, behaviour) => {
                    servers[index].backend.borrow_mut().behave(behaviour)
                }
                Command::Stop(index) => servers[index].running = None,
                Command::Start(index) => {
                    let server = &mut servers[index];
                    let listener = Async::new(crate::listen(server.port)?)?;
                    server.running = Some(executor.spawn(accept(listener, server.backend.clone())));
                }
                Command::Tally => tallies
                    .extend(servers.iter().map(|server| server.backend.borrow_mut().take_tally())),
            }
            println!("{}", serde_json::to_string(&tallies)?);
        }
        Ok(())
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Behave(usize, Behaviour),
    /// Closes the port and every connection, as a process that exits does.
    Stop(usize),
    Start(usize),
    /// Reports each backend's counts since the last tally.
    Tally,
}

/// Times are in seconds.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Behaviour {
    /// Requests beyond this many wait their turn. None: no bound.
    workers: Option<usize>,
    latency: f64,
    slow_share: f64,
    slow_latency: f64,
    /// These get a 503 at once.
    failing_share: f64,
    /// `/ready` answers 503.
    unready: bool,
}

#[derive(Default, Serialize)]
struct Tally {
    attempts: u64,
    peak_in_flight: u64,
}

struct Server {
    port: u16,
    backend: Rc<RefCell<Backend>>,
    running: Option<Task<()>>,
}

struct Backend {
    index: usize,
    behaviour: Behaviour,
    rng: fastrand::Rng,
    /// When each worker will be through with all that it was given.
    workers_free_at: BinaryHeap<Reverse<Instant>>,
    in_flight: u64,
    tally: Tally,
}

impl Backend {
    fn new(index: usize, rng: fastrand::Rng) -> Self {
        let (behaviour, workers_free_at, tally) = Default::default();
        Self { index, behaviour, rng, workers_free_at, in_flight: 0, tally }
    }

    fn behave(&mut self, behaviour: Behaviour) {
        if behaviour.workers != self.behaviour.workers {
            self.workers_free_at =
                vec![Reverse(Instant::now()); behaviour.workers.unwrap_or(0)].into();
        }
        self.behaviour = behaviour;
    }

    /// Decides a request's fate on arrival. As in most servers, its work is done even if the client leaves.
    fn admit(&mut self, path: &str, now: Instant) -> Answer {
        let at_once = |status| Answer { status, work: Duration::ZERO, due: now };
        if path == "/ready" {
            return at_once(if self.behaviour.unready { UNAVAILABLE } else { OK });
        }
        self.tally.attempts += 1;
        if self.rng.f64() < self.behaviour.failing_share {
            return at_once(UNAVAILABLE);
        }
        let is_slow = self.rng.f64() < self.behaviour.slow_share;
        let work = Duration::from_secs_f64(if is_slow {
            self.behaviour.slow_latency
        } else {
            self.behaviour.latency
        });
        let mut due = now + work;
        if let Some(mut first_free) = self.workers_free_at.peek_mut() {
            due = first_free.0.max(now) + work;
            first_free.0 = due;
        }
        Answer { status: OK, work, due }
    }

    fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }
}

struct Answer {
    status: &'static str,
    work: Duration,
    due: Instant,
}

/// Counts a request as in flight until it is dropped.
struct InFlight<'a>(&'a RefCell<Backend>);

impl<'a> InFlight<'a> {
    fn new(shared: &'a RefCell<Backend>) -> Self {
        let mut backend = shared.borrow_mut();
        backend.in_flight += 1;
        backend.tally.peak_in_flight = backend.tally.peak_in_flight.max(backend.in_flight);
        Self(shared)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().in_flight -= 1;
    }
}

/// The connections run on an executor of their own, so dropping this future closes them all.
async fn accept(listener: Async<TcpListener>, backend: Rc<RefCell<Backend>>) {
    let connections = LocalExecutor::new();
    let accepting = async {
        loop {
            let (socket, _) = listener.accept().await.expect("accept (is `ulimit -n` too low?)");
            connections.spawn(converse(Wire::new(socket), &backend)).detach();
        }
    };
    connections.run(accepting).await
}

async fn converse(mut wire: Wire, backend: &RefCell<Backend>) -> io::Result<()> {
    let index = backend.borrow().index;
    loop {
        let head = wire.receive().await?;
        let Answer { status, work, due } =
            backend.borrow_mut().admit(head.subject(), Instant::now());
        if !work.is_zero() {
            let _in_flight = InFlight::new(backend);
            let done = async {
                Timer::at(due).await;
                Ok(())
            };
            let abandoned = async {
                wire.closed().await;
                Err(io::ErrorKind::ConnectionAborted)
            };
            done.or(abandoned).await?;
        }
        let work = work.as_secs_f64();
        wire.send(&format!("HTTP/1.1 {status}\r\nX-Backend: {index}\r\nX-Work: {work}\r\nContent-Length: 3\r\n\r\nok\n"))
            .await?;
        if head.says_close() {
            return Ok(());
        }
    }
}

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

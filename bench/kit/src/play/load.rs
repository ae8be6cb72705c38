//! Open-loop Poisson load. A request leaves when planned, on a new connection if none is idle,
//! and its latency counts from that plan. Nothing is ever retried.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant, SystemTime};

use async_executor::LocalExecutor;
use async_io::{Async, Timer};
use futures_lite::FutureExt;
use serde::{Deserialize, Serialize};

use super::wire::{Head, Wire};

/// Times are in seconds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The scenario's time zero, since the Unix epoch. Other times count from it.
    epoch: f64,
    seed: u64,
    port: u16,
    method: String,
    path: String,
    rate: f64,
    start: f64,
    requests: usize,
    /// How long a client waits before it hangs up.
    patience: f64,
    keep_alive: bool,
    /// Hangs up with a reset, which frees the port at once. A flood would otherwise run short of ports.
    resets: bool,
}

/// Prints the number of connections that the server closed, then one [`Record`] per request, in order.
pub fn offer(plan: &Plan) -> io::Result<()> {
    let since_unix = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
    let (launched, launched_at) = (Instant::now(), since_unix.as_secs_f64() - plan.epoch);
    let client = Client { plan, idle: RefCell::default(), closed: Cell::new(0) };
    let executor = LocalExecutor::new();
    let records = async_io::block_on(executor.run(async {
        let mut rng = fastrand::Rng::with_seed(plan.seed);
        let mut at = plan.start;
        let mut tasks = Vec::new();
        for key in 0..plan.requests {
            at -= (1.0 - rng.f64()).ln() / plan.rate;
            let planned = launched + Duration::from_secs_f64((at - launched_at).max(0.0));
            Timer::at(planned).await;
            tasks.push(executor.spawn(client.request(key, at, planned)));
        }
        let mut records = Vec::new();
        for task in tasks {
            records.push(task.await);
        }
        records
    }));

    let closed =
        client.closed.get() + client.idle.borrow().iter().filter(|wire| wire.is_closed()).count();
    let mut output = io::BufWriter::new(io::stdout().lock());
    writeln!(output, "{closed}")?;
    for record in records {
        writeln!(output, "{}", serde_json::to_string(&record)?)?;
    }
    output.flush()
}

#[derive(Serialize)]
struct Record {
    at: f64,
    /// How far behind its plan the generator was: the instrument's own error.
    lag: f64,
    latency: f64,
    /// The status, or why there was none.
    outcome: String,
    backend: Option<usize>,
    /// The time that a backend's worker spent on it.
    work: f64,
}

struct Client<'a> {
    plan: &'a Plan,
    idle: RefCell<Vec<Wire>>,
    closed: Cell<usize>,
}

impl Client<'_> {
    async fn request(&self, key: usize, at: f64, planned: Instant) -> Record {
        let lag = planned.elapsed().as_secs_f64();
        let give_up = async {
            Timer::at(planned + Duration::from_secs_f64(self.plan.patience)).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        let result = self.exchange(key).or(give_up).await;
        let latency = planned.elapsed().as_secs_f64();
        let (outcome, backend, work) = match result {
            Ok(head) => (head.subject().to_owned(), head.field("x-backend"), head.field("x-work")),
            Err(error) => (error.to_string(), None, None),
        };
        Record { at, lag, latency, outcome, backend, work: work.unwrap_or(0.0) }
    }

    async fn exchange(&self, key: usize) -> io::Result<Head> {
        let Plan { seed, method, path, keep_alive, .. } = self.plan;
        let mut wire = match self.take_idle() {
            Some(wire) => wire,
            None => self.connect().await?,
        };
        let close = if *keep_alive { "" } else { "Connection: close\r\n" };
        let rest = if method == "POST" { "Content-Length: 2\r\n\r\n{}" } else { "\r\n" };
        wire.send(&format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nX-Key: {seed}-{key}\r\n{close}{rest}"
        ))
        .await?;
        let head = wire.receive().await?;
        if *keep_alive && head.says_close() {
            self.closed.update(|count| count + 1);
        } else if *keep_alive {
            self.idle.borrow_mut().push(wire);
        }
        Ok(head)
    }

    async fn connect(&self) -> io::Result<Wire> {
        let socket = Async::<TcpStream>::connect((Ipv4Addr::LOCALHOST, self.plan.port)).await?;
        if self.plan.resets {
            rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        }
        Ok(Wire::new(socket))
    }

    /// Like any careful client, looks for a close before it reuses a connection.
    fn take_idle(&self) -> Option<Wire> {
        loop {
            let wire = self.idle.borrow_mut().pop()?;
            if !wire.is_closed() {
                return Some(wire);
            }
            self.closed.update(|count| count + 1);
        }
    }
}

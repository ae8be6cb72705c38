//! A built-in backend. Like a real one it has a few workers, and a queue in front of them.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, sleep_until};

use super::script::FIRST_BACKENDS;
use crate::config::Period;
use crate::control::lock;

#[derive(Debug, clap::Args)]
pub struct Backend {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    boot: Period,
    #[arg(long, env = "SHARDGATE_INSTANCE")]
    name: String,
}

impl Backend {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.number().is_some_and(|number| number > FIRST_BACKENDS) {
            sleep(self.boot.get()).await;
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let workshop =
            Workshop { name: self.name, condition: Condition::Well, free_at: [Instant::now(); _] };
        let routes = Router::new()
            .route("/", get("ready"))
            .route(Condition::PATH, put(change))
            .fallback(work)
            .with_state(Arc::new(Mutex::new(workshop)));
        Ok(axum::serve(listener, routes).await?)
    }

    fn number(&self) -> Option<usize> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Condition {
    Well,
    Slow,
    Failing,
}

impl Condition {
    pub(super) const PATH: &str = "/condition";
}

struct Workshop {
    name: String,
    condition: Condition,
    /// Work is booked ahead, so that late timers on a busy machine cost no capacity.
    free_at: [Instant; WORKERS],
}

impl Workshop {
    /// When a request that arrives now is done; `None` if it fails.
    fn book(&mut self, now: Instant) -> Option<Instant> {
        let work = match self.condition {
            Condition::Well => WORK,
            Condition::Slow => 10 * WORK,
            Condition::Failing => return None,
        };
        let worker = self.free_at.iter_mut().min().filter(|at| **at < now + LONGEST_QUEUE)?;
        *worker = now.max(*worker) + work.mul_f64(rand::random_range(0.7..1.3));
        Some(*worker)
    }
}

type Shared = State<Arc<Mutex<Workshop>>>;

async fn change(State(workshop): Shared, Json(condition): Json<Condition>) {
    lock(&workshop).condition = condition;
}

async fn work(State(workshop): Shared) -> Result<String, StatusCode> {
    let done = lock(&workshop).book(Instant::now()).ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    sleep_until(done).await;
    Ok(lock(&workshop).name.clone())
}

/// Together they give 125 requests a second.
const WORKERS: usize = 5;
const WORK: Duration = Duration::from_millis(40);
const LONGEST_QUEUE: Duration = Duration::from_secs(10);

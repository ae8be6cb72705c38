//! Serves one store's asks, and reconnects for as long as it takes.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisError, RedisResult, Script};
use tokio::time::{Instant, sleep, timeout};

use crate::config::StoreAccess;
use crate::control::status::StoreStatus;
use crate::control::{Journal, clients, lock};
use crate::event::{Event, Severity};
use crate::policy::rate_limit::{Grant, Link, Rate};
use crate::runtime::read_clock;

pub(super) struct Client {
    pub name: String,
    pub access: StoreAccess,
    pub link: Arc<Link>,
    pub health: Arc<Health>,
    pub journal: Journal,
}

impl Client {
    pub async fn run(self) {
        loop {
            let began = Instant::now();
            let error = match self.connect().await {
                Ok(connection) => {
                    self.report(None);
                    let error = self.serve(connection).await;
                    // A connection that had lasted may simply have been closed: try a new one first.
                    if began.elapsed() > RETRY_PAUSE && !error.is_timeout() {
                        continue;
                    }
                    error
                }
                Err(error) => error,
            };
            self.report(Some(error.to_string()));
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let settings = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.access.timeout.max(CONNECT_TIMEOUT)))
            .set_response_timeout(Some(self.access.timeout));
        let client = clients::redis(&self.access)?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&settings).await?;
        self.probe(&mut connection).await?;
        Ok(connection)
    }

    async fn serve(&self, mut connection: MultiplexedConnection) -> RedisError {
        loop {
            let outcome =
                match timeout(PROBE_INTERVAL, poll_fn(|cx| self.link.poll_asked(cx))).await {
                    Ok(()) => self.serve_asks(&mut connection).await,
                    Err(_) => self.probe(&mut connection).await,
                };
            if let Err(error) = outcome {
                return error;
            }
        }
    }

    async fn serve_asks(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let asks = self.link.take(MOST_KEYS_PER_CALL, read_clock());
        let wanted: Vec<_> =
            asks.iter().map(|ask| (ask.bucket(), ask.tokens, ask.rate())).collect();
        let grants = self.lease(connection, &wanted).await;
        let now = read_clock();
        let mut each = grants.iter().flatten().copied();
        asks.into_iter().for_each(|ask| ask.settle(each.next(), now));
        grants.map(drop)
    }

    /// A real lease, which a replica or a server that is out of memory fails as it would any other.
    async fn probe(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let rate = Rate { seconds_per_token: 1.0, burst: 1 };
        self.lease(connection, &[("probe".into(), 0, rate)]).await.map(drop)
    }

    async fn lease(
        &self,
        connection: &mut MultiplexedConnection,
        wanted: &[(String, u32, Rate)],
    ) -> RedisResult<Vec<Grant>> {
        let mut call = LEASE.prepare_invoke();
        for (bucket, tokens, rate) in wanted {
            call.key(format!("{}:{bucket}", self.access.prefix));
            call.arg(tokens).arg(rate.burst).arg(rate.seconds_per_token * 1e6);
        }
        self.health.calls.fetch_add(1, Ordering::Relaxed);
        let replies: Vec<(u32, u32, u64)> = call.invoke_async(connection).await?;
        let grant = |(tokens, remaining, micros)| Grant {
            tokens,
            remaining,
            wait: Duration::from_micros(micros),
        };
        Ok(replies.into_iter().map(grant).collect())
    }

    fn report(&self, error: Option<String>) {
        self.link.set_up(error.is_none(), read_clock());
        let state = error.map_or(StoreStatus::Up, |reason| StoreStatus::Down { reason });
        let before = std::mem::replace(&mut *lock(&self.health.state), state.clone());
        let name = &self.name;
        self.journal.record(match (before, state) {
            (StoreStatus::Down { .. }, StoreStatus::Up) => {
                let message =
                    format!("store {name} is back; its rate limits hold across the fleet");
                Event::new(Severity::Info, "store_up", message)
            }
            (StoreStatus::Connecting | StoreStatus::Up, StoreStatus::Down { reason }) => {
                let message = format!(
                    "store {name} is down ({reason}); until it is back, its rate limits hold for \
                     this process alone"
                );
                Event::new(Severity::Warning, "store_down", message)
            }
            _ => return,
        });
    }
}

#[derive(Default)]
pub(super) struct Health {
    pub state: Mutex<StoreStatus>,
    pub calls: AtomicU64,
}

static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));

/// Keeps one call from holding up the store's other clients.
const MOST_KEYS_PER_CALL: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// While nothing is asked.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

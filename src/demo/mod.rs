//! The real balancer over built-in backends and load. Only the trouble is scripted: what the
//! balancer does about it is read from its journal, and measured by the load.

mod backend;
mod load;
mod script;
mod tally;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use tokio::time::{Instant, sleep};

pub use self::backend::Backend;
use self::backend::Condition;
use self::load::Load;
pub use self::script::{ACTS, Act};
use self::script::{BOOT, Cue, FIRST_BACKENDS, USUAL_RATE};
pub use self::tally::{Counts, Tally};
use crate::config::{Format, Source};
use crate::control::status::ScalingStatus;
use crate::control::{Context, Control, Entry, Options, Origin, Role, Service};
use crate::{admin, cluster};

pub struct Settings {
    pub admin: SocketAddr,
    /// Multiplies the length of each act.
    pub length: f64,
    pub services: fn(&Context) -> Vec<Box<dyn Service>>,
}

pub struct Demo {
    pub control: Arc<Control>,
    pub admin: SocketAddr,
    length: f64,
    load: Load,
    client: reqwest::Client,
}

impl Demo {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let origin = Origin::Text(config(&settings)?);
        let control = Control::start(Options { origin, services: settings.services }).await?;
        tokio::spawn(admin::serve(Arc::clone(&control)));
        let sockets = control.sockets().borrow().clone();
        let admin = sockets.find(&Role::Admin).context("there is no admin server")?.bound;
        let shop = sockets.of_listener("shop").next().context("there is no listener")?.bound;
        let (load, client) = (Load::start(shop)?, load::client()?);
        Ok(Self { control, admin, length: settings.length, load, client })
    }

    /// Plays [`ACTS`], and leaves the usual load running.
    pub async fn play(
        &self,
        mut tell: impl FnMut(News) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.open().await?;
        let mut told = self.control.journal().recent().last().map_or(0, |entry| entry.id);
        for act in &ACTS {
            let before = self.fleet().await?;
            for &(backend, condition) in act.changes {
                self.afflict(before.port(backend), condition).await?;
            }
            self.load.set_rate(act.rate);
            let tallying = self.load.tally();
            tell(News::Began(act))?;

            let (began, length) = (Instant::now(), act.length.mul_f64(self.length));
            let mut now = self.fleet().await?;
            while began.elapsed() < length
                || !now.gives(act.cue, &before) && began.elapsed() < LONGEST_ACT
            {
                sleep(POLL).await;
                let mut entries = self.control.journal().recent();
                now = self.fleet().await?;
                if act.cue == Cue::FleetGrew
                    && now.gives(act.cue, &before)
                    && began.elapsed() >= length
                {
                    // The news of that belongs to the next act.
                    break;
                }
                entries.retain(|entry| entry.id > told);
                told = entries.last().map_or(told, |entry| entry.id);
                entries.into_iter().map(News::Event).try_for_each(&mut tell)?;
            }
            let length = began.elapsed();
            let tally = tallying.await;
            let retries = now.cluster.counts.retries.saturating_sub(before.cluster.counts.retries);
            tell(News::Ended(Box::new(Outcome { act, length, tally, retries })))?;
        }
        self.load.set_rate(USUAL_RATE);
        Ok(())
    }

    /// Returns once the backends' processes have ended.
    pub async fn stop(self) {
        drop(self.load);
        self.control.stop_now();
        self.control.stopped().await;
    }

    async fn open(&self) -> anyhow::Result<()> {
        let began = Instant::now();
        while self.fleet().await?.warm() < FIRST_BACKENDS {
            let events = self.control.journal().recent();
            let last = events.last().map(|entry| entry.event.message.as_str()).unwrap_or_default();
            ensure!(began.elapsed() < LONGEST_ACT, "the built-in backends did not start: {last}");
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn fleet(&self) -> anyhow::Result<Fleet> {
        let cluster = self.control.status().await.clusters.swap_remove("app");
        let fleet =
            cluster.and_then(|it| Some(Fleet { cluster: it.balancer, scaling: it.autoscale? }));
        fleet.context("the demo's cluster has been removed")
    }

    async fn afflict(&self, port: Option<u16>, condition: Condition) -> anyhow::Result<()> {
        let port = port.context("one of the built-in backends has been stopped")?;
        let request = self.client.put(format!("http://127.0.0.1:{port}{}", Condition::PATH));
        let answer = request.json(&condition).send().await;
        answer.and_then(|it| it.error_for_status()).context("cannot reach a built-in backend")?;
        Ok(())
    }
}

pub enum News {
    Began(&'static Act),
    Event(Entry),
    Ended(Box<Outcome>),
}

pub struct Outcome {
    pub act: &'static Act,
    pub length: Duration,
    pub tally: Tally,
    /// By the balancer's own count.
    pub retries: u64,
}

struct Fleet {
    cluster: cluster::Status,
    scaling: ScalingStatus,
}

impl Fleet {
    fn gives(&self, cue: Cue, before: &Self) -> bool {
        match cue {
            Cue::None => true,
            Cue::FleetGrew => self.ready() > before.ready(),
            Cue::Settled => self.scaling.pending == 0 && self.cluster.limit.is_none(),
        }
    }

    fn ready(&self) -> usize {
        self.scaling.instances.iter().filter(|instance| instance.state == "ready").count()
    }

    /// How many backends can take something like their share.
    fn warm(&self) -> usize {
        self.cluster.balance.backends.iter().filter(|backend| backend.warmth >= 0.5).count()
    }

    fn port(&self, backend: &str) -> Option<u16> {
        self.scaling.instances.iter().find(|instance| instance.name == backend)?.port
    }
}

fn config(settings: &Settings) -> anyhow::Result<Source> {
    let shards = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_SHARDS);
    let program = std::env::current_exe().context("cannot find this program's file")?;
    let boot = humantime::format_duration(BOOT.mul_f64(settings.length)).to_string();
    let command = [&program.to_string_lossy(), "demo-backend", "--port", "{port}", "--boot", &boot];
    let text = format!(
        "shards = {shards}\nadmin.address = \"{}\"\n{}process.command = {}\n",
        settings.admin,
        include_str!("config.toml"),
        toml::Value::from(command.to_vec()),
    );
    Ok(Source::new("demo", &text, Format::Toml, "/"))
}

/// More would have nothing to do, and would fill the screen.
const MOST_SHARDS: usize = 4;
const POLL: Duration = Duration::from_millis(200);
/// An act whose cue never comes still ends, and its figures show what went wrong.
const LONGEST_ACT: Duration = Duration::from_secs(15);

//! `run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;

use super::log::Log;
use crate::admin;
use crate::config::{KeyPath, Source};
use crate::control::store::Stores;
use crate::control::{Context, Control, Options, Origin, Phase, Service};
use crate::discovery::Discovery;
use crate::scaling::Scaling;

#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    file: File,
    /// With no file: an address to listen on, such as 127.0.0.1:8080 or :8080
    #[arg(long, value_name = "ADDR", requires = "to", conflicts_with = "config")]
    listen: Vec<String>,
    /// With no file: the backends to balance over
    #[arg(long, value_name = "BACKEND", num_args = 1.., value_delimiter = ',', requires = "listen")]
    to: Vec<String>,
    /// With no file: the admin server's address [default: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR", requires = "listen", conflicts_with = "config")]
    admin: Option<String>,
    /// With no file: how many shards [default: one per usable core]
    #[arg(long, value_name = "N", requires = "listen", conflicts_with = "config")]
    shards: Option<usize>,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "SHARDGATE_LOG", default_value = "info")]
    log_level: Level,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<()> {
        let origin = match self.listen.is_empty() {
            true => self.file.origin()?,
            false => Origin::Text(self.flags()?),
        };
        let _log = Log::start(self.log_level)?;
        serve(origin).await
    }

    /// A fault is told by its flag, and not by its place in a file that nobody wrote.
    fn flags(&self) -> anyhow::Result<Source> {
        let source = Source::from_flags(&self.listen, &self.to, self.admin.as_deref(), self.shards);
        let Err(mut problem) = source.parse() else { return Ok(source) };
        let flag = match problem.key.to_string().split(['.', '[']).next() {
            Some("listeners") => "--listen",
            Some("admin") => "--admin",
            Some("shards") => "--shards",
            _ => "--to",
        };
        problem.key = KeyPath::new(flag);
        Err(problem.into())
    }
}

#[derive(Debug, clap::Args)]
pub struct File {
    /// The configuration: TOML, or JSON if its name ends in .json
    #[arg(long, short, value_name = "FILE", default_value = DEFAULT_FILE)]
    pub config: PathBuf,
}

impl File {
    pub fn origin(&self) -> anyhow::Result<Origin> {
        ensure!(
            self.config.as_os_str() != DEFAULT_FILE || self.config.exists(),
            "there is no {DEFAULT_FILE} here\n\
             Name a file with --config, or serve without one: \
             shardgate run --listen 127.0.0.1:8080 --to 127.0.0.1:3000"
        );
        Ok(Origin::File(self.config.clone()))
    }
}

/// Everything that runs beside the shards and follows the configuration.
pub fn services(context: &Context) -> Vec<Box<dyn Service>> {
    vec![
        Box::new(Discovery::new(context.clone())),
        Box::new(Stores::new(context)),
        Box::new(Scaling::new(context)),
    ]
}

async fn serve(origin: Origin) -> anyhow::Result<()> {
    // Until these exist, each of the signals would kill the process.
    let [reload, reopen, upgrade, terminate, interrupt] = [
        signal(SignalKind::hangup())?,
        signal(SignalKind::user_defined1())?,
        signal(SignalKind::user_defined2())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ];
    let control = Control::start(Options { origin, services }).await?;
    let admin = tokio::spawn(admin::serve(Arc::clone(&control)));

    // The journal has the outcome of each action.
    let actions = async {
        tokio::join!(
            on_each(reload, async || drop(control.reload().await)),
            on_each(reopen, async || drop(control.reopen_access_log().await)),
            on_each(upgrade, async || drop(control.upgrade().await)),
            on_each(terminate, async || control.stop()),
        )
    };
    tokio::select! {
        _ = actions => {}
        () = control.stopped() => {}
        () = interrupted_twice(interrupt, &control) => bail!("interrupted, with work in flight"),
    }
    let _ = tokio::time::timeout(LAST_REPLIES_WAIT, admin).await;
    tracing::info!("stopped");
    Ok(())
}

async fn on_each(mut signal: Signal, action: impl AsyncFn()) {
    while signal.recv().await.is_some() {
        action().await;
    }
}

async fn interrupted_twice(mut interrupt: Signal, control: &Control) {
    while interrupt.recv().await.is_some() && control.phase() < Phase::Finishing {
        control.stop_now();
    }
}

const DEFAULT_FILE: &str = "shardgate.toml";
const LAST_REPLIES_WAIT: Duration = Duration::from_secs(1);

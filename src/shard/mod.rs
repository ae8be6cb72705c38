//! One core's share of the work: its thread, its listeners, and its link to control.

mod accept;
mod command;
mod connection;
mod http1;
mod http2;
mod spread;
mod state;
mod ticker;
mod tidy;

#[cfg(test)]
mod tests;

pub use crate::proxy::{Plan, Resources};
pub use command::{Command, ListenSocket, Report};

use std::io;
use std::sync::mpsc::{self, SyncSender};

use self::spread::{Spread, Traveller};
use self::state::Shard;
use crate::id::Place;
use crate::proxy::ShardContext;
use crate::runtime::{self, Executor, Features, Mailbox, SendError, Sender, StartError};

/// What all shards start with. They serve nothing until [`Command::Configure`].
pub struct Settings<M> {
    pub shards: usize,
    /// The cores to pin shards to, in turn. Empty pins none.
    pub cores: Vec<usize>,
    pub features: Features,
    /// Bounded. A report that does not fit is kept and sent later.
    pub reports: SyncSender<M>,
    /// Bounded. Takes batches of whole lines of the access log; one that does not fit is dropped.
    pub log: SyncSender<Vec<u8>>,
}

/// Starts the shards' threads, which last as long as the process.
pub fn start<M: From<Report> + Send + 'static>(
    settings: &Settings<M>,
) -> Result<Vec<Handle>, StartError> {
    let (spread, doors) = Spread::new(settings.shards)?;
    (0..).zip(doors).map(|(index, door)| start_one(index, settings, spread, door)).collect()
}

#[derive(Clone)]
pub struct Handle {
    commands: Sender<Command>,
    /// The Linux version whose io_uring features the shard uses.
    pub feature_level: &'static str,
}

impl Handle {
    /// Never blocks. Commands run in order; one that does not fit comes back.
    pub fn send(&self, command: Command) -> Result<(), SendError<Command>> {
        self.commands.send(command)
    }
}

fn start_one<M: From<Report> + Send + 'static>(
    index: usize,
    settings: &Settings<M>,
    spread: &'static Spread,
    door: Mailbox<Box<Traveller>>,
) -> Result<Handle, StartError> {
    let place = Place { index, shards: settings.shards };
    let (features, core) = (settings.features, settings.cores.iter().cycle().nth(index).copied());
    let (reports, log) = (settings.reports.clone(), settings.log.clone());
    let (commands, mailbox) = runtime::mailbox(MAILBOX_CAPACITY)?;
    let (started, outcome) = mpsc::sync_channel(1);
    std::thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
        let executor = match Executor::new(features, core) {
            Ok(executor) => executor,
            Err(error) => return drop(started.send(Err(error))),
        };
        let _ = started.send(Ok(executor.feature_level()));
        executor.run(async move {
            let context = ShardContext::new(place, log);
            runtime::spawn(ticker::run(context, reports));
            runtime::spawn(tidy::run(context));
            Shard::new(context, spread).obey(mailbox.open(), door.open()).await;
        });
    })?;
    let feature_level = outcome.recv().map_err(io::Error::other)??;
    Ok(Handle { commands, feature_level })
}

const MAILBOX_CAPACITY: usize = 256;

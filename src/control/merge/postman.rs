//! Delivers views to shards, in order and with none lost, however far behind a shard is.

use std::collections::BTreeSet;

use super::clusters::Clusters;
use crate::cluster::View;
use crate::id::ClusterId;
use crate::runtime::SendError;
use crate::shard::{Command, Handle};

pub(super) struct Postman {
    shards: Vec<Recipient>,
}

impl Postman {
    pub fn new(shards: Vec<Handle>) -> Self {
        let recipient =
            |handle| Recipient { handle, batch: Vec::new(), unsent: None, missed: BTreeSet::new() };
        Self { shards: shards.into_iter().map(recipient).collect() }
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// Drops a command that does not fit.
    pub fn send(&self, shard: usize, command: Command) {
        let _ = self.shards[shard].handle.send(command);
    }

    /// Sends each shard one message with its views of the clusters that have `ticked`.
    pub fn deliver(&mut self, ticked: &[ClusterId], clusters: &mut Clusters) {
        let mut due = ticked.to_vec();
        for shard in &mut self.shards {
            shard.unsent = shard.unsent.take().and_then(|command| shard.offer(command));
            // Views that are not taken are folded into later ones, so nothing piles up.
            match shard.unsent {
                Some(_) => shard.missed.extend(ticked),
                None => due.extend(std::mem::take(&mut shard.missed)),
            }
        }
        // One cluster at a time, while its state is in the cache.
        let mut ready = Vec::new();
        for id in due {
            let Some(cluster) = clusters.get_mut(id) else { continue };
            ready
                .extend(cluster.merged.recipients().filter(|&at| self.shards[at].unsent.is_none()));
            for at in ready.drain(..) {
                self.shards[at].batch.extend(cluster.merged.view(at).map(|view| (id, view)));
            }
        }
        for shard in self.shards.iter_mut().filter(|shard| !shard.batch.is_empty()) {
            let views = std::mem::take(&mut shard.batch);
            shard.unsent = shard.offer(Command::Views(views));
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.shards.iter().any(|shard| shard.unsent.is_some())
    }
}

struct Recipient {
    handle: Handle,
    batch: Vec<(ClusterId, View)>,
    unsent: Option<Command>,
    missed: BTreeSet<ClusterId>,
}

impl Recipient {
    /// Gives the command back if the mailbox is full.
    fn offer(&self, command: Command) -> Option<Command> {
        match self.handle.send(command) {
            Err(SendError::Full(command)) => Some(command),
            Ok(()) | Err(SendError::Disconnected(_)) => None,
        }
    }
}

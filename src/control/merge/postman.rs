//! Delivers views to shards, in order and with none lost, however far behind a shard is.

use std::collections::BTreeSet;

use super::clusters::Clusters;
use crate::id::ClusterId;
use crate::runtime::SendError;
use crate::shard::{Command, Handle};

pub(super) struct Postman {
    shards: Vec<Recipient>,
}

impl Postman {
    pub fn new(shards: Vec<Handle>) -> Self {
        let recipient = |handle| Recipient { handle, unsent: None, missed: BTreeSet::new() };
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
        for (index, shard) in self.shards.iter_mut().enumerate() {
            shard.unsent = shard.unsent.take().and_then(|command| shard.offer(command));
            // Views that are not taken are folded into later ones, so nothing piles up.
            if shard.unsent.is_some() {
                shard.missed.extend(ticked);
                continue;
            }
            let due = std::mem::take(&mut shard.missed).into_iter().chain(ticked.iter().copied());
            let view = |id| Some((id, clusters.get_mut(id)?.merged.view(index)?));
            let views: Vec<_> = due.filter_map(view).collect();
            if !views.is_empty() {
                shard.unsent = shard.offer(Command::Views(views));
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.shards.iter().any(|shard| shard.unsent.is_some())
    }
}

struct Recipient {
    handle: Handle,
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

//! Speaks to all the shards at once, and keeps what they have counted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{Loaded, Sockets, lock};
use crate::id::Place;
use crate::metrics::Totals;
use crate::runtime::{SendError, read_clock};
use crate::shard::{self, Command, ListenSocket, Plan};
use crate::time::Time;

pub struct Shards {
    links: Vec<Arc<Link>>,
    totals: Arc<Mutex<Totals>>,
}

impl Shards {
    pub fn new(handles: Vec<shard::Handle>) -> Self {
        let link = |handle| {
            Arc::new(Link { handle, turn: Arc::default(), unanswered_since: Mutex::default() })
        };
        let totals = Arc::new(Mutex::new(Totals::new(handles.len())));
        Self { links: handles.into_iter().map(link).collect(), totals }
    }

    pub fn count(&self) -> usize {
        self.links.len()
    }

    pub fn feature_level(&self) -> &'static str {
        self.links[0].handle.feature_level
    }

    /// Returns the shards that have not confirmed it. They take the plan if they ever come round.
    pub async fn configure(&self, plan: &Arc<Plan>, sockets: &Sockets) -> Vec<usize> {
        let configure = async |(index, link): (usize, &Arc<Link>)| {
            let sockets = share(plan, sockets, Place { index, shards: self.count() });
            let (link, plan) = (Arc::clone(link), Arc::clone(plan));
            let asked = link.ask(move |reply| Command::Configure { plan, sockets, reply });
            timeout(STUCK_AFTER, asked).await.ok().flatten().is_none().then_some(index)
        };
        join_all(self.links.iter().enumerate().map(configure)).await.into_iter().flatten().collect()
    }

    /// Brings the totals up to date, but for shards that are slow to answer.
    pub async fn collect(&self) {
        let collect = async |(index, link): (usize, &Arc<Link>)| {
            let turn = Arc::clone(&link.turn).lock_owned().await;
            let (link, totals) = (Arc::clone(link), Arc::clone(&self.totals));
            // A task of its own, so that a late answer is still counted.
            let _ = tokio::spawn(async move {
                lock(&link.unanswered_since).get_or_insert(read_clock());
                if let Some(delta) = link.ask(Command::Collect).await {
                    *lock(&link.unanswered_since) = None;
                    lock(&totals).absorb(index, delta, read_clock());
                }
                drop(turn);
            })
            .await;
        };
        let _ =
            timeout(COLLECTION_WAIT, join_all(self.links.iter().enumerate().map(collect))).await;
    }

    pub fn totals(&self) -> Totals {
        lock(&self.totals).clone()
    }

    pub fn forget_removed(&self, loaded: &Loaded) {
        lock(&self.totals).retain(|series| loaded.names.of(series).is_some());
    }

    pub fn stuck(&self) -> Vec<usize> {
        let is_stuck = |index: &usize| {
            let since = *lock(&self.links[*index].unanswered_since);
            since.is_some_and(|since| read_clock() - since > STUCK_AFTER)
        };
        (0..self.count()).filter(is_stuck).collect()
    }

    pub async fn begin_closing(&self) {
        let sent = join_all(self.links.iter().map(|link| link.send(Command::Closing)));
        let _ = timeout(COLLECTION_WAIT, sent).await;
    }

    /// Returns how many connections had to be cut.
    pub async fn stop(&self, idle_grace: Duration, deadline: Time) -> usize {
        let stop = async |link: &Arc<Link>| {
            let asked = link.ask(|reply| Command::Stop { idle_grace, deadline, reply });
            timeout(deadline - read_clock() + STUCK_AFTER, asked).await.ok().flatten()
        };
        join_all(self.links.iter().map(stop)).await.into_iter().flatten().sum()
    }
}

struct Link {
    handle: shard::Handle,
    /// Keeps collections from piling up in the mailbox of a shard that is stuck.
    turn: Arc<tokio::sync::Mutex<()>>,
    unanswered_since: Mutex<Option<Time>>,
}

impl Link {
    /// `None` if the shard's thread has ended.
    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply)).await;
        answer.await.ok()
    }

    async fn send(&self, mut command: Command) {
        while let Err(SendError::Full(returned)) = self.handle.send(command) {
            command = returned;
            sleep(FULL_MAILBOX_PAUSE).await;
        }
    }
}

fn share(plan: &Plan, sockets: &Sockets, place: Place) -> Vec<ListenSocket> {
    let mut share = Vec::new();
    for (listener, settings) in plan.config.listeners.iter().enumerate() {
        for group in sockets.of_listener(&settings.name) {
            let socket = |fd| ListenSocket { listener, address: group.bound, fd: Arc::clone(fd) };
            share.extend(group.share(place).map(socket));
        }
    }
    share
}

const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Well under the second that a Kubernetes probe allows.
const COLLECTION_WAIT: Duration = Duration::from_millis(500);
const FULL_MAILBOX_PAUSE: Duration = Duration::from_millis(2);

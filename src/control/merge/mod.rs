//! The merge thread: it takes the shards' reports, runs each cluster's controller, sends views
//! back and schedules health checks. Nothing slow runs on it, and it never waits for a shard.

mod agenda;
mod checks;
mod clusters;
mod merger;
mod postman;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::oneshot;

use self::merger::Merger;
use crate::balance::{self, Address, Endpoint};
use crate::cluster;
use crate::event::Event;
use crate::probe::{Probe, Verdict};
use crate::shard::{self, Plan};
use crate::time::Time;

/// The thread's channel, made first because the shards need it to start.
pub struct Inbox {
    sender: SyncSender<Message>,
    receiver: Receiver<Message>,
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(INBOX_CAPACITY);
        Self { sender, receiver }
    }

    pub fn sender(&self) -> SyncSender<Message> {
        self.sender.clone()
    }

    /// Starts the thread, which lasts as long as the process.
    pub fn start(
        self,
        shards: Vec<shard::Handle>,
    ) -> io::Result<(Handle, tokio::sync::mpsc::Receiver<Event>)> {
        let handle = Handle { inbox: self.sender, lists: Arc::default() };
        let (events, event_receiver) = tokio::sync::mpsc::channel(EVENT_CAPACITY);
        let merger = Merger::new(handle.clone(), shards, events)?;
        std::thread::Builder::new().name("merge".into()).spawn(|| merger.run(self.receiver))?;
        Ok((handle, event_receiver))
    }
}

impl Default for Inbox {
    fn default() -> Self {
        Self::new()
    }
}

/// A call that changes something returns once the shards have been sent the change.
#[derive(Clone)]
pub struct Handle {
    inbox: SyncSender<Message>,
    /// The newest list of each cluster that the thread has yet to take.
    lists: Arc<Mutex<HashMap<String, Vec<Endpoint>>>>,
}

impl Handle {
    /// Call it before the shards get the plan. A cluster whose backends are all written out as
    /// addresses gets them here; any other keeps its own until [`set_backends`](Self::set_backends).
    pub async fn configure(&self, plan: Arc<Plan>) {
        self.change(move |merger, now| {
            merger.checks.fit(plan.resources);
            merger.clusters.configure(&plan, now);
        })
        .await;
    }

    /// Replaces a cluster's whole list. It never waits, and later calls on any handle see it.
    pub fn set_backends(&self, cluster: &str, endpoints: Vec<Endpoint>) {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner).insert(cluster.into(), endpoints);
        self.wake();
    }

    /// Takes a name or an address, in one cluster or in all. Gives the cluster and name of each.
    pub async fn drain(&self, cluster: Option<&str>, backend: &str) -> Found {
        self.change_backends(cluster, backend, balance::Merged::drain).await
    }

    pub async fn undrain(&self, cluster: Option<&str>, backend: &str) -> Found {
        self.change_backends(cluster, backend, balance::Merged::undrain).await
    }

    /// Returns once the backend is not draining: its work is over, or it is gone or undrained.
    pub async fn drained(&self, cluster: &str, backend: &str) {
        let (cluster, backend) = (cluster.to_owned(), backend.to_owned());
        let find = move |merger: &mut Merger, _| merger.clusters.find(Some(&cluster), &backend);
        self.ask(find, |merger, found| {
            let is_draining = |&(cluster, id): &_| {
                merger.clusters.get(cluster).is_some_and(|it| it.merged.balance().is_draining(id))
            };
            !found.iter().flatten().any(is_draining)
        })
        .await
        .ok();
    }

    /// In the configuration's order.
    pub async fn status(&self) -> IndexMap<String, cluster::Status> {
        self.change(|merger, now| merger.clusters.status(now)).await
    }

    pub async fn cluster_status(&self, cluster: &str) -> Option<cluster::Status> {
        let name = cluster.to_owned();
        self.change(move |merger, now| Some(merger.clusters.named(&name).ok()?.merged.status(now)))
            .await
    }

    /// Returns once every cluster knows its backends, and each has had its first check.
    pub async fn ready(&self) {
        self.ask(|_, _| (), |merger, ()| merger.clusters.is_first_round_done()).await;
    }

    pub async fn export(&self) -> Handover {
        self.change(|merger, _| merger.clusters.export()).await
    }

    /// Call it before the first [`configure`](Self::configure).
    pub async fn import(&self, handover: Handover) {
        self.change(|merger, _| merger.clusters.import(handover)).await;
    }

    /// Runs a check once, on an address that need not be a member of its cluster.
    pub async fn probe(&self, probe: Arc<Probe>, address: impl Into<Address>) -> Verdict {
        let (address, (reply, verdict)) = (address.into(), oneshot::channel());
        self.change(move |merger, _| {
            merger.checks.run_once(probe, address, reply, &merger.postman)
        })
        .await;
        verdict.await.unwrap_or(Verdict::Skipped)
    }

    async fn change_backends(
        &self,
        cluster: Option<&str>,
        backend: &str,
        change: clusters::BackendChange,
    ) -> Found {
        let (cluster, backend) = (cluster.map(str::to_owned), backend.to_owned());
        self.change(move |merger, now| {
            merger.clusters.change_backends(cluster.as_deref(), &backend, change, now)
        })
        .await
    }

    async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Merger, Time) -> T + Send + 'static,
    ) -> T {
        self.ask(work, |_, _| true).await
    }

    /// Runs `work` on the thread, and gives its result after the first turn that `is_done`.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Merger, Time) -> T + Send + 'static,
        is_done: impl Fn(&Merger, &T) -> bool + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let mut message = Message::job(move |merger, now| {
            let mut pending = Some((reply, work(merger, now)));
            merger.waiters.push(Box::new(move |merger| {
                let ready = pending.take_if(|(to, value)| to.is_closed() || is_done(merger, value));
                ready.map(|(reply, value)| reply.send(value)).is_some()
            }));
        });
        while let Err(TrySendError::Full(returned)) = self.inbox.try_send(message) {
            message = returned;
            tokio::time::sleep(FULL_INBOX_PAUSE).await;
        }
        answer.await.expect("the merge thread answers every call")
    }

    fn wake(&self) {
        // A full inbox wakes it just as well.
        let _ = self.inbox.try_send(Message(Content::Wake));
    }

    fn take_lists(&self) -> HashMap<String, Vec<Endpoint>> {
        std::mem::take(&mut self.lists.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Clusters and backends by name, or why there are none.
pub type Found = Result<Vec<(String, String)>, String>;

/// What a new process takes over in an upgrade, by cluster.
pub type Handover = BTreeMap<String, balance::Handover>;

pub struct Message(Content);

impl Message {
    fn job(work: impl FnOnce(&mut Merger, Time) + Send + 'static) -> Self {
        Self(Content::Job(Box::new(work)))
    }
}

impl From<shard::Report> for Message {
    fn from(report: shard::Report) -> Self {
        Self(Content::Report(report))
    }
}

enum Content {
    Report(shard::Report),
    Job(Job),
    /// There are new lists or check results.
    Wake,
}

type Job = Box<dyn FnOnce(&mut Merger, Time) + Send>;

const INBOX_CAPACITY: usize = 4096;
/// Room for the first checks of a very large configuration.
const EVENT_CAPACITY: usize = 16_384;
const FULL_INBOX_PAUSE: Duration = Duration::from_millis(2);

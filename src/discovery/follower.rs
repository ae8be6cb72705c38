//! Follows one cluster's source and names, and hands on each change.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::dns::Resolver;
use super::feed::Answer;
use super::members::Members;
use super::target::Target;
use super::{file, kubernetes};
use crate::balance::Endpoint;
use crate::config::{Backend, Cluster, Discovery};
use crate::control::{Context, lock};
use crate::event::{Event, Severity};

/// Where a cluster's targets come from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    /// `backends`, with a name among them.
    Listed(Vec<Backend>),
    Discovered(Discovery),
}

impl Source {
    pub fn of(cluster: &Cluster) -> Option<Self> {
        match &cluster.discovery {
            Some(discovery) => Some(Self::Discovered(discovery.clone())),
            None => cluster.is_discovered().then(|| Self::Listed(cluster.backends.to_vec())),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Listed(_) => "dns",
            Self::Discovered(Discovery::Srv(_)) => "srv",
            Self::Discovered(Discovery::File { .. }) => "file",
            Self::Discovered(Discovery::Kubernetes(_)) => "kubernetes",
        }
    }

    async fn run(self, resolver: Resolver, out: Reporter) {
        match self {
            Self::Listed(backends) => {
                out.listed(Answer::Found(backends.iter().map(Target::from).collect())).await;
            }
            Self::Discovered(Discovery::Srv(name)) => resolver.follow_srv(name.0, out).await,
            Self::Discovered(Discovery::File { path, labels }) => {
                file::follow(path, labels, out).await;
            }
            Self::Discovered(Discovery::Kubernetes(service)) => {
                kubernetes::follow(service, out).await;
            }
        }
    }
}

/// How sources and lookups tell their cluster what they found.
#[derive(Clone)]
pub(super) struct Reporter(mpsc::Sender<News>);

impl Reporter {
    pub async fn listed(&self, answer: Answer<Target>) {
        self.0.send(News::Listed(answer)).await.ok();
    }

    pub async fn resolved(&self, host: &str, answer: Answer<IpAddr>) {
        self.0.send(News::Resolved(host.to_owned(), answer)).await.ok();
    }
}

enum News {
    Listed(Answer<Target>),
    Resolved(String, Answer<IpAddr>),
}

/// The task of one cluster. Its lookups end with it.
pub(super) struct Follower {
    pub cluster: String,
    pub source: Source,
    pub resolver: Resolver,
    pub members: Arc<Mutex<Members>>,
    /// Set once there is no more reason to hold `/ready` back.
    pub started: Arc<AtomicBool>,
    pub context: Context,
}

impl Follower {
    pub async fn run(self) {
        let (sender, mut receiver) = mpsc::channel(WAITING_NEWS);
        let out = Reporter(sender);
        let mut tasks = JoinSet::new();
        tasks.spawn(self.source.clone().run(self.resolver.clone(), out.clone()));
        let mut lookups = HashMap::new();
        let mut published = None;
        let mut batch = Vec::new();
        while receiver.recv_many(&mut batch, WAITING_NEWS).await > 0 {
            // If the first answer is a failure, what a reload or an upgrade carried over serves.
            if self.absorb(&mut batch) || published.is_none() {
                self.look_up_hosts(&mut lookups, &mut tasks, &out);
                self.publish(&mut published);
            }
            if published.is_some() && self.may_start() {
                self.started.store(true, Ordering::Relaxed);
            }
        }
    }

    /// One missing file or record must not keep the other clusters from serving. A failure of the
    /// Kubernetes API is nearly always this pod's own, and a rollout should stop at it.
    fn may_start(&self) -> bool {
        let is_kubernetes = matches!(self.source, Source::Discovered(Discovery::Kubernetes(_)));
        !is_kubernetes || lock(&self.members).listed.confirmed.is_some()
    }

    /// Returns whether the set may have changed.
    fn absorb(&self, batch: &mut Vec<News>) -> bool {
        let mut members = lock(&self.members);
        let (grace, now) = (self.resolver.settings().empty_grace.get(), SystemTime::now());
        let had_error = members.error().is_some();
        let mut changed = false;
        for news in batch.drain(..) {
            let failed = match news {
                News::Listed(answer) => {
                    if members.listed.absorb(answer, grace, now) {
                        members.follow_listed_hosts();
                        changed = true;
                    }
                    members.listed.error.is_some()
                }
                News::Resolved(host, answer) => members.hosts.get_mut(&host).is_some_and(|host| {
                    changed |= host.absorb(answer, grace, now);
                    host.error.is_some()
                }),
            };
            members.errors += u64::from(failed);
        }
        match (had_error, members.error()) {
            (false, Some(error)) => {
                self.record(Severity::Warning, "discovery_failed", format!("discovery: {error}"));
            }
            (true, None) => {
                self.record(Severity::Info, "discovery_recovered", "discovery works again".into());
            }
            _ => {}
        }
        changed
    }

    /// Keeps one task running for each listed name.
    fn look_up_hosts(
        &self,
        lookups: &mut HashMap<String, AbortHandle>,
        tasks: &mut JoinSet<()>,
        out: &Reporter,
    ) {
        let members = lock(&self.members);
        for (_, task) in lookups.extract_if(|host, _| !members.hosts.contains_key(host)) {
            task.abort();
        }
        while tasks.try_join_next().is_some() {}
        for (host, known) in &members.hosts {
            lookups.entry(host.clone()).or_insert_with(|| {
                let resolver = self.resolver.clone();
                tasks.spawn(resolver.follow_host(host.clone(), known.items.clone(), out.clone()))
            });
        }
    }

    fn publish(&self, published: &mut Option<Vec<Endpoint>>) {
        let members = lock(&self.members);
        if !members.is_whole() {
            return;
        }
        let endpoints = members.endpoints();
        if published.as_ref() == Some(&endpoints) {
            return;
        }
        if members.listed.confirmed.is_some() {
            let summary = summary(published.as_deref(), &endpoints);
            let severity = if endpoints.is_empty() { Severity::Warning } else { Severity::Info };
            self.record(severity, "discovered", format!("{} {summary}", self.source.kind()));
        }
        self.context.merge.set_backends(&self.cluster, endpoints.clone());
        *published = Some(endpoints);
    }

    fn record(&self, severity: Severity, kind: &'static str, message: String) {
        self.context.journal.record(Event::new(severity, kind, message).in_cluster(&self.cluster));
    }
}

fn summary(before: Option<&[Endpoint]>, after: &[Endpoint]) -> String {
    let plural = if after.len() == 1 { "" } else { "s" };
    let count = format!("discovery lists {} backend{plural}", after.len());
    let Some(before) = before else { return count };
    let known: HashSet<_> = before.iter().map(|endpoint| &endpoint.address).collect();
    let stayed = after.iter().filter(|endpoint| known.contains(&endpoint.address)).count();
    match (after.len() - stayed, before.len() - stayed) {
        (0, 0) => format!("{count}: a weight, name or readiness changed"),
        (joined, left) => format!("{count}: {joined} joined, {left} left"),
    }
}

/// Past this, sources wait for their cluster to catch up.
const WAITING_NEWS: usize = 256;

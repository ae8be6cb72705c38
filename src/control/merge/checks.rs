//! Hands the checks that are due to the shards in turn, and takes their verdicts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rand::Rng;
use tokio::sync::oneshot;

use super::Handle;
use super::clusters::Clusters;
use super::postman::Postman;
use crate::balance::{Address, Backend, DueCheck, Ticket};
use crate::id::ClusterId;
use crate::probe::{Check, Probe, Verdict};
use crate::shard::{Command, Resources};
use crate::time::Time;

pub(super) struct Checks {
    handle: Handle,
    /// Never holds more than `running`.
    results: (Sender<Done>, Receiver<Done>),
    running: usize,
    /// Those of `running` that have no verdict yet.
    unanswered: Arc<AtomicUsize>,
    /// Further checks wait, and those longest due go first.
    most_running: usize,
    turn: usize,
}

impl Checks {
    pub fn new(handle: Handle) -> Self {
        Self {
            handle,
            results: mpsc::channel(),
            running: 0,
            unanswered: Arc::default(),
            most_running: 1,
            turn: 0,
        }
    }

    pub fn fit(&mut self, resources: Resources) {
        let affordable = resources.descriptors / DESCRIPTORS_PER_CHECK;
        self.most_running = (resources.shards * MOST_PER_SHARD).min(affordable).max(1);
    }

    pub fn next_due(&self, clusters: &Clusters, now: Time) -> Time {
        let has_room = self.running < self.most_running;
        let dispatch = if has_room { clusters.checks.next() } else { Time::NEVER };
        dispatch.min(now.after((self.running > 0).then_some(COLLECTION)))
    }

    pub fn collect(&mut self, clusters: &mut Clusters, now: Time, rng: &mut impl Rng) {
        for Done { cluster: id, ticket, started, verdict } in self.results.1.try_iter() {
            self.running -= 1;
            let Some(cluster) = clusters.get_mut(id) else { continue };
            let balance = cluster.merged.balance_mut();
            match verdict {
                Verdict::Passed => balance.checked(ticket, Ok(()), started, now, rng),
                Verdict::Failed(finding) => {
                    balance.checked(ticket, Err(finding), started, now, rng)
                }
                Verdict::Skipped => balance.check_skipped(ticket, now),
            }
            clusters.schedule(id, now);
        }
    }

    pub fn dispatch(&mut self, clusters: &mut Clusters, postman: &Postman, now: Time) {
        let mut batches: Vec<Vec<Check>> = Vec::new();
        while self.running < self.most_running
            && let Some(id) = clusters.checks.pop(now)
        {
            let Some(cluster) = clusters.get_mut(id) else { continue };
            if let Some(due) = cluster.merged.balance_mut().pop_check(now) {
                let probe = Arc::clone(&cluster.probes[due.ticket.lane()]);
                batches.resize_with(postman.shards(), Vec::new);
                batches[self.next_shard(postman)].push(self.check(id, due, probe, now));
                self.running += 1;
            }
            clusters.schedule(id, now);
        }
        for (shard, batch) in batches.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            postman.send(shard, Command::Checks(batch));
        }
    }

    pub fn run_once(
        &mut self,
        probe: Arc<Probe>,
        address: Address,
        reply: oneshot::Sender<Verdict>,
        postman: &Postman,
    ) {
        let backend = Backend { name: address.to_string().into(), address, host: None, token: 0 };
        let check = Check::new(probe, Arc::new(backend), |verdict| drop(reply.send(verdict)));
        postman.send(self.next_shard(postman), Command::Checks(vec![check]));
    }

    fn check(&self, cluster: ClusterId, due: DueCheck, probe: Arc<Probe>, started: Time) -> Check {
        let (results, handle, ticket) = (self.results.0.clone(), self.handle.clone(), due.ticket);
        let unanswered = Arc::clone(&self.unanswered);
        unanswered.fetch_add(1, Ordering::AcqRel);
        Check::new(probe, due.backend, move |verdict| {
            let is_urgent = verdict != Verdict::Passed;
            let _ = results.send(Done { cluster, ticket, started, verdict });
            if unanswered.fetch_sub(1, Ordering::AcqRel) == 1 || is_urgent {
                handle.wake();
            }
        })
    }

    fn next_shard(&mut self, postman: &Postman) -> usize {
        self.turn = (self.turn + 1) % postman.shards();
        self.turn
    }
}

struct Done {
    cluster: ClusterId,
    ticket: Ticket,
    started: Time,
    verdict: Verdict,
}

/// Only a failure or the last verdict wakes the thread. A pass waits this long at most.
const COLLECTION: Duration = Duration::from_millis(50);
const MOST_PER_SHARD: usize = 256;
/// Checks may use one in this many of the process's descriptors.
const DESCRIPTORS_PER_CHECK: usize = 8;

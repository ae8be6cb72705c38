//! The thread's loop.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};

use rand::rngs::SmallRng;

use super::checks::Checks;
use super::clusters::Clusters;
use super::postman::Postman;
use super::{Content, Handle, INBOX_CAPACITY, Message};
use crate::balance::RingOrder;
use crate::event::{Event, Severity};
use crate::id::ClusterId;
use crate::policy::TICK;
use crate::runtime::read_clock;
use crate::shard;
use crate::time::Time;

pub(super) struct Merger {
    pub clusters: Clusters,
    pub checks: Checks,
    pub postman: Postman,
    /// Each is asked after every turn, until it says that it is done.
    pub waiters: Vec<Waiter>,
    handle: Handle,
    /// Holds at most one order for each ring.
    ring_orders: mpsc::Sender<(ClusterId, RingOrder)>,
    events: tokio::sync::mpsc::Sender<Event>,
    lost_events: u64,
    rng: SmallRng,
}

type Waiter = Box<dyn FnMut(&Merger) -> bool + Send>;

impl Merger {
    pub fn new(
        handle: Handle,
        shards: Vec<shard::Handle>,
        events: tokio::sync::mpsc::Sender<Event>,
    ) -> io::Result<Self> {
        let (ring_orders, orders) = mpsc::channel();
        let inbox = handle.inbox.clone();
        std::thread::Builder::new().name("rings".into()).spawn(move || {
            orders.into_iter().try_for_each(|(id, order)| inbox.send(build_ring(id, order))).ok();
        })?;
        Ok(Self {
            clusters: Clusters::default(),
            checks: Checks::new(handle.clone()),
            postman: Postman::new(shards),
            waiters: Vec::new(),
            handle,
            ring_orders,
            events,
            lost_events: 0,
            rng: rand::make_rng(),
        })
    }

    pub fn run(mut self, inbox: Receiver<Message>) {
        loop {
            let first = inbox.recv_timeout(self.time_to_sleep()).ok();
            if let Some(Message(Content::Report(_))) = first
                && self.postman.shards() > 1
            {
                // All shards report at the same moments. One wake-up and one tick do for them all.
                std::thread::sleep(GATHERING);
            }
            let messages = first.into_iter().chain(inbox.try_iter().take(INBOX_CAPACITY));
            // The panic hook has logged it; the other clusters carry on.
            let _ = catch_unwind(AssertUnwindSafe(|| self.turn(messages)));
        }
    }

    fn time_to_sleep(&self) -> Duration {
        let now = read_clock();
        let due = self.clusters.ticks.next().min(self.checks.next_due(&self.clusters, now));
        let has_leftovers = self.postman.has_unsent() || self.lost_events > 0;
        (due - now).min(if has_leftovers { TICK } else { Duration::MAX })
    }

    fn turn(&mut self, messages: impl Iterator<Item = Message>) {
        for Message(content) in messages {
            match content {
                Content::Report(report) => self.absorb(&report, read_clock()),
                Content::Job(job) => {
                    self.catch_up();
                    job(self, read_clock());
                }
                Content::Wake => {}
            }
        }
        self.catch_up();
        self.checks.dispatch(&mut self.clusters, &self.postman, read_clock());
        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain_mut(|is_done| !is_done(self));
        self.waiters = waiters;
    }

    fn absorb(&mut self, report: &shard::Report, now: Time) {
        for (id, news) in &report.clusters {
            let Some(cluster) = self.clusters.get_mut(*id) else { continue };
            cluster.merged.absorb(report.shard, news, now);
            self.clusters.ticks.add(*id, now);
        }
    }

    /// Takes new lists and verdicts, ticks the clusters that are due, and tells the shards.
    fn catch_up(&mut self) {
        let now = read_clock();
        for (cluster, endpoints) in self.handle.take_lists() {
            self.clusters.set_backends(&cluster, endpoints, now);
        }
        self.checks.collect(&mut self.clusters, now, &mut self.rng);

        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (mut ticked, mut events) = (Vec::new(), Vec::new());
        while let Some(id) = self.clusters.ticks.pop(now) {
            let Some(cluster) = self.clusters.get_mut(id) else { continue };
            cluster.merged.set_wall_clock(wall_clock, now);
            cluster.merged.tick(now, &mut self.rng, &mut events);
            while let Some(order) = cluster.merged.balance_mut().take_ring_order() {
                let _ = self.ring_orders.send((id, order));
            }
            self.clusters.schedule(id, now + GATHERING);
            ticked.push(id);
        }
        self.postman.deliver(&ticked, &mut self.clusters);
        self.announce(events);
    }

    fn announce(&mut self, events: Vec<Event>) {
        if self.lost_events > 0 {
            let text = format!("{} events came too fast to record", self.lost_events);
            let sent = self.events.try_send(Event::new(Severity::Warning, "events_lost", text));
            if sent.is_ok() || self.events.is_closed() {
                self.lost_events = 0;
            }
        }
        for event in events {
            self.lost_events += u64::from(self.events.try_send(event).is_err());
        }
    }
}

/// Gives the message that installs it.
fn build_ring(id: ClusterId, order: RingOrder) -> Message {
    let ring = order.build();
    Message::job(move |merger, now| {
        if let Some(cluster) = merger.clusters.get_mut(id) {
            cluster.merged.balance_mut().install_ring(ring);
            merger.clusters.schedule(id, now);
        }
    })
}

const GATHERING: Duration = Duration::from_millis(1);

//! One shardgate process: its shards, its merge thread and the messages between them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use shardgate::cluster::{Local, Merged, Notice, Report, Resources, Setup, View};
use shardgate::config::Config;
use shardgate::health::{Fault, Finding};
use shardgate::id::{Place, RouteId};
use shardgate::policy::TICK;
use shardgate::time::Time;

use super::exchange::What;
use super::{Backend, Happening, Where, World};

pub struct Balancer {
    pub merged: Merged,
    /// The merge thread does nothing before this time, and its messages wait.
    pub stalled_until: f64,
    /// The longest that a message takes.
    pub message_delay: f64,
    pub(super) shards: Vec<Shard>,
    merges_at: Time,
}

impl Balancer {
    pub(super) fn new(shards: usize, config: &str, backends: &[Backend], now: Time) -> Self {
        let setup = load(config);
        let mut merged = Merged::new(Arc::clone(&setup), shards, now);
        let endpoints = backends.iter().map(|backend| backend.endpoint.clone());
        merged.balance_mut().set_backends(endpoints.collect(), now);
        let shard = |index| Shard {
            local: Local::new(Arc::clone(&setup), Place { index, shards }, now),
            is_ticking: false,
            busy_until: now,
            last_message: now,
        };
        Self {
            merged,
            stalled_until: f64::NEG_INFINITY,
            message_delay: 0.002,
            shards: (0..shards).map(shard).collect(),
            merges_at: Time::NEVER,
        }
    }

    /// Whether anything would still wake up with no traffic.
    pub fn is_ticking(&self) -> bool {
        self.merged.next_tick() != Time::NEVER || self.shards.iter().any(|shard| shard.is_ticking)
    }

    pub(super) fn reload(&mut self, config: &str, now: Time) {
        let setup = load(config);
        self.shards.iter_mut().for_each(|shard| shard.local.reconfigure(Arc::clone(&setup)));
        self.merged.reconfigure(setup, now);
    }
}

pub(super) struct Shard {
    pub local: Local,
    pub busy_until: Time,
    is_ticking: bool,
    /// Messages keep their order.
    last_message: Time,
}

impl World {
    pub(super) fn shard(&mut self, place: Where) -> &mut Shard {
        &mut self.balancers[place.balancer].shards[place.shard]
    }

    /// What a shard does after any call into its cluster.
    pub(super) fn attend(&mut self, place: Where) {
        while let Some(notice) = self.shard(place).local.pop_notice() {
            match notice {
                Notice::Wake(id) => {
                    self.schedule(
                        self.now,
                        Happening::Request { id: id as usize, what: What::Wake },
                    );
                }
                Notice::Cut(backend) => self.cut(place, backend),
                Notice::Gone(_) => {}
            }
        }
        let shard = self.shard(place);
        if !shard.is_ticking && (shard.local.wants_tick() || shard.local.is_cooling()) {
            shard.is_ticking = true;
            self.schedule(self.now + TICK, Happening::ShardTick(place));
        }
    }

    pub(super) fn tick_shard(&mut self, place: Where) {
        let now = self.now;
        self.shard(place).is_ticking = false;
        if let Some(report) = self.shard(place).local.report(now) {
            self.post(place, Happening::Report(place, report));
        }
        self.attend(place);
    }

    pub(super) fn deliver_view(&mut self, place: Where, view: &View) {
        let now = self.now;
        self.shard(place).local.apply(view, now);
        self.attend(place);
    }

    pub(super) fn deliver_report(&mut self, place: Where, report: &Report) {
        self.balancers[place.balancer].merged.absorb(place.shard, report, self.now);
        self.plan_merge(place.balancer);
    }

    pub(super) fn tick_merged(&mut self, index: usize) {
        let balancer = &mut self.balancers[index];
        if balancer.merges_at == self.now {
            balancer.merges_at = Time::NEVER;
            self.merge(index);
        }
    }

    pub(super) fn merge(&mut self, index: usize) {
        if self.seconds() < self.balancers[index].stalled_until {
            return self.plan_merge(index);
        }
        let (now, merged) = (self.now, &mut self.balancers[index].merged);
        while let Some(due) = merged.balance_mut().pop_check(now) {
            let behaviour = self.backends[Backend::index_of(&due.backend.address)].behaviour;
            let result = check(behaviour.down, behaviour.unready);
            merged.balance_mut().checked(due.ticket, result, now, now, &mut self.rng);
        }
        let mut events = Vec::new();
        merged.tick(now, &mut self.rng, &mut events);
        if let Some(order) = merged.balance_mut().take_ring_order() {
            merged.balance_mut().install_ring(order.build());
        }
        self.events.extend(events.into_iter().map(|event| (super::seconds(now), index, event)));

        let recipients: BTreeSet<_> = self.balancers[index].merged.recipients().collect();
        for shard in recipients {
            if let Some(view) = self.balancers[index].merged.view(shard) {
                let place = Where { balancer: index, shard };
                self.post(place, Happening::View(place, view));
            }
        }
        self.plan_merge(index);
    }

    fn plan_merge(&mut self, index: usize) {
        let balancer = &mut self.balancers[index];
        let due = balancer.merged.next_tick().min(balancer.merged.balance().next_check());
        let resumes = super::time(balancer.stalled_until.max(0.0)) + Duration::from_micros(1);
        let soonest = self.now + Duration::from_millis(1);
        let at = due.max(if balancer.stalled_until > 0.0 { soonest.max(resumes) } else { soonest });
        if at < balancer.merges_at {
            balancer.merges_at = at;
            self.schedule(at, Happening::MergeTick { balancer: index });
        }
    }

    fn post(&mut self, place: Where, message: Happening) {
        let delay = self.balancers[place.balancer].message_delay * self.rng.random::<f64>();
        let arrives = self.now + Duration::from_secs_f64(delay) + self.wait_for_core();
        let shard = self.shard(place);
        shard.last_message = shard.last_message.max(arrives);
        let arrives = shard.last_message;
        self.schedule(arrives, message);
    }
}

fn check(down: bool, unready: bool) -> Result<(), Finding> {
    match (down, unready) {
        (true, _) => Err(Finding::new(Fault::Unreachable, "connection refused")),
        (_, true) => Err(Finding::new(Fault::Refused, "status 503")),
        _ => Ok(()),
    }
}

/// A route's id is its position.
fn load(config: &str) -> Arc<Setup> {
    let route = if config.contains("[[routes]]") { "" } else { "[[routes]]\ncluster = 'app'" };
    let text = format!(
        "[[listeners]]\naddress = '127.0.0.1:80'\n\
         [clusters.app]\nbackends = '10.0.0.1:1'\n{config}\n{route}"
    );
    let config = Config::from_toml(&text).unwrap();
    let routes = (0..).map(RouteId).zip(&config.routes);
    Arc::new(Setup::new(&config, "app", &config.clusters["app"], routes, RESOURCES))
}

const RESOURCES: Resources =
    Resources { descriptors: super::DESCRIPTORS as u64, memory_bytes: 16 << 30 };

//! The simulated world. Times are in seconds.
//!
//! ```text
//! for layout in Layout::sweep(&[1, 8, 32]) {
//!     let mut world = World::new(layout, "hedge = true");
//!     world.offer(Traffic::poisson(400.0, 0.0..10.0));
//!     world.run_until(4.0);
//!     world.backends[0].behaviour = Behaviour::taking(0.2);
//!     assert!(world.finish().between(4.0..10.0).latency(0.99) < 0.025);
//! }
//! ```

mod backend;
mod balancer;
mod exchange;
mod record;
mod traffic;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardgate::cluster::{Merged, Report, Status, View};
use shardgate::event::Event;
use shardgate::time::Time;
use slab::Slab;

pub use self::backend::{Backend, Behaviour};
pub use self::balancer::Balancer;
use self::exchange::Exchange;
pub use self::record::{End, Record, Records};
pub use self::traffic::{Spread, Traffic};

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub seed: u64,
    pub shards: usize,
    pub balancers: usize,
    pub backends: usize,
}

impl Layout {
    /// One balancer and four backends, for each of these shard counts and each seed.
    pub fn sweep(shard_counts: &[usize]) -> impl Iterator<Item = Self> {
        let setting = |name| std::env::var(name).map_or(1, |value| value.parse().unwrap());
        let seeds = setting("SIM_SEED")..setting("SIM_SEED") + setting("SIM_RUNS");
        let only = std::env::var("SIM_SHARDS").ok().map(|value| vec![value.parse().unwrap()]);
        only.unwrap_or(shard_counts.to_vec()).into_iter().flat_map(move |shards| {
            seeds.clone().map(move |seed| Self { seed, shards, balancers: 1, backends: 4 })
        })
    }
}

pub struct World {
    pub layout: Layout,
    pub backends: Vec<Backend>,
    pub balancers: Vec<Balancer>,
    /// With the time and the balancer of each.
    pub events: Vec<(f64, usize, Event)>,
    /// A shard's CPU time per request. A shard that has none to spare lags.
    pub request_cost: f64,
    /// How long a thread waits for a core on average, as on a machine that has other work.
    pub starvation: f64,
    now: Time,
    rng: SmallRng,
    agenda: BinaryHeap<Reverse<(Time, u64, usize)>>,
    happenings: Slab<Happening>,
    scheduled: u64,
    traffic: Vec<Traffic>,
    records: Vec<Record>,
    /// By the index of its record, while it is under way.
    exchanges: Vec<Option<Box<Exchange>>>,
    under_way: usize,
}

impl World {
    /// `config` continues the table of the cluster, which is called `app`. It may go on to add
    /// routes; one for [`Traffic::route`] to default to is added if it has none.
    pub fn new(layout: Layout, config: &str) -> Self {
        let mut world = Self {
            layout,
            backends: (0..layout.backends).map(Backend::new).collect(),
            balancers: Vec::new(),
            events: Vec::new(),
            request_cost: 0.0,
            starvation: 0.0,
            now: START,
            rng: SmallRng::seed_from_u64(layout.seed),
            agenda: BinaryHeap::new(),
            happenings: Slab::new(),
            scheduled: 0,
            traffic: Vec::new(),
            records: Vec::new(),
            exchanges: Vec::new(),
            under_way: 0,
        };
        for index in 0..layout.balancers {
            world.balancers.push(Balancer::new(layout.shards, config, &world.backends, START));
            world.merge(index);
        }
        // Time enough for the first checks and views.
        world.run_until(0.0);
        world
    }

    pub fn all_behave(&mut self, behaviour: Behaviour) {
        self.backends.iter_mut().for_each(|backend| backend.behaviour = behaviour);
    }

    pub fn reload(&mut self, config: &str) {
        let now = self.now;
        self.balancers.iter_mut().for_each(|balancer| balancer.reload(config, now));
    }

    /// Acts on each balancer's controller, as discovery or an operator would.
    pub fn control(&mut self, mut act: impl FnMut(&mut Merged, Time)) {
        for index in 0..self.balancers.len() {
            act(&mut self.balancers[index].merged, self.now);
            self.merge(index);
        }
    }

    /// The first balancer's.
    pub fn status(&self) -> Status {
        self.balancers[0].merged.status(self.now)
    }

    /// When each event of this kind happened.
    pub fn times_of(&self, kind: &str) -> Vec<f64> {
        self.events.iter().filter(|(.., event)| event.kind == kind).map(|(at, ..)| *at).collect()
    }

    /// Attempts that have reached a backend so far.
    pub fn attempts(&self) -> u64 {
        self.backends.iter().map(|backend| backend.attempts).sum()
    }

    pub fn seconds(&self) -> f64 {
        seconds(self.now)
    }

    pub fn run_until(&mut self, seconds: f64) {
        let until = time(seconds);
        while self.agenda.peek().is_some_and(|Reverse((at, ..))| *at <= until) {
            self.step();
        }
        self.now = self.now.max(until);
    }

    /// Runs until all traffic has been offered and answered.
    pub fn finish(&mut self) -> Records {
        let ends = self.traffic.iter().map(|traffic| traffic.during.end);
        self.run_until(ends.fold(0.0, f64::max));
        while self.under_way > 0 {
            self.step();
        }
        self.records()
    }

    /// Every request so far.
    pub fn records(&self) -> Records {
        Records(self.records.clone())
    }

    /// Prints a figure, which `--nocapture` or a failure shows, and returns it.
    pub fn figure(&self, name: &str, value: f64) -> f64 {
        let Layout { seed, shards, .. } = self.layout;
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        println!("{test}: {shards} shards, seed {seed}: {name} = {value:.4}");
        value
    }

    fn wait_for_core(&mut self) -> Duration {
        if self.starvation == 0.0 {
            return Duration::ZERO;
        }
        Duration::from_secs_f64(-(1.0 - self.rng.random::<f64>()).ln() * self.starvation)
    }

    fn schedule(&mut self, at: Time, happening: Happening) {
        self.scheduled += 1;
        let key = self.happenings.insert(happening);
        self.agenda.push(Reverse((at.max(self.now), self.scheduled, key)));
    }

    fn step(&mut self) {
        let Reverse((at, _, key)) = self.agenda.pop().expect("a request waits for nothing");
        self.now = at;
        match self.happenings.remove(key) {
            Happening::Arrival { traffic, client } => self.arrive(traffic, client),
            Happening::Request { id, what } => self.advance(id, what),
            Happening::WorkDone { backend, job } => self.work_done(backend, job),
            Happening::ShardTick(place) => self.tick_shard(place),
            Happening::Report(place, report) => self.deliver_report(place, &report),
            Happening::MergeTick { balancer } => self.tick_merged(balancer),
            Happening::View(place, view) => self.deliver_view(place, &view),
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (at, balancer, event) in self.events.iter().take(60) {
                eprintln!("{at:8.3} balancer {balancer}: {}", event.message);
            }
            eprintln!("failed with {:?}; repeat with SIM_SEED={}", self.layout, self.layout.seed);
        }
    }
}

enum Happening {
    Arrival { traffic: usize, client: u32 },
    Request { id: usize, what: exchange::What },
    WorkDone { backend: usize, job: backend::Job },
    ShardTick(Where),
    Report(Where, Report),
    MergeTick { balancer: usize },
    View(Where, View),
}

#[derive(Clone, Copy, Debug)]
struct Where {
    balancer: usize,
    shard: usize,
}

fn time(seconds: f64) -> Time {
    ORIGIN + Duration::from_secs_f64(seconds)
}

fn seconds(time: Time) -> f64 {
    (time.as_nanos() as f64 - ORIGIN.as_nanos() as f64) / 1e9
}

/// Of each balancer.
pub const DESCRIPTORS: u32 = 20_000;
const START: Time = Time::from_nanos(1_002_700_000_000);
const ORIGIN: Time = Time::from_nanos(1_003_000_000_000);

//! The two sides together: shards and the merged view, with their messages passed by hand.

mod checks;
mod choice;
mod membership;
mod outliers;
mod permits;

use std::net::SocketAddr;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::*;
use crate::config::Config;
use crate::event::Event;
use crate::health::{Fault, Finding};
use crate::id::{BackendId, Place, RouteId};
use crate::time::Time;

struct Rig {
    merged: Merged,
    shards: Vec<Local>,
    waiting: Vec<u32>,
    /// How each backend, by number, fails the checks of a lane; those not here pass.
    faults: Vec<(usize, usize, Fault)>,
    events: Vec<Event>,
    rng: SmallRng,
    now: Time,
}

impl Rig {
    /// `settings` go under the cluster's table.
    fn new(shards: usize, backends: usize, settings: &str) -> Self {
        let mut rig = Self::empty(shards, setup(settings));
        rig.list((0..backends).map(endpoint));
        rig
    }

    fn empty(shards: usize, setup: Setup) -> Self {
        let now = Time::ZERO + seconds(1000);
        Self {
            merged: Merged::new(setup, shards, now),
            shards: (0..shards).map(|index| Local::new(Place { index, shards })).collect(),
            waiting: vec![0; shards],
            faults: Vec::new(),
            events: Vec::new(),
            rng: SmallRng::seed_from_u64(1),
            now,
        }
    }

    fn list(&mut self, endpoints: impl IntoIterator<Item = Endpoint>) {
        self.merged.set_backends(endpoints.into_iter().collect(), self.now);
        self.exchange();
    }

    /// Reports go up, due checks run, and views come down.
    fn exchange(&mut self) {
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let has_news = shard.wants_tick();
            if let Some(report) =
                has_news.then(|| shard.report(self.waiting[index], self.now)).flatten()
            {
                self.merged.absorb(index, &report, self.now);
            }
        }
        while let Some(due) = self.merged.pop_check(self.now) {
            let subject = (number(&due.backend), due.ticket.lane());
            let fault = self.faults.iter().find(|&&(backend, lane, _)| (backend, lane) == subject);
            let result = fault.map_or(Ok(()), |&(.., fault)| Err(Finding::new(fault, "as told")));
            self.merged.checked(due.ticket, result, self.now, self.now, &mut self.rng);
        }
        self.tick();
        for index in 0..self.shards.len() {
            self.deliver(index);
        }
    }

    fn tick(&mut self) {
        while self.merged.next_tick() <= self.now {
            self.merged.tick(self.now, false, &mut self.rng, &mut self.events);
            if let Some(order) = self.merged.take_ring_order() {
                self.merged.install_ring(order.build());
            }
        }
    }

    fn deliver(&mut self, shard: usize) {
        if let Some(view) = self.merged.view(shard) {
            self.shards[shard].apply(&view, self.now);
        }
    }

    fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now = end.min(self.now + Duration::from_millis(100));
            self.exchange();
        }
    }

    fn pick(&mut self, shard: usize, want: &Want<'_>) -> Result<(usize, Lease), Unavailable> {
        let lease = self.shards[shard].pick(want, self.now, &mut self.rng)?;
        Ok((number(self.shards[shard].backend(lease.backend()).unwrap()), lease))
    }

    /// The backend that a request gets, which then ends with no outcome.
    fn choose(&mut self, want: &Want<'_>) -> usize {
        let (backend, lease) = self.pick(0, want).unwrap();
        self.shards[0].release(lease, self.now);
        backend
    }

    fn shares<const BACKENDS: usize>(&mut self, want: &Want<'_>) -> [f64; BACKENDS] {
        let mut counts = [0; BACKENDS];
        (0..PICKS).for_each(|_| counts[self.choose(want)] += 1);
        counts.map(|count| f64::from(count) / f64::from(PICKS))
    }

    /// The backends that get any of this route's requests.
    fn in_use(&mut self, route: RouteId) -> Vec<usize> {
        let mut used = std::collections::BTreeSet::new();
        while used.len() < self.shards[0].usable(route) {
            used.insert(self.choose(&Want::new(route)));
        }
        used.into_iter().collect()
    }

    /// Sends requests one after another for this long. `answer` has the backend and a serial number.
    fn serve(&mut self, time: Duration, answer: impl Fn(usize, u32) -> (Outcome, u64)) {
        let end = self.now + time;
        let mut served = [0; 16];
        while self.now < end {
            let (backend, mut lease) = self.pick(0, &ANY).unwrap();
            served[backend] += 1;
            let (outcome, millis) = answer(backend, served[backend]);
            self.now += Duration::from_millis(millis);
            self.shards[0].record(&mut lease, outcome, self.now);
            self.shards[0].release(lease, self.now);
            self.exchange();
        }
    }

    fn id(&self, backend: usize) -> BackendId {
        self.merged.find(&endpoint(backend).address.to_string())[0]
    }

    fn status(&self, backend: usize) -> BackendStatus {
        let address = endpoint(backend).address.to_string();
        let statuses = self.merged.status(self.now).backends;
        statuses.into_iter().find(|status| status.address == address).unwrap()
    }

    fn count(&self, kind: &str) -> usize {
        self.events.iter().filter(|event| event.kind == kind).count()
    }

    fn notices(&mut self, shard: usize) -> Vec<Notice> {
        std::iter::from_fn(|| self.shards[shard].pop_notice()).collect()
    }
}

/// Route 0 has no check of its own, unless `settings` add routes.
fn setup(settings: &str) -> Setup {
    let text = format!(
        "[[listeners]]\naddress = ':80'\n[[routes]]\ncluster = 'app'\n\
         [clusters.app]\nbackends = '10.9.9.9:1'\n{settings}"
    );
    let config = Config::from_toml(&text).unwrap();
    let routes = (0..).map(RouteId).zip(&config.routes);
    Setup::new("app", &config.clusters["app"], config.carries_tcp("app"), routes)
}

fn endpoint(number: usize) -> Endpoint {
    Endpoint::new(SocketAddr::from(([10, 0, 0, 1], 1 + number as u16)))
}

fn number(backend: &Backend) -> usize {
    let Address::Ip(address) = backend.address else { unreachable!() };
    usize::from(address.port()) - 1
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const ROUTE: RouteId = RouteId(0);
const ANY: Want<'static> = Want {
    route: ROUTE,
    hash: None,
    affinity: None,
    tried: &[],
    long_lived: false,
    first_draw: None,
};
const ALGORITHMS: [&str; 3] =
    ["balance = 'p2c'", "balance = 'round_robin'", "balance = 'least_connections'"];
const HASH: &str = "balance = 'hash'\nhash_key = 'path'";
const PICKS: u32 = 3000;

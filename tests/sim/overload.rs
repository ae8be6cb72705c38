//! More load than the backends can take.

use shardgate::cluster::Refusal;
use shardgate::http::Criticality::{self, Critical, Normal};
use shardgate::policy::samples::quantile;

use crate::world::{Behaviour, End, Layout, Record, Spread, Traffic, World};

#[test]
fn threefold() {
    Surge::PLAIN.holds(Goal::PLAIN, &[1, 2, 8, 32]);
}

#[test]
fn from_a_cold_start() {
    Surge { calm: 0.0, ..Surge::PLAIN }.holds(Goal::PLAIN, &[1, 32]);
}

#[test]
fn mild() {
    Surge { times: 1.2, grace: 5.0, ..Surge::PLAIN }.holds(Goal::HARDER, &[1, 32]);
}

#[test]
fn tenfold() {
    Surge { times: 10.0, critical: 0.05, grace: 7.0, ..Surge::PLAIN }.holds(Goal::PLAIN, &[1, 32]);
}

#[test]
fn on_one_shard_of_many() {
    Surge { spread: Spread::OneShard, ..Surge::PLAIN }.holds(Goal::PLAIN, &[32]);
}

#[test]
fn on_a_shard_that_changes() {
    Surge { spread: Spread::Wandering(4.0), ..Surge::PLAIN }.holds(Goal::HARDER, &[8]);
}

#[test]
fn with_eight_shards_to_a_worker() {
    Surge { backend: Behaviour::taking(0.04).workers(2), ..Surge::PLAIN }
        .holds(Goal { slowdown: 6.0, ..Goal::HARDER }, &[64]);
}

#[test]
fn of_fast_backends() {
    let backend = Behaviour::taking(0.008).workers(3);
    Surge { backend, calm: 2.0, seconds: 7.0, ..Surge::PLAIN }.holds(Goal::HARDER, &[1, 8]);
}

#[test]
fn of_near_free_backends() {
    let backend = Behaviour::taking(0.002).workers(1);
    Surge { backend, calm: 1.0, grace: 4.0, seconds: 7.0, ..Surge::PLAIN }
        .holds(Goal { slowdown: 15.0, ..Goal::PLAIN }, &[2]);
}

#[test]
fn of_slow_backends() {
    let backend = Behaviour::taking(0.4).workers(25);
    Surge { backend, grace: 15.0, seconds: 25.0, patience: 15.0, ..Surge::PLAIN }
        .holds(Goal::HARDER, &[1, 32]);
}

#[test]
fn of_varied_cost() {
    Surge { backend: Behaviour::taking(0.04).sigma(1.0).workers(8), ..Surge::PLAIN }
        .holds(Goal::HARDER, &[1, 8, 32]);
}

#[test]
fn of_backends_that_share_a_cpu() {
    let backend = Behaviour { shares_workers: true, ..Surge::PLAIN.backend.sigma(0.3) };
    Surge { backend, ..Surge::PLAIN }.holds(Goal::HARDER, &[1, 32]);
}

#[test]
fn of_a_mixed_cost_route() {
    let backend = Behaviour::taking(0.012).slow(0.1, 3.0).workers(8);
    Surge { backend, calm: 10.0, seconds: 30.0, patience: 15.0, ..Surge::PLAIN }
        .holds(Goal::HARDER, &[1, 2, 8, 32]);
}

#[test]
fn through_three_balancers() {
    Surge { balancers: &[1.0; 3], seconds: 25.0, ..Surge::PLAIN }
        .holds(Goal::HARDER, &[1, 2, 8, 32]);
}

#[test]
fn through_unevenly_loaded_balancers() {
    Surge { balancers: &[7.0, 2.0, 1.0], seconds: 25.0, grace: 6.0, ..Surge::PLAIN }
        .holds(Goal::HARDER, &[2]);
}

#[test]
fn beside_long_polls() {
    let backend = Surge::PLAIN.backend.polls(0.05, 30.0);
    for layout in Layout::sweep(&[1]) {
        let mut world = Surge { backend, patience: 60.0, ..Surge::PLAIN }.start(layout);
        let records = world.finish();
        assert!(world.figure("goodput", records.useful_workers(10.0..19.0) / 16.0) > 0.85);
        assert!(world.figure("p90", records.between(10.0..19.0).latency(0.9)) < 0.16);
    }
}

#[test]
fn of_requests_with_bodies() {
    Surge { upload: Some(0.002), ..Surge::PLAIN }.holds(Goal::PLAIN, &[1, 8]);
}

#[test]
fn beside_uploads_that_stall() {
    // A few slow responses make the limit wait for seconds before it stops counting a request.
    let backend = Behaviour::taking(0.04).workers(16).polls(0.005, 3.0);
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(Layout { backends: 1, ..layout }, "");
        world.all_behave(backend);
        world.offer(Traffic::poisson(200.0, 0.0..2.0));
        world.offer(Traffic::poisson(1200.0, 2.0..12.0));
        let stalling = Traffic::poisson(1000.0, 7.0..12.0);
        world.offer(Traffic { upload: Some(f64::INFINITY), patience: 5.0, ..stalling });
        let records = world.finish();
        assert!(world.figure("goodput", records.useful_workers(8.5..11.5) / 16.0) > 0.85);
        assert!(world.figure("p99", records.between(7.0..11.5).latency(0.99)) < 0.16);
    }
}

#[test]
fn of_one_worker_by_clients_that_come_at_once() {
    for starvation in [0.0, 0.001, 0.008, 0.02] {
        for layout in Layout::sweep(&[1, 2]) {
            let mut world = World::new(Layout { backends: 1, ..layout }, "");
            world.starvation = starvation;
            world.all_behave(Behaviour::taking(0.015).workers(1));
            world.offer(Traffic::closed_loop(1, 0.0..0.6));
            world.offer(Traffic::closed_loop(60, 0.6..15.0));
            world.finish();
            assert!(!world.times_of("limit_shedding").is_empty(), "starved by {starvation} s");
        }
    }
}

#[test]
fn the_least_important_are_shed_first() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "");
        world.all_behave(Surge::PLAIN.backend);
        for (criticality, rate) in Criticality::ALL.into_iter().zip([100.0, 100.0, 400.0, 400.0]) {
            world.offer(Traffic::poisson(rate, 0.0..8.0).of(criticality));
        }
        let records = world.finish().between(3.0..8.0);
        let [critical, high, normal, low] =
            Criticality::ALL.map(|level| world.figure(level.as_str(), records.of(level).served()));
        assert!(critical == 1.0 && high > 0.99 && normal > 0.4 && low < 0.05);
        let shed = world.status().counts.shed;
        assert!(shed[0] == 0 && shed[1] < shed[2] && shed[2] < shed[3], "{shed:?}");
    }
}

#[test]
fn of_critical_requests_alone() {
    let surge = Surge { critical: 1.0, grace: 6.0, seconds: 12.0, patience: 60.0, ..Surge::PLAIN };
    surge.holds(Goal { critical: 0.25, ..Goal::HARDER }, &[1, 8]);
}

#[test]
fn caused_by_backends_that_got_slower() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "");
        world.all_behave(Behaviour::taking(0.02).workers(4));
        world.offer(Traffic::poisson(400.0, 0.0..20.0));
        world.run_until(3.0);
        world.all_behave(Behaviour::taking(0.1).workers(4));
        let records = world.finish();
        assert!(world.figure("goodput", records.useful_workers(12.0..20.0) / 16.0) > 0.9);
        assert!(world.figure("p99", records.between(12.0..20.0).latency(0.99)) < 0.3);
    }
}

#[test]
fn the_no_load_latency_follows_the_backends_and_does_not_creep() {
    for layout in Layout::sweep(&[2]) {
        let mut world = Surge { calm: 2.0, seconds: 60.0, ..Surge::PLAIN }.start(layout);
        for (until, latency) in [(18.0, 0.04), (30.0, 0.055), (40.0, 0.12), (60.0, 0.03)] {
            world.all_behave(Behaviour::taking(latency).workers(4));
            world.run_until(until);
            let no_load = world.status().limiter.no_load_seconds.unwrap();
            assert!((0.85..1.15).contains(&world.figure("no-load", no_load / latency)));
        }
    }
}

#[test]
fn nothing_is_shed_soon_after_it_ends() {
    for layout in Layout::sweep(&[1, 32]) {
        let mut world = Surge { calm: 2.0, seconds: 5.0, ..Surge::PLAIN }.start(layout);
        world.offer(Traffic::poisson(320.0, 7.0..16.0));
        assert_eq!(world.finish().between(10.0..16.0).served(), 1.0);
        assert_eq!(world.status().limit, None);
        assert_eq!(world.times_of("limit_shedding").len(), 1);

        world.run_until(120.0);
        assert!(!world.balancers[0].is_ticking());
    }
}

#[test]
fn by_clients_that_wait_for_each_answer() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = Surge { calm: 2.0, seconds: 0.0, ..Surge::PLAIN }.start(layout);
        world.offer(Traffic::closed_loop(250, 2.0..9.0));
        world.offer(Traffic::poisson(50.0, 2.0..9.0).of(Critical));
        let critical = world.finish().between(7.0..9.0).of(Critical);
        assert_eq!(critical.served(), 1.0);
        assert!(world.figure("critical p99", critical.latency(0.99)) < 0.2);
    }
}

#[test]
fn of_the_shard_itself() {
    for layout in Layout::sweep(&[1]) {
        let mut world = World::new(layout, "");
        world.request_cost = 500e-6;
        world.offer(Traffic::poisson(600.0, 0.0..8.0).of(Critical));
        world.offer(Traffic::poisson(2000.0, 1.0..8.0).of(Criticality::Low));
        let records = world.finish().between(4.0..8.0);
        assert_eq!(records.of(Critical).served(), 1.0);
        assert!(world.figure("critical p99", records.of(Critical).latency(0.99)) < 0.4);

        let (status, shed) = (world.status(), End::Refused(Refusal::ShardOverloaded));
        assert_eq!(records.share(|record| record.is_served() || record.end == shed), 1.0);
        assert!(status.balance.backends.iter().all(|backend| backend.serving));
        assert!(world.times_of("limit_shedding").is_empty());
    }
}

#[test]
fn a_reload_keeps_the_limit_or_turns_it_off() {
    for layout in Layout::sweep(&[4]) {
        let mut world = Surge { calm: 2.0, seconds: 6.0, ..Surge::PLAIN }.start(layout);
        for tenth in 50..70 {
            world.run_until(f64::from(tenth) / 10.0);
            world.reload(&format!("retry.attempts = {}", tenth % 3 + 1));
        }
        world.reload("concurrency_limit = false");
        let records = world.finish();
        assert!(records.between(5.0..6.9).latency(0.99) < 0.12);
        assert_eq!(records.between(7.1..8.0).share(|it| matches!(it.end, End::Refused(_))), 0.0);
    }
}

#[test]
fn a_route_can_be_exempt() {
    let routes = "[[routes]]\npath = '/a'\ncluster = 'app'\n\
                  [[routes]]\ncluster = 'app'\nconcurrency_limit = false";
    for layout in Layout::sweep(&[2]) {
        let mut world = World::new(layout, routes);
        world.all_behave(Surge::PLAIN.backend);
        world.offer(Traffic::poisson(1000.0, 0.0..6.0));
        world.offer(Traffic { route: 1, ..Traffic::poisson(50.0, 0.0..6.0) });
        let records = world.finish().between(3.0..6.0);
        assert!(records.only(|record| record.route == 0).served() < 0.4);
        assert_eq!(records.only(|record| record.route == 1).served(), 1.0);
    }
}

#[test]
fn a_limit_expires_without_news() {
    for layout in Layout::sweep(&[4]) {
        let mut world = Surge { calm: 2.0, seconds: 6.0, ..Surge::PLAIN }.start(layout);
        world.run_until(5.0);
        world.balancers[0].stalled_until = 20.0;
        let records = world.finish();
        let refused = |times| records.between(times).share(|it| matches!(it.end, End::Refused(_)));
        assert!(refused(5.0..5.9) > 0.5);
        assert_eq!(refused(6.1..8.0), 0.0);
    }
}

/// Half of capacity while it is calm, then a multiple of it.
#[derive(Clone, Copy)]
struct Surge {
    backend: Behaviour,
    calm: f64,
    times: f64,
    seconds: f64,
    /// The first seconds of the surge, which are not scored.
    grace: f64,
    critical: f64,
    patience: f64,
    upload: Option<f64>,
    spread: Spread,
    /// Each one's part of the traffic.
    balancers: &'static [f64],
}

impl Surge {
    const PLAIN: Self = Self {
        backend: Behaviour::taking(0.04).workers(4),
        calm: 5.0,
        times: 3.0,
        seconds: 15.0,
        grace: 3.0,
        critical: 0.2,
        patience: 2.0,
        upload: None,
        spread: Spread::Even,
        balancers: &[1.0],
    };

    fn start(&self, layout: Layout) -> World {
        let mut world = World::new(Layout { balancers: self.balancers.len(), ..layout }, "");
        world.all_behave(self.backend);
        let surge = self.calm..self.calm + self.seconds;
        for (balancer, part) in self.balancers.iter().enumerate() {
            let capacity =
                4.0 * self.backend.capacity() * part / self.balancers.iter().sum::<f64>();
            let mut offer = |load: f64, during, criticality: Criticality| {
                let traffic = Traffic::poisson(load * capacity, during).of(criticality);
                let (Self { patience, upload, spread, .. }, balancer) = (*self, Some(balancer));
                world.offer(Traffic { patience, upload, spread, balancer, ..traffic });
            };
            offer(0.5, 0.0..self.calm, Normal);
            offer(self.times * self.critical, surge.clone(), Critical);
            offer(self.times * (1.0 - self.critical), surge.clone(), Normal);
        }
        world
    }

    fn holds(&self, goal: Goal, shard_counts: &[usize]) {
        let mut missed = 0;
        for layout in Layout::sweep(shard_counts) {
            let mut world = self.start(layout);
            let records = world.finish();
            let times = self.calm + self.grace..self.calm + self.seconds - 1.0;
            let goodput = records.useful_workers(times.clone()) / (4 * self.backend.workers) as f64;
            let served = records.only(Record::is_served);
            let mut work: Vec<_> = served.0.iter().map(|record| record.work).collect();
            let records = records.between(times);
            let slowdown = records.latency(0.99) / quantile(&mut work, 0.99);

            let met = [
                world.figure("goodput", goodput) >= goal.goodput,
                world.figure("p99 over no load", slowdown) <= goal.slowdown,
                world.figure("critical served", records.of(Critical).served()) >= goal.critical,
            ];
            missed += usize::from(met.contains(&false));
        }
        assert_eq!(missed, 0, "the figures above name their seeds; the goal is {goal:?}");
    }
}

#[derive(Clone, Copy, Debug)]
struct Goal {
    goodput: f64,
    slowdown: f64,
    critical: f64,
}

impl Goal {
    /// 120 ms where the p99 of the work is 40.9.
    const PLAIN: Self = Self { goodput: 0.9, slowdown: 2.93, critical: 0.999 };
    const HARDER: Self = Self { goodput: 0.85, slowdown: 4.0, critical: 0.99 };
}

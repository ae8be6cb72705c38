//! One backend differs from the rest, or none does and none may be singled out.

use shardgate::balance::State;

use crate::world::*;

const SHARDS: &[usize] = &[1, 8, 32, 64];

fn share_of(backend: usize, records: &Records) -> f64 {
    records.share(|record| record.backend == Some(backend))
}

/// Returns the share of requests that were slowed while backend 0 took 200 ms.
fn slow_spell(world: &mut World, rate: f64) -> f64 {
    world.offer(Traffic::poisson(rate, 0.0..13.0));
    world.run_until(3.0);
    world.backends[0].behaviour = Behaviour::taking(0.2);
    world.run_until(13.0);
    world.backends[0].behaviour = Behaviour::taking(0.01);
    let slowed = share_of(0, &world.finish().between(3.0..13.0));
    world.figure(&format!("slowed at {rate}/s"), slowed)
}

#[test]
fn a_slow_backend_is_avoided_within_a_few_requests_and_gets_its_share_back() {
    for layout in Layout::sweep(&[1, 2, 8, 32, 64]) {
        let mut world = World::new(layout, "");
        // With many shards, few have seen it for themselves before the merged view tells them.
        let most = if layout.shards <= 2 { 0.0025 } else { 0.005 };
        assert!(slow_spell(&mut world, 400.0) <= most);
        world.offer(Traffic::poisson(400.0, 13.0..26.0));
        let share = share_of(0, &world.finish().between(23.0..26.0));
        assert!(world.figure("share", share) >= 0.2);
    }
}

#[test]
fn a_slow_backend_is_avoided_at_other_rates_and_sizes() {
    for layout in Layout::sweep(&[2]) {
        for (rate, backends, most) in [(50.0, 4, 0.016), (400.0, 2, 0.0035), (2000.0, 16, 0.001)] {
            assert!(slow_spell(&mut World::new(Layout { backends, ..layout }, ""), rate) <= most);
        }
    }
}

#[test]
fn a_backend_that_hangs_swallows_few_requests() {
    for layout in Layout::sweep(SHARDS) {
        let mut world = World::new(layout, "");
        world.offer(Traffic::poisson(400.0, 0.0..12.0));
        world.run_until(2.0);
        world.backends[0].behaviour.frozen_until = 13.0;
        world.run_until(12.0);
        assert!(world.figure("swallowed", world.backends[0].in_flight as f64) <= 20.0);
    }
}

#[test]
fn a_flaky_backend_fails_few_posts() {
    for layout in Layout::sweep(SHARDS) {
        for backends in [2, 4] {
            let mut world = World::new(Layout { backends, ..layout }, "");
            world.offer(Traffic::poisson(400.0, 0.0..15.0).posts());
            world.run_until(3.0);
            world.backends[0].behaviour.failing_share = 0.2;
            let failed = 1.0 - world.finish().between(3.0..15.0).served();
            assert!(world.figure(&format!("failed of {backends}"), failed) <= 0.005);
        }
    }
}

#[test]
fn failing_fast_attracts_nothing_even_with_no_ejection() {
    for layout in Layout::sweep(SHARDS) {
        let mut world = World::new(Layout { backends: 3, ..layout }, "outlier = false");
        world.all_behave(Behaviour::taking(0.05));
        world.backends[0].behaviour.failing_share = 1.0;
        world.offer(Traffic::poisson(400.0, 0.0..6.0).posts());
        let share = share_of(0, &world.finish().between(1.0..6.0));
        assert!(world.figure("share", share) < 0.01);
    }
}

#[test]
fn a_rolling_restart_fails_no_post() {
    for layout in Layout::sweep(SHARDS) {
        let mut world = World::new(layout, "health_check = { path = '/', interval = '200ms' }");
        world.offer(Traffic::poisson(200.0, 0.0..17.0).posts());
        for backend in 0..4 {
            let steps = [(true, false), (true, true), (false, false)];
            for (second, (unready, down)) in (1 + 4 * backend..).zip(steps) {
                world.run_until(second as f64);
                world.backends[backend].behaviour =
                    Behaviour { unready, down, ..Behaviour::taking(0.01) };
            }
        }
        assert_eq!(world.finish().served(), 1.0);
        assert!(world.status().balance.backends.iter().all(|it| it.state == State::Healthy));
    }
}

#[test]
fn alike_backends_keep_equal_shares_and_none_is_ejected() {
    let usual = Behaviour::taking(0.012);
    let kinds = [
        ("mixed", usual.slow(0.1, 3.0)),
        ("long tail", usual.slow(0.02, 0.3)),
        ("lognormal", usual.sigma(1.0)),
        ("long polls", usual.polls(0.2, 5.0)),
        ("a third fail", usual.failing(0.33)),
        ("a few fail", usual.failing(0.02)),
        ("all slow down", Behaviour::taking(0.5)),
    ];
    for layout in Layout::sweep(&[1, 32]) {
        for (kind, behaviour) in kinds {
            let mut world = World::new(layout, "");
            world.offer(Traffic::poisson(400.0, 0.0..10.0));
            world.run_until(2.0);
            world.all_behave(behaviour);
            let records = world.finish().between(2.0..10.0);
            let least = (0..4).map(|backend| share_of(backend, &records)).fold(1.0, f64::min);
            assert!(world.figure(&format!("least share, {kind}"), least) > 0.15);
            assert!(
                world.figure("ejections", world.times_of("backend_ejected").len() as f64) == 0.0
            );
        }
    }
}

#[test]
fn a_busy_set_is_balanced_no_worse_than_at_random() {
    for layout in Layout::sweep(SHARDS) {
        let p99 = ["p2c", "round_robin"].map(|balance| {
            let mut world = World::new(layout, &format!("balance = '{balance}'"));
            world.all_behave(Behaviour::taking(0.04).sigma(0.5).workers(8));
            world.offer(Traffic::poisson(680.0, 0.0..8.0));
            let p99 = world.finish().latency(0.99);
            world.figure(balance, p99)
        });
        assert!(p99[0] < 1.5 * p99[1]);
    }
}

#[test]
fn a_slower_backend_is_used_when_the_others_cannot_cope() {
    for layout in Layout::sweep(SHARDS) {
        let mut world = World::new(Layout { backends: 3, ..layout }, "");
        world.all_behave(Behaviour::taking(0.01).workers(3));
        world.backends[0].behaviour = Behaviour::taking(0.05).workers(20);
        world.offer(Traffic::poisson(700.0, 0.0..10.0));
        let records = world.finish();
        assert!(world.figure("served", records.served()) > 0.99);
        assert!(world.figure("p99", records.latency(0.99)) < 0.25);
    }
}

#[test]
fn max_in_flight_is_never_passed_and_leaves_little_idle() {
    for layout in Layout::sweep(SHARDS) {
        for cap in [1, 16] {
            let mut world = World::new(layout, &format!("max_in_flight = {cap}"));
            world.all_behave(Behaviour::taking(0.2).sigma(0.5));
            world.offer(Traffic::closed_loop(8 * cap, 0.0..10.0));
            let records = world.finish();
            assert!(world.backends.iter().all(|it| it.peak_in_flight == cap as usize));
            let used = records.useful_workers(1.0..10.0) / f64::from(4 * cap);
            assert!(world.figure(&format!("used of {cap}"), used) > 0.8);
            assert!(world.figure("served", records.served()) == 1.0);
            world.figure("p99", records.latency(0.99));
        }
    }
}

#[test]
fn a_shard_steers_by_itself_while_the_merge_thread_is_stalled() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "");
        world.offer(Traffic::poisson(800.0, 0.0..6.0));
        world.run_until(2.0);
        world.balancers[0].stalled_until = 7.0;
        world.backends[0].behaviour = Behaviour::taking(0.2);
        let share = share_of(0, &world.finish().between(2.0..6.0));
        assert!(world.figure("share", share) < 0.08);
    }
}

#[test]
fn trouble_that_strikes_all_at_once_ejects_none() {
    for layout in Layout::sweep(&[1, 32]) {
        let mut world = World::new(layout, "circuit_breaker = false");
        world.offer(Traffic::poisson(400.0, 0.0..1.6));
        world.run_until(1.0);
        world.all_behave(Behaviour::taking(0.01).failing(0.5));
        world.finish();
        assert!(world.figure("ejections", world.times_of("backend_ejected").len() as f64) == 0.0);
    }
}

#[test]
fn thin_traffic_on_many_shards_soon_returns_to_a_backend_that_stalled() {
    for layout in Layout::sweep(&[64]) {
        let mut world = World::new(Layout { backends: 2, ..layout }, "");
        world.offer(Traffic::poisson(20.0, 0.0..30.0));
        world.run_until(5.0);
        world.backends[0].behaviour.frozen_until = 5.6;
        let share = share_of(0, &world.finish().between(12.0..30.0));
        assert!(world.figure("share", share) > 0.4);
        assert!(world.times_of("backend_slow").is_empty());
    }
}

//! Retries and their budget.

use std::time::Duration;

use shardgate::cluster::{Outcome, Refusal};

use crate::world::{Behaviour, End, Layout, Spread, Traffic, World};

const HEALTHY: Behaviour = Behaviour::taking(0.01);

#[test]
fn a_storm_costs_no_more_than_the_budget_and_buys_all_it_can() {
    let spreads = [Spread::Even, Spread::Wandering(1.5)];
    for (layout, spread) in Layout::sweep(&[1, 8, 32]).flat_map(|it| spreads.map(|s| (it, s))) {
        let mut world = World::new(layout, "");
        world.offer(Traffic { spread, ..Traffic::poisson(400.0, 0.0..14.0) });
        world.run_until(4.0);
        world.all_behave(HEALTHY.failing(1.0 / 3.0));
        let records = world.finish().between(4.0..14.0);
        let attempts: u32 = records.0.iter().map(|record| record.attempts).sum();
        let attempts = world.figure("attempts", f64::from(attempts) / records.count());
        assert!((1.095..=1.12).contains(&attempts));
        assert!(world.figure("served", records.served()) >= 0.72);
    }
}

#[test]
fn the_bound_holds_through_hedges_reloads_and_a_stalled_merge_thread() {
    let config = "hedge.delay = '5ms'\ncircuit_breaker = false\nretry.reserve = 10";
    for layout in Layout::sweep(&[1, 5, 64]) {
        let mut world = World::new(layout, config);
        world.balancers[0].message_delay = 0.1;
        world
            .offer(Traffic { spread: Spread::Wandering(0.3), ..Traffic::poisson(300.0, 0.0..6.0) });
        for step in 0..60 {
            world.all_behave(HEALTHY.sigma(1.0).failing(f64::from(step / 10 % 3) / 2.0));
            world.balancers[0].stalled_until = f64::from(step / 20) * 2.0 + 0.7;
            world.reload(config);
            world.run_until(f64::from(step) / 10.0);
            let requests = world.records().count();
            assert!(world.attempts() as f64 <= 1.1 * requests + 10.0);
        }
        assert!(world.status().counts.retries > 50);
    }
}

#[test]
fn a_rare_failure_is_retried_on_another_backend_whatever_shard_it_falls_on() {
    for layout in Layout::sweep(&[1, 8, 32]) {
        let mut world = World::new(layout, "outlier = false");
        world.backends[0].behaviour = HEALTHY.failing(0.04);
        world.offer(Traffic::poisson(20.0, 0.0..60.0));
        let records = world.finish();
        assert!(world.figure("served", records.served()) > 0.998);
        let retried = records.only(|record| record.attempts > 1);
        assert_eq!(retried.share(|record| record.backend == Some(0)), 0.0);
    }
}

#[test]
fn requests_that_fail_together_pay_when_they_are_scheduled() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "retry = { budget = 0.2, per_try_timeout = '3s' }");
        world.all_behave(Behaviour { frozen_until: 3.005, ..HEALTHY });
        world.offer(Traffic::burst(1000, 0.0));
        let retried = world.finish().only(|record| record.attempts > 1).count();
        assert!((195.0..=210.0).contains(&world.figure("retried", retried)));
    }
}

#[test]
fn what_is_repeated_depends_on_what_may_have_happened() {
    let reply = |status, grpc_status, shed, retry_after: Option<u64>| Outcome::Response {
        status,
        grpc_status,
        shed,
        retry_after: retry_after.map(Duration::from_secs),
    };
    // The attempts at a GET, and at a POST.
    let cases = [
        ("", Outcome::status(503), [3, 1]),
        ("", Outcome::status(500), [1, 1]),
        ("", reply(503, None, true, Some(1)), [1, 1]),
        ("", reply(503, None, false, Some(1)), [3, 1]),
        ("", reply(503, None, false, Some(30)), [1, 1]),
        ("", reply(200, Some(14), false, None), [3, 1]),
        ("", reply(200, Some(13), false, None), [1, 1]),
        ("", Outcome::Reset, [3, 1]),
        ("", Outcome::ConnectFailed, [4, 4]),
        ("", Outcome::Unprocessed, [8, 8]),
        ("retry = false", Outcome::status(503), [1, 1]),
        ("retry = false", Outcome::Stale, [2, 1]),
        ("retry = false", Outcome::ConnectFailed, [4, 4]),
        ("retry.non_idempotent = true", Outcome::Reset, [3, 3]),
        ("retry = { attempts = 2, statuses = [429] }", Outcome::status(429), [2, 1]),
        ("retry.statuses = []", Outcome::status(503), [1, 1]),
    ];
    for layout in Layout::sweep(&[1]) {
        for (config, failure, expected) in cases {
            let mut world = World::new(layout, config);
            world.all_behave(Behaviour { failure, ..HEALTHY.failing(1.0) });
            world.offer(Traffic::burst(1, 0.0));
            world.offer(Traffic::burst(1, 0.0).posts());
            let attempts: Vec<_> = world.finish().0.iter().map(|it| it.attempts).collect();
            assert_eq!(attempts, expected, "{failure:?} with {config:?}");
        }
    }
}

#[test]
fn moving_on_from_dead_backends_needs_no_budget() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "retry = { budget = 0.0, reserve = 0 }");
        world.backends[1..].iter_mut().for_each(|backend| backend.behaviour.down = true);
        world.offer(Traffic::poisson(300.0, 0.0..4.0).posts());
        assert_eq!(world.finish().served(), 1.0);
    }
}

#[test]
fn no_attempt_starts_that_cannot_finish() {
    let slow = Behaviour::taking(0.1);
    for layout in Layout::sweep(&[1]) {
        let mut world = World::new(layout, "retry.per_try_timeout = '150ms'");
        world.all_behave(slow);
        world.offer(Traffic::poisson(100.0, 0.0..1.0));
        world.offer(Traffic { timeout: 0.05, ..Traffic::burst(1, 2.0) });
        world.run_until(3.0);
        world.all_behave(Behaviour::taking(10.0));
        world.offer(Traffic { timeout: 0.2, ..Traffic::burst(1, 3.0) });
        world.offer(Traffic { timeout: 0.4, ..Traffic::burst(1, 4.0) });

        let ends: Vec<_> =
            world.finish().between(2.0..5.0).0.iter().map(|it| (it.attempts, it.end)).collect();
        let timed_out = End::Answered(Outcome::TimedOut);
        assert_eq!(ends, [(0, End::Refused(Refusal::Deadline)), (1, timed_out), (2, timed_out)]);
    }
}

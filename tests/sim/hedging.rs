//! Hedging.

use crate::world::{Behaviour, Layout, Records, Traffic, World};

const LONG_TAIL: Behaviour = Behaviour::taking(0.01).slow(0.02, 0.3);

#[test]
fn cuts_a_long_tail_for_little_load() {
    for layout in Layout::sweep(&[1, 8, 32]) {
        let mut world = World::new(layout, "hedge = true");
        world.all_behave(LONG_TAIL);
        world.offer(Traffic::poisson(400.0, 0.0..15.0));
        let records = world.finish();
        assert!(world.figure("p99", records.between(3.0..15.0).latency(0.99)) <= 0.025);
        assert!(world.figure("extra load", hedged(&records)) <= 0.05);
        let counts = world.status().counts;
        assert!(counts.hedges_won * 10 > counts.hedges * 9, "{counts:?}");
    }
}

#[test]
fn waits_for_the_p95_and_keeps_to_its_share() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "hedge = true");
        world.all_behave(Behaviour::taking(0.02).sigma(1.0));
        world.offer(Traffic::poisson(400.0, 0.0..15.0));
        let records = world.finish();
        assert!((0.03..=0.05).contains(&world.figure("extra load", hedged(&records))));
        let p95 = 0.02 * (1.645f64 - 0.5).exp();
        let delay = world.status().routes[0].hedge_delay_seconds.unwrap();
        assert!((0.8..1.25).contains(&world.figure("delay over p95", delay / p95)));
    }
}

#[test]
fn copies_a_post_only_if_the_route_says_so() {
    for (config, copies) in [("hedge = true", false), ("hedge.any_method = true", true)] {
        for layout in Layout::sweep(&[1]) {
            let mut world = World::new(layout, config);
            world.all_behave(LONG_TAIL);
            world.offer(Traffic::poisson(400.0, 0.0..3.0).posts());
            assert_eq!(hedged(&world.finish()) > 0.0, copies);
        }
    }
}

#[test]
fn a_failed_hedge_leaves_the_original_running() {
    for layout in Layout::sweep(&[1]) {
        let mut world = World::new(layout, "hedge.delay = '50ms'\nretry = false");
        world.offer(Traffic::poisson(200.0, 0.0..1.0));
        world.run_until(1.5);
        world.all_behave(Behaviour::taking(0.3));
        world.offer(Traffic::burst(1, 1.5));
        world.run_until(1.51);
        world.all_behave(LONG_TAIL.failing(1.0));
        let last = *world.finish().0.last().unwrap();
        assert!(last.attempts == 2 && last.is_served(), "{last:?}");
    }
}

#[test]
fn stops_while_the_set_is_unwell() {
    let troubles: [fn(&mut World); 3] = [
        |world| world.all_behave(LONG_TAIL.failing(0.25)),
        |world| world.all_behave(LONG_TAIL.workers(1).slow(0.1, 0.3)),
        |world| world.backends[2..].iter_mut().for_each(|backend| backend.behaviour.down = true),
    ];
    for (layout, trouble) in Layout::sweep(&[4]).flat_map(|it| troubles.map(|one| (it, one))) {
        let mut world = World::new(layout, "hedge = true");
        world.all_behave(LONG_TAIL);
        world.offer(Traffic::poisson(400.0, 0.0..7.0));
        world.run_until(2.0);
        trouble(&mut world);
        world.run_until(4.0);
        let before = world.status().counts.hedges;
        world.finish();
        assert!(before > 0);
        assert_eq!(world.status().counts.hedges, before);
    }
}

fn hedged(records: &Records) -> f64 {
    records.share(|record| record.attempts > 1)
}

//! Traffic that looks like overload to a limiter that goes by latency alone. None may be refused.

use crate::world::{Behaviour, Layout, Traffic, World};

#[test]
fn fast_and_slow_requests_mixed() {
    let mixed = Behaviour::taking(0.012).slow(0.1, 3.0);
    serves_all(|world| steady(world, mixed, 400.0, 12.0));
    serves_all(|world| steady(world, mixed.workers(8), 52.0, 60.0));
    serves_all(|world| steady(world, mixed.slow(0.75, 3.0), 100.0, 30.0));
}

#[test]
fn varied_cost_near_capacity() {
    serves_all(|world| steady(world, Behaviour::taking(0.05).sigma(1.0).workers(8), 540.0, 20.0));
}

#[test]
fn bursts() {
    for backend in [Behaviour::taking(0.01).workers(8), Behaviour::taking(0.04).workers(4)] {
        serves_all(|world| {
            steady(world, backend, 250.0, 8.0);
            world.offer(Traffic::burst(200, 3.0));
            world.offer(Traffic::burst(200, 6.0));
        });
    }
}

#[test]
fn long_polls() {
    serves_all(|world| steady(world, Behaviour::taking(0.02).polls(0.2, 30.0), 200.0, 40.0));
}

#[test]
fn a_lasting_step_in_latency() {
    for (after, sigma) in [(0.1, 0.01), (0.1, 1.0), (1.0, 0.01), (1.0, 0.5)] {
        serves_all(|world| {
            steady(world, Behaviour::taking(0.01).sigma(sigma), 400.0, 12.0);
            world.run_until(2.0);
            world.all_behave(Behaviour::taking(after).sigma(sigma));
        });
    }
}

#[test]
fn latency_that_climbs_with_no_queue() {
    serves_all(|world| {
        steady(world, Behaviour::taking(0.01), 400.0, 10.0);
        for tenth in 20..60 {
            world.run_until(f64::from(tenth) / 10.0);
            world.all_behave(Behaviour::taking(f64::from(tenth - 19) / 100.0));
        }
    });
}

#[test]
fn latency_that_flaps() {
    serves_all(|world| {
        steady(world, Behaviour::taking(0.01), 400.0, 12.0);
        for turn in 2..16 {
            world.run_until(f64::from(turn) * 0.7);
            world.all_behave(Behaviour::taking(if turn % 2 == 0 { 0.2 } else { 0.01 }).sigma(0.5));
        }
    });
}

#[test]
fn backends_that_freeze() {
    let backend = Behaviour::taking(0.04).workers(8);
    serves_all(|world| {
        steady(world, backend, 400.0, 12.0);
        for (at, frozen_until) in [(2.0, 2.3), (5.0, 6.5)] {
            world.run_until(at);
            world.all_behave(Behaviour { frozen_until, ..backend });
        }
    });
}

#[test]
fn a_benchmark_that_saturates_a_near_free_backend() {
    for connections in [256, 9000] {
        serves_all(|world| {
            steady(world, Behaviour::taking(0.0002).workers(1), 500.0, 0.5);
            world.offer(Traffic::closed_loop(connections, 0.5..3.0));
        });
    }
}

#[test]
fn a_benchmark_whose_connections_come_gradually_and_queue_for_seconds() {
    serves_all(|world| {
        steady(world, Behaviour::taking(0.0008).workers(1), 500.0, 0.5);
        for tenth in 5..14 {
            world.offer(Traffic::closed_loop(1000, f64::from(tenth) / 10.0..6.0));
        }
    });
}

#[test]
fn a_benchmark_that_saturates_the_shard() {
    for calm in [0.5, 0.0] {
        for layout in Layout::sweep(&[1]) {
            let mut world = World::new(layout, "");
            world.request_cost = 50e-6;
            steady(&mut world, Behaviour::taking(0.0001), 500.0, calm);
            world.offer(Traffic::closed_loop(9000, calm..3.0));
            assert_eq!(world.finish().served(), 1.0);
        }
    }
}

fn steady(world: &mut World, backend: Behaviour, rate: f64, seconds: f64) {
    world.all_behave(backend);
    world.offer(Traffic::poisson(rate, 0.0..seconds));
}

fn serves_all(play: impl Fn(&mut World)) {
    for layout in Layout::sweep(&[1, 8, 32]) {
        let mut world = World::new(layout, "");
        play(&mut world);
        let records = world.finish();
        world.figure("slowest", records.latency(1.0));
        assert_eq!(records.served(), 1.0);
    }
}

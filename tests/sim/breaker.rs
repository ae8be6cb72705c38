//! The circuit breaker.

use shardgate::cluster::{Outcome, Refusal};

use crate::world::{Behaviour, End, Layout, Record, Traffic, World};

const HEALTHY: Behaviour = Behaviour::taking(0.01);
const TWO_ROUTES: &str = "[[routes]]\npath = '/a'\ncluster = 'app'\n[[routes]]\ncluster = 'app'";

#[test]
fn an_outage_gets_little_traffic_and_is_soon_seen_to_end() {
    for (rate, clients) in [(400.0, 0..1), (400.0, 0..500), (30.0, 0..1)] {
        for layout in Layout::sweep(&[1, 8, 32]) {
            let mut world = World::new(layout, "");
            world.offer(Traffic { clients: clients.clone(), ..Traffic::poisson(rate, 0.0..14.0) });
            world.run_until(3.0);
            world.all_behave(HEALTHY.failing(1.0));
            let before = world.attempts();
            world.run_until(11.0);
            let attempts = (world.attempts() - before) as f64 / (8.0 * rate);
            world.all_behave(HEALTHY);

            let last_failure = world.finish().only(|it| !it.is_served()).0.last().unwrap().at;
            assert!(world.figure("recovery", last_failure - 11.0) <= 1.5);
            assert!(rate < 100.0 || world.figure("attempts", attempts) <= 0.2);
            let route = &world.status().routes[0];
            assert_eq!(route.circuit_transitions[0], 1);
            assert_eq!(route.circuit_transitions[1], route.circuit_transitions[2]);
        }
    }
}

#[test]
fn the_whole_process_sends_only_so_many_probes() {
    for layout in Layout::sweep(&[1, 64]) {
        let mut world = World::new(layout, "circuit_breaker.probes = 5");
        world.all_behave(HEALTHY.failing(1.0));
        world.offer(Traffic::poisson(1500.0, 0.0..3.0));
        world.run_until(0.5);
        world.all_behave(Behaviour::taking(0.5));
        let records = world.finish();
        let (opened, closed) =
            (world.times_of("circuit_open")[0], world.times_of("circuit_closed")[0]);
        let sent = |it: &Record| it.attempts > 0 && it.at > opened + 0.05 && it.at < closed - 0.11;
        assert_eq!(records.only(sent).count(), 5.0);
    }
}

#[test]
fn noise_and_replies_that_are_not_failures_never_open_it() {
    let shed = Outcome::Response { status: 503, grpc_status: None, shed: true, retry_after: None };
    let cases = [
        ("", 200.0, HEALTHY.failing(0.5)),
        ("", 4.0, HEALTHY.failing(0.3)),
        ("", 1.0, HEALTHY.failing(1.0)),
        ("", 100.0, Behaviour { failure: Outcome::status(500), ..HEALTHY.failing(1.0) }),
        ("", 100.0, Behaviour { failure: shed, ..HEALTHY.failing(1.0) }),
        ("", 100.0, Behaviour::taking(5.0)),
        ("failure_statuses = []", 100.0, HEALTHY.failing(1.0)),
    ];
    for (config, rate, behaviour) in cases {
        for layout in Layout::sweep(&[8]) {
            let mut world = World::new(layout, config);
            world.all_behave(behaviour);
            world.offer(Traffic { patience: 1.0, ..Traffic::poisson(rate, 0.0..15.0) });
            assert_eq!(world.finish().share(is_cut_off), 0.0, "{behaviour:?}");
        }
    }
}

#[test]
fn one_route_cannot_cut_off_another() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, TWO_ROUTES);
        world.all_behave(Behaviour { failing_route: Some(0), ..HEALTHY.failing(1.0) });
        world.offer(Traffic::poisson(500.0, 0.0..5.0));
        world.offer(Traffic { route: 1, ..Traffic::poisson(5.0, 0.0..5.0) });
        let records = world.finish();
        assert!(records.only(|record| record.route == 0).share(is_cut_off) > 0.9);
        assert_eq!(records.only(|record| record.route == 1).served(), 1.0);
    }
}

#[test]
fn one_client_cannot_cut_off_the_rest() {
    for (layout, rate) in Layout::sweep(&[1, 8]).flat_map(|it| [(it, 1.0), (it, 40.0)]) {
        let mut world = World::new(layout, "");
        world.all_behave(Behaviour { failing_client: Some(0), ..HEALTHY.failing(1.0) });
        world.offer(Traffic { clients: 1..10, ..Traffic::poisson(rate, 0.0..10.0) });
        world.offer(Traffic::poisson(500.0, 3.0..10.0));
        assert_eq!(world.finish().only(|record| record.client != 0).served(), 1.0);
    }
}

#[test]
fn a_flood_of_failures_beside_the_usual_successes_of_one_address_does_not_open_it() {
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, "");
        world.offer(Traffic::poisson(60.0, 0.0..5.0));
        world.run_until(5.0);
        world.all_behave(HEALTHY.failing(0.9));
        world.offer(Traffic::poisson(600.0, 5.0..9.0));
        assert_eq!(world.finish().share(is_cut_off), 0.0);
    }
}

#[test]
fn it_stays_open_through_a_reload_and_not_without_news() {
    for layout in Layout::sweep(&[4]) {
        let mut world = World::new(layout, "circuit_breaker.open_for = '1m'");
        world.all_behave(HEALTHY.failing(1.0));
        world.offer(Traffic::poisson(200.0, 0.0..9.0));
        world.run_until(1.0);
        world.reload("circuit_breaker.open_for = '2m'");
        world.run_until(4.0);
        world.balancers[0].stalled_until = 7.0;
        let records = world.finish();
        let cut_off =
            [0.5..4.5, 5.1..6.9, 7.1..9.0].map(|it| records.between(it).share(is_cut_off));
        assert_eq!(cut_off, [1.0, 0.0, 1.0]);
    }
}

fn is_cut_off(record: &Record) -> bool {
    record.end == End::Refused(Refusal::CircuitOpen)
}

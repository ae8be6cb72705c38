//! The cap on pending requests, and the wait for `max_in_flight`.

use shardgate::cluster::Refusal;
use shardgate::http::Criticality;

use crate::world::{Behaviour, End, Layout, Spread, Traffic, World};

#[test]
fn a_cluster_that_hangs_ties_up_only_its_part_of_the_descriptors() {
    let spreads = [Spread::Even, Spread::OneShard];
    for (layout, spread) in Layout::sweep(&[1, 8, 32]).flat_map(|it| spreads.map(|s| (it, s))) {
        let mut world = World::new(layout, "[clusters.other]\nbackends = '10.0.0.2:1'");
        world.all_behave(Behaviour::taking(3600.0));
        world.offer(Traffic { spread, ..Traffic::poisson(5000.0, 0.0..1.5) });
        world.run_until(1.6);

        let (records, cap) = (world.records(), world.status().max_pending as f64);
        let pending = records.only(|record| record.end == End::UnderWay).count();
        assert!(cap < f64::from(crate::world::DESCRIPTORS) / 4.0);
        assert!((0.99..1.02).contains(&world.figure("pending over cap", pending / cap)));
        let refused = records.only(|record| record.end == End::Refused(Refusal::MaxPending));
        assert_eq!(refused.count() + pending, records.count());
        assert_eq!(refused.share(|record| record.latency < 0.001), 1.0);
        assert_eq!(world.times_of("bulkhead_full").len(), 1);
    }
}

#[test]
fn a_cluster_that_answers_may_use_more_than_its_part() {
    for layout in Layout::sweep(&[1, 4]) {
        let mut world = World::new(layout, "[clusters.other]\nbackends = '10.0.0.2:1'");
        world.all_behave(Behaviour::taking(0.2));
        let cap = world.status().max_pending as u32;
        world.offer(Traffic::closed_loop(cap / 2, 0.0..1.5));
        world.offer(Traffic::closed_loop(cap, 1.0..1.5));
        assert_eq!(world.finish().served(), 1.0);
    }
}

#[test]
fn requests_wait_for_max_in_flight_by_criticality_and_not_for_long() {
    let config = "max_in_flight = 4\nqueue_timeout = '500ms'";
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, config);
        world.all_behave(Behaviour::taking(0.04));
        world.offer(Traffic::poisson(100.0, 0.0..6.0).of(Criticality::Critical));
        world.offer(Traffic::poisson(700.0, 1.0..6.0));
        let records = world.finish();
        assert!(world.backends.iter().all(|backend| backend.peak_in_flight == 4));
        assert!(world.figure("goodput", records.useful_workers(2.0..6.0) / 16.0) > 0.85);
        assert!(world.figure("critical", records.of(Criticality::Critical).served()) > 0.99);

        let refused = records.only(|record| !record.is_served());
        assert_eq!(refused.share(|it| it.end == End::Refused(Refusal::MaxInFlight)), 1.0);
        assert_eq!(refused.share(|record| (0.5..0.51).contains(&record.latency)), 1.0);
    }
}

#[test]
fn every_count_returns_to_zero_whenever_clients_leave() {
    let config = "max_in_flight = 12\nmax_pending = 300\nhedge.delay = '30ms'";
    for layout in Layout::sweep(&[1, 8]) {
        let mut world = World::new(layout, config);
        world.all_behave(Behaviour::taking(0.04).sigma(0.5).workers(3).failing(0.05));
        world.offer(Traffic::poisson(100.0, 0.0..5.0));
        for patience in [0.005, 0.05, 0.3, 5.0] {
            world.offer(Traffic { patience, timeout: 0.4, ..Traffic::poisson(200.0, 1.0..5.0) });
        }
        let records = world.finish();
        world.run_until(60.0);
        let status = world.status();
        assert_eq!((status.in_flight, status.queued, status.pending), (0, 0, 0));
        assert_eq!(status.counts.arrivals as f64, records.count());
    }
}

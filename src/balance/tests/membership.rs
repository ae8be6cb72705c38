use super::*;

fn standing(number: usize, standing: Standing) -> Endpoint {
    Endpoint { standing, ..endpoint(number) }
}

#[test]
fn an_idle_cluster_sleeps_and_the_same_list_does_not_wake_it() {
    let mut rig = Rig::new(2, 3, "");
    rig.serve(seconds(1), |_, _| (Outcome::Success, 10));
    rig.pass(seconds(31));
    rig.merged.set_backends((0..3).rev().map(endpoint).collect(), rig.now);
    rig.merged.reconfigure(setup(""), rig.now);
    assert_eq!(rig.merged.next_tick(), Time::NEVER);
    assert!(!rig.shards[0].wants_tick() && rig.events.is_empty());
}

#[test]
fn messages_carry_only_what_changed() {
    let mut rig = Rig::new(2, 1000, "");
    rig.pick(0, &Want { long_lived: true, ..ANY }).unwrap();
    let report = rig.shards[0].report(0, rig.now).unwrap();
    rig.merged.absorb(0, &report, rig.now);
    rig.tick();
    let update = rig.merged.view(1).unwrap().update.unwrap();
    assert_eq!((report.rows.len(), update.entries.len()), (1, 1));
    assert!(update.layout.is_none());
}

#[test]
fn a_drain_ends_only_once_every_shard_has_heard_of_it_and_is_done() {
    let mut rig = Rig::new(2, 1, "");
    let id = rig.id(0);
    rig.merged.drain(id, rig.now);
    rig.tick();
    let (_, lease) = rig.pick(1, &ANY).unwrap();
    rig.pass(seconds(5));
    assert!(rig.merged.is_draining(id));
    assert_eq!(rig.status(0).reason.unwrap(), "drained by an operator; 25s left");

    rig.shards[1].release(lease, rig.now);
    rig.exchange();
    assert_eq!((rig.status(0).state, rig.notices(1)), (State::Drained, vec![Notice::Cut(id)]));
    rig.merged.undrain(id, rig.now);
    rig.exchange();
    assert_eq!(rig.in_use(ROUTE), [0]);
}

#[test]
fn a_removed_backend_keeps_its_tunnels_until_the_deadline() {
    let mut rig = Rig::new(1, 1, "deregistration_delay = '10s'");
    let (_, lease) = rig.pick(0, &Want { long_lived: true, ..ANY }).unwrap();
    rig.list([endpoint(1)]);
    rig.pass(seconds(9));
    assert_eq!((rig.notices(0), rig.in_use(ROUTE)), (vec![], vec![1]));
    rig.pass(seconds(1));
    assert_eq!(rig.notices(0), [Notice::Cut(lease.backend())]);

    rig.shards[0].release(lease, rig.now);
    rig.exchange();
    assert_eq!(rig.notices(0), [Notice::Gone(lease.backend())]);
    assert_eq!(rig.merged.status(rig.now).backends.len(), 1);
}

#[test]
fn a_terminating_backend_serves_only_while_none_is_ready() {
    let mut rig = Rig::new(1, 0, "");
    rig.list([standing(0, Standing::Terminating), endpoint(1), standing(2, Standing::NotReady)]);
    assert_eq!(rig.in_use(ROUTE), [1]);
    rig.list([standing(0, Standing::Terminating), standing(2, Standing::NotReady)]);
    assert_eq!(rig.in_use(ROUTE), [0]);
}

#[test]
fn repeated_addresses_and_names_are_sorted_out() {
    let named = |number| Endpoint { name: Some("db".into()), ..endpoint(number) };
    let mut rig = Rig::new(1, 0, "");
    rig.list([standing(0, Standing::Terminating), endpoint(0), named(1), named(2)]);
    let backends = rig.merged.status(rig.now).backends;
    let names: Vec<_> = backends.iter().map(|backend| backend.name.as_str()).collect();
    assert_eq!(names, ["10.0.0.1:1", "db@10.0.0.1:2", "db@10.0.0.1:3"]);
    assert_eq!((rig.in_use(ROUTE).len(), rig.merged.find("db").len()), (3, 2));
}

#[test]
fn a_shard_that_fell_behind_catches_up_in_one_view() {
    let mut rig = Rig::new(1, 3, "deregistration_delay = '0s'");
    for first in 1..=20 {
        rig.merged.set_backends((first..first + 3).map(endpoint).collect(), rig.now);
        rig.now += seconds(3);
        rig.tick();
    }
    rig.deliver(0);
    assert_eq!(rig.in_use(ROUTE), [20, 21, 22]);
    assert_eq!(rig.notices(0).len(), 3);
}

/// Any order of changes, late messages and requests must leave the two sides agreeing.
#[test]
fn random_changes_never_confuse_a_shard() {
    use rand::RngExt;

    let settings = [
        "deregistration_delay = '1s'\nmax_in_flight = 2",
        "health_check.interval = '1s'\naffinity = true\nbalance = 'round_robin'",
        "balance = 'hash'\nhash_key = 'path'\nhash_ring.load_bound = 1.5\nmax_in_flight = 5",
        "balance = 'least_connections'\n[[routes]]\ncluster = 'app'\nhealth_check = true",
    ]
    .map(setup);
    for seed in 0..20 {
        let (mut rig, mut rng) = (Rig::new(3, 4, ""), SmallRng::seed_from_u64(seed));
        let mut open: Vec<(usize, Lease)> = Vec::new();
        for _ in 0..600 {
            rig.now += Duration::from_millis(rng.random_range(0..200));
            let (shard, id) = (rng.random_range(0..3), BackendId(rng.random_range(0..6)));
            match rng.random_range(0..14) {
                0 => {
                    let list = (0..6).filter(|_| rng.random_bool(0.6)).map(endpoint).collect();
                    rig.merged.set_backends(list, rig.now);
                }
                1 => rig.merged.reconfigure(settings[rng.random_range(0..4)].clone(), rig.now),
                2 => rig.merged.drain(id, rig.now),
                3 => rig.merged.undrain(id, rig.now),
                4 => rig.faults = vec![(rng.random_range(0..6), shard % 2, Fault::Refused)],
                5 => rig.tick(),
                6 => rig.deliver(shard),
                7 => rig.exchange(),
                8..=10 if !open.is_empty() => {
                    let (shard, mut lease) = open.swap_remove(rng.random_range(0..open.len()));
                    let outcome = [Outcome::Success, Outcome::Failure][rng.random_range(0..2)];
                    rig.shards[shard].record(&mut lease, outcome, rig.now);
                    rig.shards[shard].release(lease, rig.now);
                }
                _ => {
                    let (route, hash) = (RouteId(rng.random_range(0..2)), Some(rng.random()));
                    let picked = rig.pick(shard, &Want { route, hash, tried: &[id], ..ANY });
                    open.extend(picked.map(|(_, lease)| (shard, lease)));
                }
            }
        }
        open.into_iter().for_each(|(shard, lease)| rig.shards[shard].release(lease, rig.now));
        rig.merged.reconfigure(setup("max_in_flight = 3"), rig.now);
        rig.list([endpoint(7)]);
        rig.pass(seconds(33));
        assert_eq!(rig.merged.status(rig.now).backends.len(), 1, "seed {seed}");
        assert_eq!((rig.in_use(ROUTE), rig.status(7).in_flight), (vec![7], 0), "seed {seed}");
    }
}

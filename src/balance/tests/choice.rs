use std::collections::VecDeque;

use super::*;

/// Each backend's share while `concurrency` requests stay in flight, the oldest ending first.
fn loaded_shares<const BACKENDS: usize>(rig: &mut Rig, concurrency: usize) -> [f64; BACKENDS] {
    let (mut open, mut shares) = (VecDeque::new(), [0.0; BACKENDS]);
    for _ in 0..PICKS {
        let (backend, lease) = rig.pick(0, &ANY).unwrap();
        shares[backend] += 1.0 / f64::from(PICKS);
        open.push_back(lease);
        if open.len() >= concurrency {
            rig.shards[0].release(open.pop_front().unwrap(), rig.now);
        }
    }
    open.into_iter().for_each(|lease| rig.shards[0].release(lease, rig.now));
    shares
}

fn keyed(key: u64) -> Want<'static> {
    Want { hash: Some(key), ..ANY }
}

#[test]
fn weights_hold_in_every_algorithm_idle_or_busy() {
    for algorithm in ALGORITHMS {
        let mut rig = Rig::new(1, 0, algorithm);
        rig.list([(0, 1), (1, 3), (2, 6)].map(|(n, weight)| Endpoint { weight, ..endpoint(n) }));
        for (concurrency, margin) in [(1, 0.03), (4, 0.16), (100, 0.03)] {
            let shares = loaded_shares::<3>(&mut rig, concurrency);
            let is_close = |(share, due): (&f64, f64)| (share - due).abs() < margin;
            assert!(shares.iter().zip([0.1, 0.3, 0.6]).all(is_close), "{algorithm}: {shares:?}");
        }
    }
}

#[test]
fn a_newcomer_rises_steadily_from_a_floor_in_every_algorithm() {
    for algorithm in ALGORITHMS {
        for concurrency in [1, 40] {
            let mut rig = Rig::new(1, 1, &format!("{algorithm}\nslow_start = '60s'"));
            rig.list((0..2).map(endpoint));
            for warmth in [0.1, 0.25, 0.5, 0.75, 1.0] {
                let [_, share] = loaded_shares(&mut rig, concurrency);
                let due = warmth / (1.0 + warmth);
                assert!((share - due).abs() < 0.05, "{algorithm}, {concurrency}: {share}, {due}");
                rig.pass(seconds(15));
            }
        }
    }
}

#[test]
fn a_retry_skips_tried_backends_while_others_remain() {
    for algorithm in ALGORITHMS.into_iter().chain([HASH]) {
        let mut rig = Rig::new(1, 3, algorithm);
        let tried = [rig.id(0), rig.id(2), rig.id(1)];
        for key in 0..100 {
            assert_eq!(rig.choose(&Want { tried: &tried[..2], ..keyed(key) }), 1, "{algorithm}");
            assert!(rig.choose(&Want { tried: &tried, ..keyed(key) }) < 3);
        }
    }
}

#[test]
fn round_robin_keeps_its_place_over_updates_and_reloads() {
    let mut rig = Rig::new(1, 2, ALGORITHMS[1]);
    let turns = [0, 1, 2, 3].map(|round| {
        rig.list([endpoint(round % 2), endpoint(1 - round % 2)]);
        let edited = format!("{}\nderegistration_delay = '{round}s'", ALGORITHMS[1]);
        rig.merged.reconfigure(setup(&edited), rig.now);
        rig.exchange();
        rig.choose(&ANY)
    });
    assert_eq!(turns, [0, 1, 0, 1]);
}

#[test]
fn least_connections_counts_the_tunnels_of_other_shards_and_spares_a_draining_backend() {
    let mut rig = Rig::new(8, 3, ALGORITHMS[2]);
    rig.merged.drain(rig.id(2), rig.now);
    for turn in 0..40 {
        rig.pass(seconds(2));
        rig.pick(turn % 8, &Want { long_lived: true, ..ANY }).unwrap();
    }
    rig.exchange();
    assert_eq!([0, 1, 2].map(|backend| rig.status(backend).in_flight), [20, 20, 0]);
}

#[test]
fn keys_are_placed_alike_whatever_the_order_and_history() {
    let placement = |rig: &mut Rig| (0..500).map(|key| rig.choose(&keyed(key))).collect::<Vec<_>>();
    // The large set's ring is ordered from another thread.
    for count in [8, 200] {
        let mut first = Rig::new(1, count, HASH);
        let mut second = Rig::new(1, 0, HASH);
        second.list((count / 2..count + 3).map(endpoint));
        second.list((0..count).rev().map(endpoint));
        assert_eq!(placement(&mut first), placement(&mut second));

        // Most going down changes how the ring is kept, and must not change where keys go.
        (2..count).for_each(|backend| first.merged.drain(first.id(backend), first.now));
        first.exchange();
        assert_eq!(placement(&mut first), placement(&mut Rig::new(1, 2, HASH)));
    }
}

#[test]
fn a_name_keeps_its_keys_at_a_new_address() {
    let named = |name: usize, at| Endpoint { name: Some(format!("cache-{name}")), ..endpoint(at) };
    let mut rig = Rig::new(1, 0, HASH);
    rig.list([named(0, 0), named(1, 1)]);
    let before: Vec<_> = (0..200).map(|key| rig.choose(&keyed(key))).collect();
    rig.list([named(0, 2), named(1, 1)]);
    assert!((0..200).all(|key| rig.choose(&keyed(key)) % 2 == before[key as usize]));
}

#[test]
fn a_load_bound_spills_a_hot_key_and_leaves_a_cool_one_alone() {
    let mut rig = Rig::new(1, 4, &format!("{HASH}\nhash_ring.load_bound = 1.25"));
    let home = rig.choose(&keyed(7));
    assert_eq!(rig.shares::<4>(&keyed(7))[home], 1.0);
    let mut open = [0; 4];
    (0..80).for_each(|_| open[rig.pick(0, &keyed(7)).unwrap().0] += 1);
    assert_eq!((open[home], open.iter().max()), (25, Some(&25)));
}

#[test]
fn a_request_without_its_key_is_spread() {
    assert!(Rig::new(1, 4, HASH).shares::<4>(&ANY).iter().all(|&share| share > 0.2));
}

#[test]
fn a_cookie_holds_on_another_instance_and_through_a_drain_until_its_deadline() {
    let first = Rig::new(1, 3, "affinity = true");
    let token = first.shards[0].backend(first.id(1)).unwrap().token;
    let want = Want { affinity: Some(token), ..ANY };
    let mut rig = Rig::new(1, 0, "affinity = true");
    rig.list((0..3).rev().map(endpoint));
    assert_eq!(rig.shares(&want), [0.0, 1.0, 0.0]);

    rig.merged.drain(rig.id(1), rig.now);
    rig.pass(seconds(29));
    assert_eq!((rig.shares::<3>(&want)[1], rig.shares::<3>(&ANY)[1]), (1.0, 0.0));
    assert_eq!(rig.status(1).state, State::Draining);
    rig.pass(seconds(2));
    assert_eq!((rig.shares::<3>(&want)[1], rig.status(1).state), (0.0, State::Drained));
}

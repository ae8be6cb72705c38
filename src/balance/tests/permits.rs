use rand::RngExt;

use super::*;

/// Keeps `clients[shard]` requests of `millis` going on each shard, with messages every 20 ms.
/// Returns how many each shard served, and checks the cap throughout.
fn saturate(rig: &mut Rig, cap: usize, clients: &[u32], millis: u64, want: &Want<'_>) -> Vec<u32> {
    let (mut open, mut served) =
        (Vec::<(Time, usize, usize, Lease)>::new(), vec![0; clients.len()]);
    rig.waiting = clients.to_vec();
    for step in 0..2000 {
        rig.now += Duration::from_millis(5);
        for (_, shard, _, lease) in open.extract_if(.., |(ends, ..)| *ends <= rig.now) {
            rig.shards[shard].release(lease, rig.now);
            rig.waiting[shard] += 1;
            served[shard] += 1;
        }
        for round in 0..2 {
            for shard in 0..clients.len() {
                while rig.waiting[shard] > 0
                    && let Ok((backend, lease)) = rig.pick(shard, want)
                {
                    rig.waiting[shard] -= 1;
                    let time = Duration::from_millis(rig.rng.random_range(1..2 * millis - 5));
                    open.push((rig.now + time, shard, backend, lease));
                    assert!(open.iter().filter(|request| request.2 == backend).count() <= cap);
                }
            }
            if round == 0 && step % 4 == 0 {
                rig.exchange();
            }
        }
    }
    open.into_iter().for_each(|(_, shard, _, lease)| rig.shards[shard].release(lease, rig.now));
    served
}

#[test]
fn one_busy_shard_gets_all_the_permits() {
    let mut rig = Rig::new(16, 3, "max_in_flight = 4");
    let mut clients = [0; 16];
    clients[5] = 30;
    let served = saturate(&mut rig, 4, &clients, 50, &ANY);
    assert!(served[5] > 2280, "{served:?} of 2400");
}

#[test]
fn fewer_permits_than_shards_go_round() {
    let mut rig = Rig::new(8, 2, "max_in_flight = 1");
    let served = saturate(&mut rig, 1, &[2; 8], 100, &ANY);
    assert!(served.iter().sum::<u32>() > 165 && served.iter().all(|&n| n > 10), "{served:?}");
}

#[test]
fn permits_are_shared_by_demand() {
    let mut rig = Rig::new(4, 4, "max_in_flight = 5");
    let served = saturate(&mut rig, 5, &[60, 20, 20, 0], 20, &ANY);
    assert!(served.iter().sum::<u32>() > 9500, "{served:?} of 10000");
    assert!((3 * served[1] / 2..5 * served[1]).contains(&served[0]), "{served:?}");
}

#[test]
fn a_key_waits_for_its_own_backend_and_draws_that_ones_permits() {
    let mut rig = Rig::new(4, 4, &format!("{HASH}\nmax_in_flight = 4"));
    let served = saturate(&mut rig, 4, &[0, 0, 10, 0], 50, &Want { hash: Some(1), ..ANY });
    assert!((740..860).contains(&served[2]), "{served:?} of 800");
}

#[test]
fn a_reload_changes_the_cap() {
    let mut rig = Rig::new(2, 1, "max_in_flight = 8");
    for (cap, most) in [(2, 400), (6, 1200)] {
        rig.merged.reconfigure(setup(&format!("max_in_flight = {cap}")), rig.now);
        rig.exchange();
        let served: u32 = saturate(&mut rig, cap, &[10, 10], 50, &ANY).iter().sum();
        assert!(served > most * 9 / 10, "{served} of {most}");
    }
    rig.merged.reconfigure(setup(""), rig.now);
    rig.exchange();
    assert!((0..100).all(|_| rig.pick(0, &ANY).is_ok()));
}

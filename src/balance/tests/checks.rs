use super::*;

const CHECK: &str = "health_check = { path = '/ready', interval = '1s' }";
const TCP: &str = "[[listeners]]\naddress = ':5432'\nprotocol = 'tcp'\ncluster = 'app'";

fn failing(backends: impl IntoIterator<Item = usize>, fault: Fault) -> Vec<(usize, usize, Fault)> {
    backends.into_iter().map(|backend| (backend, 0, fault)).collect()
}

#[test]
fn nobody_gets_traffic_before_a_first_pass_and_readiness_waits_for_the_round() {
    let mut rig = Rig::empty(1, setup(CHECK));
    rig.merged.set_backends((0..2).map(endpoint).collect(), rig.now);
    rig.tick();
    rig.deliver(0);
    assert_eq!(rig.pick(0, &ANY).unwrap_err(), Unavailable::NoBackend);
    assert_eq!((rig.status(0).state, rig.merged.is_first_round_done()), (State::Checking, false));

    rig.faults = failing([1], Fault::Unreachable);
    rig.exchange();
    assert_eq!((rig.in_use(ROUTE), rig.merged.is_first_round_done()), (vec![0], true));
    assert_eq!((rig.status(0).warmth, rig.status(1).state), (1.0, State::Down));
}

#[test]
fn a_recovered_backend_starts_slowly_each_time() {
    let mut rig = Rig::new(1, 3, CHECK);
    for round in 1..=2 {
        rig.faults = failing([0], Fault::Refused);
        rig.pass(seconds(3));
        assert_eq!((rig.status(0).state, rig.in_use(ROUTE)), (State::NotReady, vec![1, 2]));
        rig.faults.clear();
        rig.pass(seconds(6));
        assert!(rig.status(0).serving && rig.status(0).warmth < 0.2);
        rig.pass(seconds(30));
        assert_eq!((rig.status(0).warmth, rig.count("backend_not_ready")), (1.0, round));
    }
    assert_eq!(rig.notices(0), []);
}

#[test]
fn panic_lasts_until_half_pass_again_and_leaves_out_the_dead_and_the_draining() {
    let mut rig = Rig::new(1, 6, CHECK);
    rig.merged.drain(rig.id(5), rig.now);
    rig.faults = [failing([1, 2, 3, 5], Fault::Refused), failing([4], Fault::Unreachable)].concat();
    for _ in 0..2 {
        rig.pass(seconds(70));
        assert_eq!(rig.in_use(ROUTE), [0, 1, 2, 3]);
        assert!(rig.merged.status(rig.now).panic);
    }
    rig.faults.remove(0);
    rig.pass(seconds(7));
    assert_eq!(rig.in_use(ROUTE), [0, 1]);
    assert_eq!((rig.count("panic_started"), rig.count("panic_ended")), (1, 1));
}

#[test]
fn backends_that_failed_long_ago_cause_no_panic() {
    let mut rig = Rig::new(1, 4, CHECK);
    rig.faults = failing([0, 1], Fault::Refused);
    rig.pass(seconds(70));
    rig.faults = failing([0, 1, 2], Fault::Refused);
    rig.pass(seconds(3));
    assert_eq!((rig.in_use(ROUTE), rig.count("panic_started")), (vec![3], 0));
}

#[test]
fn a_database_fails_over_with_no_panic_and_its_connections_closed() {
    let check = "health_check = { path = '/primary', interval = '1s', on_unhealthy = 'close' }";
    let mut rig = Rig::empty(2, setup(&format!("{check}\n{TCP}")));
    rig.faults = failing([1, 2], Fault::Refused);
    rig.list((0..3).map(endpoint));
    assert_eq!(rig.in_use(ROUTE), [0]);

    rig.faults = failing([0, 1, 2], Fault::Refused);
    rig.pass(seconds(3));
    assert_eq!(rig.notices(1), [Notice::Cut(rig.id(0))]);
    // Once it has refused, not even a later timeout lets panic use it.
    rig.faults[0].2 = Fault::Unresponsive;
    rig.pass(seconds(3));
    assert_eq!(rig.pick(0, &ANY).unwrap_err(), Unavailable::NoBackend);

    rig.faults.pop();
    rig.pass(Duration::from_millis(1200));
    assert_eq!((rig.in_use(ROUTE), rig.status(2).warmth), (vec![2], 1.0));
}

#[test]
fn a_backend_can_be_out_for_one_route_alone() {
    let route = "[[routes]]\nname = 'search'\ncluster = 'app'\nhealth_check.path = '/index'";
    let mut rig = Rig::empty(1, setup(&format!("{CHECK}\n{route}")));
    rig.faults = vec![(0, 0, Fault::Refused), (1, 1, Fault::Refused)];
    rig.list((0..3).map(endpoint));
    assert_eq!((rig.in_use(ROUTE), rig.in_use(RouteId(1))), (vec![1, 2], vec![2]));
    assert_eq!(rig.status(1).reason.unwrap(), "health check failed: as told (route search)");
}

#[test]
fn verdicts_outlive_a_reload_and_an_upgrade() {
    let mut rig = Rig::new(1, 4, CHECK);
    rig.faults = failing([0], Fault::Unreachable);
    rig.merged.drain(rig.id(1), rig.now);
    rig.pass(seconds(3));
    rig.faults.clear();
    let edited = setup("balance = 'round_robin'\nhealth_check.path = '/other'");
    rig.merged.reconfigure(edited.clone(), rig.now);
    rig.exchange();
    assert_eq!(rig.in_use(ROUTE), [2, 3]);

    let handover = serde_json::to_string(&rig.merged.export()).unwrap();
    let mut next = Rig::empty(3, edited);
    next.merged.import(serde_json::from_str(&handover).unwrap(), next.now);
    next.list((0..4).rev().map(endpoint));
    next.exchange();
    assert_eq!((next.in_use(ROUTE), next.status(1).state), (vec![2, 3], State::Drained));
}

#[test]
fn adding_a_check_or_replacing_the_whole_set_leaves_no_gap() {
    let mut rig = Rig::new(1, 2, "");
    rig.merged.reconfigure(setup(CHECK), rig.now);
    for list in [0..2, 2..4] {
        rig.merged.set_backends(list.map(endpoint).collect(), rig.now);
        rig.tick();
        rig.deliver(0);
        assert_eq!(rig.in_use(ROUTE), [0, 1]);
        rig.exchange();
    }
    assert_eq!(rig.in_use(ROUTE), [2, 3]);
}

#[test]
fn checks_are_spread_over_the_interval() {
    let mut rig = Rig::new(4, 200, "health_check = true");
    let mut per_second = Vec::new();
    for _ in 0..10 {
        rig.now += seconds(1);
        per_second.push(std::iter::from_fn(|| rig.merged.pop_check(rig.now)).count());
    }
    assert_eq!(per_second.iter().sum::<usize>(), 200);
    assert!(per_second.iter().all(|&count| count < 60), "{per_second:?}");
}

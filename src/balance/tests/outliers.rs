use super::*;

const ROUND_ROBIN: &str = ALGORITHMS[1];

fn failing(bad: impl Fn(usize, u32) -> bool) -> impl Fn(usize, u32) -> (Outcome, u64) {
    move |backend, serial| {
        (if bad(backend, serial) { Outcome::Failure } else { Outcome::Success }, 5)
    }
}

#[test]
fn five_failures_in_a_row_eject_and_the_return_is_slow() {
    let mut rig = Rig::new(1, 3, ROUND_ROBIN);
    rig.serve(seconds(1), failing(|backend, _| backend == 0));
    let status = rig.status(0);
    assert_eq!((status.state, status.errors, status.ejections), (State::Ejected, 5, 1));
    assert_eq!(status.reason.unwrap(), "5 failures in a row; returns in 10s");
    rig.pass(seconds(10));
    assert!(rig.status(0).serving && rig.status(0).warmth < 0.2);
}

#[test]
fn a_higher_error_rate_ejects_and_a_shared_one_does_not() {
    let mut rig = Rig::new(1, 4, ROUND_ROBIN);
    rig.serve(seconds(5), failing(|_, serial| serial % 3 == 0));
    rig.serve(seconds(2), failing(|_, _| true));
    assert_eq!(rig.count("backend_ejected"), 0);

    rig.pass(seconds(31));
    rig.serve(seconds(3), |backend, serial| match (backend, serial % 5) {
        (2, 0) => (Outcome::ServerError, 5),
        _ => (Outcome::Success, 5),
    });
    assert!(rig.status(2).reason.unwrap().starts_with("error rate of 2"));
    assert_eq!(rig.count("backend_ejected"), 1);
}

#[test]
fn lasting_slowness_ejects() {
    let mut rig = Rig::new(1, 3, ROUND_ROBIN);
    rig.serve(seconds(6), |backend, _| (Outcome::Success, if backend == 1 { 40 } else { 5 }));
    let reason = rig.status(1).reason.unwrap();
    assert!(reason.starts_with("latency of 40.0 ms, against a median of 5.0 ms"), "{reason}");
}

#[test]
fn never_more_than_half_is_ejected_even_as_the_set_shrinks() {
    let mut rig = Rig::new(1, 4, &format!("{ROUND_ROBIN}\noutlier.consecutive_failures = 1"));
    for bad in 0..4 {
        rig.serve(seconds(1), failing(|backend, _| backend == bad));
    }
    assert_eq!(rig.in_use(ROUTE), [2, 3]);
    rig.list((0..2).map(endpoint));
    assert_eq!(rig.in_use(ROUTE), [0]);
}

#[test]
fn aborts_never_count_against_a_backend() {
    let mut rig = Rig::new(1, 2, "");
    rig.serve(seconds(1), |_, _| (Outcome::Success, 5));
    rig.serve(seconds(2), |backend, _| ([Outcome::Ignored, Outcome::Success][backend], 5));
    assert!(rig.events.is_empty() && rig.shares::<2>(&ANY)[0] > 0.45);
}

#[test]
fn an_ejection_lapses_on_a_shard_that_hears_nothing_for_a_second() {
    let mut rig = Rig::new(1, 2, ROUND_ROBIN);
    rig.serve(seconds(1), failing(|backend, _| backend == 0));
    rig.pass(seconds(3));
    assert_eq!(rig.shares(&ANY), [0.0, 1.0]);
    rig.now += seconds(1);
    assert_eq!(rig.shares(&ANY), [0.5, 0.5]);
}

#[test]
fn one_unanswered_request_is_enough_for_a_shard_to_hold_back() {
    let mut rig = Rig::new(1, 2, "");
    rig.serve(seconds(1), |_, _| (Outcome::Success, 10));
    let (silent, _) = rig.pick(0, &ANY).unwrap();
    rig.now += Duration::from_millis(40);
    assert!((0..20).all(|_| rig.pick(0, &ANY).unwrap().0 != silent));
}

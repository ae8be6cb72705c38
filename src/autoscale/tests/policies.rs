use super::*;

const BY_AVERAGE: &str =
    "max = 100\nprometheus.url = 'http://p'\ntarget = { query = 'busy', value = 40 }";
const BY_LATENCY: &str = "max = 100\ntarget = { metric = 'latency', value = '100ms' }";
const BY_CONCURRENCY: &str = "max = 100\ntarget = { metric = 'concurrency', value = 10 }";
const BY_STEPS: &str = "max = 100\nsteps.metric = 'connections'\nsteps.rules = [\
    { above = 1000, change = 4 }, { above = 500, change = 2 }, { below = 200, change = -1 }]";
const BY_AGE: &str =
    "min = 0\nmax = 100\nbacklog = { store = 'fleet', stream = 'jobs', max_age = '60s' }";

fn answered_in(seconds: f64, arrivals: f64) -> Traffic {
    let busy = seconds * arrivals;
    Traffic { arrivals, served: arrivals, concurrency: busy, waiting: busy, ..Traffic::default() }
}

fn connections(concurrency: f64) -> Traffic {
    Traffic { concurrency, ..Traffic::default() }
}

#[test]
fn a_target_shows_its_arithmetic() {
    let decision = Bench::new(BY_AVERAGE, 10).reading(Ok(80.0)).decide();
    assert_eq!(decision.to_string(), "10 → 20 (10 warm, 0 pending): `busy` 10 × 80 / 40 = 20");

    let mut bench = Bench::new(&BY_RATE.replace("value = 100", "value = 4000"), 6);
    assert_eq!(bench.rate(6.0 * 12_000.0).step(), 18);
    let expected = "6 → 18 (6 warm, 0 pending): requests_per_second 72000 / 4000 = 18";
    assert_eq!(bench.messages("scale_out"), [expected]);
}

#[test]
fn a_stale_average_is_not_multiplied_by_new_instances() {
    let mut bench = Bench::new(BY_AVERAGE, 10);
    assert_eq!(bench.reading(Ok(80.0)).run(420), [20]);
    assert_eq!(bench.arrive().run(60), [20]);
    assert_eq!(bench.reading(Ok(40.0)).run(3600), [20]);
}

#[test]
fn the_largest_answer_wins() {
    let mut bench = Bench::new(
        &format!("{BY_RATE}\nbacklog = {{ store = 'fleet', list = 'jobs', per_instance = 2000 }}"),
        1,
    );
    assert_eq!(bench.rate(500.0).reading(Ok(120_000.0)).step(), 60);
    assert_eq!(bench.rate(7000.0).step(), 70);
    assert_eq!(bench.rate(1e300).run(60), [100]);
    assert_eq!(bench.messages("scale_at_max").len(), 1);
}

#[test]
fn shed_requests_count_as_demand() {
    let mut bench = Bench::new(BY_CONCURRENCY, 4);
    assert_eq!(bench.traffic(answered_in(0.04, 1000.0)).run(60), [4]);
    let shedding = Traffic { arrivals: 3000.0, limited: true, ..answered_in(0.06, 1000.0) };
    assert_eq!(bench.traffic(shedding).run(420), [12]);

    let keys = "max = 100\nprocess.command = ['a']\ntarget = { metric = 'cpu', value = 50 }";
    assert_eq!(Bench::new(keys, 4).traffic(shedding).reading(Ok(400.0)).step(), 24);
}

#[test]
fn a_pile_of_waiting_requests_is_not_taken_for_demand() {
    let mut bench = Bench::new(BY_CONCURRENCY, 3);
    assert_eq!(bench.traffic(answered_in(0.03, 1000.0)).run(60), [3]);
    assert_eq!(bench.traffic(answered_in(0.5, 1100.0)).run(420), [6]);
}

#[test]
fn a_step_is_taken_once_and_a_larger_one_adds_the_difference() {
    let mut bench = Bench::new(BY_STEPS, 30);
    assert_eq!(bench.traffic(connections(30.0 * 600.0)).run(120), [32]);
    assert_eq!(bench.traffic(connections(30.0 * 1100.0)).run(120), [34]);
    assert_eq!(bench.arrive().traffic(connections(34.0 * 300.0)).run(900), [34]);
    assert_eq!(bench.traffic(connections(34.0 * 190.0)).run(3600), [34, 33, 32]);
}

#[test]
fn a_step_goes_by_the_instances_that_serve_and_adds_to_them_all() {
    let mut bench = Bench::new(BY_STEPS, 10);
    assert_eq!(bench.traffic(connections(4500.0)).step(), 10);
    bench.seen.fleet.ejected = 2;
    assert_eq!(bench.step(), 12);
}

#[test]
fn steps_that_only_add_leave_scaling_in_to_a_target() {
    let steps = "steps = { metric = 'concurrency', rules = [{ above = 50, change = 2 }] }";
    assert_eq!(Bench::new(&format!("{BY_RATE}\n{steps}"), 4).rate(200.0).run(600), [4, 2]);
}

#[test]
fn latency_at_most_doubles_the_fleet_and_stops_when_that_did_not_help() {
    let mut bench = Bench::new(BY_LATENCY, 4);
    assert_eq!(bench.traffic(answered_in(1.0, 100.0)).run(420), [8]);
    assert_eq!(bench.arrive().run(3600), [8]);
    let [message] = bench.messages("scale_futile")[..] else { panic!("{:?}", bench.events) };
    assert!(message.starts_with("latency was 1 with 4 instances and is 1 with 8"), "{message}");

    // More load for each instance than they had before is a new question.
    assert_eq!(bench.traffic(answered_in(1.0, 300.0)).step(), 16);
}

#[test]
fn latency_goes_on_scaling_while_that_helps() {
    let mut bench = Bench::new(BY_LATENCY, 4);
    assert_eq!(bench.traffic(answered_in(1.0, 100.0)).run(60), [8]);
    assert_eq!(bench.arrive().traffic(answered_in(0.15, 100.0)).run(60), [8, 12]);
    assert!(bench.messages("scale_futile").is_empty());
}

#[test]
fn constant_load_settles_on_a_latency_target() {
    let mut bench = Bench::new(BY_LATENCY, 20);
    let mut counts = Vec::new();
    for _ in 0..4 * 60 * 12 {
        // Latency gives no warning until the instances are too few.
        let latency = if bench.seen.fleet.ready >= 7 { 0.02 } else { 0.9 };
        counts.push(bench.traffic(answered_in(latency, 700.0)).step());
        bench.arrive();
    }
    counts.dedup();
    assert_eq!(counts, [20, 15, 11, 8, 6, 12, 9, 7]);
}

#[test]
fn a_batch_that_drains_in_time_starts_nothing() {
    let mut bench = Bench::new(BY_AGE, 2);
    for age in [10.0, 25.0, 40.0, 55.0, 0.0] {
        assert_eq!(bench.reading(Ok(age)).step(), 2);
    }
    assert_eq!(bench.reading(Ok(90.0)).step(), 3);
    assert_eq!(bench.arrive().reading(Ok(89.0)).step(), 3);
    assert_eq!(bench.reading(Ok(88.0)).step(), 3);
    assert_eq!(bench.reading(Ok(0.0)).run(1800), [3, 2, 1, 0]);
}

#[test]
fn work_starts_a_fleet_that_is_at_zero() {
    assert_eq!(Bench::new(BY_AGE, 0).reading(Ok(1.0)).step(), 1);
    let refused = Traffic { arrivals: 0.1, ..Traffic::default() };
    for keys in [BY_CONCURRENCY, BY_LATENCY, BY_STEPS] {
        let mut bench = Bench::new(&format!("min = 0\n{keys}"), 0);
        assert_eq!(bench.rate(0.0).step(), 0, "{keys}");
        assert_eq!(bench.traffic(refused).step(), 1, "{keys}");
    }
}

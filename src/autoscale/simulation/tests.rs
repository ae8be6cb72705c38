use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

fn simulation(keys: &str) -> Simulation {
    let policy = "max = 1000\nlag = '7m'\ntarget = { metric = 'requests_per_second', value = 100 }";
    let settings = Autoscale::from_toml(&format!("{policy}\n{keys}"));
    let (target, lag) = (settings.targets[0].clone(), settings.lag);
    Simulation { settings, target, capacity: 110.0, lag, cooldown: Duration::from_secs(300) }
}

/// Each level lasts for its number of seconds.
fn levels(levels: &[(f64, usize)]) -> impl Iterator<Item = f64> {
    levels.iter().flat_map(|&(load, seconds)| std::iter::repeat_n(load, seconds))
}

fn orders(outcome: &Outcome) -> Vec<(u64, u32)> {
    let mut orders: Vec<_> =
        outcome.course.iter().map(|(at, fleet)| (*at, fleet.ordered)).collect();
    orders.dedup_by_key(|(_, ordered)| *ordered);
    orders
}

#[test]
fn each_rule_orders_what_its_arithmetic_says() {
    let trace = Trace::each_second(levels(&[(800.0, 15), (1600.0, 150), (2400.0, 735)]));
    let [ours, cooldown, hpa] = simulation("").run(&trace);
    assert_eq!(orders(&ours), [(0, 8), (30, 16), (180, 24)]);
    assert_eq!(orders(&cooldown), [(0, 8), (30, 16), (330, 48), (630, 72)]);
    assert_eq!(orders(&hpa), [(0, 8), (30, 16), (180, 24)]);

    assert_eq!([ours.overshoot, cooldown.overshoot, hpa.overshoot], [0, 48, 0]);
    assert_eq!([ours.seconds_under_capacity, cooldown.seconds_under_capacity], [585, 735]);
    assert_eq!(ours.instance_hours, f64::from(8 * 30 + 16 * 150 + 24 * 720) / 3600.0);
}

#[test]
fn the_hpa_rule_keeps_to_its_rate_limit_tolerance_and_window() {
    let trace =
        Trace::each_second(levels(&[(100.0, 15), (2000.0, 600), (2190.0, 300), (300.0, 400)]));
    let [.., hpa] = simulation("").run(&trace);
    assert_eq!(orders(&hpa), [(0, 1), (30, 5), (45, 10), (60, 20), (1215, 3)]);
}

/// Each rule's seconds under capacity, when the load rises to a random height and goes on as `then`
/// says. shardgate must not overshoot on any of them.
fn shortages(
    seed: u64,
    then: fn(f64, f64, &mut Xoshiro256PlusPlus) -> Vec<(f64, usize)>,
) -> [u64; 3] {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let base = rng.random_range(80.0..4000.0);
    let (high, noise) = (base * rng.random_range(1.25..6.0), rng.random_range(0.0..0.05));
    let shape = [vec![(base, rng.random_range(30..400))], then(base, high, &mut rng)].concat();
    let loads = levels(&shape).map(|load| load * (1.0 + noise * rng.random_range(-1.0..1.0)));
    let outcomes = simulation("").run(&Trace::each_second(loads));
    assert!(outcomes[0].overshoot <= 1, "seed {seed}: overshoot {}", outcomes[0].overshoot);
    outcomes.map(|outcome| outcome.seconds_under_capacity)
}

#[test]
fn steps_and_spikes_are_met_no_later_than_by_either_rule() {
    for seed in 0..200 {
        let step = shortages(seed, |_, high, _| vec![(high, 1800)]);
        let spike = shortages(seed, |base, high, rng| {
            vec![(high, rng.random_range(10..900)), (base, 1200)]
        });
        for [ours, cooldown, hpa] in [step, spike] {
            assert!(ours <= cooldown.min(hpa), "seed {seed}: step {step:?}, spike {spike:?}");
        }
    }
}

/// In a single run the cooldown rule can win, where its overshoot happens to cover the next surge.
#[test]
fn a_second_surge_is_met_no_later_than_by_the_hpa_and_on_the_whole_sooner_than_after_a_cooldown() {
    let mut totals = (0, 0);
    for seed in 0..100 {
        let [ours, cooldown, hpa] = shortages(seed, |_, high, rng| {
            vec![(high, rng.random_range(20..240)), (high * rng.random_range(1.25..2.0), 1800)]
        });
        assert!(ours <= hpa, "seed {seed}: {ours} s against {hpa} s");
        totals = (totals.0 + ours, totals.1 + cooldown);
    }
    assert!(totals.0 < totals.1, "{totals:?}");
}

#[test]
fn noise_around_a_constant_load_changes_the_count_at_most_once() {
    for seed in 0..30 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let base = rng.random_range(50.0..5000.0);
        let noisy = (0..4 * 3600).map(|_| base * rng.random_range(0.9..1.1));
        let [ours, ..] = simulation("").run(&Trace::each_second([base].into_iter().chain(noisy)));
        assert!(ours.changes <= 1, "seed {seed}: {:?}", orders(&ours));
    }
}

#[test]
fn the_slow_climb_of_a_day_is_never_under_capacity() {
    let trace = Shape::Day.trace(800.0, 0.03, &mut Xoshiro256PlusPlus::seed_from_u64(0));
    let [ours, ..] = simulation("").run(&trace);
    assert_eq!((ours.seconds_under_capacity, ours.overshoot), (0, 0));
}

#[test]
fn prediction_has_capacity_ready_for_a_surge_that_comes_every_day() {
    let day = [(200.0, 9 * 3600), (1000.0, 3600), (200.0, 14 * 3600)];
    let trace = Trace::each_second(levels(&day.repeat(3)));
    let [ours, _, hpa] = simulation("predict = true\ninterval = '1m'").run(&trace);
    let third_day = 2 * 86_400..3 * 86_400;
    assert!(hpa.falls_short(&third_day) && !ours.falls_short(&third_day));
    assert_eq!(ours.peak, 10);
}

use proptest::prelude::*;

use super::*;

#[test]
fn pending_capacity_is_not_ordered_twice_yet_a_second_surge_is_answered_at_once() {
    let mut bench = Bench::new(BY_RATE, 8);
    assert_eq!(bench.rate(1600.0).run(420), [16]);
    assert_eq!(bench.arrive().run(600), [16]);

    let mut bench = Bench::new(BY_RATE, 8);
    assert_eq!(bench.rate(1600.0).run(150), [16]);
    let decision = bench.rate(2400.0).decide();
    assert_eq!((decision.desired, decision.census.pending), (24, 8));
}

#[test]
fn the_dead_band_ignores_small_changes_but_not_the_rest_of_a_surge() {
    let mut bench = Bench::new(BY_RATE, 20);
    for _ in 0..20 {
        assert_eq!(bench.rate(2190.0).run(60), [20]);
        assert_eq!(bench.rate(1990.0).step(), 20);
    }
    assert_eq!(bench.rate(1810.0).run(900), [20]);
    assert_eq!(bench.rate(3800.0).step(), 38);
    assert_eq!(bench.rate(4000.0).step(), 40);
    assert_eq!(bench.rate(4100.0).step(), 40);
}

#[test]
fn a_shortage_within_the_dead_band_is_made_up_once_it_has_lasted() {
    let mut bench = Bench::new(BY_RATE, 20);
    assert_eq!(bench.rate(2090.0).run(60), [20]);
    assert_eq!(bench.run(900), [21]);
}

#[test]
fn scaling_in_waits_out_the_window_and_takes_at_most_half() {
    let mut bench = Bench::new(BY_RATE, 40);
    assert_eq!(bench.rate(500.0).run(300), [40]);
    assert_eq!(bench.run(60), [20, 10, 5]);
    assert_eq!(bench.rate(100.0).run(285), [5]);
    assert_eq!(bench.rate(400.0).step(), 4);
}

#[test]
fn a_missing_metric_never_scales_in_and_does_not_stop_scaling_out() {
    let keys =
        format!("{BY_RATE}\nbacklog = {{ store = 'fleet', list = 'jobs', per_instance = 1 }}");
    for reading in [Err("refused".into()), Ok(f64::NAN), Ok(-1.0), Ok(f64::INFINITY)] {
        let mut bench = Bench::new(&keys, 8);
        assert_eq!(bench.rate(100.0).reading(reading).run(3600), [8]);
        assert_eq!(bench.rate(1200.0).step(), 12);
        assert_eq!(bench.messages("scale_metric_missing").len(), 1);
        bench.reading(Ok(0.0)).step();
        assert_eq!(bench.messages("scale_metric_back").len(), 1);
    }
}

#[test]
fn nothing_is_removed_under_overload_or_on_partial_figures() {
    let quiet = Traffic { arrivals: 1.0, ..Traffic::default() };
    for traffic in [
        Traffic { limited: true, ..quiet },
        Traffic { failing: true, ..quiet },
        Traffic { partial: true, ..quiet },
    ] {
        assert_eq!(Bench::new(BY_RATE, 8).traffic(traffic).run(3600), [8]);
    }
}

#[test]
fn pending_and_new_instances_are_protected() {
    let mut bench = Bench::new(&format!("{BY_RATE}\nscale_in.protect = '10m'"), 8);
    assert_eq!(bench.rate(1600.0).step(), 16);
    assert_eq!(bench.rate(800.0).run(420), [16]);
    assert_eq!(bench.arrive().run(585), [16]);
    assert_eq!(bench.step(), 8);
}

#[test]
fn instances_that_never_come_are_written_off_and_not_ordered_again() {
    let mut bench = Bench::new(BY_RATE, 8);
    assert_eq!(bench.rate(1000.0).run(105), [10]);
    assert_eq!(bench.arrive().rate(1600.0).run(3600), [16]);
    let [message] = bench.messages("scale_overdue")[..] else { panic!("{:?}", bench.events) };
    assert!(message.starts_with("6 of 16 instances are still not warm after 3m 15s"), "{message}");
    assert_eq!(bench.rate(1000.0).run(600), [16, 10]);
}

#[test]
fn scaling_in_leaves_enough_beside_the_ejected() {
    let mut bench = Bench::new(BY_RATE, 8);
    bench.seen.fleet.ejected = 2;
    assert_eq!(bench.rate(400.0).run(3600), [8, 6]);
    assert!(bench.messages("scale_overdue").is_empty());
    bench.seen.fleet.ejected = 0;
    assert_eq!(bench.step(), 4);
}

#[test]
fn the_lag_is_measured_and_a_shorter_cooldown_is_reported() {
    let mut bench = Bench::new(&format!("{BY_RATE}\nwarm_up = '2m'\nscale_out.cooldown = '5m'"), 8);
    assert_eq!(bench.rate(1600.0).step(), 16);
    assert_eq!(bench.run(300), [16]);
    assert_eq!(
        bench.arrive().decide().census,
        Census { ordered: 16, ready: 16, warm: 8, pending: 8 }
    );
    bench.run(600);
    let lag = Lag { launch: Duration::from_secs(300), warm_up: Duration::from_secs(120) };
    assert_eq!(bench.autoscaler.history().lag, Some(lag));
    let [message] = bench.messages("scale_cooldown_short")[..] else {
        panic!("{:?}", bench.events)
    };
    assert!(message.contains("5m is shorter than the measured lag of 7m"), "{message}");
}

#[test]
fn cooldowns_and_step_limits_apply() {
    let limits = "scale_out = { cooldown = '1m', max_step = 3 }\n\
                  scale_in = { cooldown = '2m', max_step = 1, window = '0s' }";
    let mut bench = Bench::new(&format!("{BY_RATE}\n{limits}"), 2);
    assert_eq!(bench.rate(1000.0).run(60), [5]);
    assert_eq!(bench.run(60), [8]);
    assert_eq!(bench.arrive().rate(100.0).run(60), [8]);
    assert_eq!(bench.run(120), [7]);
    assert_eq!(bench.step(), 6);
}

#[test]
fn a_reload_keeps_the_window_and_new_bounds_apply_at_once() {
    let mut bench = Bench::new(BY_RATE, 8);
    bench.rate(100.0).run(300);
    bench.autoscaler.reconfigure(Autoscale::from_toml(BY_RATE));
    assert_eq!(bench.step(), 4);
    assert_eq!(bench.rate(900.0).step(), 9);
    bench.autoscaler.reconfigure(Autoscale::from_toml(&BY_RATE.replace("max = 100", "max = 3")));
    assert_eq!(bench.step(), 3);
}

proptest! {
    #[test]
    fn any_readings_give_a_count_within_the_bounds(
        readings in prop::collection::vec((any::<f64>(), any::<f64>(), any::<bool>()), 1..40),
    ) {
        let keys = "min = 2\nmax = 50\npredict = true\nprometheus.url = 'http://p'\n\
            target = [{ metric = 'concurrency', value = 5 }, { metric = 'latency', value = '1s' }]\n\
            steps = { query = 'q', rules = [{ above = 9, change = 2000000000 }, { below = 1, change = -99 }] }";
        let mut bench = Bench::new(keys, 7);
        for (one, other, arrives) in readings {
            let traffic = Traffic { arrivals: one, served: other, concurrency: one, waiting: other, limited: arrives, ..Traffic::default() };
            prop_assert!((2..=50).contains(&bench.traffic(traffic).reading(Ok(other)).step()));
            if arrives {
                bench.arrive();
            }
        }
    }
}

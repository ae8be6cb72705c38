use std::collections::HashMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::bucket::Bucket;
use super::*;
use crate::http::Fields;
use crate::time::Time;

const START: Time = Time::from_nanos(1_000_000_000_000);
const STEP: Duration = Duration::from_micros(250);
const SECOND: Duration = Duration::from_secs(1);

/// One process with one limited route.
struct Process {
    limits: RateLimits,
    memos: Vec<Memo>,
    waiters: Vec<Waiter>,
    /// What the store is working on, and when it answers.
    call: Option<(Vec<Ask>, Time)>,
}

impl Process {
    fn new(settings: &str, shards: usize) -> Self {
        Self::following(None, settings, shards)
    }

    fn following(previous: Option<&Self>, settings: &str, shards: usize) -> Self {
        let config = Config::from_toml(&format!(
            "{settings}
            listeners = [{{ address = ':1' }}]
            stores.fleet.url = 'redis://store'"
        ));
        let limits = RateLimits::new(&config.unwrap(), previous.map(|it| &it.limits), 7);
        Self { limits, memos: vec![Memo::default(); shards], waiters: Vec::new(), call: None }
    }

    fn check(&mut self, shard: usize, key: u64, now: Time) -> Result<Verdict, Waiter> {
        self.limits.of(0).unwrap().check(key, &mut self.memos[shard], now)
    }

    fn admitted(&mut self, key: u64, tries: usize, now: Time) -> usize {
        let shards = self.memos.len();
        (0..tries).filter(|n| self.check(n % shards, key, now).unwrap().is_admitted).count()
    }

    fn link(&self) -> &Link {
        &self.limits.links()["fleet"]
    }
}

fn route(limit: &str) -> String {
    format!("routes = [{{ reply.status = 200, rate_limit = {{ {limit} }} }}]")
}

/// Three processes and a store that answers in a millisecond.
struct Fleet {
    processes: [Process; 3],
    buckets: HashMap<String, Bucket>,
    is_hung: bool,
    now: Time,
    rng: StdRng,
    counts: Counts,
}

#[derive(Debug, Default)]
struct Counts {
    requests: u32,
    admitted: u32,
    refused: u32,
    waited: u32,
    fallbacks: u32,
    calls: u32,
}

impl Fleet {
    fn new(limit: &str, shards: usize) -> Self {
        Self {
            processes: [(); 3]
                .map(|()| Process::new(&route(&format!("{limit}, store = 'fleet'")), shards)),
            buckets: HashMap::new(),
            is_hung: false,
            now: START,
            rng: StdRng::seed_from_u64(shards as u64),
            counts: Counts::default(),
        }
    }

    /// Offers each process requests at its rate, and counts what became of them.
    fn run(&mut self, rates: [f64; 3], time: Duration) -> Counts {
        let end = self.now + time;
        while self.now < end {
            for (process, rate) in rates.into_iter().enumerate() {
                let mean = rate * STEP.as_secs_f64();
                for _ in 0..mean as u32 + u32::from(self.rng.random_bool(mean.fract())) {
                    self.request(process);
                }
                self.advance(process);
            }
            self.now += STEP;
        }
        std::mem::take(&mut self.counts)
    }

    fn request(&mut self, process: usize) {
        let process = &mut self.processes[process];
        self.counts.requests += 1;
        match process.check(self.rng.random_range(0..process.memos.len()), 0, self.now) {
            Ok(verdict) => self.counts.add(verdict),
            Err(waiter) => {
                self.counts.waited += 1;
                process.waiters.push(waiter);
            }
        }
    }

    fn advance(&mut self, process: usize) {
        let (process, now) = (&mut self.processes[process], self.now);
        let answered = process.call.take_if(|(_, at)| *at <= now && !self.is_hung);
        for ask in answered.into_iter().flat_map(|(asks, _)| asks) {
            let bucket = self.buckets.entry(ask.bucket()).or_insert(Bucket::full(ask.rate()));
            bucket.refill(ask.rate(), now);
            let tokens = bucket.take(ask.tokens);
            let grant = Grant { tokens, remaining: bucket.tokens(), wait: bucket.wait_for(1) };
            // Control reads the clock afresh, so it is ahead of a busy shard.
            ask.settle(Some(grant), now + STEP * 8);
        }
        process.waiters.retain_mut(|waiter| {
            let verdict = (waiter.until() <= now).then(|| waiter.resume(now)).flatten();
            verdict.inspect(|verdict| self.counts.add(*verdict)).is_none()
        });
        if process.call.is_none() {
            let asks = process.link().take(100, now);
            self.counts.calls += u32::from(!asks.is_empty());
            process.call = (!asks.is_empty()).then(|| (asks, now + Duration::from_millis(1)));
        }
    }
}

impl Counts {
    fn add(&mut self, verdict: Verdict) {
        self.admitted += u32::from(verdict.is_admitted);
        self.refused += u32::from(!verdict.is_admitted);
        self.fallbacks += u32::from(verdict.is_fallback);
    }
}

#[test]
fn five_a_minute_is_exact_on_any_number_of_shards() {
    for shards in [1, 8, 32] {
        let mut process =
            Process::new(&route("requests = 5, per = '1m', key = 'client_ip'"), shards);
        assert_eq!(process.admitted(1, 100, START), 5);
        assert_eq!(process.admitted(2, 100, START), 5);
        assert_eq!(process.admitted(1, 100, START + SECOND * 11), 0);
        assert_eq!(process.admitted(1, 100, START + SECOND * 12), 1);
        assert_eq!(process.admitted(1, 100, START + SECOND * 3600), 5);
    }
}

#[test]
fn threads_that_race_for_a_key_get_the_limit_between_them() {
    let process = Process::new(&route("requests = 1000, per = '1h'"), 1);
    let race = || {
        let (limit, mut memo) = (process.limits.of(0).unwrap(), Memo::default());
        (0..1000).filter(|_| limit.check(0, &mut memo, START).unwrap().is_admitted).count()
    };
    let admitted = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(race)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(admitted.iter().sum::<usize>(), 1000);
}

#[test]
fn a_fast_limit_holds_however_traffic_falls_on_the_shards() {
    for (shards, busy) in [(1, 1), (8, 8), (32, 32), (32, 1)] {
        let mut process = Process::new(&route("requests = 50000, burst = 1000"), shards);
        let mut rng = StdRng::seed_from_u64(1);
        let admitted = (0..100_000).filter(|n| {
            let now = START + Duration::from_micros(10 * n);
            process.check(rng.random_range(0..busy), 0, now).unwrap().is_admitted
        });
        let admitted = admitted.count();
        assert!((50_000..=51_000).contains(&admitted), "{admitted} on {busy} of {shards} shards");
    }
}

#[test]
fn the_fields_say_what_is_left_and_when_to_return() {
    let described = |limit, tries| {
        let mut process = Process::new(&route(limit), 1);
        process.admitted(0, tries, START);
        let verdict = process.check(0, 0, START + SECOND / 2).unwrap();
        let (mut fields, mut out) = (Fields::default(), Vec::new());
        process.limits.of(0).unwrap().describe(verdict, &mut fields);
        fields.write_lines(&mut out);
        String::from_utf8(out).unwrap().replace("\"shardgate\"", "").replace("\r\n", "|")
    };
    let five = "requests = 5, per = '1m'";
    assert_eq!(described(five, 1), "RateLimit-Policy: ;q=5;w=60|RateLimit: ;r=3;t=12|");
    assert_eq!(
        described(five, 5),
        "Retry-After: 12|RateLimit-Policy: ;q=5;w=60|RateLimit: ;r=0;t=12|"
    );
    assert!(described("requests = 5, per = '100ms'", 0).contains(";q=50;w=1|"));
    assert_eq!(described("requests = 5, advertise = false", 0), "");
}

#[test]
fn a_flood_of_new_keys_does_not_free_an_exhausted_one() {
    let limit = route("requests = 5, per = '1h', key = 'client_ip'");
    let mut process = Process::new(&format!("{limit}\nlimits.rate_limit_keys = 64"), 1);
    assert_eq!(process.admitted(0, 10, START), 5);
    assert!((1..5000).all(|key| process.admitted(key, 1, START) == 1));
    assert_eq!(process.admitted(0, 10, START), 0);
    let table = process.limits.table().unwrap();
    assert_eq!((table.keys(START), table.evictions()), (64, 5000 - 64));
    assert_eq!(table.keys(START + SECOND * 3600), 0);
}

#[test]
fn what_was_spent_survives_a_new_rate_and_a_new_table() {
    let mut old = Process::new(&route("requests = 5, per = '1h'"), 1);
    assert_eq!(old.admitted(0, 3, START), 3);
    let mut raised = Process::following(Some(&old), &route("requests = 7, per = '1h'"), 1);
    assert_eq!(raised.admitted(0, 2, START), 2);
    let resized = route("requests = 7, per = '1h'") + "\nlimits.rate_limit_keys = 100";
    assert_eq!(Process::following(Some(&raised), &resized, 1).admitted(0, 10, START), 2);
}

#[test]
fn an_overrun_fleet_admits_its_limit_with_few_calls() {
    for shards in [1, 8, 32] {
        for (limit, rates) in [(1000, [3500.0, 1250.0, 250.0]), (4000, [19_000.0, 990.0, 10.0])] {
            let mut fleet = Fleet::new(&format!("requests = {limit}"), shards);
            let first = fleet.run(rates, SECOND);
            assert!(first.admitted <= 2 * limit, "the burst and a second's refill: {first:?}");
            let counts = fleet.run(rates, SECOND * 4);
            assert!(counts.admitted.abs_diff(4 * limit) < 4 * limit / 50, "{counts:?}");
            assert!(counts.calls < counts.requests / 40, "{counts:?}");
            assert!(counts.waited < counts.requests / 100, "{counts:?}");
        }
    }
}

#[test]
fn a_busy_key_under_its_limit_neither_waits_nor_is_refused() {
    for (limit, shards) in [("requests = 1000", 8), ("requests = 1000000, per = '1d'", 1)] {
        let mut fleet = Fleet::new(limit, shards);
        let first = fleet.run([500.0, 250.0, 150.0], SECOND);
        assert_eq!(first.refused, 0, "{first:?}");
        let counts = fleet.run([500.0, 250.0, 150.0], SECOND * 5);
        assert_eq!(counts.refused, 0, "{counts:?}");
        assert!(counts.waited < counts.requests / 100, "{counts:?}");
        assert!(counts.calls < counts.requests / 20, "{counts:?}");
    }
}

#[test]
fn five_a_minute_is_exact_across_a_fleet() {
    for rates in [[1.0, 2.0, 1.0], [2000.0, 300.0, 0.0]] {
        let mut fleet = Fleet::new("requests = 5, per = '1m'", 8);
        let counts = fleet.run(rates, SECOND * 11);
        assert_eq!(counts.admitted, 5, "{counts:?}");
        assert!(counts.calls < 12, "{counts:?}");
        assert_eq!(fleet.run(rates, SECOND * 4).admitted, 1);
    }
}

#[test]
fn a_store_that_fails_gives_way_to_the_local_limit_and_back() {
    let mut fleet = Fleet::new("requests = 100", 8);
    let rates = [500.0, 500.0, 0.0];
    fleet.run(rates, SECOND);
    fleet.is_hung = true;
    fleet.run([0.0; 3], SECOND);
    (0..150).for_each(|_| fleet.request(0));
    let hung = fleet.run([0.0; 3], SECOND / 2);
    assert!(fleet.processes[0].waiters.is_empty());
    assert!((100..120).contains(&hung.admitted) && hung.fallbacks > 0, "{hung:?}");

    fleet.processes.iter().for_each(|process| process.link().set_up(false, fleet.now));
    fleet.run(rates, SECOND);
    let down = fleet.run(rates, SECOND);
    assert!(down.admitted.abs_diff(200) < 5 && down.waited == 0, "{down:?}");

    fleet.is_hung = false;
    fleet.processes.iter().for_each(|process| process.link().set_up(true, fleet.now));
    fleet.run(rates, SECOND);
    let back = fleet.run(rates, SECOND * 2);
    assert!(back.admitted.abs_diff(200) < 10 && back.fallbacks == 0, "{back:?}");
}

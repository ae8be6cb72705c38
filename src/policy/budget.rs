//! The budget for retries and hedges.
//!
//! Requests earn tokens, and tokens move between shards but are never copied: each is debited
//! before it is sent and credited when it arrives. So however many shards there are, and whatever
//! happens to their messages, `spent <= ratio x requests + reserve`.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use crate::id::Place;
use crate::time::Time;

/// How a budget earns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    per_request: u64,
    reserve: u64,
    /// What a shard may save up however little traffic it has.
    least_kept: u64,
}

impl Terms {
    pub fn new(ratio: f64, reserve: u32) -> Self {
        let per_request = (ratio * TOKEN as f64) as u64;
        Self { per_request, reserve: u64::from(reserve) * TOKEN, least_kept: TOKEN }
    }

    /// Lets each shard save up `tokens`, for a budget whose spending comes in clumps.
    pub fn saving(self, tokens: u32) -> Self {
        Self { least_kept: u64::from(tokens) * TOKEN, ..self }
    }
}

/// One shard's tokens.
///
/// It keeps what it earned in the last second and passes on the rest: a larger bank would break
/// the ratio just when a storm follows a quiet spell.
#[derive(Debug)]
pub struct Bucket {
    terms: Terms,
    place: Place,
    balance: u64,
    earned: LastSecond,
    recalled: bool,
    stated: Statement,
}

impl Bucket {
    pub fn new(terms: Terms, place: Place) -> Self {
        // Whole tokens only: a fraction buys nothing.
        let dealt =
            (terms.reserve / TOKEN + (place.shards - 1 - place.index) as u64) / place.shards as u64;
        Self {
            terms,
            place,
            balance: dealt * TOKEN,
            earned: LastSecond::default(),
            recalled: false,
            stated: Statement::default(),
        }
    }

    /// The balance carries over, so a reload mints nothing.
    pub fn reconfigure(&mut self, terms: Terms) {
        self.terms = terms;
    }

    /// Called once for each original request that is sent.
    #[inline]
    pub fn earn(&mut self) {
        self.balance += self.terms.per_request;
        self.earned.current += self.terms.per_request;
    }

    pub fn has_token(&self) -> bool {
        self.balance >= TOKEN
    }

    pub fn try_spend(&mut self) -> bool {
        let enough = self.has_token();
        if enough {
            self.balance -= TOKEN;
        }
        enough
    }

    /// `unanswered` requests may yet fail, so what they earned stays, however long ago that was.
    pub fn report(&mut self, unanswered: u32, now: Time) -> Option<Statement> {
        let recent = self.earned.total(now).max(u64::from(unanswered) * self.terms.per_request);
        let floor = (self.terms.reserve / self.place.shards as u64).max(self.terms.least_kept);
        let keep = if mem::take(&mut self.recalled) && recent == 0 { 0 } else { recent.max(floor) };
        let surplus = self.balance.saturating_sub(keep);
        self.balance -= surplus;

        let wanted = if recent == 0 { 0 } else { keep - self.balance };
        let statement = Statement { surplus, balance: self.balance, recent, wanted };
        let is_news = surplus > 0 || statement != self.stated;
        self.stated = statement;
        is_news.then_some(statement)
    }

    pub fn apply(&mut self, transfer: Transfer) {
        self.balance += transfer.grant;
        // The pool counts on it being here, and must hear if it is spent.
        self.stated.balance += transfer.grant;
        self.recalled |= transfer.recall;
    }

    /// Whether time alone will change its report, which it does only at a [`next_step`].
    pub fn is_cooling(&self) -> bool {
        self.stated.recent > 0
    }
}

/// What a [`Bucket`] tells the [`Pool`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    /// Tokens handed over.
    surplus: u64,
    balance: u64,
    recent: u64,
    wanted: u64,
}

/// What the [`Pool`] tells a [`Bucket`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    grant: u64,
    /// Asks an idle shard for its tokens.
    recall: bool,
}

/// Passes the tokens that one shard can spare to another that is short.
#[derive(Debug)]
pub struct Pool {
    terms: Terms,
    balance: u64,
    /// By shard, leaving out those with neither traffic nor tokens.
    accounts: BTreeMap<usize, Statement>,
    due: BTreeMap<usize, Transfer>,
}

impl Pool {
    pub fn new(terms: Terms, shards: usize) -> Self {
        let mut pool = Self { terms, balance: 0, accounts: BTreeMap::new(), due: BTreeMap::new() };
        for index in 0..shards {
            let balance = Bucket::new(terms, Place { index, shards }).balance;
            pool.absorb(index, Statement { balance, ..Statement::default() });
        }
        pool
    }

    pub fn reconfigure(&mut self, terms: Terms) {
        self.terms = terms;
    }

    pub fn absorb(&mut self, shard: usize, statement: Statement) {
        self.balance += statement.surplus;
        if statement.recent > 0 || statement.balance > 0 {
            self.accounts.insert(shard, statement);
        } else {
            self.accounts.remove(&shard);
        }
    }

    pub fn tick(&mut self) {
        let (mut recent, mut banked, mut unmet) = (0, 0, false);
        for stated in self.accounts.values() {
            (recent, banked) = (recent + stated.recent, banked + stated.balance);
            unmet |= stated.wanted > 0 && stated.balance < TOKEN;
        }
        if self.balance > 0 {
            unmet = self.grant();
        }
        let most = recent.max(self.terms.reserve).max(self.terms.least_kept);
        self.balance = self.balance.min(most.saturating_sub(banked));
        if unmet {
            for (shard, _) in self.accounts.extract_if(.., |_, stated| stated.recent == 0) {
                self.due.entry(shard).or_default().recall = true;
            }
        }
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.due.keys().copied()
    }

    pub fn transfer(&mut self, shard: usize) -> Option<Transfer> {
        self.due.remove(&shard)
    }

    /// Serves first those who need least to have a whole token. Says whether any still has none.
    fn grant(&mut self) -> bool {
        let is_short = |(_, stated): &(_, &mut Statement)| {
            stated.wanted > 0 && stated.balance < stated.wanted.max(TOKEN)
        };
        let mut short = Vec::with_capacity(self.accounts.len());
        short.extend(self.accounts.iter_mut().filter(is_short));
        short.sort_by_key(|(_, stated)| TOKEN.wrapping_sub(stated.balance + 1));
        let mut unmet = false;
        for whole_want in [false, true] {
            for (shard, stated) in &mut short {
                let wanted =
                    if whole_want { stated.wanted } else { TOKEN.saturating_sub(stated.balance) };
                let grant = wanted.min(self.balance);
                if grant > 0 {
                    self.balance -= grant;
                    self.due.entry(**shard).or_default().grant += grant;
                    stated.balance += grant;
                    stated.wanted = stated.wanted.saturating_sub(grant);
                }
                unmet |= stated.balance < TOKEN;
            }
        }
        unmet
    }
}

/// When earnings next grow too old to count.
pub fn next_step(now: Time) -> Time {
    now.next_multiple_of(Duration::from_nanos(STEP_NANOS))
}

/// A sum over the last second, in a few steps.
#[derive(Debug, Default)]
struct LastSecond {
    current: u64,
    steps: [u64; STEPS],
    step: u64,
}

impl LastSecond {
    fn total(&mut self, now: Time) -> u64 {
        let step = now.as_nanos() / STEP_NANOS;
        for passed in (self.step + 1..=step).take(STEPS) {
            self.steps[passed as usize % STEPS] = 0;
        }
        self.step = step;
        self.steps[step as usize % STEPS] += mem::take(&mut self.current);
        self.steps.iter().sum()
    }
}

/// Balances are whole millionths, so that no rounding mints anything.
const TOKEN: u64 = 1_000_000;
const STEPS: usize = 5;
const STEP_NANOS: u64 = Duration::from_secs(1).as_nanos() as u64 / STEPS as u64;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::policy::TICK;

    struct Process {
        buckets: Vec<Bucket>,
        pool: Pool,
        now: Time,
    }

    impl Process {
        fn new(ratio: f64, shards: usize) -> Self {
            let terms = Terms::new(ratio, 10);
            let buckets = (0..shards).map(|index| Bucket::new(terms, Place { index, shards }));
            Self { buckets: buckets.collect(), pool: Pool::new(terms, shards), now: Time::ZERO }
        }

        fn exchange(&mut self) {
            self.now += TICK;
            for (shard, bucket) in self.buckets.iter_mut().enumerate() {
                bucket
                    .report(0, self.now)
                    .into_iter()
                    .for_each(|sent| self.pool.absorb(shard, sent));
            }
            self.pool.tick();
            for (shard, bucket) in self.buckets.iter_mut().enumerate() {
                self.pool.transfer(shard).into_iter().for_each(|sent| bucket.apply(sent));
            }
        }

        fn spend_all(&mut self, shard: usize) -> usize {
            std::iter::from_fn(|| self.buckets[shard].try_spend().then_some(())).count()
        }
    }

    #[test]
    fn one_busy_shard_can_spend_the_whole_reserve() {
        let mut process = Process::new(0.1, 8);
        process.buckets[3].earn();
        let mut spent = 0;
        for _ in 0..20 {
            spent += process.spend_all(3);
            process.exchange();
        }
        assert_eq!(spent, 10);
    }

    #[test]
    fn a_quiet_minute_banks_only_its_last_second() {
        let mut process = Process::new(0.1, 4);
        for _ in 0..3000 {
            (0..20).for_each(|request| process.buckets[request % 4].earn());
            process.exchange();
        }
        let mut spent = 0;
        for _ in 0..10 {
            spent += (0..4).map(|shard| process.spend_all(shard)).sum::<usize>();
            process.exchange();
        }
        assert!((75..=100).contains(&spent), "{spent}");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(4),
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_bound_holds_whatever_happens_to_messages(
            percent in 0..=100usize,
            shards in 1..=64usize,
            steps in prop::collection::vec((0..9u8, any::<usize>(), 0..40usize), 0..1500),
        ) {
            let mut process = Process::new(percent as f64 / 100.0, shards);
            let (mut up, mut down) = (Vec::new(), Vec::new());
            let (mut requests, mut spent) = (0, 0);
            for (action, choice, amount) in steps {
                let shard = choice % shards;
                let bucket = &mut process.buckets[shard];
                match action {
                    0 => {
                        (0..amount).for_each(|_| bucket.earn());
                        requests += amount;
                    }
                    1 => spent += process.spend_all(shard),
                    2 => up.extend(bucket.report(amount as u32 / 8, process.now).map(|sent| (shard, sent))),
                    3 => down.extend(process.pool.transfer(shard).map(|sent| (shard, sent))),
                    // Messages arrive late and in any order, and some never do.
                    4 if !up.is_empty() => {
                        let (shard, statement) = up.swap_remove(choice % up.len());
                        process.pool.absorb(shard, statement);
                        process.pool.tick();
                    }
                    5 if !down.is_empty() => {
                        let (shard, transfer) = down.swap_remove(choice % down.len());
                        process.buckets[shard].apply(transfer);
                    }
                    6 => process.now += TICK * amount as u32,
                    7 => bucket.reconfigure(Terms::new(percent as f64 / 100.0, 10)),
                    _ => process.exchange(),
                }
                prop_assert!(100 * spent <= percent * requests + 1000);
            }
        }
    }
}

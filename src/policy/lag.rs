//! Shedding when the shard itself cannot keep up.
//!
//! Refusing a request costs a shard half as much as relaying it, so this pays only when it makes
//! room for something more important. A core that is merely full sheds nothing.

use std::time::Duration;

use crate::http::Criticality;
use crate::time::Time;

/// Follows the event loop's delay: down at once, and up slowly, so that one stall is not overload.
#[derive(Debug, Default)]
pub struct LagGuard {
    sustained: Duration,
    stamp: Time,
    /// Until when each criticality counts as present.
    present_until: [Time; 4],
}

impl LagGuard {
    /// `top` is the highest criticality that any route of the process is configured with.
    #[inline]
    pub fn admits(
        &mut self,
        level: Criticality,
        top: Criticality,
        lag: Duration,
        now: Time,
    ) -> bool {
        if lag < NEGLIGIBLE {
            self.sustained = Duration::ZERO;
            return true;
        }
        self.admits_behind(level, top, lag, now)
    }

    #[cold]
    fn admits_behind(
        &mut self,
        level: Criticality,
        top: Criticality,
        lag: Duration,
        now: Time,
    ) -> bool {
        let rise = ((now - self.stamp) / 2).min(LARGEST_RISE);
        self.sustained = lag.min(self.sustained + rise);
        self.stamp = now;
        self.present_until[level as usize] = now + lag + Duration::from_secs(1);

        let above = &self.present_until[..level as usize];
        let outranked = top < level || above.iter().any(|&until| now < until);
        let bearable = match level {
            Criticality::Critical => return true,
            _ if !outranked => HOPELESS,
            Criticality::High => Duration::from_millis(800),
            Criticality::Normal => Duration::from_millis(400),
            Criticality::Low => Duration::from_millis(100),
        };
        self.sustained <= bearable
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub gross: Duration,
    /// The part that the backend is answerable for. Where the lag varies, it can be far too little.
    pub net: Duration,
}

impl Latency {
    /// The shard's own delay is in it twice: before the request left, and before the response was
    /// seen.
    #[inline]
    pub fn new(gross: Duration, lag: Duration) -> Self {
        let own = if lag < MEASURABLE { Duration::ZERO } else { lag.saturating_mul(2) };
        Self { gross, net: gross.saturating_sub(own) }
    }
}

const MEASURABLE: Duration = Duration::from_millis(1);
const NEGLIGIBLE: Duration = Duration::from_millis(10);
const LARGEST_RISE: Duration = Duration::from_millis(50);
const HOPELESS: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use Criticality::{Critical, High, Low, Normal};

    use super::*;

    /// Which of `levels` are admitted after `turns` turns of the loop that take `millis` each.
    fn admitted(levels: &[Criticality], millis: u64, turns: u32) -> Vec<Criticality> {
        let (mut guard, lag) = (LagGuard::default(), Duration::from_millis(millis));
        let mut turn = |turn| {
            let admits = |&level: &_| guard.admits(level, Normal, lag, Time::ZERO + lag * turn);
            levels.iter().copied().filter(admits).collect()
        };
        (1..=turns).fold(Vec::new(), |_, number| turn(number))
    }

    #[test]
    fn sheds_the_least_important_first() {
        assert_eq!(admitted(&Criticality::ALL, 80, 100), Criticality::ALL);
        assert_eq!(admitted(&Criticality::ALL, 200, 100), [Critical, High, Normal]);
        assert_eq!(admitted(&Criticality::ALL, 500, 100), [Critical, High]);
        assert_eq!(admitted(&Criticality::ALL, 5000, 100), [Critical]);
    }

    #[test]
    fn a_full_core_or_a_single_stall_sheds_nothing() {
        assert_eq!(admitted(&[Normal], 1000, 100), [Normal]);
        assert_eq!(admitted(&[Critical, Low], 30_000, 1), [Critical, Low]);
    }
}

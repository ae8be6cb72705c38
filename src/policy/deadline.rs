//! Whether an attempt can still finish in time.

use std::time::Duration;

use crate::time::Time;

/// The fastest of a route's recent responses on one shard.
///
/// It is forgotten when no response confirms it, so refusing cannot keep itself going.
#[derive(Debug, Default)]
pub struct Fastest {
    current: Window,
    previous: Window,
}

impl Fastest {
    #[inline]
    pub fn record(&mut self, latency: Duration, now: Time) {
        if now >= self.current.ends {
            let fresh = Window { ends: now + WINDOW, responses: 0, fastest: latency };
            self.previous = std::mem::replace(&mut self.current, fresh);
        }
        self.current.responses += 1;
        self.current.fastest = self.current.fastest.min(latency);
    }

    /// Whether an attempt that begins at `start` has a chance of a response by `deadline`.
    #[inline]
    pub fn can_finish(&self, start: Time, deadline: Time) -> bool {
        let left = deadline - start;
        !left.is_zero() && (left >= self.current.fastest || left >= self.known(start))
    }

    #[cold]
    fn known(&self, now: Time) -> Duration {
        let windows = [&self.current, &self.previous];
        let recent = windows.into_iter().filter(|it| it.responses > 0 && now < it.ends + WINDOW);
        if recent.clone().map(|window| window.responses).sum::<u64>() < ENOUGH_RESPONSES {
            return Duration::ZERO;
        }
        recent.map(|window| window.fastest).min().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
struct Window {
    ends: Time,
    responses: u64,
    fastest: Duration,
}

const WINDOW: Duration = Duration::from_secs(5);
const ENOUGH_RESPONSES: u64 = 16;

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn refuses_only_on_enough_recent_evidence() {
        let (mut fastest, now) = (Fastest::default(), Time::ZERO);
        assert!(!fastest.can_finish(now, now));
        (0..15).for_each(|extra| fastest.record(ms(100 + extra), now));
        assert!(fastest.can_finish(now, now + ms(1)));

        fastest.record(ms(900), now);
        assert!(!fastest.can_finish(now, now + ms(99)));
        assert!(fastest.can_finish(now, now + ms(100)));

        let later = now + 2 * WINDOW;
        assert!(fastest.can_finish(later, later + ms(1)));
    }
}

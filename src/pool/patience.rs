//! How long a backend keeps an idle connection. Retiring ours sooner means that no request is
//! written to a connection just as the backend closes it.

use std::time::Duration;

use crate::time::Time;

/// Learned from the closes that we have seen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Patience {
    observed: Option<(Duration, Time)>,
}

impl Patience {
    /// The backend closed a connection at `at`, after it had been idle for `idle`.
    pub(super) fn observe(&mut self, idle: Duration, at: Time) {
        if idle < SHORTEST_TIMEOUT {
            return;
        }
        // A restart closes connections of every age at once; only the oldest bounds the timeout.
        let together = self.observed.filter(|&(_, earlier)| at - earlier < TOGETHER);
        self.observed = Some((together.map_or(idle, |(other, _)| other.max(idle)), at));
    }

    /// How long a connection may be idle and still be used.
    #[inline]
    pub(super) fn safe_idle(&self, now: Time) -> Duration {
        match self.observed {
            Some((idle, at)) if now < at + MEMORY => with_margin(idle),
            _ => Duration::MAX,
        }
    }
}

/// Leaves time for the request to arrive, and for the backend's timer to be coarse.
#[inline]
pub(super) fn with_margin(timeout: Duration) -> Duration {
    timeout - (timeout / 3).min(MAX_MARGIN)
}

const MAX_MARGIN: Duration = Duration::from_secs(1);
/// A quicker close is not an idle timeout.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);
const TOGETHER: Duration = Duration::from_millis(50);
/// Once we close first we see no more closes, so a wrong lesson has to expire.
const MEMORY: Duration = Duration::from_secs(300);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_of_a_batch_of_closes_counts_until_it_is_forgotten() {
        let at = Time::ZERO + Duration::from_secs(100);
        let mut patience = Patience::default();
        patience.observe(Duration::from_millis(1), at);
        assert_eq!(patience.safe_idle(at), Duration::MAX);
        for seconds in [2, 5, 3] {
            patience.observe(Duration::from_secs(seconds), at);
        }
        assert_eq!(patience.safe_idle(at), Duration::from_secs(4));
        assert_eq!(patience.safe_idle(at + MEMORY), Duration::MAX);
    }
}

//! How long to wait before a retry.

use std::time::Duration;

use rand::{Rng, RngExt};

use crate::config::Retry;

/// The wait before the retry that follows `earlier` others. It is random, so that requests which
/// failed together do not return together. `None` if the backend asked for too long a wait.
pub fn backoff(
    settings: &Retry,
    earlier: u32,
    retry_after: Option<Duration>,
    rng: &mut impl Rng,
) -> Option<Duration> {
    let longest = settings.max_backoff.get();
    let asked = retry_after.unwrap_or_default();
    let ceiling = settings.backoff.get().saturating_mul(2u32.saturating_pow(earlier)).min(longest);
    (asked <= longest).then(|| asked + ceiling.mul_f64(rng.random()))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;

    fn range(earlier: u32, retry_after: Option<Duration>) -> (u128, u128) {
        let mut rng = SmallRng::seed_from_u64(1);
        let waits: Vec<_> = (0..20_000)
            .map(|_| backoff(&Retry::default(), earlier, retry_after, &mut rng).unwrap())
            .map(|wait| wait.as_millis())
            .collect();
        (*waits.iter().min().unwrap(), *waits.iter().max().unwrap())
    }

    #[test]
    fn doubles_up_to_the_cap_with_full_jitter() {
        assert_eq!(range(0, None), (0, 24));
        assert_eq!(range(1, None), (0, 49));
        assert_eq!(range(200, None), (0, 1999));
    }

    #[test]
    fn never_returns_sooner_than_the_backend_asked() {
        assert_eq!(range(0, Some(Duration::from_secs(1))), (1000, 1024));
        let mut rng = SmallRng::seed_from_u64(1);
        assert_eq!(backoff(&Retry::default(), 0, Some(Duration::from_secs(3)), &mut rng), None);
    }
}

//! Monotonic time as a plain number, so that the core can be handed any clock.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A moment on the machine's monotonic clock, or on a simulated one. Arithmetic saturates.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    /// The deadline of a wait that has none.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The first moment after this one that is a whole number of `period`s.
    pub fn next_multiple_of(self, period: Duration) -> Self {
        Self::from_nanos((self.as_nanos() + 1).next_multiple_of(period.as_nanos() as u64))
    }

    /// The deadline `timeout` from this moment; a timeout that is off never comes.
    #[inline]
    pub fn after(self, timeout: Option<Duration>) -> Self {
        timeout.map_or(Self::NEVER, |timeout| self + timeout)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl AddAssign<Duration> for Time {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates() {
        let early = Time::from_nanos(5);
        assert_eq!(early + Duration::MAX, Time::NEVER);
        assert_eq!(early - Duration::from_secs(1), Time::ZERO);
        assert_eq!(early - Time::NEVER, Duration::ZERO);
        assert_eq!(early.after(None), Time::NEVER);
    }
}

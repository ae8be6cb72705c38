//! The highest value of a sliding window of time.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Time;

/// Holds only the values that can still become the highest: one entry per distinct value at most.
#[derive(Debug, Default)]
pub(super) struct Peak<T>(VecDeque<(Time, T)>);

impl<T: Copy + Ord> Peak<T> {
    /// Adds a value, and returns the highest of those younger than `window`, this one included.
    pub(super) fn record(&mut self, value: T, window: Duration, now: Time) -> T {
        while self.0.pop_front_if(|(at, _)| now - *at >= window).is_some() {}
        while self.0.pop_back_if(|(_, older)| *older <= value).is_some() {}
        self.0.push_back((now, value));
        self.0[0].1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_plain_search(values in prop::collection::vec(0..9u32, 1..60), span in 1..9usize) {
            let (mut peak, window) = (Peak::default(), Duration::from_secs(span as u64));
            for (second, &value) in values.iter().enumerate() {
                let now = Time::ZERO + Duration::from_secs(second as u64);
                let expected = values[..=second].iter().rev().take(span).max().copied();
                prop_assert_eq!(Some(peak.record(value, window, now)), expected);
            }
        }
    }
}

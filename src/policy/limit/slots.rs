//! The requests that count against the limit, by age.

use std::collections::VecDeque;

use crate::time::Time;

/// Requests are counted in cohorts of one tick, so taking and freeing a slot is an addition.
#[derive(Debug, Default)]
pub struct Slots {
    held: u32,
    current: u32,
    /// The number of the current cohort.
    number: u32,
    /// When each earlier cohort was closed, and how many are left of it. Newest first.
    earlier: VecDeque<(Time, u32)>,
}

impl Slots {
    #[inline]
    pub fn take(&mut self) -> Cohort {
        self.held += 1;
        self.current += 1;
        Cohort(self.number)
    }

    #[inline]
    pub fn free(&mut self, cohort: Cohort) {
        let count = match self.number.wrapping_sub(cohort.0) {
            0 => &mut self.current,
            age => match self.earlier.get_mut(age as usize - 1) {
                Some((_, count)) => count,
                None => return,
            },
        };
        *count -= 1;
        self.held -= 1;
    }

    #[inline]
    pub fn held(&self) -> u32 {
        self.held
    }

    pub fn close_cohort(&mut self, now: Time) {
        if self.current > 0 {
            self.earlier.push_front((now, std::mem::take(&mut self.current)));
            self.number = self.number.wrapping_add(1);
        }
    }

    /// Stops counting the requests sent before `cutoff`.
    pub fn park(&mut self, cutoff: Time) {
        while let Some((_, count)) =
            self.earlier.pop_back_if(|(closed, count)| *count == 0 || *closed < cutoff)
        {
            self.held -= count;
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cohort(u32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parked_request_is_not_freed_twice() {
        let mut slots = Slots::default();
        let poll = slots.take();
        slots.close_cohort(Time::from_nanos(1));
        let recent = slots.take();
        slots.close_cohort(Time::from_nanos(3));
        slots.take();

        slots.park(Time::from_nanos(2));
        assert_eq!(slots.held(), 2);
        slots.free(poll);
        assert_eq!(slots.held(), 2);
        slots.free(recent);
        assert_eq!(slots.held(), 1);
    }
}

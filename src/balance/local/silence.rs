//! Requests still unanswered are the first sign that a backend has turned slow.

use super::slot::DOUBT;
use crate::health::Pace;
use crate::time::Time;

/// The requests sent to one backend since the last that it answered promptly. Only the first
/// and last times are kept; those between are taken to be evenly spaced.
#[derive(Debug, Default)]
pub(super) struct Silence {
    count: u32,
    reported: u32,
    first: Time,
    last: Time,
}

impl Silence {
    #[inline]
    pub fn sent(&mut self, now: Time) {
        if self.count == 0 {
            self.first = now;
        }
        self.count = self.count.saturating_add(1);
        self.last = now;
    }

    /// A prompt answer clears the backend of everything sent before that request.
    #[inline]
    pub fn answered(&mut self, sent: Time) {
        if self.count > 0 && sent >= self.first {
            let count = u32::from(sent < self.last && self.count > 1);
            *self = Self { count, reported: 0, first: self.last, last: self.last };
        }
    }

    /// A request that ended early without an answer says nothing either way.
    pub fn withdrawn(&mut self, sent: Time) {
        if self.count > self.reported && sent >= self.first {
            self.count -= 1;
            if sent == self.first {
                self.first = self.last;
            }
        }
    }

    #[inline]
    pub fn is_alarming(&self, pace: Pace, now: Time) -> bool {
        // A shard acts on one request less than the whole process does.
        let overdue = self.overdue(pace, now);
        overdue > 0 && overdue + 1 >= pace.patience && now < self.last + pace.late_after + DOUBT
    }

    pub fn is_pending(&self, pace: Pace) -> bool {
        pace.is_known() && self.count > self.reported
    }

    /// How many became overdue since the last call, and about when the newest of them was sent.
    pub fn take_overdue(&mut self, pace: Pace, now: Time) -> Option<(u32, Time)> {
        let overdue = self.overdue(pace, now);
        let newly = overdue.checked_sub(self.reported).filter(|&newly| newly > 0)?;
        self.reported = overdue;
        Some((newly, if overdue == self.count { self.last } else { self.first }))
    }

    #[inline]
    fn overdue(&self, pace: Pace, now: Time) -> u32 {
        if self.count == 0 {
            return 0;
        }
        let due = now - pace.late_after;
        if due <= self.first {
            return 0;
        }
        if due > self.last {
            return self.count;
        }
        let elapsed = (due - self.first).div_duration_f32(self.last - self.first);
        1 + (elapsed * (self.count - 1) as f32) as u32
    }
}

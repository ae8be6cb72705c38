//! One budget for all frames that make work and serve no request.

use std::time::Duration;

use super::Violation;
use crate::time::Time;

/// Refilled slowly by time, and by every useful frame that we send, so that a busy peer may ping,
/// cancel and adjust windows in proportion to its real traffic.
pub struct FloodBudget {
    credit: u32,
    refilled_at: Time,
}

#[derive(Clone, Copy, Debug)]
pub enum Waste {
    /// A ping, settings, a priority, or a frame that is empty, tiny, unknown or for no stream.
    Frame = 1,
    /// A stream that was refused, malformed, or cancelled as soon as it was opened.
    Stream = 4,
}

impl FloodBudget {
    pub fn new(now: Time) -> Self {
        Self { credit: BURST, refilled_at: now }
    }

    pub fn spend(&mut self, waste: Waste, now: Time) -> Result<(), Violation> {
        let intervals = (now - self.refilled_at).as_nanos() / REFILL_INTERVAL.as_nanos();
        if intervals > 0 {
            self.add(intervals.min(BURST.into()) as u32);
            self.refilled_at = now;
        }
        self.credit = self.credit.checked_sub(waste as u32).ok_or(match waste {
            Waste::Frame => Violation::excess("too many frames that carry nothing"),
            Waste::Stream => Violation::excess("too many streams reset"),
        })?;
        Ok(())
    }

    #[inline]
    pub fn earn(&mut self) {
        self.add(EARNED_PER_FRAME);
    }

    #[inline]
    fn add(&mut self, credit: u32) {
        self.credit = (self.credit + credit).min(BURST);
    }
}

const BURST: u32 = 4000;
const REFILL_INTERVAL: Duration = Duration::from_micros(2500);
const EARNED_PER_FRAME: u32 = 4;

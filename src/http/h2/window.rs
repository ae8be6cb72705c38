//! Flow control (RFC 9113 §5.2 and §6.9).
//!
//! Only stream windows push back. The connection's credit is returned on receipt, so a stalled
//! stream takes nothing from the others. Memory is bounded by each stream's first window, plus one
//! reserve per connection from which busy streams borrow a larger one.

use std::time::Duration;

use crate::time::Time;

/// What we may send. A change of settings can make it negative.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendWindow(i64);

impl SendWindow {
    pub fn new(size: u32) -> Self {
        Self(size.into())
    }

    #[inline]
    pub fn available(self) -> usize {
        self.0.max(0) as usize
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.0 -= bytes as i64;
    }

    /// False if the window overflows.
    #[must_use]
    pub fn adjust(&mut self, change: i64) -> bool {
        self.0 += change;
        self.0 <= MAX_WINDOW.into()
    }
}

/// What the peer may send on one stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveWindow {
    size: u32,
    /// The part of `size` that the peer has not used.
    credit: u32,
    /// The part of `size` that came from the reserve.
    borrowed: u32,
    refilled_at: Time,
    /// The reader has found no data since the last refill.
    pub was_starved: bool,
    pub is_frugal: bool,
}

impl ReceiveWindow {
    #[inline]
    pub fn new(size: u32, now: Time) -> Self {
        Self {
            size,
            credit: size,
            borrowed: 0,
            refilled_at: now,
            was_starved: false,
            is_frugal: false,
        }
    }

    #[inline]
    pub fn credit(&self) -> usize {
        self.credit as usize
    }

    /// False if the peer has overrun the window.
    #[inline]
    #[must_use]
    pub fn spend(&mut self, bytes: u32) -> bool {
        self.credit.checked_sub(bytes).map(|left| self.credit = left).is_some()
    }

    /// The increment to send, now that no data is held. A window that is used up quickly, and
    /// keeps its reader waiting, doubles. One that is used slowly gives back what it borrowed.
    #[inline]
    pub fn refill(&mut self, reserve: &mut Reserve, now: Time) -> Option<u32> {
        if self.credit > self.size / 2 {
            return None;
        }
        let was_starved = std::mem::take(&mut self.was_starved);
        if was_starved && now - self.refilled_at < QUICK && !self.is_frugal {
            let more = self.size.min(LARGEST_WINDOW.saturating_sub(self.size)).min(reserve.0);
            reserve.0 -= more;
            self.borrowed += more;
            self.size += more;
        } else if self.is_frugal || now - self.refilled_at >= QUICK {
            let less = self.borrowed.min(self.size / 3);
            reserve.0 += less;
            self.borrowed -= less;
            self.size -= less;
        }
        self.refilled_at = now;
        Some(self.size - std::mem::replace(&mut self.credit, self.size))
    }

    #[inline]
    pub fn close(&mut self, reserve: &mut Reserve) {
        reserve.0 += std::mem::take(&mut self.borrowed);
    }
}

/// The bytes of window that a connection's streams may still borrow.
pub struct Reserve(u32);

impl Default for Reserve {
    fn default() -> Self {
        Self(RESERVE)
    }
}

/// Every window's size until the receiver says otherwise.
pub const DEFAULT_WINDOW: u32 = 65_535;
pub const MAX_WINDOW: u32 = 0x7fff_ffff;
pub const CONNECTION_WINDOW: u32 = 1 << 30;
pub const LARGEST_WINDOW: u32 = 4 << 20;
pub const RESERVE: u32 = 8 << 20;
/// Longer than a round trip across the world.
const QUICK: Duration = Duration::from_millis(500);

#[cfg(test)]
mod tests {
    use super::*;

    fn use_up(window: &mut ReceiveWindow, reserve: &mut Reserve, now: Time) {
        assert!(window.spend(window.credit));
        assert!(!window.spend(1));
        window.was_starved = true;
        assert_eq!(window.refill(reserve, now), Some(window.size));
    }

    #[test]
    fn busy_windows_grow_within_the_reserve_and_quiet_ones_shrink() {
        let (mut reserve, mut now) = (Reserve::default(), Time::ZERO);
        let mut windows = [ReceiveWindow::new(DEFAULT_WINDOW, now); 4];
        for window in &mut windows {
            (0..10).for_each(|_| use_up(window, &mut reserve, now));
        }
        assert_eq!(windows[0].size, LARGEST_WINDOW);
        assert_eq!(windows.iter().map(|it| it.size).sum::<u32>(), RESERVE + 4 * DEFAULT_WINDOW);

        for _ in 0..20 {
            now += Duration::from_secs(1);
            use_up(&mut windows[0], &mut reserve, now);
        }
        assert_eq!(windows[0].size, DEFAULT_WINDOW);
        windows.iter_mut().for_each(|window| window.close(&mut reserve));
        assert_eq!(reserve.0, RESERVE);
    }
}

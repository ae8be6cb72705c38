//! Requests that wait on a shard, by criticality.

use std::collections::VecDeque;

use crate::http::Criticality;

/// Holds the tokens by which waiting requests are woken. The bulkhead bounds its length.
#[derive(Debug, Default)]
pub struct WaitQueue {
    /// Each in order of arrival, and so of serial number.
    levels: [VecDeque<Waiter>; 4],
    len: u32,
    serial: u64,
}

impl WaitQueue {
    pub fn push(&mut self, criticality: Criticality, token: u32) -> Ticket {
        self.serial += 1;
        self.len += 1;
        self.levels[criticality as usize].push_back(Waiter { serial: self.serial, token });
        Ticket(self.serial << 2 | criticality as u64)
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.position(ticket).is_some()
    }

    /// Says whether it was still waiting.
    pub fn remove(&mut self, ticket: Ticket) -> bool {
        let Some(position) = self.position(ticket) else { return false };
        self.levels[ticket.level()].remove(position);
        self.len -= 1;
        true
    }

    /// Takes one of the most important: the newest if `newest_first` says so, else the oldest.
    pub fn pop(&mut self, newest_first: impl Fn(Criticality) -> bool) -> Option<u32> {
        let waiter = Criticality::ALL.into_iter().find_map(|criticality| {
            let level = &mut self.levels[criticality as usize];
            if newest_first(criticality) { level.pop_back() } else { level.pop_front() }
        })?;
        self.len -= 1;
        Some(waiter.token)
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        self.levels.iter().flatten().map(|waiter| waiter.token)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn len_by_criticality(&self) -> [u32; 4] {
        self.levels.each_ref().map(|level| level.len() as u32)
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        let level = &self.levels[ticket.level()];
        level.binary_search_by_key(&(ticket.0 >> 2), |waiter| waiter.serial).ok()
    }
}

/// A place in a [`WaitQueue`]: a serial number, and the criticality in the two lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    fn level(self) -> usize {
        (self.0 & 3) as usize
    }
}

#[derive(Debug)]
struct Waiter {
    serial: u64,
    token: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serves_by_criticality_then_in_the_order_asked_for() {
        let mut queue = WaitQueue::default();
        queue.push(Criticality::Low, 1);
        let leaves = queue.push(Criticality::Low, 2);
        queue.push(Criticality::Low, 3);
        let served = queue.push(Criticality::Critical, 4);
        queue.push(Criticality::Critical, 5);
        assert!(queue.remove(leaves));

        let order: Vec<_> =
            std::iter::from_fn(|| queue.pop(|level| level == Criticality::Low)).collect();
        assert_eq!(order, [4, 5, 3, 1]);
        assert!(queue.is_empty() && !queue.remove(served));
    }
}

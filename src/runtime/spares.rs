//! A free list that knows how much of itself goes unused.

/// Things kept for reuse. The newest is taken first, so a burst's leftovers sink to the bottom.
pub struct Spares<T> {
    items: Vec<T>,
    /// How many, from the bottom, have not been taken since the last [`trim`](Self::trim).
    untouched: usize,
}

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self { items: Vec::new(), untouched: 0 }
    }

    #[inline]
    pub fn take(&mut self) -> Option<T> {
        let item = self.items.pop();
        self.untouched = self.untouched.min(self.items.len());
        item
    }

    /// Drops it if there are `most` already.
    #[inline]
    pub fn give(&mut self, item: T, most: usize) {
        if self.items.len() < most {
            self.items.push(item);
        }
    }

    /// Passes on those that nobody has needed since the last call.
    pub fn trim(&mut self, release: impl FnMut(T)) {
        self.items.drain(..self.untouched).for_each(release);
        self.untouched = self.items.len();
        if self.items.is_empty() {
            self.items = Vec::new();
        }
    }
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_not_needed_for_a_whole_period_is_released() {
        let (mut spares, mut released) = (Spares::new(), Vec::new());
        (0..9).for_each(|item| spares.give(item, 4));
        spares.trim(|item| released.push(item));
        assert!(released.is_empty());

        let item = spares.take().unwrap();
        spares.give(item, 4);
        spares.trim(|item| released.push(item));
        assert_eq!(released, [0, 1, 2]);

        spares.trim(|item| released.push(item));
        assert_eq!(released, [0, 1, 2, 3]);
    }
}

//! All that is slow or rare: start-up, reloads, signals and merging.

pub mod merge;

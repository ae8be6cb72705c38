//! One core's share of the work.

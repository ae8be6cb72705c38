//! Rules for overload and failure.

pub mod rate_limit;

//! Which backends may get traffic.

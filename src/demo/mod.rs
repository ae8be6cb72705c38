//! The real balancer over built-in backends and load.

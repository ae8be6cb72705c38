//! Sources of backend addresses.

pub mod kubernetes;

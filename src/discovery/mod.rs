//! Sources of backend addresses.

//! A shard's connections to backends.

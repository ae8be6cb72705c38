//! A cluster's decisions about each request, on a shard and merged.

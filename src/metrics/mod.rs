//! What shards count, and its merged form.

//! The executor, ring, timers, buffers, sockets and mailbox of a shard.

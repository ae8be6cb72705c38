//! Seeded simulations: the real `cluster` code on up to 64 shards and several balancers, with
//! modelled backends, clients and message delay. `world` has an example.
//!
//! A failure prints its seed. `SIM_SEED=n` runs every test with other seeds, `SIM_RUNS=n` with
//! that many of them, `SIM_SHARDS=n` with that many shards, and `--nocapture` shows the figures.

// Public, so that a part of the model is not dead code while no test uses it.
pub mod world;

mod balancing;
mod breaker;
mod bulkhead;
mod healthy;
mod hedging;
mod overload;
mod retries;

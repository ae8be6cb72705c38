//! A thread-per-core io_uring load balancer. `docs/architecture.md` describes the tiers:
//! imports point from the top of this list towards its end, never back.

// Entry
pub mod cli;
pub mod demo;

// Control
pub mod admin;
pub mod control;
pub mod discovery;
pub mod scaling;

// Shard
pub mod conn;
pub mod pool;
pub mod probe;
pub mod proxy;
pub mod shard;

// Runtime
#[allow(unsafe_code)]
pub mod runtime;

// Core: no socket, clock, thread or global
pub mod autoscale;
pub mod balance;
pub mod cluster;
pub mod config;
pub mod event;
pub mod health;
pub mod http;
pub mod id;
pub mod metrics;
pub mod policy;
pub mod route;
pub mod time;

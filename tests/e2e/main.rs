//! End-to-end tests: the real binary, over real sockets. They are one test binary because each
//! further one costs a link. `support` has the fixtures and an example.

// Public, so that a fixture is not dead code while the tests that use it are being changed.
pub mod support;

mod autoscale;
mod balancing;
mod config;
mod deploy;
mod discovery;
mod display;
mod fixtures;
mod health;
mod http1;
mod http2;
mod operations;
mod overload;
mod rate_limits;
mod routing;
mod tls;
mod tunnel;

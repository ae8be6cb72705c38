//! Frees the memory that a burst has left behind.

use std::time::Duration;

use crate::proxy::ShardContext;
use crate::runtime::{self, now, sleep_until};

pub(super) async fn run(context: &'static ShardContext) {
    loop {
        sleep_until(now() + PERIOD).await;
        context.trim_spares();
        runtime::trim_spares();
        mimalloc::collect(false);
    }
}

/// What goes unused for one whole period is freed.
const PERIOD: Duration = Duration::from_secs(5);

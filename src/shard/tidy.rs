//! Gives memory back to the system once a burst has passed.

use std::time::Duration;

use crate::proxy::ShardContext;
use crate::runtime::{self, now, sleep_until};

/// Never wakes a shard that has nothing left to give back.
pub(super) async fn run(context: &'static ShardContext) {
    loop {
        runtime::next_turn().await;
        let mut had_spares = true;
        while had_spares {
            sleep_until(now() + PERIOD).await;
            had_spares = context.trim_spares() | runtime::trim_spares();
            mimalloc::collect(true);
        }
    }
}

/// What goes unused for one whole period is freed.
const PERIOD: Duration = Duration::from_secs(5);

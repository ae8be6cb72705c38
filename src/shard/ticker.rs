//! Reports to control at each tick, and does not tick while there is nothing to report.

use std::future::poll_fn;
use std::sync::mpsc::{SyncSender, TrySendError};

use super::Report;
use crate::policy::{TICK, budget};
use crate::proxy::ShardContext;
use crate::runtime::{Timer, now};
use crate::time::Time;

pub(super) async fn run<M: From<Report>>(context: &'static ShardContext, reports: SyncSender<M>) {
    let mut timer = Timer::new();
    // Reports are differences, so one may be late but never lost. The next waits its turn.
    let mut unsent = None;
    loop {
        let step = if context.any_cooling() { budget::next_step(now()) } else { Time::NEVER };
        if unsent.is_some() || timer.within(step, |cx| context.poll_active(cx)).await.is_some() {
            let next = now().next_multiple_of(TICK);
            poll_fn(|cx| timer.poll_until(next, cx)).await;
        }
        if now() >= step {
            context.revisit_cooling();
        }
        context.flush_log();
        if let Some(report) = unsent.take().or_else(|| gather(context).map(M::from))
            && let Err(TrySendError::Full(report)) = reports.try_send(report)
        {
            unsent = Some(report);
        }
    }
}

fn gather(context: &ShardContext) -> Option<Report> {
    let active = context.take_active().into_iter();
    let clusters: Vec<_> =
        active.filter_map(|cluster| Some((cluster.id, cluster.tick()?))).collect();
    (!clusters.is_empty()).then_some(Report { shard: context.place.index, clusters })
}

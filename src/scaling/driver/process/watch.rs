//! Follows one instance: until it is ready, then for as long as it answers.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Processes;
use super::link::Link;
use crate::autoscale::Lapse;
use crate::control::{blocking, lock};
use crate::health::Fault;
use crate::probe::{Probe, Verdict};
use crate::scaling::process_table::ProcessTable;

pub(super) async fn follow(
    owner: Processes,
    link: Arc<Link>,
    address: Option<SocketAddr>,
    is_ready: bool,
) {
    let examine = async {
        let started = if is_ready { Ok(()) } else { await_readiness(&owner, &link, address).await };
        let why = match (started, address) {
            (Err(why), _) => why,
            (Ok(()), Some(address)) => await_hang(&owner, address).await,
            (Ok(()), None) => return,
        };
        owner.change(|pool| pool.failed(&link, &why));
    };
    let mut ended = pin!(link.ended());
    let how = tokio::select! {
        how = &mut ended => how,
        () = examine => ended.await,
    };
    owner.change(|pool| pool.ended(&link, how));
}

async fn await_readiness(
    owner: &Processes,
    link: &Arc<Link>,
    address: Option<SocketAddr>,
) -> Result<(), String> {
    let began = Instant::now();
    match address {
        None => sleep(WORKER_START).await,
        Some(address) => loop {
            sleep((began.elapsed() / 10).clamp(FASTEST_CHECKS, SLOWEST_CHECKS)).await;
            let recipe = owner.recipe();
            let limit = recipe.process.start_timeout.get();
            match ask(owner, &recipe.readiness, address).await {
                Verdict::Passed => break,
                Verdict::Failed(finding) if began.elapsed() >= limit => {
                    return Err(format!(
                        "the instance was not ready after {} ({})",
                        Lapse(limit),
                        finding.detail
                    ));
                }
                _ => {}
            }
        },
    }
    let (took, keeper) = (began.elapsed(), link.keeper);
    let measures_cpu = owner.recipe().measures_cpu;
    let used = if measures_cpu {
        blocking(move || ProcessTable::read().cpu_seconds(keeper)).await
    } else {
        None
    };
    owner.change(|pool| pool.became_ready(link, took, used));
    Ok(())
}

/// An instance that answers "not ready" is alive, and restarting it would not bring back whatever
/// it is waiting for.
async fn await_hang(owner: &Processes, address: SocketAddr) -> String {
    let mut failures = 0;
    loop {
        let recipe = owner.recipe();
        let liveness = recipe.process.liveness.get().cloned().unwrap_or_default();
        sleep(liveness.interval.get()).await;
        let Some(probe) = &recipe.liveness else { continue };
        match ask(owner, probe, address).await {
            Verdict::Failed(finding)
                if liveness.path.is_some() || finding.fault != Fault::Refused =>
            {
                failures += 1;
                if failures >= liveness.failures.get() {
                    return format!(
                        "the instance failed {failures} liveness checks ({})",
                        finding.detail
                    );
                }
            }
            Verdict::Skipped => {}
            _ => failures = 0,
        }
    }
}

async fn ask(owner: &Processes, probe: &Arc<Probe>, address: SocketAddr) -> Verdict {
    let post = lock(&owner.pool).post.clone();
    post.merge().probe(Arc::clone(probe), address).await
}

/// A worker has nothing to ask, so it is ready once it has not failed at once.
const WORKER_START: Duration = Duration::from_millis(500);
const FASTEST_CHECKS: Duration = Duration::from_millis(20);
const SLOWEST_CHECKS: Duration = Duration::from_secs(1);

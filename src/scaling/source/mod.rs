//! Where an autoscaler's figures come from.

mod meter;
mod prometheus;
mod queue;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use tokio::time::timeout;

pub(super) use self::meter::Meter;

use self::prometheus::Prometheus;
use self::queue::Stores;
use super::Setup;
use super::driver::Driver;
use crate::autoscale::{Lapse, Reading};
use crate::config::autoscale::Metric;

/// The metrics from outside the balancer.
pub(super) struct Sources {
    prometheus: Option<Result<Prometheus, String>>,
    stores: Stores,
}

impl Sources {
    pub(super) fn new(setup: &Setup) -> Self {
        let server = setup.settings.prometheus.as_ref();
        Self {
            prometheus: server.map(|server| Prometheus::new(server, &setup.name)),
            stores: Stores::default(),
        }
    }

    /// Reads them all at once, each within about an interval.
    pub(super) async fn read(&self, setup: &Setup, driver: &mut Driver) -> Vec<(Metric, Reading)> {
        let limit = setup.settings.interval.clamp(SHORTEST_WAIT, LONGEST_WAIT);
        let (mut wanted, mut wants_cpu) = (Vec::new(), false);
        for metric in setup.settings.metrics().filter(|metric| !metric.is_traffic()) {
            if *metric == Metric::Cpu {
                wants_cpu = true;
            } else if !wanted.contains(&metric) {
                wanted.push(metric);
            }
        }
        let read = |metric| within(limit, metric, self.read_one(metric, setup));
        let cpu = async {
            if wants_cpu { Some(within(limit, &Metric::Cpu, driver.cpu()).await) } else { None }
        };
        let (mut readings, cpu) = tokio::join!(join_all(wanted.into_iter().map(read)), cpu);
        readings.extend(cpu);
        readings
    }

    async fn read_one(&self, metric: &Metric, setup: &Setup) -> Result<f64> {
        match (metric, metric.query(), &self.prometheus) {
            (_, Some(query), Some(Ok(server))) => server.ask(query, metric.nature()).await,
            (_, Some(_), Some(Err(cause))) => bail!("{cause}"),
            (Metric::Depth(queue), ..) => self.stores.depth(queue, setup).await,
            (Metric::Age(queue), ..) => self.stores.age(queue, setup).await,
            _ => bail!("it has no source"),
        }
    }
}

async fn within(
    limit: Duration,
    metric: &Metric,
    reading: impl Future<Output = Result<f64>>,
) -> (Metric, Reading) {
    let late = |_| Err(anyhow!("no answer within {}", Lapse(limit)));
    let reading = timeout(limit, reading).await.unwrap_or_else(late);
    (metric.clone(), reading.map_err(|error| format!("{error:#}")))
}

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

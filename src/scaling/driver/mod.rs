//! What counts a cluster's instances, and changes their number.

mod command;
mod kubernetes;
mod process;

use anyhow::{Result, bail};
use tokio::time::Instant;

pub(super) use self::process::{Bequeathed, Processes};

use self::kubernetes::Kubernetes;
use super::scaler::Legacy;
use super::{Post, Setup};
use crate::autoscale::Traffic;
use crate::balance::{BackendStatus, State};
use crate::config::autoscale::{self, Commands};

pub(super) enum Driver {
    /// No driver, or commands. It knows of the instances only what it is told.
    Distant(Distant),
    Process(Processes),
    Kubernetes(Box<Kubernetes>),
}

impl Driver {
    pub(super) fn new(setup: &Setup, post: &Post, legacy: &mut Legacy) -> Self {
        match &setup.settings.driver {
            autoscale::Driver::Advise | autoscale::Driver::Command(_) => Self::Distant(Distant {
                ordered: legacy.ordered,
                began: Instant::now(),
                arriving: None,
            }),
            autoscale::Driver::Process(process) => {
                let inherited = std::mem::take(&mut legacy.instances);
                Self::Process(Processes::start(
                    process,
                    setup,
                    post.clone(),
                    inherited,
                    legacy.ordered,
                ))
            }
            autoscale::Driver::Kubernetes(workload) => {
                let identity = legacy.identity.get_or_insert_with(kubernetes::new_identity);
                Self::Kubernetes(
                    Kubernetes::new(workload.clone(), identity.clone(), post.clone()).into(),
                )
            }
        }
    }

    pub(super) fn processes(&self) -> Option<&Processes> {
        if let Self::Process(processes) = self { Some(processes) } else { None }
    }

    /// Learns the load on the other replicas of the balancer, and which of them is to act.
    pub(super) async fn confer(&mut self, own: Option<Traffic>, setup: &Setup) -> Result<Council> {
        match self {
            Self::Kubernetes(kubernetes) => kubernetes.confer(own, setup.settings.interval).await,
            _ => Ok(Council { traffic: own, leader: None, balancers: 1 }),
        }
    }

    /// `None` while it cannot be known yet.
    pub(super) async fn count(&mut self, setup: &Setup, post: &Post) -> Result<Option<Count>> {
        match self {
            Self::Distant(distant) => distant.count(setup, post).await,
            Self::Process(processes) => Ok(Some(processes.count())),
            Self::Kubernetes(kubernetes) => kubernetes.count().await.map(Some),
        }
    }

    /// Brings the count from the last time of asking up to date, as far as that takes no time.
    pub(super) fn refresh(
        &mut self,
        count: Count,
        backends: &[BackendStatus],
        setup: &Setup,
    ) -> Count {
        match self {
            Self::Distant(distant)
                if count.ready.is_none() && !setup.cluster().lists_backends() =>
            {
                Count { ready: Some(distant.presumed_ready(count.ordered, setup)), ..count }
            }
            Self::Process(processes) => {
                processes.note_health(backends);
                processes.count()
            }
            _ => count,
        }
    }

    pub(super) async fn scale(&mut self, desired: u32, setup: &Setup) -> Result<()> {
        match self {
            Self::Distant(distant) => {
                if let Some(commands) = commands(setup) {
                    command::scale(commands, desired, &setup.name).await?;
                }
                distant.ordered = Some(desired);
            }
            Self::Process(processes) => processes.scale(desired),
            Self::Kubernetes(kubernetes) => kubernetes.scale(desired).await?,
        }
        Ok(())
    }

    /// The total over the ready instances, in percent of one core.
    pub(super) async fn cpu(&mut self) -> Result<f64> {
        match self {
            Self::Distant(_) => bail!("this driver cannot read it"),
            Self::Process(processes) => processes.cpu().await,
            Self::Kubernetes(kubernetes) => kubernetes.cpu().await,
        }
    }

    /// When nobody carries on with this cluster.
    pub(super) async fn leave(&mut self) {
        if let Self::Kubernetes(kubernetes) = self {
            kubernetes.leave().await;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Count {
    pub(super) ordered: u32,
    /// If the driver knows.
    pub(super) ready: Option<u32>,
}

pub(super) struct Council {
    /// That of all replicas.
    pub(super) traffic: Option<Traffic>,
    /// Whether this one acts, if there is an election.
    pub(super) leader: Option<bool>,
    pub(super) balancers: usize,
}

pub(super) struct Distant {
    /// The count last set or advised.
    ordered: Option<u32>,
    began: Instant,
    arriving: Option<Arriving>,
}

impl Distant {
    async fn count(&mut self, setup: &Setup, post: &Post) -> Result<Option<Count>> {
        if let Some(commands @ Commands { count: Some(line), .. }) = commands(setup) {
            return command::count(line, commands, &setup.name).await.map(Some);
        }
        if self.ordered.is_none() && !setup.cluster().lists_backends() {
            self.ordered = Some(setup.settings.min);
        }
        // A list that discovery has yet to fill must not be taken for an empty fleet.
        if self.ordered.is_none() {
            let status = post.merge().cluster_status(&setup.name).await.unwrap_or_default();
            let stays = |backend: &&BackendStatus| {
                !matches!(backend.state, State::Terminating | State::Draining | State::Drained)
            };
            let listed = status.balance.backends.iter().filter(stays).count() as u32;
            let has_waited = commands(setup).is_none()
                || self.began.elapsed() >= setup.settings.scale_in.window.get();
            self.ordered = (listed > 0 || has_waited).then_some(listed);
        }
        Ok(self.ordered.map(|ordered| Count { ordered, ready: None }))
    }

    /// With no backends to check and no word from the driver, instances take the configured `lag`.
    fn presumed_ready(&mut self, ordered: u32, setup: &Setup) -> u32 {
        let now = Instant::now();
        let arriving = self.arriving.get_or_insert(Arriving { ready: ordered, ordered, due: now });
        if now >= arriving.due {
            arriving.ready = arriving.ordered;
        }
        if ordered > arriving.ordered {
            arriving.due = now + setup.settings.lag;
        }
        (arriving.ordered, arriving.ready) = (ordered, arriving.ready.min(ordered));
        arriving.ready
    }
}

struct Arriving {
    ready: u32,
    ordered: u32,
    due: Instant,
}

fn commands(setup: &Setup) -> Option<&Commands> {
    if let autoscale::Driver::Command(commands) = &setup.settings.driver {
        Some(commands)
    } else {
        None
    }
}

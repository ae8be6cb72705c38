//! Runs one active health check, on the same client code as requests.

mod question;

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::ServerName;

use self::question::Question;
use crate::balance::{Address, Backend, Lane, Setup};
use crate::config::autoscale::Liveness;
use crate::config::{
    Cluster, ClusterProtocol, Config, HealthCheck, KeyPath, OneOrMany, Problem, StatusRange,
};
use crate::conn::tls::ClientConfigs;
use crate::conn::{Fault, Flaw, Target, dial, proxy_header};
use crate::health::{self, Finding};
use crate::runtime::{self, now, until};

/// A health check with its secrets and certificates read, ready to run against any backend.
pub struct Probe {
    check: Arc<HealthCheck>,
    tls: Option<ClientConfigs>,
    proxy_header: Vec<u8>,
    /// Absent if connecting is all that it does.
    question: Option<Question>,
}

impl Probe {
    /// One for each of a cluster's lanes. `cluster_tls` is the cluster's own, which a check follows
    /// unless it says otherwise.
    pub fn of_cluster(
        config: &Config,
        setup: &Setup,
        cluster_tls: Option<&ClientConfigs>,
        system_roots: &mut Option<Arc<RootCertStore>>,
    ) -> Result<Vec<Arc<Self>>, Problem> {
        let cluster = &config.clusters[&*setup.name];
        let probe = |(index, lane): (usize, &Lane)| {
            let name = lane.routes.first().filter(|_| index > 0);
            let route = name.and_then(|name| config.routes.iter().position(|it| it.name == *name));
            let at = route.map_or_else(|| KeyPath::cluster(&setup.name), KeyPath::route);
            let check = lane.check.clone().unwrap_or_else(|| Arc::new(sign_of_life(setup)));
            Self::new(check, &at.key("health_check"), cluster, cluster_tls, system_roots)
                .map(Arc::new)
        };
        setup.lanes.iter().enumerate().map(probe).collect()
    }

    /// The same way of connecting, with the question and patience of a liveness check.
    pub fn for_liveness(&self, liveness: &Liveness, usual: ClusterProtocol) -> Option<Self> {
        let mut check = HealthCheck { timeout: liveness.timeout, ..(*self.check).clone() };
        if liveness.path.is_some() {
            let HealthCheck { grpc, method, expected_status, .. } = HealthCheck::default();
            check =
                HealthCheck { path: liveness.path.clone(), grpc, method, expected_status, ..check };
        }
        let protocol = self.question.as_ref().map_or(usual, Question::protocol);
        let question = Question::new(&check, protocol, &KeyPath::default()).ok()?;
        let (tls, proxy_header) = (self.tls.clone(), self.proxy_header.clone());
        Some(Self { check: Arc::new(check), tls, proxy_header, question })
    }

    fn new(
        check: Arc<HealthCheck>,
        at: &KeyPath,
        cluster: &Cluster,
        cluster_tls: Option<&ClientConfigs>,
        system_roots: &mut Option<Arc<RootCertStore>>,
    ) -> Result<Self, Problem> {
        let follows_cluster = check.port.is_none();
        let load = |settings| ClientConfigs::load(settings, &at.key("tls"), system_roots);
        let tls = match &check.tls {
            Some(own) => own.get().map(load).transpose()?,
            None => cluster_tls.filter(|_| follows_cluster).cloned(),
        };
        let usual = if follows_cluster { cluster.protocol } else { ClusterProtocol::Http1 };
        let question = Question::new(&check, check.protocol.unwrap_or(usual), at)?;
        let version = cluster.proxy_protocol.filter(|_| follows_cluster);
        let proxy_header = version.map(|version| proxy_header::write(version, None));
        Ok(Self { check, tls, proxy_header: proxy_header.unwrap_or_default(), question })
    }

    /// Takes no longer than the check's timeout.
    async fn run(&self, backend: &Backend) -> Verdict {
        let address = match (&backend.address, self.check.port) {
            (Address::Ip(address), Some(port)) => Address::Ip((address.ip(), port.get()).into()),
            (address, _) => address.clone(),
        };
        let timeout = self.check.timeout.get();
        let within = humantime::format_duration(timeout);
        let (fault, detail) = match until(now() + timeout, self.attempt(backend, &address)).await {
            Some(Ok(Ok(()))) => return Verdict::Passed,
            Some(Err(Fault::Shortage)) => return Verdict::Skipped,
            Some(Ok(Err(refusal))) => (health::Fault::Refused, refusal),
            Some(Err(Fault::ConnectTimeout)) => {
                (health::Fault::Unreachable, format!("no connection within {within}"))
            }
            Some(Err(fault @ (Fault::Refused | Fault::Unreachable))) => {
                (health::Fault::Unreachable, fault.to_string())
            }
            Some(Err(fault)) => (health::Fault::Unresponsive, fault.to_string()),
            None => (health::Fault::Unresponsive, format!("no answer within {within}")),
        };
        Verdict::Failed(Finding::new(fault, detail))
    }

    async fn attempt(&self, backend: &Backend, address: &Address) -> Result<Answer, Fault> {
        let stream = dial(self.target(backend, address)?).await?;
        let Some(question) = &self.question else { return Ok(Ok(())) };
        let authority = match (&self.check.host, &backend.host, address) {
            (Some(host), ..) => host.clone(),
            (None, Some(host), Address::Ip(address)) => format!("{host}:{}", address.port()),
            (None, None, Address::Ip(address)) => address.to_string(),
            (None, _, Address::Unix(_)) => "localhost".into(),
        };
        question.ask(stream, &authority, &self.check).await
    }

    fn target(&self, backend: &Backend, address: &Address) -> Result<Target, Fault> {
        let tls = self.tls.as_ref().map(|tls| {
            let config = match self.question.as_ref().map(Question::protocol) {
                None => &tls.tcp,
                Some(ClusterProtocol::Http1) => &tls.http1,
                Some(ClusterProtocol::Http2) => &tls.http2,
            };
            let own_name = || ServerName::try_from(backend.server_name()).ok();
            let name =
                tls.server_name.clone().or_else(own_name).ok_or(Fault::Certificate(Flaw::Name))?;
            Ok::<_, Fault>((Arc::clone(config), name))
        });
        Ok(Target {
            address: address.to_socket_address().or(Err(Fault::Unreachable))?,
            tls: tls.transpose()?,
            proxy_header: self.proxy_header.clone(),
            connect_timeout: Some(self.check.timeout.get()),
            handshake_timeout: None,
        })
    }
}

/// One run of a probe. Whatever becomes of it, a verdict is reported exactly once.
pub struct Check {
    probe: Arc<Probe>,
    backend: Arc<Backend>,
    report: Option<Box<dyn FnOnce(Verdict) + Send>>,
}

impl Check {
    pub fn new(
        probe: Arc<Probe>,
        backend: Arc<Backend>,
        report: impl FnOnce(Verdict) + Send + 'static,
    ) -> Self {
        Self { probe, backend, report: Some(Box::new(report)) }
    }

    /// Runs it as a task of this shard.
    pub fn start(mut self) {
        runtime::spawn(Box::pin(async move {
            let verdict = self.probe.run(&self.backend).await;
            self.conclude(verdict);
        }));
    }

    fn conclude(&mut self, verdict: Verdict) {
        if let Some(report) = self.report.take() {
            report(verdict);
        }
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.conclude(Verdict::Skipped);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed(Finding),
    /// It could not be run, which says nothing about the backend.
    Skipped,
}

/// A backend's yes, or its no in words.
type Answer = Result<(), String>;

/// What tells that a new process has started, in a cluster that has no check.
fn sign_of_life(setup: &Setup) -> HealthCheck {
    HealthCheck {
        path: (!setup.carries_tcp).then(|| "/".into()),
        expected_status: OneOrMany(vec![StatusRange::new(200, 499)]),
        ..HealthCheck::default()
    }
}

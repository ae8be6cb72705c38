//! Lists and watches a Service's EndpointSlices.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};

use super::{client, slices};
use crate::config::KubernetesService;
use crate::discovery::feed::Answer;
use crate::discovery::follower::Reporter;

/// After any break it lists again, which is right whatever was missed.
pub(in crate::discovery) async fn follow(service: KubernetesService, out: Reporter) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let start = Instant::now();
        let Err(error) = list_and_watch(&service, &out).await;
        if start.elapsed() > LONGEST_PAUSE + REQUEST_TIMEOUT {
            pause = SHORTEST_PAUSE;
        }
        if let Some(reason) = explain(&error) {
            out.listed(Answer::Failed(format!("service {}: {reason}", service.service.0))).await;
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

async fn list_and_watch(service: &KubernetesService, out: &Reporter) -> Result<Infallible> {
    let client = client().await?;
    let namespace = service.namespace.as_ref().map_or(client.default_namespace(), |name| &name.0);
    let api: Api<EndpointSlice> = Api::namespaced(client.clone(), namespace);
    let selector = format!("kubernetes.io/service-name={}", service.service.0);
    let list = within(REQUEST_TIMEOUT, api.list(&ListParams::default().labels(&selector))).await?;
    let mut known = Known {
        service,
        namespace,
        slices: list.items.into_iter().map(|slice| (slice.name_any(), slice)).collect(),
        version: list.metadata.resource_version.unwrap_or_default(),
    };
    known.report(out).await;

    let parameters = WatchParams::default().labels(&selector).timeout(WATCH_SECONDS);
    let silence = Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT;
    loop {
        // A server that ends each watch at once must not make this spin.
        let earliest_next = sleep(SHORTEST_PAUSE);
        let mut events =
            pin!(within(REQUEST_TIMEOUT, api.watch(&parameters, &known.version)).await?);
        while let Some(event) = within(silence, events.try_next()).await? {
            known.apply(event)?;
            known.report(out).await;
        }
        known.report(out).await;
        earliest_next.await;
    }
}

struct Known<'a> {
    service: &'a KubernetesService,
    namespace: &'a str,
    slices: BTreeMap<String, EndpointSlice>,
    version: String,
}

impl Known<'_> {
    fn apply(&mut self, event: WatchEvent<EndpointSlice>) -> kube::Result<()> {
        match event {
            WatchEvent::Added(slice) | WatchEvent::Modified(slice) => {
                self.version = slice.resource_version().unwrap_or_default();
                self.slices.insert(slice.name_any(), slice);
            }
            WatchEvent::Deleted(slice) => {
                self.version = slice.resource_version().unwrap_or_default();
                self.slices.remove(&slice.name_any());
            }
            WatchEvent::Bookmark(bookmark) => self.version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
        Ok(())
    }

    async fn report(&self, out: &Reporter) {
        let name = format!("service {}/{}", self.namespace, self.service.service.0);
        let answer = match slices::targets(self.slices.values(), self.service.port.as_ref()) {
            // Even a Service with no pods has a slice.
            Ok(none) if self.slices.is_empty() => {
                Answer::Flawed(none, format!("{name} has no EndpointSlice; does it exist?"))
            }
            Ok(targets) => Answer::Found(targets),
            Err(error) => Answer::Failed(format!("{name}: {error}")),
        };
        out.listed(answer).await;
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let silent = |_| anyhow!("the Kubernetes API was silent for {} s", limit.as_secs());
    Ok(timeout(limit, call).await.map_err(silent)??)
}

/// `None` for an expired version, which is routine.
fn explain(error: &anyhow::Error) -> Option<String> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => match status.code {
            410 => None,
            403 => Some(format!("{}; grant list and watch on endpointslices", status.message)),
            code => Some(format!("the Kubernetes API answered {code}: {}", status.message)),
        },
        Some(_) => Some(format!("cannot reach the Kubernetes API: {}", error.root_cause())),
        None => Some(format!("{error:#}")),
    }
}

/// The server ends each watch after this long, which shows that the connection is alive.
const WATCH_SECONDS: u32 = 30;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

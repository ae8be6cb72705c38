//! Scales a Deployment or StatefulSet through its `scale` subresource.

mod cpu;
mod replicas;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::json;
use tokio::time::timeout;

pub(super) use self::replicas::new_identity;

use self::replicas::Replicas;
use super::{Council, Count};
use crate::autoscale::{Lapse, Traffic};
use crate::config::autoscale::{Workload, WorkloadKind};
use crate::discovery;
use crate::scaling::Post;

pub(in crate::scaling) struct Kubernetes {
    workload: Workload,
    replicas: Replicas,
    connection: Option<Connection>,
    /// That of the workload's pods, as last seen.
    selector: Option<String>,
}

impl Kubernetes {
    pub(super) fn new(workload: Workload, identity: String, post: Post) -> Self {
        Self {
            replicas: Replicas::new(&workload, identity, post),
            workload,
            connection: None,
            selector: None,
        }
    }

    pub(super) async fn confer(
        &mut self,
        own: Option<Traffic>,
        interval: Duration,
    ) -> Result<Council> {
        let leases = self.connect().await?.api();
        self.replicas
            .confer(&leases, own, interval)
            .await
            .context("sharing a Lease with the other replicas")
    }

    pub(super) async fn count(&mut self) -> Result<Count> {
        let (api, name) = (self.workloads().await?, &self.workload.name);
        let (scale, object) = tokio::try_join!(call(api.get_scale(name)), call(api.get(name)))
            .with_context(|| format!("reading the {:?} {name}", self.workload.kind))?;
        self.selector = scale.status.and_then(|status| status.selector);
        // The API leaves out a count that is zero.
        let ordered = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs();
        let ready = object.data["status"]["readyReplicas"].as_u64().unwrap_or(0) as u32;
        Ok(Count { ordered, ready: Some(ready) })
    }

    pub(super) async fn scale(&mut self, desired: u32) -> Result<()> {
        let (api, name) = (self.workloads().await?, &self.workload.name);
        let patch = Patch::Merge(json!({ "spec": { "replicas": desired } }));
        let scaled = call(api.patch_scale(name, &PatchParams::default(), &patch)).await;
        scaled.map(drop).with_context(|| format!("scaling the {:?} {name}", self.workload.kind))
    }

    pub(super) async fn cpu(&mut self) -> Result<f64> {
        let connection = self.connect().await?;
        cpu::total(
            &connection,
            self.selector.as_deref().context("the workload has not been read yet")?,
        )
        .await
    }

    /// Lets another replica take over at once.
    pub(super) async fn leave(&mut self) {
        if let Some(connection) = &self.connection {
            let _ = timeout(FAREWELL, self.replicas.leave(&connection.api())).await;
        }
    }

    async fn workloads(&mut self) -> Result<Api<DynamicObject>> {
        let resource = match self.workload.kind {
            WorkloadKind::Deployment => ApiResource::erase::<Deployment>(&()),
            WorkloadKind::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        };
        Ok(self.connect().await?.untyped(&resource))
    }

    async fn connect(&mut self) -> Result<Connection> {
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        let client = discovery::kubernetes::client().await?;
        let namespace =
            self.workload.namespace.as_deref().unwrap_or(client.default_namespace()).into();
        Ok(self.connection.insert(Connection { client, namespace }).clone())
    }
}

#[derive(Clone)]
struct Connection {
    client: Client,
    namespace: String,
}

impl Connection {
    fn api<Kind>(&self) -> Api<Kind>
    where
        Kind: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn untyped(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, resource)
    }
}

/// One request, with a time limit, and with a refusal in the server's own words.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let late = |_| anyhow!("the API server did not answer within {}", Lapse(PATIENCE));
    timeout(PATIENCE, request).await.map_err(late)?.map_err(|error| match error {
        kube::Error::Api(refusal) => anyhow!("{}", refusal.message),
        other => other.into(),
    })
}

const PATIENCE: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_secs(2);

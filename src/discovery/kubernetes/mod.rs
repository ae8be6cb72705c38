//! The Kubernetes API.

mod slices;
mod watch;

use anyhow::{Context, Result, anyhow};
use kube::Client;

pub(super) use self::watch::follow;
use crate::control::blocking;

/// Uses `$KUBECONFIG` or `~/.kube/config`, or else the pod's service account.
pub async fn client() -> Result<Client> {
    let config = kube::Config::infer().await.map_err(|error| {
        anyhow!("no Kubernetes credentials; run in a pod or set KUBECONFIG ({error})")
    })?;
    // It may run a kubeconfig's credential plugin.
    blocking(|| Client::try_from(config)).await.context("cannot use the Kubernetes credentials")
}

//! The pods' CPU, from the metrics API that metrics-server provides.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};

use super::{Connection, call};

/// In percent of one core. Pods that are not ready are left out, for starting up is not load.
pub(super) async fn total(connection: &Connection, selector: &str) -> Result<f64> {
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    let metrics = connection.untyped(&ApiResource::from_gvk_with_plural(&kind, "pods"));
    let (pods, chosen) = (connection.api::<Pod>(), ListParams::default().labels(selector));
    let pods = call(pods.list(&chosen)).await.context("listing the pods")?;
    let ready: HashSet<_> = pods.iter().filter(|pod| is_ready(pod)).map(Pod::name_any).collect();
    if ready.is_empty() {
        return Ok(0.0);
    }
    let usages = call(metrics.list(&chosen)).await.context("asking metrics-server")?;
    let of_ready = usages.iter().filter(|usage| ready.contains(&usage.name_any()));
    let cores: Vec<_> = of_ready.filter_map(cores_of).collect();
    ensure!(!cores.is_empty(), "metrics-server has no figure for any ready pod");
    Ok(100.0 * cores.iter().sum::<f64>())
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn cores_of(usage: &DynamicObject) -> Option<f64> {
    let containers = usage.data["containers"].as_array()?.iter();
    containers.map(|container| quantity(container["usage"]["cpu"].as_str()?)).sum()
}

fn quantity(text: &str) -> Option<f64> {
    let scaled = [('n', 1e9), ('u', 1e6), ('m', 1e3)].into_iter();
    let (digits, per_core) = scaled
        .filter_map(|(suffix, per)| Some((text.strip_suffix(suffix)?, per)))
        .next()
        .unwrap_or((text, 1.0));
    Some(digits.parse::<f64>().ok()? / per_core)
}

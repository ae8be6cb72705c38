use std::collections::HashSet;

use super::{check_name, forbid};
use crate::config::{Balance, Cluster, ClusterProtocol, ClusterTls, KeyPath, Problem};

pub(super) fn check(name: &str, cluster: &Cluster) -> Result<(), Problem> {
    let at = KeyPath::cluster(name);
    check_name(name, "cluster", &mut HashSet::new(), || at.clone())?;
    check_source(cluster, &at)?;
    check_backends(cluster, &at.key("backends"))?;
    if let Some(tls) = cluster.tls.get() {
        check_tls(tls, &at.key("tls"))?;
    }
    if cluster.protocol == ClusterProtocol::Http2 && cluster.proxy_protocol.is_some() {
        let message = "a PROXY header names one client, but all share an HTTP/2 connection";
        return Err(Problem::new(at.key("proxy_protocol"), message)
            .help("have the backend read X-Forwarded-For, or use `protocol = \"http1\"`"));
    }
    if cluster.balance != Balance::Hash {
        forbid(&at, &[("hash_key", !cluster.hash_key.is_empty())], "needs `balance = \"hash\"`")?;
    } else if cluster.hash_key.is_empty() {
        return Err(Problem::new(at.key("balance"), "`balance = \"hash\"` needs a `hash_key`")
            .help("add one such as `hash_key = \"client_ip\"`"));
    }
    Ok(())
}

fn check_source(cluster: &Cluster, at: &KeyPath) -> Result<(), Problem> {
    let sources = [
        ("autoscale.process", cluster.runs_processes()),
        ("backends", !cluster.backends.is_empty()),
        ("discovery", cluster.discovery.is_some()),
    ];
    let Some(first) = sources.iter().position(|(_, is_set)| *is_set) else {
        if cluster.autoscale.is_some() {
            return Ok(());
        }
        return Err(Problem::new(at.clone(), "this cluster has no backends")
            .help("give it `backends`, `discovery` or `autoscale.process`"));
    };
    forbid(at, &sources[first + 1..], &format!("cannot be used with `{}`", sources[first].0))
}

fn check_backends(cluster: &Cluster, at: &KeyPath) -> Result<(), Problem> {
    let mut addresses = HashSet::with_capacity(cluster.backends.len());
    let mut names = HashSet::new();
    for (index, backend) in cluster.backends.iter().enumerate() {
        if !addresses.insert(&backend.address) {
            let message = format!("{} is listed twice", backend.address);
            return Err(Problem::new(at.index(index), message)
                .help("to send it more traffic, list it once with a `weight`"));
        }
        if let Some(name) = &backend.name {
            check_name(name, "backend", &mut names, || at.index(index).key("name"))?;
        }
    }
    Ok(())
}

pub(super) fn check_tls(tls: &ClusterTls, at: &KeyPath) -> Result<(), Problem> {
    forbid(at, &[("cert", tls.cert.is_some() && tls.key.is_none())], "needs its `key`")?;
    forbid(at, &[("key", tls.key.is_some() && tls.cert.is_none())], "needs its `cert`")?;
    forbid(at, &[("ca", tls.ca.is_some() && !tls.verify)], "does nothing with `verify = false`")
}

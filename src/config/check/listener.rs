use std::collections::HashSet;
use std::net::SocketAddr;

use super::{check_name, forbid};
use crate::config::{ClientAuth, Config, KeyPath, KeySource, Listener, ListenerProtocol, Problem};

pub(super) fn check_all(config: &Config) -> Result<(), Problem> {
    let scales_workers = config.clusters.values().any(|cluster| cluster.autoscale.is_some());
    if config.listeners.is_empty() && !(scales_workers && config.routes.is_empty()) {
        return Err(Problem::new(KeyPath::default(), "the configuration has no listener")
            .help("add [[listeners]] with `address = \"0.0.0.0:8080\"`"));
    }
    check_addresses(config)?;
    let mut names = HashSet::new();
    for (index, listener) in config.listeners.iter().enumerate() {
        let at = KeyPath::listener(index);
        check_name(&listener.name, "listener", &mut names, || at.key("name"))?;
        if let Some(tls) = &listener.tls {
            let is_moot = tls.client_auth == ClientAuth::Optional && tls.client_ca.is_none();
            forbid(&at.key("tls"), &[("client_auth", is_moot)], "needs `client_ca`")?;
        }
        match listener.protocol {
            ListenerProtocol::Http => forbid(
                &at,
                &[("cluster", listener.cluster.is_some()), ("sni", !listener.sni.is_empty())],
                "is for listeners with `protocol = \"tcp\"`; HTTP requests follow [[routes]]",
            )?,
            ListenerProtocol::Tcp => check_tcp(config, listener, &at)?,
        }
    }
    Ok(())
}

fn check_addresses(config: &Config) -> Result<(), Problem> {
    let mut bound = vec![(config.admin.address.0, KeyPath::new("admin").key("address"))];
    let mut bind = |address: SocketAddr, key: KeyPath| {
        if let Some((other, owner)) = bound.iter().find(|(other, _)| overlap(address, *other)) {
            let message = format!("{address} is already taken by {owner} ({other})");
            return Err(Problem::new(key, message).help("give one of them another port"));
        }
        bound.push((address, key));
        Ok(())
    };
    if let Some(address) = config.admin.metrics_address {
        bind(address.0, KeyPath::new("admin").key("metrics_address"))?;
    }
    for (index, listener) in config.listeners.iter().enumerate() {
        let at = KeyPath::listener(index);
        if listener.address.is_empty() {
            return Err(Problem::new(at, "missing key `address`"));
        }
        for (index, address) in listener.address.iter().enumerate() {
            bind(address.0, at.key("address").index(index))?;
        }
    }
    Ok(())
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let same_host = a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
    a.port() == b.port() && a.port() != 0 && a.is_ipv4() == b.is_ipv4() && same_host
}

fn check_tcp(config: &Config, listener: &Listener, at: &KeyPath) -> Result<(), Problem> {
    let default = Listener::default();
    let http_only = [
        ("trusted_proxies", !listener.trusted_proxies.is_empty()),
        ("half_close", listener.half_close != default.half_close),
        ("ambiguous_paths", listener.ambiguous_paths != default.ambiguous_paths),
        ("max_streams", listener.max_streams != default.max_streams),
    ];
    forbid(at, &http_only, "does nothing on a TCP listener")?;
    let timeouts = [
        ("idle_timeout", listener.idle_timeout != default.idle_timeout),
        ("body_timeout", listener.body_timeout != default.body_timeout),
    ];
    forbid(at, &timeouts, "does nothing on a TCP listener; set the cluster's `tunnel_timeout`")?;
    if listener.cluster.is_none() && listener.sni.is_empty() {
        return Err(Problem::new(at.clone(), "a TCP listener needs a `cluster` or `sni` rules"));
    }
    let rules = listener.sni.iter().enumerate();
    let targets = (rules.map(|(index, rule)| (&rule.cluster, at.key("sni").index(index))))
        .chain(listener.cluster.iter().map(|name| (name, at.clone())));
    for (name, table) in targets {
        config.check_cluster_exists(name, || table.key("cluster"))?;
        let cluster = &config.clusters[name];
        let needs_http = cluster.hash_key.iter().all(|key| key.from != KeySource::ClientIp);
        if needs_http && !cluster.hash_key.is_empty() {
            let message = format!("TCP listener `{}` has no request to hash", listener.name);
            return Err(Problem::new(KeyPath::cluster(name).key("hash_key"), message)
                .help("use `hash_key = \"client_ip\"`"));
        }
    }
    Ok(())
}

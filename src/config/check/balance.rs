use super::cluster::check_tls;
use super::forbid;
use crate::config::{
    Affinity, BackendAddress, Balance, Cluster, ClusterProtocol, Config, FieldName, HashRing,
    HealthCheck, HostPattern, KeyPath, OnUnhealthy, Problem,
};

pub(super) fn check_all(config: &Config) -> Result<(), Problem> {
    for (name, cluster) in &config.clusters {
        check_cluster(cluster, &KeyPath::cluster(name))?;
    }
    for (index, route) in config.routes.iter().enumerate() {
        let Some(check) = route.health_check.get() else { continue };
        let at = KeyPath::route(index).key("health_check");
        let closes = check.on_unhealthy == OnUnhealthy::Close;
        forbid(&at, &[("on_unhealthy", closes)], "belongs to the cluster's own check")?;
        check_health(check, &at)?;
    }
    Ok(())
}

fn check_cluster(cluster: &Cluster, at: &KeyPath) -> Result<(), Problem> {
    let is_idle = cluster.balance != Balance::Hash && cluster.hash_ring != HashRing::default();
    forbid(at, &[("hash_ring", is_idle)], "needs `balance = \"hash\"`")?;
    let is_low = cluster.hash_ring.load_bound.is_some_and(|bound| !(bound > 1.0 && bound < 1e6));
    forbid(&at.key("hash_ring"), &[("load_bound", is_low)], "must be above 1, such as 1.25")?;
    if let Some(affinity) = cluster.affinity.get() {
        check_affinity(affinity, &at.key("affinity"))?;
    }
    if let Some(outlier) = cluster.outlier.get() {
        let at = at.key("outlier");
        let is_short = outlier.max_cool_down < outlier.cool_down;
        forbid(&at, &[("cool_down", is_short)], "cannot be longer than `max_cool_down`")?;
        forbid(&at, &[("max_ejected", outlier.max_ejected.get() > 0.5)], "can be 0.5 at most")?;
    }
    let Some(check) = cluster.health_check.get() else { return Ok(()) };
    let at = at.key("health_check");
    let has_socket =
        cluster.backends.iter().any(|it| matches!(it.address, BackendAddress::Unix(_)));
    forbid(&at, &[("port", check.port.is_some() && has_socket)], "cannot apply to a Unix socket")?;
    check_health(check, &at)
}

fn check_affinity(affinity: &Affinity, at: &KeyPath) -> Result<(), Problem> {
    let is_odd = affinity.cookie.as_ref().is_some_and(|name| name.parse::<FieldName>().is_err());
    forbid(at, &[("cookie", is_odd)], "must be a name of letters, digits, `-` and `_`")?;
    let is_name = |domain: &str| matches!(domain.parse(), Ok(HostPattern::Exact(_)));
    let is_odd = affinity.domain.as_deref().is_some_and(|domain| !is_name(domain));
    forbid(at, &[("domain", is_odd)], "must be a domain such as \"example.com\"")
}

fn check_health(check: &HealthCheck, at: &KeyPath) -> Result<(), Problem> {
    let is_grpc = check.grpc.get().is_some();
    let http_keys = [
        ("path", check.path.is_some()),
        ("method", check.method.is_some()),
        ("expected_status", !check.expected_status.is_empty()),
    ];
    if is_grpc {
        forbid(at, &http_keys, "does not apply to a gRPC check")?;
        let is_http1 = check.protocol == Some(ClusterProtocol::Http1);
        forbid(at, &[("protocol", is_http1)], "must be \"http2\" for a gRPC check")?;
    } else if check.path.is_none() {
        let reason = "needs a `path`; without one, the check only connects";
        forbid(at, &http_keys, reason)?;
        let request_keys = [
            ("host", check.host.is_some()),
            ("headers", !check.headers.is_empty()),
            ("protocol", check.protocol.is_some()),
        ];
        forbid(at, &request_keys, reason)?;
    }

    let is_visible = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
    let is_odd =
        check.path.as_ref().is_some_and(|path| !path.starts_with('/') || !is_visible(path));
    forbid(at, &[("path", is_odd)], "must start with `/`, and have spaces and the like escaped")?;
    let is_odd = check.host.as_ref().is_some_and(|host| host.contains('/') || !is_visible(host));
    forbid(at, &[("host", is_odd)], "must be a host name such as \"app.example\"")?;
    for name in check.headers.keys() {
        let (at, name) = (at.key("headers"), name.as_str());
        forbid(&at, &[(name, name == "host")], "is set by the check's own `host` key")?;
        forbid(&at, &[(name, MANAGED_FIELDS.contains(&name))], "is set by shardgate")?;
    }
    let tls = check.tls.as_ref().and_then(|tls| tls.get());
    tls.map_or(Ok(()), |tls| check_tls(tls, &at.key("tls")))
}

const MANAGED_FIELDS: [&str; 5] =
    ["connection", "content-length", "te", "transfer-encoding", "upgrade"];

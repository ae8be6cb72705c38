//! Where a cluster's backends are found.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::is_host_name;
use super::{
    BackendAddress, Cluster, Delay, InputFile, OneOrMany, Period, Reference, Textual, textual,
};

/// Where a cluster's backends are found: one of `file`, `srv` and `kubernetes`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "DiscoveryTable")]
pub enum Discovery {
    File { path: InputFile, labels: BTreeMap<String, String> },
    Srv(DomainName),
    Kubernetes(KubernetesService),
}

impl TryFrom<DiscoveryTable> for Discovery {
    type Error = &'static str;

    fn try_from(table: DiscoveryTable) -> Result<Self, Self::Error> {
        let DiscoveryTable { file, labels, srv, kubernetes } = table;
        match (file, srv, kubernetes) {
            (Some(path), None, None) => Ok(Self::File { path, labels }),
            (None, ..) if !labels.is_empty() => Err("`labels` needs a `file`"),
            (None, Some(name), None) => Ok(Self::Srv(name)),
            (None, None, Some(service)) => {
                note_kubernetes();
                Ok(Self::Kubernetes(service))
            }
            _ => Err("`discovery` takes exactly one of `file`, `srv` and `kubernetes`; \
                      for A and AAAA records, write \"NAME:PORT\" in `backends`"),
        }
    }
}

impl Cluster {
    /// Whether its backends are looked up, rather than all written out as addresses.
    pub fn is_discovered(&self) -> bool {
        let is_name = |address| matches!(address, &BackendAddress::Name { .. });
        self.discovery.is_some() || self.backends.iter().any(|backend| is_name(&backend.address))
    }
}

/// Reaching Kubernetes reads credentials, so a pushed configuration cannot be the first to.
pub(crate) fn note_kubernetes() {
    Reference::Other("use this process's Kubernetes credentials".into()).note();
}

/// Where a cluster's backends are found: one of `file`, `srv` and `kubernetes`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `file`, `srv` or `kubernetes`")]
struct DiscoveryTable {
    /// A file in Prometheus's file_sd format, followed as it changes.
    file: Option<InputFile>,
    /// With `file`: takes only the groups that have all of these labels.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// A name with SRV records, such as `_http._tcp.app.internal`.
    srv: Option<DomainName>,
    /// A Service, whose EndpointSlices are watched.
    kubernetes: Option<KubernetesService>,
}

/// A Kubernetes Service.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `service`")]
pub struct KubernetesService {
    pub service: ServiceName,
    /// Default: shardgate's own.
    pub namespace: Option<ServiceName>,
    /// The port's name in the Service, or its number on the pods. Needed if there are several.
    pub port: Option<ServicePort>,
}

/// The name of a Service or a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName(pub String);

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if !is_host_name(text) || !text.bytes().all(is_allowed) {
            return Err(format!("{text:?} is not {}", Self::EXPECTED));
        }
        Ok(Self(text.into()))
    }
}

textual!(ServiceName: "a Kubernetes name of lower-case letters, digits and `-`, with no dot");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServicePort {
    Name(String),
    Number(u16),
}

impl FromStr for ServicePort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = match text.parse() {
            Ok(number) => Self::from_integer(number),
            Err(_) => text.parse().ok().map(|ServiceName(name)| Self::Name(name)),
        };
        port.ok_or_else(|| format!("{text:?} is not {}", Self::EXPECTED))
    }
}

impl Textual for ServicePort {
    const EXPECTED: &str = "a port's name, such as \"http\", or a number from 1 to 65535";

    fn from_integer(number: u64) -> Option<Self> {
        u16::try_from(number).ok().filter(|&number| number != 0).map(Self::Number)
    }
}

impl fmt::Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name:?}"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

textual!(ServicePort, or u16);

/// How names are looked up.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Dns {
    /// Default: those of `/etc/resolv.conf`, with its search domains.
    pub servers: OneOrMany<DnsServer>,
    /// The search domains, in place of those of `/etc/resolv.conf`.
    pub search: Option<Vec<DomainName>>,
    pub family: Family,
    /// How long to wait for an answer.
    pub timeout: Period,
    /// The shortest time between lookups of a name, however low its TTL.
    pub min_refresh: Period,
    /// The longest, however high its TTL.
    pub max_refresh: Period,
    /// How long a name must go on having no records before its backends are removed.
    pub empty_grace: Delay,
}

impl Default for Dns {
    fn default() -> Self {
        Self {
            servers: OneOrMany::default(),
            search: None,
            family: Family::Both,
            timeout: Period::from_secs(2),
            min_refresh: Period::from_secs(1),
            max_refresh: Period::from_secs(60),
            empty_grace: Delay::from_secs(30),
        }
    }
}

/// Which of a name's addresses become backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// A and AAAA records, less a family to which this machine has no route.
    Both,
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DnsServer(pub SocketAddr);

impl FromStr for DnsServer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| (ip, 53).into()));
        address.map(Self).map_err(|_| format!("{text:?} is not {}", Self::EXPECTED))
    }
}

textual!(DnsServer: "an IP address, with or without a port, such as \"10.0.0.2\" or \"[::1]:8600\"");

/// In lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainName(pub String);

impl FromStr for DomainName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_host_name(text) {
            return Err(format!("{text:?} is not {}", Self::EXPECTED));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

textual!(DomainName: "a DNS name with no port, such as \"app.internal\"");

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn load(cluster: &str) -> Result<Config, String> {
        let rest = "[[listeners]]\naddress = ':80'\n[[routes]]\ncluster = 'app'";
        Config::from_toml(&format!("{rest}\n[clusters.app]\n{cluster}")).map_err(|e| e.to_string())
    }

    #[test]
    fn mistakes_name_their_cure() {
        for (cluster, cure) in [
            ("discovery = {}", "exactly one of"),
            ("discovery = { file = 'a', srv = 'b' }", "exactly one of"),
            ("discovery = { srv = 'b', labels.zone = 'a' }", "needs a `file`"),
            ("discovery.srv = 'app:80'", "with no port"),
            ("discovery.kubernetes.service = 'app.prod'", "with no dot"),
            ("discovery.kubernetes = { service = 'app', port = 70000 }", "from 1 to 65535"),
            ("backends = 'a:1'\n[dns]\nservers = 'ns.internal'", "an IP address"),
            ("backends = 'a:1'\n[dns]\nmin_refresh = '2m'", "`max_refresh`"),
        ] {
            let message = load(cluster).unwrap_err();
            assert!(message.contains(cure), "{cluster}: {message}");
        }
    }

    #[test]
    fn a_push_cannot_be_the_first_to_use_kubernetes() {
        let local = load("backends = 'a:1'").unwrap();
        let pushed = load("discovery.kubernetes.service = 'app'").unwrap();
        assert!(pushed.stays_within(&local).is_err());
        let other = load("discovery.kubernetes.service = 'other'").unwrap();
        assert_eq!(other.stays_within(&pushed), Ok(()));
    }
}

//! Sets of backends.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::autoscale::Autoscale;
use super::{
    Affinity, BackendAddress, Balance, CircuitBreaker, ConcurrencyLimit, Delay, Discovery,
    HashRing, HealthCheck, Hedge, InputFile, OneOrMany, Outlier, RequestKey, Retry, Route, Size,
    Status, Textual, Timeout, Toggle, textual,
};

/// Backends that can stand in for each other, and how to treat them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Cluster {
    /// A fixed list of backends. A name stands for all of its addresses, and follows DNS.
    pub backends: OneOrMany<Backend>,
    /// Instead of `backends`: where to find them.
    pub discovery: Option<Discovery>,
    /// Sets the number of instances. Off by default.
    #[serde(deserialize_with = "super::autoscale::unless_off")]
    #[schemars(with = "Toggle<Autoscale>")]
    pub autoscale: Option<Autoscale>,
    pub protocol: ClusterProtocol,
    /// TLS towards the backends. `true` verifies them against the system's roots.
    pub tls: Toggle<ClusterTls>,
    /// Starts each connection with a PROXY protocol header that names the client.
    pub proxy_protocol: Option<ProxyProtocol>,

    pub balance: Balance,
    /// With `balance = "hash"`: what is hashed. Of several, the first that is present.
    pub hash_key: OneOrMany<RequestKey>,
    /// With `balance = "hash"`: the ring's settings.
    pub hash_ring: HashRing,
    /// Keeps a client on one backend with a cookie. Off by default.
    pub affinity: Toggle<Affinity>,
    /// How long a new or recovered backend takes to reach its full share.
    pub slow_start: Delay,
    /// How long a backend that is drained or removed may take to finish its work.
    pub deregistration_delay: Delay,

    /// Active checks. Off by default.
    pub health_check: Toggle<HealthCheck>,
    /// Ejects a backend that live traffic shows to be worse than the rest. On by default.
    pub outlier: Toggle<Outlier>,
    /// On by default.
    pub retry: Toggle<Retry>,
    /// Sends a second copy of a slow request. Off by default.
    pub hedge: Toggle<Hedge>,
    /// On by default.
    pub circuit_breaker: Toggle<CircuitBreaker>,
    /// Sheds load once the backends are shown to be saturated. On by default.
    pub concurrency_limit: Toggle<ConcurrencyLimit>,
    /// The statuses that count against a backend. May be empty.
    pub failure_statuses: Vec<Status>,

    /// How long a connect may take before another backend is tried.
    pub connect_timeout: Timeout,
    /// How long a TLS handshake may take before another backend is tried.
    pub handshake_timeout: Timeout,
    /// From the end of the request body to the response head, over all attempts. Default: 60 s.
    /// When it is set, backends are told the time left.
    pub timeout: Option<Timeout>,
    /// How long a backend may make no progress in sending or reading a body.
    pub body_timeout: Timeout,
    /// How long a WebSocket or TCP connection may be idle.
    pub tunnel_timeout: Timeout,
    /// How long an unused connection to a backend is kept.
    pub idle_timeout: Timeout,

    /// The most connections to this cluster. Default: a share of the descriptor limit.
    pub max_connections: Option<NonZeroU32>,
    /// The most requests waiting for this cluster. Default: derived from the process's limits.
    pub max_pending: Option<NonZeroU32>,
    /// The most bytes buffered for this cluster. Default: derived from the process's limits.
    pub max_buffered: Option<Size>,
    /// The most requests in flight to each backend, over all shards. Default: no cap.
    pub max_in_flight: Option<NonZeroU32>,
    /// How long a request may wait while every backend is at `max_in_flight`.
    pub queue_timeout: Delay,
}

impl Cluster {
    /// The timeouts of a request that comes by `route`, or of a TCP connection.
    pub fn timeouts(&self, route: Option<&Route>) -> Timeouts {
        let pick = |own: Timeout, of_route: fn(&Route) -> Option<Timeout>| {
            route.and_then(of_route).unwrap_or(own).get()
        };
        let response = route.and_then(|route| route.timeout).or(self.timeout);
        Timeouts {
            connect: pick(self.connect_timeout, |route| route.connect_timeout),
            handshake: pick(self.handshake_timeout, |route| route.handshake_timeout),
            response: response.unwrap_or(DEFAULT_TIMEOUT).get(),
            response_is_configured: response.and_then(Timeout::get).is_some(),
            body: pick(self.body_timeout, |route| route.body_timeout),
            tunnel: pick(self.tunnel_timeout, |route| route.tunnel_timeout),
        }
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            backends: OneOrMany::default(),
            discovery: None,
            autoscale: None,
            protocol: ClusterProtocol::Http1,
            tls: Toggle::OFF,
            proxy_protocol: None,
            balance: Balance::default(),
            hash_key: OneOrMany::default(),
            hash_ring: HashRing::default(),
            affinity: Toggle::OFF,
            slow_start: Delay::from_secs(30),
            deregistration_delay: Delay::from_secs(30),
            health_check: Toggle::OFF,
            outlier: Toggle::on(),
            retry: Toggle::on(),
            hedge: Toggle::OFF,
            circuit_breaker: Toggle::on(),
            concurrency_limit: Toggle::on(),
            failure_statuses: [502, 503, 504].map(Status::new).into(),
            connect_timeout: Timeout::from_secs(2),
            handshake_timeout: Timeout::from_secs(5),
            timeout: None,
            body_timeout: Timeout::from_secs(300),
            tunnel_timeout: Timeout::from_secs(3600),
            idle_timeout: Timeout::from_secs(60),
            max_connections: None,
            max_pending: None,
            max_buffered: None,
            max_in_flight: None,
            queue_timeout: Delay::from_secs(5),
        }
    }
}

/// A cluster's timeouts after a route's overrides. `None` is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    pub handshake: Option<Duration>,
    pub response: Option<Duration>,
    /// Whether `response` was asked for, so that backends are told the time left.
    pub response_is_configured: bool,
    pub body: Option<Duration>,
    pub tunnel: Option<Duration>,
}

/// One entry of `backends`.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub address: BackendAddress,
    pub weight: NonZeroU32,
    pub name: Option<String>,
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { address: text.parse()?, weight: NonZeroU32::MIN, name: None })
    }
}

impl Textual for Backend {
    const EXPECTED: &str = "an address such as \"10.0.0.1:8080\", or a table with an `address`";

    fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let BackendTable { address, weight, name } = BackendTable::deserialize(table)?;
        Ok(Self { address, weight: weight.map_or(NonZeroU32::MIN, |weight| weight.0), name })
    }
}

textual!(Backend, or BackendTable);

/// A backend with a weight or a name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BackendTable {
    address: BackendAddress,
    /// Its share of traffic relative to the others, from 1 (the default) to 1000.
    #[schemars(with = "Option<NonZeroU32>")]
    weight: Option<Weight>,
    /// Identifies it in the hash ring, commands and metrics, in place of its address.
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "i64")]
struct Weight(NonZeroU32);

impl TryFrom<i64> for Weight {
    type Error = String;

    fn try_from(weight: i64) -> Result<Self, String> {
        let weight = u32::try_from(weight).ok().filter(|weight| *weight <= HEAVIEST);
        weight
            .and_then(NonZeroU32::new)
            .map(Self)
            .ok_or_else(|| format!("a weight is from 1 to {HEAVIEST}"))
    }
}

/// The HTTP version spoken to backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClusterProtocol {
    Http1,
    /// By ALPN over TLS, and by prior knowledge without. gRPC needs it.
    Http2,
}

/// A version of the PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProxyProtocol {
    V1,
    V2,
}

/// TLS towards backends.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterTls {
    /// A PEM file of the authorities to trust. Default: the system's roots.
    pub ca: Option<InputFile>,
    /// The name to send and verify. Default: the backend's host name or IP address.
    pub server_name: Option<String>,
    /// `false` accepts any certificate, from anyone.
    pub verify: bool,
    /// A PEM file: the client certificate to present, then its chain.
    pub cert: Option<InputFile>,
    /// A PEM file: the key of `cert`.
    pub key: Option<InputFile>,
}

impl Default for ClusterTls {
    fn default() -> Self {
        Self { ca: None, server_name: None, verify: true, cert: None, key: None }
    }
}

/// The highest weight of a backend.
pub const HEAVIEST: u32 = 1000;
const DEFAULT_TIMEOUT: Timeout = Timeout::from_secs(60);

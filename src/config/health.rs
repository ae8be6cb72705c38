//! Active checks and outlier ejection.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    ClusterProtocol, ClusterTls, FieldName, MethodName, OneOrMany, Period, Ratio, Secret, Textual,
    Toggle, textual,
};

/// Asks each backend whether it is ready.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HealthCheck {
    /// The path to request. With neither this nor `grpc`, the check is a TCP connect.
    pub path: Option<String>,
    /// Calls the standard gRPC health service.
    pub grpc: Toggle<GrpcCheck>,
    /// Default: GET.
    pub method: Option<MethodName>,
    /// The `Host` to send. Default: the backend's host name or address.
    pub host: Option<String>,
    /// Further fields to send.
    pub headers: BTreeMap<FieldName, Secret>,
    /// The statuses that pass, such as `200` or `"200-299"`. Default: 200 to 399.
    pub expected_status: OneOrMany<StatusRange>,
    /// Checks another port. `protocol`, `tls` and the PROXY protocol then no longer follow the
    /// cluster's.
    pub port: Option<NonZeroU16>,
    /// Default: the cluster's, or HTTP/1.1 with a `port`.
    pub protocol: Option<ClusterProtocol>,
    /// Default: the cluster's, or none with a `port`.
    pub tls: Option<Toggle<ClusterTls>>,
    pub interval: Period,
    /// For the whole check, from the connect to the answer.
    pub timeout: Period,
    /// Failures in a row that take a backend out.
    pub unhealthy_threshold: NonZeroU32,
    /// Passes in a row that bring it back.
    pub healthy_threshold: NonZeroU32,
    pub on_unhealthy: OnUnhealthy,
    /// Once fewer than this share of the backends that passed in the last minute still pass,
    /// those that fail but accept connections are used too. 0 turns this off.
    pub panic_threshold: Ratio,
}

impl HealthCheck {
    pub fn expects(&self, status: u16) -> bool {
        let default = [StatusRange::new(200, 399)];
        let ranges =
            if self.expected_status.is_empty() { &default } else { &*self.expected_status };
        ranges.iter().any(|range| (range.first..=range.last).contains(&status))
    }
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self {
            path: None,
            grpc: Toggle::OFF,
            method: None,
            host: None,
            headers: BTreeMap::new(),
            expected_status: OneOrMany::default(),
            port: None,
            protocol: None,
            tls: None,
            interval: Period::from_secs(10),
            timeout: Period::from_secs(5),
            unhealthy_threshold: const { NonZeroU32::new(2).unwrap() },
            healthy_threshold: const { NonZeroU32::new(5).unwrap() },
            on_unhealthy: OnUnhealthy::Finish,
            panic_threshold: Ratio::new(0.5),
        }
    }
}

/// A call to `grpc.health.v1.Health/Check`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrpcCheck {
    /// The service to ask about. Default: the server as a whole.
    pub service: String,
}

/// What becomes of the open connections of a backend that fails its check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnUnhealthy {
    /// They finish their work.
    Finish,
    /// They are ended at once, as a database failover needs.
    Close,
}

/// One status, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatusRange {
    first: u16,
    last: u16,
}

impl StatusRange {
    pub const fn new(first: u16, last: u16) -> Self {
        Self { first, last }
    }
}

impl FromStr for StatusRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 200..), Ok(last @ ..600)) if first <= last => Ok(Self { first, last }),
            _ => Err(format!("{text:?} is not {}", Self::EXPECTED)),
        }
    }
}

impl Textual for StatusRange {
    const EXPECTED: &str = "a status from 200 to 599, or a range such as \"200-299\"";

    fn from_integer(status: u64) -> Option<Self> {
        status.to_string().parse().ok()
    }
}

textual!(StatusRange, or u64);

/// Ejects a backend that live traffic shows to be worse than the rest.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outlier {
    /// Failures in a row that eject a backend, unless the others fail too. 0 turns this off.
    pub consecutive_failures: u32,
    /// Ejects a backend whose share of errors is clearly above the others'.
    pub error_rate: bool,
    /// Ejects a backend that stays three times slower than the set's median.
    pub latency: bool,
    /// How long the first ejection lasts. Each further one doubles it.
    pub cool_down: Period,
    pub max_cool_down: Period,
    /// The largest share of the set that may be ejected at once, up to 0.5.
    pub max_ejected: Ratio,
}

impl Default for Outlier {
    fn default() -> Self {
        Self {
            consecutive_failures: 5,
            error_rate: true,
            latency: true,
            cool_down: Period::from_secs(10),
            max_cool_down: Period::from_secs(300),
            max_ejected: Ratio::new(0.5),
        }
    }
}

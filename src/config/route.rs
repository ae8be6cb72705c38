//! What happens to an HTTP request.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{
    CircuitBreaker, ConcurrencyLimit, Conditions, FieldEdits, FieldName, HealthCheck, Hedge,
    HostPattern, MethodName, Network, OneOrMany, Pattern, RateLimit, RequestKey, Retry, Rewrite,
    RoutePath, Size, Status, Template, Textual, Timeout, Toggle, ValueTest, textual,
};
use crate::http::Criticality;

/// Conditions, all of which must hold, and one of `cluster`, `split`, `redirect` and `reply`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Route {
    /// Its name in metrics and logs. Default: made from its conditions.
    #[schemars(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The listeners that it serves, by name. Default: every HTTP listener.
    pub listeners: OneOrMany<String>,

    /// The host, in any case and on any port. `*.example.com` is every name under that domain.
    pub host: OneOrMany<HostPattern>,
    /// The whole path.
    pub path: OneOrMany<RoutePath>,
    /// Whole leading segments: `/a` matches `/a` and `/a/b`, not `/ab`.
    pub path_prefix: OneOrMany<RoutePath>,
    /// A regex that matches somewhere in the path; anchor it with `^` and `$`.
    pub path_regex: OneOrMany<Pattern>,
    pub method: OneOrMany<MethodName>,
    /// Header fields, by name.
    #[serde(deserialize_with = "super::unique_keys")]
    pub header: BTreeMap<FieldName, OneOrMany<ValueTest>>,
    /// Cookies, by name.
    pub cookie: BTreeMap<String, OneOrMany<ValueTest>>,
    /// Query parameters, by name.
    pub query: BTreeMap<String, OneOrMany<ValueTest>>,
    /// The client's address, as reported by `trusted_proxies` if it came through one.
    pub client_ip: OneOrMany<Network>,
    pub not: Option<Box<Conditions>>,

    /// The cluster that gets the request.
    pub cluster: Option<String>,
    /// Several clusters that share the requests by weight.
    pub split: OneOrMany<Share>,
    /// With `split`: requests with the same key stay on the same side.
    pub sticky: OneOrMany<RequestKey>,
    /// The cluster to use when the chosen one cannot be reached, or its breaker is open.
    pub fallback: Option<String>,
    /// Sends the client elsewhere.
    pub redirect: Option<Redirect>,
    pub reply: Option<Reply>,

    pub rewrite: Rewrite,
    pub request_headers: FieldEdits,
    pub response_headers: FieldEdits,

    /// How late its requests are shed in an overload. Default: `normal`.
    pub criticality: Option<Criticality>,
    /// A larger request body gets 413. Default: no cap.
    pub max_request_body: Option<Size>,
    /// Off by default.
    pub rate_limit: Toggle<RateLimit>,
    /// A check of its own, so that a backend can be out for this route alone.
    pub health_check: Toggle<HealthCheck>,

    /// Overrides the cluster's.
    pub timeout: Option<Timeout>,
    /// Overrides the cluster's.
    pub connect_timeout: Option<Timeout>,
    /// Overrides the cluster's.
    pub handshake_timeout: Option<Timeout>,
    /// Overrides the cluster's.
    pub body_timeout: Option<Timeout>,
    /// Overrides the cluster's.
    pub tunnel_timeout: Option<Timeout>,
    /// Overrides the cluster's.
    pub retry: Option<Toggle<Retry>>,
    /// Overrides the cluster's.
    pub hedge: Option<Toggle<Hedge>>,
    /// Overrides the cluster's.
    pub circuit_breaker: Option<Toggle<CircuitBreaker>>,
    /// Overrides the cluster's.
    pub concurrency_limit: Option<Toggle<ConcurrencyLimit>>,
    /// Overrides the cluster's. May be empty.
    pub failure_statuses: Option<Vec<Status>>,
}

impl Route {
    /// Every cluster that it may send a request to, the fallback last.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        let shares = self.split.iter().map(|share| &share.cluster);
        self.cluster.iter().chain(shares).chain(&self.fallback).map(String::as_str)
    }

    /// The conditions that must hold, in the form that `not` has.
    pub fn conditions(&self) -> Conditions {
        Conditions {
            host: self.host.clone(),
            path: self.path.clone(),
            path_prefix: self.path_prefix.clone(),
            path_regex: self.path_regex.clone(),
            method: self.method.clone(),
            header: self.header.clone(),
            cookie: self.cookie.clone(),
            query: self.query.clone(),
            client_ip: self.client_ip.clone(),
        }
    }
}

/// One side of a split.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `cluster` and `weight`")]
pub struct Share {
    pub cluster: String,
    /// Its share, relative to the others. May be 0.
    pub weight: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Redirect {
    pub to: Template,
    pub status: Status,
}

impl FromStr for Redirect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { to: text.parse()?, status: DEFAULT_REDIRECT })
    }
}

impl Textual for Redirect {
    const EXPECTED: &str = "a location such as \"https://{host}{uri}\", or { to, status }";

    fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let RedirectTable { to, status } = RedirectTable::deserialize(table)?;
        Ok(Self { to, status: status.unwrap_or(DEFAULT_REDIRECT) })
    }
}

textual!(Redirect, or RedirectTable);

/// A redirect with a status of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RedirectTable {
    /// The `Location`.
    to: Template,
    /// 301, 302, 303, 307 (the default) or 308.
    status: Option<Status>,
}

/// A fixed response.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of `status` and `body`")]
pub struct Reply {
    pub status: Status,
    /// Sent as it is. It is plain text unless `response_headers` sets `Content-Type`.
    pub body: String,
}

impl Default for Reply {
    fn default() -> Self {
        Self { status: Status::new(200), body: String::new() }
    }
}

/// Keeps the method and body, and no browser remembers a mistake for good.
const DEFAULT_REDIRECT: Status = Status::new(307);

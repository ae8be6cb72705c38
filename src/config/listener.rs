//! Where clients connect.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BindAddress, HostPattern, InputFile, Network, OneOrMany, Timeout};

/// One or more addresses that accept clients in the same way.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with an `address`")]
pub struct Listener {
    /// The name that routes and metrics use. Default: the first address.
    #[schemars(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// One address or several. Required.
    pub address: OneOrMany<BindAddress>,
    pub protocol: ListenerProtocol,
    /// TCP only: the cluster that gets each connection, or each one that no `sni` rule matches.
    pub cluster: Option<String>,
    /// TCP only: clusters by the server name in the TLS hello. The first match wins.
    pub sni: Vec<SniRule>,
    /// Terminates TLS.
    pub tls: Option<ListenerTls>,
    /// Requires a PROXY protocol header, v1 or v2, at the start of each connection.
    pub proxy_protocol: bool,
    /// HTTP only: the peers whose forwarding and criticality fields are believed.
    pub trusted_proxies: Vec<Network>,
    /// How long a client may take to send a request head, a TLS handshake or a PROXY header.
    pub head_timeout: Timeout,
    /// HTTP only: how long a connection may be idle between requests.
    pub idle_timeout: Timeout,
    /// HTTP only: how long a client may make no progress in sending or reading a body.
    pub body_timeout: Timeout,
    pub half_close: HalfClose,
    pub ambiguous_paths: AmbiguousPaths,
    /// The most open connections, over all shards. Default: as many as the descriptor limit allows.
    pub max_connections: Option<NonZeroU32>,
    /// HTTP only: the most concurrent streams on an HTTP/2 connection.
    pub max_streams: NonZeroU32,
}

impl Listener {
    /// Every cluster that it may send a TCP connection to.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.cluster.iter().chain(self.sni.iter().map(|rule| &rule.cluster)).map(String::as_str)
    }
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            name: String::new(),
            address: OneOrMany::default(),
            protocol: ListenerProtocol::Http,
            cluster: None,
            sni: Vec::new(),
            tls: None,
            proxy_protocol: false,
            trusted_proxies: Vec::new(),
            head_timeout: Timeout::from_secs(10),
            idle_timeout: Timeout::from_secs(75),
            body_timeout: Timeout::from_secs(300),
            half_close: HalfClose::Abort,
            ambiguous_paths: AmbiguousPaths::Refuse,
            max_connections: None,
            max_streams: const { NonZeroU32::new(256).unwrap() },
        }
    }
}

/// What a listener's clients speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ListenerProtocol {
    /// HTTP/1.1 and HTTP/2, by ALPN or by prior knowledge.
    Http,
    /// Any bytes, relayed as they are.
    Tcp,
}

/// HTTP only: what it means when an HTTP/1.1 client stops sending while it awaits a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HalfClose {
    /// The client has gone: cancel the request.
    Abort,
    /// The client is still reading: deliver the response.
    Wait,
}

/// HTTP only: how to route a path that servers read in different ways, such as `/a/..%2Fb`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AmbiguousPaths {
    /// Forward it only if every reading takes the same route.
    Refuse,
    /// Resolve dot segments, and take `%2F`, `\`, `;` and `//` as they stand.
    Strict,
    /// Also split at `%2F` and `\`, merge slashes, and ignore `;` parameters.
    Lenient,
}

/// The cluster for some TLS server names.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `host` and `cluster`")]
pub struct SniRule {
    pub host: OneOrMany<HostPattern>,
    pub cluster: String,
}

/// TLS towards clients.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `certificates`")]
pub struct ListenerTls {
    /// Chosen by the client's server name; the first is the default.
    pub certificates: OneOrMany<Certificate>,
    /// Asks clients for a certificate signed by an authority in this PEM file.
    pub client_ca: Option<InputFile>,
    #[serde(default)]
    pub client_auth: ClientAuth,
}

/// A certificate and its private key.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `cert` and `key`")]
pub struct Certificate {
    /// A PEM file: the certificate, then its chain.
    pub cert: InputFile,
    /// A PEM file: the private key.
    pub key: InputFile,
}

/// With `client_ca`: whether a client must have a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Required,
    /// A client may present none, but not a bad one.
    Optional,
}

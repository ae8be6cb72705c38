//! Settings of the process as a whole.

use std::net::Ipv4Addr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BindAddress, Delay, InputFile, OutputFile, Secret, Size, Textual, Timeout, textual};
use crate::metrics::access_log;

/// A name that is a token in a Structured Field, so it needs no quotes in `Proxy-Status`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeploymentName(String);

impl DeploymentName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for DeploymentName {
    fn default() -> Self {
        Self("shardgate".into())
    }
}

impl FromStr for DeploymentName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !text.starts_with(|c: char| c.is_ascii_alphabetic()) || !text.bytes().all(is_allowed) {
            return Err(format!("{text:?} is not {}", Self::EXPECTED));
        }
        Ok(Self(text.into()))
    }
}

textual!(DeploymentName: "a name that starts with a letter and holds only letters, digits, `-`, `_` and `.`");

/// The admin server: status, metrics, the dashboard and actions.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Admin {
    /// Where it listens. Default: `127.0.0.1:9901`. Any address but loopback needs a `token`.
    pub address: BindAddress,
    /// A second address that serves only `/metrics`, `/live` and `/ready`, with no token.
    pub metrics_address: Option<BindAddress>,
    /// The bearer token that everything but `/live` and `/ready` then requires.
    pub token: Option<Secret>,
    /// Directories in which a pushed configuration may name files that this one does not.
    pub push_directories: Vec<InputFile>,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            address: BindAddress((Ipv4Addr::LOCALHOST, 9901).into()),
            metrics_address: None,
            token: None,
            push_directories: Vec::new(),
        }
    }
}

/// How shards use the machine.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Runtime {
    pub kernel_features: KernelFeatures,
    /// The memory, per shard, within which buffers may grow to speed up large bodies.
    pub buffer_memory: Size,
}

impl Default for Runtime {
    fn default() -> Self {
        Self { kernel_features: KernelFeatures::Best, buffer_memory: Size::mib(64) }
    }
}

/// Which io_uring features to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KernelFeatures {
    /// The best that the running kernel has.
    #[serde(rename = "best")]
    Best,
    /// Only those of Linux 5.8.
    #[serde(rename = "5.8")]
    Linux5_8,
}

/// What follows SIGTERM.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Shutdown {
    /// How long to keep accepting connections after `/ready` starts to fail.
    pub delay: Delay,
    /// How long work in flight may then take to finish.
    pub timeout: Timeout,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Delay::from_secs(5), timeout: Timeout::from_secs(30) }
    }
}

/// Bounds that hold for every listener and route.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// The largest head. A larger request gets 431, and a larger response becomes 502.
    pub head_size: Size,
    /// The most fields in a head.
    pub head_fields: NonZeroUsize,
    /// How much of a request body is kept for a retry. Larger ones stream and are not retried.
    pub retry_body: Size,
    /// The most keys that all rate limits together remember. The fullest buckets go first.
    pub rate_limit_keys: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_size: Size::kib(64),
            head_fields: const { NonZeroUsize::new(256).unwrap() },
            retry_body: Size::kib(64),
            rate_limit_keys: const { NonZeroU32::new(262_144).unwrap() },
        }
    }
}

/// The access log.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccessLog {
    /// The file to append to. Default: standard output.
    pub path: Option<OutputFile>,
    pub format: access_log::Format,
}

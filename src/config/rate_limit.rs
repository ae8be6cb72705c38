//! Rate limits and the stores that share them.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{InputFile, KeyPath, OneOrMany, Period, Problem, RequestKey, Secret};

/// Answers 429 once requests come faster than a rate.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests are allowed in each `per`.
    pub requests: NonZeroU32,
    pub per: Period,
    /// How many may come at once after a quiet spell. Default: `requests`.
    pub burst: Option<NonZeroU32>,
    /// What has a limit of its own; of several, the first that is present. Default: the route.
    pub key: OneOrMany<RequestKey>,
    /// The store that makes the limit hold across the fleet. Default: this process alone.
    pub store: Option<String>,
    /// Whether admitted requests get the `RateLimit` fields too. Refused ones always do.
    pub advertise: bool,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            requests: const { NonZeroU32::new(100).unwrap() },
            per: Period::from_secs(1),
            burst: None,
            key: OneOrMany::default(),
            store: None,
            advertise: true,
        }
    }
}

/// A Redis or Valkey server.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct Store {
    /// `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS.
    pub url: Secret,
    /// The password, in place of any in the URL.
    pub password: Option<Secret>,
    /// A PEM file of the authorities to trust. Default: the system's roots.
    pub ca: Option<InputFile>,
    /// Starts the name of every key. Fleets that share a server but not their limits need their own.
    #[serde(default = "Store::default_prefix")]
    pub prefix: String,
    /// How long a request waits for the store before this process judges it alone.
    #[serde(default = "Store::default_timeout")]
    pub timeout: Period,
}

impl Store {
    /// Reads its secrets and authorities.
    pub fn access(&self, name: &str) -> Result<StoreAccess, Problem> {
        let fail =
            |key, message: String| Problem::new(KeyPath::new("stores").key(name).key(key), message);
        let url = self.url.reveal().map_err(|cause| fail("url", cause))?;
        let password = self.password.as_ref().map(Secret::reveal).transpose();
        let authorities = self.ca.as_ref().map(read_authorities).transpose();
        Ok(StoreAccess {
            url,
            password: password.map_err(|cause| fail("password", cause))?,
            authorities: authorities.map_err(|cause| fail("ca", cause))?,
            prefix: self.prefix.clone(),
            timeout: self.timeout.get(),
        })
    }

    fn default_prefix() -> String {
        "shardgate".into()
    }

    fn default_timeout() -> Period {
        Period::from_millis(250)
    }
}

/// A store with its secrets read. A reload reconnects only if this has changed.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreAccess {
    pub url: String,
    pub password: Option<String>,
    pub authorities: Option<Vec<u8>>,
    pub prefix: String,
    pub timeout: Duration,
}

impl fmt::Debug for StoreAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreAccess").finish_non_exhaustive()
    }
}

pub fn read_authorities(path: &InputFile) -> Result<Vec<u8>, String> {
    let name = path.display();
    let pem = std::fs::read(&**path).map_err(|error| format!("cannot read {name}: {error}"))?;
    CertificateDer::from_pem_slice(&pem).map_err(|_| format!("{name} holds no PEM certificate"))?;
    Ok(pem)
}

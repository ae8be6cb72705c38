//! Where queries go.

use reqwest::{Certificate, Client, Url, redirect};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Delay, InputFile, KeyPath, Problem, Secret, read_authorities};

/// The server that answers each `query`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct Prometheus {
    /// Such as `http://prometheus:9090`, with a user and password if it needs them.
    pub url: Secret,
    /// A bearer token.
    pub token: Option<Secret>,
    /// A PEM file of the authorities to trust. Default: the system's roots.
    pub ca: Option<InputFile>,
    /// How long a change in the fleet takes to show fully in a query's answer.
    #[serde(default = "usual_delay")]
    pub delay: Delay,
}

impl Prometheus {
    /// A client, and the address of instant queries. Connects to nothing.
    pub fn access(&self, cluster: &str) -> Result<(Client, Url), Problem> {
        let at = KeyPath::cluster(cluster).key("autoscale").key("prometheus");
        let fail = |key, message: String| Problem::new(at.key(key), message);
        let url = self.url.reveal().map_err(|cause| fail("url", cause))?;
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            fail("url", "this is not a URL such as http://prometheus:9090".into())
        })?;
        url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
        self.token
            .as_ref()
            .map(Secret::reveal)
            .transpose()
            .map_err(|cause| fail("token", cause))?;

        let builder = Client::builder().redirect(redirect::Policy::none()).no_proxy();
        let builder = match (url.scheme(), &self.ca) {
            ("http", None) => builder.tls_certs_only([]),
            ("http", Some(_)) => return Err(fail("ca", "`ca` needs an https:// URL".into())),
            (_, None) => builder,
            (_, Some(file)) => {
                let pem = read_authorities(file).map_err(|cause| fail("ca", cause))?;
                let roots = Certificate::from_pem_bundle(&pem);
                builder.tls_certs_only(roots.map_err(|error| fail("ca", error.to_string()))?)
            }
        };
        Ok((builder.build().map_err(|error| fail("url", error.to_string()))?, url))
    }
}

fn usual_delay() -> Delay {
    Delay::from_secs(60)
}

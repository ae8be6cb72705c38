//! Talks to a running balancer's admin server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;

use crate::control::Done;

#[derive(Clone, Debug, clap::Args)]
pub struct Admin {
    /// The balancer's admin address
    #[arg(long = "admin", id = "admin", value_name = "ADDR", env = "SHARDGATE_ADMIN")]
    #[arg(default_value = "127.0.0.1:9901")]
    address: String,
    /// Its token. Other users can see arguments, so prefer the variable or --token-file
    #[arg(long, env = "SHARDGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds its token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Admin {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.get_within(path, READ_TIMEOUT).await
    }

    pub async fn get_within<T: DeserializeOwned>(
        &self,
        path: &str,
        limit: Duration,
    ) -> anyhow::Result<T> {
        self.call(self.request(Method::GET, path)?.timeout(limit)).await
    }

    /// Waits as long as the action takes, and prints its outcome.
    pub async fn act(&self, request: reqwest::RequestBuilder) -> anyhow::Result<()> {
        let done: Done = self.call(request).await?;
        done.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        super::print(&done.message)
    }

    pub fn request(&self, method: Method, path: &str) -> anyhow::Result<reqwest::RequestBuilder> {
        // The admin server has no TLS, and a container may have no roots to load.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.connect_timeout(CONNECT_TIMEOUT).build()?;
        let address = self.address.trim_start_matches("http://").trim_end_matches('/');
        let port = address.trim_start_matches(':').parse::<u16>();
        let address = port.map_or(address.into(), |port| format!("127.0.0.1:{port}"));
        let url = reqwest::Url::parse(&format!("http://{address}{path}"))
            .map_err(|_| anyhow!("{:?} is not an address such as 127.0.0.1:9901", self.address))?;
        let request = client.request(method, url);
        let token = match &self.token_file {
            Some(file) => Some(
                std::fs::read_to_string(file)
                    .with_context(|| format!("cannot read {}", file.display()))?,
            ),
            None => self.token.clone(),
        };
        Ok(match token {
            Some(token) => request.bearer_auth(token.trim_start_matches('\u{feff}').trim()),
            None => request,
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        request: reqwest::RequestBuilder,
    ) -> anyhow::Result<T> {
        let address = &self.address;
        let unanswered = |error: reqwest::Error| {
            anyhow!(
                "no answer from {address}: {}\n\
                 Is shardgate running? If its admin server is elsewhere, give --admin ADDR.",
                anyhow!(error).root_cause()
            )
        };
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let body = response.text().await.map_err(unanswered)?;
        match status {
            StatusCode::OK => serde_json::from_str(&body).with_context(|| {
                format!("{address} did not answer as this version's admin server does")
            }),
            StatusCode::UNAUTHORIZED if self.token.is_some() || self.token_file.is_some() => {
                bail!("{address} refused this token; it must be the balancer's `admin.token`")
            }
            StatusCode::UNAUTHORIZED => {
                bail!("{address} needs its token: set SHARDGATE_TOKEN, or give --token-file FILE")
            }
            _ if body.trim().is_empty() => bail!("{address} answered {status}"),
            _ => bail!("{}", body.trim_end()),
        }
    }
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

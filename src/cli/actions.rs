//! Commands that change a running balancer.

use std::path::PathBuf;

use reqwest::Method;
use reqwest::header::IF_MATCH;

use super::client::Admin;
use crate::config::Source;

#[derive(Debug, clap::Args)]
pub struct Reload {
    /// Go back to the local file, if a pushed configuration is in force
    #[arg(long)]
    discard_pushed: bool,
    #[command(flatten)]
    admin: Admin,
}

impl Reload {
    pub async fn run(self) -> anyhow::Result<()> {
        let (method, path) = if self.discard_pushed {
            (Method::DELETE, "/config")
        } else {
            (Method::POST, "/reload")
        };
        self.admin.act(self.admin.request(method, path)?).await
    }
}

#[derive(Debug, clap::Args)]
pub struct Push {
    /// A whole configuration, in TOML or JSON
    file: PathBuf,
    /// Check it on the balancer, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless this version is in force
    #[arg(long, value_name = "VERSION")]
    if_version: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut request = self.admin.request(Method::PUT, "/config")?;
        if let Some(version) = &self.if_version {
            request = request.header(IF_MATCH, format!("\"{version}\""));
        }
        let text = Source::read(&self.file)?.text;
        self.admin.act(request.query(&[("dry_run", self.dry_run)]).body(text)).await
    }
}

#[derive(Debug, clap::Args)]
pub struct Backend {
    /// The backend's name, or its address
    backend: String,
    /// Only in this cluster [default: in every cluster that has it]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

impl Backend {
    pub async fn act(self, path: &str) -> anyhow::Result<()> {
        let query = [("backend", Some(&self.backend)), ("cluster", self.cluster.as_ref())];
        self.admin.act(self.admin.request(Method::POST, path)?.query(&query)).await
    }
}

pub async fn upgrade(admin: Admin) -> anyhow::Result<()> {
    admin.act(admin.request(Method::POST, "/upgrade")?).await
}

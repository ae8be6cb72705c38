//! `status`: a running balancer at a glance.

use serde_json::Value;

use super::client::Admin;
use super::view::View;
use super::watch;

#[derive(Debug, clap::Args)]
pub struct Status {
    /// Print the whole of /status; with --watch, one line of it each second
    #[arg(long)]
    json: bool,
    /// Keep it up to date, with rates in place of totals, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    admin: Admin,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = &self.admin;
        match (self.watch, self.json) {
            (true, true) => watch::documents(admin, admin.get("/status").await?).await,
            (true, false) => watch::show(admin, admin.get("/status").await?).await,
            (false, true) => super::print(format!("{:#}", admin.get::<Value>("/status").await?)),
            (false, false) => super::print(View::totals(&admin.get("/status").await?).whole()),
        }
    }
}

//! `status`: a running balancer at a glance.

use serde_json::Value;

use super::client::Admin;
use super::view::{Snapshot, View};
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
        let document: Value = self.admin.get("/status").await?;
        match (self.watch, self.json) {
            (true, true) => watch::documents(&self.admin, document).await,
            (true, false) => watch::show(&self.admin, Snapshot::new(document)?).await,
            (false, true) => super::print(serde_json::to_string_pretty(&document)?),
            (false, false) => super::print(View::totals(&Snapshot::new(document)?).whole()),
        }
    }
}

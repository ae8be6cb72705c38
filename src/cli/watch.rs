//! `status --watch`.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use console::style;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::client::Admin;
use super::screen::{Interruption, Screen, say};
use super::table::first_line;
use super::view::View;
use crate::control::status::Status;

/// Outlasts the balancer: it says that the connection is lost, and carries on when that is back.
pub async fn show(admin: &Admin, first: Status) -> Result<()> {
    let mut interruption = Interruption::catch()?;
    let screen = Screen::is_available().then(Screen::open).transpose()?;
    interruption.unless(follow(admin, first, screen.as_ref())).await.map(drop)
}

pub async fn documents(admin: &Admin, mut document: Value) -> Result<()> {
    let mut interruption = Interruption::catch()?;
    let printing = async {
        loop {
            say(&document.to_string())?;
            sleep(INTERVAL).await;
            document = admin.get("/status").await?;
        }
    };
    interruption.unless::<()>(printing).await.map(drop)
}

async fn follow(admin: &Admin, first: Status, screen: Option<&Screen>) -> Result<()> {
    let mut watch = Watch { now: first, before: None, failure: None };
    let (mut resized, mut ticks) = (signal(SignalKind::window_change())?, interval(INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    loop {
        match screen {
            Some(screen) => screen.draw(|height, _| watch.frame(height))?,
            None => say(&(watch.text() + "\n"))?,
        }
        tokio::select! {
            _ = ticks.tick() => watch.update(admin).await,
            _ = resized.recv(), if screen.is_some() => {}
        }
    }
}

struct Watch {
    now: Status,
    before: Option<Status>,
    failure: Option<String>,
}

impl Watch {
    async fn update(&mut self, admin: &Admin) {
        match admin.get_within("/status", PATIENCE).await {
            Ok(next) => {
                (self.before, self.failure) = (Some(mem::replace(&mut self.now, next)), None);
            }
            Err(error) => {
                let since = self.now.time.strftime("%H:%M:%S");
                let line = format!("LOST since {since} UTC: {}", first_line(&error.to_string()));
                self.failure = Some(style(line).red().reverse().to_string());
            }
        }
    }

    fn frame(&self, height: usize) -> String {
        let banner = self.failure.iter().map(|failure| format!("{failure}\n")).collect::<String>();
        let room = height.saturating_sub(banner.lines().count());
        banner + &self.view().fit(room, View::everything)
    }

    fn text(&self) -> String {
        self.failure.clone().unwrap_or_else(|| self.view().whole())
    }

    fn view(&self) -> View<'_> {
        View::live(&self.now, self.before.as_ref())
    }
}

const INTERVAL: Duration = Duration::from_secs(1);
/// Figures that are older must not pass for current ones.
const PATIENCE: Duration = Duration::from_secs(5);

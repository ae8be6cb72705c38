//! `demo`: a bad day, on a live screen or in plain lines.

mod story;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use console::style;
use tokio::time::sleep;

use self::story::Story;
use super::screen::{Interruption, Screen, say};
use super::view::{View, paragraphs};
use crate::demo::{self, Settings};

#[derive(Debug, clap::Args)]
pub struct Demo {
    /// Play the day in about half the time
    #[arg(long)]
    quick: bool,
    /// A loopback address for the dashboard and the admin server [default: a free port]
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true)]
    admin: SocketAddr,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.admin.ip().is_loopback(),
            "the demo serves only on loopback, such as --admin 127.0.0.1:9901\n\
             To see it from another machine, forward that port with `ssh -L`."
        );
        let mut interruption = Interruption::catch()?;
        let length = if self.quick { QUICK } else { 1.0 };
        let settings = Settings { admin: self.admin, length, services: super::services };
        let demo = demo::Demo::start(settings).await?;
        let outcome = present(&demo, &mut interruption).await;
        demo.stop().await;
        outcome
    }
}

async fn present(demo: &demo::Demo, interruption: &mut Interruption) -> Result<()> {
    let title = format!("A bad day for shardgate. Dashboard: http://{}/", demo.admin);
    let (story, is_live) = (RefCell::new(Story::default()), Screen::is_available());
    super::print(&title)?;
    let day = async {
        if !is_live {
            return demo
                .play(|news| story.borrow_mut().hear(news).iter().try_for_each(|it| say(it)))
                .await;
        }
        let note = |news| {
            story.borrow_mut().hear(news);
            Ok(())
        };
        tokio::select! {
            played = demo.play(note) => played,
            failed = show(demo, &title, &story) => failed,
        }
    };
    let is_over = interruption.unless(day).await?.is_some();

    let story = story.into_inner();
    if is_live {
        super::print(story.lines().join("\n"))?;
    }
    let snapshot = demo.control.status().await;
    super::print(format!("\n{}", story.summary(&View::totals(&snapshot))))?;
    if is_live && is_over {
        super::print(format!(
            "\nThe load is back to normal, and the fleet will shrink. For {} minutes more:\n  \
             http://{admin}/\n  shardgate status --watch --admin {admin}\nCtrl-C ends the demo.",
            ENCORE.as_secs() / 60,
            admin = demo.admin,
        ))?;
        let encore = tokio::time::timeout(ENCORE, demo.control.stopped());
        interruption.unless(async { Ok(encore.await) }).await?;
    }
    Ok(())
}

/// Returns only if it fails.
async fn show(demo: &demo::Demo, title: &str, story: &RefCell<Story>) -> Result<()> {
    let (screen, mut snapshots) = (Screen::open()?, VecDeque::new());
    loop {
        if snapshots.len() > FRAMES_PER_RATE {
            snapshots.pop_front();
        }
        let now = demo.control.status().await;
        screen.draw(|height, width| {
            let story =
                story.borrow().latest((height / 3).max(height.saturating_sub(LOWER_LINES)), width);
            View::live(&now, snapshots.front()).fit(height, |view, rows| {
                let title = style(title).bold();
                paragraphs([
                    format!("{title}\n{story}"),
                    view.clusters(rows),
                    view.shards(rows.saturating_sub(WHOLE_FLEET)),
                ])
            })
        })?;
        snapshots.push_back(now);
        sleep(FRAME).await;
    }
}

const QUICK: f64 = 0.4;
const FRAME: Duration = Duration::from_millis(250);
const FRAMES_PER_RATE: usize = 4;
/// The shards get the room that is left once this many backends have a line.
const WHOLE_FLEET: usize = 10;
/// What the title, the whole fleet and the shards take.
const LOWER_LINES: usize = 23;
/// How long a viewer has for the dashboard once the day is over.
const ENCORE: Duration = Duration::from_secs(600);

//! Replacing this process with whatever binary is now at its path.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::id as pid;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use sd_notify::NotifyState;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::handover::{Bequest, Channel, Verdict};
use super::lifecycle::notify;
use super::start::{CLUSTERS, EVENTS};
use super::{Control, Done, Phase, Refusal, Sockets, blocking};
use crate::event::{Event, Severity};

impl Control {
    /// Returns once the new process serves. This one then finishes its work and stops.
    pub async fn upgrade(self: &Arc<Self>) -> Result<Done, Refusal> {
        self.change(|control| async move {
            let (successor, version) = control.start_successor().await.map_err(|error| {
                let message =
                    format!("the upgrade failed, and the old process carries on: {error:#}");
                control.journal.record(Event::new(Severity::Warning, "upgrade_failed", &message));
                Refusal::Failed(message)
            })?;

            // systemd may miss a message from a process that it did not start.
            notify(&[NotifyState::MainPid(successor), NotifyState::Ready]);
            control.advance(Phase::Replaced);
            control.sockets.send_replace(Sockets::default());
            control.services.iter().for_each(|service| service.replaced());

            let message = format!("upgraded: process {successor} (shardgate {version}) took over");
            control.journal.record(Event::new(Severity::Info, "upgraded", &message));
            Ok(Done { pid: Some(successor), ..Done::new(message) })
        })
        .await
    }

    async fn start_successor(&self) -> anyhow::Result<(u32, String)> {
        ensure!(
            pid() != 1,
            "this is process 1, and when that exits its container ends, with the new process in it\n\
             Replace the container instead, as a rolling update does."
        );
        let bequest = self.bequest().await?;
        let sockets = self.sockets.borrow().clone();
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = spawn(theirs)?;
        let successor = child.id().context("the new process has no id")?;

        let hang_up = ours.try_clone()?;
        let conversation = blocking(move || {
            let channel = Channel(ours);
            // A process that gives up early says why, and stops reading.
            let _ = channel.bequeath(&bequest, &sockets);
            channel.verdict()
        });
        let failure = tokio::select! {
            verdict = conversation => match verdict {
                Ok(Verdict::Serving { version }) => return Ok((successor, version)),
                Ok(Verdict::Failed { reason }) => anyhow!(reason),
                Err(_) => match timeout(EXIT_WAIT, child.wait()).await {
                    Ok(Ok(status)) => anyhow!("the new process ended at once ({status})"),
                    _ => anyhow!("the new process did not answer as shardgate does"),
                },
            },
            () = sleep(ANSWER_WAIT) => anyhow!("the new process did not answer in {ANSWER_WAIT:?}"),
            () = self.reached(Phase::Stopping) => anyhow!("a shutdown began"),
        };
        let _ = hang_up.shutdown(std::net::Shutdown::Both);
        let _ = child.kill().await;
        Err(failure)
    }

    async fn bequest(&self) -> serde_json::Result<Bequest> {
        let mut bequest = Bequest::default();
        bequest.pushed = self.loaded().pushed.clone();
        bequest.was_ready = self.ready().is_ok();
        bequest.put(EVENTS, self.journal.recent())?;
        bequest.put(CLUSTERS, self.merge.export().await)?;
        for service in &self.services {
            bequest.put(service.name(), service.export())?;
        }
        Ok(bequest)
    }
}

/// Repeats the command line as it was typed. `/proc/self/exe` would be the old file, and would not
/// follow a symbolic link that now leads to a new release.
fn spawn(channel: UnixStream) -> anyhow::Result<Child> {
    let mut words = std::env::args_os();
    let Some(program) = words.next() else { bail!("this process has no command line") };
    Command::new(&program)
        .args(words)
        .env(Channel::VARIABLE, pid().to_string())
        .stdin(OwnedFd::from(channel))
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))
}

const ANSWER_WAIT: Duration = Duration::from_secs(60);
const EXIT_WAIT: Duration = Duration::from_secs(1);

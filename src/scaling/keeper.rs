//! The small process between shardgate and each instance of the `process` driver.
//!
//! An instance lives for as long as any balancer holds a connection to its keeper. So it outlasts
//! an upgrade, during which two hold one, and it cannot outlast a balancer that was killed. A
//! balancer stops an instance by hanging up.
//!
//! The keeper's standard input is the listening socket. It writes `started PID` to each connection,
//! and `ended WHY` before it exits. Keepers outlive upgrades, so this may only ever be added to.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use super::process_table::ProcessTable;
use crate::config::Period;
use crate::runtime::end_with_parent;

#[derive(Debug, clap::Args)]
pub struct Keeper {
    #[arg(long)]
    stop_timeout: Period,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Keeper {
    pub async fn run(self) -> Result<()> {
        let listener = inherited_listener().context("only shardgate itself can start a keeper")?;
        // Signals meant for the balancer may reach everything that bears its name.
        for kind in [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
            SignalKind::user_defined1(),
            SignalKind::user_defined2(),
        ] {
            drop(unix::signal(kind)?);
        }
        rustix::thread::set_name(c"keeper")?;
        process::set_child_subreaper(Some(process::getpid()))?;

        let mut holders = vec![accept(&listener).await?];
        let (why, family) = match Family::start(&self.command) {
            Ok(mut family) => (family.keep(listener, &mut holders).await, Some(family)),
            Err(error) => {
                (Some(format!("cannot run {}: {error}", self.command[0].display())), None)
            }
        };
        // A crash is told at once, so that the instance is replaced while its remains are stopped.
        if let Some(why) = why {
            tell(&mut holders, &format!("ended {why}")).await;
        }
        if let Some(mut family) = family {
            let why = family.stop(self.stop_timeout.get()).await;
            tell(&mut holders, &format!("ended {why}")).await;
        }
        Ok(())
    }
}

/// The instance, and whatever it has started.
struct Family {
    head: Pid,
    head_status: Option<WaitStatus>,
    deaths: unix::Signal,
}

impl Family {
    fn start(words: &[OsString]) -> io::Result<Self> {
        let deaths = unix::signal(SignalKind::child())?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).process_group(0);
        let child = end_with_parent(&mut command).spawn()?;
        Ok(Self { head: Pid::from_child(&child), head_status: None, deaths })
    }

    /// Returns how the instance ended, or nothing once the last holder has hung up.
    async fn keep(
        &mut self,
        listener: UnixListener,
        holders: &mut Vec<UnixStream>,
    ) -> Option<String> {
        let greeting = format!("started {}", self.head.as_raw_nonzero());
        tell(holders, &greeting).await;
        while self.head_status.is_none() {
            tokio::select! {
                biased;
                Some(()) = self.deaths.recv() => { self.reap(); }
                Ok(holder) = accept(&listener), if holders.len() < MOST_HOLDERS => {
                    let mut new = [holder];
                    tell(&mut new, &greeting).await;
                    holders.extend(new);
                }
                index = first_to_hang_up(holders) => {
                    if holders.len() == 1 {
                        return None;
                    }
                    holders.swap_remove(index);
                }
            }
        }
        self.head_status.map(describe)
    }

    async fn stop(&mut self, patience: Duration) -> String {
        let _ = process::kill_process_group(self.head, Signal::TERM);
        let _ = process::kill_process_group(self.head, Signal::CONT);
        if timeout(patience, self.gone()).await.is_ok() {
            return self.head_status.map(describe).unwrap_or_default();
        }
        for _ in 0..KILL_ROUNDS {
            for pid in ProcessTable::read().descendants(std::process::id()) {
                let _ =
                    Pid::from_raw(pid as i32).map(|pid| process::kill_process(pid, Signal::KILL));
            }
            if timeout(KILL_PAUSE, self.gone()).await.is_ok() {
                break;
            }
        }
        format!("killed, {} after SIGTERM", humantime::format_duration(patience))
    }

    async fn gone(&mut self) {
        while self.reap() {
            self.deaths.recv().await;
        }
    }

    /// Says whether any are left. Orphans come to this process, so it has a child until all are gone.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.head => self.head_status = Some(status),
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

fn inherited_listener() -> io::Result<UnixListener> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

/// The socket has no file whose permissions could keep other users out.
async fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let (stream, _) = listener.accept().await?;
        if stream.peer_cred()?.uid() == process::geteuid().as_raw() {
            return Ok(stream);
        }
    }
}

async fn first_to_hang_up(holders: &[UnixStream]) -> usize {
    let hung_up = async |holder: &UnixStream| {
        while holder.readable().await.is_ok() {
            match holder.try_read(&mut [0; 64]) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
        }
    };
    select_all(holders.iter().map(|holder| Box::pin(hung_up(holder)))).await.1
}

async fn tell(holders: &mut [UnixStream], line: &str) {
    for holder in holders {
        // One that has gone is noticed by reading.
        let _ = holder.write_all(format!("{line}\n").as_bytes()).await;
    }
}

fn describe(status: WaitStatus) -> String {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => format!("exit code {code}"),
        (None, signal) => format!("signal {}", signal.unwrap_or_default()),
    }
}

const MOST_HOLDERS: usize = 64;
const KILL_ROUNDS: usize = 50;
const KILL_PAUSE: Duration = Duration::from_millis(100);

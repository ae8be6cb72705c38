//! The balancer's end of a connection to a [keeper](crate::scaling::keeper).

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

use crate::config::autoscale::Process;

/// While any balancer has a link to it, the instance lives.
pub(super) struct Link {
    stream: UnixStream,
    /// The keeper's name in the abstract socket namespace.
    pub(super) socket: String,
    pub(super) keeper: u32,
    pid: OnceLock<u32>,
    is_released: AtomicBool,
}

impl Link {
    pub(super) fn launch(process: &Process, name: &str, port: Option<u16>) -> io::Result<Self> {
        let socket = format!("shardgate-keeper-{:032x}", rand::random::<u128>());
        let address = SocketAddr::from_abstract_name(&socket)?;
        let listener = UnixListener::bind_addr(&address)?;
        let stream = UnixStream::connect_addr(&address)?;

        let port = port.map(|port| port.to_string());
        let fill = |word: &String| {
            port.as_ref().map_or(word.clone(), |port| word.replace(Process::PORT, port))
        };
        let stop_timeout = humantime::format_duration(process.stop_timeout.get()).to_string();
        // This very program, even if its file has been replaced since.
        let mut keeper = Command::new("/proc/self/exe");
        keeper.arg0("shardgate").args(["keeper", "--stop-timeout", &stop_timeout, "--"]);
        keeper.arg(&process.command.program).args(process.command.arguments.iter().map(fill));
        keeper
            .env_remove("NOTIFY_SOCKET")
            .env("SHARDGATE_INSTANCE", name)
            .envs(port.iter().map(|port| ("PORT", port)));
        keeper.envs(process.env.0.iter().map(|(name, value)| (name, fill(value))));
        // Standard output may be the access log, and Ctrl-C must not stop what is still draining.
        keeper.stdin(OwnedFd::from(listener)).stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let mut child = keeper.current_dir(&process.command.directory).process_group(0).spawn()?;
        let keeper = child.id().unwrap_or_default();
        tokio::spawn(async move { child.wait().await });
        Ok(Self { stream, socket, keeper, pid: OnceLock::new(), is_released: false.into() })
    }

    pub(super) fn adopt(socket: String, keeper: u32) -> io::Result<Self> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&socket)?)?;
        if rustix::net::sockopt::socket_peercred(&stream)?.uid != geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { stream, socket, keeper, pid: OnceLock::new(), is_released: false.into() })
    }

    /// The instance's own, once it runs.
    pub(super) fn pid(&self) -> Option<u32> {
        self.pid.get().copied()
    }

    /// Stops the instance, unless another balancer has a link to it.
    pub(super) fn release(&self) {
        self.is_released.store(true, Ordering::Relaxed);
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    /// Returns how the instance ended, or nothing if the keeper hung up without a word.
    pub(super) async fn ended(&self) -> Option<String> {
        let stream = self.stream.try_clone().ok()?;
        stream.set_nonblocking(true).ok()?;
        let mut lines =
            BufReader::new(tokio::net::UnixStream::from_std(stream).ok()?.take(LONGEST_REPORT))
                .lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match line.split_once(' ') {
                Some(("started", pid)) => _ = pid.parse().map(|pid| self.pid.set(pid)),
                Some(("ended", why)) => return Some(why.into()),
                _ => {}
            }
        }
        if !self.is_released.load(Ordering::Relaxed) {
            self.kill_remains();
        }
        None
    }

    /// Does the work of a keeper that was killed.
    fn kill_remains(&self) {
        if let Some(group) = self.pid().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Another program may take it before the instance does, which then fails and is replaced.
pub(super) fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

const LONGEST_REPORT: u64 = 16 * 1024;

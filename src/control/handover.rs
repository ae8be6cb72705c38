//! What passes between a process and its replacement, over a Unix socket that is the new process's
//! standard input. The two may be of different versions, so fields are only ever added.
//!
//! The old process sends a [`Bequest`] and then every listening socket. The new one answers with a
//! [`Verdict`] once it accepts on them, or has given up.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sockets::{Group, Purpose, Sockets};
use crate::config::Source;

/// One end of the conversation. Its calls block.
#[derive(Debug)]
pub struct Channel(pub UnixStream);

impl Channel {
    /// Set to the old process's id, so that the new one's own children do not take it as theirs.
    pub const VARIABLE: &str = "SHARDGATE_UPGRADE_FROM";

    /// The way to the old process, if this one was started to replace it.
    pub fn inherited() -> io::Result<Option<Self>> {
        if std::env::var(Self::VARIABLE).ok() != Some(parent_id().to_string()) {
            return Ok(None);
        }
        Ok(Some(Self(io::stdin().as_fd().try_clone_to_owned()?.into())))
    }

    pub fn bequeath(&self, bequest: &Bequest, sockets: &Sockets) -> io::Result<()> {
        self.send(bequest)?;
        let describe = |group: &Group| (group.purpose.clone(), group.bound, group.sockets.len());
        self.send(&sockets.groups.iter().map(describe).collect::<Vec<_>>())?;
        let mut all = sockets.groups.iter().flat_map(|group| &group.sockets);
        all.try_for_each(|socket| self.send_socket(socket))
    }

    pub fn inherit(&self) -> io::Result<(Bequest, Sockets)> {
        let bequest = self.receive()?;
        let mut groups = Vec::new();
        for (purpose, bound, count) in self.receive::<Vec<(Purpose, SocketAddr, usize)>>()? {
            let sockets = (0..count).map(|_| self.receive_socket()).collect::<io::Result<_>>()?;
            groups.push(Group { purpose, bound, sockets });
        }
        Ok((bequest, Sockets { groups }))
    }

    pub fn answer(self, verdict: &Verdict) {
        // If the old process has died meanwhile, there is nobody left to tell.
        let _ = self.send(verdict);
        let _ = self.0.shutdown(Shutdown::Both);
    }

    pub fn verdict(&self) -> io::Result<Verdict> {
        self.receive()
    }

    fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        (&self.0).write_all(&(json.len() as u64).to_be_bytes())?;
        (&self.0).write_all(&json)
    }

    fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (mut length, mut json) = ([0; 8], Vec::new());
        (&self.0).read_exact(&mut length)?;
        (&self.0).take(u64::from_be_bytes(length).min(LARGEST_MESSAGE)).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }

    fn send_socket(&self, socket: &OwnedFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut rights, descriptors) = (SendAncillaryBuffer::new(&mut space), [socket.as_fd()]);
        rights.push(SendAncillaryMessage::ScmRights(&descriptors));
        let send = || sendmsg(&self.0, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL);
        rustix::io::retry_on_intr(send)?;
        Ok(())
    }

    fn receive_socket(&self) -> io::Result<Arc<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
        })?;
        let socket = rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let socket = socket.ok_or_else(|| io::Error::other("a socket did not arrive"))?;
        Ok(Arc::new(socket))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bequest {
    pub pushed: Option<Source>,
    pub was_ready: bool,
    /// By owner. Each parses its own part, and starts afresh if it cannot.
    state: BTreeMap<String, Value>,
}

impl Bequest {
    pub fn put(&mut self, owner: &str, state: impl Serialize) -> serde_json::Result<()> {
        self.state.insert(owner.into(), serde_json::to_value(state)?);
        Ok(())
    }

    pub fn take<T: DeserializeOwned>(&mut self, owner: &str) -> Option<T> {
        serde_json::from_value(self.state.remove(owner).filter(|state| !state.is_null())?)
            .inspect_err(|error| tracing::warn!("the old process's {owner} are lost: {error}"))
            .ok()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Serving { version: String },
    Failed { reason: String },
}

const LARGEST_MESSAGE: u64 = 1 << 30;

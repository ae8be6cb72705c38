//! One-off operations on the ring: accepting, connecting, and waiting for a descriptor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use io_uring::{opcode, squeue, types::Fd};
use slab::Slab;
use socket2::{SockAddr, SockAddrStorage};

use super::driver::with_driver;
use super::ring::Kind;

/// Dropping one cancels it; what the kernel uses stays in the table until it has finished.
pub(super) struct Operation {
    /// `None` once the result is taken.
    index: Option<u32>,
}

impl Operation {
    pub(super) fn accept(listener: Arc<OwnedFd>) -> Self {
        let storage = SockAddrStorage::zeroed();
        let peer = Peer { len: storage.size_of(), storage };
        Self::start(listener, Subject::Accept(Box::new(peer)))
    }

    pub(super) fn connect(socket: Arc<OwnedFd>, address: SockAddr) -> Self {
        Self::start(socket, Subject::Connect(Box::new(address)))
    }

    pub(super) fn readable(fd: Arc<OwnedFd>) -> Self {
        Self::start(fd, Subject::Readable)
    }

    /// Hurries it to its end, which may still be success.
    pub(super) fn cancel(&self) {
        if let Some(index) = self.index {
            with_driver(|driver| driver.ring.cancel(Kind::Operation, index));
        }
    }

    /// The result, with the new connection if this was an accept. Not to be polled after that.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<(OwnedFd, SockAddr)>>> {
        let Some(index) = self.index else { return Poll::Pending };
        let entry = ready!(with_driver(|driver| driver.operations.poll(index, cx)));
        self.index = None;
        Poll::Ready(entry.finish())
    }

    fn start(fd: Arc<OwnedFd>, mut subject: Subject) -> Self {
        let request = subject.request(Fd(fd.as_raw_fd()));
        let entry = Entry { _fd: fd, subject, result: None, waker: None, is_abandoned: false };
        with_driver(|driver| {
            let index = driver.operations.0.insert(entry) as u32;
            // SAFETY: the table keeps the descriptor and the boxed address until the completion.
            unsafe { driver.ring.push(request, Kind::Operation, index) };
            Self { index: Some(index) }
        })
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let Some(index) = self.index else { return };
        with_driver(|driver| {
            let entry = &mut driver.operations.0[index as usize];
            entry.is_abandoned = true;
            match entry.result {
                Some(result) => driver.operations.complete(index, result),
                None => driver.ring.cancel(Kind::Operation, index),
            }
        });
    }
}

#[derive(Default)]
pub(super) struct Operations(Slab<Entry>);

impl Operations {
    pub(super) fn complete(&mut self, index: u32, result: i32) {
        let entry = &mut self.0[index as usize];
        entry.result = Some(result);
        if entry.is_abandoned {
            drop(self.0.remove(index as usize).finish());
        } else {
            super::wake(&entry.waker);
        }
    }

    fn poll(&mut self, index: u32, cx: &mut Context<'_>) -> Poll<Entry> {
        let entry = &mut self.0[index as usize];
        if entry.result.is_some() {
            return Poll::Ready(self.0.remove(index as usize));
        }
        super::remember(&mut entry.waker, cx.waker());
        Poll::Pending
    }
}

struct Entry {
    _fd: Arc<OwnedFd>,
    subject: Subject,
    result: Option<i32>,
    waker: Option<Waker>,
    is_abandoned: bool,
}

impl Entry {
    fn finish(self) -> io::Result<Option<(OwnedFd, SockAddr)>> {
        match (self.result.unwrap_or(-libc::ECANCELED), self.subject) {
            (error @ ..0, _) => Err(io::Error::from_raw_os_error(-error)),
            (fd, Subject::Accept(peer)) => {
                // SAFETY: a successful accept made this descriptor, and wrote address and length.
                Ok(Some(unsafe {
                    (OwnedFd::from_raw_fd(fd), SockAddr::new(peer.storage, peer.len))
                }))
            }
            _ => Ok(None),
        }
    }
}

enum Subject {
    Accept(Box<Peer>),
    Connect(Box<SockAddr>),
    Readable,
}

impl Subject {
    fn request(&mut self, fd: Fd) -> squeue::Entry {
        match self {
            Self::Accept(peer) => {
                opcode::Accept::new(fd, (&raw mut peer.storage).cast(), &raw mut peer.len)
                    .flags(libc::SOCK_CLOEXEC)
                    .build()
            }
            Self::Connect(address) => {
                opcode::Connect::new(fd, address.as_ptr().cast(), address.len()).build()
            }
            Self::Readable => opcode::PollAdd::new(fd, libc::POLLIN as u32).build(),
        }
    }
}

struct Peer {
    storage: SockAddrStorage,
    len: libc::socklen_t,
}

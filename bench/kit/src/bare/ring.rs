//! A safe face on io_uring: an operation owns its buffer until it completes.

use std::io;
use std::mem::ManuallyDrop;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use io_uring::{IoUring, opcode, squeue, types::Fd};
use slab::Slab;

/// Each operation carries a token `T`, which comes back with its completion.
pub struct Ring<T> {
    ring: IoUring,
    /// Never freed, because the kernel may still be using the buffers when the ring is dropped.
    pending: ManuallyDrop<Slab<Pending<T>>>,
}

impl<T> Ring<T> {
    pub fn new() -> io::Result<Self> {
        let ring =
            IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(ENTRIES).map_err(
                |error| {
                    io::Error::other(format!(
                        "the origin and the relay need io_uring on Linux 6.1 or later: {error}"
                    ))
                },
            )?;
        Ok(Self { ring, pending: ManuallyDrop::default() })
    }

    /// Completes when a connection can be accepted.
    pub fn watch(&mut self, listener: &TcpListener, token: T) -> io::Result<()> {
        let entry = opcode::PollAdd::new(Fd(listener.as_raw_fd()), libc::POLLIN as u32).build();
        self.start(entry, Pending { token, buffer: Vec::new(), receives: false })
    }

    /// Appends to `buffer`, up to its capacity.
    pub fn receive(&mut self, socket: &TcpStream, mut buffer: Vec<u8>, token: T) -> io::Result<()> {
        let room = buffer.spare_capacity_mut();
        let entry =
            opcode::Recv::new(Fd(socket.as_raw_fd()), room.as_mut_ptr().cast(), room.len() as u32);
        self.start(entry.ioprio(POLL_FIRST).build(), Pending { token, buffer, receives: true })
    }

    /// Sends all of `buffer`.
    pub fn send(&mut self, socket: &TcpStream, buffer: Vec<u8>, token: T) -> io::Result<()> {
        self.start(send_all(socket, &buffer), Pending { token, buffer, receives: false })
    }

    /// Sends all of `bytes`, which many connections may share.
    pub fn send_static(
        &mut self,
        socket: &TcpStream,
        bytes: &'static [u8],
        token: T,
    ) -> io::Result<()> {
        self.start(send_all(socket, bytes), Pending { token, buffer: Vec::new(), receives: false })
    }

    /// The next completion. Enters the kernel only once the last batch is used up.
    pub fn wait(&mut self) -> io::Result<Completion<T>> {
        let entry = loop {
            if let Some(entry) = self.ring.completion().next() {
                break entry;
            }
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        };
        let Pending { token, mut buffer, receives } =
            self.pending.remove(entry.user_data() as usize);
        let moved = usize::try_from(entry.result()).unwrap_or(0);
        if receives {
            // SAFETY: the kernel wrote `moved` bytes at the start of the spare capacity it was given.
            unsafe { buffer.set_len(buffer.len() + moved) };
        }
        Ok(Completion { token, buffer, ended: moved == 0 })
    }

    fn start(&mut self, entry: squeue::Entry, pending: Pending<T>) -> io::Result<()> {
        let entry = entry.user_data(self.pending.insert(pending) as u64);
        // SAFETY: the entry points at static bytes, or into a heap buffer that `self.pending` keeps,
        // untouched, until the entry's only completion.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.ring.submit()?;
        }
        Ok(())
    }
}

pub struct Completion<T> {
    pub token: T,
    pub buffer: Vec<u8>,
    /// The peer closed, or the operation failed.
    pub ended: bool,
}

struct Pending<T> {
    token: T,
    buffer: Vec<u8>,
    receives: bool,
}

fn send_all(socket: &TcpStream, bytes: &[u8]) -> squeue::Entry {
    opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32)
        .flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL)
        .build()
}

const ENTRIES: u32 = 4096;
/// `IORING_RECVSEND_POLL_FIRST`: a receive posted right after a send would find nothing, so skip that try.
const POLL_FIRST: u16 = 1;

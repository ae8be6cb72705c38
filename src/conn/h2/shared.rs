//! What a connection's task shares with its exchanges, and that task's work on the socket.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::conn::{Fault, Stream};
use crate::http::h2::{Bytes, Connection, Limits, Role, Violation};
use crate::runtime::{Buffer, now, remember};
use crate::time::Time;

pub(super) type Handle = Rc<RefCell<Shared>>;

pub(super) struct Shared {
    pub connection: Connection<Buffer>,
    pub made_at: Time,
    /// When a stream was last released.
    pub used_at: Time,
    /// When the first stream was opened since the peer last sent anything.
    pub unanswered_since: Time,
    task: Option<Waker>,
    is_task_due: bool,
}

/// Why a connection can carry no more.
#[derive(Clone, Copy, Debug)]
pub(super) enum Failure {
    Lost(Fault),
    /// The GOAWAY that says so is queued.
    Violation(Violation),
}

impl Shared {
    pub fn new(role: Role, limits: Limits) -> Handle {
        Rc::new(RefCell::new(Self {
            connection: Connection::new(role, limits, now()),
            made_at: now(),
            used_at: now(),
            unanswered_since: Time::NEVER,
            task: None,
            is_task_due: true,
        }))
    }

    #[inline]
    pub fn wake_task(&mut self) {
        if !std::mem::replace(&mut self.is_task_due, true)
            && let Some(task) = &self.task
        {
            task.wake_by_ref();
        }
    }

    /// Has the output leave at the end of this turn.
    #[inline]
    pub fn flush(&mut self) {
        if self.connection.output_len() > 0 {
            self.wake_task();
        }
    }

    /// Reads and writes all that can be, and has the calling task woken when there is more.
    pub fn pump(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Result<(), Failure> {
        remember(&mut self.task, cx.waker());
        self.is_task_due = false;
        self.connection.set_backlog(stream.socket().queued());
        let received = self.receive(stream, cx);
        self.send(stream);
        received?;
        let resume_below = Connection::<Buffer>::RESUME_BELOW;
        match stream.socket_mut().poll_queued_below(resume_below, cx) {
            Poll::Ready(Err(error)) => Err(Failure::Lost(error.into())),
            _ => Ok(()),
        }
    }

    /// Breaks the open streams, and queues our last words.
    pub fn end(&mut self, stream: &mut Stream) {
        self.connection.end(None);
        self.send(stream);
    }

    fn receive(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Result<(), Failure> {
        loop {
            if !stream.input.is_empty() {
                self.unanswered_since = Time::NEVER;
                let input = std::mem::take(&mut stream.input);
                self.connection.receive(&input, now()).map_err(Failure::Violation)?;
            }
            if !self.connection.wants_input() {
                return Ok(());
            }
            match stream.poll_fill(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(true)) => {}
                Poll::Ready(Ok(false)) => return Err(Failure::Lost(Fault::Closed)),
                Poll::Ready(Err(fault)) => return Err(Failure::Lost(fault)),
            }
        }
    }

    fn send(&mut self, stream: &mut Stream) {
        if self.connection.output_len() > 0 {
            stream.send(self.connection.take_output());
            stream.flush();
            self.connection.set_backlog(stream.socket().queued());
        }
    }
}

/// The connection task's handle. However that task ends, no exchange is left waiting.
pub(super) struct Owner(pub Handle);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.borrow_mut().connection.end(None);
    }
}

impl Bytes for Buffer {
    #[inline]
    fn reserve(&mut self, additional: usize) {
        Buffer::reserve(self, additional);
    }
}

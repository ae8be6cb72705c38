//! The one way for another thread to wake a shard: a bounded channel with an eventfd beside it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, ready};

use rustix::event::{EventfdFlags, eventfd};

use super::operation::Operation;

pub fn mailbox<T>(capacity: usize) -> io::Result<(Sender<T>, Mailbox<T>)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, messages) = mpsc::sync_channel(capacity);
    Ok((Sender { sender, bell: Arc::clone(&bell) }, Mailbox { messages, bell }))
}

pub struct Sender<T> {
    sender: mpsc::SyncSender<T>,
    bell: Arc<OwnedFd>,
}

/// Gives the message back.
pub type SendError<T> = mpsc::TrySendError<T>;

impl<T> Sender<T> {
    /// Never blocks.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.sender.try_send(message)?;
        // This fails only if the count is at its maximum, when the bell is ringing anyway.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        Ok(())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: Arc::clone(&self.bell) }
    }
}

/// The receiving end, on its way to a shard.
pub struct Mailbox<T> {
    messages: mpsc::Receiver<T>,
    bell: Arc<OwnedFd>,
}

impl<T> Mailbox<T> {
    pub fn open(self) -> Receiver<T> {
        Receiver { messages: self.messages, bell: self.bell, waiting: None }
    }
}

pub struct Receiver<T> {
    messages: mpsc::Receiver<T>,
    bell: Arc<OwnedFd>,
    waiting: Option<Operation>,
}

impl<T> Receiver<T> {
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        loop {
            if let Ok(message) = self.messages.try_recv() {
                return Poll::Ready(message);
            }
            let waiting =
                self.waiting.get_or_insert_with(|| Operation::readable(Arc::clone(&self.bell)));
            // Whatever ended the wait, the cure is to quieten the bell and look again.
            let _ = ready!(waiting.poll(cx));
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            self.waiting = None;
        }
    }
}

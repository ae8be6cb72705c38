//! The state of one stream, and the table that recycles it.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::Broken;
use super::window::{ReceiveWindow, SendWindow};
use crate::http::{Fields, Method, Request, Response};
use crate::time::Time;

/// Names a stream from when it is opened or accepted until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u32);

#[derive(Default)]
pub(super) struct Stream<B> {
    pub id: u32,
    pub opened_at: Time,
    pub method: Method,
    pub inbound: Phase,
    pub outbound: Phase,
    pub broken: Option<Broken>,
    /// What `content-length` still promises.
    pub expected: Option<u64>,
    pub receive_window: ReceiveWindow,
    pub send_window: SendWindow,
    /// It is in the connection's queue of blocked senders. This outlasts a release.
    pub is_blocked: bool,
    pub waker: Option<Waker>,
    pub data: B,
    /// `request` or `response` holds a head that has not been taken.
    pub has_head: bool,
    pub is_too_large: bool,
    pub request: Request,
    pub interim: VecDeque<Response>,
    pub response: Response,
    pub trailers: Fields,
}

impl<B> Stream<B> {
    #[inline]
    pub fn wake(&self) {
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.broken.is_some() || (self.inbound == Phase::Ended && self.outbound == Phase::Ended)
    }
}

/// What comes next in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Head,
    Body,
    Ended,
}

/// A stream keeps its slot until it is released, which may be after the protocol has closed it.
#[derive(Default)]
pub(super) struct Streams<B> {
    slots: Vec<Stream<B>>,
    free: Vec<Key>,
    open: FxHashMap<u32, Key>,
}

impl<B: Default> Streams<B> {
    /// A slot for a stream that counts as refused until it [`begin`](Self::begin)s.
    #[inline]
    pub fn allocate(&mut self) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Stream::default());
            Key(self.slots.len() as u32 - 1)
        });
        let stream = &mut self[key];
        stream.broken = Some(Broken::Unprocessed);
        stream.inbound = Phase::Head;
        stream.outbound = Phase::Head;
        stream.has_head = false;
        key
    }

    #[inline]
    pub fn begin(&mut self, key: Key, id: u32, send: SendWindow, receive: u32, now: Time) {
        self.open.insert(id, key);
        let stream = &mut self[key];
        stream.id = id;
        stream.opened_at = now;
        stream.broken = None;
        stream.expected = None;
        stream.send_window = send;
        stream.receive_window = ReceiveWindow::new(receive, now);
        stream.is_too_large = false;
        stream.trailers.clear();
    }

    /// The stream with this id, unless it is closed.
    #[inline]
    pub fn find(&self, id: u32) -> Option<Key> {
        self.open.get(&id).copied()
    }

    /// Takes note if the stream's latest change has closed it.
    #[inline]
    pub fn settle(&mut self, key: Key) {
        let stream = &self[key];
        if stream.is_closed() {
            let id = stream.id;
            self.open.remove(&id);
        }
    }

    /// Breaks a stream that is open.
    pub fn break_off(&mut self, key: Key, cause: Broken) {
        self[key].broken = Some(cause);
        self[key].wake();
        self.settle(key);
    }

    /// Frees the slot of a stream that is closed.
    #[inline]
    pub fn release(&mut self, key: Key) {
        let stream = &mut self[key];
        stream.data = B::default();
        stream.interim.clear();
        self.free.push(key);
    }

    /// The open streams, oldest first.
    pub fn open_keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.open.values().copied().collect();
        keys.sort_unstable_by_key(|&key| self[key].id);
        keys
    }

    #[inline]
    pub fn open(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.slots.len() - self.free.len()
    }
}

impl<B> Index<Key> for Streams<B> {
    type Output = Stream<B>;

    #[inline]
    fn index(&self, key: Key) -> &Stream<B> {
        &self.slots[key.0 as usize]
    }
}

impl<B> IndexMut<Key> for Streams<B> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut Stream<B> {
        &mut self.slots[key.0 as usize]
    }
}

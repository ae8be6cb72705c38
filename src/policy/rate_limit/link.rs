//! The queue of asks between the shards and whatever talks to a store.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::table::lock;
use super::{Grant, Limit, Rate};
use crate::time::Time;

/// It outlives reloads, and counts as up until it is found not to be.
#[derive(Debug, Default)]
pub struct Link {
    is_down: AtomicBool,
    queue: Mutex<Queue>,
}

impl Link {
    #[inline]
    pub fn is_up(&self) -> bool {
        !self.is_down.load(Ordering::Relaxed)
    }

    /// While it is down, limits are local.
    pub fn set_up(&self, is_up: bool, now: Time) {
        let mut queue = lock(&self.queue);
        self.is_down.store(!is_up, Ordering::Relaxed);
        let dropped = if is_up { VecDeque::new() } else { std::mem::take(&mut queue.keys) };
        drop(queue);
        for (limit, key) in dropped {
            Ask { limit, key, tokens: 0 }.settle(None, now);
        }
    }

    /// Ready once there is something to [`Link::take`].
    pub fn poll_asked(&self, cx: &Context<'_>) -> Poll<()> {
        let mut queue = lock(&self.queue);
        if !queue.keys.is_empty() {
            return Poll::Ready(());
        }
        queue.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// The oldest asks, each sized by what its key needs at this moment.
    pub fn take(&self, most: usize, now: Time) -> Vec<Ask> {
        let mut queue = lock(&self.queue);
        let count = most.min(queue.keys.len());
        let keys: Vec<_> = queue.keys.drain(..count).collect();
        drop(queue);
        let sized = keys.into_iter().map(|(limit, key)| {
            let tokens = limit.with(key, now, |entry| entry.lease.size_ask(limit.rate, now));
            Ask { limit, key, tokens }
        });
        sized.collect()
    }

    /// Says whether there was room.
    pub(super) fn push(&self, limit: &Arc<Limit>, key: u64) -> bool {
        let mut queue = lock(&self.queue);
        if queue.keys.len() >= MOST_QUEUED || !self.is_up() {
            return false;
        }
        queue.keys.push_back((Arc::clone(limit), key));
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        true
    }
}

/// A request for tokens from one bucket in the store.
#[derive(Debug)]
pub struct Ask {
    limit: Arc<Limit>,
    key: u64,
    pub tokens: u32,
}

impl Ask {
    /// The same in every process that has a route of this name.
    pub fn bucket(&self) -> String {
        format!("{}:{:016x}", self.limit.route, self.key)
    }

    pub fn rate(&self) -> Rate {
        self.limit.rate
    }

    /// `None` if the store did not answer.
    pub fn settle(self, grant: Option<Grant>, now: Time) {
        let Self { limit, key, tokens } = self;
        limit.with(key, now, |entry| entry.lease.settle(tokens, grant, limit.rate, now));
    }
}

#[derive(Default)]
struct Queue {
    keys: VecDeque<(Arc<Limit>, u64)>,
    waker: Option<Waker>,
}

/// A limit names its link, so printing the queue's limits would never end.
impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} asks", self.keys.len())
    }
}

/// Beyond this, a key's requests are judged locally.
const MOST_QUEUED: usize = 16_384;

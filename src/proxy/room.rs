//! When a shard or a cluster is full, whoever has waited longest on its client gives way.
//!
//! Waits are listed only after a shortage, so that they cost nothing while there is room.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::conn::Downstream;
use crate::id::ClusterId;
use crate::runtime::{self, now};
use crate::time::Time;

/// Something scarce. Whoever holds one of these also holds those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Socket,
    /// Under the cluster's `max_connections` and `max_in_flight`.
    Backend(ClusterId),
    /// Under the cluster's `max_pending`.
    Pending(ClusterId),
}

impl Room {
    /// Tells the longest wait that holds this to give way.
    #[cold]
    pub fn claim(self) -> Claim {
        if !self.shortage(Shortage::is_listed) {
            self.shortage(|shortage| shortage.began.set(now()));
            runtime::wake_all();
        }
        self.shortage(|shortage| shortage.ends.set(now() + LISTED_FOR));
        // Time stands still within a turn, and by the next all that were woken have run.
        if self.shortage(|shortage| shortage.began.get() == now()) {
            return Claim::TooEarly;
        }
        let longest = LISTS.with_borrow_mut(|lists| {
            lists.retain(|_, list| !list.is_empty());
            let lists = lists.iter_mut().filter(|(held, _)| held.includes(self));
            let longest = lists.filter_map(|(_, list)| list.first_entry());
            let longest = longest.min_by_key(|entry| *entry.key())?;
            (longest.key().since + GRACE <= now()).then(|| longest.remove())
        });
        longest.map(Waker::wake).map_or(Claim::Denied, |()| Claim::Granted)
    }

    fn includes(self, wanted: Self) -> bool {
        match (self, wanted) {
            (_, Self::Socket) => true,
            (Self::Pending(held), Self::Backend(wanted)) => held == wanted,
            _ => self == wanted,
        }
    }

    #[inline]
    fn is_wanted(self) -> bool {
        Self::Socket.shortage(Shortage::is_listed)
            || self != Self::Socket && self.shortage(Shortage::is_listed)
    }

    /// A full cluster has no use for idle connections, which are then spared the listing.
    #[inline]
    fn shortage<T>(self, action: impl FnOnce(&Shortage) -> T) -> T {
        SHORTAGES.with(|shortages| action(&shortages[usize::from(self != Self::Socket)]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The room will be free within a few turns.
    Granted,
    /// The waits will have been listed by the next turn.
    TooEarly,
    Denied,
}

/// Whether a shard that may have `cap` sockets can keep the one that it has just accepted.
#[inline]
pub fn admits_socket(cap: usize) -> bool {
    SOCKET_CAP.set(cap);
    // Those that give way take a few turns to close, for which the cap leaves a twentieth spare.
    claim_sockets() != Claim::Denied && runtime::open_sockets() <= cap + cap / 25
}

/// Works off what the shard has over its cap, faster than it adds to it.
#[inline]
pub fn claim_sockets() -> Claim {
    let excess = runtime::open_sockets().saturating_sub(SOCKET_CAP.get());
    let claim = if excess > 0 { Room::Socket.claim() } else { Claim::Granted };
    if excess > 1 {
        Room::Socket.claim();
    }
    claim
}

/// A wait on a client. Dropping it ends it.
#[derive(Default)]
pub struct Wait(Option<Box<Listing>>);

impl Wait {
    /// Ready when it has to give way.
    #[inline]
    pub fn poll(&mut self, holds: Room, since: Time, cx: &Context<'_>) -> Poll<()> {
        if self.0.is_none() && !holds.is_wanted() {
            return Poll::Pending;
        }
        self.poll_listed(holds, since, cx)
    }

    #[cold]
    fn poll_listed(&mut self, holds: Room, since: Time, cx: &Context<'_>) -> Poll<()> {
        match &self.0 {
            Some(listing) if (listing.holds, listing.key.since) == (holds, since) => {
                if !listing.is_there() {
                    return Poll::Ready(());
                }
            }
            _ => self.0 = holds.is_wanted().then(|| Listing::new(holds, since, cx)),
        }
        Poll::Pending
    }
}

/// The future's result, or `None` if its connection has to give way first.
pub async fn unless_displaced<F: Future + Unpin>(mut future: F) -> Option<F::Output> {
    let (since, mut wait) = (now(), Wait::default());
    poll_fn(|cx| match Pin::new(&mut future).poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => wait.poll(Room::Socket, since, cx).map(|()| None),
    })
    .await
}

/// An exchange's wait on its client. Each byte takes a millisecond off it, so that a client under
/// 1 kB/s falls ever further behind.
pub(super) struct Pace {
    wait: Wait,
    since: Time,
    bytes: u64,
}

impl Pace {
    #[inline]
    pub(super) fn new() -> Self {
        Self { wait: Wait::default(), since: Time::NEVER, bytes: 0 }
    }

    /// Ready when it has to give way. `holds` is `None` while the client is not waited for, and
    /// `bytes` is how much of both bodies has moved so far.
    #[inline]
    pub(super) fn poll(&mut self, holds: Option<Room>, bytes: u64, cx: &Context<'_>) -> Poll<()> {
        let Some(holds) = holds else {
            (self.wait.0, self.since) = (None, Time::NEVER);
            return Poll::Pending;
        };
        let moved = bytes.saturating_sub(std::mem::replace(&mut self.bytes, bytes));
        self.since = now().min(self.since + Duration::from_millis(moved));
        self.wait.poll(holds, self.since, cx)
    }

    /// Starts the wait afresh instead of giving way. Whoever claimed the room asks again.
    pub(super) fn pardon(&mut self, holds: Room, cx: &Context<'_>) {
        self.since = now();
        let _ = self.wait.poll(holds, self.since, cx);
    }
}

/// Whether a client only seems to have stopped reading a body, of which it was handed `bytes` since
/// it `began`. Full buffers hide its reads, and a player reads in bursts.
#[cold]
pub(super) fn is_reading(client: &mut impl Downstream, bytes: u64, began: Time) -> bool {
    let gauge = client.gauge();
    let delivered = bytes.saturating_sub((client.buffered() + gauge.undelivered()) as u64);
    let earned = began + Duration::from_millis(delivered / BURST_BYTES_PER_MILLISECOND);
    now() < earned.min(client.last_progress() + LONGEST_PAUSE)
        || gauge.last_drained().is_some_and(|drained| now() < drained + GRACE)
}

struct Listing {
    holds: Room,
    key: Key,
}

impl Listing {
    fn new(holds: Room, since: Time, cx: &Context<'_>) -> Box<Self> {
        let key = Key { since, serial: SERIAL.replace(SERIAL.get() + 1) };
        LISTS.with_borrow_mut(|lists| {
            lists.entry(holds).or_default().insert(key, cx.waker().clone())
        });
        Box::new(Self { holds, key })
    }

    fn is_there(&self) -> bool {
        LISTS.with_borrow(|lists| {
            lists.get(&self.holds).is_some_and(|list| list.contains_key(&self.key))
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        LISTS.with_borrow_mut(|lists| lists.get_mut(&self.holds)?.remove(&self.key));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    since: Time,
    serial: u64,
}

struct Shortage {
    began: Cell<Time>,
    ends: Cell<Time>,
}

impl Shortage {
    const fn none() -> Self {
        Self { began: Cell::new(Time::ZERO), ends: Cell::new(Time::ZERO) }
    }

    #[inline]
    fn is_listed(&self) -> bool {
        now() < self.ends.get()
    }
}

thread_local! {
    /// Of sockets, and of room in any cluster.
    static SHORTAGES: [Shortage; 2] = const { [Shortage::none(), Shortage::none()] };
    static SOCKET_CAP: Cell<usize> = const { Cell::new(usize::MAX) };
    static LISTS: RefCell<BTreeMap<Room, BTreeMap<Key, Waker>>> =
        const { RefCell::new(BTreeMap::new()) };
    static SERIAL: Cell<u64> = const { Cell::new(0) };
}

/// A shorter wait may be no more than a round trip.
const GRACE: Duration = Duration::from_secs(1);
/// A reader that keeps this average may pause. One that never reads earns about a [`GRACE`] by what
/// its kernel takes in.
const BURST_BYTES_PER_MILLISECOND: u64 = 128;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After the last claim.
const LISTED_FOR: Duration = Duration::from_secs(30);

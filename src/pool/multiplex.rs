//! One backend's HTTP/2 connections, which requests share.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::capacity::Permit;
use super::{Host, Link, Settings};
use crate::config::Timeouts;
use crate::conn::h2::{Session, Usage};
use crate::conn::{Fault, Target};
use crate::runtime::{self, now, remember};

#[derive(Default)]
pub(super) struct Sessions {
    /// The first with room is used, so that writes are large and the surplus falls idle.
    open: RefCell<Vec<(Session, Permit)>>,
    /// The latest connection that is being opened.
    opening: RefCell<Option<Rc<Opening>>>,
    /// How many streams the backend allowed on its last connection.
    streams_allowed: Cell<Option<usize>>,
    /// The requests that wait for this backend at the cluster's cap.
    queued: Rc<()>,
}

impl Sessions {
    /// A stream, unless others have been waiting for one.
    #[inline]
    pub(super) fn reuse(&self, epoch: u32) -> Option<Link> {
        if Rc::strong_count(&self.queued) > 1 { None } else { self.stream(epoch) }
    }

    /// Closes the idle ones that are too old. Says whether any idle one is left.
    pub(super) fn sweep(&self, settings: &Settings, is_retired: bool) -> bool {
        let mut open = self.open.borrow_mut();
        open.retain(|(session, permit)| {
            session.idle_since().is_none_or(|since| {
                !is_retired
                    && permit.epoch == settings.epoch
                    && now() < since.after(settings.idle_timeout)
            })
        });
        open.iter().any(|(session, _)| session.idle_since().is_some())
    }

    pub(super) fn close_idle(&self) -> bool {
        let mut open = self.open.borrow_mut();
        let idle = open.iter().rposition(|(session, _)| session.idle_since().is_some());
        idle.map(|index| open.remove(index)).is_some()
    }

    /// Each connection closes with its last stream.
    pub(super) fn retire(&self) {
        self.open.take();
    }

    #[inline]
    fn stream(&self, epoch: u32) -> Option<Link> {
        let open = self.open.borrow();
        let mut current = open.iter().filter(|(_, permit)| permit.epoch == epoch);
        current.find_map(|(session, _)| session.client()).map(Link::http2)
    }

    /// A place on the connection that is being opened, if it should have one to spare.
    fn seat(&self) -> Option<Seat> {
        let allowed = self.streams_allowed.get().unwrap_or(LIKELY_STREAMS);
        let opening = self.opening.borrow().clone();
        opening.filter(|it| it.result.get().is_none() && it.seats() < allowed).map(Seat::new)
    }
}

impl Host {
    /// Waits for a stream on any connection, and opens one more when it has to. Says whether it did.
    pub(super) async fn connect_stream(
        self: Rc<Self>,
        target: Target,
        timeouts: Timeouts,
    ) -> Result<(Link, bool), Fault> {
        let stream = || self.sessions.stream(self.shared.settings.borrow().epoch);
        let find = || {
            let shared =
                stream().map(Room::Stream).or_else(|| self.sessions.seat().map(Room::Seat));
            shared.or_else(|| Permit::take(&self.shared).map(Room::New))
        };
        let mut has_opened = false;
        loop {
            let queued = Rc::clone(&self.sessions.queued);
            let room = self.wait_for_room(find, timeouts.connect).await?;
            drop(queued);
            let seat = match room {
                Room::Stream(link) => return Ok((link, has_opened)),
                Room::Seat(seat) => seat,
                Room::New(permit) => {
                    has_opened = true;
                    self.start_opening(target.clone(), permit)
                }
            };
            seat.wait().await?;
            if let Some(link) = stream() {
                return Ok((link, has_opened));
            }
        }
    }

    /// A task of its own does it, so that no one request's end fails the others.
    fn start_opening(self: &Rc<Self>, target: Target, permit: Permit) -> Seat {
        let (host, opening) = (Rc::clone(self), Rc::<Opening>::default());
        self.sessions.opening.replace(Some(Rc::clone(&opening)));
        let seat = Seat::new(Rc::clone(&opening));
        runtime::spawn(async move {
            let session = Box::pin(host.start_session(target)).await;
            let result = session.map(|session| {
                host.sessions.streams_allowed.set(Some(session.room()));
                host.sessions.open.borrow_mut().push((session, permit));
            });
            opening.result.set(Some(result));
            opening.waiting.take().into_iter().flatten().for_each(Waker::wake);
        });
        seat
    }

    async fn start_session(self: &Rc<Self>, target: Target) -> Result<Session, Fault> {
        let (timeout, host) = (target.handshake_timeout, Rc::clone(self));
        let stream = self.dial(target).await?;
        let _dialling = Rc::clone(&self.dials);
        let limits = self.shared.settings.borrow().limits;
        Session::start(stream, limits, timeout, move |usage| host.note(usage)).await
    }

    /// Any turn of a connection may have made room for a request that waits.
    #[inline]
    fn note(self: &Rc<Self>, usage: Usage) {
        match usage {
            Usage::Busy => {}
            Usage::Idle => self.watch(),
            Usage::Ended => self.sessions.open.borrow_mut().retain(|(it, _)| !it.has_ended()),
        }
        self.shared.capacity.wake_first();
    }
}

enum Room {
    Stream(Link),
    Seat(Seat),
    New(Permit),
}

#[derive(Default)]
struct Opening {
    result: Cell<Option<Result<(), Fault>>>,
    waiting: RefCell<Vec<Option<Waker>>>,
}

impl Opening {
    fn seats(&self) -> usize {
        self.waiting.borrow().len()
    }
}

struct Seat {
    opening: Rc<Opening>,
    index: usize,
}

impl Seat {
    fn new(opening: Rc<Opening>) -> Self {
        let index = opening.seats();
        opening.waiting.borrow_mut().push(None);
        Self { opening, index }
    }

    async fn wait(self) -> Result<(), Fault> {
        poll_fn(|cx| {
            if let Some(result) = self.opening.result.get() {
                return Poll::Ready(result);
            }
            remember(&mut self.opening.waiting.borrow_mut()[self.index], cx.waker());
            Poll::Pending
        })
        .await
    }
}

/// The limit that RFC 9113 recommends as the least.
const LIKELY_STREAMS: usize = 100;

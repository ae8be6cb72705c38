//! One turn of a shard: submit what the tasks have queued, sleep, and wake those with news.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Poll, Waker};
use std::time::Duration;

use io_uring::opcode;
use io_uring::types::{TimeoutFlags, Timespec};
use rustix::time::{ClockId, clock_gettime};

use super::operation::Operations;
use super::provided::Provided;
use super::ring::{Completion, Features, Kind, Ring};
use super::socket_table::SocketTable;
use super::timer::Timers;
use crate::time::Time;

/// When this turn began, which is when its events were seen.
#[inline]
pub fn now() -> Time {
    NOW.get()
}

/// The monotonic clock itself. Works on any thread.
#[inline]
pub fn read_clock() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// How long events have lately waited for this shard to get to them.
#[inline]
pub fn lag() -> Duration {
    let (lag, measured) = LAG.get();
    if now() > measured + LAG_LIFETIME.max(lag * 4) { Duration::ZERO } else { lag }
}

/// Waits behind all other work, for a step that is heavy on the CPU. One waiter of each line goes
/// per turn, so a burst of them delays the rest by one step at a time.
pub async fn yield_to_others(line: Line) {
    let mut ticket = None;
    poll_fn(|cx| {
        with_driver(|driver| {
            let HeavySteps { waiting, done } = &mut driver.heavy_steps[line as usize];
            let ticket = *ticket.get_or_insert_with(|| {
                waiting.push_back(cx.waker().clone());
                *done + waiting.len()
            });
            if *done >= ticket { Poll::Ready(()) } else { Poll::Pending }
        })
    })
    .await;
}

/// Whose heavy step it is. A request that needs a backend must not wait behind new clients.
#[derive(Clone, Copy)]
pub enum Line {
    Clients,
    Backends,
}

/// How many sockets this shard has open.
pub fn open_sockets() -> usize {
    with_driver(|driver| driver.sockets.len())
}

pub(super) struct Driver {
    pub(super) ring: Ring,
    pub(super) sockets: SocketTable,
    pub(super) operations: Operations,
    pub(super) timers: Timers,
    alarms: Alarms,
    /// For each [`Line`].
    heavy_steps: [HeavySteps; 2],
    completions: Vec<Completion>,
}

impl Driver {
    /// Gives this thread its driver. It is never dropped, for the kernel may write to its buffers
    /// until the process ends.
    pub(super) fn install(features: Features) -> io::Result<()> {
        let ring = Ring::new(features)?;
        let provided = (features == Features::Best).then(|| Provided::register(&ring.uring));
        // Splicing makes sockets non-blocking, and older rings would not wait on those.
        let can_splice = ring.can_stream();
        let driver = Self {
            ring,
            sockets: SocketTable::new(provided.flatten(), can_splice),
            operations: Operations::default(),
            timers: Timers::default(),
            alarms: Alarms::default(),
            heavy_steps: Default::default(),
            completions: Vec::new(),
        };
        DRIVER.set(Some(Box::leak(Box::new(RefCell::new(driver)))));
        NOW.set(read_clock());
        Ok(())
    }

    pub(super) fn turn(&mut self, sleep: bool) {
        self.sockets.start_sends(&mut self.ring);
        self.alarms.cover(self.timers.earliest(), &mut self.ring);
        self.ring.enter(sleep && self.heavy_steps.iter().all(|line| line.waiting.is_empty()));
        let now = read_clock();
        NOW.set(now);
        self.ring.reap(&mut self.completions);
        for Completion { tag, result, flags } in self.completions.drain(..) {
            match tag.kind {
                Kind::Receive => self.sockets.received(tag.index, result, flags, &mut self.ring),
                Kind::Send => self.sockets.sent(tag.index, result, &mut self.ring),
                Kind::Operation => self.operations.complete(tag.index, result),
                Kind::Alarm => self.alarms.rang(now),
                Kind::Ignored => {}
            }
        }
        self.timers.fire(now);
        for line in &mut self.heavy_steps {
            if let Some(waiter) = line.waiting.pop_front() {
                line.done += 1;
                waiter.wake();
            }
        }
    }
}

#[inline]
pub(super) fn with_driver<T>(action: impl FnOnce(&mut Driver) -> T) -> T {
    action(&mut DRIVER.get().expect("called on a shard").borrow_mut())
}

#[derive(Default)]
struct HeavySteps {
    waiting: VecDeque<Waker>,
    done: usize,
}

/// Timeouts on the ring. One stays armed over many turns, whereas a timeout on each sleep would
/// set the hardware timer twice per turn.
#[derive(Default)]
struct Alarms {
    /// The earliest is last.
    armed: Vec<Time>,
    /// Read by the kernel on submission.
    newest: Timespec,
    previous_lateness: Duration,
}

impl Alarms {
    #[inline]
    fn cover(&mut self, deadline: Time, ring: &mut Ring) {
        let Some(nanos) = deadline.as_nanos().checked_next_multiple_of(ALARM_STEP_NANOS) else {
            return;
        };
        if self.armed.last().is_some_and(|armed| armed.as_nanos() <= nanos) {
            return;
        }
        self.armed.push(Time::from_nanos(nanos));
        self.newest = Duration::from_nanos(nanos).into();
        let timeout = opcode::Timeout::new(&self.newest).flags(TimeoutFlags::ABS).build();
        // SAFETY: the driver, which holds the time, is never moved or dropped.
        unsafe { ring.push(timeout, Kind::Alarm, 0) };
    }

    /// An alarm queues behind all other completions, so its lateness is theirs. Two in a row have
    /// to be late, or one pause of the whole machine would count.
    fn rang(&mut self, now: Time) {
        let lateness = now - self.armed.pop().unwrap_or(now);
        LAG.set((lateness.min(self.previous_lateness), now));
        self.previous_lateness = lateness;
    }
}

thread_local! {
    static DRIVER: Cell<Option<&'static RefCell<Driver>>> = const { Cell::new(None) };
    static NOW: Cell<Time> = const { Cell::new(Time::ZERO) };
    static LAG: Cell<(Duration, Time)> = const { Cell::new((Duration::ZERO, Time::ZERO)) };
}

/// Deadlines this close together share an alarm.
const ALARM_STEP_NANOS: u64 = 500_000;
const LAG_LIFETIME: Duration = Duration::from_millis(100);

//! Tasks. Spawning in glommio takes a lock that all threads share, so its tasks are kept and reused.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use slab::Slab;

use super::{Recycled, Spares};

/// Runs a future to its end, starting once the caller has yielded. A panic ends only that future.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    start(Recycled::new(future).erase());
}

/// Has every task look again at what it waits for. Rare news, such as a shutdown, travels this
/// way, so that no connection has to register for it.
pub fn wake_all() {
    with_workers(|workers| workers.all.iter().for_each(|(_, worker)| super::wake(&worker.waker)));
}

/// The number of panics since the last call.
pub fn take_panics() -> u64 {
    PANICS.take()
}

/// Whether any task has run since the last call.
pub(super) fn take_activity() -> bool {
    RAN.take()
}

pub(super) fn trim_spares() {
    with_workers(|Workers { all, idle }| {
        super::shrink(all);
        idle.trim(|id| {
            let worker = &mut all[id as usize];
            worker.is_dismissed = true;
            super::wake(&worker.waker);
        });
    });
}

type Job = Recycled<dyn Future<Output = ()>>;

struct Workers {
    all: Slab<Worker>,
    idle: Spares<u32>,
}

struct Worker {
    next: Option<Job>,
    waker: Option<Waker>,
    is_dismissed: bool,
}

fn start(job: Job) {
    let new = with_workers(|workers| match workers.idle.take() {
        Some(id) => {
            let worker = &mut workers.all[id as usize];
            worker.next = Some(job);
            super::wake(&worker.waker);
            None
        }
        None => {
            Some(workers.all.insert(Worker { next: Some(job), waker: None, is_dismissed: false })
                as u32)
        }
    });
    if let Some(id) = new {
        let mut job = None;
        glommio::spawn_local(poll_fn(move |cx| work(id, &mut job, cx))).detach();
    }
}

fn work(id: u32, job: &mut Option<Job>, cx: &mut Context<'_>) -> Poll<()> {
    if job.is_none() {
        *job = with_workers(|workers| {
            let worker = &mut workers.all[id as usize];
            if worker.waker.is_some() {
                return worker.next.take();
            }
            // glommio polls a new task inside its parent, which may be holding a `RefCell`.
            worker.waker = Some(cx.waker().clone());
            cx.waker().wake_by_ref();
            None
        });
    }
    let Some(future) = job else { return leave_if_dismissed(id) };
    RAN.set(true);
    let waker = waker_of(id);
    match catch_unwind(AssertUnwindSafe(|| Pin::new(future).poll(&mut Context::from_waker(&waker))))
    {
        Ok(Poll::Pending) => return Poll::Pending,
        Ok(Poll::Ready(())) => {}
        Err(_) => PANICS.set(PANICS.get() + 1),
    }
    if catch_unwind(AssertUnwindSafe(|| *job = None)).is_err() {
        PANICS.set(PANICS.get() + 1);
    }
    // There are no more of them than there were jobs at once.
    with_workers(|workers| workers.idle.give(id, usize::MAX));
    Poll::Pending
}

fn leave_if_dismissed(id: u32) -> Poll<()> {
    with_workers(|workers| {
        if !workers.all[id as usize].is_dismissed {
            return Poll::Pending;
        }
        workers.all.remove(id as usize);
        Poll::Ready(())
    })
}

/// glommio counts the clones of a waker with atomics, and allows only 32,767. This one is just the
/// worker's number. Using it after the job has ended, or on another thread, wakes the wrong task
/// or none, which does no harm.
#[inline]
fn waker_of(id: u32) -> Waker {
    static VTABLE: RawWakerVTable =
        RawWakerVTable::new(|id| RawWaker::new(id, &VTABLE), wake, wake, drop);
    fn wake(id: *const ()) {
        with_workers(|workers| {
            workers.all.get(id.addr()).into_iter().for_each(|it| super::wake(&it.waker))
        });
    }
    // SAFETY: the pointer is never followed, and the functions touch only the calling thread's state.
    unsafe { Waker::new(std::ptr::without_provenance(id as usize), &VTABLE) }
}

#[inline]
fn with_workers<T>(action: impl FnOnce(&mut Workers) -> T) -> T {
    WORKERS.with(|workers| action(&mut workers.borrow_mut()))
}

thread_local! {
    static WORKERS: ManuallyDrop<RefCell<Workers>> =
        const { ManuallyDrop::new(RefCell::new(Workers { all: Slab::new(), idle: Spares::new() })) };
    static RAN: Cell<bool> = const { Cell::new(false) };
    static PANICS: Cell<u64> = const { Cell::new(0) };
}

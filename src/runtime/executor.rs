//! Starts a shard's executor, or says why the machine does not allow one.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::driver::{Driver, with_driver};
use super::{Features, task};

/// The executor and ring of the thread that made it.
pub struct Executor(LocalExecutor);

impl Executor {
    /// Pins the thread to `core`, if there is one.
    pub fn new(features: Features, core: Option<usize>) -> Result<Self, StartError> {
        if let Some(id) = core {
            // A shard that cannot be pinned still works.
            core_affinity::set_for_current(core_affinity::CoreId { id });
        }
        // Our ring comes first, since glommio panics where io_uring is blocked.
        Driver::install(features)?;
        if !with_driver(|driver| driver.ring.uring.params().is_feature_fast_poll()) {
            return Err(StartError::OldKernel);
        }
        if memlock_limit() < MEMLOCK_PER_SHARD {
            return Err(StartError::Memlock { limit: memlock_limit() });
        }
        LocalExecutorBuilder::default()
            .io_memory(0)
            .ring_depth(GLOMMIO_RING_DEPTH)
            // There is one task queue, so preemption would only wake an idle shard.
            .preempt_timer(Duration::from_secs(86_400))
            .make()
            .map(Self)
            .map_err(|error| io::Error::from(error).into())
    }

    /// The Linux version whose ring features are in use.
    pub fn feature_level(&self) -> &'static str {
        with_driver(|driver| driver.ring.level)
    }

    /// Runs tasks until `main` ends; `None` if it panicked. Other tasks are then left as they are.
    pub fn run<T: 'static>(self, main: impl Future<Output = T> + 'static) -> Option<T> {
        let result = Rc::new(Cell::new(None));
        let slot = Rc::clone(&result);
        self.0.run(async {
            task::spawn(async move { slot.set(Some(main.await)) });
            drive(|| Rc::strong_count(&result) == 1).await;
        });
        result.take()
    }
}

/// Runs a future on this thread with plain settings, as tests and tools want.
pub fn run<T: 'static>(features: Features, main: impl Future<Output = T> + 'static) -> Option<T> {
    Executor::new(features, None).ok()?.run(main)
}

/// Takes the last place in each lap of the run queue, and sleeps once a lap has run nothing.
fn drive(is_done: impl Fn() -> bool) -> impl Future<Output = ()> {
    let mut laps = 0;
    let mut is_first = true;
    poll_fn(move |cx| {
        let busy = task::take_activity() || std::mem::take(&mut is_first);
        laps += 1;
        if is_done() {
            with_driver(|driver| driver.turn(false));
            return Poll::Ready(());
        }
        if !busy || laps >= MAX_LAPS {
            laps = 0;
            with_driver(|driver| driver.turn(!busy));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is blocked, by a seccomp profile or by the kernel.io_uring_disabled sysctl. \
         In a container, use a profile that allows io_uring_setup, io_uring_enter and \
         io_uring_register; on a host, run `sysctl kernel.io_uring_disabled=0`"
    )]
    Blocked,
    #[error("this kernel's io_uring is too old: shardgate needs Linux 5.8 or later")]
    OldKernel,
    #[error(
        "the memlock limit of {} KiB is too low: allow {} KiB for each shard, with `ulimit -l`, \
         systemd's LimitMEMLOCK= or Docker's --ulimit memlock=",
        limit >> 10,
        MEMLOCK_PER_SHARD >> 10
    )]
    Memlock { limit: u64 },
    #[error(
        "the limit on open files is too low for this many shards: raise it with `ulimit -n`, \
         systemd's LimitNOFILE= or Docker's --ulimit nofile="
    )]
    Descriptors,
    #[error("cannot start a shard: {0}")]
    Other(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => Self::Blocked,
            Some(Errno::INVAL) => Self::OldKernel,
            Some(Errno::NOMEM) => Self::Memlock { limit: memlock_limit() },
            Some(Errno::MFILE | Errno::NFILE) => Self::Descriptors,
            _ => Self::Other(error),
        }
    }
}

fn memlock_limit() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

/// Laps after which the ring gets a turn although tasks are still busy.
const MAX_LAPS: u32 = 8;
/// glommio's own rings carry nothing of ours.
const GLOMMIO_RING_DEPTH: usize = 8;
/// What glommio insists on. It also covers our ring.
const MEMLOCK_PER_SHARD: u64 = 512 << 10;

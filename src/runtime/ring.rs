//! The ring, set up with the best that the kernel has, and the meaning of its tags.

use std::collections::VecDeque;
use std::io;

use io_uring::{IoUring, opcode, squeue};
use rustix::io::Errno;

/// Which of the kernel's features to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Features {
    Best,
    /// Only those of Linux 5.8, whatever the kernel.
    Linux58,
}

pub(super) struct Ring {
    pub(super) uring: IoUring,
    /// Entries for which the submission queue had no room: at most a few for each socket.
    overflow: VecDeque<squeue::Entry>,
    /// The name of the newest set of flags that the kernel took.
    pub(super) level: &'static str,
}

impl Ring {
    pub(super) fn new(features: Features) -> io::Result<Self> {
        let mut base = IoUring::builder();
        base.setup_cqsize(COMPLETION_ENTRIES);
        let mut cooperative = base.clone();
        cooperative.setup_submit_all().setup_coop_taskrun().setup_taskrun_flag();
        let mut deferred = cooperative.clone();
        deferred.setup_single_issuer().setup_defer_taskrun();

        let newer = [("6.1", deferred), ("5.19", cooperative)];
        let best = newer
            .into_iter()
            .filter(|_| features == Features::Best)
            .find_map(|(level, builder)| Some((level, builder.build(SUBMISSION_ENTRIES).ok()?)));
        let (level, uring) = match best {
            Some(best) => best,
            None => ("5.8", base.build(SUBMISSION_ENTRIES)?),
        };
        Ok(Self { uring, overflow: VecDeque::new(), level })
    }

    /// Whether one receive can complete many times, which is as old as `SINGLE_ISSUER`.
    #[inline]
    pub(super) fn can_stream(&self) -> bool {
        self.uring.params().is_setup_single_issuer()
    }

    /// Queues an entry for the end of the turn.
    ///
    /// # Safety
    /// Its descriptor and all memory that it points to must stay until its completion is reaped.
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry, kind: Kind, index: u32) {
        let entry = entry.user_data(Tag { kind, index }.encode());
        // SAFETY: the caller's promise.
        if !self.overflow.is_empty() || unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    /// Asks for an early completion, which may still be an ordinary one.
    pub(super) fn cancel(&mut self, kind: Kind, index: u32) {
        let cancel = opcode::AsyncCancel::new(Tag { kind, index }.encode()).build();
        // SAFETY: it points to nothing. Entries run in order, so it cannot hit a tag's next user.
        unsafe { self.push(cancel, Kind::Ignored, 0) };
    }

    /// Submits what is queued, and sleeps for a completion if asked to.
    pub(super) fn enter(&mut self, sleep: bool) {
        loop {
            let is_last = self.overflow.is_empty();
            let submitted = self.uring.submit_and_wait(usize::from(sleep && is_last));
            match submitted.as_ref().err().and_then(Errno::from_io_error) {
                // On the last three, reaping makes the room that the kernel lacks.
                None | Some(Errno::INTR | Errno::BUSY | Errno::AGAIN | Errno::NOMEM) => {}
                Some(error) => panic!("io_uring_enter: {error}"),
            }
            if is_last {
                return;
            }
            let mut queue = self.uring.submission();
            // SAFETY: promised by the caller of `push`.
            while self.overflow.front().is_some_and(|entry| unsafe { queue.push(entry) }.is_ok()) {
                self.overflow.pop_front();
            }
            if submitted.is_err() {
                return;
            }
        }
    }

    #[inline]
    pub(super) fn reap(&mut self, into: &mut Vec<Completion>) {
        into.extend(self.uring.completion().map(|entry| Completion {
            tag: Tag::decode(entry.user_data()),
            result: entry.result(),
            flags: entry.flags(),
        }));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub(super) tag: Tag,
    pub(super) result: i32,
    pub(super) flags: u32,
}

/// Says which table an entry belongs to, and where in it.
#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub(super) kind: Kind,
    pub(super) index: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Receive,
    Send,
    Operation,
    Alarm,
    Ignored,
}

impl Tag {
    #[inline]
    fn encode(self) -> u64 {
        (self.kind as u64) << 32 | u64::from(self.index)
    }

    #[inline]
    fn decode(user_data: u64) -> Self {
        let kinds = [Kind::Receive, Kind::Send, Kind::Operation, Kind::Alarm];
        let kind = kinds.get((user_data >> 32) as usize).copied().unwrap_or(Kind::Ignored);
        Self { kind, index: user_data as u32 }
    }
}

const SUBMISSION_ENTRIES: u32 = 512;
const COMPLETION_ENTRIES: u32 = 4096;

//! A thread that writes batches of whole lines, so that a slow reader of a log holds nobody up.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;

use super::lock;

pub struct LogWriter {
    batches: SyncSender<Vec<u8>>,
    shared: Arc<Shared>,
    flushed: Mutex<Receiver<()>>,
}

impl LogWriter {
    /// The queue holds this many `batches`.
    pub fn start(name: &'static str, batches: usize, sink: Option<Sink>) -> io::Result<Self> {
        let (batches, queue) = mpsc::sync_channel(batches);
        let (on_flush, flushed) = mpsc::sync_channel(1);
        let shared = Arc::new(Shared { sink: Mutex::new(sink.map(Arc::new)), lost: 0.into() });
        let writer = Arc::clone(&shared);
        thread::Builder::new()
            .name(name.into())
            .spawn(move || writer.write_all(name, &queue, &on_flush))?;
        Ok(Self { batches, shared, flushed: Mutex::new(flushed) })
    }

    /// Use `try_send`, with one or more whole lines.
    pub fn sender(&self) -> SyncSender<Vec<u8>> {
        self.batches.clone()
    }

    /// Later batches go to `sink`.
    pub fn switch(&self, sink: Option<Sink>) {
        *lock(&self.shared.sink) = sink.map(Arc::new);
    }

    /// Lines that reached the writer, and that the sink refused.
    pub fn lost_lines(&self) -> u64 {
        self.shared.lost.load(Ordering::Relaxed)
    }

    /// Blocks until all that was queued is written, or gives up on a reader that has stalled.
    pub fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.batches.try_send(Vec::new()).is_err() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let _ = lock(&self.flushed).recv_timeout(left);
    }
}

/// An open log.
#[derive(Debug)]
pub struct Sink {
    file: File,
    /// The most that one write may hold without being mixed with another process's.
    atomic_write: usize,
}

impl Sink {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Without `NONBLOCK`, opening a named pipe that has no reader waits for one.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        Self::new(
            File::options().append(true).create(true).mode(0o640).custom_flags(flags).open(path)?,
        )
    }

    /// Standard output or standard error.
    pub fn standard(stream: impl AsFd) -> io::Result<Self> {
        Self::new(stream.as_fd().try_clone_to_owned()?.into())
    }

    fn new(file: File) -> io::Result<Self> {
        let atomic_write = if file.metadata()?.is_file() { usize::MAX } else { libc::PIPE_BUF };
        Ok(Self { file, atomic_write })
    }

    /// Leaves in `lines` what could not be written.
    fn write(&self, lines: &mut &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            let fits = &lines[..lines.len().min(self.atomic_write)];
            let end = memchr::memrchr(b'\n', fits).map_or(fits.len(), |newline| newline + 1);
            match (&self.file).write(&lines[..end]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => *lines = &lines[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

struct Shared {
    sink: Mutex<Option<Arc<Sink>>>,
    lost: AtomicU64,
}

impl Shared {
    fn write_all(&self, name: &str, queue: &Receiver<Vec<u8>>, on_flush: &SyncSender<()>) {
        let (mut failing, mut torn) = (false, false);
        for mut batch in queue {
            if batch.is_empty() {
                let _ = on_flush.try_send(());
                continue;
            }
            let Some(sink) = lock(&self.sink).clone() else { continue };

            // A disk that filled in the middle of a line must not spoil the next one too.
            let lines = batch.len();
            if torn {
                batch.insert(0, b'\n');
            }
            let mut rest = &batch[..];
            let result = sink.write(&mut rest);
            torn = batch[..batch.len() - rest.len()].last().map_or(torn, |&last| last != b'\n');

            if let Err(error) = &result {
                let unwritten = &rest[rest.len().saturating_sub(lines)..];
                let lost = memchr::memchr_iter(b'\n', unwritten).count();
                self.lost.fetch_add(lost as u64, Ordering::Relaxed);
                if !failing {
                    tracing::warn!("cannot write the {name}, so its lines are dropped: {error}");
                }
            }
            failing = result.is_err();
        }
    }
}

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn batches_follow_a_switch() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = ["a", "b"].map(|name| dir.path().join(name));
        let writer = LogWriter::start("log", 4, None).unwrap();
        for (path, line) in [(&first, "one\n"), (&second, "two\n")] {
            writer.switch(Some(Sink::open(path).unwrap()));
            writer.sender().try_send(line.into()).unwrap();
            writer.flush();
        }
        assert_eq!([first, second].map(|path| fs::read(path).unwrap()), [b"one\n", b"two\n"]);
    }

    #[test]
    fn lines_that_a_full_disk_refuses_are_counted() {
        let full = Sink::open(Path::new("/dev/full")).unwrap();
        let writer = LogWriter::start("log", 4, Some(full)).unwrap();
        writer.sender().try_send("one\ntwo\n".into()).unwrap();
        writer.flush();
        assert_eq!(writer.lost_lines(), 2);
    }
}

//! The process's own log, on standard error.

use std::io::{self, IsTerminal};
use std::sync::mpsc::SyncSender;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::control::{LogWriter, Sink};

/// Messages go through a queue, so that a stalled reader of standard error stalls nothing else.
pub struct Log(LogWriter);

impl Log {
    pub fn start(level: Level) -> io::Result<Self> {
        let writer = LogWriter::start("log", QUEUED_MESSAGES, Some(Sink::standard(io::stderr())?))?;
        let queue = writer.sender();
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(move || Message(queue.clone()))
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .with_target(false);
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing_subscriber::registry().with(lines).with(ours).init();
        std::panic::set_hook(Box::new(|panic| {
            let thread = std::thread::current();
            let (place, cause) = (panic.location(), panic.payload_as_str().unwrap_or_default());
            let place = place.map(ToString::to_string).unwrap_or_default();
            tracing::error!(
                "{} panicked at {place}: {cause:?}",
                thread.name().unwrap_or("a thread")
            );
        }));
        Ok(Self(writer))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.flush();
    }
}

struct Message(SyncSender<Vec<u8>>);

impl io::Write for Message {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Room for a message about each backend of a very large configuration. More are dropped.
const QUEUED_MESSAGES: usize = 16_384;

//! Gathers access log lines into batches, which go to the writer or, if it is behind, nowhere.

use std::sync::mpsc::SyncSender;
use std::time::SystemTime;

use super::ShardContext;
use crate::metrics::access_log::{Format, Formatter, Record};
use crate::runtime::now;

pub(super) struct Log {
    writer: SyncSender<Vec<u8>>,
    formatter: Option<(Format, Formatter)>,
    batch: Vec<u8>,
    lines: u64,
}

impl Log {
    pub(super) fn new(writer: SyncSender<Vec<u8>>) -> Self {
        Self { writer, formatter: None, batch: Vec::new(), lines: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines == 0
    }

    /// Says how many lines were dropped.
    pub(super) fn flush(&mut self) -> u64 {
        let lines = std::mem::take(&mut self.lines);
        let is_sent = lines == 0 || self.writer.try_send(std::mem::take(&mut self.batch)).is_ok();
        if is_sent { 0 } else { lines }
    }

    fn append(&mut self, format: Format, record: &Record) {
        self.formatter.take_if(|(current, _)| *current != format);
        let (_, formatter) = self
            .formatter
            .get_or_insert_with(|| (format, Formatter::new(format, now(), SystemTime::now())));
        if self.lines == 0 {
            formatter.set_clock(crate::runtime::read_clock(), SystemTime::now());
            self.batch.reserve(BATCH_BYTES + BATCH_BYTES / 8);
        }
        formatter.append(record, &mut self.batch);
        self.lines += 1;
    }
}

impl ShardContext {
    pub(super) fn log(&self, format: Format, record: &Record) {
        self.log.borrow_mut().append(format, record);
        if self.log.borrow().batch.len() >= BATCH_BYTES {
            self.flush_log();
        }
        self.wake_ticker();
    }
}

const BATCH_BYTES: usize = 112 << 10;

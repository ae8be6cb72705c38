//! Where events go: the log, the recent ones in `/status`, and counts for `/metrics`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lock;
use crate::event::{Event, Severity};

#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<Kept>>);

impl Journal {
    pub fn record(&self, mut event: Event) {
        if event.message.len() > LONGEST_MESSAGE {
            let end = event.message.floor_char_boundary(LONGEST_MESSAGE);
            event.message = format!("{}…", &event.message[..end]);
        }
        let text = for_log(&event.message);
        let (cluster, backend) = (event.cluster.as_deref(), event.backend.as_deref());
        match event.severity {
            Severity::Info => tracing::info!(cluster, backend, "{text}"),
            Severity::Warning => tracing::warn!(cluster, backend, "{text}"),
        }

        let mut kept = lock(&self.0);
        *kept.counts.entry(event.kind.clone()).or_default() += 1;
        let id = kept.recent.back().map_or(1, |last| last.id + 1);
        if kept.recent.len() >= RECENT_EVENTS {
            kept.recent.pop_front();
        }
        kept.recent.push_back(Entry { id, time: Timestamp::now(), event });
    }

    pub(super) async fn record_all(self, mut events: tokio::sync::mpsc::Receiver<Event>) {
        while let Some(event) = events.recv().await {
            self.record(event);
        }
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<Entry> {
        lock(&self.0).recent.iter().cloned().collect()
    }

    /// How many events of each kind this process has seen.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        lock(&self.0).counts.clone()
    }

    /// Starts from the entries of the process that this one replaces.
    pub(super) fn resume(entries: Vec<Entry>) -> Self {
        Self(Arc::new(Mutex::new(Kept { recent: entries.into(), counts: BTreeMap::new() })))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Rises by one, so that a poller can tell what is new and what it missed.
    pub id: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Default)]
struct Kept {
    recent: VecDeque<Entry>,
    counts: BTreeMap<String, u64>,
}

/// A message may quote a server or a file, whose text must not pass for a line of the log.
fn for_log(message: &str) -> String {
    let lines = message.lines().map(|line| line.replace(char::is_control, " "));
    lines.collect::<Vec<_>>().join("\n  ")
}

const RECENT_EVENTS: usize = 200;
const LONGEST_MESSAGE: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_bounded_and_starts_no_line() {
        let journal = Journal::default();
        journal.record(Event::new(Severity::Warning, "store_down", "€".repeat(LONGEST_MESSAGE)));
        assert!(journal.recent()[0].event.message.len() <= LONGEST_MESSAGE + "…".len());
        assert_eq!(for_log("it says: a\rb\r\nINFO c"), "it says: a b\n  INFO c");
    }

    #[test]
    fn keeps_the_latest_and_counts_them_all() {
        let journal = Journal::default();
        for _ in 0..RECENT_EVENTS + 5 {
            journal.record(Event::new(Severity::Info, "reloaded", "done"));
        }
        let recent = journal.recent();
        assert_eq!((recent.len(), recent[0].id), (RECENT_EVENTS, 6));
        assert_eq!(journal.counts()["reloaded"], RECENT_EVENTS as u64 + 5);
    }
}

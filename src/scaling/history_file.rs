//! Keeps an autoscaler's history on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use super::Post;
use crate::autoscale::{History, Lag};
use crate::control::blocking;

pub(super) struct HistoryFile {
    post: Post,
    path: Option<PathBuf>,
    /// A file that could not be read may be a newer release's, or not ours at all.
    may_write: bool,
    saved: Option<(Instant, Option<Lag>)>,
    is_failing: bool,
}

impl HistoryFile {
    pub(super) fn new(post: Post) -> Self {
        Self { post, path: None, may_write: false, saved: None, is_failing: false }
    }

    /// Reads the file at `path`, unless it is in use already.
    pub(super) async fn open(&mut self, path: Option<PathBuf>) -> Option<History> {
        if path == self.path && self.may_write {
            return None;
        }
        *self = Self { path, ..Self::new(self.post.clone()) };
        let path = self.path.clone()?;
        let shown = path.display().to_string();
        match blocking(move || read(&path)).await {
            Ok(history) => {
                self.may_write = true;
                history
            }
            Err(error) => {
                let message = format!(
                    "cannot use {shown}, because {error}. It is left as it is, and nothing is \
                     saved: move it away and reload"
                );
                self.post.warn("scale_history_failed", message);
                None
            }
        }
    }

    pub(super) fn is_due(&self, history: &History) -> bool {
        self.saved.is_none_or(|(at, lag)| at.elapsed() >= SAVE_INTERVAL || lag != history.lag)
    }

    pub(super) async fn save(&mut self, history: &History) {
        self.saved = Some((Instant::now(), history.lag));
        let Some(path) = self.path.clone().filter(|_| self.may_write) else { return };
        let (shown, text) = (path.display().to_string(), history.encode());
        let outcome = blocking(move || replace(&path, &text)).await;
        if let (Err(error), false) = (&outcome, self.is_failing) {
            let message =
                format!("cannot write {shown}: {error}; set `history` to a place that is writable");
            self.post.warn("scale_history_failed", message);
        }
        self.is_failing = outcome.is_err();
    }
}

fn read(path: &Path) -> anyhow::Result<Option<History>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(text) if text.trim().is_empty() => Ok(None),
        text => Ok(Some(History::decode(&text?)?)),
    }
}

/// After a crash at any moment, the file is the old one or the new one.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    // Replicas may share a volume, and in containers they have the same process id.
    let draft = path.with_added_extension(format!("{:08x}.tmp", rand::random::<u32>()));
    let written = File::create_new(&draft).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

const SAVE_INTERVAL: Duration = Duration::from_secs(300);

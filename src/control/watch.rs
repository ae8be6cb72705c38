//! Notices that files changed. It compares what their paths lead to, which covers an edit in place,
//! a rename, a ConfigMap's swap of symbolic links and a network file system alike.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

/// Files, and how they looked at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(Vec<(PathBuf, Option<Stamp>)>);

impl Snapshot {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), Stamp::of(&path))).collect())
    }

    /// Blocks for a moment if anything differs, and says yes only if the files then stay as they
    /// are: a half-written file can be valid, and a key may be renewed after its certificate.
    pub fn has_settled_change(&self) -> bool {
        let changed = self.again();
        if changed == *self {
            return false;
        }
        std::thread::sleep(SETTLE);
        self.again() == changed
    }

    pub fn again(&self) -> Self {
        Self::of(self.0.iter().map(|(path, _)| path.clone()))
    }

    /// Takes over `earlier`'s view of the files in both, so that a change since then still shows.
    pub fn as_of(mut self, earlier: &Self) -> Self {
        let earlier: std::collections::HashMap<_, _> = earlier.0.iter().cloned().collect();
        for (path, stamp) in &mut self.0 {
            *stamp = earlier.get(path).copied().unwrap_or(*stamp);
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    file: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &PathBuf) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { file: (file.dev(), file.ino()), length: file.len(), changed })
    }
}

const SETTLE: Duration = Duration::from_millis(250);

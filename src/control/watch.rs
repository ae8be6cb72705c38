//! Notices that files changed. It compares what their paths lead to, which covers an edit in place,
//! a rename, a ConfigMap's swap of symbolic links and a network file system alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Origin;
use crate::config::{Config, Secret};

/// Files, and how they looked at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, Option<Stamp>>);

impl Snapshot {
    /// Of the files that a reload of any of `configs` would read. Discovery watches its own.
    pub fn new(origin: &Origin, configs: &[&Config]) -> Self {
        let mut files = Vec::new();
        for config in configs {
            for tls in config.listeners.iter().filter_map(|listener| listener.tls.as_ref()) {
                files.extend(tls.certificates.iter().flat_map(|pair| [&pair.cert, &pair.key]));
                files.extend(&tls.client_ca);
            }
            let of_clusters = config.clusters.values().map(|cluster| &cluster.tls);
            let checks = config.clusters.values().filter_map(|cluster| cluster.health_check.get());
            let of_checks = checks.filter_map(|check| check.tls.as_ref());
            for tls in of_clusters.chain(of_checks).filter_map(|tls| tls.get()) {
                files.extend([&tls.ca, &tls.cert, &tls.key].into_iter().flatten());
            }
            if let Some(Secret::File(file)) = &config.admin.token {
                files.push(file);
            }
        }
        let mut paths: BTreeSet<_> = files.into_iter().map(|file| file.to_path_buf()).collect();
        if let Origin::File(path) = origin {
            paths.insert(path.clone());
        }
        Self::of(paths)
    }

    fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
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
        Self::of(self.0.keys().cloned())
    }

    /// Takes over `earlier`'s view of the files in both, so that a change since then still shows.
    pub fn since(mut self, earlier: &Self) -> Self {
        for (path, stamp) in &mut self.0 {
            *stamp = earlier.0.get(path).copied().unwrap_or(*stamp);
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
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { file: (file.dev(), file.ino()), length: file.len(), changed })
    }
}

const SETTLE: Duration = Duration::from_millis(250);

//! Notices that files changed. It compares what their paths lead to, which covers an edit in place,
//! a rename, a ConfigMap's swap of symbolic links and a network file system alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Origin;
use crate::config::{Config, Discovery, Reference, Secret};

/// Files, and how they looked at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, Option<Stamp>>);

impl Snapshot {
    /// Of the configuration, and the certificates and admin token of each of `configs`.
    pub fn new(origin: &Origin, configs: &[&Config]) -> Self {
        let mut paths = BTreeSet::new();
        for config in configs {
            let discovered =
                config.clusters.values().filter_map(|cluster| match &cluster.discovery {
                    Some(Discovery::File { path, .. }) => Some(path),
                    _ => None,
                });
            let unwatched: BTreeSet<&Path> =
                discovered.chain(&config.admin.push_directories).map(|it| &**it).collect();
            paths.extend(config.references.iter().filter_map(|reference| match reference {
                Reference::Read(file) if !unwatched.contains(&**file) => Some(file.clone()),
                _ => None,
            }));
            if let Some(Secret::File(file)) = &config.admin.token {
                paths.insert(file.to_path_buf());
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_certificate_is_watched_but_not_what_discovery_follows() {
        let config = Config::from_toml(
            "admin = { token.file = 'token', push_directories = ['pushed'] }
             listeners = [{ address = ':443', tls.certificates = { cert = 'cert', key = 'key' } }]
             routes = [{ cluster = 'app', health_check.tls.ca = 'check-ca' }]
             clusters.app.discovery.file = 'app.json'
             stores.a = { url = 'rediss://a', ca = 'store-ca' }",
        );
        let Snapshot(files) = Snapshot::new(&Origin::File("a.toml".into()), &[&config.unwrap()]);
        let names: Vec<_> = files.keys().filter_map(|file| file.file_name()).collect();
        assert_eq!(names, ["cert", "check-ca", "key", "store-ca", "token", "a.toml"]);
    }
}

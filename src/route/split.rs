//! Shares a route's requests among its clusters.

use rand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::key::{Key, Purpose};
use super::regex::Regexes;
use crate::config::{Config, Route};

/// Clusters laid end to end on a line, each as long as its weight. A key is a fixed share of the
/// way along, so raising a canary's weight moves users to it and none back.
#[derive(Debug)]
pub(super) struct Split {
    /// Each cluster, and where its stretch ends. Never empty.
    ends: Vec<(usize, u64)>,
    pub sticky: Key,
}

impl Split {
    pub fn new(
        route: &Route,
        config: &Config,
        regexes: &mut Regexes,
    ) -> Result<Option<Self>, String> {
        let shares = route.split.iter().map(|share| (&share.cluster, share.weight));
        let mut ends = Vec::new();
        let mut end = 0;
        for (name, weight) in route.cluster.iter().map(|name| (name, 1)).chain(shares) {
            let cluster = config.clusters.get_index_of(name);
            end += u64::from(weight);
            ends.push((cluster.ok_or_else(|| format!("unknown cluster `{name}`"))?, end));
        }
        let sticky = Key::new(&route.sticky, Purpose::Placement, regexes)?;
        Ok((end > 0).then_some(Self { ends, sticky }))
    }

    #[inline]
    pub fn choose(&self, key: Option<u64>, rng: &mut impl Rng) -> usize {
        let (last, total) = self.ends[self.ends.len() - 1];
        if self.ends.len() == 1 {
            return last;
        }
        // Hashed again, or each side would use only an arc of a ring with the same key.
        let draw =
            key.map_or_else(|| rng.next_u64(), |key| xxh3_64_with_seed(&key.to_le_bytes(), 1));
        let point = ((u128::from(draw) * u128::from(total)) >> 64) as u64;
        self.ends[self.ends.partition_point(|(_, end)| *end <= point)].0
    }
}

//! When each cluster is next due, so that idle ones cost nothing.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::id::ClusterId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Agenda {
    queue: BTreeSet<(Time, ClusterId)>,
    due: FxHashMap<ClusterId, Time>,
}

impl Agenda {
    /// Has `cluster` come up no later than `time`.
    pub fn add(&mut self, cluster: ClusterId, time: Time) {
        let earlier = self.due.get(&cluster).copied().unwrap_or(Time::NEVER);
        if time < earlier {
            self.queue.remove(&(earlier, cluster));
            self.queue.insert((time, cluster));
            self.due.insert(cluster, time);
        }
    }

    pub fn next(&self) -> Time {
        self.queue.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    pub fn pop(&mut self, now: Time) -> Option<ClusterId> {
        let (_, cluster) = (self.next() <= now).then(|| self.queue.pop_first())??;
        self.due.remove(&cluster);
        Some(cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_comes_up_once_at_its_earliest_time() {
        let (mut agenda, at) = (Agenda::default(), Time::from_nanos);
        [at(5), at(3), at(9)].into_iter().for_each(|time| agenda.add(ClusterId(1), time));
        agenda.add(ClusterId(2), Time::NEVER);
        assert_eq!((agenda.pop(at(2)), agenda.pop(at(3))), (None, Some(ClusterId(1))));
        assert_eq!(agenda.next(), Time::NEVER);
    }
}

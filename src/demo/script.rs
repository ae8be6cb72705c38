//! What goes wrong, and when. The words give the figures of this file and of `backend`.

use std::time::Duration;

use super::backend::Condition;

#[derive(Debug)]
pub struct Act {
    pub name: &'static str,
    pub happens: &'static str,
    /// Requests per second.
    pub(super) rate: f64,
    pub(super) changes: &'static [(&'static str, Condition)],
    /// It lasts at least this long, and then until its cue.
    pub(super) length: Duration,
    pub(super) cue: Cue,
}

impl Act {
    /// The backend that is in trouble, if one is.
    pub fn victim(&self) -> Option<&'static str> {
        self.changes.iter().find(|change| change.1 != Condition::Well).map(|change| change.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cue {
    None,
    FleetGrew,
    /// The new instances are warm, and the concurrency limit has been lifted.
    Settled,
}

pub static ACTS: [Act; 6] = [
    Act {
        name: "calm",
        happens: "300 requests a second reach five backends, which have room for 625.",
        rate: USUAL_RATE,
        changes: &[],
        length: Duration::from_secs(5),
        cue: Cue::None,
    },
    Act {
        name: "slow",
        happens: "app-2 turns ten times slower.",
        rate: USUAL_RATE,
        changes: &[("app-2", Condition::Slow)],
        length: Duration::from_secs(7),
        cue: Cue::None,
    },
    Act {
        name: "failing",
        happens: "app-2 is mended, but app-4 answers everything with 503.",
        rate: USUAL_RATE,
        changes: &[("app-2", Condition::Well), ("app-4", Condition::Failing)],
        length: Duration::from_secs(7),
        cue: Cue::None,
    },
    Act {
        name: "overload",
        happens: "app-4 is mended, but the load triples to 900 a second.",
        rate: 3.0 * USUAL_RATE,
        changes: &[("app-4", Condition::Well)],
        length: BOOT,
        cue: Cue::FleetGrew,
    },
    Act {
        name: "scale-out",
        happens: "The backends that the autoscaler ordered finish booting.",
        rate: 3.0 * USUAL_RATE,
        changes: &[],
        length: Duration::from_secs(4),
        cue: Cue::Settled,
    },
    Act {
        name: "recovered",
        happens: "The load is still 900 requests a second.",
        rate: 3.0 * USUAL_RATE,
        changes: &[],
        length: Duration::from_secs(4),
        cue: Cue::None,
    },
];

pub(super) const USUAL_RATE: f64 = 300.0;
/// Those that are running when the day begins: the `min` of `config.toml`.
pub(super) const FIRST_BACKENDS: usize = 5;
/// How long each further one takes to start.
pub(super) const BOOT: Duration = Duration::from_secs(9);

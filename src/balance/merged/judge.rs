//! Acting on live traffic: penalties for P2C, and ejections.

use std::time::Duration;

use super::member::Member;
use super::{Merged, rounded};
use crate::balance::Setup;
use crate::config::Balance;
use crate::event::Severity;
use crate::health::{Norm, Offence, Pace, Record, Samples, Tally, Totals};
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Judge {
    /// The sum of all members' samples.
    set: Samples,
    totals: Totals,
    norm: Norm,
    pace: Pace,
    /// Members with errors or overdue requests since the last tick.
    suspects: Vec<BackendId>,
    /// Absent while there has been no traffic for a long time.
    swept_at: Option<Time>,
    heard_at: Time,
    /// The shard that last had traffic, and so can soonest run a trial.
    busy_shard: usize,
}

impl Judge {
    pub fn absorb(&mut self, shard: usize, member: &mut Member, tally: &Tally, now: Time) {
        member.requests += u64::from(tally.outcomes());
        member.errors += u64::from(tally.errors());
        if tally.is_empty() || member.is_ejected() {
            return;
        }
        self.swept_at.get_or_insert(now);
        (self.heard_at, self.busy_shard) = (now, shard);
        self.set.add(tally);
        member.record.add(tally, self.totals);
        self.totals = self.totals.with(tally.outcomes(), tally.errors());
        if tally.errors() > 0 || !member.record.lag.is_quiet() || member.penalty > 1.0 {
            self.suspects.push(member.id);
        }
    }

    pub fn forget(&mut self, member: &mut Member) {
        self.set = self.set.without(&std::mem::take(&mut member.record).samples);
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn next_sweep(&self) -> Time {
        self.swept_at.map_or(Time::NEVER, |swept_at| swept_at + SWEEP)
    }
}

impl Default for Judge {
    fn default() -> Self {
        Self {
            set: Samples::default(),
            totals: Totals::default(),
            norm: Norm::UNKNOWN,
            pace: Pace::UNKNOWN,
            suspects: Vec::new(),
            swept_at: None,
            heard_at: Time::ZERO,
            busy_shard: 0,
        }
    }
}

impl Merged {
    pub(super) fn judge_traffic(&mut self, limiting: bool, now: Time) {
        let mut suspects = std::mem::take(&mut self.judge.suspects);
        suspects.sort_unstable();
        suspects.dedup();
        suspects.retain(|&id| self.members.get(id).is_some());
        let mut offenders = Vec::new();
        let mut census = None;
        for id in suspects {
            self.update_penalty(id, limiting, now);
            offenders.extend(self.error_offence(id, &mut census).map(|offence| (id, offence)));
        }
        if now >= self.judge.next_sweep() {
            self.sweep(limiting, now, &mut offenders);
        }
        if !offenders.is_empty() {
            self.eject(offenders, now);
        }
    }

    pub(super) fn reconsider_judgements(&mut self, old: &Setup, now: Time) {
        if self.setup.algorithm != old.algorithm {
            self.judge.pace = Pace::UNKNOWN;
        }
        if self.setup.outlier.is_none() {
            for id in self.members.ids(Member::is_ejected) {
                self.pardon(id, "outlier ejection was turned off", now);
            }
        }
    }

    /// Forgets what live traffic showed of a member, and ends its ejection if it has one.
    pub(super) fn pardon(&mut self, id: BackendId, cause: &str, now: Time) {
        let member = &mut self.members[id];
        self.judge.forget(member);
        (member.penalty, member.is_known_slow) = (1.0, false);
        self.outbox.mark(member);
        if member.is_ejected() {
            member.ejection.end(now);
            member.warm_at = now + self.setup.slow_start;
            self.announce(id, Severity::Info, "backend_returned", format!("returns: {cause}"));
        }
    }

    /// Ends the ejections that are over or too many. Returns when the next one is over.
    pub(super) fn review_ejections(&mut self, now: Time) -> Time {
        let ejected = self.members.iter().filter_map(|m| Some((m.ejection.until()?, m.id)));
        let mut ejected: Vec<_> = ejected.collect();
        ejected.sort_unstable();
        let mut room = self.ejection_cap();
        let mut next = Time::NEVER;
        for (until, id) in ejected.into_iter().rev() {
            let is_fit = self.members[id].is_fit();
            if now >= until {
                self.pardon(id, "its cool-down is over", now);
            } else if is_fit && room == 0 {
                self.pardon(id, "too few other backends are left", now);
            } else {
                room -= usize::from(is_fit);
                next = until;
            }
        }
        next
    }

    fn sweep(&mut self, limiting: bool, now: Time, offenders: &mut Vec<(BackendId, Offence)>) {
        let is_dormant = now >= self.judge.heard_at + MEMORY;
        let elapsed = now - self.judge.swept_at.unwrap_or(now);
        let kept = if is_dormant { [0.0; 3] } else { Samples::fading(elapsed) };
        self.judge.swept_at = (!is_dormant).then_some(now);
        self.judge.set.fade(kept);
        self.members.iter_mut().for_each(|member| member.record.samples.fade(kept));
        self.judge.norm = Norm::of(self.members.iter().map(|member| &member.record));
        if self.setup.algorithm == Balance::P2c {
            self.judge.pace = Pace::of(&self.judge.set);
        }

        // Under hashing, backends do different work by design.
        let weighs_latency = self.setup.outlier.as_ref().is_some_and(|outlier| outlier.latency)
            && self.setup.algorithm != Balance::Hash;
        for id in self.members.ids(|member| !member.is_ejected()) {
            let record = &mut self.members[id].record;
            if is_dormant {
                record.lag = Default::default();
            }
            let offence = record.latency_offence(&self.judge.norm, now);
            offenders.extend(offence.filter(|_| weighs_latency && !limiting).map(|of| (id, of)));
            if record.lag.take_trial(self.judge.pace, now) {
                self.outbox.grant_trial(self.judge.busy_shard, id);
            }
            self.update_penalty(id, limiting, now);
        }
    }

    fn update_penalty(&mut self, id: BackendId, limiting: bool, now: Time) {
        let member = &mut self.members[id];
        let Record { lag, samples, .. } = &mut member.record;
        if limiting && !lag.is_confirmed() {
            *lag = Default::default();
        } else if !lag.is_quiet() {
            lag.judge(&self.judge.set.without(samples), now);
        }
        let is_scored = matches!(self.setup.algorithm, Balance::P2c | Balance::Hash);
        let penalty = if is_scored { member.record.penalty(&self.judge.norm) } else { 1.0 };
        let has_moved = !(0.9..=1.1).contains(&(penalty / member.penalty));
        if has_moved || penalty == 1.0 && member.penalty != 1.0 {
            member.penalty = penalty;
            self.outbox.mark(member);
        }

        let is_slow = member.record.lag.is_confirmed();
        if std::mem::replace(&mut member.is_known_slow, is_slow) == is_slow {
            return;
        }
        if is_slow {
            let text = format!("avoided: {}", self.lag_reason());
            self.announce(id, Severity::Warning, "backend_slow", text);
        } else {
            self.announce(id, Severity::Info, "backend_recovered", "no longer avoided".into());
        }
    }

    pub(super) fn lag_reason(&self) -> String {
        let late_after = rounded(self.judge.pace.late_after);
        format!("its requests take over {late_after}, and the other backends' do not")
    }

    /// `census` caches how many members are in service, and how many of those are failing.
    fn error_offence(&self, id: BackendId, census: &mut Option<(usize, usize)>) -> Option<Offence> {
        let (outlier, record) = (self.setup.outlier.as_ref()?, &self.members[id].record);
        let others = self.judge.set.without(&record.samples);
        let by_run = record
            .run_offence(outlier.consecutive_failures, &others, self.judge.totals)
            .filter(|_| {
                let (serving, failing) = *census.get_or_insert_with(|| {
                    let serving = self.members.iter().filter(|m| m.is_fit() && !m.is_ejected());
                    (serving.clone().count(), serving.filter(|m| m.record.is_failing()).count())
                });
                // When most fail, it is the circuit breaker's business.
                2 * failing <= serving
            });
        let backends = self.outbox.layout().map_or(1, |layout| layout.listed.max(1));
        by_run.or_else(|| record.error_offence(&others, backends).filter(|_| outlier.error_rate))
    }

    fn eject(&mut self, offenders: Vec<(BackendId, Offence)>, now: Time) {
        let Some(outlier) = self.setup.outlier.clone() else { return };
        let ejected = self.members.iter().filter(|m| m.is_fit() && m.is_ejected()).count();
        let mut room = self.ejection_cap().saturating_sub(ejected);
        for (id, offence) in offenders {
            let member = &mut self.members[id];
            if room == 0 || !member.is_fit() || member.is_ejected() {
                continue;
            }
            room -= 1;
            let cool_down = member.ejection.begin(offence, &outlier, now);
            member.ejections += 1;
            self.judge.forget(member);
            self.layout_expires = now;
            let text = format!("ejected for {}: {offence}", rounded(cool_down));
            self.announce(id, Severity::Warning, "backend_ejected", text);
        }
    }

    fn ejection_cap(&self) -> usize {
        let share = self.setup.outlier.as_ref().map_or(0.0, |outlier| outlier.max_ejected.get());
        (self.members.iter().filter(|member| member.is_fit()).count() as f64 * share) as usize
    }
}

const SWEEP: Duration = Duration::from_millis(200);
/// After this long without traffic, samples are dropped and sweeping stops.
const MEMORY: Duration = Duration::from_secs(30);

//! A second attempt beside a slow one.

use rand::Rng;

use super::{Local, NO_ROUTE};
use crate::cluster::call::{Purpose, Stage};
use crate::cluster::{Attempt, Call};
use crate::policy::budget::Bucket;
use crate::policy::hedge::can_spare;
use crate::time::Time;

impl Local {
    /// When to call [`hedge`](Self::hedge), if the attempt just sent is still unanswered by then.
    #[inline]
    pub fn hedge_at(&self, call: &Call) -> Option<Time> {
        let lane = &self.lanes[call.lane];
        let at = call.since + lane.hedge_delay?;
        let may_copy = call.ask.safe || lane.rules.hedge.as_ref()?.any_method;
        let is_open = call.stage == Stage::Sent && !call.hedged && !call.ask.long_lived;
        (may_copy && is_open).then_some(at)
    }

    /// A call gets one chance, and without a hedge its first attempt simply goes on. The caller
    /// must hold all of the request.
    pub fn hedge(&mut self, call: &mut Call, now: Time, rng: &mut impl Rng) -> Option<Attempt> {
        self.hedge_at(call)?;
        call.hedged = true;
        let (lane, route) = (&self.lanes[call.lane], call.ask.route.unwrap_or(NO_ROUTE));
        let is_useful = lane.fastest.can_finish(now, call.ask.deadline)
            && can_spare(self.balance.usable(route), self.balance.members())
            && self.balance.has_untried(route, &call.tried, now);
        if !is_useful {
            return None;
        }

        let shares_budget = lane.rules.retry.is_some();
        let has_token = |bucket: &Option<Bucket>| bucket.as_ref().is_some_and(Bucket::has_token);
        let is_paid_for = has_token(&lane.hedges)
            && (!shares_budget || has_token(&self.lanes.payer(call.lane).retries));
        if !is_paid_for {
            self.lanes.touch(call.lane).counts.hedges_denied += 1;
            return None;
        }
        let attempt = self.pick(call, Purpose::Hedge, now, rng).ok()?;
        self.lanes[call.lane].hedges.as_mut().map(Bucket::try_spend);
        if shares_budget {
            self.lanes.payer(call.lane).retries.as_mut().map(Bucket::try_spend);
        }
        Some(attempt)
    }
}

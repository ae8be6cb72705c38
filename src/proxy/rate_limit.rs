//! A route's rate limit, on the request path.

use std::task::Poll;

use super::summary::Summary;
use super::{Failure, Routing, ShardContext};
use crate::http::{Fields, Request};
use crate::metrics::Counter;
use crate::runtime::{Timer, now};

impl Routing {
    /// Judges a request on a route that has a limit. It waits only if a store has to be asked.
    pub(super) async fn limit_rate(
        &self,
        context: &ShardContext,
        route: usize,
        request: &Request,
        timer: &mut Timer,
        summary: &mut Summary,
    ) -> Result<(), Failure> {
        let Some(limit) = self.plan.rate_limits.of(route) else { return Ok(()) };
        let key = self.matcher.borrow_mut().limit_key(route, request, summary.client);
        let checked = limit.check(key, &mut self.memos.borrow_mut()[route], now());
        let verdict = match checked {
            Ok(verdict) => verdict,
            Err(mut waiter) => {
                context.count(Counter::RateLimitWaits, 1);
                loop {
                    timer.within(waiter.until(), |_| Poll::<()>::Pending).await;
                    if let Some(verdict) = waiter.resume(now()) {
                        break verdict;
                    }
                }
            }
        };
        context.count(Counter::RateLimitFallbacks, u64::from(verdict.is_fallback));
        context.count(Counter::RateLimited, u64::from(!verdict.is_admitted));
        summary.rate_limit = Some(verdict);
        if verdict.is_admitted { Ok(()) } else { Err(Failure::RateLimited) }
    }

    /// Tells the client where it stands, on whatever response it gets.
    #[inline]
    pub(super) fn describe_rate_limit(&self, summary: &Summary, fields: &mut Fields) {
        if let (Some(verdict), Some(route)) = (summary.rate_limit, summary.route)
            && let Some(limit) = self.plan.rate_limits.of(route)
        {
            limit.describe(verdict, fields);
        }
    }
}

//! One shard's use of a router.

use std::net::IpAddr;
use std::sync::Arc;

use rand::Rng;

use super::Router;
use super::condition::Subject;
use super::path::{self, Reading};
use super::regex::Caches;
use crate::config::AmbiguousPaths;
use crate::http::Request;

/// A router with the memory that searching it needs. Once warm, it allocates nothing.
#[derive(Debug)]
pub struct Matcher {
    router: Arc<Router>,
    host: Vec<u8>,
    path: Vec<u8>,
    literals: Vec<u32>,
    scratch: Scratch,
}

impl Matcher {
    pub fn new(router: Arc<Router>) -> Self {
        let scratch = Scratch::new(&router);
        Self { router, host: Vec::new(), path: Vec::new(), literals: Vec::new(), scratch }
    }

    #[cfg(test)]
    pub(super) fn router(&self) -> &Router {
        &self.router
    }

    /// The first route that matches.
    #[inline]
    pub fn find(
        &mut self,
        listener: usize,
        request: &Request,
        client: IpAddr,
    ) -> Result<usize, Miss> {
        let Self { router, host, path, literals, scratch } = self;
        if router.reads_host {
            super::parts::normal_host(request, host);
        }
        let mut first_match = |path: &[u8]| {
            let subject = Subject { listener, request, client, host, path };
            router.first_match(&subject, literals, scratch).ok_or(Miss::NoRoute)
        };
        let raw = if router.reads_path { request.path() } else { &[] };
        if path::is_plain(raw) {
            return first_match(raw);
        }
        router.match_readings(listener, raw, |reading| first_match(reading.apply(raw, path)))
    }

    /// Where the route sends this request.
    #[inline]
    pub fn action(
        &mut self,
        route: usize,
        request: &Request,
        client: IpAddr,
        rng: &mut impl Rng,
    ) -> Action {
        let route = &self.router.routes[route];
        let Some(split) = &route.split else { return Action::Answer };
        let key = split.sticky.hash(request, client, &self.router.regexes, &mut self.scratch);
        Action::Forward { cluster: split.choose(key, rng), fallback: route.fallback }
    }

    /// The request's place on a cluster's hash ring; the same in every process and version.
    /// `None` if the cluster does not hash, or the request lacks the key. Ask before editing.
    #[inline]
    pub fn hash(&mut self, cluster: usize, request: &Request, client: IpAddr) -> Option<u64> {
        let Router { hash_keys, regexes, .. } = &*self.router;
        hash_keys[cluster].hash(request, client, regexes, &mut self.scratch)
    }

    /// Whose rate limit the request counts against. Requests that lack the key share one.
    #[inline]
    pub fn limit_key(&mut self, route: usize, request: &Request, client: IpAddr) -> u64 {
        let Router { routes, regexes, .. } = &*self.router;
        routes[route].limit_key.hash(request, client, regexes, &mut self.scratch).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// `fallback` is for when `cluster` has no usable backend.
    Forward { cluster: usize, fallback: Option<usize> },
    /// A redirect or a fixed reply, which [`super::Edits::answer`] writes.
    Answer,
}

/// Why a request goes nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// 404.
    NoRoute,
    /// 400: a backend could read the target as one that this route does not cover.
    Ambiguous,
}

impl Miss {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoRoute => "no route matches this request",
            Self::Ambiguous => {
                "the target is ambiguous; send it without dot segments or unusual separators"
            }
        }
    }
}

/// What a test or a key may write to.
#[derive(Debug)]
pub(super) struct Scratch {
    pub value: Vec<u8>,
    pub caches: Caches,
}

impl Scratch {
    pub fn new(router: &Router) -> Self {
        Self { value: Vec::new(), caches: router.regexes.caches() }
    }
}

impl Router {
    #[inline]
    fn first_match(
        &self,
        subject: &Subject<'_>,
        literals: &mut Vec<u32>,
        scratch: &mut Scratch,
    ) -> Option<usize> {
        let mut best = u32::MAX;
        self.index.candidates(subject.host, subject.path, literals, &mut |routes| {
            let found = routes.iter().take_while(|route| **route < best).find(|route| {
                let tests = &self.routes[**route as usize].tests;
                tests.iter().all(|test| test.passes(subject, &self.regexes, scratch))
            });
            best = found.copied().unwrap_or(best);
        });
        (best != u32::MAX).then_some(best as usize)
    }

    /// The target is forwarded as it came, so its route must not depend on how a backend reads it.
    fn match_readings(
        &self,
        listener: usize,
        raw: &[u8],
        mut first_match: impl FnMut(Reading) -> Result<usize, Miss>,
    ) -> Result<usize, Miss> {
        // A fragment has no place in a request, and backends disagree on whether it ends the path.
        if raw.contains(&b'#') {
            return Err(Miss::Ambiguous);
        }
        match self.ambiguous_paths[listener] {
            AmbiguousPaths::Strict => return first_match(Reading::STRICT),
            AmbiguousPaths::Lenient => return first_match(Reading::LENIENT),
            AmbiguousPaths::Refuse => {}
        }
        let choices = Reading::choices(raw);
        let route = first_match(choices)?;
        if self.routes[route].split.is_none() {
            return Ok(route);
        }
        let mut others = choices.lesser();
        let is_affordable = others.clone().count() * raw.len() <= MOST_BYTES_REREAD;
        if is_affordable && others.all(|reading| first_match(reading) == Ok(route)) {
            return Ok(route);
        }
        Err(Miss::Ambiguous)
    }
}

/// Bounds the work that one contrived path can cause.
const MOST_BYTES_REREAD: usize = 128 * 1024;

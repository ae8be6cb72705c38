//! Finds routes that can never match. It reports only what it can prove.
//!
//! A route is cut into cases: one listener, host, path and method each. It is unreachable when
//! every case is impossible, or is taken by some earlier route.

use std::collections::BTreeSet;

use super::condition::named_tests;
use super::matcher::Scratch;
use super::path::{self, Reading};
use super::{Router, regex};
use crate::config::{
    AmbiguousPaths, Conditions, Config, HostPattern, KeyPath, Listener, ListenerProtocol,
    MethodName, Pattern, Problem, ValueTest,
};

impl Router {
    /// A warning for each route of `config`, the one this was built from, that can never match,
    /// or for the lack of any.
    pub fn unreachable(&self, config: &Config) -> Vec<Problem> {
        let is_http = |listener: &Listener| listener.protocol == ListenerProtocol::Http;
        if config.routes.is_empty()
            && let Some(listener) = config.listeners.iter().position(is_http)
        {
            let message = "there is no route, so every request will get 404";
            let problem = Problem::new(KeyPath::listener(listener), message);
            return vec![problem.help("add [[routes]] with `cluster = \"NAME\"`")];
        }
        let conditions: Vec<_> = config.routes.iter().map(|route| route.conditions()).collect();
        let scratch = Scratch::new(self);
        let mut proof = Proof { router: self, config, conditions: &conditions, scratch };
        (0..config.routes.len()).filter_map(|route| proof.problem(route)).collect()
    }
}

struct Proof<'a> {
    router: &'a Router,
    config: &'a Config,
    /// By route.
    conditions: &'a [Conditions],
    scratch: Scratch,
}

impl<'a> Proof<'a> {
    fn problem(&mut self, route: usize) -> Option<Problem> {
        let causes: Option<BTreeSet<_>> =
            self.cases(route)?.iter().map(|it| self.cause(it)).collect();
        let causes = causes?;
        let takers: Vec<_> = (causes.iter())
            .filter_map(|cause| match cause {
                Cause::Taken(by) => {
                    Some(format!("`{}` (routes[{by}])", self.config.routes[*by].name))
                }
                _ => None,
            })
            .collect();
        let help = match causes.first() {
            None => "there is no HTTP listener".into(),
            Some(Cause::Taken(_)) => format!(
                "its requests all go to {} first; move it higher, or remove it",
                takers.join(" or ")
            ),
            Some(Cause::AmbiguousPath) => "servers disagree on how to read its path; \
                set `ambiguous_paths = \"strict\"` on the listener"
                .into(),
            Some(Cause::Contradiction) => "no request meets all of its conditions at once".into(),
        };
        let message = format!("route `{}` can never match", self.config.routes[route].name);
        Some(Problem::new(KeyPath::route(route), message).help(help))
    }

    /// `None` if there are too many to go through.
    fn cases(&self, route: usize) -> Option<Vec<Case<'a>>> {
        let all = &self.conditions[route];
        let paths: Vec<_> = if !all.path.is_empty() {
            all.path.iter().map(|path| Paths::Exact(path::exact(path.as_str()))).collect()
        } else if !all.path_prefix.is_empty() {
            all.path_prefix.iter().map(|path| Paths::Under(path::prefix(path.as_str()))).collect()
        } else if !all.path_regex.is_empty() {
            all.path_regex.iter().map(Paths::Matching).collect()
        } else {
            vec![Paths::Under(Vec::new())]
        };
        if paths.len() * all.host.len().max(1) * all.method.len().max(1) > MOST_CASES {
            return None;
        }
        let mut cases = Vec::new();
        for listener in self.config.listeners.iter().filter(|it| self.serves(route, it)) {
            for host in each_or_any(&all.host) {
                for method in each_or_any(&all.method) {
                    let case = |paths| Case { route, listener, host, method, paths };
                    cases.extend(paths.iter().cloned().map(case));
                }
            }
        }
        Some(cases)
    }

    fn cause(&mut self, case: &Case<'_>) -> Option<Cause> {
        if self.is_contradiction(case) {
            return Some(Cause::Contradiction);
        }
        if case.listener.ambiguous_paths != AmbiguousPaths::Strict && case.paths.is_ambiguous() {
            return Some(Cause::AmbiguousPath);
        }
        let host = case.host.map(ToString::to_string).unwrap_or_default();
        let mut taker = None;
        let index = &self.router.index;
        index.candidates(host.as_bytes(), &case.paths.sample(), &mut Vec::new(), &mut |routes| {
            let limit = taker.unwrap_or(case.route);
            let mut earlier = routes.iter().map(|it| *it as usize).take_while(|it| *it < limit);
            taker = earlier.find(|route| self.takes(*route, case)).or(taker);
        });
        taker.map(Cause::Taken)
    }

    fn is_contradiction(&mut self, case: &Case<'_>) -> bool {
        let own = &self.conditions[case.route];
        let is_exact = matches!(case.paths, Paths::Exact(_));
        let not = self.config.routes[case.route].not.as_ref();
        (is_exact && self.verdicts(own, case).contains(&Some(false)))
            || not.is_some_and(|not| {
                self.verdicts(not, case).contains(&Some(true))
                    || named_verdicts(not, own).any(|is_sure| is_sure)
            })
    }

    fn takes(&mut self, earlier: usize, case: &Case<'_>) -> bool {
        let (wanted, routes) = (&self.conditions[earlier], &self.config.routes);
        named_verdicts(wanted, &self.conditions[case.route]).all(|is_sure| is_sure)
            && self.serves(earlier, case.listener)
            && (routes[earlier].not.is_none() || routes[earlier].not == routes[case.route].not)
            && !self.verdicts(wanted, case).contains(&Some(false))
    }

    /// For each condition that is given, whether every request of the case is sure to meet it.
    fn verdicts(&mut self, wanted: &Conditions, case: &Case<'_>) -> [Option<bool>; 6] {
        let own = &self.conditions[case.route];
        let (regexes, caches) = (&self.router.regexes, &mut self.scratch.caches);
        let host = case.host.map(ToString::to_string).unwrap_or_default();
        let is_exactly = |exact| matches!(&case.paths, Paths::Exact(path) if *path == exact);
        let matches = |pattern: &Pattern| match &case.paths {
            Paths::Exact(path) => {
                regexes.id(pattern).is_some_and(|id| regexes.is_match(id, path, caches))
            }
            Paths::Matching(own) => *own == pattern,
            Paths::Under(_) => matches!(&own.path_regex[..], [only] if only == pattern),
        };
        let has_clients = all_of(&own.client_ip, |inner| {
            wanted.client_ip.iter().any(|outer| outer.0.contains(&inner.0))
        });
        [
            any_of(&wanted.host, |pattern| pattern.matches(host.as_bytes())),
            any_of(&wanted.method, |method| Some(method) == case.method),
            any_of(&wanted.path, |path| is_exactly(path::exact(path.as_str()))),
            any_of(&wanted.path_prefix, |prefix| {
                case.paths.are_under(&path::prefix(prefix.as_str()))
            }),
            any_of(&wanted.path_regex, matches),
            any_of(&wanted.client_ip, |_| has_clients),
        ]
    }

    fn serves(&self, route: usize, listener: &Listener) -> bool {
        let names = &self.config.routes[route].listeners;
        listener.protocol == ListenerProtocol::Http
            && (names.is_empty() || names.contains(&listener.name))
    }
}

/// Some of a route's requests. `None` is any host, or any method.
struct Case<'a> {
    route: usize,
    listener: &'a Listener,
    host: Option<&'a HostPattern>,
    method: Option<&'a MethodName>,
    paths: Paths<'a>,
}

#[derive(Clone)]
enum Paths<'a> {
    Exact(Vec<u8>),
    Under(Vec<u8>),
    Matching(&'a Pattern),
}

impl Paths<'_> {
    /// Leads the index to every route that could take all of these paths.
    fn sample(&self) -> Vec<u8> {
        match self {
            Self::Exact(path) | Self::Under(path) => path.clone(),
            Self::Matching(pattern) => regex::required_literals(pattern.syntax()).concat().concat(),
        }
    }

    fn are_under(&self, prefix: &[u8]) -> bool {
        match self {
            Self::Exact(path) | Self::Under(path) => path::is_under(path, prefix),
            Self::Matching(_) => prefix.is_empty(),
        }
    }

    /// Whether the lenient reading of no request can be one of these.
    fn is_ambiguous(&self) -> bool {
        let (Self::Exact(path) | Self::Under(path)) = self else { return false };
        let is_separator = |three: &[u8]| three == b"%2F";
        let unescaped =
            !path.contains(&b'%') && Reading::LENIENT.apply(path, &mut Vec::new()) != path;
        unescaped || path.windows(3).any(is_separator)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Taken(usize),
    AmbiguousPath,
    Contradiction,
}

/// For each header, cookie and parameter in `wanted`, whether meeting `own` is sure to meet it.
fn named_verdicts(wanted: &Conditions, own: &Conditions) -> impl Iterator<Item = bool> {
    named_tests(wanted).map(|(part, name, outer)| {
        let same = named_tests(own).find(|test| (test.0, test.1) == (part, name));
        same.is_some_and(|(_, _, inner)| {
            all_of(inner, |inner| outer.iter().any(|outer| implies(inner, outer)))
        })
    })
}

fn implies(inner: &ValueTest, outer: &ValueTest) -> bool {
    match (inner, outer) {
        (inner, ValueTest::Present) => *inner != ValueTest::Absent,
        (ValueTest::Equals(text) | ValueTest::Prefix(text), ValueTest::Prefix(prefix)) => {
            text.starts_with(prefix)
        }
        _ => inner == outer,
    }
}

fn any_of<T>(given: &[T], test: impl FnMut(&T) -> bool) -> Option<bool> {
    (!given.is_empty()).then(|| given.iter().any(test))
}

fn all_of<T>(given: &[T], test: impl FnMut(&T) -> bool) -> bool {
    !given.is_empty() && given.iter().all(test)
}

fn each_or_any<T>(given: &[T]) -> impl Iterator<Item = Option<&T>> {
    given.iter().map(Some).chain(given.is_empty().then_some(None))
}

/// Per route and listener.
const MOST_CASES: usize = 10_000;

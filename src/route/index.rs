//! Narrows the routes to the few that a host and path could match.
//!
//! A route is filed under each of its hosts, and there under its `path`, or else its
//! `path_prefix`, or else a literal that its `path_regex` needs. Every list is in file order.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, BuildError};
use rustc_hash::FxHashMap;

use super::{path, regex};
use crate::config::{HostPattern, Route};

#[derive(Debug, Default)]
pub(super) struct Index {
    hosts: Table<Paths>,
    /// Wildcards, by the suffix from their first dot.
    domains: Table<Paths>,
    any_host: Paths,
    reads_path: bool,
}

impl Index {
    pub fn new(routes: &[Route]) -> Result<Self, BuildError> {
        let mut index = Self::default();
        let uses = count_literals(routes);
        for (position, route) in (0..).zip(routes) {
            let places = Place::all(route, &uses);
            index.reads_path |= places != [Place::Anywhere] || !route.path_regex.is_empty();
            let any = [HostPattern::Suffix(String::new())];
            for host in if route.host.is_empty() { &any[..] } else { &route.host } {
                let paths = match host {
                    HostPattern::Exact(name) => index.hosts.entry(name.as_bytes()),
                    HostPattern::Suffix(suffix) if suffix.is_empty() => &mut index.any_host,
                    HostPattern::Suffix(suffix) => index.domains.entry(suffix.as_bytes()),
                };
                places.iter().for_each(|place| paths.file(place, position));
            }
        }
        let groups = index.hosts.entries.values_mut().chain(index.domains.entries.values_mut());
        groups.chain([&mut index.any_host]).try_for_each(Paths::finish)?;
        Ok(index)
    }

    pub fn reads_host(&self) -> bool {
        !self.hosts.entries.is_empty() || !self.domains.entries.is_empty()
    }

    pub fn reads_path(&self) -> bool {
        self.reads_path
    }

    /// Visits lists that between them hold every route that could match.
    #[inline]
    pub fn candidates(
        &self,
        host: &[u8],
        path: &[u8],
        literals: &mut Vec<u32>,
        visit: &mut impl FnMut(&[u32]),
    ) {
        if let Some(paths) = self.hosts.get(host) {
            paths.candidates(path, literals, visit);
        }
        for start in host.len().saturating_sub(self.domains.longest)..host.len() {
            if host[start] == b'.'
                && let Some(paths) = self.domains.get(&host[start..])
            {
                paths.candidates(path, literals, visit);
            }
        }
        self.any_host.candidates(path, literals, visit);
    }
}

/// The routes of one host pattern.
#[derive(Debug, Default)]
struct Paths {
    exact: Table<Vec<u32>>,
    prefixes: Table<Vec<u32>>,
    literals: indexmap::IndexMap<Box<[u8]>, Vec<u32>>,
    /// Finds `literals`, by position.
    searcher: Option<AhoCorasick>,
    anywhere: Vec<u32>,
}

impl Paths {
    fn file(&mut self, place: &Place<'_>, route: u32) {
        let list = match place {
            Place::Exact(path) => self.exact.entry(path),
            Place::Prefix(prefix) => self.prefixes.entry(prefix),
            Place::Literal(literal) => self.literals.entry((*literal).into()).or_default(),
            Place::Anywhere => &mut self.anywhere,
        };
        if list.last() != Some(&route) {
            list.push(route);
        }
    }

    fn finish(&mut self) -> Result<(), BuildError> {
        if self.literals.values().map(Vec::len).sum::<usize>() > MOST_REGEXES_IN_TURN {
            self.searcher = Some(AhoCorasick::new(self.literals.keys())?);
        } else {
            self.anywhere.extend(std::mem::take(&mut self.literals).into_values().flatten());
            self.anywhere.sort_unstable();
            self.anywhere.dedup();
        }
        Ok(())
    }

    #[inline]
    fn candidates(&self, path: &[u8], literals: &mut Vec<u32>, visit: &mut impl FnMut(&[u32])) {
        if let Some(routes) = self.exact.get(path) {
            visit(routes);
        }
        for end in 1..path.len().min(self.prefixes.longest) + 1 {
            if matches!(path.get(end), None | Some(b'/'))
                && let Some(routes) = self.prefixes.get(&path[..end])
            {
                visit(routes);
            }
        }
        if let Some(searcher) = &self.searcher {
            // Each list is visited once, however often a path repeats its literal.
            literals.clear();
            literals.extend(searcher.find_overlapping_iter(path).map(|hit| hit.pattern().as_u32()));
            literals.sort_unstable();
            literals.dedup();
            literals.iter().for_each(|literal| visit(&self.literals[*literal as usize]));
        }
        visit(&self.anywhere);
    }
}

/// Where a route is filed.
#[derive(PartialEq)]
enum Place<'a> {
    Exact(Vec<u8>),
    Prefix(Vec<u8>),
    Literal(&'a [u8]),
    Anywhere,
}

impl<'a> Place<'a> {
    fn all(route: &'a Route, uses: &LiteralUses<'_>) -> Vec<Self> {
        if !route.path.is_empty() {
            return route.path.iter().map(|path| Self::Exact(path::exact(path.as_str()))).collect();
        }
        let prefixes: Vec<_> =
            route.path_prefix.iter().map(|prefix| path::prefix(prefix.as_str())).collect();
        if !prefixes.is_empty() && !prefixes.iter().any(Vec::is_empty) {
            return prefixes.into_iter().map(Self::Prefix).collect();
        }
        // The literal that the fewest other regexes share sets this route apart best.
        let rarest = route.path_regex.iter().map(|pattern| {
            regex::required_literals(pattern.syntax()).into_iter().min_by_key(|set| {
                let shared = set.iter().map(|literal| uses[literal]).max();
                (shared, Reverse(regex::shortest(set)))
            })
        });
        match rarest.collect::<Option<Vec<_>>>() {
            Some(sets) if !sets.is_empty() => {
                sets.concat().into_iter().map(Self::Literal).collect()
            }
            _ => vec![Self::Anywhere],
        }
    }
}

type LiteralUses<'a> = FxHashMap<&'a [u8], usize>;

fn count_literals(routes: &[Route]) -> LiteralUses<'_> {
    let mut uses = LiteralUses::default();
    for pattern in routes.iter().flat_map(|route| route.path_regex.iter()) {
        for literal in regex::required_literals(pattern.syntax()).concat() {
            *uses.entry(literal).or_default() += 1;
        }
    }
    uses
}

/// A map that knows its longest key, so that a long host or path costs no more than a short one.
#[derive(Debug, Default)]
struct Table<T> {
    entries: FxHashMap<Box<[u8]>, T>,
    longest: usize,
}

impl<T: Default> Table<T> {
    fn entry(&mut self, key: &[u8]) -> &mut T {
        self.longest = self.longest.max(key.len());
        self.entries.entry(key.into()).or_default()
    }

    #[inline]
    fn get(&self, key: &[u8]) -> Option<&T> {
        if key.len() > self.longest { None } else { self.entries.get(key) }
    }
}

/// Trying this few regexes is quicker than searching for their literals.
const MOST_REGEXES_IN_TURN: usize = 3;

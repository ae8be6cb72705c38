//! The conditions that are tested route by route.

use std::net::IpAddr;

use ipnet::IpNet;

use super::matcher::Scratch;
use super::regex::{Caches, RegexId, Regexes};
use super::{parts, path};
use crate::config::{self, Conditions, Config, HostPattern, MethodName, ValueTest};
use crate::http::Request;

/// A request, with its host and path in normal form.
pub(super) struct Subject<'a> {
    pub listener: usize,
    pub request: &'a Request,
    pub client: IpAddr,
    pub host: &'a [u8],
    pub path: &'a [u8],
}

#[derive(Debug)]
pub(super) struct Test {
    condition: Condition,
    is_negated: bool,
}

impl Test {
    /// The route's conditions, less those that its place in the index settles.
    pub fn all(
        route: &config::Route,
        config: &Config,
        regexes: &mut Regexes,
    ) -> Result<Vec<Self>, String> {
        let mut wanted = Vec::new();
        if !route.listeners.is_empty() {
            let serves = |listener: &config::Listener| route.listeners.contains(&listener.name);
            wanted.push(Condition::Listeners(config.listeners.iter().map(serves).collect()));
        }
        wanted.extend(Condition::all(&route.conditions(), regexes)?);
        wanted.retain(|condition| match condition {
            Condition::Host(_) | Condition::Path(_) => false,
            Condition::Prefix(_) => !route.path.is_empty(),
            _ => true,
        });
        let unwanted = route.not.as_ref().map(|not| Condition::all(not, regexes)).transpose()?;
        let tests = |conditions: Vec<Condition>, is_negated| {
            conditions.into_iter().map(move |condition| Self { condition, is_negated })
        };
        Ok(tests(wanted, false).chain(tests(unwanted.unwrap_or_default(), true)).collect())
    }

    #[inline]
    pub fn passes(&self, subject: &Subject<'_>, regexes: &Regexes, scratch: &mut Scratch) -> bool {
        self.condition.holds(subject, regexes, scratch) != self.is_negated
    }

    pub fn reads_host(&self) -> bool {
        matches!(self.condition, Condition::Host(_))
    }

    pub fn reads_path(&self) -> bool {
        matches!(self.condition, Condition::Path(_) | Condition::Prefix(_) | Condition::Regex(_))
    }
}

/// Holds if any of its alternatives does.
#[derive(Debug)]
enum Condition {
    Listeners(Vec<bool>),
    Method(Vec<MethodName>),
    Host(Vec<HostPattern>),
    Path(Vec<Vec<u8>>),
    Prefix(Vec<Vec<u8>>),
    /// Sorted and disjoint, so that a long block list is searched by halves.
    Client(Vec<IpNet>),
    Named(Part, String, Vec<Value>),
    Regex(Vec<RegexId>),
}

impl Condition {
    /// The cheapest come first.
    fn all(conditions: &Conditions, regexes: &mut Regexes) -> Result<Vec<Self>, String> {
        let Conditions { host, path, path_prefix, path_regex, method, client_ip, .. } = conditions;
        let paths = path.iter().map(|path| path::exact(path.as_str()));
        let prefixes = path_prefix.iter().map(|prefix| path::prefix(prefix.as_str()));
        let networks = client_ip.iter().map(|network| network.0).collect();
        let mut all = Vec::new();
        all.extend(unless_empty(method.to_vec()).map(Self::Method));
        all.extend(unless_empty(host.to_vec()).map(Self::Host));
        all.extend(unless_empty(paths.collect()).map(Self::Path));
        all.extend(unless_empty(prefixes.collect()).map(Self::Prefix));
        all.extend(unless_empty(IpNet::aggregate(&networks)).map(Self::Client));
        for (part, name, tests) in named_tests(conditions) {
            let values = tests.iter().map(|test| Value::new(test, regexes));
            all.push(Self::Named(part, name.into(), values.collect::<Result<_, _>>()?));
        }
        let ids = path_regex.iter().map(|pattern| regexes.add(pattern));
        all.extend(unless_empty(ids.collect::<Result<_, _>>()?).map(Self::Regex));
        Ok(all)
    }

    fn holds(&self, subject: &Subject<'_>, regexes: &Regexes, scratch: &mut Scratch) -> bool {
        let Subject { listener, request, client, host, path } = *subject;
        match self {
            Self::Listeners(serves) => serves[listener],
            // Some servers read a method in any case.
            Self::Method(names) => (names.iter())
                .any(|name| request.method_name().eq_ignore_ascii_case(name.as_str().as_bytes())),
            Self::Host(patterns) => patterns.iter().any(|pattern| pattern.matches(host)),
            Self::Path(paths) => paths.iter().any(|exact| exact == path),
            Self::Prefix(prefixes) => prefixes.iter().any(|prefix| path::is_under(path, prefix)),
            Self::Client(networks) => {
                let client = client.to_canonical();
                let after = networks.partition_point(|network| network.network() <= client);
                networks[..after].last().is_some_and(|network| network.contains(&client))
            }
            Self::Named(part, name, values) => {
                let Scratch { value: decoded, caches } = scratch;
                let mut is_absent = true;
                let mut accepts = |text: &[u8]| {
                    is_absent = false;
                    values.iter().any(|value| value.accepts(text, regexes, caches))
                };
                let name = name.as_bytes();
                let is_accepted = match part {
                    Part::Header => request.fields.named(name).any(accepts),
                    Part::Cookie => parts::cookies(request, name).any(accepts),
                    Part::Query => parts::parameters(request, name)
                        .any(|text| accepts(parts::decode_parameter(text, decoded))),
                };
                is_accepted
                    || (is_absent && values.iter().any(|value| matches!(value, Value::Absent)))
            }
            Self::Regex(ids) => {
                ids.iter().any(|id| regexes.is_match(*id, path, &mut scratch.caches))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Header,
    Cookie,
    Query,
}

pub(super) fn named_tests(
    conditions: &Conditions,
) -> impl Iterator<Item = (Part, &str, &[ValueTest])> {
    let Conditions { header, cookie, query, .. } = conditions;
    (header.iter().map(|(name, tests)| (Part::Header, name.as_str(), &tests[..])))
        .chain(cookie.iter().map(|(name, tests)| (Part::Cookie, name.as_str(), &tests[..])))
        .chain(query.iter().map(|(name, tests)| (Part::Query, name.as_str(), &tests[..])))
}

#[derive(Debug)]
enum Value {
    Absent,
    Equals(String),
    Prefix(String),
    Regex(RegexId),
}

impl Value {
    fn new(test: &ValueTest, regexes: &mut Regexes) -> Result<Self, String> {
        Ok(match test {
            ValueTest::Absent => Self::Absent,
            ValueTest::Present => Self::Prefix(String::new()),
            ValueTest::Equals(text) => Self::Equals(text.clone()),
            ValueTest::Prefix(text) => Self::Prefix(text.clone()),
            ValueTest::Regex(pattern) => Self::Regex(regexes.add(pattern)?),
        })
    }

    fn accepts(&self, text: &[u8], regexes: &Regexes, caches: &mut Caches) -> bool {
        match self {
            Self::Absent => false,
            Self::Equals(wanted) => text == wanted.as_bytes(),
            Self::Prefix(wanted) => text.starts_with(wanted.as_bytes()),
            Self::Regex(id) => regexes.is_match(*id, text, caches),
        }
    }
}

fn unless_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

//! Default names. Each depends only on its own route, so adding a route renames no other.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use super::{Conditions, Config, OneOrMany, Route, ValueTest};

impl Config {
    pub(super) fn name_the_unnamed(&mut self) {
        // Only addresses with port 0 can repeat.
        let mut seen = BTreeMap::<String, usize>::new();
        for listener in self.listeners.iter_mut().filter(|listener| listener.name.is_empty()) {
            let address = listener.address.first().map(ToString::to_string).unwrap_or_default();
            listener.name = match seen.entry(address.clone()).and_modify(|n| *n += 1).or_insert(1) {
                1 => address,
                count => format!("{address} #{count}"),
            };
        }
        let mut taken: HashSet<_> = self.routes.iter().map(|route| route.name.clone()).collect();
        let mut repeats = BTreeMap::<String, usize>::new();
        for route in self.routes.iter_mut().filter(|route| route.name.is_empty()) {
            let name = shortened(describe(route));
            route.name.clone_from(&name);
            while !taken.insert(route.name.clone()) {
                let count = repeats.entry(name.clone()).or_insert(1);
                *count += 1;
                route.name = format!("{name} #{count}");
            }
        }
    }
}

fn describe(route: &Route) -> String {
    let mut words = words(&route.conditions());
    let negated = route.not.iter().flat_map(|not| self::words(not));
    words.extend(negated.map(|word| format!("!{word}")));
    if words.is_empty() {
        words.push("default".into());
    }
    if !route.listeners.is_empty() {
        words.push(format!("@{}", joined(&route.listeners)));
    }
    words.join(" ").replace(char::is_control, "?")
}

fn words(conditions: &Conditions) -> Vec<String> {
    let exact = conditions.path.iter().map(|path| format!("={path}"));
    let prefixes = conditions.path_prefix.iter().map(ToString::to_string);
    let regexes = conditions.path_regex.iter().map(ToString::to_string);
    let paths: Vec<_> = exact.chain(prefixes).chain(regexes).collect();
    let mut words = vec![joined(&conditions.method), joined(&conditions.host) + &joined(&paths)];
    words.extend(tests("header", &conditions.header));
    words.extend(tests("cookie", &conditions.cookie));
    words.extend(tests("query", &conditions.query));
    words.push(joined(&conditions.client_ip));
    words.retain(|word| !word.is_empty());
    words
}

fn tests(
    kind: &str,
    tests: &BTreeMap<impl Display, OneOrMany<ValueTest>>,
) -> impl Iterator<Item = String> {
    tests.iter().map(move |(name, values)| format!("{kind}:{name}={}", hidden(values)))
}

/// A value may be a key to the route, and names appear in metrics and `RateLimit` fields.
fn hidden(values: &[ValueTest]) -> String {
    match values {
        [ValueTest::Present] | [ValueTest::Absent] => joined(values),
        _ => format!("#{:04x}", digest(&joined(values)) as u16),
    }
}

fn joined(values: &[impl Display]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

fn shortened(name: String) -> String {
    if name.len() <= LONGEST {
        return name;
    }
    format!("{}...{:08x}", &name[..name.floor_char_boundary(LONGEST - 11)], digest(&name) as u32)
}

fn digest(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}

const LONGEST: usize = 80;

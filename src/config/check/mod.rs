//! Checks that span several keys.

mod autoscale;
mod balance;
mod cluster;
mod doubts;
mod listener;
mod route;

use std::collections::HashSet;

use super::{Config, KeyPath, Problem, Size};

impl Config {
    pub(super) fn check(&self) -> Result<(), Problem> {
        self.check_process()?;
        listener::check_all(self)?;
        route::check_all(self)?;
        balance::check_all(self)?;
        autoscale::check_all(self)?;
        self.clusters.iter().try_for_each(|(name, cluster)| cluster::check(name, cluster))
    }

    fn check_process(&self) -> Result<(), Problem> {
        if self.shards.is_some_and(|shards| shards.get() > MOST_SHARDS) {
            let message = format!("there can be at most {MOST_SHARDS} shards");
            return Err(Problem::new(KeyPath::new("shards"), message));
        }
        if !self.admin.address.0.ip().to_canonical().is_loopback() && self.admin.token.is_none() {
            let message = "the admin server needs a token on any address but loopback";
            return Err(Problem::new(KeyPath::new("admin").key("address"), message).help(
                "add `token = { env = \"SHARDGATE_TOKEN\" }`, or use `metrics_address` to expose \
                 only metrics and probes",
            ));
        }
        if !(Size::kib(1)..=Size::mib(1)).contains(&self.limits.head_size) {
            let key = KeyPath::new("limits").key("head_size");
            return Err(Problem::new(key, "`head_size` must be from 1 KiB to 1 MiB"));
        }
        let refresh = [("min_refresh", self.dns.min_refresh > self.dns.max_refresh)];
        forbid(&KeyPath::new("dns"), &refresh, "cannot be above `max_refresh`")?;
        if self.limits.rate_limit_keys.get() > MOST_RATE_LIMIT_KEYS {
            let key = KeyPath::new("limits").key("rate_limit_keys");
            return Err(Problem::new(
                key,
                format!("there can be at most {MOST_RATE_LIMIT_KEYS} keys"),
            ));
        }
        Ok(())
    }

    fn check_cluster_exists(&self, name: &str, key: impl Fn() -> KeyPath) -> Result<(), Problem> {
        if self.clusters.contains_key(name) {
            return Ok(());
        }
        let problem =
            Problem::unknown(key(), "cluster", name, self.clusters.keys().map(String::as_str));
        if self.clusters.is_empty() {
            return Err(problem.help(format!("add [clusters.{name}] with its `backends`")));
        }
        Err(problem)
    }
}

/// Names go into logs, labels and commands, so they are visible text, and unique among `taken`.
fn check_name<'a>(
    name: &'a str,
    kind: &str,
    taken: &mut HashSet<&'a str>,
    key: impl Fn() -> KeyPath,
) -> Result<(), Problem> {
    if name.trim().is_empty() || name.contains(char::is_control) {
        let message = format!("a {kind}'s name cannot be blank or hold a control character");
        return Err(Problem::new(key(), message));
    }
    if !taken.insert(name) {
        return Err(Problem::new(key(), format!("another {kind} is already named `{name}`")));
    }
    Ok(())
}

/// Refuses the first of `keys` that is set: it would do nothing.
fn forbid(table: &KeyPath, keys: &[(&str, bool)], reason: &str) -> Result<(), Problem> {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(Problem::new(table.key(key), format!("`{key}` {reason}"))),
        None => Ok(()),
    }
}

const MOST_SHARDS: usize = 1024;
const MOST_RATE_LIMIT_KEYS: u32 = 100_000_000;

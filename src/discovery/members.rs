//! A cluster's targets and the addresses of their names, put together.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::target::Target;
use crate::balance::{Address, Endpoint, Standing};
use crate::config::{Backend, BackendAddress};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Members {
    pub listed: Feed<Target>,
    pub hosts: BTreeMap<String, Feed<IpAddr>>,
    /// Every failed look, at the source or at a name.
    pub errors: u64,
}

impl Members {
    /// A cluster's fixed list, which serves until the source that replaces it has answered.
    pub fn fixed(backends: &[Backend]) -> Self {
        let mut members = Self::default();
        members.listed.items = backends.iter().map(Target::from).collect();
        members
    }

    /// Gives each listed name an entry in `hosts`, and forgets the others.
    pub fn follow_listed_hosts(&mut self) {
        let listed: BTreeSet<_> = self.listed.items.iter().filter_map(Target::host).collect();
        let mut known = std::mem::take(&mut self.hosts);
        let entry = |host: &str| (host.to_owned(), known.remove(host).unwrap_or_default());
        self.hosts = listed.into_iter().map(entry).collect();
    }

    /// Whether the source and each name that it lists have been tried, so that a new list replaces
    /// the old one in one step.
    pub fn is_whole(&self) -> bool {
        self.listed.was_tried() && self.hosts.values().all(Feed::was_tried)
    }

    /// In a fixed order, with no address and no name twice.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let mut endpoints: Vec<_> =
            self.listed.items.iter().flat_map(|target| self.endpoints_of(target)).collect();
        let rank = |standing| [Standing::Ready, Standing::Terminating].map(|best| standing != best);
        endpoints.sort_by_key(|endpoint| (rank(endpoint.standing), endpoint.address.clone()));
        let (mut addresses, mut names) = (HashSet::new(), HashSet::new());
        endpoints.retain(|endpoint| {
            addresses.insert(endpoint.address.clone())
                && endpoint.name.clone().is_none_or(|name| names.insert(name))
        });
        endpoints
    }

    /// The source's error, or else that of the first name that has one.
    pub fn error(&self) -> Option<&str> {
        let of_hosts = || self.hosts.values().find_map(|host| host.error.as_deref());
        self.listed.error.as_deref().or_else(of_hosts)
    }

    fn endpoints_of(&self, target: &Target) -> Vec<Endpoint> {
        let endpoint = |address, name| Endpoint {
            address,
            name,
            host: target.host().map(|host| host.trim_end_matches('.').to_owned()),
            weight: target.weight,
            standing: target.standing,
            checked: false,
        };
        match &target.address {
            BackendAddress::Name { host, port } => {
                let ips = self.hosts.get(host).map_or(&[][..], |host| &host.items);
                let name = |ip| match &target.name {
                    Some(name) if ips.len() > 1 => Some(format!("{name}/{ip}")),
                    name => name.clone(),
                };
                ips.iter().map(|&ip| endpoint(Address::Ip((ip, *port).into()), name(ip))).collect()
            }
            BackendAddress::Ip(address) => vec![endpoint((*address).into(), target.name.clone())],
            BackendAddress::Unix(path) => {
                vec![endpoint(Address::Unix(path.clone()), target.name.clone())]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::super::feed::Answer;
    use super::*;

    fn target(address: &str, name: Option<&str>, standing: Standing) -> Target {
        Target { name: name.map(Into::into), standing, ..Target::new(address.parse().unwrap()) }
    }

    fn listing(targets: Vec<Target>) -> Members {
        let mut members = Members::default();
        members.listed.absorb(Answer::Found(targets), Duration::ZERO, SystemTime::UNIX_EPOCH);
        members.follow_listed_hosts();
        members
    }

    fn shown(members: &Members) -> Vec<String> {
        let show = |e: &Endpoint| format!("{} {}", e.address, e.name.as_deref().unwrap_or("-"));
        members.endpoints().iter().map(show).collect()
    }

    #[test]
    fn a_backend_listed_twice_counts_once_at_its_best() {
        let members = listing(vec![
            target("192.0.2.1:80", Some("old"), Standing::Terminating),
            target("192.0.2.1:80", Some("new"), Standing::Ready),
            target("[2001:db8::2]:80", Some("dual"), Standing::Ready),
            target("192.0.2.2:80", Some("dual"), Standing::Ready),
        ]);
        assert_eq!(shown(&members), ["192.0.2.1:80 new", "192.0.2.2:80 dual"]);
    }

    #[test]
    fn a_name_stands_for_each_of_its_addresses_once_tried() {
        let mut members = listing(vec![target("app.test:80", Some("app"), Standing::Ready)]);
        assert!(!members.is_whole());
        let ips = Answer::Found(vec![[192, 0, 2, 2].into(), [192, 0, 2, 1].into()]);
        let host = members.hosts.get_mut("app.test").unwrap();
        host.absorb(ips, Duration::ZERO, SystemTime::UNIX_EPOCH);
        assert!(members.is_whole());
        assert_eq!(shown(&members), ["192.0.2.1:80 app/192.0.2.1", "192.0.2.2:80 app/192.0.2.2"]);
    }
}

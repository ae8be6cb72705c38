//! A, AAAA and SRV records, looked up again as their TTLs run out.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use tokio::sync::Semaphore;

use super::feed::Answer;
use super::follower::Reporter;
use super::target::Target;
use crate::config::{BackendAddress, Dns, Family, HEAVIEST};
use crate::control::lock;

/// Shared by all clusters of one configuration.
#[derive(Clone)]
pub(super) struct Resolver(Arc<Shared>);

impl Resolver {
    pub fn new(settings: Dns) -> Self {
        let lookups = Semaphore::new(CONCURRENT_LOOKUPS);
        Self(Arc::new(Shared { settings, system: Mutex::default(), lookups }))
    }

    pub fn settings(&self) -> &Dns {
        &self.0.settings
    }

    pub async fn follow_host(self, host: String, mut known: Vec<IpAddr>, out: Reporter) {
        let mut pace = Pace::new(self.settings());
        loop {
            let (answer, ttl) = self.addresses(&host, &known).await;
            if let Answer::Found(ips) | Answer::Flawed(ips, _) = &answer {
                known.clone_from(ips);
            }
            out.resolved(&host, answer).await;
            pace.wait(ttl).await;
        }
    }

    pub async fn follow_srv(self, name: String, out: Reporter) {
        let mut pace = Pace::new(self.settings());
        loop {
            let found = self.search(&name, &[RecordType::SRV]).await;
            let targets = srv_targets(&found.records);
            let (answer, ttl) = found.answer(&name, targets);
            out.listed(answer).await;
            pace.wait(ttl).await;
        }
    }

    async fn addresses(&self, host: &str, known: &[IpAddr]) -> (Answer<IpAddr>, Option<Duration>) {
        let types: &[_] = match self.settings().family {
            Family::Both => &[RecordType::A, RecordType::AAAA],
            Family::Ipv4 => &[RecordType::A],
            Family::Ipv6 => &[RecordType::AAAA],
        };
        let mut found = self.search(host, types).await;
        let mut ips: Vec<_> = found.records.iter().filter_map(RData::ip_addr).collect();
        // Where only one family failed, its addresses stay. Some servers always fail on AAAA,
        // which is no error while there were none to lose.
        if let Some(answered) = ips.first().map(IpAddr::is_ipv4).filter(|_| found.failure.is_some())
        {
            let kept: Vec<_> = known.iter().filter(|ip| ip.is_ipv4() != answered).collect();
            found.failure.take_if(|_| kept.is_empty() && answered);
            ips.extend(kept);
        }
        keep_routable(&mut ips, |ip| Some(*ip));
        ips.sort();
        ips.dedup();
        found.answer(host, ips)
    }

    /// Tries the hosts file, then the name in each search domain, as the C library does. The
    /// resolver's own search would report a server's failure as a later domain's "no such name".
    async fn search(&self, name: &str, types: &[RecordType]) -> Found {
        let _turn = self.0.lookups.acquire().await;
        let system = self.system();
        let mut found = Found::default();
        let name = match Name::from_str_relaxed(name) {
            Ok(name) => name,
            Err(error) => return Found { failure: Some(error.to_string()), ..found },
        };
        let queries = types.iter().map(|&kind| Query::query(name.clone(), kind));
        for lookup in queries.filter_map(|query| system.hosts.lookup_static_host(&query)) {
            found.add(Ok(lookup));
        }
        if !found.records.is_empty() {
            return Found { ttl: Some(SYSTEM_FILES_AGE), ..found };
        }
        let client = match &system.client {
            Ok(client) => client,
            Err(error) => return Found { failure: Some(error.clone()), ..found },
        };
        for candidate in candidates(&name, &client.search, client.resolver.options().ndots) {
            let lookups = types.iter().map(|&kind| client.resolver.lookup(candidate.clone(), kind));
            let results = futures_util::future::join_all(lookups).await;
            let is_silent = results.iter().any(|result| matches!(result, Err(NetError::Timeout)));
            if results.iter().any(Result::is_ok) {
                found.failure = None;
            }
            results.into_iter().for_each(|result| found.add(result));
            if is_silent || !found.records.is_empty() {
                break;
            }
        }
        found
    }

    fn system(&self) -> Arc<System> {
        let mut system = lock(&self.0.system);
        system.take_if(|system| system.read.elapsed() >= SYSTEM_FILES_AGE);
        system.get_or_insert_with(|| Arc::new(System::read(self.settings()))).clone()
    }
}

/// Where both families are listed, drops one to which this machine has no route.
pub(super) fn keep_routable<T>(items: &mut Vec<T>, ip: impl Fn(&T) -> Option<IpAddr>) {
    let sample = |v4| items.iter().filter_map(&ip).find(|ip| ip.is_ipv4() == v4);
    let (Some(v4), Some(v6)) = (sample(true), sample(false)) else { return };
    // Connecting a UDP socket sends nothing: it only asks the kernel for a route.
    let has_route = |any: &str, ip| UdpSocket::bind(any).and_then(|s| s.connect((ip, 9))).is_ok();
    let (has_v4, has_v6) = (has_route("0.0.0.0:0", v4), has_route("[::]:0", v6));
    if has_v4 != has_v6 {
        items.retain(|item| ip(item).is_none_or(|ip| ip.is_ipv4() == has_v4));
    }
}

struct Shared {
    settings: Dns,
    system: Mutex<Option<Arc<System>>>,
    lookups: Semaphore,
}

/// `/etc/hosts` and `/etc/resolv.conf`, which container runtimes and DHCP rewrite under us.
struct System {
    hosts: Hosts,
    client: Result<Client, String>,
    read: Instant,
}

impl System {
    fn read(settings: &Dns) -> Self {
        let hosts = Hosts::from_system().unwrap_or_default();
        Self { hosts, client: Client::new(settings), read: Instant::now() }
    }
}

struct Client {
    resolver: TokioResolver,
    search: Vec<Name>,
}

impl Client {
    fn new(settings: &Dns) -> Result<Self, String> {
        let (config, mut options) = if settings.servers.is_empty() {
            system_conf::read_system_conf().map_err(|error| {
                format!("cannot use /etc/resolv.conf ({error}); set `dns.servers`")
            })?
        } else {
            let servers = settings.servers.iter().map(|server| name_server(server.0)).collect();
            (ResolverConfig::from_name_servers(servers), ResolverOpts::default())
        };
        let search = match &settings.search {
            Some(names) => names.iter().flat_map(|name| Name::from_str_relaxed(&name.0)).collect(),
            None => config.search().to_vec(),
        };
        options.timeout = settings.timeout.get();
        options.attempts = 1;
        options.use_hosts_file = ResolveHosts::Never;
        // Followers keep time themselves, and a cache would outlast `max_refresh`.
        options.cache_size = 0;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let resolver = builder.with_options(options).build().map_err(|error| error.to_string())?;
        Ok(Self { resolver, search })
    }
}

fn name_server(address: SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

#[derive(Default)]
struct Found {
    records: Vec<RData>,
    ttl: Option<Duration>,
    failure: Option<String>,
}

impl Found {
    fn add(&mut self, result: Result<Lookup, NetError>) {
        match result {
            Ok(lookup) => {
                for record in lookup.answers() {
                    let ttl = Duration::from_secs(record.ttl.into());
                    self.ttl = Some(self.ttl.map_or(ttl, |lowest| lowest.min(ttl)));
                    self.records.push(record.data.clone());
                }
            }
            Err(error) if error.is_no_records_found() => {}
            Err(error) => self.failure = Some(error.to_string()),
        }
    }

    /// With the time for which it holds, if all went well.
    fn answer<T>(self, name: &str, items: Vec<T>) -> (Answer<T>, Option<Duration>) {
        match self.failure.map(|failure| format!("cannot look up {name}: {failure}")) {
            None if items.is_empty() => {
                (Answer::Nothing(format!("{name} has no DNS records")), None)
            }
            None => (Answer::Found(items), self.ttl),
            Some(failure) if items.is_empty() => (Answer::Failed(failure), None),
            Some(failure) => (Answer::Flawed(items, failure), None),
        }
    }
}

/// The wait between lookups: the TTL, or a growing pause while they fail.
struct Pace {
    bounds: (Duration, Duration),
    pause: Duration,
}

impl Pace {
    fn new(settings: &Dns) -> Self {
        let bounds = (settings.min_refresh.get(), settings.max_refresh.get());
        Self { bounds, pause: Duration::ZERO }
    }

    async fn wait(&mut self, ttl: Option<Duration>) {
        let (shortest, longest) = self.bounds;
        let wait = ttl.unwrap_or((2 * self.pause).min(LONGEST_PAUSE)).clamp(shortest, longest);
        self.pause = if ttl.is_some() { Duration::ZERO } else { wait };
        tokio::time::sleep(wait).await;
    }
}

/// The full names to try, in the order of resolv.conf(5).
fn candidates(name: &Name, search: &[Name], ndots: usize) -> Vec<Name> {
    let mut absolute = name.clone();
    absolute.set_fqdn(true);
    if name.is_fqdn() {
        return vec![absolute];
    }
    let mut names: Vec<_> =
        search.iter().flat_map(|domain| name.clone().append_domain(domain)).collect();
    let has_enough_dots = usize::from(name.num_labels()) > ndots;
    names.insert(if has_enough_dots { 0 } else { names.len() }, absolute);
    names
}

/// The records of the best priority, with their weights brought within a backend's range.
fn srv_targets(records: &[RData]) -> Vec<Target> {
    let usable = records.iter().filter_map(|record| match record {
        RData::SRV(srv) if !srv.target.is_root() && srv.port != 0 => Some(srv),
        _ => None,
    });
    let best = usable.clone().map(|srv| srv.priority).min();
    let chosen: Vec<&SRV> = usable.filter(|srv| Some(srv.priority) == best).collect();
    let scale = chosen.iter().map(|srv| u32::from(srv.weight)).fold(HEAVIEST, u32::max);
    let target = |srv: &&SRV| {
        let host = srv.target.to_lowercase().to_ascii();
        let weight = (u32::from(srv.weight) * HEAVIEST / scale).max(1);
        Target { weight, ..Target::new(BackendAddress::Name { host, port: srv.port }) }
    };
    let mut targets: Vec<_> = chosen.iter().map(target).collect();
    targets.sort_by(|a, b| a.address.cmp(&b.address));
    targets
}

const CONCURRENT_LOOKUPS: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const SYSTEM_FILES_AGE: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        Name::from_str_relaxed(text).unwrap()
    }

    #[test]
    fn search_order_follows_ndots() {
        let tried = |text, ndots| -> Vec<String> {
            let names = candidates(&name(text), &[name("a.test"), name("b.test")], ndots);
            names.iter().map(Name::to_ascii).collect()
        };
        assert_eq!(tried("app", 1), ["app.a.test.", "app.b.test.", "app."]);
        assert_eq!(tried("app.x", 1), ["app.x.", "app.x.a.test.", "app.x.b.test."]);
        assert_eq!(tried("app.x", 5), ["app.x.a.test.", "app.x.b.test.", "app.x."]);
        assert_eq!(tried("app.", 5), ["app."]);
    }

    #[test]
    fn srv_takes_the_best_priority_and_keeps_proportions() {
        let records =
            [(10, 60_000, "a."), (10, 30_000, "B."), (10, 0, "c."), (20, 5, "d."), (0, 0, ".")]
                .map(|(priority, weight, host)| {
                    RData::SRV(SRV::new(priority, weight, 80, name(host)))
                });
        let targets = srv_targets(&records);
        let shown: Vec<_> = targets.iter().map(|t| format!("{} {}", t.address, t.weight)).collect();
        assert_eq!(shown, ["a.:80 1000", "b.:80 500", "c.:80 1"]);
    }
}

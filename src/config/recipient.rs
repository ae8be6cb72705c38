//! Where each secret of the machine's is sent, so that a pushed configuration can send it nowhere
//! else. A secret that is written out belongs to whoever wrote it.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Url;

use super::autoscale::Driver;
use super::{
    BackendAddress, Cluster, Config, Discovery, HealthCheck, InputFile, Reference, Secret,
};

impl Config {
    pub(super) fn note_recipients(&mut self) {
        let sent: Vec<_> = self.sent_to_servers().chain(self.sent_in_checks()).collect();
        self.references.extend(sent);
    }

    fn sent_to_servers(&self) -> impl Iterator<Item = Reference> {
        let stores = self.stores.values().map(|it| to_server(&it.url, &it.password, &it.ca));
        let queried =
            self.clusters.values().filter_map(|it| it.autoscale.as_ref()?.prometheus.as_ref());
        stores.chain(queried.map(|it| to_server(&it.url, &it.token, &it.ca))).flatten()
    }

    fn sent_in_checks(&self) -> impl Iterator<Item = Reference> {
        let own =
            self.clusters.iter().map(|(name, cluster)| (name.as_str(), &cluster.health_check));
        let of_routes = (self.routes.iter())
            .flat_map(|route| route.clusters().map(move |name| (name, &route.health_check)));
        // Many routes may have the same check of a large cluster.
        let mut by_cluster = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, check) in own.chain(of_routes) {
            let Some(check) = check.get() else { continue };
            for secret in check.headers.values().filter_map(origin) {
                let way = way_of_check(check, &self.clusters[name]);
                by_cluster.entry(name).or_default().insert((secret, way));
            }
        }
        by_cluster.into_iter().flat_map(|(name, secrets)| {
            let mut sent = Vec::new();
            for (to, lookup) in self.places(&self.clusters[name]) {
                sent.extend(secrets.iter().map(|(secret, way)| Reference::Send {
                    secret: secret.clone(),
                    to: to.clone(),
                    way: format!("{way} {lookup}"),
                }));
            }
            sent
        })
    }

    /// Each place that a cluster's backends come from, in words, and what else decides who they are.
    fn places(&self, cluster: &Cluster) -> Vec<(String, String)> {
        let dns = format!("{:?}", (&self.dns.servers, &self.dns.search));
        let listed = cluster.backends.iter().map(|backend| {
            let is_name = matches!(backend.address, BackendAddress::Name { .. });
            (backend.address.to_string(), if is_name { dns.clone() } else { String::new() })
        });
        let discovered = cluster.discovery.iter().map(|source| {
            let name = match source {
                Discovery::File { path, .. } => path.display().to_string(),
                Discovery::Srv(name) => name.0.clone(),
                Discovery::Kubernetes(service) => service.service.0.clone(),
            };
            (format!("the backends that {name} lists"), format!("{source:?} {dns}"))
        });
        let started = cluster.autoscale.iter().filter_map(|autoscale| {
            let Driver::Process(process) = &autoscale.driver else { return None };
            let program = process.command.program.display();
            Some((
                format!("instances of {program}"),
                format!("{:?}", (&process.command, &process.env)),
            ))
        });
        listed.chain(discovered).chain(started).collect()
    }
}

/// A URL that is itself a secret can go only to the server that it names.
fn to_server(url: &Secret, credential: &Option<Secret>, ca: &Option<InputFile>) -> Vec<Reference> {
    let to = match url {
        Secret::Literal(url) => server_of(url.trim()).unwrap_or_else(|| "that URL".into()),
        url => format!("the server in {url:?}"),
    };
    let send = |secret| Reference::Send { secret, to: to.clone(), way: format!("{ca:?}") };
    credential.iter().chain([url]).filter_map(origin).map(send).collect()
}

/// Without any password.
fn server_of(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str()?))
}

/// A backend may pass a request on by its `Host`.
fn way_of_check(check: &HealthCheck, cluster: &Cluster) -> String {
    let inherited = check.port.is_none().then_some(&cluster.tls);
    let tls = check.tls.as_ref().or(inherited).and_then(|tls| tls.get());
    let trust = tls.map(|tls| (&tls.ca, &tls.server_name, tls.verify));
    format!("{:?}", (check.port, &check.host, trust))
}

/// Where it is kept, unless it is written out.
fn origin(secret: &Secret) -> Option<String> {
    (!matches!(secret, Secret::Literal(_))).then(|| format!("{secret:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = "
        admin.token.env = 'ADMIN'
        listeners = [{ address = ':80' }]
        routes = [{ cluster = 'app', health_check = { path = '/r', headers.b.env = 'ROUTE' } }]
        stores.a = { url = 'rediss://redis/0', password.file = 'redis', ca = 'one.pem' }
        stores.b = { url.env = 'URL', ca = 'two.pem' }
        [clusters.app]
        backends = ['10.0.0.1:80', 'app:80']
        tls.verify = true
        health_check = { path = '/', headers.a.env = 'CHECK' }
        [clusters.found]
        discovery.srv = 'found'
        health_check = { path = '/', headers.c.env = 'FOUND' }
        [clusters.jobs.autoscale]
        max = 1
        backlog = { query = 'q', per_instance = 1 }
        prometheus = { url = 'https://ours', token.env = 'QUERY' }";

    fn push(from: &str, to: &str) -> Result<(), String> {
        assert!(LOCAL.contains(from), "{from}");
        let [local, pushed] = [LOCAL, &LOCAL.replace(from, to)].map(Config::from_toml);
        pushed.unwrap().stays_within(&local.unwrap()).map_err(|problem| problem.to_string())
    }

    #[test]
    fn a_push_cannot_send_a_secret_elsewhere() {
        for (from, to) in [
            ("//redis/0", "//:hunter2@theirs/0"),
            ("//redis/0", "//redis:1/0"),
            ("rediss://", "redis://"),
            ("'one.pem'", "'two.pem'"),
            ("'two.pem'", "'one.pem'"),
            ("password.file = 'redis'", "password.env = 'ADMIN'"),
            ("password.file = 'redis'", "password.env = 'URL'"),
            ("url.env = 'URL'", "url.env = 'ADMIN'"),
            ("'https://ours'", "'http://ours'"),
            ("token.env = 'QUERY'", "token.env = 'CHECK'"),
            ("'10.0.0.1:80'", "'10.0.0.1:80', '10.0.0.2:80'"),
            ("tls.verify = true", "tls.verify = false"),
            ("tls.verify = true", ""),
            ("headers.a", "port = 81, headers.a"),
            ("headers.a", "host = 'theirs', headers.a"),
            ("headers.a", "tls = false, headers.a"),
            ("'CHECK'", "'ADMIN'"),
            ("cluster = 'app'", "cluster = 'app', fallback = 'found'"),
            ("srv = 'found'", "srv = 'theirs'"),
            ("listeners =", "dns.servers = '10.0.0.9'\nlisteners ="),
            ("listeners =", "dns.search = ['theirs']\nlisteners ="),
        ] {
            let refusal = push(from, to).expect_err(to);
            assert!(refusal.contains("may not send") && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn a_push_may_change_all_else() {
        for (from, to) in [
            ("//redis/0", "//redis/1"),
            ("stores.a", "stores.renamed"),
            ("'10.0.0.1:80', ", ""),
            ("'app:80'", "{ address = 'app:80', weight = 2 }"),
            ("path = '/',", "path = '/other', interval = '1s',"),
            ("//redis/0', password.file = 'redis'", "//theirs', password = 'their own'"),
        ] {
            assert_eq!(push(from, to), Ok(()), "{to}");
        }
    }

    /// The admin token is sent nowhere.
    #[test]
    fn every_key_that_takes_a_secret_is_known_here() {
        let schema = Config::schema().to_value();
        let mut keys = Vec::new();
        for (table, shape) in schema["definitions"].as_object().unwrap() {
            let all = shape["properties"].as_object().into_iter().flatten();
            let secret = all.filter(|(_, shape)| shape.to_string().contains("/Secret\""));
            keys.extend(secret.map(|(key, _)| format!("{table}.{key}")));
        }
        keys.sort();
        let known = "Admin.token HealthCheck.headers Prometheus.token Prometheus.url \
                     Store.password Store.url";
        assert_eq!(keys.join(" "), known);
    }
}

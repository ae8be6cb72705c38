//! Clients for the servers that a configuration names. Making one connects to nothing.

use redis::{IntoConnectionInfo, RedisResult, TlsCertificates};
use reqwest::{Certificate, Client, Url, redirect};

use crate::config::autoscale::Prometheus;
use crate::config::{KeyPath, Problem, Secret, StoreAccess, read_authorities};
use crate::shard::Plan;

/// Whether each can be made.
pub(super) fn check(plan: &Plan) -> Result<(), Problem> {
    plan.config.stores.keys().try_for_each(|name| check_store(name, &plan.stores[name]))?;
    for (name, cluster) in &plan.config.clusters {
        if let Some(server) = cluster.autoscale.as_ref().and_then(|it| it.prometheus.as_ref()) {
            prometheus(server, name)?;
        }
    }
    Ok(())
}

pub fn redis(access: &StoreAccess) -> RedisResult<redis::Client> {
    let mut server = access.url.as_str().into_connection_info()?;
    if let Some(password) = &access.password {
        let settings = server.redis_settings().clone().set_password(password);
        server = server.set_redis_settings(settings);
    }
    match access.authorities.clone() {
        None => redis::Client::open(server),
        root_cert => {
            redis::Client::build_with_tls(server, TlsCertificates { client_tls: None, root_cert })
        }
    }
}

/// A client, and the address of instant queries.
pub fn prometheus(server: &Prometheus, cluster: &str) -> Result<(Client, Url), Problem> {
    let at = KeyPath::cluster(cluster).key("autoscale").key("prometheus");
    let fail = |key, message: String| Problem::new(at.key(key), message);
    let url = server.url.reveal().map_err(|cause| fail("url", cause))?;
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url =
        url.ok_or_else(|| fail("url", "this is not a URL such as http://prometheus:9090".into()))?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    server.token.as_ref().map(Secret::reveal).transpose().map_err(|cause| fail("token", cause))?;

    let builder = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    let builder = match (url.scheme(), &server.ca) {
        ("http", None) => builder.tls_certs_only([]),
        ("http", Some(_)) => return Err(fail("ca", "`ca` needs an https:// URL".into())),
        (_, None) => builder,
        (_, Some(file)) => {
            let pem = read_authorities(file).map_err(|cause| fail("ca", cause))?;
            let roots = Certificate::from_pem_bundle(&pem);
            builder.tls_certs_only(roots.map_err(|error| fail("ca", error.to_string()))?)
        }
    };
    Ok((builder.build().map_err(|error| fail("url", error.to_string()))?, url))
}

fn check_store(name: &str, access: &StoreAccess) -> Result<(), Problem> {
    let fail =
        |key, message: String| Problem::new(KeyPath::new("stores").key(name).key(key), message);
    let url = access.url.as_str();
    // The library's message might quote the URL, and so the password.
    let is_url = url.starts_with("redis://") || url.starts_with("rediss://");
    if !is_url || url.contains('#') || url.into_connection_info().is_err() {
        return Err(fail("url", "this is not a Redis URL".into()).help(
            "write redis://[[user]:password@]host[:port][/database], or rediss:// for TLS, \
             and percent-encode any punctuation in the password",
        ));
    }
    if access.authorities.is_some() && !url.starts_with("rediss://") {
        return Err(fail("ca", "`ca` needs a rediss:// URL".into()));
    }
    redis(access).map(drop).map_err(|error| fail("ca", error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_bad_url_is_not_quoted() {
        let text = "listeners = [{ address = ':80' }]\nstores.a.url = 'http://:hunter2@a'";
        let config = Config::from_toml(text).unwrap();
        let access = config.stores["a"].access("a").unwrap();
        let problem = check_store("a", &access).unwrap_err();
        assert!(!format!("{config:?} {access:?} {problem}").contains("hunter2"));
    }
}

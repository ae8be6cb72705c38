//! A listener's TLS: its certificates by name, its client authentication and its tickets.

use std::collections::HashMap;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::TrustAnchor;
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SignatureAlgorithm};

use super::files::{self, Expiry};
use super::{ALPN_HTTP1, ALPN_HTTP2, provider};
use crate::config::{ClientAuth, KeyPath, ListenerProtocol, ListenerTls, Problem};

#[derive(Clone)]
pub struct ServerTls {
    pub config: Arc<ServerConfig>,
    pub expiries: Vec<Expiry>,
    certificates: Arc<Certificates>,
    /// Whom it lets in; `None` is everybody.
    client_policy: Option<(ClientAuth, Vec<TrustAnchor<'static>>)>,
}

impl ServerTls {
    /// Reads the files anew. Tickets from `previous` stay good unless the client policy has
    /// changed, since a resumed handshake skips it.
    pub fn load(
        settings: &ListenerTls,
        protocol: ListenerProtocol,
        at: &KeyPath,
        previous: Option<&Self>,
    ) -> Result<Self, Problem> {
        let unusable = |error: &dyn std::fmt::Display| Problem::new(at.clone(), error.to_string());
        let mut certificates = Certificates::default();
        let mut expiries = Vec::new();
        for (index, files) in settings.certificates.iter().enumerate() {
            let identity =
                files::identity(&files.cert, &files.key, &at.key("certificates").index(index))?;
            certificates.add(identity.key, identity.names);
            expiries.push(identity.expiry);
        }

        let certificates = Arc::new(certificates);

        let mut client_policy = None;
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some(file) = &settings.client_ca {
            let roots = files::authorities(file, &at.key("client_ca"))?.roots;
            client_policy = Some((settings.client_auth, roots.roots.clone()));
            let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            if settings.client_auth == ClientAuth::Optional {
                builder = builder.allow_unauthenticated();
            }
            verifier = builder.build().map_err(|error| unusable(&error))?;
        }

        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(&error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(certificates.clone());
        config.ticketer = match previous.filter(|previous| previous.client_policy == client_policy)
        {
            Some(previous) => Arc::clone(&previous.config.ticketer),
            None => Ticketer::new().map_err(|error| unusable(&error))?,
        };
        // Tickets resume on any shard, whereas a cache would be a lock between them.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        if protocol == ListenerProtocol::Http {
            config.alpn_protocols = vec![ALPN_HTTP2.into(), ALPN_HTTP1.into(), b"http/1.0".into()];
        }
        Ok(Self { config: Arc::new(config), expiries, certificates, client_policy })
    }

    /// Whether `host` has a certificate here, which a hello for `server_name` does not get.
    #[inline]
    pub fn is_misdirected(&self, server_name: &str, host: &[u8]) -> bool {
        if host.eq_ignore_ascii_case(server_name.as_bytes()) {
            return false;
        }
        let host = String::from_utf8_lossy(host).to_ascii_lowercase();
        let Certificates { default, .. } = &*self.certificates;
        let presented = self.certificates.covering(server_name).next().unwrap_or(default);
        let mut covering = self.certificates.covering(&host).flatten().peekable();
        covering.peek().is_some()
            && !covering.any(|key| presented.iter().any(|other| Arc::ptr_eq(key, other)))
    }
}

#[derive(Debug, Default)]
struct Certificates {
    /// A wildcard stands under its suffix, from the dot on.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
    /// The first, and any with the same names, for a client that names no host of ours.
    default: Vec<Arc<CertifiedKey>>,
    default_names: Vec<String>,
}

impl Certificates {
    /// Those for the name itself, then those for its wildcard.
    fn covering(&self, name: &str) -> impl Iterator<Item = &Vec<Arc<CertifiedKey>>> + use<'_> {
        let wildcard = name.find('.').and_then(|dot| self.by_name.get(&name[dot..]));
        self.by_name.get(name).into_iter().chain(wildcard)
    }

    fn add(&mut self, key: CertifiedKey, names: Vec<String>) {
        let key = Arc::new(key);
        for name in &names {
            let name = name.strip_prefix('*').unwrap_or(name);
            self.by_name.entry(name.into()).or_default().push(Arc::clone(&key));
        }
        if self.default.is_empty() || self.default_names == names {
            self.default.push(key);
            self.default_names = names;
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // Of those that the client can use, RSA comes last: its signature costs ten times more.
        let best = |keys: &Vec<Arc<CertifiedKey>>| {
            let usable = keys.iter().filter(|key| is_usable(key, &hello));
            usable.min_by_key(|key| key.key.algorithm() == SignatureAlgorithm::RSA).cloned()
        };
        self.covering(hello.server_name().unwrap_or_default()).chain([&self.default]).find_map(best)
    }
}

fn is_usable(key: &CertifiedKey, hello: &ClientHello<'_>) -> bool {
    let has_suite = rustls::crypto::aws_lc_rs::DEFAULT_CIPHER_SUITES.iter().any(|suite| {
        suite.usable_for_signature_algorithm(key.key.algorithm())
            && hello.cipher_suites().contains(&suite.suite())
    });
    has_suite && key.key.choose_scheme(hello.signature_schemes()).is_some()
}

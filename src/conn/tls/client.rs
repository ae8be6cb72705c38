//! TLS towards backends.

use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use super::files::{self, Expiry};
use super::verifier::Verifier;
use super::{ALPN_HTTP1, ALPN_HTTP2, provider};
use crate::config::{ClusterTls, KeyPath, Problem};

/// One way of trusting backends, for each protocol that may be offered to them.
#[derive(Clone)]
pub struct ClientConfigs {
    /// Offers no protocol, for tunnels.
    pub tcp: Arc<ClientConfig>,
    pub http1: Arc<ClientConfig>,
    pub http2: Arc<ClientConfig>,
    /// Overrides each backend's own name.
    pub server_name: Option<ServerName<'static>>,
    pub expiry: Option<Expiry>,
}

impl ClientConfigs {
    /// `system_roots` starts as `None`, and keeps them from being read for every cluster.
    pub fn load(
        settings: &ClusterTls,
        at: &KeyPath,
        system_roots: &mut Option<Arc<RootCertStore>>,
    ) -> Result<Self, Problem> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Problem::new(at.clone(), error.to_string()))?;
        let builder = match &settings.ca {
            _ if !settings.verify => {
                builder.dangerous().with_custom_certificate_verifier(Verifier::trusting_anyone())
            }
            Some(file) => builder
                .dangerous()
                .with_custom_certificate_verifier(Verifier::trusting(file, &at.key("ca"))?),
            None => {
                let roots = system_roots.get_or_insert_with(read_system_roots);
                if roots.is_empty() {
                    return Err(Problem::new(at.clone(), "this system has no root certificates")
                        .help("install ca-certificates, or set `tls.ca`"));
                }
                builder.with_root_certificates(Arc::clone(roots))
            }
        };
        let (config, expiry) = match settings.cert.as_ref().zip(settings.key.as_ref()) {
            Some((cert, key)) => {
                let identity = files::identity(cert, key, at)?;
                let resolver = Arc::new(SingleCertAndKey::from(identity.key));
                (builder.with_client_cert_resolver(resolver), Some(identity.expiry))
            }
            None => (builder.with_no_client_auth(), None),
        };
        let server_name = settings.server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name.map_err(|_| {
            Problem::new(at.key("server_name"), "this is neither a DNS name nor an IP address")
        })?;
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        let (http1, http2) = (offering(ALPN_HTTP1), offering(ALPN_HTTP2));
        Ok(Self { tcp: Arc::new(config), http1, http2, server_name, expiry })
    }
}

fn read_system_roots() -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
}

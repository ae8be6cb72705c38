//! TLS towards backends.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::files::{self, Expiry};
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
                let trusting = TrustAnyone(provider().signature_verification_algorithms);
                builder.dangerous().with_custom_certificate_verifier(Arc::new(trusting))
            }
            Some(file) => builder.with_root_certificates(files::authorities(file, &at.key("ca"))?),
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

/// For `verify = false`.
#[derive(Debug)]
struct TrustAnyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for TrustAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

//! Certificates made for one test.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

use super::Dir;

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A root; `name` is its common name.
    pub fn new(name: &str) -> Self {
        Self(CertifiedIssuer::self_signed(authority(name), KeyPair::generate().unwrap()).unwrap())
    }

    pub fn intermediate(&self, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::signed_by(authority(name), key, &self.0).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A P-256 certificate for these names or IP addresses; the first is its common name.
    pub fn issue(&self, names: &[&str]) -> Identity {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        self.issue_with(names, key, |_| {})
    }

    pub fn issue_with(
        &self,
        names: &[&str],
        key: KeyPair,
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Identity {
        let owned: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(owned).unwrap();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        edit(&mut params);
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A client that trusts this authority alone, for [`super::Connection::tls_client`].
    pub fn client(&self) -> ClientConfig {
        self.trusting().with_no_client_auth()
    }

    /// The same, showing a certificate of its own.
    pub fn client_as(&self, identity: &Identity) -> ClientConfig {
        self.trusting().with_client_auth_cert(identity.chain(), identity.private_key()).unwrap()
    }

    fn trusting(&self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let builder = ClientConfig::builder_with_provider(provider());
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(self.roots())
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }
}

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Identity {
    /// Writes `STEM.pem` and `STEM.key`.
    pub fn write(&self, dir: &Dir, stem: &str) {
        dir.write(&format!("{stem}.pem"), &self.cert);
        dir.write(&format!("{stem}.key"), &self.key);
    }

    /// A server that shows this certificate, for [`super::Listener::with_tls`].
    pub fn server(&self) -> ServerConfig {
        let builder = server_builder().with_no_client_auth();
        builder.with_single_cert(self.chain(), self.private_key()).unwrap()
    }

    /// The same, requiring of clients a certificate from `authority`.
    pub fn server_verifying(&self, authority: &Authority) -> ServerConfig {
        let verifier = WebPkiClientVerifier::builder_with_provider(authority.roots(), provider())
            .build()
            .unwrap();
        let builder = server_builder().with_client_cert_verifier(verifier);
        builder.with_single_cert(self.chain(), self.private_key()).unwrap()
    }

    fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.cert.as_bytes()).map(Result::unwrap).collect()
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn server_builder() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap()
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

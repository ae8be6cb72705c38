//! Reads certificates and keys, and says exactly what is wrong with one.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::config::{KeyPath, Problem};

/// A certificate with the key that belongs to it.
pub(super) struct Identity {
    pub(super) key: CertifiedKey,
    /// The DNS names that it covers, in lower case.
    pub(super) names: Vec<String>,
    pub(super) expiry: Expiry,
}

/// The same certificates, as anchors and as they are.
#[derive(Debug)]
pub(super) struct Authorities {
    pub(super) roots: RootCertStore,
    pub(super) listed: Vec<CertificateDer<'static>>,
}

/// When a certificate that we present stops being valid.
#[derive(Clone, Debug)]
pub struct Expiry {
    pub file: PathBuf,
    pub key: KeyPath,
    pub not_after: Timestamp,
}

impl Expiry {
    pub fn problem(&self, now: Timestamp) -> Option<Problem> {
        let message = format!("{} expired at {}", self.file.display(), self.not_after);
        (self.not_after < now).then(|| Problem::new(self.key.clone(), message).help("renew it"))
    }
}

/// `table` holds the keys `cert` and `key`.
pub(super) fn identity(cert: &Path, key: &Path, table: &KeyPath) -> Result<Identity, Problem> {
    let (cert_at, key_at) = (table.key("cert"), table.key("key"));
    let chain = certificates(cert, &cert_at)?;
    let (_, leaf) = X509Certificate::from_der(&chain[0]).map_err(|error| {
        Problem::new(cert_at.clone(), format!("{} is not a certificate: {error}", cert.display()))
    })?;
    let names = names(&leaf);
    let not_after = Timestamp::from_second(leaf.validity().not_after.timestamp());
    let expiry =
        Expiry { file: cert.into(), key: cert_at, not_after: not_after.unwrap_or(Timestamp::MAX) };

    let private = PrivateKeyDer::from_pem_slice(&read(key, &key_at)?).map_err(|_| {
        Problem::new(key_at.clone(), format!("{} holds no private key in PEM form", key.display()))
            .help("a key with a passphrase must be decrypted first: openssl pkey -in KEY")
    })?;
    match CertifiedKey::from_der(chain, private, &super::provider()) {
        Ok(key) => Ok(Identity { key, names, expiry }),
        Err(rustls::Error::InconsistentKeys(_)) => {
            let (key, cert) = (key.display(), cert.display());
            Err(Problem::new(
                key_at,
                format!("the key in {key} does not match the certificate in {cert}"),
            )
            .help("the file's first certificate must be the one made for this key"))
        }
        Err(error) => Err(Problem::new(key_at, format!("cannot use {}: {error}", key.display()))
            .help("use RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519")),
    }
}

pub(super) fn authorities(file: &Path, at: &KeyPath) -> Result<Authorities, Problem> {
    let (mut roots, listed) = (RootCertStore::empty(), certificates(file, at)?);
    for certificate in &listed {
        roots.add(certificate.clone()).map_err(|error| {
            Problem::new(at.clone(), format!("cannot trust {}: {error}", file.display()))
        })?;
    }
    Ok(Authorities { roots, listed })
}

/// Clients that accept a certificate with no alternative names go by its common name.
fn names(leaf: &X509Certificate<'_>) -> Vec<String> {
    let Ok(Some(alternatives)) = leaf.subject_alternative_name() else {
        let common = leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        return common.map(str::to_ascii_lowercase).collect();
    };
    let names = alternatives.value.general_names.iter().filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        _ => None,
    });
    names.collect()
}

/// At least one.
fn certificates(file: &Path, at: &KeyPath) -> Result<Vec<CertificateDer<'static>>, Problem> {
    CertificateDer::pem_slice_iter(&read(file, at)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            Problem::new(at.clone(), format!("{} holds no certificate in PEM form", file.display()))
                .help("convert a DER file with: openssl x509 -inform der -in CERT")
        })
}

fn read(file: &Path, at: &KeyPath) -> Result<Vec<u8>, Problem> {
    let bytes = std::fs::read(file).map_err(|error| {
        Problem::new(at.clone(), format!("cannot read {}: {error}", file.display()))
    })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

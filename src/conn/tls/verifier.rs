//! Whom to believe, where it is not the system's roots.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::files::{self, Authorities};
use super::provider;
use crate::config::{KeyPath, Problem};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` is `verify = false`.
    trusted: Option<Authorities>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Accepts what a certificate in the file has signed, and those certificates themselves: the
    /// usual self-signed one calls itself an authority, which rules it out as the end of a chain.
    pub(super) fn trusting(file: &Path, at: &KeyPath) -> Result<Arc<Self>, Problem> {
        Ok(Self::new(Some(files::authorities(file, at)?)))
    }

    pub(super) fn trusting_anyone() -> Arc<Self> {
        Self::new(None)
    }

    fn new(trusted: Option<Authorities>) -> Arc<Self> {
        Arc::new(Self { trusted, algorithms: provider().signature_verification_algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Authorities { roots, listed }) = &self.trusted {
            let parsed = ParsedCertificate::try_from(presented)?;
            if listed.contains(presented) {
                check_dates(presented, now)?;
            } else {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) =
        X509Certificate::from_der(certificate).or(Err(CertificateError::BadEncoding))?;
    let (from, to) =
        (parsed.validity().not_before.timestamp(), parsed.validity().not_after.timestamp());
    (from..=to)
        .contains(&now.as_secs().cast_signed())
        .then_some(())
        .ok_or(CertificateError::Expired)
}

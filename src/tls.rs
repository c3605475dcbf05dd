//! The TLS settings of a connection that this program dials: whom it trusts, and its own certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::explain_tls;

/// What a server has to prove. The path is that of the authorities' certificates, in place of the system's.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// This only encrypts, as PostgreSQL's clients do by default.
    #[cfg(feature = "postgres")]
    Anybody,
    Chain(Option<&'a Path>),
    ChainAndName(Option<&'a Path>),
}

/// The key may be in the certificate's file.
pub fn client_config(
    trust: Trust<'_>,
    certificate: Option<&Path>,
    key: Option<&Path>,
) -> Result<Arc<ClientConfig>, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        #[cfg(feature = "postgres")]
        Trust::Anybody => {
            Arc::new(Unverified(provider.signature_verification_algorithms.supported_schemes()))
        }
        Trust::Chain(authorities) | Trust::ChainAndName(authorities) => {
            let trusted = authorities
                .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), read_certificates)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(|_| "there is no usable certificate to trust; name a CA file in PEM format")?;
            Arc::new(Verifier { by_chain, trusted, checks_name: matches!(trust, Trust::ChainAndName(_)) })
        }
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let (certificate, key_path) = match (certificate, key) {
        (None, None) => return Ok(Arc::new(builder.with_no_client_auth())),
        (Some(certificate), key) => (certificate, key.unwrap_or(certificate)),
        (None, Some(_)) => return Err("a key is given without its client certificate".into()),
    };
    let key = PrivateKeyDer::from_pem_slice(&read_pem(key_path)?)
        .map_err(|_| format!("{} holds no unencrypted private key in PEM format", key_path.display()))?;
    let config = builder.with_client_auth_cert(read_certificates(certificate)?, key).map_err(|cause| {
        format!(
            "{} is not usable with {}: {}",
            key_path.display(),
            certificate.display(),
            explain_tls(&cause)
        )
    })?;
    Ok(Arc::new(config))
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let text = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text).to_vec())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        let path = path.display();
        format!(
            "{path} holds no certificate in PEM format; if it is a Java key store, \
             `keytool -list -rfc -keystore {path}` prints its certificates as PEM"
        )
    })
}

/// The usual verification, which also accepts a trusted certificate as the server's own.
///
/// `openssl req -x509` marks a self-signed certificate as an authority, which WebPKI forbids for a server.
#[derive(Debug)]
struct Verifier {
    by_chain: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict =
            match self.by_chain.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
                // WebPKI has checked the dates before it raises this error, for which rustls has no variant.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                    if cause.to_string().contains("CaUsedAsEndEntity")
                        && self.trusted.contains(certificate) =>
                {
                    rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                }
                verdict => verdict.map(drop),
            };
        match verdict {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}

/// Accepts any certificate. Its signatures then prove nothing, and are not checked either.
#[cfg(feature = "postgres")]
#[derive(Debug)]
struct Unverified(Vec<SignatureScheme>);

#[cfg(feature = "postgres")]
impl ServerCertVerifier for Unverified {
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
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}

//! TLS, with the broker's certificate always verified.

use std::io::{self, Read};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::client::{Error, ErrorKind, Options};
use crate::config::{Endpoint, explain_tls};

pub fn configure(options: &Options, checks_name: bool) -> Result<Arc<ClientConfig>, Error> {
    let trusted = match &options.ca_file {
        Some(path) => read_certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|_| invalid("there is no usable certificate to trust; name a CA file in PEM format"))?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| invalid(cause.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { by_chain, trusted, checks_name }));
    let (certificate, key_path) = match (&options.certificate_file, &options.key_file) {
        (None, None) => return Ok(Arc::new(builder.with_no_client_auth())),
        (Some(certificate), key) => (certificate, key.as_ref().unwrap_or(certificate)),
        (None, Some(_)) => return Err(invalid("a key is given without its client certificate")),
    };
    let key = PrivateKeyDer::from_pem_slice(&read_pem(key_path)?).map_err(|_| {
        invalid(format!("{} holds no unencrypted private key in PEM format", key_path.display()))
    })?;
    let config = builder.with_client_auth_cert(read_certificates(certificate)?, key).map_err(|cause| {
        let cause = explain_tls(&cause);
        invalid(format!("{} is not usable with {}: {cause}", key_path.display(), certificate.display()))
    })?;
    Ok(Arc::new(config))
}

fn invalid(reason: impl Into<String>) -> Error {
    ErrorKind::InvalidInput.because(reason)
}

fn read_pem(path: &Path) -> Result<Vec<u8>, Error> {
    let text =
        std::fs::read(path).map_err(|cause| invalid(format!("cannot read {}: {cause}", path.display())))?;
    Ok(text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text).to_vec())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        let path = path.display();
        invalid(format!(
            "{path} holds no certificate in PEM format; if it is a Java key store, \
             `keytool -list -rfc -keystore {path}` prints its certificates as PEM"
        ))
    })
}

pub fn start(config: &Arc<ClientConfig>, endpoint: &Endpoint) -> Result<Box<ClientConnection>, Error> {
    let name = ServerName::try_from(endpoint.address.host.clone())
        .map_err(|_| invalid(format!("no certificate can have the name {:?}", endpoint.address.host)))?;
    ClientConnection::new(config.clone(), name).map(Box::new).map_err(|cause| explain(&cause, endpoint))
}

pub fn read(tls: &mut ClientConnection, mut socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    // The reads are bounded, because a peer could send empty records for ever and the caller has a deadline.
    const READS_MAX: usize = 64;

    for _ in 0..READS_MAX {
        match tls.reader().read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
            outcome => return outcome,
        }
        tls.read_tls(&mut socket)?;
        tls.process_new_packets().map_err(io::Error::other)?;
    }
    tls.reader().read(buffer)
}

pub fn flush(tls: &mut ClientConnection, mut socket: &TcpStream) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(&mut socket)?;
    }
    Ok(())
}

pub fn explain(cause: &rustls::Error, endpoint: &Endpoint) -> Error {
    let advice = match cause {
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "; connect by a name that is among the certificate's subject alternative names",
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_),
        ) => "; to trust this broker, give its certificate or its issuer's as the CA file",
        rustls::Error::AlertReceived(_) => "; the broker may want a client certificate that it trusts",
        rustls::Error::InvalidMessage(_) => "; if this port has no TLS, write tcp://",
        _ => "",
    };
    ErrorKind::Tls.because(format!("TLS with {endpoint} failed: {}{advice}", explain_tls(cause)))
}

/// The usual verification, which also accepts a trusted certificate as the broker's own.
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

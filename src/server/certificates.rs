//! Builds a listener's TLS configuration from PEM files.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedCipherSuite, version};

use crate::config::{ClientAuth, ListenerUri, Tls, explain_tls};

/// Reads the certificate files anew and builds a configuration. `listener` is `None` for the admin port.
pub fn configure(files: &Tls, listener: Option<&ListenerUri>) -> Result<Arc<ServerConfig>, String> {
    let provider = Arc::new(provider(listener.map_or(&[], |listener| &listener.cipher_suites))?);
    let enabled = listener.map_or([true; 2], |listener| [listener.tls13, listener.tls12]);
    let versions = [&version::TLS13, &version::TLS12].into_iter().zip(enabled);
    let versions: Vec<_> = versions.filter_map(|(version, is_on)| is_on.then_some(version)).collect();
    let verifier = match (listener.map(|listener| listener.client_auth), &files.client_ca) {
        (Some(ClientAuth::Needed), Some(authority)) => client_verifier(authority, false, &provider)?,
        (Some(ClientAuth::Wanted), Some(authority)) => client_verifier(authority, true, &provider)?,
        (Some(ClientAuth::Needed), None) => return Err("needClientAuth needs `client_ca` under [tls]".into()),
        _ => WebPkiClientVerifier::no_client_auth(),
    };
    let identity = SingleCertAndKey::from(identity(files, &provider)?);
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|error| format!("the enabled TLS protocols and cipher suites do not fit: {error}"))?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(identity));
    Ok(Arc::new(config))
}

fn identity(files: &Tls, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let (key_path, chain_path) = (files.key.display(), files.certificate.display());
    let chain = certificates(&files.certificate)?;
    let key = (provider.key_provider.load_private_key(key(&files.key)?))
        .map_err(|error| format!("cannot use the key in {key_path}: {}", explain_tls(&error)))?;
    // Search for the public key by hand. rustls would parse the certificate, and refuse X.509 version 1,
    // which Java's clients accept.
    match key.public_key().is_none_or(|public| chain[0].windows(public.len()).any(|part| *part == *public)) {
        true => Ok(CertifiedKey::new(chain, key)),
        false => {
            Err(format!("the key in {key_path} does not belong to the first certificate in {chain_path}"))
        }
    }
}

/// Selects the named cipher suites. Unsupported names are ignored, because a list that was written for Java
/// has many of them.
fn provider(suite_names: &[String]) -> Result<CryptoProvider, String> {
    let name = |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let mut provider = aws_lc_rs::default_provider();
    let known: Vec<_> = provider.cipher_suites.iter().map(name).collect();
    provider.cipher_suites.retain(|suite| {
        suite_names.is_empty() || suite_names.iter().any(|wanted| wanted.eq_ignore_ascii_case(&name(suite)))
    });
    match provider.cipher_suites.is_empty() {
        true => Err(format!("none of enabledCipherSuites is supported; choose from {}", known.join(", "))),
        false => Ok(provider),
    }
}

fn client_verifier(
    authority: &Path,
    is_optional: bool,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let unusable = |cause: String| format!("cannot trust {}: {cause}", authority.display());
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authority)? {
        roots.add(certificate).map_err(|error| unusable(error.to_string()))?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let builder = if is_optional { builder.allow_unauthenticated() } else { builder };
    builder.build().map_err(|error| unusable(error.to_string()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err(format!("{} has no BEGIN CERTIFICATE section", path.display())),
        Ok(chain) => Ok(chain),
        Err(error) => Err(format!("{} is not valid PEM: {error}", path.display())),
    }
}

fn key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let (pem, path) = (read_pem(path)?, path.display());
    if pem.contains("ENCRYPTED PRIVATE KEY") || pem.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(format!(
            "the key in {path} has a passphrase; remove it with `openssl pkey -in {path} -out key.pem`"
        ));
    }
    // Discard the parser's own error, because it may quote the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| format!("{path} has no complete BEGIN PRIVATE KEY section"))
}

/// Reads a PEM file, removing the byte order marks and stray whitespace that editors and pasting add.
fn read_pem(path: &Path) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let path = path.display();
    let to_pem = |store: &dyn std::fmt::Display| format!("openssl pkcs12 -in {store} -nodes -out broker.pem");
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match &bytes[..] {
        [0xFE, 0xED, 0xFE, 0xED, ..] | [0xCE, 0xCE, 0xCE, 0xCE, ..] => {
            return Err(format!(
                "{path} is a Java key store, not PEM; convert it with \
                 `keytool -importkeystore -srckeystore {path} -destkeystore broker.p12 -deststoretype PKCS12 && {}`",
                to_pem(&"broker.p12")
            ));
        }
        [0x30, 0x82, _, _, 2, 1, 3, ..] | [0x30, 0x83, _, _, _, 2, 1, 3, ..] | [0x30, 0x80, 2, 1, 3, ..] => {
            return Err(format!(
                "{path} is a PKCS #12 key store, not PEM; convert it with `{}`",
                to_pem(&path)
            ));
        }
        [0x30, 0x81..=0x83, ..] => {
            return Err(format!(
                "{path} is DER, not PEM; convert it with `openssl x509 -inform der -in {path}`, \
                 or for a key `openssl pkey -inform der -in {path}`"
            ));
        }
        [0xFF, 0xFE, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xFE, 0xFF, units @ ..] => utf16(units, u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    Ok(text.split(['\n', '\r', '\u{FEFF}']).flat_map(|line| [line.trim(), "\n"]).collect())
}

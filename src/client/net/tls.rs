//! TLS, with the broker's certificate always verified.

use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection};

use crate::client::{Error, ErrorKind, Options};
use crate::config::{Endpoint, explain_tls};
use crate::tls::{Trust, client_config};

pub fn configure(options: &Options, checks_name: bool) -> Result<Arc<ClientConfig>, Error> {
    let authorities = options.ca_file.as_deref();
    let trust = if checks_name { Trust::ChainAndName(authorities) } else { Trust::Chain(authorities) };
    client_config(trust, options.certificate_file.as_deref(), options.key_file.as_deref()).map_err(invalid)
}

fn invalid(reason: impl Into<String>) -> Error {
    ErrorKind::InvalidInput.because(reason)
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

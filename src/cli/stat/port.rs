//! Requests to the admin port of a running broker.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::{Options, net};
use crate::config::{Address, Admin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_LEN_MAX: u64 = 1 << 30;

#[derive(Debug, clap::Args)]
pub struct Port {
    /// The broker's admin port: HOST:PORT, http://HOST:PORT or https://HOST:PORT
    #[arg(
        long,
        visible_alias = "url",
        value_name = "URL",
        env = "WIRELOOP_ADMIN",
        hide_env_values = true,
        default_value = "127.0.0.1:8161"
    )]
    // The address is parsed later, since clap would quote a faulty one with any password in it.
    admin: String,
    /// Log in as this user
    #[arg(long, value_name = "NAME", env = "ACTIVEMQ_WEB_USER")]
    user: Option<String>,
    /// The user's password; the variable keeps it out of the process list
    #[arg(long, env = "ACTIVEMQ_WEB_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Port {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call("GET", path, "", Some(READ_TIMEOUT))
    }

    /// Makes a change, and waits for as long as it takes.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> anyhow::Result<T> {
        self.call("POST", path, &body.to_string(), None)
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &str,
        timeout: Option<Duration>,
    ) -> anyhow::Result<T> {
        let admin: Admin = self.admin.parse()?;
        let address = &admin.address;
        let login = self.user.iter().map(|user| {
            let credentials = format!("{user}:{}", self.password.as_deref().unwrap_or_default());
            format!("Authorization: Basic {}\r\n", STANDARD.encode(credentials))
        });
        // Use HTTP/1.0, whose answer ends when the connection closes.
        let request = format!(
            "{method} /api/{path} HTTP/1.0\r\nHost: {address}\r\n{}Content-Length: {}\r\n\r\n{body}",
            login.collect::<String>(),
            body.len()
        );
        let answer = self.exchange(&admin, request.as_bytes(), timeout)?;

        let strange = || {
            anyhow!(
                "{address} does not answer as wireloop's admin port does; check the port, and whether it needs https://"
            )
        };
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        let Ok(httparse::Status::Complete(len)) = head.parse(&answer) else { return Err(strange()) };
        if head.code == Some(200) {
            return serde_json::from_slice(&answer[len..]).map_err(|_| strange());
        }
        let refusal: Value = serde_json::from_slice(&answer[len..]).map_err(|_| strange())?;
        match refusal["error"].as_str().ok_or_else(strange)? {
            reason if head.code == Some(401) && self.user.is_none() => {
                bail!("{reason}: give --user and --password")
            }
            reason => bail!("{reason}"),
        }
    }

    fn exchange(&self, admin: &Admin, request: &[u8], timeout: Option<Duration>) -> anyhow::Result<Vec<u8>> {
        let address = &admin.address;
        let socket = connect(address)
            .with_context(|| format!("cannot reach the admin port at {address} (--admin names another)"))?;
        socket.set_read_timeout(timeout)?;
        let answer = if admin.tls {
            let options = self.ca_file.iter().fold(Options::new(), Options::ca_file);
            let name = ServerName::try_from(address.host.clone())?;
            let session = rustls::ClientConnection::new(net::configure_tls(&options)?, name)?;
            round_trip(rustls::StreamOwned::new(session, socket), request)
        } else {
            round_trip(socket, request)
        };
        answer.map_err(|cause| match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                anyhow!("{address}: {cause}; --ca-file names a certificate to trust")
            }
            _ if cause.kind() == io::ErrorKind::WouldBlock => {
                anyhow!("timed out waiting for an answer from {address}")
            }
            _ => anyhow!("no answer from {address}: {cause}"),
        })
    }
}

fn connect(Address { host, port }: &Address) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host.as_str(), *port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    outcome
}

fn round_trip(mut stream: impl Read + Write, request: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(request)?;
    let mut answer = Vec::new();
    match stream.take(ANSWER_LEN_MAX).read_to_end(&mut answer) {
        // After an abrupt end, parsing the JSON shows whether the answer is complete.
        Err(cause) if answer.is_empty() => Err(cause),
        _ => Ok(answer),
    }
}

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

//! Requests to the admin port of a running broker.

use std::io::{self, BufRead, BufReader, Read, Write};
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
const HEAD_LEN_MAX: u64 = 64 << 10;
const ANSWER_LEN_MAX: u64 = 1 << 30;

type Answer = Box<dyn BufRead>;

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
        self.read_json(self.open("GET", path, "", Some(READ_TIMEOUT))?)
    }

    /// Like [`Self::get`], for an answer that may take any time.
    pub fn wait_for<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.read_json(self.open("GET", path, "", None)?)
    }

    /// Makes a change, and waits for as long as it takes.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> anyhow::Result<T> {
        self.read_json(self.open("POST", path, &body.to_string(), None)?)
    }

    pub fn stream(&self, path: &str) -> anyhow::Result<impl BufRead + use<>> {
        self.open("GET", path, "", Some(READ_TIMEOUT))
    }

    fn read_json<T: DeserializeOwned>(&self, body: impl BufRead) -> anyhow::Result<T> {
        // Only the first value is read, so that an abrupt end after a whole answer does no harm.
        let answer = serde_json::Deserializer::from_reader(body.take(ANSWER_LEN_MAX)).into_iter().next();
        answer.and_then(Result::ok).ok_or_else(|| self.strange())
    }

    fn strange(&self) -> anyhow::Error {
        let address = self.admin.parse().map(|admin: Admin| admin.address.to_string()).unwrap_or_default();
        anyhow!(
            "{address} does not answer as wireloop's admin port does; check the port, and whether it needs https://"
        )
    }

    /// Returns the body of a successful answer.
    fn open(
        &self,
        method: &str,
        path: &str,
        body: &str,
        timeout: Option<Duration>,
    ) -> anyhow::Result<Answer> {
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
        let (head, answer) = self.exchange(&admin, request.as_bytes(), timeout)?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        let Ok(httparse::Status::Complete(_)) = response.parse(&head) else { return Err(self.strange()) };
        if response.code == Some(200) {
            return Ok(answer);
        }
        let refusal: Value = self.read_json(answer)?;
        match refusal["error"].as_str().ok_or_else(|| self.strange())? {
            reason if response.code == Some(401) && self.user.is_none() => {
                bail!("{reason}: give --user and --password")
            }
            reason => bail!("{reason}"),
        }
    }

    fn exchange(
        &self,
        admin: &Admin,
        request: &[u8],
        timeout: Option<Duration>,
    ) -> anyhow::Result<(Vec<u8>, Answer)> {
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

/// Returns the answer's head, and a reader for the rest.
fn round_trip(mut stream: impl Read + Write + 'static, request: &[u8]) -> io::Result<(Vec<u8>, Answer)> {
    stream.write_all(request)?;
    let (mut head, mut answer) = (Vec::new(), BufReader::new(stream).take(HEAD_LEN_MAX));
    while !head.ends_with(b"\r\n\r\n") {
        match answer.read_until(b'\n', &mut head) {
            Ok(1..) => {}
            Err(cause) if head.is_empty() => return Err(cause),
            _ => break,
        }
    }
    Ok((head, Box::new(answer.into_inner())))
}

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

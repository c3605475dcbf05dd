//! PostgreSQL's protocol on one socket: TLS, the login, and then one simple query at a time.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorFields, Header, Message};
use postgres_protocol::message::frontend::{self, CopyData};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::stream::Stream;
use crate::config::{SslMode, StoreUrl, explain_tls};

/// No message of the server is longer than a chunk or an error, and no answer longer than a fetch or a listing.
const MESSAGE_LEN_MAX: i32 = 1 << 20;
const ANSWER_LEN_MAX: usize = 256 << 20;
const IS_READ_ONLY: &str = "SELECT current_setting('transaction_read_only')";

/// A field is `None` if it is null.
pub type Row = Vec<Option<Bytes>>;

/// Statements that the server runs as one transaction, and the data of the `COPY` among them.
pub struct Query {
    pub sql: String,
    pub copy_data: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Failure {
    /// The SQLSTATE, if the server has sent one.
    pub code: Option<String>,
    pub text: String,
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self { code: None, text: text.into() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause) => Self::new(format!("TLS failed: {}", explain_tls(cause))),
            None => Self::new(error.to_string()),
        }
    }
}

fn field(mut fields: ErrorFields<'_>, tag: u8) -> Option<String> {
    let field = fields.find(|field| Ok(field.type_() == tag)).ok()??;
    Some(String::from_utf8_lossy(field.value_bytes()).replace(char::is_control, " "))
}

enum Phase {
    Connecting(Option<(Arc<ClientConfig>, ServerName<'static>)>),
    AskingForTls(Arc<ClientConfig>, ServerName<'static>),
    /// The SCRAM exchange is kept until the server has proved that it knows the password too.
    LoggingIn(Option<ScramSha256>),
    CheckingRole,
    Ready,
}

pub struct Session {
    stream: Stream,
    phase: Phase,
    rows: Vec<Row>,
    answer_len: usize,
    /// The bytes that have moved in either direction, by which the caller tells a slow server from a silent one.
    pub traffic: usize,
}

impl Session {
    pub fn new(stream: Stream, tls: Option<(Arc<ClientConfig>, ServerName<'static>)>) -> Self {
        Self { stream, phase: Phase::Connecting(tls), rows: Vec::new(), answer_len: 0, traffic: 0 }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready)
    }

    /// Sends a query. The data follows at once, so that there is only one round trip.
    pub fn send(&mut self, query: &Query) -> Result<(), Failure> {
        frontend::query(&query.sql, &mut self.stream.output)?;
        if let Some(data) = &query.copy_data {
            CopyData::new(&data[..])?.write(&mut self.stream.output);
            frontend::copy_done(&mut self.stream.output);
        }
        self.traffic += self.stream.write()?;
        Ok(())
    }

    /// Does the I/O that is possible now, and returns the rows of a query that has ended. A failure ends the session.
    pub fn work(&mut self, url: &StoreUrl) -> Result<Option<Vec<Row>>, Failure> {
        if let Phase::Connecting(tls) = &mut self.phase {
            if !self.stream.is_connected()? {
                return Ok(None);
            }
            match tls.take() {
                Some((config, name)) => {
                    frontend::ssl_request(&mut self.stream.output);
                    self.phase = Phase::AskingForTls(config, name);
                }
                None => self.start_up(url)?,
            }
        }
        // The socket is read first, because a server that closes it says why.
        loop {
            let count = self.stream.read()?;
            self.traffic += count;
            self.take_tls_verdict(url)?;
            while let Some(message) = self.next_message()? {
                if self.take(message, url)? {
                    self.answer_len = 0;
                    return Ok(Some(std::mem::take(&mut self.rows)));
                }
            }
            if count == 0 {
                self.traffic += self.stream.write()?;
                return Ok(None);
            }
        }
    }

    fn take_tls_verdict(&mut self, url: &StoreUrl) -> Result<(), Failure> {
        let Phase::AskingForTls(config, name) = &self.phase else { return Ok(()) };
        // Anything after the one byte would have bypassed TLS.
        match &self.stream.input.split()[..] {
            [] => return Ok(()),
            b"S" => {
                let tls = ClientConnection::new(config.clone(), name.clone()).map_err(io::Error::other)?;
                self.stream.tls = Some(Box::new(tls));
            }
            b"N" if url.ssl_mode < SslMode::Require => {}
            b"N" => return Err(Failure::new("the server has no TLS, which sslmode demands")),
            _ => return Err(Failure::new("the server does not answer as PostgreSQL does")),
        }
        self.start_up(url)
    }

    fn start_up(&mut self, url: &StoreUrl) -> Result<(), Failure> {
        let parameters = [
            ("user", url.user.as_str()),
            ("database", &url.database),
            ("application_name", &url.application_name),
            ("client_encoding", "UTF8"),
        ];
        let options = url.options.as_deref().map(|options| ("options", options));
        self.phase = Phase::LoggingIn(None);
        Ok(frontend::startup_message(parameters.into_iter().chain(options), &mut self.stream.output)?)
    }

    fn next_message(&mut self) -> Result<Option<Message>, Failure> {
        let Some(header) = Header::parse(&self.stream.input)? else { return Ok(None) };
        if header.len() > MESSAGE_LEN_MAX || self.answer_len > ANSWER_LEN_MAX {
            return Err(Failure::new("the server does not answer as PostgreSQL does"));
        }
        // A row costs memory beside its bytes.
        Ok(Message::parse(&mut self.stream.input)?
            .inspect(|_| self.answer_len += header.len() as usize + 256))
    }

    /// Handles a message, and returns whether it ends the caller's query.
    fn take(&mut self, message: Message, url: &StoreUrl) -> Result<bool, Failure> {
        match (message, &mut self.phase) {
            (Message::ErrorResponse(body), _) => {
                return Err(Failure {
                    code: field(body.fields(), b'C'),
                    text: field(body.fields(), b'M').unwrap_or_default(),
                });
            }
            // A server that stops waiting for its synchronous replica only warns, and reports a success.
            (Message::NoticeResponse(body), _)
                if field(body.fields(), b'R').as_deref() == Some("SyncRepWaitForLSN") =>
            {
                return Err(Failure::new("the commit may not have reached the synchronous replica"));
            }
            (Message::DataRow(body), _) => {
                let fields =
                    body.ranges().map(|range| Ok(range.map(|range| body.buffer_bytes().slice(range))));
                self.rows.push(fields.collect()?);
            }
            (Message::ReadyForQuery(_), Phase::LoggingIn(None)) => {
                frontend::query(IS_READ_ONLY, &mut self.stream.output)?;
                self.phase = Phase::CheckingRole;
            }
            (Message::ReadyForQuery(_), Phase::CheckingRole) => {
                match std::mem::take(&mut self.rows).concat()[..] {
                    [Some(ref setting)] if setting == "off" => self.phase = Phase::Ready,
                    _ => return Err(Failure::new("the server is read-only, as a replica is")),
                }
            }
            (Message::ReadyForQuery(_), Phase::Ready) => return Ok(true),
            (message, Phase::LoggingIn(scram)) => log_in(message, scram, url, &mut self.stream)?,
            _ => {}
        }
        Ok(false)
    }
}

fn log_in(
    message: Message,
    scram: &mut Option<ScramSha256>,
    url: &StoreUrl,
    stream: &mut Stream,
) -> Result<(), Failure> {
    let missing = || Failure::new(format!("the user {} needs a password; set PGPASSWORD", url.user));
    let (password, out) =
        (|| Ok::<_, Failure>(url.password.as_ref().ok_or_else(missing)?.0.as_bytes()), &mut stream.output);
    match (message, &mut *scram) {
        (Message::AuthenticationCleartextPassword, None) => frontend::password_message(password()?, out)?,
        (Message::AuthenticationMd5Password(body), None) => {
            frontend::password_message(
                md5_hash(url.user.as_bytes(), password()?, body.salt()).as_bytes(),
                out,
            )?;
        }
        (Message::AuthenticationSasl(body), None)
            if body.mechanisms().any(|name| Ok(name == SCRAM_SHA_256))? =>
        {
            let scram = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
            frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)?;
        }
        (Message::AuthenticationSaslContinue(body), Some(scram)) => {
            scram.update(body.data())?;
            frontend::sasl_response(scram.message(), out)?;
        }
        (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
            exchange.finish(body.data())?;
            *scram = None;
        }
        (Message::AuthenticationOk | Message::ParameterStatus(_) | Message::BackendKeyData(_), None) => {}
        (Message::NoticeResponse(_), _) => {}
        _ => return Err(Failure::new("the server asks for a login other than by password or certificate")),
    }
    Ok(())
}

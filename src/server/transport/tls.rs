//! TLS on a connection.

use std::io::{self, Read};
use std::sync::Arc;

use rustls::{Connection, ServerConfig, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{CloseReason, Socket, count_of};
use crate::command::Outbound;
use crate::config::{Subject, explain_tls};

/// The most plaintext that is encrypted before the socket takes it.
const BUFFER_LEN: usize = 64 << 10;

pub struct Tls {
    session: Connection,
    has_plaintext: bool,
    /// True if a `close_notify` must be sent once the output is written.
    is_closing: bool,
}

impl Tls {
    pub fn new(config: &Arc<ServerConfig>) -> io::Result<Box<Self>> {
        Ok(Self::of(ServerConnection::new(config.clone()).map_err(io::Error::other)?.into()))
    }

    #[cfg(feature = "network")]
    pub fn dial(config: &Arc<rustls::ClientConfig>, host: &str) -> io::Result<Box<Self>> {
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        Ok(Self::of(rustls::ClientConnection::new(config.clone(), name).map_err(io::Error::other)?.into()))
    }

    fn of(mut session: Connection) -> Box<Self> {
        session.set_buffer_limit(Some(BUFFER_LEN));
        Box::new(Self { session, has_plaintext: false, is_closing: false })
    }

    /// Returns the subject of the client's certificate, once the handshake has verified it.
    pub fn client_subject(&self) -> Option<Subject> {
        let chain = self.session.peer_certificates().filter(|_| !self.session.is_handshaking())?;
        Certificate::from_der(chain.first()?).ok()?.tbs_certificate().subject().to_string().parse().ok()
    }

    pub fn has_plaintext(&self) -> bool {
        self.has_plaintext
    }

    pub fn read(&mut self, socket: &mut Socket, buffer: &mut [u8]) -> Result<usize, CloseReason> {
        let (mut filled, mut received) = (0, 0);
        loop {
            let step = count_of(self.session.reader().read(&mut buffer[filled..])).and_then(|count| {
                filled += count;
                // Records without plaintext count too, or a peer could hold the loop with them.
                if filled == buffer.len() || received >= buffer.len() { Ok(0) } else { self.receive(socket) }
            });
            match step {
                Ok(count @ 1..) => received += count,
                Err(close_reason) if filled == 0 || matches!(close_reason, CloseReason::Dismissed(_)) => {
                    return Err(close_reason);
                }
                // Return the plaintext first. The next read will find the end again.
                Ok(0) | Err(_) => {
                    self.has_plaintext = step.is_err() || !self.session.wants_read() && filled > 0;
                    return Ok(filled);
                }
            }
        }
    }

    fn receive(&mut self, socket: &mut Socket) -> Result<usize, CloseReason> {
        let count = count_of(self.session.read_tls(socket))?;
        self.session.process_new_packets().map_err(|error| {
            CloseReason::Dismissed(match error {
                rustls::Error::InvalidMessage(_) if self.session.protocol_version().is_none() => {
                    "the peer does not speak TLS".to_owned()
                }
                error => format!("TLS failed: {}", explain_tls(&error)),
            })
        })?;
        Ok(count)
    }

    pub fn wants_write(&self, output: &Outbound) -> bool {
        self.session.wants_write()
            || (!output.is_empty() || self.is_closing) && !self.session.is_handshaking()
    }

    pub fn unwritten_len_max(&self) -> usize {
        if self.session.wants_write() { BUFFER_LEN } else { 0 }
    }

    pub fn write(&mut self, output: &mut Outbound, socket: &mut Socket) -> io::Result<usize> {
        if !self.session.wants_write() {
            if !output.is_empty() {
                output.write_to(&mut self.session.writer())?;
            }
            if output.is_empty() && std::mem::take(&mut self.is_closing) {
                self.session.send_close_notify();
            }
        }
        self.session.write_tls(socket)
    }

    pub fn close(&mut self) {
        self.is_closing = true;
    }
}

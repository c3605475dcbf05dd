//! One socket to the broker, with its codec.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::bail;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;

use super::plan::Plan;
use super::stream::Stream;
use crate::command::{Command, ConnectionId, Header, Nested, Outbound, TransactionId, TransactionInfo};
use crate::openwire::{Decoder, Encoder, Format, Offer, SIZE_PREFIX_LEN, frame_len};

pub const SESSION: i64 = 1;
/// Past this much pending output, a producer waits for its socket.
const OUTPUT_LEN_MAX: usize = 256 * 1024;

pub struct Wire {
    stream: Stream,
    encoder: Encoder,
    decoder: Decoder,
    out: Outbound,
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
    has_shaken_hands: bool,
    last_command_id: i32,
    /// The number of commands whose response has not arrived.
    pub unanswered: u32,
    /// True once the connection's removal has been sent.
    pub is_leaving: bool,
    pub is_readable: bool,
    /// True once the broker has hung up. Reading must then go on after a short read, to find the end of the
    /// stream.
    is_hung_up: bool,
    is_writable: bool,
}

impl Wire {
    pub fn open(plan: &Plan, registry: &Registry, token: Token) -> io::Result<Self> {
        let mut socket = TcpStream::connect(plan.address)?;
        socket.set_nodelay(true)?;
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let tls = plan.tls.clone().map(|(config, name)| ClientConnection::new(config, name).map(Box::new));
        let mut wire = Self {
            stream: Stream { socket, tls: tls.transpose().map_err(io::Error::other)? },
            encoder: Encoder::new(Format::HANDSHAKE),
            decoder: Decoder::new(Format::HANDSHAKE),
            out: Outbound::default(),
            partial: Vec::new(),
            has_shaken_hands: false,
            last_command_id: 0,
            unanswered: 0,
            is_leaving: false,
            is_readable: false,
            is_hung_up: false,
            is_writable: false,
        };
        wire.send(&plan.offer.to_info());
        Ok(wire)
    }

    pub fn notice(&mut self, event: &mio::event::Event) {
        self.is_hung_up |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_hung_up;
        self.is_writable |= event.is_writable();
    }

    #[inline]
    pub fn header(&mut self, response_required: bool) -> Header {
        self.last_command_id = self.last_command_id.wrapping_add(1);
        self.unanswered += u32::from(response_required);
        Header { command_id: self.last_command_id, response_required }
    }

    #[inline]
    pub fn send(&mut self, command: &impl Nested) {
        self.encoder.encode(command, &mut self.out);
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.out.len() >= OUTPUT_LEN_MAX
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while self.is_writable && (!self.out.is_empty() || self.stream.has_output()) {
            let outcome = match self.out.is_empty() {
                true => self.stream.flush(),
                false => self.out.write_to(&mut self.stream).map(drop),
            };
            match outcome {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes one read.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> anyhow::Result<&'a [u8]> {
        let len = match self.stream.read(buffer) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(len) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(&[]),
            Err(error) => return Err(error.into()),
        };
        self.is_readable = len == buffer.len() || (len > 0 && self.is_hung_up);
        Ok(&buffer[..len])
    }

    /// Takes the next command off `input`. If there is no complete one, all of `input` is buffered.
    #[inline]
    pub fn next_command(&mut self, input: &mut &[u8], offer: &Offer) -> anyhow::Result<Option<Command>> {
        loop {
            let command = if self.has_shaken_hands
                && self.partial.is_empty()
                && let Some(len) = frame_len(input, offer.max_frame_size)?
                && let Some(frame) = input.split_off(..len)
            {
                self.decoder.decode(frame)?
            } else if self.complete_partial(input, offer)? {
                let command = self.decoder.decode(&self.partial)?;
                self.partial.clear();
                command
            } else {
                return Ok(None);
            };
            if let Some(Command::WireFormatInfo(theirs)) = &command {
                let format = offer.agree(theirs, 1)?.format;
                (self.encoder, self.decoder, self.has_shaken_hands) =
                    (Encoder::new(format), Decoder::new(format), true);
            }
            if command.is_some() {
                return Ok(command);
            }
        }
    }

    fn complete_partial(&mut self, input: &mut &[u8], offer: &Offer) -> anyhow::Result<bool> {
        loop {
            if !self.has_shaken_hands {
                Offer::check_opening(&self.partial)?;
            }
            let missing = frame_len(&self.partial, offer.max_frame_size)?.unwrap_or(SIZE_PREFIX_LEN)
                - self.partial.len();
            if missing == 0 || input.is_empty() {
                return Ok(missing == 0);
            }
            self.partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
        }
    }
}

/// A connection's local transactions, one after the other.
#[derive(Default)]
pub struct Transactions {
    begun: i64,
    open: Option<TransactionId>,
    /// The number of messages that were acknowledged in the open transaction.
    pub acked: u32,
}

impl Transactions {
    /// Returns the open transaction, beginning one if there is none.
    pub fn current(&mut self, wire: &mut Wire, connection: &ConnectionId) -> TransactionId {
        let begin = || {
            self.begun += 1;
            let id = TransactionId::local(connection, self.begun);
            Self::send(TransactionInfo::BEGIN, id.clone(), wire, connection);
            id
        };
        self.open.get_or_insert_with(begin).clone()
    }

    /// Commits the open transaction, and returns whether there was one.
    pub fn commit(&mut self, wire: &mut Wire, connection: &ConnectionId) -> bool {
        self.acked = 0;
        self.open
            .take()
            .map(|id| Self::send(TransactionInfo::COMMIT_ONE_PHASE, id, wire, connection))
            .is_some()
    }

    fn send(step: u8, id: TransactionId, wire: &mut Wire, connection: &ConnectionId) {
        let header = wire.header(step != TransactionInfo::BEGIN);
        wire.send(&TransactionInfo {
            header,
            connection_id: Some(connection.clone()),
            transaction_id: Some(id),
            step,
        });
    }
}

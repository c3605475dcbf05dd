//! One socket to the broker, with its codec.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::bail;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::ClientConnection;

use super::broker::Endpoint;
use super::mqtt::Mqtt;
use super::plan::Plan;
use super::refusal::Refusal;
use super::stomp::Stomp;
use super::stream::Stream;
use crate::command::{Command, Header, Message, MessageAck, MessageDispatch, Outbound};
use crate::config;
use crate::openwire::{Decoder, Encoder, Format, Offer, SIZE_PREFIX_LEN, frame_len};

pub const SESSION: i64 = 1;
/// Past this much pending output, a producer waits for its socket.
const OUTPUT_LEN_MAX: usize = 256 * 1024;

/// What the broker has sent.
pub enum Input {
    /// The broker is ready for the login.
    Greeting,
    Answer,
    /// A command has failed, and this is its answer.
    Refusal(Refusal),
    /// A message, which is in the caller's dispatch.
    Dispatch,
}

/// Speaks another protocol in place of OpenWire, so that the clients of a run need to know only commands.
pub trait Translator: Send {
    /// Writes the frame for a command, and returns whether the protocol has one.
    fn encode(&mut self, command: &Command, out: &mut Outbound) -> bool;
    fn encode_message(&mut self, message: &Message, out: &mut Outbound);
    /// Takes a whole frame off `input`, if it has one. A message goes into `dispatch`.
    fn decode(&mut self, input: &mut &[u8], dispatch: &mut MessageDispatch) -> anyhow::Result<Option<Input>>;
}

pub struct Wire {
    stream: Stream,
    translator: Option<Box<dyn Translator>>,
    encoder: Encoder,
    decoder: Decoder,
    out: Outbound,
    /// The start of a frame whose end has not arrived. With a translator, whole frames may precede it, of which
    /// `taken` bytes are done.
    partial: Vec<u8>,
    taken: usize,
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
    pub fn open(
        plan: &Plan,
        endpoint: &Endpoint,
        is_consumer: bool,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let mut socket = TcpStream::connect(endpoint.address)?;
        socket.set_nodelay(true)?;
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let tls =
            endpoint.tls.clone().map(|(config, name)| ClientConnection::new(config, name).map(Box::new));
        let mut wire = Self {
            stream: Stream { socket, tls: tls.transpose().map_err(io::Error::other)? },
            translator: match plan.broker.wire {
                config::Wire::Stomp => Some(Box::new(Stomp::new(plan.args.ack))),
                config::Wire::Mqtt => Some(Box::new(Mqtt::new(
                    plan.args.persistent.into(),
                    !(is_consumer && plan.args.durable),
                ))),
                _ => None,
            },
            encoder: Encoder::new(Format::HANDSHAKE),
            decoder: Decoder::new(Format::HANDSHAKE),
            out: Outbound::default(),
            partial: Vec::new(),
            taken: 0,
            has_shaken_hands: false,
            last_command_id: 0,
            unanswered: 0,
            is_leaving: false,
            is_readable: false,
            is_hung_up: false,
            is_writable: false,
        };
        wire.send(plan.broker.offer.to_info());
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

    pub fn send(&mut self, command: impl Into<Command>) {
        let command = command.into();
        match &mut self.translator {
            Some(translator) => {
                let has_frame = translator.encode(&command, &mut self.out);
                self.unanswered -= u32::from(!has_frame && command.header().response_required);
            }
            None => self.encoder.encode(&command, &mut self.out),
        }
    }

    #[inline]
    pub fn send_message(&mut self, message: &Message) {
        match &mut self.translator {
            Some(translator) => translator.encode_message(message, &mut self.out),
            None => self.encoder.encode(message, &mut self.out),
        }
    }

    #[inline]
    pub fn send_ack(&mut self, ack: &MessageAck) {
        match self.translator {
            Some(_) => self.send(ack.clone()),
            None => self.encoder.encode(ack, &mut self.out),
        }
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

    /// Takes the next frame off `input`. If there is no complete one, all of `input` is buffered.
    ///
    /// A message is decoded over the last one in `dispatch`, whose ids it mostly repeats.
    #[inline]
    pub fn next_input(
        &mut self,
        input: &mut &[u8],
        offer: &Offer,
        dispatch: &mut MessageDispatch,
    ) -> anyhow::Result<Option<Input>> {
        if self.translator.is_some() {
            return self.next_translated_input(input, dispatch);
        }
        loop {
            let is_whole = self.has_shaken_hands && self.partial.is_empty();
            let frame = match is_whole.then(|| frame_len(input, offer.max_frame_size)).transpose()?.flatten()
            {
                Some(len) if let Some(frame) = input.split_off(..len) => frame,
                _ if self.complete_partial(input, offer)? => &self.partial,
                _ => return Ok(None),
            };
            if Decoder::is_dispatch(frame) {
                self.decoder.decode_dispatch(frame, dispatch)?;
                self.partial.clear();
                return Ok(Some(Input::Dispatch));
            }
            let command = self.decoder.decode(frame)?;
            self.partial.clear();
            if let Some(input) = command.map(|command| self.interpret(command, offer)).transpose()?.flatten()
            {
                return Ok(Some(input));
            }
        }
    }

    fn interpret(&mut self, command: Command, offer: &Offer) -> anyhow::Result<Option<Input>> {
        Ok(Some(match command {
            Command::WireFormatInfo(theirs) => {
                let format = offer.agree(&theirs, 1)?.format;
                (self.encoder, self.decoder, self.has_shaken_hands) =
                    (Encoder::new(format), Decoder::new(format), true);
                Input::Greeting
            }
            Command::Response(_) => Input::Answer,
            Command::ExceptionResponse(it) => {
                Input::Refusal(Refusal(it.exception.unwrap_or_default().to_string()))
            }
            Command::ConnectionError(it) => {
                bail!("the broker reported: {}", it.exception.unwrap_or_default())
            }
            _ => return Ok(None),
        }))
    }

    fn next_translated_input(
        &mut self,
        input: &mut &[u8],
        dispatch: &mut MessageDispatch,
    ) -> anyhow::Result<Option<Input>> {
        let Some(translator) = &mut self.translator else { return Ok(None) };
        self.partial.extend_from_slice(std::mem::take(input));
        let mut rest = &self.partial[self.taken..];
        let frame = translator.decode(&mut rest, dispatch)?;
        self.taken = self.partial.len() - rest.len();
        if frame.is_none() {
            self.partial.drain(..std::mem::take(&mut self.taken));
        }
        Ok(frame)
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

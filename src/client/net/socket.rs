//! OpenWire frames over a stream.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFd;

use super::stream::Stream;
use crate::client::wire::{Wire, time_until};
use crate::client::{Error, ErrorKind};
use crate::command::{Command, Message, Outbound};
use crate::config::Endpoint;
use crate::openwire::{Decoder, Encoder, Format, Offer, SIZE_PREFIX_LEN, WireError, frame_len};

/// The first version with producer windows.
const VERSION_MIN: u8 = 3;
const HANDSHAKE_LEN_MAX: usize = 64 << 10;
/// Headroom for incoming frames, since a dispatch is larger than the message that was sent.
const DISPATCH_OVERHEAD_MAX: usize = 1 << 20;
const INPUT_LEN: usize = 64 << 10;

pub struct SocketWire {
    stream: Stream,
    endpoint: Endpoint,
    agreed: Offer,
    /// The limit follows our own offer and not the agreed one, since a message may have reached the broker
    /// through a listener with a higher limit.
    incoming_size_max: usize,
    encoder: Encoder,
    decoder: Decoder,
    output: Outbound,
    input: Vec<u8>,
    /// The part of `input` that is read and not yet decoded.
    unread: Range<usize>,
}

impl SocketWire {
    pub fn negotiate(
        stream: Stream,
        endpoint: &Endpoint,
        offer: Offer,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let mut wire = Self {
            stream,
            endpoint: endpoint.clone(),
            agreed: offer.clone(),
            incoming_size_max: offer.max_frame_size.saturating_add(DISPATCH_OVERHEAD_MAX),
            encoder: Encoder::new(Format::HANDSHAKE),
            decoder: Decoder::new(Format::HANDSHAKE),
            output: Outbound::default(),
            input: vec![0; INPUT_LEN],
            unread: 0..0,
        };
        wire.encoder.encode(&offer.to_info(), &mut wire.output);
        let advice = "is this an OpenWire port, and does the URL's scheme (tcp or ssl) fit it?";
        let advise = |error: Error| match error.kind() {
            ErrorKind::Tls => error,
            kind => kind.because(format!("{error}; {advice}")),
        };
        let first = wire.first_command(deadline).map_err(advise)?;
        let Command::WireFormatInfo(theirs) = first else { return Err(wire.fault(WireError::NotOpenWire)) };
        wire.agreed = offer.agree(&theirs, VERSION_MIN).map_err(|cause| wire.fault(cause))?;
        (wire.encoder, wire.decoder) = (Encoder::new(wire.agreed.format), Decoder::new(wire.agreed.format));
        Ok(wire)
    }

    fn first_command(&mut self, deadline: Instant) -> Result<Command, Error> {
        loop {
            self.exchange(time_until(deadline))?;
            Offer::check_opening(&self.input[self.unread.clone()]).map_err(|cause| self.fault(cause))?;
            if let Some(command) = self.decode(HANDSHAKE_LEN_MAX).map_err(|cause| self.fault(cause))? {
                return Ok(command);
            }
            if Instant::now() >= deadline {
                let reason = format!("timed out waiting for a greeting from {}", self.endpoint);
                return Err(ErrorKind::TimedOut.because(reason));
            }
        }
    }

    fn decode(&mut self, size_max: usize) -> Result<Option<Command>, WireError> {
        loop {
            let unread = &self.input[self.unread.clone()];
            let Some(frame) = frame_len(unread, size_max)?.and_then(|len| unread.get(..len)) else {
                return Ok(None);
            };
            self.unread.start += frame.len();
            if let Some(command) = self.decoder.decode(frame)? {
                return Ok(Some(command));
            }
        }
    }

    fn transfer(&mut self) -> io::Result<bool> {
        let written = self.write_some();
        // A broker that hangs up may have said why, so read before reporting a failed write.
        Ok(self.read_some()? || written?)
    }

    fn write_some(&mut self) -> io::Result<bool> {
        let (len, had_output) = (self.output.len(), self.stream.has_output());
        while !self.output.is_empty()
            && unless_blocked(self.output.write_to(&mut self.stream))?.is_some_and(|count| count > 0)
        {
        }
        unless_blocked(self.stream.flush())?;
        Ok(self.output.len() < len || had_output && !self.stream.has_output())
    }

    fn read_some(&mut self) -> io::Result<bool> {
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // The buffer grows with the bytes that really arrive, not with the size that a frame claims.
        if self.unread.end == self.input.len() {
            self.input.resize(2 * self.input.len(), 0);
        } else if self.unread.is_empty() && self.input.len() > 16 * INPUT_LEN {
            self.input = vec![0; INPUT_LEN];
        }
        match unless_blocked(self.stream.read(&mut self.input[self.unread.end..]))? {
            None => Ok(false),
            Some(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the broker closed it")),
            Some(count) => {
                self.unread.end += count;
                Ok(true)
            }
        }
    }

    /// Refuses a message over the broker's frame size limit, because sending it would close the connection.
    fn check_size(&self, message: &Message) -> Result<(), Error> {
        const IDS_LEN_MAX: usize = 1024;

        let size_max = self.agreed.max_frame_size;
        let name_len = message.destination.as_ref().map_or(0, |destination| destination.name().len());
        if message.footprint() + name_len + IDS_LEN_MAX <= size_max {
            return Ok(());
        }
        // Measure with a separate encoder, since the real one's cache must see only what is sent.
        let mut trial = Outbound::default();
        Encoder::new(self.agreed.format).encode(message, &mut trial);
        match trial.len() - SIZE_PREFIX_LEN {
            size if size <= size_max => Ok(()),
            size => Err(ErrorKind::InvalidInput.because(format!(
                "a message of {size} bytes is over the limit of {size_max} (wireFormat.maxFrameSize)"
            ))),
        }
    }

    fn fault(&self, cause: WireError) -> Error {
        ErrorKind::Protocol.because(format!("{}: {cause}", self.endpoint))
    }

    fn loss(&self, cause: io::Error) -> Error {
        #[cfg(feature = "tls")]
        if let Some(cause) = cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            return super::tls::explain(cause, &self.endpoint);
        }
        ErrorKind::Disconnected.because(format!("the connection to {} was lost: {cause}", self.endpoint))
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Wire for SocketWire {
    fn is_wireloop(&self) -> bool {
        self.agreed.provider.as_ref().is_some_and(|name| name.as_bytes() == Offer::PROVIDER.as_bytes())
    }

    fn push(&mut self, command: Command) -> Result<(), Error> {
        if let Command::Message(message) = &command {
            self.check_size(message)?;
        }
        self.encoder.encode(&command, &mut self.output);
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.output.len() + usize::from(self.stream.has_output())
    }

    fn write(&mut self) {
        // The error can be ignored: the next exchange fails too, after it has read what the broker sent last.
        let _ = self.write_some();
    }

    fn exchange(&mut self, timeout: Duration) -> Result<bool, Error> {
        let mut attempt = || {
            let has_moved = self.transfer()?;
            if has_moved || timeout.is_zero() {
                return Ok(has_moved);
            }
            let interest = super::interest(self.backlog() > 0);
            super::await_readiness(&mut [PollFd::new(&self.stream.socket, interest)], timeout)?;
            self.transfer()
        };
        attempt().map_err(|cause| self.loss(cause))
    }

    fn pop(&mut self) -> Result<Option<Command>, Error> {
        self.decode(self.incoming_size_max).map_err(|cause| self.fault(cause))
    }

    fn socket(&self) -> Option<Arc<TcpStream>> {
        Some(self.stream.socket.clone())
    }
}

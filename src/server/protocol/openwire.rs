//! OpenWire on one connection: the handshake, and then frames to and from the broker.

use bytes::Bytes;

use super::{Heartbeat, SessionIo, Stop};
use crate::broker::Broker;
use crate::command::{Command, ConnectionError, Delivery, Described, FailureKind, Malformed, WireFormatInfo};
use crate::openwire::{
    Decoder, Dialect, Encoder, Format, Offer, SIZE_PREFIX_LEN, SharedFrames, WireError, frame_len,
};
use crate::server::clock::{NEVER, ticks};
use crate::server::service::HandshakeSettings;
use crate::server::transport::{CloseReason, Transport};

/// The limit on frames until the client has logged in.
const PRE_LOGIN_FRAME_SIZE_MAX: usize = 64 << 10;
/// Headroom for the differences in a dispatch's size between consumers: their ids, and what their caches
/// lack.
const DISPATCH_SLACK: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Handshake,
    BeforeLogin,
    Admitted,
}

pub struct OpenWire {
    stage: Stage,
    decoder: Decoder,
    encoder: Encoder,
    dialect: Dialect,
    frame_size_max: usize,
    /// The client's frame size limit, which binds our frames too. Until the handshake is over, it holds the
    /// limit that we offered.
    peer_frame_size_max: usize,
    pub(super) heartbeat: Option<Box<Heartbeat>>,
}

impl OpenWire {
    /// Starts a session by queueing our offer.
    pub fn new(settings: &HandshakeSettings, transport: &mut Transport) -> Self {
        let mut encoder = Encoder::new(Format::HANDSHAKE);
        encoder.encode(&settings.offer.to_info(), &mut transport.output);
        Self {
            stage: Stage::Handshake,
            decoder: Decoder::new(Format::HANDSHAKE),
            encoder,
            dialect: Dialect::Either,
            frame_size_max: settings.frame_size_max,
            peer_frame_size_max: settings.offer.max_frame_size,
            heartbeat: None,
        }
    }

    pub fn has_shaken_hands(&self) -> bool {
        self.stage != Stage::Handshake
    }

    pub(super) fn admit(&mut self) {
        self.stage = Stage::Admitted;
    }

    pub(super) fn consume(
        &mut self,
        input: &[u8],
        io: &mut SessionIo<'_>,
        broker: &mut Broker,
    ) -> Result<(usize, Stop), CloseReason> {
        if self.stage != Stage::Admitted {
            return self.consume_before_login(input, io, broker);
        }
        let (mut rest, mut last_ack) = (input, None);
        let stop = loop {
            let len = frame_len(rest, self.frame_size_max).map_err(fault)?;
            let Some((frame, tail)) = len.and_then(|len| rest.split_at_checked(len)) else {
                break Stop::Incomplete(len);
            };
            if !broker.accepts_input(io.peer) {
                break Stop::Refused;
            }
            if Decoder::is_message(frame) && !io.listener.traces() {
                let mut message = self.decoder.decode_message(frame).map_err(|cause| fault(cause.into()))?;
                self.dialect.import(&mut message);
                broker.handle_message(io.peer, message);
            } else if Decoder::is_ack(frame) && !io.listener.traces() {
                let ack = last_ack.get_or_insert_default();
                self.decoder.decode_ack(frame, ack).map_err(|cause| fault(cause.into()))?;
                broker.handle_ack(io.peer, ack);
            } else {
                Self::pass_on(self.decoder.decode(frame), self.dialect, io, broker)?;
            }
            rest = tail;
        };
        Ok((input.len() - rest.len(), stop))
    }

    /// Returns the length of the frame at the start of `input`, if it is complete and may go to
    /// [`Self::consume_shared`].
    pub fn whole_frame_len(&self, input: &[u8]) -> Option<usize> {
        let len = frame_len(input, self.frame_size_max).ok()??;
        (self.stage == Stage::Admitted && len <= input.len()).then_some(len)
    }

    /// Consumes one frame without copying its body, which the message shares.
    pub fn consume_shared(
        &mut self,
        frame: &Bytes,
        io: &SessionIo<'_>,
        broker: &mut Broker,
    ) -> Result<(), CloseReason> {
        Self::pass_on(self.decoder.decode_shared(frame), self.dialect, io, broker)
    }

    #[inline]
    fn pass_on(
        decoded: Result<Option<Command>, Malformed>,
        dialect: Dialect,
        io: &SessionIo<'_>,
        broker: &mut Broker,
    ) -> Result<(), CloseReason> {
        match decoded {
            Ok(Some(Command::WireFormatInfo(_)) | None) => {}
            Ok(Some(mut command)) => {
                if let Command::Message(message) = &mut command {
                    dialect.import(message);
                }
                io.forward(command, broker);
            }
            Err(cause) => return Err(fault(cause.into())),
        }
        Ok(())
    }

    #[cold]
    fn consume_before_login(
        &mut self,
        input: &[u8],
        io: &mut SessionIo<'_>,
        broker: &mut Broker,
    ) -> Result<(usize, Stop), CloseReason> {
        let mut rest = input;
        let stop = loop {
            let size_max = match self.stage {
                Stage::Handshake => {
                    Offer::check_opening(rest).map_err(|_| wrong_protocol(rest))?;
                    PRE_LOGIN_FRAME_SIZE_MAX
                }
                // A login may be waiting for its check, and the limit is not known before that.
                _ if !broker.accepts_input(io.peer) => break Stop::Refused,
                _ => PRE_LOGIN_FRAME_SIZE_MAX.min(self.frame_size_max),
            };
            let len = frame_len(rest, size_max).map_err(|error| match error {
                WireError::FrameTooLarge { size, .. } if size <= self.frame_size_max => CloseReason::Fault(
                    format!("a frame of {size} bytes is over the limit of {size_max} before login"),
                ),
                WireError::FrameTooLarge { size, .. } => {
                    fault(WireError::FrameTooLarge { size, size_max: self.frame_size_max })
                }
                error => fault(error),
            })?;
            let Some(frame) = len.and_then(|len| rest.split_off(..len)) else { break Stop::Incomplete(len) };
            match (self.decoder.decode(frame), self.stage) {
                (Ok(Some(Command::WireFormatInfo(theirs))), Stage::Handshake) => {
                    self.shake_hands(&theirs, io).map_err(fault)?;
                    match io.listener.link {
                        #[cfg(feature = "network")]
                        Some(link) => broker.connect_link(io.peer, link),
                        _ => broker.connect(io.peer, io.listener.peer_info(io.peer_address, io.transport)),
                    }
                }
                (Ok(_), Stage::Handshake) => return Err(fault(WireError::NotOpenWire)),
                (Ok(Some(login @ Command::ConnectionInfo(_))), _) => {
                    io.forward(login, broker);
                    break Stop::Login;
                }
                (decoded, _) => Self::pass_on(decoded, self.dialect, io, broker)?,
            }
        };
        Ok((input.len() - rest.len(), stop))
    }

    fn shake_hands(&mut self, theirs: &WireFormatInfo, io: &mut SessionIo<'_>) -> Result<(), WireError> {
        if io.listener.traces() {
            io.trace("received", &Described(theirs));
        }
        let settings = &io.listener.service.messaging().ok_or(WireError::NotOpenWire)?.openwire;
        let ours = Offer { max_frame_size: self.peer_frame_size_max, ..settings.offer.clone() };
        let agreed = ours.agree(theirs, settings.version_min)?;
        self.stage = Stage::BeforeLogin;
        self.dialect = Dialect::of(theirs);
        (self.decoder, self.encoder) = (Decoder::new(agreed.format), Encoder::new(agreed.format));
        self.frame_size_max = self.frame_size_max.min(agreed.max_frame_size);
        self.peer_frame_size_max = agreed.max_frame_size;
        self.heartbeat = Some(Box::new(match ticks(agreed.max_inactivity) {
            0 => Heartbeat::NONE,
            period => Heartbeat {
                write_every: if settings.sends_keep_alives { (period / 3).max(1) } else { NEVER },
                // Allow a period and a half. The clients' own monitors allow between one period and three.
                silence_max: period.saturating_add(period / 2),
                initial_delay: ticks(agreed.inactivity_initial_delay),
            },
        }));
        Ok(())
    }

    #[inline]
    pub(super) fn send(&mut self, command: &Command, transport: &mut Transport) {
        self.encoder.encode(command, &mut transport.output);
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        delivery: Delivery<'_>,
        frames: &mut SharedFrames,
        io: &mut SessionIo<'_>,
    ) {
        let before = io.transport.output.len();
        let output = &mut io.transport.output;
        match self.dialect.export(delivery.message) {
            Some(message) => self.encoder.encode_delivery(Delivery { message: &message, ..delivery }, output),
            None => self.encoder.encode_shared(delivery, frames, output),
        }
        let size = io.transport.output.len() - before - SIZE_PREFIX_LEN;
        if size > self.peer_frame_size_max {
            self.note_oversized(size, io);
        }
    }

    /// Writes a message as a producer's send. Fails with the peer's frame size limit, if the message may not fit that.
    #[cfg(feature = "network")]
    pub fn forward(
        &mut self,
        message: &crate::command::Message,
        transport: &mut Transport,
    ) -> Result<(), usize> {
        let converted = self.dialect.export(message);
        let message = converted.as_deref().unwrap_or(message);
        if message.footprint() > self.peer_frame_size_max {
            return Err(self.peer_frame_size_max);
        }
        self.encoder.encode(message, &mut transport.output);
        Ok(())
    }

    /// Raises the listener's offer after an oversized dispatch. A dispatch is larger than the send that
    /// brought its message, so an accepted message may not fit. A client that enforces the limit drops the
    /// connection, and would do so for ever unless its next handshake allowed more.
    #[cold]
    fn note_oversized(&mut self, size: usize, io: &mut SessionIo<'_>) {
        let Some(offer) = io.listener.service.messaging().map(|it| &mut it.openwire.offer) else { return };
        let size_max = std::mem::replace(&mut self.peer_frame_size_max, usize::MAX);
        if size > offer.max_frame_size {
            offer.max_frame_size = size + DISPATCH_SLACK;
            log::warn!(
                "a dispatch of {size} bytes to {} is over the agreed wireFormat.maxFrameSize of {size_max}; \
                 if the client refuses it, it will fit after a reconnection, unless the client's own limit is lower",
                io.peer_address
            );
        } else {
            log::debug!(
                "a dispatch of {size} bytes to {} is over its frame size of {size_max}",
                io.peer_address
            );
        }
    }

    pub(super) fn dismiss(&mut self, reason: &str, transport: &mut Transport) {
        if self.has_shaken_hands() {
            let exception = Some(FailureKind::General.because(reason).to_throwable());
            self.send(&ConnectionError { exception, ..Default::default() }.into(), transport);
        }
    }
}

#[cold]
fn fault(error: WireError) -> CloseReason {
    CloseReason::Fault(error.to_string())
}

/// Returns the reason for closing a peer that does not speak OpenWire, naming the protocols that are most
/// often pointed at the wrong port.
fn wrong_protocol(opening: &[u8]) -> CloseReason {
    let guess = match opening {
        [0x16, 0x03, ..] => "; it seems to speak TLS, which needs an ssl:// listener",
        [0x15, 0x03, ..] => "; it seems to speak TLS, which needs an ssl:// URL",
        [b'C', b'O', b'N', b'N', ..] | [b'S', b'T', b'O', b'M', ..] => {
            "; it seems to speak STOMP, which needs a stomp:// listener"
        }
        [b'G', b'E', b'T', b' ', ..] | [b'P', b'O', b'S', b'T', ..] => "; it seems to speak HTTP",
        [0x10, ..] => "; it seems to speak MQTT, which needs an mqtt:// listener",
        [b'A', b'M', b'Q', b'P', ..] => "; it seems to speak AMQP",
        _ => "",
    };
    CloseReason::Dismissed(format!("{}{guess}", WireError::NotOpenWire))
}

//! The session of each wire protocol, as the loop sees it.

mod choice;
mod openwire;
mod translated;

use std::fmt;
use std::net::SocketAddr;

use super::clock::{NEVER, Tick};
use super::listener::Listener;
use super::transport::{CloseReason, Transport};
use crate::broker::{Broker, PeerId};
use crate::command::{Command, ConnectionId, Delivery, Described, Millis};
use crate::openwire::SharedFrames;
use crate::session::Dismissal;

pub use self::openwire::OpenWire;
use self::translated::Translated;

/// The heartbeat intervals that the two sides have agreed on.
#[derive(Clone, Copy)]
pub struct Heartbeat {
    pub write_every: Tick,
    pub silence_max: Tick,
    /// Extra time that is allowed for the first silence.
    pub initial_delay: Tick,
}

impl Heartbeat {
    pub const NONE: Self = Self { write_every: NEVER, silence_max: NEVER, initial_delay: 0 };
}

/// Why a protocol has stopped consuming its input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The remaining input is the start of a frame, with the frame's length if that is known.
    Incomplete(Option<usize>),
    /// The broker accepts no input from this peer now.
    Refused,
    /// The limits on the remaining input depend on a login that the broker has just been given.
    Login,
}

/// The parts of a connection that a protocol session works with.
pub struct SessionIo<'a> {
    pub peer: PeerId,
    pub peer_address: SocketAddr,
    pub listener: &'a mut Listener,
    pub transport: &'a mut Transport,
}

impl SessionIo<'_> {
    #[inline]
    fn forward(&self, command: Command, broker: &mut Broker) {
        if self.listener.traces() {
            self.trace("received", &Described(&command));
        }
        broker.handle(self.peer, command);
    }

    #[cold]
    fn trace(&self, direction: &str, what: &dyn fmt::Display) {
        log::info!(target: "wireloop::trace", "{}: {direction} {what}", self.peer_address);
    }
}

pub enum Protocol {
    OpenWire(OpenWire),
    Translated(Translated),
    /// The listener has several protocols, and the first bytes will choose among them.
    Undecided(ConnectionId),
    /// The admin port keeps the state of its own connections.
    #[cfg(feature = "admin")]
    Http,
}

impl Protocol {
    /// Passes the commands in `input` to the broker, and returns how many bytes they took.
    pub fn consume(
        &mut self,
        input: &[u8],
        io: &mut SessionIo<'_>,
        broker: &mut Broker,
        now: Millis,
    ) -> Result<(usize, Stop), CloseReason> {
        match self {
            Self::OpenWire(session) => session.consume(input, io, broker),
            Self::Translated(session) => session.consume(input, io, broker, now),
            Self::Undecided(id) => match Self::detect(input, id, io)? {
                Some(protocol) => {
                    *self = protocol;
                    self.consume(input, io, broker, now)
                }
                None => Ok((0, Stop::Incomplete(None))),
            },
            #[cfg(feature = "admin")]
            Self::Http => Ok((input.len(), Stop::Incomplete(None))),
        }
    }

    /// Returns true if output has given rise to commands for the broker, such as STOMP's automatic acks.
    #[inline]
    pub fn has_commands(&self) -> bool {
        matches!(self, Self::Translated(it) if it.session.has_commands())
    }

    #[inline]
    pub fn is_backed_up(&self) -> bool {
        matches!(self, Self::Translated(it) if it.session.is_backed_up())
    }

    #[inline]
    pub fn is_messaging(&self) -> bool {
        matches!(self, Self::OpenWire(_) | Self::Translated(_) | Self::Undecided(_))
    }

    /// The bytes that the session itself holds of an unfinished frame.
    #[inline]
    pub fn buffered(&self) -> usize {
        if let Self::Translated(it) = self { it.session.buffered() } else { 0 }
    }

    #[inline]
    pub fn send(&mut self, command: Command, io: &mut SessionIo<'_>) -> Result<(), CloseReason> {
        if io.listener.traces() {
            io.trace("sent", &Described(&command));
        }
        match self {
            Self::OpenWire(session) => session.send(&command, io.transport),
            Self::Translated(session) => session.send(command, io.transport)?,
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    pub fn deliver(&mut self, delivery: Delivery<'_>, frames: &mut SharedFrames, io: &mut SessionIo<'_>) {
        if io.listener.traces() {
            io.trace("sent", &format_args!("to {}: {}", delivery.consumer, Described(delivery.message)));
        }
        match self {
            Self::OpenWire(session) => session.deliver(delivery, frames, io),
            Self::Translated(it) => io.transport.put_frame(|out| it.session.deliver(delivery, out)),
            _ => {}
        }
    }

    /// Reports a write, after which `transport` still holds the rest.
    #[inline]
    pub fn written(&mut self, transport: &Transport) {
        if let Self::Translated(it) = self {
            it.session.written(transport.unwritten_len());
        }
    }

    pub fn admit(&mut self) {
        if let Self::OpenWire(session) = self {
            session.admit();
        }
    }

    /// Returns the agreed heartbeat when it has become known, or has changed.
    #[inline]
    pub fn take_heartbeat(&mut self) -> Option<Heartbeat> {
        match self {
            Self::OpenWire(session) => session.heartbeat.take().map(|heartbeat| *heartbeat),
            Self::Translated(session) => session.take_heartbeat(),
            _ => None,
        }
    }

    pub fn keep_alive(&mut self, transport: &mut Transport) {
        match self {
            Self::OpenWire(session) => session.send(&Command::KeepAliveInfo(Default::default()), transport),
            Self::Translated(it) => transport.put_frame(|out| it.session.write_heart_beat(out)),
            _ => {}
        }
    }

    /// Tells the peer why it is about to be closed.
    pub fn dismiss(&mut self, why: Dismissal, reason: &str, transport: &mut Transport) {
        match self {
            Self::OpenWire(session) if matches!(why, Dismissal::Fault | Dismissal::Silence) => {
                session.dismiss(reason, transport)
            }
            Self::Translated(it) => transport.put_frame(|out| it.session.dismiss(why, reason, out)),
            _ => {}
        }
    }
}

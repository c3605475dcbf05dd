//! The seam for every protocol but OpenWire, whose frames are the broker's commands already.
//!
//! A protocol is a folder with a [`Session`], which translates one connection's frames to commands and back. It touches
//! no socket, reads no clock and has no messaging rule. The [`Adapter`] makes up what OpenWire's clients bring along:
//! ids, and the numbers by which answers find their requests.

mod adapter;
#[cfg(any(feature = "amqp", feature = "mqtt"))]
pub mod binary_id;
pub mod body;
#[cfg(all(test, any(feature = "amqp", feature = "mqtt")))]
pub mod rig;

use std::fmt;
use std::time::Duration;

pub use self::adapter::{Adapter, Delivered};
use crate::command::{Command, Delivery, Millis, Outbound, Text};

/// Any call may append to `out`, and may leave commands for [`Self::poll_command`].
pub trait Session: Send {
    /// The protocol's name, as operators see it.
    fn name(&self) -> &'static str;
    /// Consumes at most one frame, and returns the number of bytes consumed. After 0, [`Self::stall`] says why.
    fn feed(&mut self, input: &[u8], now: Millis, out: &mut Outbound) -> Result<usize, Fatal>;
    fn poll_command(&mut self) -> Option<Command>;
    fn has_commands(&self) -> bool;
    /// Handles a command from the broker.
    fn send(&mut self, command: Command, out: &mut Outbound) -> Result<(), Fatal>;
    fn deliver(&mut self, delivery: Delivery<'_>, out: &mut Outbound);
    /// Returns the timers, which are off until the handshake has agreed on them.
    fn heart_beats(&self) -> HeartBeats;
    /// Tells the client why it is about to be closed, unless it knows.
    fn dismiss(&mut self, why: Dismissal, reason: &str, out: &mut Outbound);

    fn stall(&self) -> Stall {
        Stall::Frame(None)
    }

    /// The memory that the session itself holds of an unfinished frame.
    fn buffered(&self) -> usize {
        0
    }

    /// Whether the client's own flow control takes no more deliveries for now.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// Reports that all output but the last `unwritten` bytes has reached the socket. Overstating that is safe.
    fn written(&mut self, _unwritten: usize) {}

    fn write_heart_beat(&self, _out: &mut Outbound) {}
}

/// Why a session has consumed nothing.
#[derive(Clone, Copy)]
pub enum Stall {
    /// The input is the start of a frame, with the frame's length if that is known.
    Frame(Option<usize>),
    /// The next frame depends on an answer from the broker. The session then leaves a command, and so is called again.
    #[cfg_attr(not(any(feature = "amqp", feature = "mqtt")), allow(dead_code, reason = "STOMP never waits"))]
    Answer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dismissal {
    /// The transport has found fault with the client.
    Fault,
    Silence,
    /// The broker or an operator has ended the connection.
    Broker,
    Shutdown,
}

/// The intervals include their margins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeartBeats {
    /// The caller has a heart-beat written when nothing has been for this long.
    pub write_every: Option<Duration>,
    /// The caller closes the connection when it has read nothing for this long.
    pub silence_max: Option<Duration>,
}

/// An error that closes the connection. The client has been told already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal(pub String);

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The reason may quote the client.
        fmt::Display::fmt(&Text::from(&*self.0), f)
    }
}

impl std::error::Error for Fatal {}

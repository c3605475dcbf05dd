//! One accepted socket, from its handshake to its close.

mod input;
mod output;
mod watch;

use std::net::SocketAddr;

use mio::event::Event;

pub use self::input::SCRATCH_LEN;
use self::watch::Watch;
use super::Core;
use super::clock::{Alarm, NEVER};
use super::context::Context;
use super::protocol::Protocol;
use super::transport::{Ending, Transport};
use crate::broker::PeerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The peer has not logged in yet.
    Opening,
    Open,
    /// No more input is taken. The broker is told at the end of the turn, after it has answered what came before.
    Ending,
    /// The last output is being written.
    Closing,
    /// Our side is shut down, and input is discarded. Closing with input unread would reset the connection,
    /// and the peer could lose the last output.
    Draining,
    Dead,
}

/// Why reading from a connection is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pause {
    /// The broker or the admin port accepts no input from this peer now.
    Refused,
    /// The peer sends requests and does not read the answers.
    Replies,
    /// The connection waits for its turn in the input budget.
    Memory,
    /// The peer has sent its last request, and the admin port is still answering.
    #[cfg(feature = "admin")]
    Answers,
}

/// The state of one accepted socket. An idle connection holds no buffer.
pub struct Connection {
    pub id: PeerId,
    listener: usize,
    peer: SocketAddr,
    pub transport: Transport,
    protocol: Protocol,
    phase: Phase,
    watch: Watch,

    /// The start of a frame, or complete frames that could not be passed on yet.
    input: Vec<u8>,
    has_leftovers: bool,
    /// The length of the frame in `input`, or else of the previous frame if that was large.
    expected_len: usize,
    pause: Option<Pause>,
    charged_input: usize,
    /// True while the connection is in the queue of connections to read.
    is_scheduled: bool,

    charged_output: usize,
    /// The part of the pending output that is not deliveries, and so is not held back by congestion.
    replies_len: usize,
    is_congested: bool,
    /// True while the connection is in the list of connections to write.
    is_touched: bool,
}

impl Connection {
    pub fn new(
        id: PeerId,
        listener: usize,
        peer: SocketAddr,
        transport: Transport,
        protocol: Protocol,
        cx: &mut Context,
    ) -> Self {
        let mut connection = Self {
            id,
            listener,
            peer,
            transport,
            protocol,
            phase: Phase::Opening,
            watch: Watch::new(&cx.clock),
            input: Vec::new(),
            has_leftovers: false,
            expected_len: 0,
            pause: None,
            charged_input: 0,
            is_scheduled: false,
            charged_output: 0,
            replies_len: 0,
            is_congested: false,
            is_touched: false,
        };
        cx.listeners[listener].connections += 1;
        connection.note_replies(cx);
        connection.arm(cx);
        connection
    }

    #[inline]
    pub fn note(&mut self, event: &Event, cx: &mut Context) {
        self.transport.socket.note(event);
        if self.transport.socket.is_readable() || self.transport.socket.is_broken() {
            self.schedule(cx);
        }
        self.touch_if_writable(cx);
    }

    /// Schedules the connection to be read in the next turn.
    #[inline]
    pub fn schedule(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            cx.scheduled.push_back(self.id);
        }
    }

    pub fn admit(&mut self) {
        if self.phase == Phase::Opening {
            self.phase = Phase::Open;
            self.protocol.admit();
        }
    }

    /// Ends the connection. Only the first reason counts. A connection that is already closing is dropped at
    /// once if it is lost or stuck.
    pub fn end(&mut self, ending: Ending, cx: &mut Context) {
        match (self.phase, &ending) {
            (Phase::Opening | Phase::Open, _) => {
                self.phase = Phase::Ending;
                cx.listeners[self.listener].connections -= 1;
                cx.endings.push((self.id, ending));
            }
            (Phase::Closing | Phase::Draining, Ending::Lost(_) | Ending::Stuck(_)) => self.die(cx),
            _ => {}
        }
    }

    /// Disconnects an ended connection from the broker, and starts to close it.
    pub fn conclude(&mut self, ending: Ending, core: &mut Core, cx: &mut Context) {
        self.hand_over_last_commands(core, cx);
        core.disconnect(self.id);
        self.drop_input(cx);
        let (peer, url) = (self.peer, cx.listeners[self.listener].url.clone());
        match &ending {
            Ending::Finished => log::debug!("{peer} has left {url}"),
            Ending::Lost(error) => log::debug!("lost {peer} on {url}: {error}"),
            Ending::Fault(cause) | Ending::Dismissed(cause) | Ending::Stuck(cause) => {
                cx.complain(format_args!("closed {peer} on {url}: {cause}"));
            }
        }
        match ending {
            Ending::Lost(_) | Ending::Stuck(_) => return self.die(cx),
            Ending::Fault(cause) => self.protocol.dismiss(&cause, &mut self.transport),
            Ending::Finished | Ending::Dismissed(_) => {}
        }
        self.transport.say_goodbye();
        self.phase = Phase::Closing;
        self.watch.phase_start = cx.clock.fair();
        self.note_replies(cx);
        self.touch(cx);
        self.arm(cx);
    }

    fn die(&mut self, cx: &mut Context) {
        self.phase = Phase::Dead;
        cx.alarms.cancel(std::mem::replace(&mut self.watch.alarm, NEVER), Alarm::Connection(self.id.index));
        self.drop_output(cx);
        cx.dead.push(self.id);
    }
}

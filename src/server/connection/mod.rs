//! One socket, from its handshake to its close.

mod input;
mod large;
mod output;
mod timeouts;

use std::net::SocketAddr;

use mio::event::Event;

pub use self::input::SCRATCH_LEN;
use self::timeouts::Timeouts;
use super::Core;
use super::clock::{NEVER, Timer};
use super::context::Context;
use super::large_output::Claim;
use super::protocol::Protocol;
use super::transport::{CloseReason, Transport};
use crate::broker::PeerId;
use crate::session::Dismissal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The peer has not logged in yet.
    Opening,
    Open,
    /// No more input is taken. The broker is told at the end of the turn, after it has answered what came before.
    Ended,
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

/// The state of one socket. An idle connection holds no buffer.
pub struct Connection {
    pub id: PeerId,
    listener: usize,
    peer_address: SocketAddr,
    pub transport: Transport,
    protocol: Protocol,
    phase: Phase,
    /// Why the connection has ended, while its last answers wait for the disk.
    awaited_close: Option<Box<CloseReason>>,
    timeouts: Timeouts,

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
    /// The count of deliveries stops at its maximum.
    deliveries: u8,
    /// The claim is made for the first large delivery.
    claim: Option<Box<Claim>>,
    /// True while the connection is in the list of connections to write.
    is_dirty: bool,
}

impl Connection {
    pub fn new(
        id: PeerId,
        listener: usize,
        peer_address: SocketAddr,
        transport: Transport,
        protocol: Protocol,
        cx: &mut Context,
    ) -> Self {
        let mut connection = Self {
            id,
            listener,
            peer_address,
            transport,
            protocol,
            phase: Phase::Opening,
            awaited_close: None,
            timeouts: Timeouts::new(&cx.clock),
            input: Vec::new(),
            has_leftovers: false,
            expected_len: 0,
            pause: None,
            charged_input: 0,
            is_scheduled: false,
            charged_output: 0,
            replies_len: 0,
            is_congested: false,
            deliveries: 0,
            claim: None,
            is_dirty: false,
        };
        cx.listeners[listener].connections += 1;
        connection.note_replies(cx);
        connection.arm_timer(cx);
        connection
    }

    #[inline]
    pub fn note(&mut self, event: &Event, cx: &mut Context) {
        self.transport.socket.note(event);
        if self.transport.socket.is_readable() || self.transport.socket.is_broken() {
            self.schedule(cx);
        }
        self.mark_dirty_if_writable(cx);
    }

    /// Schedules the connection to be read in the next turn.
    #[inline]
    pub fn schedule(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            cx.scheduled.push_back(self.id);
        }
    }

    pub fn is_messaging(&self) -> bool {
        self.protocol.is_messaging()
    }

    pub fn admit(&mut self) {
        if self.phase == Phase::Opening {
            self.phase = Phase::Open;
            self.protocol.admit();
        }
    }

    /// Ends the connection. Only the first reason counts. A connection that is already closing is dropped at
    /// once if it is lost or stuck.
    pub fn end(&mut self, close_reason: CloseReason, cx: &mut Context) {
        match (self.phase, &close_reason) {
            (Phase::Opening | Phase::Open, _) => {
                self.phase = Phase::Ended;
                cx.listeners[self.listener].connections -= 1;
                cx.ended.push((self.id, close_reason));
            }
            (Phase::Ended, _) => cx.ended.extend(self.awaited_close.take().map(|first| (self.id, *first))),
            (Phase::Closing | Phase::Draining, CloseReason::Lost(_) | CloseReason::Stuck(_)) => {
                self.mark_dead(cx)
            }
            _ => {}
        }
    }

    /// Disconnects an ended connection from the broker, and starts to close it.
    pub fn begin_close(&mut self, close_reason: CloseReason, core: &mut Core, cx: &mut Context) {
        self.forward_last_commands(core, cx);
        let is_owed = core.hang_up(self.id);
        self.drop_input(cx);
        if is_owed && !matches!(close_reason, CloseReason::Lost(_) | CloseReason::Stuck(_)) {
            return self.awaited_close = Some(Box::new(close_reason));
        }
        let (peer_address, url) = (self.peer_address, cx.listeners[self.listener].url.clone());
        match &close_reason {
            #[cfg(feature = "network")]
            reason if let Some(link) = cx.listeners[self.listener].link => {
                core.note_link_down(link, &reason.to_string())
            }
            CloseReason::Finished => log::debug!("{peer_address} has left {url}"),
            CloseReason::Lost(error) => log::debug!("lost {peer_address} on {url}: {error}"),
            CloseReason::Fault(cause)
            | CloseReason::Silent(cause)
            | CloseReason::Dismissed(cause)
            | CloseReason::Stuck(cause) => {
                cx.log_failure(format_args!("closed {peer_address} on {url}: {cause}"));
            }
        }
        let dismissal = match &close_reason {
            CloseReason::Lost(_) | CloseReason::Stuck(_) => return self.mark_dead(cx),
            CloseReason::Fault(cause) => Some((Dismissal::Fault, cause.as_str())),
            CloseReason::Silent(cause) => Some((Dismissal::Silence, cause.as_str())),
            CloseReason::Dismissed(cause) => Some((Dismissal::Broker, cause.as_str())),
            CloseReason::Finished => {
                core.broker.is_none().then_some((Dismissal::Shutdown, "the broker is stopping"))
            }
        };
        dismissal
            .into_iter()
            .for_each(|(why, reason)| self.protocol.dismiss(why, reason, &mut self.transport));
        self.transport.queue_close();
        self.phase = Phase::Closing;
        self.timeouts.phase_start = cx.clock.active_time();
        self.note_replies(cx);
        self.mark_dirty(cx);
        self.arm_timer(cx);
    }

    fn mark_dead(&mut self, cx: &mut Context) {
        self.phase = Phase::Dead;
        cx.timers
            .cancel(std::mem::replace(&mut self.timeouts.timer, NEVER), Timer::Connection(self.id.index));
        self.drop_output(cx);
        cx.dead.push(self.id);
    }
}

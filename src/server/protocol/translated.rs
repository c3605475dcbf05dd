//! A session of any protocol but OpenWire, between its connection and the broker.

use super::{Heartbeat, SessionIo, Stop};
use crate::broker::Broker;
use crate::command::{Command, ConnectionError, ExceptionResponse, Failure, FailureKind, Millis};
use crate::server::clock::{NEVER, ticks};
use crate::server::transport::{CloseReason, Transport};
use crate::session::{Fatal, HeartBeats, Session, Stall};

pub struct Translated {
    pub(super) session: Box<dyn Session>,
    /// The broker is told of the peer at the first bytes of its protocol, so it never sees one that fails in TLS or
    /// WebSocket.
    is_connected: bool,
    is_logged_in: bool,
    reported_beats: HeartBeats,
}

impl Translated {
    pub fn new(session: impl Session + 'static) -> Self {
        Self {
            session: Box::new(session),
            is_connected: false,
            is_logged_in: false,
            reported_beats: HeartBeats::default(),
        }
    }

    pub(super) fn consume(
        &mut self,
        input: &[u8],
        io: &mut SessionIo<'_>,
        broker: &mut Broker,
        now: Millis,
    ) -> Result<(usize, Stop), CloseReason> {
        if !self.is_connected && !input.is_empty() {
            self.is_connected = true;
            broker.connect(io.peer, io.listener.peer_info(io.peer_address, io.transport));
            broker.note_protocol(io.peer, self.session.name());
        }
        let mut used = 0;
        loop {
            if !self.session.has_commands() && used == input.len() {
                return Ok((used, Stop::Incomplete(None)));
            }
            if !broker.accepts_input(io.peer) {
                return Ok((used, Stop::Refused));
            }
            match self.session.poll_command() {
                Some(login @ Command::ConnectionInfo(_)) => {
                    io.forward(login, broker);
                    return Ok((used, Stop::Login));
                }
                Some(command) => io.forward(command, broker),
                None => {
                    let fed = io.transport.put_frame(|out| self.session.feed(&input[used..], now, out));
                    match (fed.map_err(dismissed)?, self.session.stall()) {
                        (0, Stall::Frame(len)) => return Ok((used, Stop::Incomplete(len))),
                        (0, Stall::Answer) => return Ok((used, Stop::Refused)),
                        (len, _) => used += len,
                    }
                }
            }
        }
    }

    pub(super) fn send(&mut self, command: Command, transport: &mut Transport) -> Result<(), CloseReason> {
        self.is_logged_in |= matches!(command, Command::Response(_));
        let is_denial = self.is_denial(&command);
        let sent = transport.put_frame(|out| self.session.send(command, out));
        sent.map_err(|fatal| if is_denial { CloseReason::Finished } else { dismissed(fatal) })
    }

    /// Returns true for a refused login or a missing right, which the broker has logged already.
    fn is_denial(&self, command: &Command) -> bool {
        match command {
            Command::ExceptionResponse(ExceptionResponse { exception: Some(exception), .. })
            | Command::ConnectionError(ConnectionError { exception: Some(exception), .. }) => {
                !self.is_logged_in || Failure::from_throwable(exception).kind == FailureKind::Security
            }
            _ => false,
        }
    }

    pub(super) fn take_heartbeat(&mut self) -> Option<Heartbeat> {
        let beats = self.session.heart_beats();
        if std::mem::replace(&mut self.reported_beats, beats) == beats {
            return None;
        }
        Some(Heartbeat {
            write_every: beats.write_every.map_or(NEVER, |period| ticks(period).max(1)),
            silence_max: beats.silence_max.map_or(NEVER, ticks),
            initial_delay: 0,
        })
    }
}

fn dismissed(Fatal(reason): Fatal) -> CloseReason {
    CloseReason::Dismissed(reason)
}

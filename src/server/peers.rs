//! The table of peers, which is also the broker's output sink.

use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};

use mio::{Registry, Token};
use slab::Slab;

use super::Core;
use super::connection::Connection;
use super::context::Context;
use super::local::Local;
use super::transport::CloseReason;
use crate::broker::{Closing, Flow, OutputSink, PeerId};
use crate::command::{Command, Delivery, Message};

/// The low bits of a token hold a slot's index. The high bits hold the slot's generation, or the number of a
/// listener.
const INDEX_BITS: u32 = 24;
const NO_INDEX: usize = (1 << INDEX_BITS) - 1;
pub const PEERS_MAX: usize = NO_INDEX - 2;
/// The token of a source whose event only ends the wait, such as a signal.
pub const INTERRUPT: Token = Token(usize::MAX);

/// The token of the store, whose event also only ends the wait: each turn asks it which syncs have ended.
pub const STORE: Token = Token(usize::MAX - 1);
/// The token of the authenticator's verdicts, which each turn takes too.
pub const VERDICTS: Token = Token(usize::MAX - 2);
/// The counter is shared by all servers in the process, so that none mistakes another's handle for its own.
static GENERATION: AtomicU32 = AtomicU32::new(1);

pub fn peer_token(peer: PeerId) -> Token {
    Token((peer.generation as usize) << INDEX_BITS | peer.index as usize)
}

pub fn listener_token(number: usize) -> Token {
    Token(number << INDEX_BITS | NO_INDEX)
}

#[expect(clippy::large_enum_variant, reason = "nearly all peers are remote, and a box would slow them")]
pub enum Peer {
    Remote(Connection),
    Local(Local),
}

pub struct Peers {
    slots: Slab<Peer>,
    pub cx: Context,
    /// A spare list that is swapped with the list of dirty connections, so that neither is allocated again.
    writing: Vec<PeerId>,
}

impl Peers {
    pub fn new(cx: Context) -> Self {
        Self { slots: Slab::new(), cx, writing: Vec::new() }
    }

    pub fn has_connections(&self) -> bool {
        self.cx.listeners.iter().any(|listener| listener.connections > 0)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Returns the id for the peer that is inserted next.
    pub fn next_id(&self) -> PeerId {
        PeerId {
            index: self.slots.vacant_key() as u32,
            generation: GENERATION.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn insert(&mut self, peer: Peer) {
        self.slots.insert(peer);
    }

    #[inline]
    fn get(&mut self, id: PeerId) -> Option<(&mut Peer, &mut Context)> {
        let peer = self.slots.get_mut(id.index as usize)?;
        let (Peer::Remote(Connection { id: held, .. }) | Peer::Local(Local { id: held, .. })) = peer;
        (*held == id).then_some((peer, &mut self.cx))
    }

    #[inline]
    pub fn connection(&mut self, id: PeerId) -> Option<(&mut Connection, &mut Context)> {
        if let (Peer::Remote(connection), cx) = self.get(id)? { Some((connection, cx)) } else { None }
    }

    #[inline]
    pub fn local(&mut self, id: PeerId) -> Option<&mut Local> {
        if let (Peer::Local(local), _) = self.get(id)? { Some(local) } else { None }
    }

    pub fn peek_local(&self, id: PeerId) -> Option<&Local> {
        match self.slots.get(id.index as usize)? {
            Peer::Local(local) if local.id == id => Some(local),
            _ => None,
        }
    }

    pub fn remove_local(&mut self, id: PeerId) {
        if self.local(id).is_some() {
            self.slots.remove(id.index as usize);
        }
    }

    /// Closes the peers without a socket, whose broker has gone. Those that the host watches are reported once more.
    #[cfg(feature = "postgres")]
    pub fn close_locals(&mut self) {
        for (_, peer) in &mut self.slots {
            if let Peer::Local(local) = peer {
                local.list(&mut self.cx.readable);
                local.close();
            }
        }
    }

    /// Has a local peer listed under `token` whenever it gets output.
    pub fn watch(&mut self, id: PeerId, token: usize) {
        self.local(id).into_iter().for_each(|local| local.token = Some(token));
        self.note_readable(id);
    }

    pub fn note_readable(&mut self, id: PeerId) {
        if let Some((Peer::Local(local), cx)) = self.get(id) {
            local.list(&mut cx.readable);
        }
    }

    /// Returns the token of the next watched peer that has got output.
    pub fn next_readable(&mut self) -> Option<usize> {
        while let Some(id) = self.cx.readable.pop_front() {
            if let Some(local) = self.local(id) {
                local.is_listed = false;
                return local.token;
            }
        }
        None
    }

    #[inline]
    pub fn note(&mut self, event: &mio::event::Event) {
        let Token(token) = event.token();
        match self.slots.get_mut(token & NO_INDEX) {
            Some(Peer::Remote(connection)) if peer_token(connection.id) == event.token() => {
                connection.note(event, &mut self.cx);
            }
            None if token & NO_INDEX == NO_INDEX => {
                self.cx
                    .listeners
                    .get_mut(token >> INDEX_BITS)
                    .into_iter()
                    .for_each(|listener| listener.is_ready = true);
            }
            _ => {}
        }
    }

    /// Reads from the peer at the front of the queue.
    #[inline]
    pub fn read_next(&mut self, core: &mut Core, scratch: &mut [u8]) {
        match self.cx.scheduled.pop_front().and_then(|id| self.get(id)) {
            Some((Peer::Remote(connection), cx)) => connection.read(core, cx, scratch),
            Some((Peer::Local(local), _)) => core.broker.iter_mut().for_each(|broker| local.catch_up(broker)),
            None => {}
        }
    }

    /// Resumes the connection that has waited longest for the input budget, if the budget allows.
    pub fn serve_waiting(&mut self) {
        let held_by = |id: PeerId| match self.slots.get(id.index as usize)? {
            Peer::Remote(connection) if connection.id == id => connection.held_while_waiting(),
            _ => None,
        };
        if let Some((connection, cx)) = self.cx.input.next_served(held_by).and_then(|id| self.connection(id))
        {
            connection.serve(cx);
        }
    }

    /// Resumes the connections for whose large messages there is room.
    pub fn serve_large(&mut self, core: &mut Core) {
        for id in self.cx.large.serve() {
            if let Some((connection, _)) = self.connection(id) {
                connection.wake_for_large(core);
            }
        }
    }

    #[inline]
    pub fn write_dirty(&mut self, core: &mut Core) {
        let mut writing = mem::replace(&mut self.cx.dirty, mem::take(&mut self.writing));
        self.cx.writes += writing.len();
        for id in writing.drain(..) {
            if let Some((connection, cx)) = self.connection(id) {
                connection.write(core, cx);
            }
        }
        self.writing = writing;
    }

    /// Disconnects the connections that ended in this turn from the broker, and drops those that are dead.
    pub fn reap(&mut self, core: &mut Core, registry: &Registry) {
        if !self.cx.ended.is_empty() {
            for (id, close_reason) in mem::take(&mut self.cx.ended) {
                if let Some((connection, cx)) = self.connection(id) {
                    connection.begin_close(close_reason, core, cx);
                }
            }
            self.write_dirty(core);
        }
        while let Some(id) = self.cx.dead.pop() {
            if let Some(Peer::Remote(mut connection)) = self.slots.try_remove(id.index as usize) {
                // Closing the socket would deregister it too, but not if a child process of the host shares
                // the descriptor.
                let _ = registry.deregister(&mut connection.transport.socket.stream);
            }
        }
    }

    pub fn fire_timer(&mut self, index: u32) {
        if let Some(Peer::Remote(connection)) = self.slots.get_mut(index as usize) {
            connection.fire_timer(&mut self.cx);
        }
    }

    /// Visits every connection. That takes linear time, so it is only for a stop or a shortage of memory.
    pub fn for_each_connection(&mut self, mut visit: impl FnMut(&mut Connection, &mut Context)) {
        for (_, peer) in &mut self.slots {
            if let Peer::Remote(connection) = peer {
                visit(connection, &mut self.cx);
            }
        }
    }

    /// Closes every socket at once.
    pub fn clear(&mut self) {
        self.slots.clear();
        self.cx.listeners.clear();
    }
}

impl OutputSink for Peers {
    #[inline]
    fn send(&mut self, to: PeerId, command: Command) {
        match self.get(to) {
            Some((Peer::Remote(connection), cx)) => connection.send(command, cx),
            Some((Peer::Local(local), cx)) => {
                local.list(&mut cx.readable);
                local.send(command);
            }
            None => {}
        }
    }

    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        self.deliver_all(to, std::iter::once(delivery))
    }

    #[inline]
    fn deliver_all<'a>(&mut self, to: PeerId, mut deliveries: impl Iterator<Item = Delivery<'a>>) -> Flow {
        let is_congested = match self.get(to) {
            Some((Peer::Remote(connection), cx)) if connection.takes_deliveries() => {
                connection.deliver(deliveries, cx)
            }
            Some((Peer::Local(local), cx)) => {
                local.list(&mut cx.readable);
                deliveries.any(|delivery| local.deliver(delivery) == Flow::Congested)
            }
            _ => deliveries.next().is_some(),
        };
        if is_congested { Flow::Congested } else { Flow::Open }
    }

    #[cfg(feature = "network")]
    fn forward(&mut self, to: PeerId, message: &Message) -> Result<Flow, usize> {
        let is_congested = match self.connection(to) {
            Some((connection, cx)) if connection.takes_deliveries() => connection.forward(message, cx)?,
            _ => true,
        };
        Ok(if is_congested { Flow::Congested } else { Flow::Open })
    }

    fn admits_large(&mut self, to: PeerId, message: &Message, is_ahead: bool) -> bool {
        self.connection(to).is_none_or(|(connection, cx)| connection.admits_large(message, is_ahead, cx))
    }

    fn admit(&mut self, peer: PeerId) {
        if let Some((connection, _)) = self.connection(peer) {
            connection.admit();
        }
    }

    fn resume(&mut self, peer: PeerId) {
        match self.get(peer) {
            Some((Peer::Remote(connection), cx)) => connection.schedule(cx),
            Some((Peer::Local(_), cx)) => cx.scheduled.push_back(peer),
            None => {}
        }
    }

    fn close(&mut self, peer: PeerId, why: Closing) {
        match (self.get(peer), why) {
            (Some((Peer::Remote(connection), cx)), Closing::Finished) => {
                connection.end(CloseReason::Finished, cx)
            }
            (Some((Peer::Remote(connection), cx)), Closing::Dismissed(cause)) => {
                connection.end(CloseReason::Dismissed(cause), cx);
            }
            (Some((Peer::Local(local), cx)), _) => {
                local.list(&mut cx.readable);
                local.close();
            }
            (None, _) => {}
        }
    }
}

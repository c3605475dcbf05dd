//! The admin port: health, metrics, the JSON API, the routes of ActiveMQ's tools and the console, over HTTP/1.1.
//!
//! Nothing here touches a socket or a clock. A request becomes a [`job::Job`], and each turn of the loop
//! advances one connection's job by one slice, so no request makes a turn long, however much it covers.

mod api;
mod backup;
mod browse;
mod compose;
mod console;
mod context;
mod destination;
mod fields;
mod group;
mod guard;
mod job;
mod jobs;
mod jolokia;
mod listing;
mod messaging;
mod metrics;
mod operation;
mod page;
mod preview;
mod request;
mod response;
mod route;
mod rows;
mod selection;
mod session;
#[cfg(test)]
mod tests;
mod trace;
mod turns;
mod xml;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use self::context::Context;
#[cfg(feature = "cli")]
pub use self::context::{ReloadAnswer, Reloaded};
#[cfg(feature = "postgres")]
pub use self::group::Group;
use self::guard::Guard;
#[cfg(any(test, fuzzing))]
pub use self::request::Request;
pub use self::session::Output;
use self::session::{Need, Session};
use crate::broker::{Broker, PeerId};
use crate::command::Millis;
use crate::config::Settings;
use crate::store::Mark;

/// Past this many connections the longest idle one is closed, so that a health check always gets in.
const CONNECTIONS_KEPT: usize = Admin::CONNECTIONS_MAX - 32;

pub struct Admin {
    pub context: Context,
    sessions: HashMap<PeerId, Session>,
    /// The sessions that can make progress, each listed once.
    ready: VecDeque<PeerId>,
    /// The sessions whose confirmations wait for the disk, the oldest first.
    confirming: VecDeque<(Mark, PeerId)>,
    /// A lower bound on the timers of all sessions.
    timer: Option<Millis>,
    output: VecDeque<(PeerId, Output)>,
    now: Millis,
}

impl Admin {
    pub const CONNECTIONS_MAX: usize = 256;

    /// `bound` is the listener's own address.
    pub fn new(settings: &Settings, bound: SocketAddr, now: Millis) -> Self {
        let guard = Guard::new(settings, bound.ip().to_canonical().is_loopback());
        Self {
            context: Context { guard, group: None, turns: Default::default(), reloads: None },
            sessions: HashMap::new(),
            ready: VecDeque::new(),
            confirming: VecDeque::new(),
            timer: None,
            output: VecDeque::new(),
            now,
        }
    }

    pub fn reload(&mut self, settings: &Settings) {
        self.context.guard.set_access(settings.access.clone());
    }

    #[cfg(feature = "postgres")]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Closes all connections, because their work belongs to a broker that has gone.
    #[cfg(feature = "postgres")]
    pub fn forget_broker(&mut self) {
        self.output.extend(self.sessions.drain().map(|(peer, _)| (peer, Output::Abort)));
        self.confirming.clear();
    }

    pub fn open(&mut self, peer: PeerId, peer_address: SocketAddr, now: Millis) {
        self.now = now;
        if self.sessions.len() >= CONNECTIONS_KEPT {
            let idle =
                self.sessions.iter().filter_map(|(peer, session)| Some((session.waits_since()?, *peer)));
            if let Some((_, peer)) = idle.min() {
                self.forget(peer, Output::Abort);
            }
        }
        self.sessions.insert(peer, Session::new(peer, peer_address, now));
        self.wake(peer, |_| {});
    }

    /// If this returns false, the caller must not read from the peer until [`Output::Resume`].
    pub fn wants_input(&self, peer: PeerId) -> bool {
        self.sessions.get(&peer).is_some_and(Session::wants_input)
    }

    pub fn receive(&mut self, peer: PeerId, bytes: &[u8]) {
        self.wake(peer, |session| session.receive(bytes));
    }

    /// Reports that the peer will send no more. Its pending requests are still answered.
    pub fn end_of_input(&mut self, peer: PeerId) {
        self.wake(peer, Session::end_of_input);
    }

    /// Reports that all of the peer's output is written. The next part of a long response waits for this.
    pub fn drained(&mut self, peer: PeerId) {
        self.wake(peer, Session::drained);
    }

    /// Reports that the peer is gone. A change that it has begun is still completed.
    pub fn disconnect(&mut self, peer: PeerId) {
        if self.sessions.get_mut(&peer).is_some_and(|session| !session.outlives_peer()) {
            self.sessions.remove(&peer);
        }
    }

    /// Does one slice of work. On a standby or during recovery, `broker` is an `Err` with the reason why
    /// there is none.
    pub fn turn(&mut self, now: Millis, broker: Result<&mut Broker, &str>) {
        self.now = now;
        if self.timer.is_some_and(|timer| timer <= now) {
            self.fire_timers();
        }
        while let Some((_, peer)) =
            self.confirming.pop_front_if(|(mark, _)| broker.as_ref().is_ok_and(|it| it.is_durable(*mark)))
        {
            self.wake(peer, |_| {});
        }
        let Some(peer) = self.ready.pop_front() else { return };
        let Some(session) = self.sessions.get_mut(&peer) else { return };
        let was_full = !session.wants_input();
        let need = session.advance(now, &mut self.context, broker, &mut self.output);
        if was_full && session.wants_input() {
            self.output.push_back((peer, Output::Resume));
        }
        session.is_ready = need == Need::Turn;
        match need {
            Need::Turn => self.ready.push_back(peer),
            Need::Event { until } => {
                session.timer = until;
                self.timer = Some(self.timer.map_or(until, |timer| timer.min(until)));
            }
            Need::Sync(mark) => {
                session.timer = Millis::MAX;
                if let Err(at) = self.confirming.binary_search(&(mark, peer)) {
                    self.confirming.insert(at, (mark, peer));
                }
            }
            Need::Close => self.forget(peer, Output::Close),
            Need::Abort => self.forget(peer, Output::Abort),
        }
    }

    pub fn poll_output(&mut self) -> Option<(PeerId, Output)> {
        self.output.pop_front()
    }

    pub fn next_deadline(&self, broker: Option<&Broker>) -> Option<Millis> {
        let is_confirmed =
            self.confirming.front().zip(broker).is_some_and(|((mark, _), it)| it.is_durable(*mark));
        if self.ready.is_empty() && self.output.is_empty() && !is_confirmed {
            self.timer
        } else {
            Some(self.now)
        }
    }

    fn wake(&mut self, peer: PeerId, event: impl FnOnce(&mut Session)) {
        let Some(session) = self.sessions.get_mut(&peer) else { return };
        event(session);
        if !std::mem::replace(&mut session.is_ready, true) {
            self.ready.push_back(peer);
        }
    }

    fn fire_timers(&mut self) {
        for (peer, session) in &mut self.sessions {
            if !session.is_ready && session.timer <= self.now {
                session.is_ready = true;
                self.ready.push_back(*peer);
            }
        }
        self.timer =
            self.sessions.values().filter(|session| !session.is_ready).map(|session| session.timer).min();
    }

    fn forget(&mut self, peer: PeerId, output: Output) {
        self.sessions.remove(&peer);
        self.output.push_back((peer, output));
    }
}

//! Decides which of a queue's messages a bridge takes.
//!
//! A message that has come from the peer, or has used up its TTL, is *replayed* only if no nearer consumer wants it. So
//! each replay brings it closer to a consumer, and it cannot circle.

use std::sync::Arc;

use super::bindings::{Bindings, Cursor};
use super::state::Backlog;
use crate::broker::table::BacklogKey;
use crate::broker::tasks::{Task, Tasks};
use crate::command::{Message, Millis};

#[cfg_attr(not(feature = "network"), expect(dead_code, reason = "only bridges have routes"))]
pub enum Passage {
    Open,
    AsReplay,
    Closed,
}

pub struct Route {
    /// The hops to the consumer.
    pub distance: usize,
    /// How long a consumer that has left may take to come back.
    pub replay_delay: Millis,
    pub passage: Box<dyn Fn(&Message) -> Passage + Send + Sync>,
}

#[derive(Default)]
pub struct Replay {
    /// When a consumer last left.
    left_at: Millis,
    /// The shortest delay of the routes that have passed over a message.
    delay: Option<Millis>,
    /// Whether one of those messages waits only for that delay.
    is_waiting: bool,
    planned: Option<Millis>,
}

impl Cursor {
    fn distance(&self) -> usize {
        self.route.as_ref().map_or(0, |route| route.distance)
    }
}

impl Bindings {
    /// Whether a route takes a message now. If not, the route's cursor is moved back once that may have changed.
    pub(super) fn lets_pass(&mut self, route: &Arc<Route>, offer: (&Message, i32), now: Millis) -> bool {
        match (route.passage)(offer.0) {
            Passage::Open => return true,
            Passage::Closed => return false,
            Passage::AsReplay => {}
        }
        let is_wanted_nearer = self.cursors.iter().any(|(_, other)| {
            other.has_consumers()
                && other.distance() < route.distance
                && other.selector.as_ref().is_none_or(|(_, selector)| selector.matches(offer.0, offer.1))
        });
        let replay = self.replay.get_or_insert_default();
        if !is_wanted_nearer && !(replay.left_at..replay.left_at + route.replay_delay).contains(&now) {
            return true;
        }
        replay.is_waiting |= !is_wanted_nearer;
        replay.delay = Some(replay.delay.map_or(route.replay_delay, |delay| delay.min(route.replay_delay)));
        false
    }
}

impl Backlog {
    pub fn note_departure(&mut self, key: BacklogKey, now: Millis, tasks: &mut Tasks) {
        if let Some(replay) = &mut self.bindings.replay {
            (replay.left_at, replay.is_waiting) = (now, true);
            self.plan_replay(key, tasks);
        }
    }

    #[inline]
    pub(super) fn plan_replay(&mut self, key: BacklogKey, tasks: &mut Tasks) {
        if let Some(Replay { left_at, delay: Some(delay), is_waiting: true, planned }) =
            self.bindings.replay.as_deref_mut()
        {
            tasks.plan_once(planned, *left_at + *delay, Task::Replay(key));
        }
    }

    /// Makes the routes search again, unless a local consumer takes every message.
    pub fn begin_replay(&mut self) {
        let bindings = &mut self.bindings;
        let Some(replay) = &mut bindings.replay else { return };
        (replay.planned, replay.is_waiting) = (None, false);
        if bindings.cursors.iter().any(|(_, cursor)| cursor.has_consumers() && cursor.takes_any()) {
            return;
        }
        replay.delay = None;
        bindings.disband_convoy();
        let routes = bindings.cursors.iter_mut().filter(|(_, cursor)| cursor.route.is_some());
        routes.for_each(|(_, cursor)| cursor.restart());
    }
}

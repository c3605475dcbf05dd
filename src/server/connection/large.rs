//! A connection's large deliveries, which wait for room in the budget of all connections.

use super::{Connection, Phase};
use crate::command::Message;
use crate::server::Core;
use crate::server::context::Context;

impl Connection {
    /// Returns true if a large message may be delivered now. Otherwise the connection waits until it is woken.
    pub fn admits_large(&mut self, message: &Message, is_ahead: bool, cx: &mut Context) -> bool {
        self.phase > Phase::Open
            || cx.large.admits(self.id, self.claim.get_or_insert_default(), message, is_ahead)
    }

    /// Counts the last `len` bytes of the output, which deliver `message`.
    #[cold]
    pub(super) fn hold_large(&mut self, message: &Message, len: usize, cx: &mut Context) {
        let end = message.content.as_ref().map(|content| content.as_ptr_range().end);
        // The properties may follow the body.
        let mut last_bodies = self.transport.output.bodies.iter().rev().take(2).map(|(_, body)| &body[..]);
        let shared = last_bodies.find(|body| Some(body.as_ptr_range().end) == end && body.len() <= len);
        cx.large.hold(self.claim.get_or_insert_default(), len, shared, cx.clock.active_time());
    }

    #[inline]
    pub(super) fn release_large(&mut self, cx: &mut Context) {
        if let Some(claim) = &mut self.claim {
            cx.large.release(claim, cx.clock.active_time());
        }
    }

    /// Resumes the deliveries to a connection for which there is room.
    pub fn wake_for_large(&mut self, core: &mut Core) {
        self.claim.iter_mut().for_each(|claim| claim.note_woken());
        if !self.is_congested {
            core.decongest(self.id);
        }
    }

    /// Has the broker ask again if the peer's commands have left a waiting consumer with nothing to work on.
    #[inline]
    pub(super) fn reconsider_large(&mut self, core: &mut Core, cx: &mut Context) {
        if let Some(claim) = &mut self.claim
            && claim.waits_to_be_sent_ahead()
            && !self.is_congested
            && core.broker.as_ref().is_some_and(|broker| broker.has_starved_consumer(self.id))
        {
            cx.large.stop_waiting(claim);
            core.decongest(self.id);
        }
    }
}

//! The calls by which the rules report events. While no trace runs, each costs one test.

use super::event::{Event, Loss};
use super::tracer::Tracer;
use crate::broker::{Broker, PeerId};
use crate::command::Message;

impl Broker {
    pub fn tracer(&mut self) -> &mut Tracer {
        &mut self.tracer
    }

    #[inline(always)]
    pub(in crate::broker) fn is_tracing(&self) -> bool {
        self.tracer.is_on()
    }

    #[inline(always)]
    pub(in crate::broker) fn trace(&mut self, message: &Message, event: Event<'_>) {
        if self.tracer.is_on() {
            self.tracer.record(message, event, None, (self.now, &self.clients, &self.settings.access));
        }
    }

    /// The message may be left unread while no trace runs. `peer` is the client that the loss concerns.
    pub(in crate::broker) fn note_loss(
        &mut self,
        message: Option<&Message>,
        loss: Loss,
        peer: Option<PeerId>,
    ) {
        if !message.and_then(|it| it.destination.as_ref()).is_some_and(|to| to.is_advisory()) {
            self.tracer.losses[loss as usize] += 1;
        }
        message.into_iter().for_each(|message| self.trace(message, Event::Dropped(loss, peer)));
    }
}

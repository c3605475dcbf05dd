//! A sink that shows deliveries to the traces, and keeps those for the admin port's visitors.

use std::collections::BTreeMap;

use crate::broker::client::Clients;
use crate::broker::peer::{Closing, Flow, OutputSink, PeerId};
use crate::broker::table::BacklogKey;
use crate::broker::trace::{Event, Tracer};
use crate::command::{Command, Delivery, Message, Millis};
use crate::config::Access;

/// The visitors that wait for a message, each with that message once it has come.
pub type Inboxes = BTreeMap<PeerId, Option<Box<Message>>>;

pub struct Tap<'a, O> {
    pub out: &'a mut O,
    pub tracer: &'a mut Tracer,
    pub inboxes: &'a mut Inboxes,
    /// The backlog that is dispatched, if its messages are acknowledged one by one.
    pub awaits_ack: Option<BacklogKey>,
    pub scene: (Millis, &'a Clients, &'a Access),
}

impl<O: OutputSink> Tap<'_, O> {
    #[inline(always)]
    fn is_idle(&self) -> bool {
        !self.tracer.is_on() && self.inboxes.is_empty()
    }

    #[inline(never)]
    fn deliver_tapped(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        self.tracer.record(delivery.message, Event::Dispatched(to), self.awaits_ack, self.scene);
        let Some(inbox) = self.inboxes.get_mut(&to) else { return self.out.deliver(to, delivery) };
        *inbox = Some(Box::new(delivery.to_message()));
        Flow::Open
    }
}

impl<O: OutputSink> OutputSink for Tap<'_, O> {
    #[inline]
    fn deliver(&mut self, to: PeerId, delivery: Delivery<'_>) -> Flow {
        if self.is_idle() { self.out.deliver(to, delivery) } else { self.deliver_tapped(to, delivery) }
    }

    #[inline]
    fn deliver_all<'a>(&mut self, to: PeerId, mut deliveries: impl Iterator<Item = Delivery<'a>>) -> Flow {
        if self.is_idle() {
            return self.out.deliver_all(to, deliveries);
        }
        let is_congested = deliveries.any(|delivery| self.deliver_tapped(to, delivery) == Flow::Congested);
        if is_congested { Flow::Congested } else { Flow::Open }
    }

    fn send(&mut self, to: PeerId, command: Command) {
        self.out.send(to, command);
    }

    fn admits_large(&mut self, to: PeerId, message: &Message, is_ahead: bool) -> bool {
        self.inboxes.contains_key(&to) || self.out.admits_large(to, message, is_ahead)
    }

    fn admit(&mut self, peer: PeerId) {
        self.out.admit(peer);
    }

    fn resume(&mut self, peer: PeerId) {
        self.out.resume(peer);
    }

    fn close(&mut self, peer: PeerId, why: Closing) {
        self.out.close(peer, why);
    }
}

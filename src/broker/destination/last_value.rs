//! `ActiveMQ.Retain`: a topic remembers the last message that is marked so, for retroactive subscribers.
//! As in ActiveMQ, it does not outlive a restart.

use crate::broker::Broker;
use crate::broker::table::{BacklogKey, PlaceKey};
use crate::command::primitive::Primitive;
use crate::command::{BodyKind, Destination, Message};

const RETAIN: &str = "ActiveMQ.Retain";
const RETAINED: &str = "ActiveMQ.Retained";

impl Broker {
    /// A marked message without a body only clears the last one.
    #[inline]
    pub(in crate::broker) fn keep_if_retained(&mut self, key: PlaceKey, message: &Message) {
        if !matches!(
            message.property(RETAIN.as_bytes()),
            Some(Primitive::Bool(true) | Primitive::String(b"true"))
        ) {
            return;
        }
        self.places[key].last_value = None;
        let framing = if message.kind == BodyKind::Text { size_of::<i32>() } else { 0 };
        if message.content.as_ref().is_none_or(|content| content.len() <= framing) {
            return;
        }
        if !self.memory.allows(message.footprint() + self.memory.limit() / 8) {
            return log::debug!("there is no memory to retain a message of {}", self.places[key].destination);
        }
        let mut copy = Box::new(message.clone());
        copy.edit_properties(&[RETAIN], &[(RETAINED, Primitive::Bool(true))]);
        self.places[key].last_value = Some(self.memory.hold(copy));
    }

    pub(in crate::broker) fn replay_last_values(&mut self, key: BacklogKey, topics: &Destination) {
        // A history has the message already.
        if self.places[self.backlogs[key].place].history.is_some() {
            return;
        }
        for topic in self.places.covered_by(topics) {
            if let Some(message) = self.places[topic].last_value.as_deref().cloned() {
                self.tell(key, Box::new(message));
            }
        }
    }
}

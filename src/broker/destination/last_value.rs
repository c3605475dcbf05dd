//! A topic remembers the last message that is marked `ActiveMQ.Retain`, for retroactive subscribers. As in ActiveMQ,
//! that message does not survive a restart.

use crate::broker::Broker;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::primitive::Primitive;
use crate::command::{BodyKind, Destination, Message};

const RETAIN: &str = "ActiveMQ.Retain";
const RETAINED: &str = "ActiveMQ.Retained";

impl Broker {
    /// Replaces the topic's last value if the message is marked. A marked message without a body only clears it.
    #[inline]
    pub(in crate::broker) fn keep_if_retained(&mut self, key: DestinationKey, message: &Message) {
        if !matches!(
            message.property(RETAIN.as_bytes()),
            Some(Primitive::Bool(true) | Primitive::String(b"true"))
        ) {
            return;
        }
        let topic = &mut self.destinations[key];
        topic.last_value = None;
        let framing = if message.kind == BodyKind::Text { size_of::<i32>() } else { 0 };
        if message.content.as_ref().is_none_or(|content| content.len() <= framing) {
            return;
        }
        if !self.memory.allows(message.footprint() + self.memory.limit() / 8) {
            return log::debug!("there is no memory to retain a message of {}", topic.name());
        }
        let mut copy = Box::new(message.clone());
        copy.edit_properties(&[RETAIN], &[(RETAINED, Primitive::Bool(true))]);
        topic.last_value = Some(self.memory.hold(copy));
    }

    pub(in crate::broker) fn replay_last_values(&mut self, key: BacklogKey, topics: &Destination) {
        // A subscription that starts with a history has the message already.
        if self.destinations[self.backlogs[key].destination()].history.is_some() {
            return;
        }
        for topic in self.destinations.covered_by(topics) {
            if let Some(message) = self.destinations[topic].last_value.as_deref().cloned() {
                self.enqueue_for(key, Box::new(message));
            }
        }
    }
}

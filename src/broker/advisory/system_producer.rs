//! The producer that the broker's own messages come from.

use crate::command::{ConnectionId, MessageId, ProducerId, Text};

/// The producer's id is new in each run of the broker.
pub struct SystemProducer {
    id: ProducerId,
    sent: i64,
    /// Advisories give the first listener that a client has used as the broker's URL.
    pub(super) url: Option<Text>,
}

impl SystemProducer {
    pub fn new(connection: &ConnectionId) -> Self {
        Self { id: connection.producer(0, 0), sent: 0, url: None }
    }

    pub fn note_listener(&mut self, url: &Text) {
        self.url.get_or_insert_with(|| url.clone());
    }

    pub fn next_message_id(&mut self) -> MessageId {
        self.sent += 1;
        MessageId::new(&self.id, self.sent)
    }
}

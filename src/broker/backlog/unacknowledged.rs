//! What a consumer keeps of one message that it has been sent.

use super::lane::Slot;
use crate::broker::table::BacklogKey;
use crate::command::{Message, MessageId, MessageKey, Millis};

/// One delivered message. Its body stays with the backlog, or only in the store.
#[derive(Clone, Copy)]
pub struct InFlight {
    pub backlog: BacklogKey,
    pub slot: Slot,
    pub key: MessageKey,
    pub broker_sequence: i64,
    pub arrived_at: Millis,
    pub redeliveries: u32,
    /// The number of this delivery among those of its consumer.
    pub number: u64,
    /// Whether the entry only keeps the place of a message that has left the list.
    pub(super) is_hole: bool,
}

impl InFlight {
    #[inline]
    pub fn new(backlog: BacklogKey, slot: Slot, message: &Message, redeliveries: u32, number: u64) -> Self {
        let key = message.message_id.as_ref().map(MessageId::key).unwrap_or_default();
        let (broker_sequence, arrived_at) = (message.broker_sequence(), message.broker_in_time);
        Self { backlog, slot, key, broker_sequence, arrived_at, redeliveries, number, is_hole: false }
    }
}

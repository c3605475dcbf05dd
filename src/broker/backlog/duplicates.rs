//! Detects resends in a queue whose policy turns the audit off. Such a resend is stored, and is caught only if it is
//! paged in while its original is still in the queue.

use std::collections::{BTreeMap, HashMap};

use super::lane::{LANES_MAX, Slot};
use crate::command::{Message, MessageId, MessageKey};
use crate::store::Seq;

/// The property that marks a dead letter, and says why it is one.
pub const FAILURE_CAUSE: &str = "dlqDeliveryFailureCause";

#[derive(Default)]
pub struct Duplicates {
    /// The live messages that have been paged in.
    by_seq: BTreeMap<Seq, Option<MessageKey>>,
    by_key: HashMap<MessageKey, Seq>,
    /// For each lane, one past the last message that has been checked.
    positions: [Seq; LANES_MAX],
}

impl Duplicates {
    pub fn has_seen(&self, seq: Seq) -> bool {
        self.by_seq.contains_key(&seq)
    }

    pub fn has_passed(&self, lane: usize, seq: Seq) -> bool {
        seq < self.positions[lane]
    }

    /// Records a message, and returns whether it is an original. Dead letters always are, because the dead-letter
    /// queue must take every copy.
    pub fn note(&mut self, slot: Slot, message: &Message) -> bool {
        let position = &mut self.positions[usize::from(slot.lane)];
        *position = (slot.seq + 1).max(*position);
        let is_dead_letter = || message.property(FAILURE_CAUSE.as_bytes()).is_some();
        let key = message.message_id.as_ref().filter(|_| !is_dead_letter()).map(MessageId::key);
        let is_original = key.is_none_or(|key| *self.by_key.entry(key).or_insert(slot.seq) == slot.seq);
        if is_original {
            self.by_seq.insert(slot.seq, key);
        }
        is_original
    }

    pub fn forget(&mut self, seq: Seq) {
        if let Some(Some(key)) = self.by_seq.remove(&seq) {
            self.by_key.remove(&key);
        }
    }
}

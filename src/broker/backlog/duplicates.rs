//! Detects resends in a queue whose policy turns the audit off. Such a resend is stored, and is caught only if it is
//! paged in while its original is still in the queue.

use std::collections::{BTreeMap, HashMap};

use super::lane::{LANES_MAX, Slot};
use crate::broker::memory::{Charge, Memory};
use crate::command::{Message, MessageId, MessageKey};
use crate::store::Seq;

/// The property that marks a dead letter, and says why it is one.
pub const FAILURE_CAUSE: &str = "dlqDeliveryFailureCause";

/// The memory of one message in both maps, with their spare capacity.
const BYTES_PER_MESSAGE: usize = 160;
/// A larger hash map would take too long to grow.
const MESSAGES_MAX: usize = 100_000;

#[derive(Default)]
pub struct Duplicates {
    /// The live messages that have been paged in, as far as there was memory for them.
    by_seq: BTreeMap<Seq, Option<MessageKey>>,
    by_key: HashMap<MessageKey, Seq>,
    /// For each lane, one past the last message that has been checked.
    positions: [Seq; LANES_MAX],
    charge: Option<Charge>,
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
    pub fn note(&mut self, slot: Slot, message: &Message, memory: &Memory) -> bool {
        let position = &mut self.positions[usize::from(slot.lane)];
        *position = (slot.seq + 1).max(*position);
        let is_dead_letter = || message.property(FAILURE_CAUSE.as_bytes()).is_some();
        let key = message.message_id.as_ref().filter(|_| !is_dead_letter()).map(MessageId::key);
        let is_original = key.and_then(|key| self.by_key.get(&key)).is_none_or(|seq| *seq == slot.seq);
        let count = self.by_seq.len() + 1;
        if is_original && count <= MESSAGES_MAX && memory.allows_table(count * BYTES_PER_MESSAGE) {
            self.by_seq.insert(slot.seq, key);
            self.by_key.extend(key.map(|key| (key, slot.seq)));
            self.charge = Some(memory.charge(self.by_seq.len() * BYTES_PER_MESSAGE));
        }
        is_original
    }

    pub fn forget(&mut self, seq: Seq) {
        if let Some(Some(key)) = self.by_seq.remove(&seq) {
            self.by_key.remove(&key);
            if self.by_key.capacity() > 4 * (self.by_key.len() + 4) {
                self.by_key.shrink_to(2 * self.by_key.len());
            }
        }
        self.charge.iter_mut().for_each(|charge| charge.resize(self.by_seq.len() * BYTES_PER_MESSAGE));
    }
}

//! The messages that a consumer has been sent and has not acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use super::lane::Slot;
use crate::broker::memory::shrink_if_sparse;
use crate::broker::table::BacklogKey;
use crate::command::{Message, MessageId, MessageKey, Millis};

/// One delivered message. Its body stays with the backlog, or only in the store.
pub struct InFlight {
    pub backlog: BacklogKey,
    pub slot: Slot,
    pub key: MessageKey,
    pub broker_sequence: i64,
    pub arrived_at: Millis,
    pub redeliveries: u32,
    /// The number of this delivery among those of its consumer.
    pub number: u64,
}

impl InFlight {
    #[inline]
    pub fn new(backlog: BacklogKey, slot: Slot, message: &Message, redeliveries: u32, number: u64) -> Self {
        let key = message.message_id.as_ref().map(MessageId::key).unwrap_or_default();
        let (broker_sequence, arrived_at) = (message.broker_sequence(), message.broker_in_time);
        Self { backlog, slot, key, broker_sequence, arrived_at, redeliveries, number }
    }
}

/// One consumer's messages in flight, in the order of their delivery.
#[derive(Default)]
pub struct InFlightList(VecDeque<InFlight>);

impl InFlightList {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &InFlight> {
        self.0.iter()
    }

    #[inline]
    pub(super) fn push(&mut self, entry: InFlight) {
        self.0.push_back(entry);
    }

    /// Whether the entry at `index` is the message with that id.
    #[inline]
    pub fn is_at(&self, index: usize, id: &MessageId) -> bool {
        self.0.get(index).is_some_and(|entry| entry.key.identifies(id))
    }

    /// Finds a message at or after `from`. Copies of one message share its id, so the broker's sequence id decides
    /// between them if the client has echoed it.
    #[inline]
    pub fn find(&self, id: &MessageId, from: usize) -> Option<usize> {
        let mut same_id = (from..).zip(self.0.range(from..)).filter(|(_, entry)| entry.key.identifies(id));
        let (first, entry) = same_id.next()?;
        if id.broker_sequence_id == 0 || entry.broker_sequence == id.broker_sequence_id {
            return Some(first);
        }
        let exact = same_id.find(|(_, entry)| entry.broker_sequence == id.broker_sequence_id);
        Some(exact.map_or(first, |(index, _)| index))
    }

    /// Removes a range of entries, and hands them to `take`.
    #[inline]
    pub fn remove<T>(
        &mut self,
        range: Range<usize>,
        take: impl FnOnce(std::collections::vec_deque::Drain<'_, InFlight>) -> T,
    ) -> T {
        let taken = take(self.0.drain(range));
        shrink_if_sparse(&mut self.0);
        taken
    }

    /// Puts entries back at their original positions.
    pub(super) fn restore(&mut self, entries: Vec<InFlight>) {
        self.0.extend(entries);
        self.0.make_contiguous().sort_by_key(|entry| entry.number);
    }

    pub fn into_vec(self) -> Vec<InFlight> {
        self.0.into()
    }
}

//! With the audit off, a resend is stored. It is caught if it is paged in while its original is still there.

use std::collections::{BTreeMap, HashMap};

use super::bodies::PAGE_BYTES_MAX;
use super::{Backlog, Dispatching, Reject, Slot};
use crate::broker::OutputSink;
use crate::broker::consume::dead_letter::FAILURE_CAUSE;
use crate::command::{Message, MessageId, MessageKey};
use crate::store::{Seq, StoreError};

#[derive(Default)]
pub struct Duplicates {
    /// The unsettled messages that have been paged in.
    by_seq: BTreeMap<Seq, Option<MessageKey>>,
    by_key: HashMap<MessageKey, Seq>,
    /// For each lane, one past the last that has been looked at.
    positions: [Seq; Backlog::LANES_MAX],
}

impl Duplicates {
    pub fn has_seen(&self, seq: Seq) -> bool {
        self.by_seq.contains_key(&seq)
    }

    /// Whether it is an original. The broker's own copies are, since the dead-letter queue must take them all.
    fn note(&mut self, slot: Slot, message: &Message) -> bool {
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

impl Backlog {
    /// Looks at what is new in the page that starts at `head`. Whether that removed any message.
    pub(super) fn remove_duplicates(
        &mut self,
        lane: usize,
        head: Seq,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<bool, StoreError> {
        let Some(duplicates) = &self.duplicates else { return Ok(false) };
        let page = self.lanes[lane].waiting.iter_from(head).take(self.page_size(context));
        let is_new =
            |seq: &Seq| *seq >= duplicates.positions[lane] || (*seq == head && !duplicates.has_seen(head));
        let seqs: Vec<Seq> = page.take_while(|seq| *seq < self.visible_end()).filter(is_new).collect();
        let (mut rest, mut bytes, rejects) = (&seqs[..], 0, context.rejects.len());
        while !rest.is_empty() && bytes < PAGE_BYTES_MAX {
            for message in self.read(rest, PAGE_BYTES_MAX, context.store)? {
                let slot = Slot { seq: rest[0], size: message.payload_len() as u32, lane: lane as u8 };
                (rest, bytes) = (&rest[1..], bytes + message.payload_len());
                if self.duplicates.as_mut().is_some_and(|duplicates| !duplicates.note(slot, &message)) {
                    self.claim(slot);
                    context.rejects.push((slot, Reject::Duplicate(message)));
                }
            }
        }
        Ok(context.rejects.len() > rejects)
    }
}

//! With the audit off, a resend is stored. It is caught if it is paged in while its original is still there.

use std::collections::{BTreeMap, HashMap};

use super::{Backlog, Dispatching, Reject, Slot};
use crate::broker::Outlet;
use crate::command::MessageKey;
use crate::store::{Seq, StoreError};

#[derive(Default)]
pub struct Repeats {
    /// The unsettled messages that have been paged in.
    by_seq: BTreeMap<Seq, MessageKey>,
    by_key: HashMap<MessageKey, Seq>,
    /// Everything below has been looked at.
    position: Seq,
}

impl Repeats {
    pub fn forget(&mut self, seq: Seq) {
        if let Some(key) = self.by_seq.remove(&seq) {
            self.by_key.remove(&key);
        }
    }
}

impl Backlog {
    /// Looks at one page from `head` on, unless `head` has been looked at. Whether that removed any message.
    pub(super) fn weed_out_repeats(
        &mut self,
        lane: usize,
        head: Seq,
        context: &mut Dispatching<'_, impl Outlet>,
    ) -> Result<bool, StoreError> {
        let Some(repeats) = self.repeats.as_ref().filter(|repeats| !repeats.by_seq.contains_key(&head))
        else {
            return Ok(false);
        };
        let unseen = self.lanes[lane].waiting.iter_from(head).take(self.page_size(context));
        let unseen = unseen.filter(|seq| *seq == head || (*seq >= repeats.position && *seq < self.horizon()));
        let seqs: Vec<Seq> = unseen.collect();
        let messages = self.read(&seqs, 1 << 20, context.store)?;
        let mut found = false;
        for (seq, message) in seqs.into_iter().zip(messages) {
            let (Some(repeats), Some(id)) = (&mut self.repeats, &message.message_id) else { continue };
            repeats.position = repeats.position.max(seq + 1);
            if *repeats.by_key.entry(id.key()).or_insert(seq) == seq {
                repeats.by_seq.insert(seq, id.key());
                continue;
            }
            let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
            self.claim(slot);
            context.rejects.push((slot, Reject::Duplicate(Box::new(message))));
            found = true;
        }
        Ok(found)
    }
}

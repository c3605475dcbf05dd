//! Recognises a resend by the sequence numbers that each producer has used.
//!
//! The record is exact. A send that has dropped out of it counts as new, so the audit can let a duplicate through, but
//! can never drop a new message.

use std::collections::VecDeque;

use crate::broker::commit::StoreHandle;
use crate::command::{Destination, IdMap, Message, MessageId, ProducerId, Text};
use crate::store::{Id, Metadata, SeqSet};

const PRODUCERS_MAX: usize = 65_536;
/// Fewer closed producers are remembered. They have had their receipts, so they hardly ever resend.
const RETIRED_MAX: usize = 1024;
/// A producer leaves gaps when a send is refused or rolled back.
const RUNS_MAX: usize = 16;

struct Record {
    seen: SeqSet,
    /// The destination of all those sends, if it is one and is known. The same id sent elsewhere is no resend.
    destination: Option<Destination>,
    /// The sender, if known. Clients choose their ids, and one user must not use up another's.
    user: Option<Text>,
    metadata: Id,
    is_stored: bool,
    is_unsaved: bool,
    last_used: u64,
}

#[derive(Default)]
pub struct Audit {
    records: IdMap<ProducerId, Record>,
    unsaved: Vec<ProducerId>,
    forgotten: Vec<Id>,
    retired: VecDeque<ProducerId>,
    uses: u64,
}

impl Audit {
    pub fn restore(&mut self, metadata: Id, producer: ProducerId, seen: SeqSet) {
        self.uses += 1;
        self.records.insert(
            producer,
            Record {
                seen,
                destination: None,
                user: None,
                metadata,
                is_stored: true,
                is_unsaved: false,
                last_used: self.uses,
            },
        );
    }

    /// Records a send, and returns whether it is new. A producer's first send makes `fresh_id` the id of its metadata.
    #[inline]
    pub fn admit(&mut self, message: &Message, fresh_id: Id) -> bool {
        let Some(MessageId { producer_id: Some(producer), producer_sequence_id: sequence @ 0.., .. }) =
            &message.message_id
        else {
            return true;
        };
        self.uses += 1;
        let record = match self.records.get_mut(producer) {
            Some(record) => record,
            None => {
                if self.records.len() >= PRODUCERS_MAX {
                    self.forget_least_used();
                }
                let (seen, destination) = (SeqSet::default(), message.destination.clone());
                let record = Record {
                    seen,
                    destination,
                    user: None,
                    metadata: fresh_id,
                    is_stored: false,
                    is_unsaved: false,
                    last_used: 0,
                };
                self.records.entry(producer.clone()).or_insert(record)
            }
        };
        record.last_used = self.uses;
        if message.user_id.is_some()
            && record.user != message.user_id
            && std::mem::replace(&mut record.user, message.user_id.clone()).is_some()
        {
            (record.seen, record.destination) = (SeqSet::default(), message.destination.clone());
        }
        let goes_elsewhere = record.destination.is_some() && record.destination != message.destination;
        match (record.seen.insert(*sequence as u64), goes_elsewhere) {
            (true, false) => {}
            (true, true) => record.destination = None,
            (false, false) => return false,
            (false, true) => {
                (record.seen, record.destination) =
                    (SeqSet::from_iter([*sequence as u64]), message.destination.clone());
            }
        }
        if record.seen.run_count() > RUNS_MAX {
            let oldest = record.seen.runs_from(0).next().unwrap_or_default();
            record.seen.remove_run(oldest);
        }
        if message.persistent && !std::mem::replace(&mut record.is_unsaved, true) {
            self.unsaved.push(producer.clone());
        }
        true
    }

    pub fn retire(&mut self, producer: &ProducerId) {
        if self.records.contains_key(producer) {
            self.retired.push_back(producer.clone());
        }
        if self.retired.len() > RETIRED_MAX
            && let Some(record) = self.retired.pop_front().and_then(|oldest| self.records.remove(&oldest))
        {
            self.forgotten.extend(record.is_stored.then_some(record.metadata));
        }
    }

    #[cold]
    fn forget_least_used(&mut self) {
        let mut uses: Vec<u64> = self.records.values().map(|record| record.last_used).collect();
        let cutoff = *uses.select_nth_unstable(PRODUCERS_MAX / 8).1;
        let forgotten = self.records.extract_if(|_, record| record.last_used < cutoff);
        self.forgotten
            .extend(forgotten.filter(|(_, record)| record.is_stored).map(|(_, record)| record.metadata));
    }

    /// Writes the changed records. They must go into the same commit as the sends that they record.
    pub fn save(&mut self, store: &mut StoreHandle) {
        self.forgotten.drain(..).for_each(|metadata| store.forget(metadata));
        for id in self.unsaved.drain(..) {
            if let Some(record) = self.records.get_mut(&id) {
                (record.is_stored, record.is_unsaved) = (true, false);
                store.define(record.metadata, Metadata::Producer { id, seen: record.seen.clone() });
            }
        }
    }
}

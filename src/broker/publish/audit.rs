//! Recognises a resend by the sequence numbers that each producer has used for each destination.
//!
//! The record is exact. A send that has dropped out of it counts as new, so the audit can let a duplicate through, but
//! can never drop a new message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::audit_id::{destination_hash, fold, unfold};
use crate::broker::commit::StoreHandle;
use crate::broker::memory::shrink_if_sparse;
use crate::command::{Cacheable, Destination, IdMap, Message, MessageId, ProducerId, Text};
use crate::store::{Id, Metadata, Seq, SeqSet};

const RECORDS_MAX: usize = 65_536;
/// Fewer closed producers are remembered. They have had their receipts, so they hardly ever resend.
const RETIRED_MAX: usize = 1024;
/// A producer leaves gaps when a send is refused, is rolled back or goes to another destination. The runs are kept in
/// pages, so that a commit writes only the latest. A page that has yet to be written may grow longer.
const RUNS_PER_PAGE: usize = 16;
const RUNS_PER_UNSAVED_PAGE: usize = 256;
/// These bound the runs in full pages.
const RUNS_PER_RECORD_MAX: usize = 4096;
const RUNS_MAX: usize = 1 << 17;

/// The producer's fingerprint and the destination's hash.
type Key = (u64, u64);

/// The store has each page as one entry of metadata.
struct Page {
    seen: SeqSet,
    metadata: Id,
    is_stored: bool,
    is_unsaved: bool,
}

/// The sends of one producer to one destination.
struct Record {
    producer: ProducerId,
    /// The sender, if known. Clients choose their ids, and one user must not use up another's.
    user: Option<Text>,
    page: Page,
    /// The earlier pages, with the oldest first.
    full_pages: VecDeque<Page>,
    full_runs: usize,
    /// No full page has this number or a higher one.
    full_pages_end: Seq,
    last_used: u64,
}

#[derive(Default)]
pub struct Audit {
    records: IdMap<Key, Record>,
    /// The keys are kept in order too, to find all records of a producer.
    keys: BTreeSet<Key>,
    /// The record of each full page, by the page's metadata and so with the oldest first.
    full_pages: BTreeMap<Id, Key>,
    full_runs: usize,
    /// The destination of the last send, with its hash.
    last_destination: Option<(Destination, u64)>,
    unsaved: Vec<Key>,
    forgotten: Vec<Id>,
    retired: VecDeque<u64>,
    uses: u64,
}

impl Page {
    fn new(metadata: Id) -> Self {
        Self { seen: SeqSet::default(), metadata, is_stored: false, is_unsaved: false }
    }

    /// Returns the runs that a full page counts for.
    fn weight(&self) -> usize {
        self.seen.run_count().max(RUNS_PER_PAGE)
    }

    fn forget(self, forgotten: &mut Vec<Id>) {
        forgotten.extend(self.is_stored.then_some(self.metadata));
    }
}

impl Audit {
    /// Takes a stored page. The pages must come in the order of their metadata.
    pub fn restore(&mut self, metadata: Id, stored_id: ProducerId, seen: SeqSet) {
        // Release 0.1.0 did not store where the messages went, so its records cannot tell a resend from a new send.
        let Some((producer, destination)) = unfold(&stored_id) else { return self.forgotten.push(metadata) };
        let (key, page) =
            ((producer.fingerprint(), destination), Page { seen, is_stored: true, ..Page::new(metadata) });
        self.uses += 1;
        match self.records.contains_key(&key) {
            true => self.turn_page(key, page),
            false => self.add_record(key, &producer, page),
        }
    }

    /// Records a send, and returns whether it is new. A send that starts a page makes `fresh_id` the id of its metadata.
    /// The record survives a restart if the send `is_durable`.
    #[inline]
    pub fn admit(&mut self, message: &Message, fresh_id: Id, is_durable: bool) -> bool {
        let Some(destination) = &message.destination else { return true };
        let scope = self.hash_of(destination);
        self.admit_in(scope, message, fresh_id, is_durable)
    }

    /// Like [`Self::admit`], with any hash in place of that of the message's destination.
    #[inline]
    pub fn admit_in(&mut self, scope: u64, message: &Message, fresh_id: Id, is_durable: bool) -> bool {
        let Some(MessageId { producer_id: Some(producer), producer_sequence_id: sequence @ 0.., .. }) =
            &message.message_id
        else {
            return true;
        };
        let (key, sequence) = ((producer.fingerprint(), scope), *sequence as Seq);
        self.uses += 1;
        let uses = self.uses;
        let mut record = match self.records.get_mut(&key) {
            Some(record) if message.user_id.is_none() || record.user == message.user_id => record,
            _ => self.record_for_user(key, producer, &message.user_id, fresh_id),
        };
        record.last_used = uses;
        if record.page.seen.is_empty() && !record.page.is_stored {
            record.page.metadata = fresh_id;
        }
        if (sequence < record.full_pages_end && record.full_pages.iter().any(|it| it.seen.contains(sequence)))
            || !record.page.seen.insert(sequence)
        {
            return false;
        }
        let runs_max = if record.page.is_unsaved { RUNS_PER_UNSAVED_PAGE } else { RUNS_PER_PAGE };
        if record.page.seen.run_count() > runs_max {
            record.page.seen.remove(sequence);
            self.turn_page(key, Page { seen: SeqSet::from_iter([sequence]), ..Page::new(fresh_id) });
            record = self.records.get_mut(&key).expect("turning a page keeps the record");
        }
        if is_durable && !std::mem::replace(&mut record.page.is_unsaved, true) {
            self.unsaved.push(key);
        }
        true
    }

    /// Whether [`Self::admit`] would find that the send is not new.
    pub fn has_seen(&mut self, message: &Message) -> bool {
        let scope = message.destination.as_ref().map(|to| self.hash_of(to));
        scope.is_some_and(|scope| self.has_seen_in(scope, message))
    }

    pub fn has_seen_in(&self, scope: u64, message: &Message) -> bool {
        let Some(MessageId { producer_id: Some(producer), producer_sequence_id: sequence @ 0.., .. }) =
            &message.message_id
        else {
            return false;
        };
        let key = (producer.fingerprint(), scope);
        let record =
            self.records.get(&key).filter(|it| message.user_id.is_none() || it.user == message.user_id);
        let mut pages = record.into_iter().flat_map(|record| record.full_pages.iter().chain([&record.page]));
        pages.any(|page| page.seen.contains(*sequence as Seq))
    }

    #[inline]
    fn hash_of(&mut self, destination: &Destination) -> u64 {
        match &self.last_destination {
            Some((last, hash)) if last == destination => *hash,
            _ => self.last_destination.insert((destination.clone(), destination_hash(destination))).1,
        }
    }

    /// Returns the record with that key, which starts afresh if it was another user's.
    #[cold]
    fn record_for_user(
        &mut self,
        key: Key,
        producer: &ProducerId,
        user: &Option<Text>,
        fresh_id: Id,
    ) -> &mut Record {
        if self.records.get(&key).is_none_or(|record| record.user.is_some()) {
            self.remove_record(key);
            self.add_record(key, producer, Page::new(fresh_id));
        }
        let record = self.records.get_mut(&key).expect("it was there or has been added");
        record.user.clone_from(user);
        record
    }

    fn add_record(&mut self, key: Key, producer: &ProducerId, page: Page) {
        if self.records.len() >= RECORDS_MAX {
            self.forget_least_used();
        }
        let (producer, full_pages) = (producer.clone(), VecDeque::new());
        self.keys.insert(key);
        self.records.insert(
            key,
            Record {
                producer,
                user: None,
                page,
                full_pages,
                full_runs: 0,
                full_pages_end: 0,
                last_used: self.uses,
            },
        );
    }

    fn remove_record(&mut self, key: Key) {
        let Some(record) = self.records.remove(&key) else { return };
        self.keys.remove(&key);
        self.full_runs -= record.full_runs;
        for page in record.full_pages.into_iter().chain([record.page]) {
            self.full_pages.remove(&page.metadata);
            page.forget(&mut self.forgotten);
        }
    }

    /// Gives a record its next page, and forgets the oldest full pages if there are too many.
    #[cold]
    fn turn_page(&mut self, key: Key, next: Page) {
        let Some(record) = self.records.get_mut(&key) else { return };
        let full = std::mem::replace(&mut record.page, next);
        record.full_pages_end = record.full_pages_end.max(full.seen.last().map_or(0, |last| last + 1));
        record.last_used = self.uses;
        self.full_pages.insert(full.metadata, key);
        (record.full_runs, self.full_runs) =
            (record.full_runs + full.weight(), self.full_runs + full.weight());
        record.full_pages.push_back(full);
        while self.records[&key].full_runs > RUNS_PER_RECORD_MAX {
            self.forget_oldest_page(key);
        }
        while self.full_runs > RUNS_MAX
            && let Some((_, key)) = self.full_pages.first_key_value()
        {
            self.forget_oldest_page(*key);
        }
    }

    fn forget_oldest_page(&mut self, key: Key) {
        let record = self.records.get_mut(&key).expect("a full page has a record");
        let oldest = record.full_pages.pop_front().expect("its runs are counted");
        (record.full_runs, self.full_runs) =
            (record.full_runs - oldest.weight(), self.full_runs - oldest.weight());
        shrink_if_sparse(&mut record.full_pages);
        self.full_pages.remove(&oldest.metadata);
        oldest.forget(&mut self.forgotten);
    }

    pub fn retire(&mut self, producer: &ProducerId) {
        if self.keys_of(producer.fingerprint()).next().is_some() {
            self.retired.push_back(producer.fingerprint());
        }
        if self.retired.len() > RETIRED_MAX
            && let Some(oldest) = self.retired.pop_front()
        {
            let keys: Vec<Key> = self.keys_of(oldest).collect();
            keys.into_iter().for_each(|key| self.remove_record(key));
        }
    }

    fn keys_of(&self, producer: u64) -> impl Iterator<Item = Key> {
        self.keys.range((producer, 0)..=(producer, u64::MAX)).copied()
    }

    #[cold]
    fn forget_least_used(&mut self) {
        let mut uses: Vec<(u64, Key)> =
            self.records.iter().map(|(key, record)| (record.last_used, *key)).collect();
        let (least_used, ..) = uses.select_nth_unstable(RECORDS_MAX / 8);
        least_used.iter().for_each(|(_, key)| self.remove_record(*key));
    }

    /// Writes the changed pages. They must go into the same commit as the sends that they record.
    pub fn save(&mut self, store: &mut StoreHandle) {
        while let Some(key) = self.unsaved.pop() {
            let Some(Record { producer, page, full_pages, .. }) = self.records.get_mut(&key) else {
                continue;
            };
            let is_full = page.seen.run_count() > RUNS_PER_PAGE;
            for page in full_pages.iter_mut().chain([page]).filter(|page| page.is_unsaved) {
                (page.is_stored, page.is_unsaved) = (true, false);
                store.define(
                    page.metadata,
                    Metadata::Producer { id: fold(producer, key.1), seen: page.seen.clone() },
                );
            }
            if is_full {
                // The next send gives the empty page its id.
                self.turn_page(key, Page::new(0));
            }
        }
        self.forgotten.drain(..).for_each(|metadata| store.forget(metadata));
    }
}

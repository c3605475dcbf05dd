//! The store as the rules see it: they can read and change it, but cannot commit it.

use std::ops::Range;

use crate::command::{Message, Messages, Millis};
use crate::store::{Durability, Id, Mark, Metadata, Seq, SeqSet, Store, StoreError, Summary, Usage};

/// [`StoreHandle::for_each_summary`] holds this many summaries in memory at a time.
const SUMMARIES_PER_READ: usize = 4096;

/// The methods that share their names with those of [`Store`] are documented there.
pub struct StoreHandle {
    pub(super) inner: Box<dyn Store>,
    pub(super) maintenance_due: Option<Millis>,
}

impl StoreHandle {
    pub fn new(store: Box<dyn Store>, now: Millis) -> Self {
        Self { inner: store, maintenance_due: Some(now) }
    }

    #[cfg(all(test, feature = "cli"))]
    pub fn into_inner(self) -> Box<dyn Store> {
        self.inner
    }

    /// Returns when the store wants its next slice of maintenance.
    pub fn maintenance_due(&self) -> Option<Millis> {
        self.maintenance_due
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        self.inner.mark()
    }

    pub fn define(&mut self, id: Id, metadata: Metadata) {
        self.inner.define(id, metadata);
    }

    pub fn forget(&mut self, id: Id) {
        self.inner.forget(id);
    }

    pub fn open_reader(&mut self, id: Id, log: Id, owner: Option<Id>, like: &[Id]) {
        self.inner.open_reader(id, log, owner, like);
    }

    pub fn close_reader(&mut self, id: Id) {
        self.inner.close_reader(id);
    }

    #[inline]
    pub fn append(
        &mut self,
        log: Id,
        summary: Summary,
        message: &Message,
        durability: Durability,
        readers: &[Id],
    ) {
        self.inner.append(log, summary, message, durability, readers);
    }

    #[inline]
    pub fn release(&mut self, reader: Id, seqs: Range<Seq>) {
        self.inner.release(reader, seqs);
    }

    /// Starts a series of single releases, which reach the store as ranges.
    #[inline]
    pub fn releases(&mut self) -> Releases<'_> {
        Releases { store: self, reader: 0, seqs: 0..0 }
    }

    pub fn read(&mut self, log: Id, seqs: &[Seq], bytes_max: usize) -> Result<Messages, StoreError> {
        let mut messages = Vec::with_capacity(seqs.len());
        self.inner.read(log, seqs, bytes_max, &mut messages).map(|()| messages)
    }

    pub fn is_cached(&mut self, log: Id, seq: Seq, bytes: usize) -> bool {
        self.inner.is_cached(log, seq, bytes)
    }

    pub fn read_one(&mut self, log: Id, seq: Seq) -> Result<Box<Message>, StoreError> {
        Ok(self.read(log, &[seq], 1)?.pop().expect("a read gives at least one message"))
    }

    pub fn summarize(&mut self, log: Id, seqs: &[Seq], out: &mut Vec<Summary>) -> Result<(), StoreError> {
        self.inner.summarize(log, seqs, out)
    }

    /// Walks the index for any number of stored messages, in bounded memory.
    pub fn for_each_summary(
        &mut self,
        log: Id,
        seqs: &SeqSet,
        mut visit: impl FnMut(&Summary),
    ) -> Result<(), StoreError> {
        let (mut from, mut summaries) = (0, Vec::new());
        while seqs.first_from(from).is_some() {
            let next: Vec<Seq> = seqs.iter_from(from).take(SUMMARIES_PER_READ).collect();
            self.summarize(log, &next, &mut summaries)?;
            from = summaries.last().map_or(Seq::MAX, |last| last.seq + 1);
            summaries.drain(..).for_each(|summary| visit(&summary));
        }
        Ok(())
    }

    #[inline]
    pub fn has_room(&mut self, bytes: u64, reserved: u64) -> bool {
        self.inner.has_room(bytes, reserved)
    }

    pub fn has_room_to_move(&mut self, bytes: u64, frees: u64) -> bool {
        self.inner.has_room_to_move(bytes, frees)
    }

    pub fn could_hold(&self, bytes: u64, beside: u64) -> bool {
        self.inner.could_hold(bytes, beside)
    }

    pub fn growth_allowance(&self) -> u64 {
        self.inner.growth_allowance()
    }

    pub fn is_reclaiming(&self) -> bool {
        self.inner.is_reclaiming()
    }

    pub fn reclaim_all(&mut self) {
        self.inner.reclaim_all();
    }

    pub fn len_of(&mut self, message: &Message) -> u64 {
        self.inner.len_of(message)
    }

    pub fn len_at(&mut self, log: Id, seq: Seq) -> u64 {
        self.inner.len_at(log, seq)
    }

    pub fn free_bytes(&self) -> u64 {
        self.inner.free_bytes()
    }

    pub fn usage(&self) -> Usage {
        self.inner.usage()
    }

    pub fn set_limit(&mut self, bytes: u64) {
        self.inner.set_limit(bytes);
    }
}

/// Joins the releases of consecutive messages into ranges. The last range reaches the store when this is dropped.
pub struct Releases<'a> {
    store: &'a mut StoreHandle,
    reader: Id,
    seqs: Range<Seq>,
}

impl Releases<'_> {
    #[inline]
    pub fn add(&mut self, reader: Id, seq: Seq) {
        if (reader, seq) != (self.reader, self.seqs.end) {
            self.flush();
            (self.reader, self.seqs.start) = (reader, seq);
        }
        self.seqs.end = seq + 1;
    }

    #[inline]
    fn flush(&mut self) {
        if !self.seqs.is_empty() {
            self.store.release(self.reader, self.seqs.clone());
        }
    }
}

impl Drop for Releases<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}

#[inline(always)]
pub fn summary_of(seq: Seq, message: &Message) -> Summary {
    Summary {
        seq,
        deadline: message.expiration.max(0),
        size: message.payload_len() as u32,
        key_hash: message.correlation_id.as_ref().map_or(0, |id| key_hash(id.as_bytes())),
        priority: message.clamped_priority(),
    }
}

/// Hashes a correlation id or a job id. The index stores the hash, so it must never change. 0 means "no key".
pub fn key_hash(key: &[u8]) -> u32 {
    crc32c::crc32c(key).max(1)
}

//! A store that needs no disk, and from which nothing survives.

use std::collections::BTreeMap;
use std::ops::Range;

use super::by_id::ById;
use super::{
    Durability, Id, Mark, Metadata, Recovered, RecoveredReader, Seq, SeqSet, Store, StoreError, Summary,
    Usage,
};
use crate::command::{Message, Messages, Millis};

/// A store in memory. No change has to wait for a commit, so its [`Mark`] never moves.
#[derive(Default)]
pub struct MemoryStore {
    metadata: BTreeMap<Id, Metadata>,
    readers: ById<Reader>,
    logs: ById<BTreeMap<Seq, Box<Held>>>,
    usage: Usage,
}

struct Reader {
    log: Id,
    owner: Option<Id>,
    needs: SeqSet,
}

struct Held {
    summary: Summary,
    message: Message,
    durability: Durability,
    readers: usize,
}

impl MemoryStore {
    /// The limit counts [`Message::footprint`].
    pub fn new(limit_bytes: u64) -> Self {
        Self { usage: Usage { used_bytes: 0, limit_bytes }, ..Self::default() }
    }

    /// Sends leave a part of the limit to moves that grow.
    fn room_for_sends(&self) -> u64 {
        self.usage.limit_bytes - self.usage.limit_bytes / 32
    }

    fn held(&self, log: Id, seq: Seq) -> Result<&Held, StoreError> {
        let held = self.logs.get(&log).and_then(|messages| messages.get(&seq));
        held.map(Box::as_ref).ok_or(StoreError::Missing { log, seq })
    }

    /// Yields the messages at `seqs`, up to the first that is missing. Fails only if the very first is
    /// missing.
    fn prefix(&self, log: Id, seqs: &[Seq]) -> Result<impl Iterator<Item = &Held>, StoreError> {
        seqs.first().map(|&seq| self.held(log, seq)).transpose()?;
        Ok(seqs.iter().map_while(move |&seq| self.held(log, seq).ok()))
    }
}

impl Store for MemoryStore {
    fn recovered(&self) -> Recovered {
        let durable = self.readers.iter().filter_map(|(&id, Reader { log, owner, needs })| {
            let is_persistent =
                |&seq: &Seq| self.held(*log, seq).is_ok_and(|held| held.durability == Durability::Persistent);
            let needs = needs.iter_from(0).filter(is_persistent).collect();
            Some(RecoveredReader { id, log: *log, owner: (*owner)?, needs })
        });
        let mut readers: Vec<_> = durable.collect();
        readers.sort_unstable_by_key(|reader| reader.id);
        Recovered { metadata: self.metadata.clone().into_iter().collect(), readers }
    }

    fn define(&mut self, id: Id, metadata: Metadata) {
        self.metadata.insert(id, metadata);
    }

    fn forget(&mut self, id: Id) {
        self.metadata.remove(&id);
    }

    fn open_reader(&mut self, id: Id, log: Id, owner: Option<Id>, like: &[Id]) {
        let mut needs = SeqSet::default();
        like.iter()
            .filter_map(|like| self.readers.get(like))
            .for_each(|it| needs.extend(it.needs.runs_from(0)));
        if let Some(messages) = self.logs.get_mut(&log) {
            for run in needs.runs_from(0) {
                messages.range_mut(run).for_each(|(_, held)| held.readers += 1);
            }
        }
        self.readers.insert(id, Reader { log, owner, needs });
    }

    fn close_reader(&mut self, id: Id) {
        self.release(id, 0..Seq::MAX);
        if let Some(Reader { log, .. }) = self.readers.remove(&id)
            && self.logs.get(&log).is_some_and(BTreeMap::is_empty)
        {
            self.logs.remove(&log);
        }
    }

    fn append(
        &mut self,
        log: Id,
        summary: Summary,
        message: &Message,
        durability: Durability,
        readers: &[Id],
    ) {
        let mut needs = |id| self.readers.get_mut(id).is_some_and(|reader| reader.needs.insert(summary.seq));
        let readers = readers.iter().filter(|&id| needs(id)).count();
        if readers > 0 {
            let held = Held { summary, message: message.clone(), durability, readers };
            self.usage.used_bytes += held.message.footprint() as u64;
            self.logs.entry(log).or_default().insert(summary.seq, Box::new(held));
        }
    }

    fn release(&mut self, reader: Id, seqs: Range<Seq>) {
        let Some(reader) = self.readers.get_mut(&reader) else { return };
        let Some(messages) = self.logs.get_mut(&reader.log) else { return };
        for run in reader.needs.runs_within(seqs.clone()) {
            let unneeded = messages.extract_if(run, |_, held| {
                held.readers -= 1;
                held.readers == 0
            });
            unneeded.for_each(|(_, held)| self.usage.used_bytes -= held.message.footprint() as u64);
        }
        reader.needs.remove_run(seqs);
    }

    fn read(
        &mut self,
        log: Id,
        seqs: &[Seq],
        bytes_max: usize,
        out: &mut Messages,
    ) -> Result<(), StoreError> {
        let mut bytes = 0;
        for held in self.prefix(log, seqs)? {
            out.push(held.message.clone().into_box());
            bytes += held.message.footprint();
            if bytes >= bytes_max {
                break;
            }
        }
        Ok(())
    }

    fn summarize(&mut self, log: Id, seqs: &[Seq], out: &mut Vec<Summary>) -> Result<(), StoreError> {
        out.extend(self.prefix(log, seqs)?.map(|held| held.summary));
        Ok(())
    }

    /// A message that is alone may exceed the limit, as its frame may.
    fn has_room(&mut self, bytes: u64, reserved: u64) -> bool {
        self.could_hold(bytes, self.usage.used_bytes.saturating_add(reserved))
    }

    /// A release frees its memory at once, so only a move's growth needs room.
    fn has_room_to_move(&mut self, bytes: u64, frees: u64) -> bool {
        let rest = self.usage.used_bytes.saturating_sub(frees);
        bytes <= frees || rest == 0 || rest.saturating_add(bytes) <= self.usage.limit_bytes
    }

    fn could_hold(&self, bytes: u64, beside: u64) -> bool {
        beside == 0 || beside.saturating_add(bytes) <= self.room_for_sends()
    }

    fn free_bytes(&self) -> u64 {
        self.room_for_sends().saturating_sub(self.usage.used_bytes)
    }

    fn growth_allowance(&self) -> u64 {
        self.usage.limit_bytes / 128
    }

    fn is_reclaiming(&self) -> bool {
        false
    }

    fn reclaim_all(&mut self) {}

    fn len_of(&mut self, message: &Message) -> u64 {
        message.footprint() as u64
    }

    fn len_at(&mut self, log: Id, seq: Seq) -> u64 {
        self.prefix(log, &[seq]).map_or(0, |held| held.map(|it| it.message.footprint() as u64).sum())
    }

    fn usage(&self) -> Usage {
        self.usage
    }

    fn set_limit(&mut self, bytes: u64) {
        self.usage.limit_bytes = bytes;
    }

    fn mark(&self) -> Mark {
        Mark::default()
    }

    fn commit(&mut self, _sync: bool) -> Result<(), StoreError> {
        Ok(())
    }

    fn durable(&self) -> Mark {
        Mark::default()
    }

    fn maintain(&mut self, _now: Millis) -> Result<Option<Millis>, StoreError> {
        Ok(None)
    }

    fn close(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_against_the_limit_until_its_last_reader_lets_go() {
        let message = Message { content: Some(vec![0; 1000].into()), ..Message::default() };
        let mut store = MemoryStore::new(5 * message.footprint() as u64 / 2);
        store.open_reader(1, 7, Some(7), &[]);
        for seq in [3, 4] {
            assert!(store.has_room(message.footprint() as u64, 0));
            store.append(7, Summary { seq, ..Summary::default() }, &message, Durability::Persistent, &[1]);
        }
        store.open_reader(2, 7, None, &[1]);
        store.release(1, 0..4);
        assert!(!store.has_room(message.footprint() as u64, 0));

        store.close_reader(2);
        let mut read = Vec::new();
        assert!(store.read(7, &[3], 1, &mut read).is_err());
        store.read(7, &[4], 1, &mut read).unwrap();
        assert_eq!(store.usage().used_bytes, message.footprint() as u64);
        assert_eq!(read, [message.into_box()]);
    }
}

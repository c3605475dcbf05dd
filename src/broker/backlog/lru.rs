//! A hash table that keeps its entries in the order of their last use.
//!
//! It uses linear hashing: each insertion splits one bucket and each removal merges one. So the table is never
//! rehashed as a whole, and its memory follows its length.

use std::ops::{Index, IndexMut};

use super::chunks::Chunks;

const NONE: u32 = u32::MAX;

struct Entry<T> {
    hash: u64,
    next_in_bucket: u32,
    older: u32,
    newer: u32,
    value: T,
}

/// The keys are hashes. The positions of the entries run from 0 to the length, and a removal may change one of them.
pub struct LruTable<T> {
    entries: Chunks<Entry<T>>,
    /// There are as many buckets as entries.
    buckets: Chunks<u32>,
    oldest: u32,
    newest: u32,
}

impl<T> Default for LruTable<T> {
    fn default() -> Self {
        Self { entries: Chunks::default(), buckets: Chunks::default(), oldest: NONE, newest: NONE }
    }
}

impl<T> LruTable<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.entries.bytes() + self.buckets.bytes()
    }

    pub fn oldest(&self) -> Option<u32> {
        Some(self.oldest).filter(|at| *at != NONE)
    }

    #[inline]
    pub fn find(&self, hash: u64) -> Option<u32> {
        let mut at = if self.len() == 0 { NONE } else { self.buckets[self.bucket_of(hash)] };
        while at != NONE && self.entries[at].hash != hash {
            at = self.entries[at].next_in_bucket;
        }
        (at != NONE).then_some(at)
    }

    /// Adds an entry as the newest. The hash must not be in the table.
    pub fn insert(&mut self, hash: u64, value: T) {
        let at = self.len() as u32;
        self.buckets.push(NONE);
        if let Some(top_bit) = at.checked_ilog2() {
            let chain = std::mem::replace(&mut self.buckets[at - (1 << top_bit)], NONE);
            self.rehash(chain);
        }
        self.entries.push(Entry { hash, next_in_bucket: NONE, older: NONE, newer: NONE, value });
        self.rehash(at);
        self.link_as_newest(at);
    }

    /// Makes an entry the newest.
    #[inline]
    pub fn touch(&mut self, at: u32) {
        if at != self.newest {
            self.unlink(at);
            self.link_as_newest(at);
        }
    }

    /// Removes an entry, and moves the last one into its position.
    pub fn remove(&mut self, at: u32) -> T {
        self.unlink(at);
        *self.link_to(at) = self.entries[at].next_in_bucket;
        let last = self.len() as u32 - 1;
        if at != last {
            *self.link_to(last) = at;
            let Entry { older, newer, .. } = self.entries[last];
            *self.newer_than(older) = at;
            *self.older_than(newer) = at;
        }
        let mut entry = self.entries.pop().expect("the table has the entry");
        if at != last {
            std::mem::swap(&mut entry, &mut self.entries[at]);
        }
        let chain = self.buckets.pop().expect("there is a bucket for each entry");
        self.rehash(chain);
        entry.value
    }

    #[inline]
    fn bucket_of(&self, hash: u64) -> u32 {
        let span = self.buckets.len().next_power_of_two();
        let bucket = hash as usize & (span - 1);
        (if bucket < self.buckets.len() { bucket } else { bucket - span / 2 }) as u32
    }

    /// Puts each entry of a detached chain into its bucket.
    fn rehash(&mut self, mut at: u32) {
        while at != NONE {
            let bucket = self.bucket_of(self.entries[at].hash);
            let first = std::mem::replace(&mut self.buckets[bucket], at);
            at = std::mem::replace(&mut self.entries[at].next_in_bucket, first);
        }
    }

    /// Returns the link of a bucket's chain that leads to an entry.
    fn link_to(&mut self, at: u32) -> &mut u32 {
        let bucket = self.bucket_of(self.entries[at].hash);
        let mut before = self.buckets[bucket];
        if before == at {
            return &mut self.buckets[bucket];
        }
        while self.entries[before].next_in_bucket != at {
            before = self.entries[before].next_in_bucket;
        }
        &mut self.entries[before].next_in_bucket
    }

    #[inline]
    fn newer_than(&mut self, at: u32) -> &mut u32 {
        if at == NONE { &mut self.oldest } else { &mut self.entries[at].newer }
    }

    #[inline]
    fn older_than(&mut self, at: u32) -> &mut u32 {
        if at == NONE { &mut self.newest } else { &mut self.entries[at].older }
    }

    #[inline]
    fn unlink(&mut self, at: u32) {
        let Entry { older, newer, .. } = self.entries[at];
        *self.newer_than(older) = newer;
        *self.older_than(newer) = older;
    }

    #[inline]
    fn link_as_newest(&mut self, at: u32) {
        let older = std::mem::replace(&mut self.newest, at);
        *self.newer_than(older) = at;
        let entry = &mut self.entries[at];
        (entry.older, entry.newer) = (older, NONE);
    }
}

impl<T> Index<u32> for LruTable<T> {
    type Output = T;

    #[inline]
    fn index(&self, at: u32) -> &T {
        &self.entries[at].value
    }
}

impl<T> IndexMut<u32> for LruTable<T> {
    #[inline]
    fn index_mut(&mut self, at: u32) -> &mut T {
        &mut self.entries[at].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_while_it_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let hashes: Vec<u64> = (0..700).map(|_| random.u64(..)).collect();
        let (mut table, mut list) = (LruTable::default(), Vec::new());
        for step in 0..24_000 {
            let (hash, grows) = (hashes[random.usize(..hashes.len())], step / 4000 % 2 == 0);
            let listed = list.iter().position(|it| *it == hash).map(|index| list.remove(index));
            assert_eq!(table.find(hash).map(|at| table[at]), listed);
            match (table.find(hash), grows) {
                (Some(at), true) => table.touch(at),
                (Some(at), false) => assert_eq!(table.remove(at), hash),
                (None, true) => table.insert(hash, hash),
                (None, false) => {}
            }
            list.extend(grows.then_some(hash));
            assert_eq!(
                (table.len(), table.oldest().map(|at| table[at])),
                (list.len(), list.first().copied())
            );
        }
    }

    #[test]
    fn no_insertion_allocates_more_than_a_few_chunks() {
        let (mut table, mut random) = (LruTable::default(), fastrand::Rng::with_seed(2));
        for _ in 0..100_000 {
            let before = table.bytes();
            table.insert(random.u64(..), ());
            assert!(table.bytes() - before < 32 << 10);
        }
    }
}

//! Compact storage for the runs in the middle of a set.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use super::Seq;

/// The sequences per bucket: enough to amortise a bucket's overhead, and few enough that an edit moves 16 KiB
/// at most.
const BUCKET_SPAN: Seq = 1 << 14;
/// A bucket's allocation is never shrunk below this.
const SMALL_CAPACITY: usize = 16;

/// Runs that do not touch each other, grouped into buckets by their ends.
#[derive(Clone, Default)]
pub(super) struct PackedRuns {
    /// The buckets, keyed by the lowest end that each can hold. No bucket is empty.
    buckets: BTreeMap<Seq, VecDeque<Packed>>,
    /// The starts of the runs that are too long for [`Packed::len`], by their ends.
    long_runs: BTreeMap<Seq, Seq>,
    /// The allocation of the last bucket that emptied, so that gaps which come and go allocate nothing.
    spare: VecDeque<Packed>,
    len: usize,
}

#[derive(Clone, Copy)]
struct Packed {
    end: u16,
    /// The run's length, or 0 if it is in `long_runs`.
    len: u16,
}

fn split(seq: Seq) -> (Seq, u16) {
    (seq - seq % BUCKET_SPAN, (seq % BUCKET_SPAN) as u16)
}

impl PackedRuns {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The first run that ends above `from`.
    pub fn run_from(&self, from: Seq) -> Option<Range<Seq>> {
        self.buckets.range(split(from).0..).find_map(|(&base, bucket)| {
            let at = bucket.partition_point(|run| base + Seq::from(run.end) <= from);
            Some(self.unpack(base, *bucket.get(at)?))
        })
    }

    /// The runs that end above `from`.
    pub fn runs_from(&self, from: Seq) -> impl Iterator<Item = Range<Seq>> + '_ {
        self.buckets.range(split(from).0..).flat_map(move |(&base, bucket)| {
            let at = bucket.partition_point(|run| base + Seq::from(run.end) <= from);
            bucket.range(at..).map(move |&run| self.unpack(base, run))
        })
    }

    pub fn add(&mut self, run: Range<Seq>) {
        let (base, end) = split(run.end);
        let len = u16::try_from(run.end - run.start).unwrap_or_else(|_| {
            self.long_runs.insert(run.end, run.start);
            0
        });
        let bucket = self.buckets.entry(base).or_insert_with(|| mem::take(&mut self.spare));
        match bucket.back() {
            Some(last) if last.end > end => {
                bucket.insert(bucket.partition_point(|run| run.end < end), Packed { end, len });
            }
            _ => bucket.push_back(Packed { end, len }),
        }
        self.len += 1;
    }

    /// Removes the run that ends at `end`.
    pub fn take(&mut self, end: Seq) -> Option<Range<Seq>> {
        let (base, end) = split(end);
        self.take_from(base, |bucket| bucket.remove(bucket.binary_search_by_key(&end, |run| run.end).ok()?))
    }

    pub fn pop_first(&mut self) -> Option<Range<Seq>> {
        self.take_from(*self.buckets.first_key_value()?.0, VecDeque::pop_front)
    }

    pub fn pop_last(&mut self) -> Option<Range<Seq>> {
        self.take_from(*self.buckets.last_key_value()?.0, VecDeque::pop_back)
    }

    fn take_from(
        &mut self,
        base: Seq,
        pick: impl FnOnce(&mut VecDeque<Packed>) -> Option<Packed>,
    ) -> Option<Range<Seq>> {
        let Entry::Occupied(mut entry) = self.buckets.entry(base) else { return None };
        let bucket = entry.get_mut();
        let packed = pick(bucket)?;
        if bucket.capacity() > SMALL_CAPACITY.max(4 * bucket.len()) {
            bucket.shrink_to(SMALL_CAPACITY.max(2 * bucket.len()));
        }
        if bucket.is_empty() {
            self.spare = entry.remove();
        }
        let run = self.unpack(base, packed);
        if packed.len == 0 {
            self.long_runs.remove(&run.end);
        }
        self.len -= 1;
        Some(run)
    }

    fn unpack(&self, base: Seq, run: Packed) -> Range<Seq> {
        let end = base + Seq::from(run.end);
        match run.len {
            0 => self.long_runs[&end]..end,
            len => end - Seq::from(len)..end,
        }
    }

    #[cfg(test)]
    pub fn heap_bytes(&self) -> usize {
        // A B-tree's nodes may be half empty.
        let per_bucket = 2 * size_of::<(Seq, VecDeque<Packed>)>();
        self.buckets.values().map(|bucket| per_bucket + bucket.capacity() * size_of::<Packed>()).sum()
    }
}

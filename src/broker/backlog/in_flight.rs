//! The messages that a consumer has been sent and has not acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use super::ack_index::AckIndex;
use super::unacknowledged::InFlight;
use crate::broker::budget::LOOK;
use crate::broker::memory::shrink_if_sparse;
use crate::command::MessageId;

/// The list is indexed once searches have passed over it this often, beyond what its removals make up for.
const SEARCHES_BEFORE_INDEX: usize = 8;
/// Each removal makes up for a search past this many entries.
const SEARCH_PER_REMOVAL: usize = 16;
/// The units of work for a look-up in the index, and for the removal from the middle that follows it.
const INDEXED_LOOKUP: usize = 32 * LOOK;

/// One consumer's messages in flight, in the order of their delivery. A removal from the middle leaves a hole, so
/// that no other entry has to move. A *position* counts the holes too, and holds until the list changes.
#[derive(Default)]
pub struct InFlightList {
    /// The first entry is never a hole.
    entries: VecDeque<InFlight>,
    holes: usize,
    /// Only a consumer that acknowledges out of order has an index.
    index: Option<Box<AckIndex>>,
    /// How many entries the recent searches have passed.
    searched: usize,
    /// The units of work that have not been charged yet.
    work: usize,
}

impl InFlightList {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() - self.holes
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &InFlight> {
        self.entries.iter().filter(|entry| !entry.is_hole)
    }

    /// Returns the memory of the list, if it has room for at least `len` entries.
    #[inline]
    pub(super) fn bytes_with_room_for(&self, len: usize) -> usize {
        self.entries.capacity().max(len) * size_of::<InFlight>()
            + self.index.as_ref().map_or(0, |it| it.bytes())
    }

    #[inline]
    pub fn take_work(&mut self) -> usize {
        std::mem::take(&mut self.work)
    }

    #[inline]
    pub(super) fn push(&mut self, entry: InFlight) {
        self.entries.push_back(entry);
    }

    /// Returns the range of `count` messages from `start` on, if the last of them has that id.
    #[inline]
    pub fn run_ending_with(&mut self, start: usize, count: usize, id: &MessageId) -> Option<Range<usize>> {
        let mut last = start + count.checked_sub(1)?;
        if self.holes > 0 && last < self.entries.len() {
            let held = (start..).zip(self.entries.range(start..)).filter(|(_, entry)| !entry.is_hole);
            last = { held }.nth(count - 1).map_or(self.entries.len(), |(position, _)| position);
            self.work += (last - start) * LOOK;
        }
        self.entries.get(last)?.key.identifies(id).then_some(start..last + 1)
    }

    /// Returns the range of the last `count` messages before `end`, or of as many as there are.
    pub fn run_before(&self, end: usize, count: usize) -> Range<usize> {
        let held = (0..end).rev().filter(|position| !self.entries[*position].is_hole);
        held.take(count).last().unwrap_or(end)..end
    }

    /// Finds a message at or after `from`. Copies of one message share its id, so the broker's sequence id decides
    /// between them if the client has echoed it.
    #[inline]
    pub fn find(&mut self, id: &MessageId, from: usize) -> Option<usize> {
        let entry = self.entries.get(from)?;
        if !entry.is_hole && entry.key.identifies(id) && is_meant(entry, id) {
            Some(from)
        } else {
            self.search(id, from)
        }
    }

    #[inline(never)]
    fn search(&mut self, id: &MessageId, from: usize) -> Option<usize> {
        if self.wants_index() {
            return self.look_up(id, from);
        }
        let held = (from..).zip(self.entries.range(from..)).filter(|(_, entry)| !entry.is_hole);
        let mut same_id = held.filter(|(_, entry)| entry.key.identifies(id)).peekable();
        let first = same_id.peek().map(|(position, _)| *position);
        let exact = same_id.find(|(_, entry)| is_meant(entry, id)).map(|(position, _)| position);
        self.note_search(exact.unwrap_or(self.entries.len()) - from);
        exact.or(first)
    }

    /// Whether a message is in the list. The search starts at the end, so it suits an id that is likely to be recent.
    pub fn has_recent(&mut self, id: &MessageId) -> bool {
        if self.wants_index() {
            return self.look_up(id, 0).is_some();
        }
        let passed = self.entries.iter().rev().position(|entry| entry.key.identifies(id) && !entry.is_hole);
        self.note_search(passed.unwrap_or(self.entries.len()));
        passed.is_some()
    }

    fn note_search(&mut self, passed: usize) {
        self.searched += passed;
        // The entries lie side by side, so several take the time of one look.
        self.work += passed / 8 * LOOK;
    }

    fn wants_index(&self) -> bool {
        self.index.is_some()
            || self.searched > SEARCHES_BEFORE_INDEX * (self.entries.len() + SEARCH_PER_REMOVAL)
    }

    fn look_up(&mut self, id: &MessageId, from: usize) -> Option<usize> {
        let index = self.index.get_or_insert_default();
        let new = self.entries.range(self.entries.partition_point(|entry| index.covers(entry))..);
        self.work += INDEXED_LOOKUP + index.extend(new.filter(|entry| !entry.is_hole));
        self.searched = SEARCHES_BEFORE_INDEX * self.entries.len();
        let number = index.find(id, self.entries.get(from)?.number, &mut self.work)?;
        self.position_of(number).ok()
    }

    /// Returns the positions of the deliveries that have these numbers.
    #[cfg(feature = "amqp")]
    pub fn numbered(&self, numbers: Range<u64>) -> Range<usize> {
        let position = |number| self.position_of(number).unwrap_or_else(|position| position);
        position(numbers.start)..position(numbers.end)
    }

    fn position_of(&self, number: u64) -> Result<usize, usize> {
        match self.entries.front() {
            Some(first) if first.number <= number => {
                self.entries.binary_search_by_key(&number, |it| it.number)
            }
            _ => Err(0),
        }
    }

    #[inline]
    pub fn count_in(&self, range: Range<usize>) -> usize {
        if self.holes == 0 { range.len() } else { self.entries_in(range).count() }
    }

    #[inline]
    pub fn entries_in(&self, range: Range<usize>) -> impl Iterator<Item = InFlight> {
        self.entries.range(range).filter(|entry| !entry.is_hole).copied()
    }

    /// Returns the range of the first `count` positions, or of all.
    pub fn front(&self, count: usize) -> Range<usize> {
        0..count.min(self.entries.len())
    }

    #[inline]
    pub fn remove(&mut self, range: Range<usize>) {
        self.work += range.len() * LOOK;
        self.searched = self.searched.saturating_sub(range.len() * SEARCH_PER_REMOVAL);
        if range.start > 0 || self.holes > 0 || self.index.is_some() {
            self.make_holes(range);
        } else if range.end == 1 {
            self.entries.pop_front();
        } else {
            self.entries.drain(range);
        }
        shrink_if_sparse(&mut self.entries);
    }

    #[inline(never)]
    fn make_holes(&mut self, range: Range<usize>) {
        // An index is dropped when the acks are back in order, or when most of it would have to go.
        if self.searched == 0 || 2 * range.len() > self.entries.len() {
            self.index = None;
        }
        for entry in self.entries.range_mut(range).filter(|entry| !entry.is_hole) {
            self.index.iter_mut().for_each(|index| index.remove(entry));
            (entry.is_hole, self.holes) = (true, self.holes + 1);
        }
        while self.entries.pop_front_if(|entry| entry.is_hole).is_some() {
            self.holes -= 1;
        }
        if self.holes > self.len() / 2 + 16 {
            self.work += self.entries.len() * LOOK;
            self.entries.retain(|entry| !entry.is_hole);
            self.holes = 0;
        }
    }

    /// Puts entries back at their original positions. Only the entries before them have to move, if any.
    pub(super) fn restore(&mut self, mut restored: Vec<InFlight>) {
        restored.retain(|entry| {
            self.index.iter_mut().for_each(|index| index.restore(entry));
            let Ok(hole) = self.position_of(entry.number) else { return true };
            (self.entries[hole], self.holes) = (*entry, self.holes - 1);
            false
        });
        let Some(last) = restored.iter().map(|entry| entry.number).max() else { return };
        let (Ok(before) | Err(before)) = self.position_of(last);
        restored.extend(self.entries.drain(..before));
        restored.sort_by_key(|entry| entry.number);
        self.work += restored.len() * LOOK;
        restored.into_iter().rev().for_each(|entry| self.entries.push_front(entry));
    }
}

impl From<Vec<InFlight>> for InFlightList {
    /// The result is only good for taking entries from its front, unless they are one consumer's, in order.
    fn from(entries: Vec<InFlight>) -> Self {
        Self { entries: entries.into(), ..Self::default() }
    }
}

/// Whether an id means this one of the copies that share it.
#[inline]
fn is_meant(entry: &InFlight, id: &MessageId) -> bool {
    id.broker_sequence_id == 0 || entry.broker_sequence == id.broker_sequence_id
}

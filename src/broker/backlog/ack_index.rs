//! Finds a message in flight by its id, for a consumer that acknowledges out of order.

use std::collections::BTreeSet;

use super::unacknowledged::InFlight;
use crate::broker::budget::{LOOK, PUSH};
use crate::command::{MessageId, MessageKey};

/// A message's id, the broker's sequence id of the copy, and the number of its delivery.
type Row = (MessageKey, i64, u64);

/// The index catches up only when it is asked, so that a delivery costs no more with it than without.
#[derive(Default)]
pub struct AckIndex {
    rows: BTreeSet<Row>,
    /// The deliveries from this number on are not indexed yet.
    end: u64,
}

impl AckIndex {
    /// A tree's nodes are at least half full.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.rows.len() * 2 * size_of::<Row>()
    }

    pub fn covers(&self, entry: &InFlight) -> bool {
        entry.number < self.end
    }

    /// Adds later entries, in order. Returns the units of work that it took.
    pub fn extend<'a>(&mut self, entries: impl Iterator<Item = &'a InFlight>) -> usize {
        let before = self.rows.len();
        let rows = entries.inspect(|entry| self.end = entry.number + 1).map(row);
        match before {
            0 => self.rows = rows.collect(),
            _ => self.rows.extend(rows),
        }
        (self.rows.len() - before) * PUSH
    }

    pub fn restore(&mut self, entry: &InFlight) {
        if self.covers(entry) {
            self.rows.insert(row(entry));
        }
    }

    pub fn remove(&mut self, entry: &InFlight) {
        self.rows.remove(&row(entry));
    }

    /// Returns the number of the first delivery from `from` on that has this id. One that also has the id's broker
    /// sequence id is preferred.
    pub fn find(&self, id: &MessageId, from: u64, work: &mut usize) -> Option<u64> {
        let (key, sequence) = (id.key(), id.broker_sequence_id);
        let exact = self.rows.range((key, sequence, from)..=(key, sequence, u64::MAX)).next();
        exact.filter(|_| sequence != 0).map(|(.., number)| *number).or_else(|| {
            let copies = self.rows.range((key, i64::MIN, 0)..=(key, i64::MAX, u64::MAX));
            copies.inspect(|_| *work += LOOK).map(|(.., number)| *number).filter(|it| *it >= from).min()
        })
    }
}

fn row(entry: &InFlight) -> Row {
    (entry.key, entry.broker_sequence, entry.number)
}

//! The consumers whose pull must be answered as soon as no more messages can be found.

use std::collections::VecDeque;

use crate::broker::table::ConsumerKey;

/// A consumer stays listed until it is next checked, even if its pull has ended.
#[derive(Default)]
pub struct Pulls {
    new: VecDeque<ConsumerKey>,
    /// The pulls that were found to be still searching.
    searching: VecDeque<ConsumerKey>,
    /// How many at the front of `searching` are due for another check.
    due: usize,
}

impl Pulls {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.searching.is_empty()
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        self.due > 0
    }

    pub fn push_new(&mut self, key: ConsumerKey) {
        self.new.push_back(key);
    }

    pub fn pop_new(&mut self) -> Option<ConsumerKey> {
        self.new.pop_front()
    }

    pub fn push_searching(&mut self, key: ConsumerKey) {
        self.searching.push_back(key);
    }

    pub fn make_all_due(&mut self) {
        self.due = self.searching.len();
    }

    pub fn pop_due(&mut self) -> Option<ConsumerKey> {
        self.due = self.due.checked_sub(1)?;
        self.searching.pop_front()
    }
}

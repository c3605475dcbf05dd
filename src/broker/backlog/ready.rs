//! The backlogs and consumers that the next dispatch has to serve.

use std::collections::VecDeque;

use super::deferred::{Deferred, Work};
use super::pulls::Pulls;
use super::state::Backlog;
use crate::broker::table::{BacklogKey, ConsumerKey};

#[derive(Default)]
pub struct ReadyLists {
    /// The backlogs that have changed, in the order in which they did.
    dirty: VecDeque<BacklogKey>,
    /// The browsers that have room, and the consumers that have room and more bindings to unblock.
    consumers: VecDeque<ConsumerKey>,
    deferred: Deferred,
    pulls: Pulls,
}

impl ReadyLists {
    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty()
            || !self.consumers.is_empty()
            || !self.deferred.is_empty()
            || self.pulls.has_due()
    }

    #[inline]
    pub fn mark_dirty(&mut self, key: BacklogKey, backlog: &mut Backlog) {
        if !std::mem::replace(&mut backlog.is_dirty, true) {
            self.dirty.push_back(key);
        }
    }

    #[inline]
    pub fn push_consumer(&mut self, key: ConsumerKey) {
        self.consumers.push_back(key);
    }

    /// Returns the next changed backlog or, after the last one, the next consumer.
    #[inline]
    pub fn pop(&mut self) -> Option<Work> {
        self.dirty.pop_front().map(Work::Backlog).or_else(|| self.consumers.pop_front().map(Work::Consumer))
    }

    #[inline]
    pub fn deferred(&mut self) -> &mut Deferred {
        &mut self.deferred
    }

    #[inline]
    pub fn pulls(&mut self) -> &mut Pulls {
        &mut self.pulls
    }
}

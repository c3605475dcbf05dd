//! The backlogs and consumers that the next dispatch has to serve.

use std::collections::VecDeque;

use super::state::Backlog;
use crate::broker::table::{BacklogKey, ConsumerKey};

#[derive(Default)]
pub struct ReadyLists {
    /// The backlogs that have changed, in the order in which they did.
    dirty: VecDeque<BacklogKey>,
    /// The browsers that have room, and the consumers that have room and more bindings to unblock.
    consumers: VecDeque<ConsumerKey>,
    /// The consumers whose pull must be answered as soon as no more messages can be found.
    pulling: Vec<ConsumerKey>,
}

impl ReadyLists {
    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty() || !self.consumers.is_empty()
    }

    #[inline]
    pub fn mark_dirty(&mut self, key: BacklogKey, backlog: &mut Backlog) {
        if !std::mem::replace(&mut backlog.is_dirty, true) {
            self.dirty.push_back(key);
        }
    }

    #[inline]
    pub fn pop_dirty(&mut self) -> Option<BacklogKey> {
        self.dirty.pop_front()
    }

    #[inline]
    pub fn push_consumer(&mut self, key: ConsumerKey) {
        self.consumers.push_back(key);
    }

    #[inline]
    pub fn pop_consumer(&mut self) -> Option<ConsumerKey> {
        self.consumers.pop_front()
    }

    #[inline]
    pub fn has_pulls(&self) -> bool {
        !self.pulling.is_empty()
    }

    pub fn push_pull(&mut self, key: ConsumerKey) {
        self.pulling.push(key);
    }

    pub fn remove_pull(&mut self, key: ConsumerKey) {
        self.pulling.retain(|pulling| *pulling != key);
    }

    pub fn take_pulls(&mut self) -> Vec<ConsumerKey> {
        std::mem::take(&mut self.pulling)
    }
}

//! How long a destination's oldest message has been there.

use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::command::{Destination, Millis};

impl Broker {
    /// The message is read once, and its time is kept while it stays the oldest. Unless the caller `may_block`, this
    /// returns `None` while the device has yet to fetch it. The second number is the bytes that were read.
    pub fn oldest_age(&mut self, name: &Destination, may_block: bool) -> Option<(Millis, usize)> {
        let Some(key) = self.destinations.find(name) else { return Some((0, 0)) };
        let destination = &mut self.destinations[key];
        let backlogs = destination.backlogs().iter().map(|key| &self.backlogs[*key]);
        let firsts = backlogs.filter(|it| !matches!(it.role(), Role::History)).flat_map(|backlog| {
            backlog.lanes().iter().filter_map(move |lane| Some((lane.live().first()?, backlog)))
        });
        let Some((seq, backlog)) = firsts.min_by_key(|(seq, _)| *seq) else { return Some((0, 0)) };
        let mut len = 0;
        if destination.oldest.is_none_or(|(known, _)| known != seq) {
            if !may_block && !self.store.is_cached(destination.log(), seq, 1) {
                return None;
            }
            // Dispatch reports a message that cannot be read.
            let message = backlog.read_one(seq, &mut self.store).ok();
            len = message.as_ref().map_or(0, |it| it.payload_len());
            destination.oldest = message.map(|it| (seq, it.broker_in_time));
        }
        Some((destination.oldest.map_or(0, |(_, time)| (self.now - time).max(0)), len))
    }
}

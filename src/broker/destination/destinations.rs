//! All queues and topics, and the indexes that find them.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::counters::Counters;
use super::feeds::Feeds;
use super::state::DestinationState;
use crate::broker::checks::check_name;
use crate::broker::table::{ConsumerKey, DestinationKey, OfDestination, Table};
use crate::command::{Destination, Failure, FailureKind, IdMap};
use crate::store::Id;

#[derive(Default)]
pub struct Destinations {
    table: Table<OfDestination, DestinationState>,
    by_name: IdMap<Destination, DestinationKey>,
    /// Each pattern, with the members of its name.
    patterns: Vec<(DestinationKey, Vec<Destination>)>,
    /// The temporary destinations by the ids of their logs, and so the oldest first.
    temporaries: BTreeMap<Id, DestinationKey>,
    /// The queue consumers with a wildcard, by serial number. Each is bound to every new queue that it covers.
    wildcard_consumers: BTreeMap<Id, ConsumerKey>,
    pub(super) feeds: Feeds,
    /// The sum of all counters, including those of destinations that are gone, but not those of advisory topics.
    totals: Counters,
}

impl Destinations {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub fn find(&self, name: &Destination) -> Option<DestinationKey> {
        self.by_name.get(name).copied()
    }

    pub fn get_mut(&mut self, key: DestinationKey) -> Option<&mut DestinationState> {
        self.table.get_mut(key)
    }

    /// Resumes a walk at the index of a key.
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = (DestinationKey, &DestinationState)> {
        self.table.iter_from(index)
    }

    pub fn temporaries(&self) -> impl Iterator<Item = DestinationKey> {
        self.temporaries.values().copied()
    }

    /// Returns the queues and topics that a name, a wildcard or a composite covers, the oldest first.
    pub fn covered_by(&self, pattern: &Destination) -> Vec<DestinationKey> {
        let members = pattern.members();
        let mut keys: Vec<DestinationKey> = if members.iter().any(Destination::is_wildcard) {
            let covered = self.table.iter().filter(|(_, it)| !it.is_pattern() && covers(&members, it.name()));
            covered.map(|(key, _)| key).collect()
        } else {
            members.iter().filter_map(|member| self.find(member)).collect()
        };
        keys.sort_by_key(|key| self[*key].log());
        keys
    }

    /// Returns a destination, and then the patterns that get a copy of its messages.
    #[inline]
    pub fn with_patterns(&self, key: DestinationKey) -> impl Iterator<Item = &DestinationState> {
        let destination = &self[key];
        std::iter::once(destination).chain(destination.patterns.iter().map(|pattern| &self[*pattern]))
    }

    pub fn patterns_over(&self, topic: &Destination) -> impl Iterator<Item = DestinationKey> {
        self.patterns.iter().filter(|(_, members)| covers(members, topic)).map(|(key, _)| *key)
    }

    pub fn wildcard_consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.wildcard_consumers.values().copied()
    }

    pub fn add_wildcard_consumer(&mut self, serial: Id, consumer: ConsumerKey) {
        self.wildcard_consumers.insert(serial, consumer);
    }

    pub fn remove_wildcard_consumer(&mut self, serial: Id) {
        self.wildcard_consumers.remove(&serial);
    }

    pub fn totals(&self) -> &Counters {
        &self.totals
    }

    /// Applies the same update to a destination's counters and to the totals.
    #[inline]
    pub fn count(&mut self, key: DestinationKey, update: impl Fn(&mut Counters)) -> &mut DestinationState {
        let destination = &mut self.table[key];
        update(&mut destination.counters);
        if !destination.is_advisory() {
            update(&mut self.totals);
        }
        destination
    }

    pub(super) fn insert(&mut self, mut destination: DestinationState) -> DestinationKey {
        let name = destination.name().clone();
        // A pattern that names a temporary topic before the topic exists is not its owner's, and must not get copies.
        if !destination.is_pattern() && destination.owner().is_none() {
            destination.patterns = self.patterns_over(&name).collect();
        }
        let key = self.table.insert(destination);
        self.by_name.insert(name.clone(), key);
        let destination = &self.table[key];
        if destination.owner().is_some() {
            self.temporaries.insert(destination.log(), key);
        }
        if let Some(feed) = &destination.feed {
            self.feeds.add(key, feed);
        }
        if destination.is_pattern() {
            self.covered_by(&name).into_iter().for_each(|topic| self[topic].patterns.push(key));
            self.patterns.push((key, name.members()));
        }
        key
    }

    pub(super) fn remove(&mut self, key: DestinationKey) -> Option<DestinationState> {
        let destination = self.table.remove(key)?;
        self.by_name.remove(destination.name());
        self.temporaries.remove(&destination.log());
        if let Some(feed) = &destination.feed {
            self.feeds.remove(key, feed);
        } else if destination.is_virtual_topic() {
            self.feeds.invalidate(destination.name());
        }
        if destination.is_pattern() {
            self.patterns.retain(|(pattern, _)| *pattern != key);
            for topic in self.covered_by(destination.name()) {
                self[topic].patterns.retain(|pattern| *pattern != key);
            }
        }
        Some(destination)
    }
}

impl Index<DestinationKey> for Destinations {
    type Output = DestinationState;

    #[inline]
    #[track_caller]
    fn index(&self, key: DestinationKey) -> &DestinationState {
        &self.table[key]
    }
}

impl IndexMut<DestinationKey> for Destinations {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: DestinationKey) -> &mut DestinationState {
        &mut self.table[key]
    }
}

pub fn covers(members: &[Destination], destination: &Destination) -> bool {
    members.iter().any(|member| member.matches(destination))
}

/// Checks a name that a client has given, and returns its members.
pub fn checked_members(destination: &Destination) -> Result<Vec<Destination>, Failure> {
    check_name(destination.name(), "destination's name", FailureKind::InvalidDestination)?;
    let members = destination.members();
    match members.is_empty() {
        true => {
            Err(FailureKind::InvalidDestination.because(format_args!("{destination} names no destination")))
        }
        false => Ok(members),
    }
}

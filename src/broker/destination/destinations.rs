//! All queues and topics, and the indexes that find them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::caps::Caps;
use super::counters::Counters;
use super::feeds::Feeds;
use super::segments::{NameIndex, WildcardIndex};
use super::state::{DestinationState, is_pattern};
use crate::broker::budget::{LOOK, MATCH, PUSH};
use crate::broker::checks::check_name;
use crate::broker::table::{ConsumerKey, DestinationKey, OfDestination, Table};
use crate::command::{Destination, Failure, FailureKind, IdMap};
use crate::config::Settings;
use crate::store::Id;

#[derive(Default)]
pub struct Destinations {
    table: Table<OfDestination, DestinationState>,
    by_name: IdMap<Destination, DestinationKey>,
    /// All destinations but the patterns, by their slots in the table.
    names: NameIndex,
    /// The patterns, by the ids of their logs.
    patterns: WildcardIndex<DestinationKey>,
    /// The temporary destinations by the ids of their logs, and so the oldest first.
    temporaries: BTreeMap<Id, DestinationKey>,
    /// The queue consumers with a wildcard, by serial number. Each is bound to every new queue that it covers.
    wildcard_consumers: WildcardIndex<ConsumerKey>,
    work: Cell<usize>,
    pub(super) feeds: Feeds,
    pub(super) caps: Caps,
    advisory_count: usize,
    /// Counts the pairs of a pattern and a topic that it covers.
    pattern_matches: usize,
    /// The advisory topics that were created in this turn.
    pub(super) new_advisory_topics: Vec<DestinationKey>,
    /// The sum of all counters, including those of destinations that are gone, but not those of advisory topics.
    totals: Counters,
}

impl Destinations {
    pub fn new(settings: &Settings) -> Self {
        Self { caps: Caps::new(settings.policies.capped_patterns().cloned()), ..Self::default() }
    }

    pub(super) fn recount_caps(&mut self, settings: &Settings) {
        self.caps = Self::new(settings).caps;
        self.table.iter_from(0).for_each(|(_, it)| self.caps.add(it.name(), it.is_listed().into()));
    }

    /// Applies new virtual topics, composites and mirrors.
    pub fn reroute(&mut self, settings: &Settings) {
        self.feeds = Feeds::default();
        for key in self.table.iter_from(0).map(|(key, _)| key).collect::<Vec<_>>() {
            self.table[key].set_routes(settings);
            self.table[key].feed.iter().for_each(|feed| self.feeds.add(key, feed));
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub fn find(&self, name: &Destination) -> Option<DestinationKey> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, key: DestinationKey) -> Option<&DestinationState> {
        self.table.get(key)
    }

    pub fn get_mut(&mut self, key: DestinationKey) -> Option<&mut DestinationState> {
        self.table.get_mut(key)
    }

    /// Resumes a walk at the index of a key.
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = (DestinationKey, &DestinationState)> {
        self.table.iter_from(index)
    }

    /// Returns the keys of some destinations, and of the patterns that get copies of their messages.
    pub fn logs_of<'a>(
        &'a self,
        targets: &'a [DestinationKey],
    ) -> impl Iterator<Item = DestinationKey> + Clone {
        targets.iter().flat_map(|target| std::iter::once(target).chain(self[*target].patterns())).copied()
    }

    pub fn advisory_count(&self) -> usize {
        self.advisory_count
    }

    pub fn pattern_matches(&self) -> usize {
        self.pattern_matches
    }

    /// Counts the topics that a new pattern would cover, or the wildcards that would cover a new destination.
    pub fn matches_of(&self, name: &Destination) -> usize {
        match name.is_queue() {
            true => self.wildcard_consumers_of(name).len(),
            false if is_pattern(name) => self.covered_by(name).len(),
            false => self.patterns_over(name).count(),
        }
    }

    pub fn temporaries(&self) -> impl Iterator<Item = DestinationKey> {
        self.temporaries.values().copied()
    }

    /// Returns the queues and topics that a name, a wildcard or a composite covers, the oldest first.
    pub fn covered_by(&self, pattern: &Destination) -> Vec<DestinationKey> {
        let mut found = Vec::new();
        for member in pattern.members() {
            if member.is_wildcard() {
                let candidates = self.names.candidates(&member).inspect(|_| self.note_work(LOOK + MATCH));
                let candidates = candidates.filter_map(|slot| self.table.iter_from(slot).next());
                found.extend(
                    candidates.filter(|(_, it)| member.matches(it.name())).map(|(key, it)| (it.log(), key)),
                );
            } else {
                found.extend(self.find(&member).map(|key| (self[key].log(), key)));
            }
            // The members of a composite may all cover the same destinations.
            if found.len() > 2 * self.table.len() {
                found.sort();
                found.dedup();
            }
        }
        found.sort();
        found.dedup();
        found.into_iter().map(|(_, key)| key).collect()
    }

    /// Returns a destination, and then the patterns that get a copy of its messages.
    #[inline]
    pub fn with_patterns(&self, key: DestinationKey) -> impl Iterator<Item = &DestinationState> {
        let destination = &self[key];
        std::iter::once(destination).chain(destination.patterns.iter().map(|pattern| &self[*pattern]))
    }

    /// Returns the patterns that cover a topic, the oldest first.
    pub fn patterns_over(&self, topic: &Destination) -> impl Iterator<Item = DestinationKey> {
        self.search(&self.patterns, topic).into_iter()
    }

    /// Returns the wildcard consumers that cover a queue, the oldest first.
    pub fn wildcard_consumers_of(&self, queue: &Destination) -> Vec<ConsumerKey> {
        self.search(&self.wildcard_consumers, queue)
    }

    fn search<T: Copy>(&self, index: &WildcardIndex<T>, name: &Destination) -> Vec<T> {
        let (found, looks) = index.covering(name);
        self.note_work(looks * MATCH);
        found
    }

    pub fn add_wildcard_consumer(&mut self, serial: Id, consumer: ConsumerKey, members: Vec<Destination>) {
        self.wildcard_consumers.insert(serial, consumer, members);
    }

    pub fn remove_wildcard_consumer(&mut self, serial: Id) {
        self.wildcard_consumers.remove(serial);
    }

    /// Counts the work of a search, whose caller may have no access to the turn's budget.
    pub fn note_work(&self, units: usize) {
        self.work.set(self.work.get() + units);
    }

    /// Returns the units of work that searches have taken since the last call.
    #[inline(always)]
    pub fn take_work(&mut self) -> usize {
        self.work.take()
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
            destination.patterns.sort_unstable();
            self.pattern_matches += destination.patterns.len();
        }
        self.advisory_count += usize::from(destination.is_advisory());
        self.caps.add(&name, destination.is_listed().into());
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
            self.patterns.insert(destination.log(), key, name.members());
            for topic in self.covered_by(&name) {
                let patterns = &mut self[topic].patterns;
                patterns.insert(patterns.partition_point(|pattern| *pattern < key), key);
                self.pattern_matches += 1;
                self.note_work(PUSH);
            }
        } else {
            self.names.insert(&name, key.index());
        }
        key
    }

    pub(super) fn remove(&mut self, key: DestinationKey) -> Option<DestinationState> {
        let destination = self.table.remove(key)?;
        self.by_name.remove(destination.name());
        self.temporaries.remove(&destination.log());
        self.pattern_matches -= destination.patterns.len();
        self.advisory_count -= usize::from(destination.is_advisory());
        self.caps.add(destination.name(), -isize::from(destination.is_listed()));
        if let Some(feed) = &destination.feed {
            self.feeds.remove(key, feed);
        } else if destination.is_virtual_topic() {
            self.feeds.invalidate(destination.name());
        }
        if destination.is_pattern() {
            self.patterns.remove(destination.log());
            for topic in self.covered_by(destination.name()) {
                if let Ok(index) = self[topic].patterns.binary_search(&key) {
                    self[topic].patterns.remove(index);
                    self.pattern_matches -= 1;
                }
                self.note_work(PUSH);
            }
        } else {
            self.names.remove(destination.name(), key.index());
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

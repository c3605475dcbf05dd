//! Policy entries by wildcard, and which of them hold for a destination.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Policy;
use super::policy_keys::{Assignment, PolicyBuilder};
use crate::command::{Destination, DestinationKind};

/// Each key of a destination's policy comes from the most specific matching entry that sets it.
#[derive(Debug, Default)]
pub struct Policies {
    /// The assignments that apply where no entry says otherwise.
    pub(super) defaults: Vec<Assignment>,
    /// The entries, with the least specific first.
    pub(super) entries: Vec<Entry>,
    /// A cache of policies, keyed by the indices of the matching entries, so that destinations share their
    /// policy.
    resolved: Mutex<HashMap<Vec<usize>, Arc<Policy>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub pattern: Destination,
    pub assignments: Vec<Assignment>,
}

impl PartialEq for Policies {
    fn eq(&self, other: &Self) -> bool {
        (&self.defaults, &self.entries) == (&other.defaults, &other.entries)
    }
}

impl Clone for Policies {
    fn clone(&self) -> Self {
        Self { defaults: self.defaults.clone(), entries: self.entries.clone(), resolved: Mutex::default() }
    }
}

impl Policies {
    pub fn resolve(&self, destination: &Destination) -> Arc<Policy> {
        let destination = match destination.kind() {
            DestinationKind::TempQueue => &Destination::queue(destination.name().clone()),
            DestinationKind::TempTopic => &Destination::topic(destination.name().clone()),
            DestinationKind::Queue | DestinationKind::Topic => destination,
        };
        let matching =
            (0..self.entries.len()).filter(|&index| self.entries[index].pattern.matches(destination));
        let mut resolved = self.resolved.lock().unwrap_or_else(PoisonError::into_inner);
        let policy = resolved.entry(matching.collect()).or_insert_with_key(|indices| {
            let assignments = indices.iter().flat_map(|&index| &self.entries[index].assignments);
            Arc::new(PolicyBuilder::policy(self.defaults.iter().chain(assignments)))
        });
        Arc::clone(policy)
    }

    /// Returns the patterns of the entries that set `max_destinations`, with the least specific first.
    pub fn capped_patterns(&self) -> impl DoubleEndedIterator<Item = &Destination> {
        let is_capped = |entry: &&Entry| entry.assignments.iter().any(|it| it.name() == "max_destinations");
        self.entries.iter().filter(is_capped).map(|entry| &entry.pattern)
    }

    /// Sets a key for the destinations that match `pattern`, or for all.
    pub(super) fn set(&mut self, pattern: Option<&Destination>, assignment: Assignment) {
        self.resolved = Mutex::default();
        let Some(pattern) = pattern else { return self.defaults.push(assignment) };
        let index = self.entries.iter().position(|entry| entry.pattern == *pattern).unwrap_or_else(|| {
            let rank = specificity(pattern);
            let index = self.entries.partition_point(|entry| specificity(&entry.pattern) <= rank);
            self.entries.insert(index, Entry { pattern: pattern.clone(), assignments: Vec::new() });
            index
        });
        self.entries[index].assignments.push(assignment);
    }
}

/// Orders patterns that match one name: at the first segment where they differ, a word beats `*`,
/// which beats `>`.
pub fn specificity(pattern: &Destination) -> Vec<u8> {
    let rank = |segment: &[u8]| match segment {
        b">" => 0,
        b"*" => 1,
        _ => 2,
    };
    // The end counts as a word, so that `a` beats `a.>`.
    pattern.segments().map(rank).chain([2]).collect()
}

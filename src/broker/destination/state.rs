//! Queues and topics, and how they are found.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::broker::destination::counters::Counters;
use crate::broker::destination::virtual_topic::{Feed, Feeds};
use crate::broker::memory::ChargedMessage;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey, OfDestination, Table};
use crate::broker::{PeerId, check_name};
use crate::command::{Destination, Failure, FailureKind, IdMap, Millis};
use crate::config::Policy;
use crate::store::{Id, Seq};

pub struct DestinationState {
    pub destination: Destination,
    /// Also the id of its fact.
    pub log: Id,
    pub next_seq: Seq,
    pub policy: Arc<Policy>,
    /// A queue's one, or a topic's subscriptions and history, in the order of their readers' ids.
    pub backlogs: Vec<BacklogKey>,
    pub history: Option<BacklogKey>,
    /// The last message that was marked `ActiveMQ.Retain`.
    pub last_value: Option<ChargedMessage>,
    /// A wildcard or composite topic that somebody subscribes to. Nothing is sent to it: it gets a copy from each
    /// topic that it covers, so that its subscribers see them all in one order.
    pub is_pattern: bool,
    /// Whether clients may send to it: its name is no wildcard and no composite.
    pub is_addressable: bool,
    pub is_advisory: bool,
    /// The patterns that cover this topic.
    pub patterns: Vec<DestinationKey>,
    /// The entry of the settings' composites that forwards what is sent here.
    pub composite: Option<usize>,
    pub is_virtual_topic: bool,
    /// The virtual topics that this queue collects from.
    pub feed: Option<Feed>,
    /// Of a temporary destination.
    pub owner: Option<PeerId>,
    pub is_stored: bool,
    pub browsers: usize,
    /// Whether sends are being held back, as last announced.
    pub is_full: bool,
    pub warned_at: Option<Millis>,
    pub last_active: Millis,
    pub collect_at: Option<Millis>,
    pub trim_at: Option<Millis>,
    pub counters: Counters,
}

impl DestinationState {
    /// Whether clients and operators know of it as a destination.
    pub fn is_listed(&self) -> bool {
        !self.is_pattern && !self.is_advisory
    }

    /// Whether what is sent here goes to no other place.
    #[inline]
    pub fn keeps_its_messages(&self) -> bool {
        !self.is_pattern && !self.is_virtual_topic && self.composite.is_none()
    }

    /// Whether there is more to ask than the store before it takes a message.
    #[inline]
    pub fn has_quota(&self) -> bool {
        self.policy.max_messages.is_some() || self.policy.max_bytes.is_some() || self.is_full
    }
}

#[derive(Default)]
pub struct Destinations {
    pub table: Table<OfDestination, DestinationState>,
    pub by_name: IdMap<Destination, DestinationKey>,
    /// With their members.
    pub patterns: Vec<(DestinationKey, Vec<Destination>)>,
    /// By age.
    pub temporaries: BTreeMap<Id, DestinationKey>,
    /// The queue consumers with a wildcard, by age. They get a seat at each new queue that they cover.
    pub wildcard_consumers: BTreeMap<Id, ConsumerKey>,
    pub feeds: Feeds,
}

impl Destinations {
    #[inline]
    pub fn find(&self, destination: &Destination) -> Option<DestinationKey> {
        self.by_name.get(destination).copied()
    }

    /// The queues and topics that a name, a wildcard or a composite of them covers, oldest first.
    pub fn covered_by(&self, pattern: &Destination) -> Vec<DestinationKey> {
        let members = pattern.members();
        let mut keys: Vec<DestinationKey> = if members.iter().any(Destination::is_wildcard) {
            let destinations = self
                .table
                .iter()
                .filter(|(_, place)| !place.is_pattern && covers(&members, &place.destination));
            destinations.map(|(key, _)| key).collect()
        } else {
            members.iter().filter_map(|member| self.find(member)).collect()
        };
        keys.sort_by_key(|key| self[*key].log);
        keys
    }

    /// A place, and the patterns that get a copy of its messages.
    #[inline]
    pub fn logs_of(&self, key: DestinationKey) -> impl Iterator<Item = &DestinationState> {
        let place = &self[key];
        std::iter::once(place).chain(place.patterns.iter().map(|pattern| &self[*pattern]))
    }

    pub fn patterns_over(&self, topic: &Destination) -> impl Iterator<Item = DestinationKey> {
        self.patterns.iter().filter(|(_, members)| covers(members, topic)).map(|(key, _)| *key)
    }

    pub fn note_activity(&mut self, destination: &Destination, now: Millis) {
        if let Some(key) = self.find(destination) {
            self[key].last_active = now;
        }
    }
}

pub fn covers(members: &[Destination], destination: &Destination) -> bool {
    members.iter().any(|member| member.matches(destination))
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

/// The members of a destination as a client has named it.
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

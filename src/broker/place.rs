//! Queues and topics: how they come to be, and how they go.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::agenda::Chore;
use super::backlog::{Backlog, Role};
use super::table::{BacklogKey, ConsumerKey, OfPlace, PlaceKey, Table};
use super::virtual_topic::Feed;
use super::{Broker, LinkId, check_limit, check_name, millis, required};
use crate::command::{Destination, DestinationInfo, Failure, FailureKind, IdMap, Millis};
use crate::config::{Policy, Right};
use crate::store::{Fact, Id, Seq};

/// Since the broker started.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub enqueued: u64,
    pub enqueued_bytes: u64,
    pub dispatched: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub waits: Waits,
}

/// The times from arrival to acknowledgement.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
}

impl Waits {
    #[inline]
    pub fn add(&mut self, wait: Millis) {
        let wait = wait.max(0) as u64;
        self.merge(Self { count: 1, sum: wait, min: wait, max: wait });
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.sum = self.sum.saturating_add(other.sum);
        self.count += other.count;
    }
}

pub struct Place {
    pub destination: Destination,
    /// Also the id of its fact.
    pub log: Id,
    pub next_seq: Seq,
    pub policy: Arc<Policy>,
    /// A queue's one, or a topic's subscriptions and history, in the order of their readers' ids.
    pub backlogs: Vec<BacklogKey>,
    pub history: Option<BacklogKey>,
    /// A wildcard or composite topic that somebody subscribes to. Nothing is sent to it: it gets a copy from each
    /// topic that it covers, so that its subscribers see them all in one order.
    pub is_pattern: bool,
    is_advisory: bool,
    /// The patterns that cover this topic.
    pub patterns: Vec<PlaceKey>,
    /// The entry of the settings' composites that forwards what is sent here.
    pub composite: Option<usize>,
    pub is_virtual_topic: bool,
    /// The virtual topic that this queue collects from.
    pub feed: Option<Feed>,
    /// Of a temporary destination.
    pub owner: Option<LinkId>,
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

impl Place {
    /// Whether clients and operators know of it as a destination.
    pub fn is_listed(&self) -> bool {
        !self.is_pattern && !self.is_advisory
    }
}

#[derive(Default)]
pub struct Places {
    pub table: Table<OfPlace, Place>,
    by_name: IdMap<Destination, PlaceKey>,
    /// With their members.
    patterns: Vec<(PlaceKey, Vec<Destination>)>,
    /// By age.
    pub temporaries: BTreeMap<Id, PlaceKey>,
    /// The queue consumers with a wildcard, by age. They get a seat at each new queue that they cover.
    pub roamers: BTreeMap<Id, ConsumerKey>,
    /// The queues that collect from each virtual topic.
    pub fed_by: IdMap<Destination, Vec<PlaceKey>>,
}

impl Places {
    #[inline]
    pub fn find(&self, destination: &Destination) -> Option<PlaceKey> {
        self.by_name.get(destination).copied()
    }

    /// The queues and topics that a name, a wildcard or a composite of them covers, oldest first.
    pub fn covered_by(&self, pattern: &Destination) -> Vec<PlaceKey> {
        let members = pattern.members();
        let mut keys: Vec<PlaceKey> = if members.iter().any(Destination::is_wildcard) {
            let places = self
                .table
                .iter()
                .filter(|(_, place)| !place.is_pattern && covers(&members, &place.destination));
            places.map(|(key, _)| key).collect()
        } else {
            members.iter().filter_map(|member| self.find(member)).collect()
        };
        keys.sort_by_key(|key| self[*key].log);
        keys
    }

    pub fn patterns_over(&self, topic: &Destination) -> impl Iterator<Item = PlaceKey> {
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

impl Index<PlaceKey> for Places {
    type Output = Place;

    #[inline]
    #[track_caller]
    fn index(&self, key: PlaceKey) -> &Place {
        &self.table[key]
    }
}

impl IndexMut<PlaceKey> for Places {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: PlaceKey) -> &mut Place {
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

impl Broker {
    /// The place of a name that a client uses, made on the spot if the client may do that.
    pub(super) fn open_place(
        &mut self,
        link: LinkId,
        destination: &Destination,
    ) -> Result<PlaceKey, Failure> {
        if let Some(key) = self.places.find(destination) {
            return Ok(key);
        }
        if destination.is_temporary() {
            return Err(FailureKind::NoSuchDestination.because(destination));
        }
        if !is_pattern(destination) && !destination.is_advisory() && !self.is_virtual_topic(destination) {
            self.check_right(link, Right::Admin, destination)?;
        }
        self.check_room_for_place()?;
        Ok(self.create_place(destination, None))
    }

    pub(super) fn check_room_for_place(&self) -> Result<(), Failure> {
        check_limit(self.places.table.len(), self.settings.limits.destinations, "destinations")
    }

    /// For the broker's own sends. `None` for a temporary destination that is gone.
    #[inline]
    pub(super) fn ensure_place(&mut self, destination: &Destination) -> Option<PlaceKey> {
        let known = self.places.find(destination);
        known.or_else(|| (!destination.is_temporary()).then(|| self.create_place(destination, None)))
    }

    fn create_place(&mut self, destination: &Destination, owner: Option<LinkId>) -> PlaceKey {
        let log = self.next_id();
        let key = self.insert_place(destination, log, owner);
        if self.places[key].is_listed() && owner.is_none() {
            self.store_place(key);
        }
        if destination.is_queue() {
            self.open_backlog(key, log, Role::Queue, owner.is_none().then_some(log), None);
        }
        self.furnish_place(key);
        if self.places[key].is_listed() {
            self.advise_destination(key, DestinationInfo::ADD);
        }
        key
    }

    /// Enters a place, new or recovered, that has no backlog yet.
    pub(super) fn insert_place(
        &mut self,
        destination: &Destination,
        log: Id,
        owner: Option<LinkId>,
    ) -> PlaceKey {
        let is_pattern = is_pattern(destination);
        let key = self.places.table.insert(Place {
            destination: destination.clone(),
            log,
            // Each message draws an id, so no earlier run has come this far in any log.
            next_seq: self.ids.next,
            policy: self.settings.policies.resolve(destination),
            backlogs: Vec::new(),
            history: None,
            is_pattern,
            is_advisory: destination.is_advisory(),
            patterns: if is_pattern { Vec::new() } else { self.places.patterns_over(destination).collect() },
            composite: self
                .settings
                .composites
                .iter()
                .position(|composite| composite.from.matches(destination)),
            is_virtual_topic: self.is_virtual_topic(destination),
            feed: self.feed_of(destination),
            owner,
            is_stored: false,
            browsers: 0,
            is_full: false,
            warned_at: None,
            last_active: self.now,
            collect_at: None,
            trim_at: None,
            counters: Counters::default(),
        });
        self.places.by_name.insert(destination.clone(), key);
        if let Some(owner) = owner {
            self.places.temporaries.insert(log, key);
            self.clients[owner].temporaries.insert(key);
        }
        if let Some(topic) = self.places[key].feed.as_ref().map(|feed| feed.topic.clone()) {
            self.places.fed_by.entry(topic).or_default().push(key);
        }
        if is_pattern {
            self.places
                .covered_by(destination)
                .into_iter()
                .for_each(|topic| self.places[topic].patterns.push(key));
            self.places.patterns.push((key, destination.members()));
        }
        key
    }

    /// Gives a place what its policy and the open wildcards call for.
    pub(super) fn furnish_place(&mut self, key: PlaceKey) {
        let place = &self.places[key];
        if !place.is_listed() || place.owner.is_some() {
            return;
        }
        if place.destination.is_queue() {
            self.seat_roamers(key);
        } else {
            if place.policy.retention.is_some() {
                self.retain(key);
            }
            self.create_queues_for_roamers(key);
        }
        self.plan_collection(key, self.now);
    }

    pub(super) fn store_place(&mut self, key: PlaceKey) {
        let place = &mut self.places[key];
        place.is_stored = true;
        let paused =
            place.destination.is_queue() && place.backlogs.iter().any(|it| self.backlogs[*it].is_paused);
        self.store.define(place.log, Fact::Destination { destination: place.destination.clone(), paused });
    }

    /// A backlog with an `owner`, the id of a fact, survives a restart. It starts with what the history `like` has.
    pub(super) fn open_backlog(
        &mut self,
        place: PlaceKey,
        reader: Id,
        role: Role,
        owner: Option<Id>,
        like: Option<BacklogKey>,
    ) -> BacklogKey {
        self.store.open_reader(
            reader,
            self.places[place].log,
            owner,
            like.map(|like| self.backlogs[like].reader),
        );
        let key = self.insert_backlog(place, reader, role);
        if let Some(history) = like {
            self.inherit(key, history);
        }
        key
    }

    pub(super) fn insert_backlog(&mut self, key: PlaceKey, reader: Id, role: Role) -> BacklogKey {
        let place = &mut self.places[key];
        let is_history = matches!(role, Role::History);
        let backlog = self.backlogs.insert(Backlog::new(key, place.log, reader, role, place.policy.clone()));
        place.backlogs.push(backlog);
        if is_history {
            place.history = Some(backlog);
        }
        backlog
    }

    /// Discards a subscription's backlog, and with the last one a place that only subscriptions had a use for.
    pub(super) fn close_subscription(&mut self, key: BacklogKey) {
        let Some(&Backlog { place: place_key, reader, .. }) = self.backlogs.get(key) else { return };
        let place = &mut self.places[place_key];
        if let Ok(position) =
            place.backlogs.binary_search_by_key(&reader, |other| self.backlogs[*other].reader)
        {
            place.backlogs.remove(position);
        }
        place.last_active = self.now;
        let is_spent = place.backlogs.is_empty() && !place.is_listed();
        self.drop_backlog(key);
        if is_spent {
            self.remove_place(place_key);
        }
    }

    fn drop_backlog(&mut self, key: BacklogKey) {
        let Some(mut backlog) = self.backlogs.remove(key) else { return };
        self.agenda.withdraw(&mut backlog.expiry.planned, Chore::Expire(key));
        self.store.close_reader(backlog.reader);
        if matches!(backlog.role, Role::Durable(_) | Role::Position { .. }) {
            self.store.forget(backlog.reader);
            self.durables.remove(&backlog);
        }
        for consumer in backlog.seating.consumers() {
            self.consumers[consumer].seats.retain(|(seated_at, _)| *seated_at != key);
        }
        self.note_room();
    }

    /// With all its messages and subscriptions, whoever uses it.
    pub(super) fn remove_place(&mut self, key: PlaceKey) {
        if self.places[key].is_listed() {
            self.advise_destination(key, DestinationInfo::REMOVE);
        }
        let Some(mut place) = self.places.table.remove(key) else { return };
        self.places.by_name.remove(&place.destination);
        self.agenda.withdraw(&mut place.collect_at, Chore::Collect(key));
        self.agenda.withdraw(&mut place.trim_at, Chore::Trim(key));
        place.backlogs.into_iter().for_each(|backlog| self.drop_backlog(backlog));
        if place.is_stored {
            self.store.forget(place.log);
        }
        if let Some(owner) = place.owner {
            self.places.temporaries.remove(&place.log);
            self.clients[owner].temporaries.remove(&key);
        }
        if let Some(Feed { topic, .. }) = place.feed
            && let Some(mut queues) = self.places.fed_by.remove(&topic)
        {
            queues.retain(|queue| *queue != key);
            self.places.fed_by.extend((!queues.is_empty()).then_some((topic, queues)));
        }
        if place.is_pattern {
            self.places.patterns.retain(|(pattern, _)| *pattern != key);
            for topic in self.places.covered_by(&place.destination) {
                self.places[topic].patterns.retain(|pattern| *pattern != key);
            }
        }
    }

    /// Browsers and offline durable subscriptions count.
    pub(super) fn consumer_count(&self, key: PlaceKey) -> usize {
        let place = &self.places[key];
        let seated = |backlog: &BacklogKey| self.backlogs[*backlog].seating.seats.len();
        if place.destination.is_queue() {
            return place.browsers + place.backlogs.iter().map(seated).sum::<usize>();
        }
        let direct = match place.history {
            None => place.backlogs.len(),
            Some(_) => (place.backlogs.iter())
                .map(|key| if matches!(self.backlogs[*key].role, Role::Durable(_)) { 1 } else { seated(key) })
                .sum(),
        };
        direct + place.patterns.iter().map(|pattern| self.places[*pattern].backlogs.len()).sum::<usize>()
    }

    /// Updates a place's counters and the totals alike.
    #[inline]
    pub(super) fn count(&mut self, key: PlaceKey, update: impl Fn(&mut Counters)) {
        let place = &mut self.places[key];
        update(&mut place.counters);
        if !place.is_advisory {
            update(&mut self.totals);
        }
    }

    pub(super) fn control_destination(
        &mut self,
        link: LinkId,
        info: &DestinationInfo,
    ) -> Result<(), Failure> {
        let members = checked_members(&required(&info.destination, "destination")?.normalized())?;
        members.iter().try_for_each(|destination| match info.operation_type {
            DestinationInfo::REMOVE => self.destroy(link, destination),
            _ if destination.is_wildcard() => {
                Err(FailureKind::InvalidDestination.because(format_args!("{destination} is a wildcard")))
            }
            DestinationInfo::ADD if destination.is_temporary() => self.add_temporary(link, destination),
            DestinationInfo::ADD if self.places.find(destination).is_some() => Ok(()),
            DestinationInfo::ADD => {
                self.check_right(link, Right::Admin, destination)?;
                self.open_place(link, destination).map(drop)
            }
            DestinationInfo::RETAIN => {
                self.check_right(link, Right::Write, destination)?;
                self.open_retained(link, destination).map(drop)
            }
            other => Err(FailureKind::General.because(format_args!("Invalid destination operation {other}"))),
        })
    }

    fn add_temporary(&mut self, link: LinkId, destination: &Destination) -> Result<(), Failure> {
        match self.places.find(destination) {
            Some(key) => self.check_owner(link, key),
            None => {
                self.check_room_for_place()?;
                self.create_place(destination, Some(link));
                Ok(())
            }
        }
    }

    pub(super) fn check_owner(&self, link: LinkId, key: PlaceKey) -> Result<(), Failure> {
        let Place { owner, destination, .. } = &self.places[key];
        if owner.is_none_or(|owner| owner == link) {
            return Ok(());
        }
        Err(FailureKind::InvalidDestination
            .because(format_args!("{destination} belongs to another connection")))
    }

    fn destroy(&mut self, link: LinkId, destination: &Destination) -> Result<(), Failure> {
        self.check_right(link, Right::Admin, destination)?;
        let mut doomed = self.places.covered_by(destination);
        doomed.retain(|key| self.places[*key].is_listed());
        for &key in &doomed {
            self.check_owner(link, key)?;
            let Place { destination, owner, .. } = &self.places[key];
            if owner.is_none() && self.consumer_count(key) > 0 {
                let reason = format_args!("Destination still has an active subscription: {destination}");
                return Err(FailureKind::General.because(reason));
            }
        }
        doomed.into_iter().for_each(|key| self.remove_place(key));
        Ok(())
    }

    fn plan_collection(&mut self, key: PlaceKey, idle_since: Millis) {
        let place = &mut self.places[key];
        if place.policy.gc_inactive_destinations && !self.settings.destinations.contains(&place.destination) {
            let timeout = millis(place.policy.inactive_timeout_before_gc).max(super::RETRY_DELAY);
            self.agenda.plan_once(
                &mut place.collect_at,
                idle_since.saturating_add(timeout),
                Chore::Collect(key),
            );
        }
    }

    pub(super) fn collect_if_inactive(&mut self, key: PlaceKey) {
        let Some(place) = self.places.table.get_mut(key) else { return };
        place.collect_at = None;
        let place = &self.places[key];
        let is_in_use = self.consumer_count(key) > 0
            || self.clients.producer_count(&place.destination) > 0
            || place.backlogs.iter().any(|backlog| self.backlogs[*backlog].depth() > 0);
        let idle_since = if is_in_use { self.now } else { place.last_active };
        if is_in_use || self.now - idle_since < millis(place.policy.inactive_timeout_before_gc) {
            return self.plan_collection(key, idle_since);
        }
        log::info!("{} is removed, being empty and unused", place.destination);
        self.remove_place(key);
    }
}

fn is_pattern(destination: &Destination) -> bool {
    destination.is_composite() || destination.is_wildcard()
}

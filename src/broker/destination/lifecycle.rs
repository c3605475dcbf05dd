//! How places and their backlogs come to be, and how they go.

use crate::broker::backlog::{Backlog, Role};
use crate::broker::destination::counters::Counters;
use crate::broker::destination::state::DestinationState;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::Task;
use crate::broker::{Broker, PeerId, check_limit, millis};
use crate::command::{Destination, DestinationInfo, Failure, FailureKind, Millis};
use crate::config::Right;
use crate::store::{Id, Metadata};

impl Broker {
    /// The place of a name that a client uses, made on the spot if the client may do that.
    pub(in crate::broker) fn open_destination(
        &mut self,
        peer: PeerId,
        destination: &Destination,
    ) -> Result<DestinationKey, Failure> {
        if let Some(key) = self.destinations.find(destination) {
            return Ok(key);
        }
        if destination.is_temporary() && !is_pattern(destination) {
            return Err(FailureKind::NoSuchDestination.because(destination));
        }
        if !is_pattern(destination) && !destination.is_advisory() && !self.is_virtual_topic(destination) {
            self.check_right(peer, Right::Admin, destination)?;
        }
        self.check_destination_limit()?;
        Ok(self.create_destination(destination, None))
    }

    pub(in crate::broker) fn check_destination_limit(&self) -> Result<(), Failure> {
        check_limit(self.destinations.table.len(), self.settings.limits.destinations, "destinations")
    }

    /// For the broker's own sends. `None` for a temporary destination that is gone.
    #[inline]
    pub(in crate::broker) fn ensure_destination(
        &mut self,
        destination: &Destination,
    ) -> Option<DestinationKey> {
        let known = self.destinations.find(destination);
        known.or_else(|| (!destination.is_temporary()).then(|| self.create_destination(destination, None)))
    }

    pub(in crate::broker) fn create_destination(
        &mut self,
        destination: &Destination,
        owner: Option<PeerId>,
    ) -> DestinationKey {
        let log = self.next_id();
        let key = self.insert_destination(destination, log, owner);
        if self.destinations[key].is_listed() && owner.is_none() {
            self.store_destination(key);
        }
        if destination.is_queue() {
            self.open_backlog(key, log, Role::Queue, owner.is_none().then_some(log), None);
        }
        self.apply_policy(key);
        if self.destinations[key].is_listed() {
            self.advise_destination(key, DestinationInfo::ADD);
        }
        key
    }

    /// Enters a place, new or recovered, that has no backlog yet.
    pub(in crate::broker) fn insert_destination(
        &mut self,
        destination: &Destination,
        log: Id,
        owner: Option<PeerId>,
    ) -> DestinationKey {
        let is_pattern = is_pattern(destination);
        let key = self.destinations.table.insert(DestinationState {
            destination: destination.clone(),
            log,
            // Each message draws an id, so no earlier run has come this far in any log.
            next_seq: self.ids.next,
            policy: self.settings.policies.resolve(destination),
            backlogs: Vec::new(),
            history: None,
            last_value: None,
            is_pattern,
            is_addressable: !destination.is_composite() && !destination.is_wildcard(),
            is_advisory: destination.is_advisory(),
            // A pattern that names a temporary topic before it exists is not its owner's.
            patterns: if is_pattern || owner.is_some() {
                Vec::new()
            } else {
                self.destinations.patterns_over(destination).collect()
            },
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
        self.destinations.by_name.insert(destination.clone(), key);
        if let Some(owner) = owner {
            self.destinations.temporaries.insert(log, key);
            self.clients[owner].temporaries.insert(key);
        }
        if let Some(feed) = &self.destinations.table[key].feed {
            self.destinations.feeds.add(key, feed);
        }
        if is_pattern {
            self.destinations
                .covered_by(destination)
                .into_iter()
                .for_each(|topic| self.destinations[topic].patterns.push(key));
            self.destinations.patterns.push((key, destination.members()));
        }
        key
    }

    /// Gives a place what its policy and the open wildcards call for.
    pub(in crate::broker) fn apply_policy(&mut self, key: DestinationKey) {
        let place = &self.destinations[key];
        if !place.is_listed() || place.owner.is_some() {
            return;
        }
        if place.destination.is_queue() {
            self.bind_wildcard_consumers(key);
        } else if place.policy.retention.is_some() {
            self.retain(key);
        }
        self.plan_collection(key, self.now);
    }

    pub(in crate::broker) fn store_destination(&mut self, key: DestinationKey) {
        let place = &mut self.destinations[key];
        place.is_stored = true;
        let paused =
            place.destination.is_queue() && place.backlogs.iter().any(|it| self.backlogs[*it].is_paused);
        self.store
            .define(place.log, Metadata::Destination { destination: place.destination.clone(), paused });
    }

    /// A backlog with an `owner`, the id of a fact, survives a restart. It starts with what the history `like` has.
    pub(in crate::broker) fn open_backlog(
        &mut self,
        place: DestinationKey,
        reader: Id,
        role: Role,
        owner: Option<Id>,
        like: Option<BacklogKey>,
    ) -> BacklogKey {
        self.store.open_reader(
            reader,
            self.destinations[place].log,
            owner,
            like.map(|like| self.backlogs[like].reader),
        );
        let key = self.insert_backlog(place, reader, role);
        if let Some(history) = like {
            self.inherit(key, history);
        }
        key
    }

    pub(in crate::broker) fn insert_backlog(
        &mut self,
        key: DestinationKey,
        reader: Id,
        role: Role,
    ) -> BacklogKey {
        let place = &mut self.destinations[key];
        let is_history = matches!(role, Role::History);
        let backlog = self.backlogs.insert(Backlog::new(key, place, reader, role));
        place.backlogs.push(backlog);
        if is_history {
            place.history = Some(backlog);
        }
        backlog
    }

    /// Discards a subscription's backlog, and with the last one a place that only subscriptions had a use for.
    pub(in crate::broker) fn close_subscription(&mut self, key: BacklogKey) {
        let Some(&Backlog { place: place_key, reader, .. }) = self.backlogs.get(key) else { return };
        let place = &mut self.destinations[place_key];
        if let Ok(position) =
            place.backlogs.binary_search_by_key(&reader, |other| self.backlogs[*other].reader)
        {
            place.backlogs.remove(position);
        }
        place.last_active = self.now;
        let is_spent = place.backlogs.is_empty() && !place.is_listed();
        self.drop_backlog(key);
        if is_spent {
            self.remove_destination(place_key);
        }
    }

    fn drop_backlog(&mut self, key: BacklogKey) {
        let Some(mut backlog) = self.backlogs.remove(key) else { return };
        self.tasks.withdraw(&mut backlog.expiry.planned, Task::Expire(key));
        self.store.close_reader(backlog.reader);
        if matches!(backlog.role, Role::Durable(_) | Role::Position { .. }) {
            self.store.forget(backlog.reader);
            self.durables.remove(&backlog);
        }
        for consumer in backlog.bindings.consumers() {
            self.consumers[consumer].bindings.retain(|(seated_at, _)| *seated_at != key);
        }
        self.note_room();
    }

    /// With all its messages and subscriptions, whoever uses it.
    pub(in crate::broker) fn remove_destination(&mut self, key: DestinationKey) {
        if self.destinations[key].is_listed() {
            self.advise_destination(key, DestinationInfo::REMOVE);
        }
        let Some(mut place) = self.destinations.table.remove(key) else { return };
        self.destinations.by_name.remove(&place.destination);
        self.tasks.withdraw(&mut place.collect_at, Task::Collect(key));
        self.tasks.withdraw(&mut place.trim_at, Task::Trim(key));
        place.backlogs.into_iter().for_each(|backlog| self.drop_backlog(backlog));
        if place.is_stored {
            self.store.forget(place.log);
        }
        if let Some(owner) = place.owner {
            self.destinations.temporaries.remove(&place.log);
            self.clients[owner].temporaries.remove(&key);
        }
        if let Some(feed) = &place.feed {
            self.destinations.feeds.remove(key, feed);
        } else if place.is_virtual_topic {
            self.destinations.feeds.forget(&place.destination);
        }
        if place.is_pattern {
            self.destinations.patterns.retain(|(pattern, _)| *pattern != key);
            for topic in self.destinations.covered_by(&place.destination) {
                self.destinations[topic].patterns.retain(|pattern| *pattern != key);
            }
        }
    }

    /// Browsers and offline durable subscriptions count.
    pub(in crate::broker) fn consumer_count(&self, key: DestinationKey) -> usize {
        let place = &self.destinations[key];
        let seated = |backlog: &BacklogKey| self.backlogs[*backlog].bindings.table.len();
        if place.destination.is_queue() {
            return place.browsers + place.backlogs.iter().map(seated).sum::<usize>();
        }
        let direct = match place.history {
            None => place.backlogs.len(),
            Some(_) => (place.backlogs.iter())
                .map(|key| if matches!(self.backlogs[*key].role, Role::Durable(_)) { 1 } else { seated(key) })
                .sum(),
        };
        direct
            + place.patterns.iter().map(|pattern| self.destinations[*pattern].backlogs.len()).sum::<usize>()
    }

    fn plan_collection(&mut self, key: DestinationKey, idle_since: Millis) {
        let place = &mut self.destinations[key];
        if place.policy.gc_inactive_destinations && !self.settings.destinations.contains(&place.destination) {
            let timeout = millis(place.policy.inactive_timeout_before_gc).max(crate::broker::RETRY_DELAY);
            self.tasks.plan_once(
                &mut place.collect_at,
                idle_since.saturating_add(timeout),
                Task::Collect(key),
            );
        }
    }

    pub(in crate::broker) fn collect_if_inactive(&mut self, key: DestinationKey) {
        let Some(place) = self.destinations.table.get_mut(key) else { return };
        place.collect_at = None;
        let place = &self.destinations[key];
        let is_in_use = self.consumer_count(key) > 0
            || self.clients.producer_count(&place.destination) > 0
            || place.backlogs.iter().any(|backlog| self.backlogs[*backlog].depth() > 0);
        let idle_since = if is_in_use { self.now } else { place.last_active };
        if is_in_use || self.now - idle_since < millis(place.policy.inactive_timeout_before_gc) {
            return self.plan_collection(key, idle_since);
        }
        log::info!("{} is removed, being empty and unused", place.destination);
        self.remove_destination(key);
    }
}

fn is_pattern(destination: &Destination) -> bool {
    destination.is_topic() && (destination.is_composite() || destination.is_wildcard())
}

//! Creates and removes destinations and their backlogs.

use std::sync::Arc;

use super::state::{DestinationState, is_pattern, is_virtual_topic};
use super::subscription_index::SubscriptionIndex;
use crate::broker::Broker;
use crate::broker::backlog::Filter;
use crate::broker::backlog::{Backlog, Role};
use crate::broker::budget::CREATE;
use crate::broker::checks::check_limit;
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::{Task, millis};
use crate::command::{Destination, DestinationInfo, Failure, FailureKind, Millis};
use crate::config::{Policy, Right};
use crate::store::{Id, Metadata};

/// A destination that is in use is checked for inactivity no more often than this, whatever its policy says.
const COLLECTION_INTERVAL_MIN: Millis = 20;
/// A transient topic goes when it has been unused for this long.
const TRANSIENT_MILLIS: Millis = 60_000;
/// Subscribers may name this many advisory topics, or `limits.destinations` if that is more.
const ADVISORY_TOPICS_MIN: usize = 10_000;
/// Every stock client subscribes to this when it connects.
const STOCK_ADVISORIES: &[u8] = b"ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic";

impl Broker {
    /// Finds the destination that a client names, or creates it if the client may do that.
    pub(in crate::broker) fn open_destination(
        &mut self,
        peer: PeerId,
        name: &Destination,
    ) -> Result<DestinationKey, Failure> {
        if let Some(key) = self.destinations.find(name) {
            return Ok(key);
        }
        if name.is_temporary() && !is_pattern(name) {
            return Err(FailureKind::NoSuchDestination.because(name));
        }
        if !is_pattern(name) && !name.is_advisory() && !is_virtual_topic(name, &self.settings) {
            self.check_right(peer, Right::Admin, name)?;
        }
        self.admit_destination(name)?;
        // Devices make topics up as they go, and never delete one.
        let is_transient = name.is_topic() && self.clients[peer].is_device;
        Ok(if is_transient { self.create_transient(name) } else { self.create_destination(name, None) })
    }

    /// Finds a destination that an operator names.
    pub(in crate::broker) fn existing_destination(
        &self,
        name: &Destination,
    ) -> Result<DestinationKey, Failure> {
        let key = self.destinations.find(name).filter(|key| !self.destinations[*key].is_pattern());
        key.ok_or_else(|| FailureKind::NoSuchDestination.because(format_args!("{name} does not exist")))
    }

    /// Checks the limits for a new destination. Advisory topics are counted apart, because a client needs one in
    /// order to connect.
    pub(in crate::broker) fn admit_destination(&mut self, name: &Destination) -> Result<(), Failure> {
        let (limit, advisories) = (self.settings.limits.destinations, self.destinations.advisory_count());
        if name.is_advisory() {
            let count = if name.name().as_bytes() == STOCK_ADVISORIES { 0 } else { advisories };
            return check_limit(count, limit.max(ADVISORY_TOPICS_MIN), "destinations");
        }
        check_limit(self.destinations.len() - advisories, limit, "destinations")?;
        self.check_wildcard_matches(name, self.destinations.matches_of(name))?;
        if name.is_temporary() || is_pattern(name) {
            return Ok(());
        }
        if let Some(pattern) = self.settings.policies.capped_patterns().rfind(|pattern| pattern.matches(name))
            && let Some(max) = self.policy_of(name).max_destinations
            && self.destinations.caps.count(pattern) as u64 >= max
        {
            return Err(FailureKind::General.because(format_args!(
                "Cannot create {name}: the policy for {pattern} allows {max} destinations (max_destinations)"
            )));
        }
        self.room_for_metadata(name.name().len())
    }

    /// Returns the policy for a name, whether or not the destination exists.
    pub(in crate::broker) fn policy_of(&self, name: &Destination) -> Arc<Policy> {
        let known = self.destinations.find(name).map(|key| self.destinations[key].policy().clone());
        known.unwrap_or_else(|| self.settings.policies.resolve(name))
    }

    /// Refuses `count` more pairs of a wildcard and a destination that it covers, if they would be too many.
    pub(in crate::broker) fn check_wildcard_matches(
        &self,
        name: &Destination,
        count: usize,
    ) -> Result<(), Failure> {
        let present = self.consumers.wide_bindings() + self.destinations.pattern_matches();
        let limit = self.settings.limits.wildcard_matches;
        if count == 0 || present + count <= limit {
            return Ok(());
        }
        Err(FailureKind::ResourceAllocation.because(format_args!(
            "{name} would add {count} to the {present} pairs of a wildcard and a destination that it covers, and the \
             limit is {limit} (limits.wildcard_matches)"
        )))
    }

    /// Removes the advisory topics that were created for a send, and that nobody has subscribed to since.
    pub(in crate::broker) fn remove_unused_advisory_topics(&mut self) {
        while let Some(key) = self.destinations.new_advisory_topics.pop() {
            if self.destinations.get_mut(key).is_some_and(|topic| topic.backlogs.is_empty()) {
                self.remove_destination(key);
            }
        }
    }

    /// Finds or creates a destination for a send of the broker's own. A temporary one that is gone stays gone.
    #[inline]
    pub(in crate::broker) fn ensure_destination(&mut self, name: &Destination) -> Option<DestinationKey> {
        let known = self.destinations.find(name);
        known.or_else(|| (!name.is_temporary()).then(|| self.create_destination(name, None)))
    }

    /// Creates a destination that the settings name, or keeps it for good if it is transient.
    pub(in crate::broker) fn make_lasting(&mut self, name: &Destination) {
        if let Some(key) = self.ensure_destination(name).filter(|key| self.destinations[*key].is_transient())
        {
            self.store_destination(key);
        }
    }

    pub(super) fn create_destination(&mut self, name: &Destination, owner: Option<PeerId>) -> DestinationKey {
        self.create(name, owner, owner.is_none())
    }

    pub(in crate::broker) fn create_transient(&mut self, topic: &Destination) -> DestinationKey {
        self.create(topic, None, false)
    }

    fn create(&mut self, name: &Destination, owner: Option<PeerId>, is_stored: bool) -> DestinationKey {
        self.budget.charge(CREATE);
        let log = self.next_id();
        let key = self.insert_destination(name, log, owner);
        if self.destinations[key].is_listed() && is_stored {
            self.store_destination(key);
        }
        if name.is_queue() {
            self.open_backlog(key, log, Role::Queue, owner.is_none().then_some(log), &[]);
        }
        self.apply_policy(key);
        if self.destinations[key].is_listed() {
            self.advise_destination(key, DestinationInfo::ADD);
        } else if name.is_advisory() {
            self.destinations.new_advisory_topics.push(key);
        }
        key
    }

    /// Adds a destination from the store. [`Self::complete_destination`] follows once its backlogs are recovered.
    pub(in crate::broker) fn recover_destination(&mut self, name: &Destination, log: Id) -> DestinationKey {
        let key = self.insert_destination(name, log, None);
        self.destinations[key].is_stored = true;
        key
    }

    pub(in crate::broker) fn complete_destination(&mut self, key: DestinationKey) {
        let destination = &mut self.destinations[key];
        destination.backlogs.sort_by_key(|backlog| self.backlogs[*backlog].reader());
        if destination.backlogs.is_empty() && destination.is_pattern() {
            return self.remove_destination(key);
        }
        // A repair may have saved a queue and lost its reader.
        if destination.backlogs.is_empty() && destination.name().is_queue() {
            let (owner, reader) = (destination.log(), self.next_id());
            self.open_backlog(key, reader, Role::Queue, Some(owner), &[]);
        }
        if self.has_idle_history(key) {
            let name = self.destinations[key].name();
            log::warn!(
                "{name} keeps every message, and has no pull consumer: give it a retention policy, or delete it"
            );
        }
        self.apply_policy(key);
    }

    fn insert_destination(&mut self, name: &Destination, log: Id, owner: Option<PeerId>) -> DestinationKey {
        // Each message draws an id, so no earlier run has come as far as the next id in any log.
        let first_seq = self.ids.peek();
        let destination = DestinationState::new(name, log, first_seq, owner, &self.settings, self.now);
        let key = self.destinations.insert(destination);
        if let Some(owner) = owner {
            self.clients[owner].add_temporary(key);
        }
        key
    }

    /// Gives a destination the wildcard consumers that cover it, and starts its policy.
    fn apply_policy(&mut self, key: DestinationKey) {
        let destination = &self.destinations[key];
        if destination.is_listed() && destination.owner().is_none() && destination.name().is_queue() {
            self.bind_wildcard_consumers(key);
        }
        self.start_policy(key);
    }

    /// Gives a destination the history and the timer that its policy asks for.
    pub(super) fn start_policy(&mut self, key: DestinationKey) {
        let destination = &self.destinations[key];
        if !destination.is_listed() || destination.owner().is_some() {
            return;
        }
        if destination.name().is_topic() && destination.policy().retention.is_some() {
            self.retain(key);
        }
        self.plan_collection(key, self.now);
    }

    /// Writes the destination's metadata, so that it survives a restart.
    pub(in crate::broker) fn store_destination(&mut self, key: DestinationKey) {
        let state = &mut self.destinations[key];
        state.is_stored = true;
        let destination = state.name().clone();
        let paused = destination.is_queue() && state.backlogs.iter().any(|it| self.backlogs[*it].is_paused());
        self.store.define(state.log(), Metadata::Destination { destination, paused });
    }

    /// Opens a backlog and its reader in the store. The backlog survives a restart if it has an `owner`, the id of
    /// some metadata. It starts with the stored messages of `sources`, which are backlogs of the same destination.
    pub(in crate::broker) fn open_backlog(
        &mut self,
        destination: DestinationKey,
        reader: Id,
        role: Role,
        owner: Option<Id>,
        sources: &[BacklogKey],
    ) -> BacklogKey {
        let like: &Vec<Id> = &sources.iter().map(|source| self.backlogs[*source].reader()).collect();
        self.store.open_reader(reader, self.destinations[destination].log(), owner, like);
        let key = self.insert_backlog(destination, reader, role);
        if !sources.is_empty() {
            self.inherit(key, sources);
        }
        key
    }

    pub(in crate::broker) fn insert_backlog(
        &mut self,
        key: DestinationKey,
        reader: Id,
        role: Role,
    ) -> BacklogKey {
        let destination = &mut self.destinations[key];
        let (is_history, policy) = (matches!(role, Role::History), destination.policy().clone());
        let backlog = Backlog::new(key, destination.log(), reader, role, policy, destination.is_stored);
        let backlog = self.backlogs.insert(backlog);
        destination.backlogs.push(backlog);
        if let Some(index) = &mut destination.index {
            index.insert(backlog, &self.backlogs[backlog], &self.memory);
        }
        if is_history {
            destination.history = Some(backlog);
        }
        backlog
    }

    /// Says which messages a subscription takes from now on.
    pub(in crate::broker) fn set_filter(&mut self, key: BacklogKey, filter: Filter) {
        let topic = &mut self.destinations[self.backlogs[key].destination()];
        let is_worthwhile =
            filter.selector.is_some() && topic.backlogs.len() >= SubscriptionIndex::WORTHWHILE_FROM;
        if is_worthwhile && topic.index.is_none() {
            let index = topic.index.insert(Box::new(SubscriptionIndex::new(&self.memory)));
            topic.backlogs.iter().for_each(|key| index.insert(*key, &self.backlogs[*key], &self.memory));
        }
        let backlog = &mut self.backlogs[key];
        topic.index.iter_mut().for_each(|index| index.remove(backlog));
        backlog.set_filter(filter);
        topic.index.iter_mut().for_each(|index| index.insert(key, backlog, &self.memory));
    }

    /// Discards a subscription's backlog. A pattern or an advisory topic goes with its last subscription.
    pub(in crate::broker) fn close_subscription(&mut self, key: BacklogKey) {
        let Some(backlog) = self.backlogs.get(key) else { return };
        let (topic_key, reader) = (backlog.destination(), backlog.reader());
        let topic = &mut self.destinations[topic_key];
        if let Ok(index) = topic.backlogs.binary_search_by_key(&reader, |it| self.backlogs[*it].reader()) {
            topic.backlogs.remove(index);
        }
        topic.index.take_if(|_| topic.backlogs.len() < SubscriptionIndex::WORTHWHILE_FROM / 2);
        topic.index.iter_mut().for_each(|index| index.remove(backlog));
        topic.note_activity(self.now);
        let is_unused = topic.backlogs.is_empty() && !topic.is_listed();
        self.drop_backlog(key);
        if is_unused {
            self.remove_destination(topic_key);
        } else if self.destinations[topic_key].is_transient() {
            self.plan_collection(topic_key, self.now);
        }
    }

    fn drop_backlog(&mut self, key: BacklogKey) {
        let Some(mut backlog) = self.backlogs.remove(key) else { return };
        backlog.cancel_sweep(key, &mut self.tasks);
        self.store.close_reader(backlog.reader());
        backlog.delivered_id().into_iter().for_each(|id| self.store.forget(id));
        if matches!(backlog.role(), Role::Durable(_) | Role::Position { .. }) {
            self.store.forget(backlog.reader());
            self.durables.remove(&backlog);
            self.durables.note_online(key, &mut self.tasks);
        }
        backlog.consumers().for_each(|consumer| self.consumers.forget_backlog(consumer, &self.backlogs));
        self.forget_failures(key);
        self.note_room_in(key);
    }

    /// Removes a destination with all its messages and subscriptions, even if it is in use.
    pub(in crate::broker) fn remove_destination(&mut self, key: DestinationKey) {
        if self.destinations[key].is_listed() {
            self.advise_destination(key, DestinationInfo::REMOVE);
        }
        self.clear_last_value(key);
        let Some(mut destination) = self.destinations.remove(key) else { return };
        self.tasks.withdraw(&mut destination.collect_at, Task::Collect(key));
        self.tasks.withdraw(&mut destination.trim_at, Task::Trim(key));
        destination.backlogs.iter().for_each(|backlog| self.drop_backlog(*backlog));
        if destination.is_stored {
            self.store.forget(destination.log());
        }
        if let Some(owner) = destination.owner() {
            self.clients[owner].remove_temporary(key);
        }
    }

    /// Counts a destination's consumers, including browsers and offline durable subscriptions.
    pub(in crate::broker) fn consumer_count(&self, key: DestinationKey) -> usize {
        let destination = &self.destinations[key];
        let backlogs = destination.backlogs.iter().map(|key| &self.backlogs[*key]);
        if destination.name().is_queue() {
            return destination.browsers + backlogs.map(Backlog::consumer_count).sum::<usize>();
        }
        let direct = match destination.history {
            None => destination.backlogs.len(),
            Some(_) => backlogs
                .map(|it| if matches!(it.role(), Role::Durable(_)) { 1 } else { it.consumer_count() })
                .sum(),
        };
        direct + destination.patterns.iter().map(|it| self.destinations[*it].backlogs.len()).sum::<usize>()
    }

    pub(super) fn plan_collection(&mut self, key: DestinationKey, idle_since: Millis) {
        let destination = &mut self.destinations[key];
        let policy = destination.policy();
        if destination.is_transient() {
            self.tasks.plan_once(
                &mut destination.collect_at,
                idle_since + TRANSIENT_MILLIS,
                Task::Collect(key),
            );
        } else if policy.gc_inactive_destinations && !self.settings.destinations.contains(destination.name())
        {
            let timeout = millis(policy.inactive_timeout_before_gc).max(COLLECTION_INTERVAL_MIN);
            let at = idle_since.saturating_add(timeout);
            self.tasks.plan_once(&mut destination.collect_at, at, Task::Collect(key));
        }
    }

    pub(in crate::broker) fn collect_if_inactive(&mut self, key: DestinationKey) {
        let Some(destination) = self.destinations.get_mut(key) else { return };
        destination.collect_at = None;
        let destination = &self.destinations[key];
        if destination.is_transient() {
            return self.collect_transient(key);
        }
        let is_in_use = self.consumer_count(key) > 0
            || destination.has_last_value()
            || self.clients.producer_count(destination.name()) > 0
            || destination.backlogs.iter().any(|backlog| self.backlogs[*backlog].depth() > 0);
        let idle_since = if is_in_use { self.now } else { destination.last_active() };
        if is_in_use || self.now - idle_since < millis(destination.policy().inactive_timeout_before_gc) {
            return self.plan_collection(key, idle_since);
        }
        log::info!("{} is removed, being empty and unused", destination.name());
        self.remove_destination(key);
    }

    /// The end of a subscription or of a last value plans the next check, so a topic that has one needs no timer.
    fn collect_transient(&mut self, key: DestinationKey) {
        let topic = &self.destinations[key];
        let idle_since =
            if self.clients.producer_count(topic.name()) > 0 { self.now } else { topic.last_active() };
        match self.now - idle_since {
            _ if topic.has_last_value() || !topic.backlogs.is_empty() => {}
            ..TRANSIENT_MILLIS => self.plan_collection(key, idle_since),
            _ => self.remove_destination(key),
        }
    }
}

//! Takes an admitted message from its destination's name into the backlogs that want it.
//!
//! A *target* is a destination that gets a copy: the one that the message names, a member of a composite, a
//! destination that the settings forward to, a consumer queue of a virtual topic, or a queue's mirror.

use std::hint::cold_path;

use super::buffers::{RoutingBuffers, Taker};
use crate::broker::backlog::{Backlog, ReadyLists, Role};
use crate::broker::budget::{BYTES_PER_UNIT, COPY, LOOK, MATCH, PUSH};
use crate::broker::commit::summary_of;
use crate::broker::destination::is_marked_to_retain;
use crate::broker::memory::MessageRef;
use crate::broker::space::{Shortage, size_max};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::Tasks;
use crate::broker::trace::{Event, Loss};
use crate::broker::{Broker, fast_path};
use crate::command::{Destination, Message, Millis};
use crate::store::{Durability, Id, Summary};

impl Broker {
    /// Routes a message of the broker's own if there is room for it. The audit does not see it.
    pub(in crate::broker) fn route(&mut self, message: Box<Message>) -> Result<(), Shortage> {
        let targets = self.find_targets(&message);
        self.room_for_send(&targets, &message)?;
        let id = self.next_id();
        self.route_to(targets, id, message);
        Ok(())
    }

    /// Takes back a list of targets that is not passed to [`Self::route_to`].
    #[inline]
    pub(in crate::broker) fn reuse_targets(&mut self, targets: Vec<DestinationKey>) {
        self.routing.targets = targets;
    }

    /// Resolves composites, forwarding and virtual topics. [`Self::route_to`] takes the list back for reuse.
    #[inline]
    pub(in crate::broker) fn find_targets(&mut self, message: &Message) -> Vec<DestinationKey> {
        self.targets_from(message.destination.as_ref().and_then(|name| self.destinations.find(name)), message)
    }

    /// `known` is the message's destination, if the caller has looked it up and found it.
    #[inline(always)]
    pub(super) fn targets_from(
        &mut self,
        known: Option<DestinationKey>,
        message: &Message,
    ) -> Vec<DestinationKey> {
        let mut targets = std::mem::take(&mut self.routing.targets);
        targets.clear();
        let Some(name) = &message.destination else { return targets };
        match known.filter(|key| fast_path::is_on() && self.destinations[*key].keeps_its_messages()) {
            Some(key) => targets.push(key),
            None => {
                let mut forwarders = Vec::new();
                for member in name.members() {
                    self.add_targets(&member, message, &mut targets, &mut forwarders);
                }
            }
        }
        targets
    }

    /// Finds the targets of `to`. The destination that the message names will become its original destination.
    pub(in crate::broker) fn targets_via(
        &mut self,
        to: &Destination,
        message: &Message,
    ) -> Vec<DestinationKey> {
        let mut targets = Vec::new();
        self.add_targets(to, message, &mut targets, &mut Vec::new());
        targets
    }

    /// `forwarders` lists the destinations that have forwarded the message already, which ends any cycle.
    fn add_targets(
        &mut self,
        to: &Destination,
        message: &Message,
        targets: &mut Vec<DestinationKey>,
        forwarders: &mut Vec<DestinationKey>,
    ) {
        let Some(key) = self.ensure_destination(to).filter(|key| !forwarders.contains(key)) else { return };
        if let Some(composite) =
            self.destinations[key].composite().map(|index| &self.settings.composites[index])
        {
            forwarders.push(key);
            let forwards = composite.forward_to.iter();
            let chosen = forwards
                .filter(|it| it.selector.as_ref().is_none_or(|selector| selector.matches(message, 0)));
            let chosen: Vec<Destination> = chosen.map(|forward| forward.to.clone()).collect();
            let keeps =
                if composite.send_when_not_matched { chosen.is_empty() } else { !composite.forward_only };
            chosen.iter().for_each(|next| self.add_targets(next, message, targets, forwarders));
            if !keeps {
                return;
            }
        }
        let first_added = targets.len();
        if self.destinations[key].is_virtual_topic() {
            self.add_fed_queues(to, message, targets);
        }
        targets.push(key);
        for index in first_added..targets.len() {
            if let Some(mirror) = self.destinations[targets[index]].mirror().cloned()
                && (targets[index] == key || !forwarders.contains(&targets[index]))
            {
                forwarders.push(targets[index]);
                self.add_targets(&mirror, message, targets, forwarders);
            }
        }
    }

    /// Publishes a copy to each target. `id` is a fresh one, and becomes the `broker_sequence_id` of the first copy.
    #[inline]
    pub(in crate::broker) fn route_to(
        &mut self,
        targets: Vec<DestinationKey>,
        mut id: Id,
        message: Box<Message>,
    ) {
        match targets.split_last() {
            Some((&last, others)) => {
                if !others.is_empty() {
                    self.sync_if_any_copy_is_journalled(&targets, &message);
                }
                let mut is_taken = false;
                for &target in others {
                    self.budget.charge(COPY + message.payload_len() / BYTES_PER_UNIT);
                    is_taken |= self.publish_as(target, id, message.clone()).is_none();
                    id = self.next_id();
                }
                if let Some(untaken) = self.publish_as(last, id, message).filter(|_| !is_taken) {
                    self.note_untaken(&targets, &untaken);
                }
            }
            None => self.note_untaken(&[], &message),
        }
        self.routing.targets = targets;
    }

    /// Counts a message of which no backlog has taken a copy.
    #[inline(never)]
    pub(super) fn note_untaken(&mut self, targets: &[DestinationKey], message: &Message) {
        let mut logs = self.destinations.logs_of(targets).map(|key| &self.destinations[key]);
        let loss = match targets {
            [] => Loss::NoTarget,
            _ if logs.clone().any(|topic| topic.is_virtual_topic()) => Loss::NoConsumerQueue,
            _ if logs.any(|topic| !topic.backlogs().is_empty()) => Loss::NoMatch,
            _ => Loss::NoSubscriber,
        };
        drop(logs);
        self.note_loss(Some(message), loss, None);
    }

    /// Decides once for all copies of a message, so that the first does not leave before the sync of the last.
    fn sync_if_any_copy_is_journalled(&mut self, targets: &[DestinationKey], message: &Message) {
        if !message.persistent || self.output.wants_sync() {
            return;
        }
        let logs = targets.iter().flat_map(|target| self.destinations.with_patterns(*target));
        let mut backlogs = logs.flat_map(|log| log.backlogs()).map(|key| &self.backlogs[*key]);
        if backlogs.any(|backlog| backlog.is_journalled() && backlog.filter().admits(message)) {
            self.output.ask_for_sync();
        }
    }

    /// Publishes a message to exactly one destination, even if the settings would forward it.
    pub(in crate::broker) fn publish(&mut self, key: DestinationKey, message: Box<Message>) {
        let id = self.next_id();
        self.publish_as(key, id, message);
    }

    /// Returns the message if no backlog has taken it.
    pub(super) fn publish_as(
        &mut self,
        key: DestinationKey,
        id: Id,
        mut message: Box<Message>,
    ) -> Option<MessageRef> {
        self.stamp(&mut message, id);
        if !message.persistent {
            self.last_non_persistent = self.now;
        }
        let size = message.payload_len() as u64;
        let destination = self.destinations.count(key, |counters| {
            counters.enqueued += 1;
            counters.enqueued_bytes += size;
        });
        destination.note_activity(self.now);
        if message.destination.as_ref() != Some(destination.name()) {
            cold_path();
            message.original_destination = message.destination.replace(destination.name().clone());
        }
        self.trace(&message, Event::Routed);
        if message.is_expired(self.now) {
            cold_path();
            return if self.expire_on_arrival(key, &message) {
                None
            } else {
                self.publish_widely(key, message, false)
            };
        }
        let destination = &mut self.destinations[key];
        let policy = destination.policy();
        let is_marked = destination.name().is_topic() && is_marked_to_retain(&message);
        let is_advised = policy.advisory_for_delivery || policy.send_advisory_if_no_consumers;
        if is_marked || is_advised || !destination.patterns().is_empty() {
            return self.publish_widely(key, message, is_marked);
        }
        let message = MessageRef::Sole(self.memory.share(message, destination.backlogs().len()));
        // The fast path: most messages stay in memory for all backlogs, and need no list of takers.
        let takes_any = |key: &BacklogKey| {
            let backlog = &self.backlogs[*key];
            backlog.filter().is_none()
                && !backlog.is_discarding
                && backlog.may_hold(message.charge(), &self.memory)
        };
        if fast_path::is_on()
            && !message.persistent
            && policy.retention.is_none()
            && !destination.backlogs().is_empty()
            && destination.backlogs().iter().all(takes_any)
        {
            let summary = summary_of(destination.draw_seq(), &message);
            self.budget.charge(destination.backlogs().len() * (LOOK + PUSH));
            message.hand_out(destination.backlogs().iter(), |&key, message| {
                let backlog = &mut self.backlogs[key];
                backlog.push(&summary, message, false, &self.memory);
                schedule(key, backlog, &summary, self.now, &mut self.ready, &mut self.tasks);
            });
            return None;
        }
        self.enqueue(key, message)
    }

    /// Publishes a message that concerns more than its destination's own backlogs: patterns, advisories or the last
    /// value of a topic.
    #[inline(never)]
    fn publish_widely(
        &mut self,
        key: DestinationKey,
        message: Box<Message>,
        is_marked: bool,
    ) -> Option<MessageRef> {
        if is_marked {
            self.keep_last_value(key, &message);
        }
        if self.destinations[key].policy().advisory_for_delivery {
            self.advise_delivered(key, &message);
        }
        if self.destinations[key].policy().send_advisory_if_no_consumers {
            self.advise_if_no_consumer(key, &message);
        }
        if !self.destinations[key].patterns().is_empty() {
            self.sync_if_any_copy_is_journalled(&[key], &message);
        }
        let holders = self.destinations.with_patterns(key).map(|it| it.backlogs().len()).sum();
        let message = MessageRef::Sole(self.memory.share(message, holders));
        let (mut is_taken, mut untaken) = (false, None);
        message.hand_out(0..1 + self.destinations[key].patterns().len(), |number, message| {
            let pattern = number.checked_sub(1).map(|index| self.destinations[key].patterns()[index]);
            untaken = self.enqueue(pattern.unwrap_or(key), message);
            is_taken |= untaken.is_none();
        });
        untaken.filter(|_| !is_taken)
    }

    #[inline]
    pub(in crate::broker) fn stamp(&self, message: &mut Message, id: Id) {
        message.broker_in_time = self.now;
        if let Some(message_id) = &mut message.message_id {
            message_id.broker_sequence_id = id as i64;
        }
    }

    /// Gives a message the next sequence of a destination's log, and pushes it to each backlog that takes it. The
    /// store gets one copy for all of them. Returns the message if there is none.
    #[inline(never)]
    pub(in crate::broker) fn enqueue(
        &mut self,
        key: DestinationKey,
        message: MessageRef,
    ) -> Option<MessageRef> {
        self.enqueue_where(key, message, |backlog| !backlog.is_discarding)
    }

    /// Gives a topic's message only to the subscriptions whose readers are among `readers`, which must ascend.
    #[cfg(any(feature = "admin", feature = "network"))]
    pub(in crate::broker) fn publish_for(
        &mut self,
        topic: DestinationKey,
        readers: &[Id],
        mut message: Box<Message>,
    ) {
        let id = self.next_id();
        self.stamp(&mut message, id);
        self.destinations.count(topic, |counters| counters.enqueued += 1);
        self.trace(&message, Event::Routed);
        self.sync_if_any_copy_is_journalled(&[topic], &message);
        let logs: Vec<DestinationKey> = self.destinations.logs_of(&[topic]).collect();
        MessageRef::Sole(self.memory.share(message, readers.len())).hand_out(
            logs.into_iter(),
            |log, message| {
                self.enqueue_where(log, message, |backlog| readers.binary_search(&backlog.reader()).is_ok());
            },
        );
    }

    #[inline(always)]
    fn enqueue_where(
        &mut self,
        key: DestinationKey,
        message: MessageRef,
        is_meant: impl Fn(&Backlog) -> bool,
    ) -> Option<MessageRef> {
        let destination = &mut self.destinations[key];
        let RoutingBuffers { candidates, takers, readers, .. } = &mut self.routing;
        takers.clear();
        readers.clear();
        let (mut is_journalled, mut matches) = (false, 0);
        let candidates = destination.candidates(&message, candidates);
        for &key in candidates {
            let backlog = &self.backlogs[key];
            if !is_meant(backlog) {
                continue;
            }
            matches += usize::from(!backlog.filter().is_none());
            if backlog.filter().admits(&message) {
                let is_stored = backlog.needs_store(&message, message.charge(), &self.memory);
                is_journalled |= message.persistent && backlog.is_journalled();
                readers.extend(is_stored.then_some(backlog.reader()));
                takers.push(Taker { backlog: key, is_stored });
            }
        }
        let looks = candidates.len() * LOOK + matches * MATCH;
        self.budget.charge(looks + takers.len() * PUSH);
        if takers.is_empty() {
            return Some(message);
        }

        let summary = summary_of(destination.draw_seq(), &message);
        if !readers.is_empty() {
            let durability = if is_journalled { Durability::Persistent } else { Durability::Spilled };
            self.store.append(destination.log(), summary, &message, durability, readers);
            #[cfg(feature = "admin")]
            if is_journalled && self.tracer.is_on() {
                self.tracer.record(
                    &message,
                    Event::Stored,
                    None,
                    (self.now, &self.clients, &self.settings.access),
                );
            }
        }
        // The sync that the current commit asks for may be for another copy of this message.
        let awaits_sync = is_journalled || (message.persistent && self.output.wants_sync());
        message.hand_out(takers.iter(), |&Taker { backlog: key, is_stored }, message| {
            let backlog = &mut self.backlogs[key];
            backlog.push(&summary, message, is_stored, &self.memory);
            if awaits_sync {
                backlog.raise_barrier(key, summary.seq, &mut self.output);
            }
            schedule(key, backlog, &summary, self.now, &mut self.ready, &mut self.tasks);
        });
        if destination.policy().retention.is_some() {
            self.plan_trim(key);
        }
        None
    }

    /// Pushes a message to one subscription's backlog only. On a full store, the message does not survive a restart, and
    /// is dropped if the memory has no room for it either.
    pub(in crate::broker) fn enqueue_for(&mut self, key: BacklogKey, mut message: Box<Message>) {
        let id = self.next_id();
        self.stamp(&mut message, id);
        let backlog = &mut self.backlogs[key];
        if !backlog.filter().admits(&message) {
            return;
        }
        let destination = &mut self.destinations[backlog.destination()];
        let message = MessageRef::Sole(self.memory.hold(message));
        let (fits, is_journalled) =
            (backlog.may_hold(message.charge(), &self.memory), message.persistent && backlog.is_journalled());
        let is_stored =
            (is_journalled || !fits) && self.ledger.has_room(&mut self.store, size_max(&message), 0);
        if !fits && !is_stored {
            return;
        }
        let summary = summary_of(destination.draw_seq(), &message);
        if is_stored {
            let durability = if is_journalled { Durability::Persistent } else { Durability::Spilled };
            self.store.append(destination.log(), summary, &message, durability, &[backlog.reader()]);
        }
        backlog.push(&summary, message, is_stored, &self.memory);
    }
}

/// Schedules dispatch and expiry for a newly pushed message.
#[inline(always)]
fn schedule(
    key: BacklogKey,
    backlog: &mut Backlog,
    summary: &Summary,
    now: Millis,
    ready: &mut ReadyLists,
    tasks: &mut Tasks,
) {
    if backlog.wants_dispatch(summary.seq) {
        ready.mark_dirty(key, backlog);
    }
    if summary.deadline > 0 && !matches!(backlog.role(), Role::History) {
        cold_path();
        backlog.watch_expiry(key, summary.deadline, now, tasks);
    }
}

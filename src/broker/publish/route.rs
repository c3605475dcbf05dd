//! The way of a message from its destination's name into the backlogs that want it.

use std::hint::cold_path;

use crate::broker::Broker;
use crate::broker::backlog::{Backlog, summary_of};
use crate::broker::memory::{Memory, MessageRef};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::{Destination, Message};
use crate::selector::Candidate;
use crate::store::{Durability, Id};

/// A place that gets a copy.
pub type Target = DestinationKey;

pub struct Taker {
    backlog: BacklogKey,
    is_stored: bool,
}

impl Broker {
    /// For the broker's own messages, which no audit and no flow control holds up.
    pub(in crate::broker) fn route(&mut self, message: Box<Message>) {
        let targets = self.find_targets(&message);
        let id = self.next_id();
        self.route_to(targets, id, message);
    }

    /// Resolves composites, forwarding and virtual topics. [`Self::route_to`] takes the buffer back.
    #[inline]
    pub(in crate::broker) fn find_targets(&mut self, message: &Message) -> Vec<Target> {
        self.targets_from(
            message.destination.as_ref().and_then(|destination| self.destinations.find(destination)),
            message,
        )
    }

    /// `known` is the place of the message's destination, if that has been looked up and found.
    #[inline(always)]
    pub(in crate::broker) fn targets_from(
        &mut self,
        known: Option<DestinationKey>,
        message: &Message,
    ) -> Vec<Target> {
        let mut targets = std::mem::take(&mut self.scratch.targets);
        targets.clear();
        let Some(destination) = &message.destination else { return targets };
        match known.filter(|key| self.destinations[*key].keeps_its_messages()) {
            Some(key) => targets.push(key),
            None => {
                let mut forwarders = Vec::new();
                for member in destination.members() {
                    self.add_targets(&member, message, &mut targets, &mut forwarders);
                }
            }
        }
        targets
    }

    /// As [`Self::route`], but to another place than the one that the message names, which becomes its origin.
    pub(in crate::broker) fn route_via(&mut self, to: &Destination, message: Box<Message>) {
        let mut targets = Vec::new();
        self.add_targets(to, &message, &mut targets, &mut Vec::new());
        let id = self.next_id();
        self.route_to(targets, id, message);
    }

    /// `forwarders` have had their turn, which ends any cycle.
    fn add_targets(
        &mut self,
        to: &Destination,
        message: &Message,
        targets: &mut Vec<Target>,
        forwarders: &mut Vec<DestinationKey>,
    ) {
        let Some(key) = self.ensure_destination(to).filter(|key| !forwarders.contains(key)) else { return };
        if let Some(composite) =
            self.destinations[key].composite.map(|index| &self.settings.composites[index])
        {
            forwarders.push(key);
            let is_forward_only = composite.forward_only;
            let forwards = composite.forward_to.iter();
            let chosen = forwards
                .filter(|it| it.selector.as_ref().is_none_or(|selector| selector.matches(message, 0)));
            for next in chosen.map(|forward| forward.to.clone()).collect::<Vec<_>>() {
                self.add_targets(&next, message, targets, forwarders);
            }
            if is_forward_only {
                return;
            }
        }
        if self.destinations[key].is_virtual_topic {
            self.add_fed_queues(to, message, targets);
        }
        targets.push(key);
    }

    /// `id` is fresh, and becomes the `broker_sequence_id` of one of the copies.
    #[inline]
    pub(in crate::broker) fn route_to(&mut self, targets: Vec<Target>, mut id: Id, message: Box<Message>) {
        if let Some((&last, others)) = targets.split_last() {
            for &target in others {
                self.publish_as(target, id, message.clone());
                id = self.next_id();
            }
            self.publish_as(last, id, message);
        }
        self.scratch.targets = targets;
    }

    /// Straight into one place, whatever the settings would forward.
    pub(in crate::broker) fn publish(&mut self, key: DestinationKey, message: Box<Message>) {
        let id = self.next_id();
        self.publish_as(key, id, message);
    }

    pub(in crate::broker) fn publish_as(&mut self, key: DestinationKey, id: Id, mut message: Box<Message>) {
        self.stamp(&mut message, id);
        let place = &mut self.destinations[key];
        place.last_active = self.now;
        if message.destination.as_ref() != Some(&place.destination) {
            cold_path();
            message.original_destination = message.destination.replace(place.destination.clone());
        }
        let size = message.payload_len() as u64;
        place.count(&mut self.totals, |counters| {
            counters.enqueued += 1;
            counters.enqueued_bytes += size;
        });
        if message.is_expired(self.now) {
            cold_path();
            return self.expire(key, message);
        }
        let may_be_retained = message.marshalled_properties.is_some() && place.destination.is_topic();
        let is_advised = place.policy.advisory_for_delivery || place.policy.send_advisory_if_no_consumers;
        if may_be_retained || is_advised || !place.patterns.is_empty() {
            return self.publish_widely(key, message, may_be_retained);
        }
        let message = MessageRef::Sole(self.memory.share(message, place.backlogs.len()));
        // Most messages stay in memory, for one reader, and need no list of who takes them.
        if let [only] = place.backlogs[..]
            && let backlog = &mut self.backlogs[only]
            && !message.persistent
            && !needs_store(backlog, &message, message.charge(), &self.memory)
            && backlog.filter.is_none()
            && place.policy.retention.is_none()
        {
            let summary = summary_of(place.next_seq, &message);
            place.next_seq += 1;
            backlog.push(backlog.slot_of(&summary), message, false, &self.memory);
            return backlog.announce(only, &summary, self.now, &mut self.tasks);
        }
        self.enqueue(key, message);
    }

    /// For a message that concerns more than the place's own backlogs.
    #[inline(never)]
    fn publish_widely(&mut self, key: DestinationKey, message: Box<Message>, may_be_retained: bool) {
        if may_be_retained {
            self.keep_if_retained(key, &message);
        }
        if self.destinations[key].policy.advisory_for_delivery {
            self.advise_delivered(key, &message);
        }
        if self.destinations[key].policy.send_advisory_if_no_consumers {
            self.advise_if_unheard(key, &message);
        }
        let holders = self.destinations.logs_of(key).map(|log| log.backlogs.len()).sum();
        let message = MessageRef::Sole(self.memory.share(message, holders));
        message.hand_out(0..1 + self.destinations[key].patterns.len(), |number, message| {
            self.enqueue(
                number.checked_sub(1).map_or(key, |index| self.destinations[key].patterns[index]),
                message,
            );
        });
    }

    #[inline]
    pub(in crate::broker) fn stamp(&self, message: &mut Message, id: Id) {
        message.broker_in_time = self.now;
        if let Some(message_id) = &mut message.message_id {
            message_id.broker_sequence_id = id as i64;
        }
    }

    /// Gives the message the next sequence of the place's log, and stores it once for all who need that.
    #[inline(never)]
    pub(in crate::broker) fn enqueue(&mut self, key: DestinationKey, message: MessageRef) {
        let place = &mut self.destinations[key];
        let crate::broker::Scratch { takers, readers, .. } = &mut self.scratch;
        takers.clear();
        readers.clear();
        let mut is_journalled = false;
        let (mut candidate, has_several) = (Candidate::new(&message, 0), place.backlogs.len() > 1);
        for &key in &place.backlogs {
            let backlog = &self.backlogs[key];
            let selector = backlog.filter.selector.as_ref().filter(|_| has_several);
            if !selector.is_some_and(|it| it.rules_out(&mut candidate)) && backlog.filter.admits(&message) {
                let is_stored = needs_store(backlog, &message, message.charge(), &self.memory);
                is_journalled |= message.persistent && backlog.is_journalled;
                readers.extend(is_stored.then_some(backlog.reader));
                takers.push(Taker { backlog: key, is_stored });
            }
        }
        if takers.is_empty() {
            return;
        }

        let summary = summary_of(place.next_seq, &message);
        place.next_seq += 1;
        if !readers.is_empty() {
            let durability = if is_journalled { Durability::Persistent } else { Durability::Spilled };
            self.store.append(place.log, summary, &message, durability, readers);
        }
        // Another copy of the message may be what this round has to make durable.
        let awaits_sync = is_journalled || (message.persistent && self.output.wants_sync());
        message.hand_out(takers.iter(), |&Taker { backlog: key, is_stored }, message| {
            let backlog = &mut self.backlogs[key];
            backlog.push(backlog.slot_of(&summary), message, is_stored, &self.memory);
            if awaits_sync {
                backlog.raise_barrier(key, summary.seq, &mut self.output);
            }
            backlog.announce(key, &summary, self.now, &mut self.tasks);
        });
        if place.policy.retention.is_some() {
            self.plan_trim(key);
        }
    }

    /// Puts a message into one subscription's backlog alone, and not durably.
    pub(in crate::broker) fn enqueue_for(&mut self, key: BacklogKey, mut message: Box<Message>) {
        let id = self.next_id();
        self.stamp(&mut message, id);
        let backlog = &mut self.backlogs[key];
        if !backlog.filter.admits(&message) {
            return;
        }
        let place = &mut self.destinations[backlog.place];
        let summary = summary_of(place.next_seq, &message);
        place.next_seq += 1;
        let message = MessageRef::Sole(self.memory.hold(message));
        let is_stored = !backlog.may_hold(message.charge(), &self.memory);
        if is_stored {
            self.store.append(place.log, summary, &message, Durability::Spilled, &[backlog.reader]);
        }
        backlog.push(backlog.slot_of(&summary), message, is_stored, &self.memory);
    }
}

/// Whether a backlog would leave the message to the store instead of keeping it in memory.
#[inline]
pub fn needs_store(backlog: &Backlog, message: &Message, footprint: usize, memory: &Memory) -> bool {
    (message.persistent && backlog.is_journalled) || !backlog.may_hold(footprint, memory)
}

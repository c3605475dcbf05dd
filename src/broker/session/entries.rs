//! Changes a session's subscriptions, and its packets at QoS 2.

use std::collections::BTreeMap;

use super::state::Key;
use crate::broker::Broker;
use crate::broker::backlog::Filter;
use crate::broker::consume::LastSeen;
use crate::broker::peer::PeerId;
use crate::broker::table::BacklogKey;
use crate::command::internal::{SessionEntry, SessionOperation, Source, Subscription};
use crate::command::{ConsumerId, ConsumerInfo, Failure, Message, MessageId, RemoveInfo, Text};
use crate::config::Right;

/// The connection limits what is in flight, for all its subscriptions together.
const PREFETCH: i32 = u16::MAX as i32;

impl Broker {
    pub(in crate::broker) fn control_session(
        &mut self,
        peer: PeerId,
        operation: SessionOperation,
    ) -> Result<(), Failure> {
        let client_id = &self.clients[peer].client_id().cloned().unwrap_or_default();
        match operation {
            SessionOperation::Subscribe { consumer, subscription, wants_retained } => {
                return self.subscribe(peer, client_id, consumer, subscription, wants_retained);
            }
            SessionOperation::Unsubscribe { consumer, filter } => {
                let key = consumer.and_then(|id| self.clients[peer].consumer(&id));
                self.close_consumers(
                    peer,
                    key,
                    LastSeen { id: RemoveInfo::UNKNOWN_DELIVERED, is_shared: false },
                );
                self.remove_entry(client_id, &Key::Filter(filter));
            }
            SessionOperation::Disconnect { expiry, keeps_will } => {
                let Some(connect) = &mut self.clients[peer].connect else { return Ok(()) };
                connect.expiry = expiry.unwrap_or(connect.expiry);
                self.sessions.will_bytes -=
                    connect.will.take_if(|_| !keeps_will).map_or(0, |will| will.footprint());
            }
            SessionOperation::Forget(packet) => self.remove_entry(client_id, &Key::Inbound(packet)),
            SessionOperation::Reserve { packet, consumer, message } => {
                let (reader, seq) = self.place_of(peer, &consumer, &message).unwrap_or_default();
                self.put_entry(
                    client_id,
                    SessionEntry::Sent { packet, reader, seq, broker_sequence: message.broker_sequence_id },
                );
            }
            SessionOperation::Release { packet, ack } => {
                self.put_entry(client_id, SessionEntry::Released(packet));
                self.acknowledge(peer, &ack)?;
            }
            SessionOperation::Complete(packet) => self.remove_entry(client_id, &Key::Outbound(packet)),
            SessionOperation::Connect(_) | SessionOperation::Resumed(_) | SessionOperation::TakenOver => {}
        }
        Ok(())
    }

    fn subscribe(
        &mut self,
        peer: PeerId,
        client_id: &Text,
        consumer: ConsumerId,
        subscription: Subscription,
        wants_retained: bool,
    ) -> Result<(), Failure> {
        let entry = SessionEntry::Subscription(subscription.clone());
        if self.sessions.stored.get(client_id).is_some_and(|it| !it.entries.contains_key(&Key::of(&entry))) {
            self.room_for_metadata(3 * subscription.filter.len())?;
        }
        let topic = Some(subscription.topic.clone());
        let mut info = ConsumerInfo {
            consumer_id: Some(consumer.clone()),
            destination: topic,
            prefetch_size: PREFETCH,
            ..Default::default()
        };
        match subscription.source.clone() {
            Source::Live => {}
            Source::Durable(name) => info.subscription_name = Some(name),
            Source::Shared(name) => {
                (info.subscription_name, info.client_id) = (Some(name), Some(ConsumerInfo::SHARED.into()))
            }
            Source::Queue(queue) => {
                // The queue is a way to read the topic, and gets its retained messages.
                self.check_right(peer, Right::Read, &subscription.topic)?;
                info.destination = Some(queue);
            }
        }
        self.add_consumer(peer, info)?;
        self.put_entry(client_id, entry);
        let Some(consumer) = self.clients[peer].consumer(&consumer).map(|key| &mut self.consumers[key])
        else {
            return Ok(());
        };
        consumer.is_presettled = subscription.source == Source::Live;
        if let Some(key) =
            consumer.sole_backlog().or_else(|| self.backlog_of_source(client_id, &subscription.source))
        {
            self.apply_options(key, &subscription, Some(peer));
            if wants_retained {
                self.start_with_last_values(peer, key, &subscription.topic);
            }
        }
        Ok(())
    }

    pub(super) fn apply_options(
        &mut self,
        key: BacklogKey,
        subscription: &Subscription,
        peer: Option<PeerId>,
    ) {
        if !matches!(subscription.source, Source::Queue(_)) {
            let own = peer.filter(|_| subscription.options & Subscription::NO_LOCAL != 0);
            let no_local =
                own.and_then(|peer| self.clients[peer].connection_id()).map(|id| id.name().clone());
            let hides_system_topics = subscription.topic.begins_with_wildcard();
            self.set_filter(key, Filter { selector: None, no_local, hides_system_topics });
        }
    }

    pub(super) fn backlog_of_source(&self, client_id: &Text, source: &Source) -> Option<BacklogKey> {
        match source {
            Source::Live => None,
            Source::Durable(name) => self.durables.subscription(client_id, name),
            Source::Shared(name) => self.durables.subscription(&ConsumerInfo::SHARED.into(), name),
            Source::Queue(queue) => {
                self.destinations.find(queue).map(|key| self.destinations[key].queue_backlog())
            }
        }
    }

    pub(super) fn put_entry(&mut self, client_id: &Text, entry: SessionEntry) {
        let fresh = self.next_id();
        self.sessions.put(client_id, entry, Some(fresh), &mut self.store);
    }

    pub(super) fn remove_entry(&mut self, client_id: &Text, key: &Key) {
        if let Some(SessionEntry::Subscription(subscription)) =
            self.sessions.remove(client_id, key, &mut self.store)
        {
            self.discard_source(client_id, &subscription.source);
        }
    }

    pub(super) fn discard_source(&mut self, client_id: &Text, source: &Source) {
        let key = self.backlog_of_source(client_id, source);
        match (key, source) {
            (Some(key), Source::Queue(_)) => self.remove_destination(self.backlogs[key].destination()),
            (Some(key), _) if self.backlogs[key].has_consumers() => {}
            (Some(key), Source::Shared(_)) => self.note_offline(key),
            (Some(key), _) => self.remove_durable(key),
            (None, _) => {}
        }
    }

    /// Records the packet of a send that is being accepted, so that both are in one commit.
    #[inline]
    pub(in crate::broker) fn note_packet(
        &mut self,
        sender: Option<PeerId>,
        mut message: Box<Message>,
    ) -> Box<Message> {
        if let Some(client) = sender.filter(|_| message.arrival != 0).map(|peer| &self.clients[peer])
            && let Some(client_id) = client.client_id().filter(|_| client.is_device).cloned()
        {
            // A send that a full store has let through, because it stores nothing, must not add to that store.
            let targets = self.find_targets(&message);
            let is_stored =
                self.ledger.has_room(&mut self.store, 0, 0) || self.stored_bytes(&targets, &message) > 0;
            let (fresh, packet) =
                (is_stored.then(|| self.next_id()), std::mem::take(&mut message.arrival) as u16);
            self.sessions.put(&client_id, SessionEntry::Received(packet), fresh, &mut self.store);
        }
        message
    }

    /// Returns the reader and the sequence of a message in flight.
    fn place_of(&mut self, peer: PeerId, consumer: &ConsumerId, message: &MessageId) -> Option<(u64, u64)> {
        let in_flight = self.consumers[self.clients[peer].consumer(consumer)?].in_flight_mut();
        let index = in_flight.find(message, 0)?;
        let entry = in_flight.entries_in(index..index + 1).next()?;
        Some((self.backlogs.get(entry.backlog)?.reader(), entry.slot.seq))
    }

    /// A packet whose message has expired or was deleted cannot be sent again, but the client may still hold its id.
    pub(super) fn release_lost_packets(&mut self, client_id: &Text) {
        let entries = || self.sessions.stored[client_id].entries();
        let backlogs = entries().filter_map(|entry| match entry {
            SessionEntry::Subscription(it) => {
                self.backlog_of_source(client_id, &it.source).map(|key| &self.backlogs[key])
            }
            _ => None,
        });
        let backlogs: BTreeMap<_, _> = backlogs.map(|backlog| (backlog.reader(), backlog)).collect();
        let holds = |reader, seq| {
            backlogs.get(reader).is_some_and(|it| it.lanes().iter().any(|lane| lane.live().contains(seq)))
        };
        let lost = entries().filter_map(|entry| match entry {
            SessionEntry::Sent { packet, reader, seq, .. } if !holds(reader, *seq) => Some(*packet),
            _ => None,
        });
        lost.collect::<Vec<_>>()
            .into_iter()
            .for_each(|packet| self.put_entry(client_id, SessionEntry::Released(packet)));
    }
}

//! A connection's subscriptions, and the messages that they have not acknowledged.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem;

use crate::command::{ConsumerId, Destination, IdMap};
use crate::session::Delivered;

/// A connection remembers at least this many of the messages that its ended subscriptions gave back, and at least
/// those of the last one.
const RETURNED_MIN: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AckMode {
    Auto,
    /// An `ACK` covers all earlier messages too.
    Client,
    Individual,
}

pub struct Subscription {
    /// The `id` header, which is optional in STOMP 1.0.
    pub id: Option<Box<str>>,
    pub consumer: ConsumerId,
    pub destination: Destination,
    pub mode: AckMode,
    pub is_browser: bool,
    pub transformation: Option<Box<str>>,
}

impl Subscription {
    /// Returns the total length of the strings that the client supplied.
    pub fn text_len(&self) -> usize {
        let texts = [&self.id, &self.transformation].into_iter().flatten();
        self.destination.name().len() + texts.map(|text| text.len()).sum::<usize>()
    }
}

/// Identifies one delivery by its consumer's number and a serial number that is unique in the connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AckId(i64, u64);

impl AckId {
    /// Returns the value of the `ack` header in STOMP 1.2.
    pub fn to_header(self) -> String {
        format!("{}-{}", self.0, self.1)
    }

    pub fn from_header(text: &str) -> Option<Self> {
        let (consumer, serial) = text.trim().split_once('-')?;
        Some(Self(consumer.parse().ok()?, serial.parse().ok()?))
    }
}

pub struct Unacked {
    ack_id: AckId,
    /// The hash of the `message-id` header.
    pub id_hash: u64,
    pub delivered: Delivered,
}

#[derive(Default)]
pub struct Subscriptions {
    by_consumer: BTreeMap<i64, Subscription>,
    by_id: HashMap<Box<str>, i64>,
    by_destination: IdMap<Destination, BTreeSet<i64>>,
    /// The unacknowledged deliveries. The consumers' prefetch limits bound their number.
    unacked: BTreeMap<AckId, Unacked>,
    /// Deliveries by the hash of their message id. Before STOMP 1.2 a client acknowledges by that id, and
    /// it may have received the same message more than once.
    by_message_id: BTreeSet<(u64, AckId)>,
    /// The hashes of the message ids that ended subscriptions gave back, in a newer and an older generation.
    returned: [HashSet<u64>; 2],
    hashing: RandomState,
    serial: u64,
}

impl Subscriptions {
    pub fn get(&self, consumer: i64) -> Option<&Subscription> {
        self.by_consumer.get(&consumer)
    }

    pub fn with_id(&self, id: &str) -> Option<i64> {
        self.by_id.get(id).copied()
    }

    pub fn oldest_on(&self, destination: &Destination) -> Option<i64> {
        self.by_destination.get(destination)?.first().copied()
    }

    pub fn owner(&self, ack_id: AckId) -> Option<&Subscription> {
        self.get(ack_id.0).filter(|_| self.unacked.contains_key(&ack_id))
    }

    /// Adds a subscription. As in ActiveMQ, a reused id refers to the newer subscription.
    pub fn add(&mut self, subscription: Subscription) {
        let consumer = subscription.consumer.value();
        self.by_id.extend(subscription.id.clone().map(|id| (id, consumer)));
        self.by_destination.entry(subscription.destination.clone()).or_default().insert(consumer);
        self.by_consumer.insert(consumer, subscription);
    }

    pub fn remove(&mut self, consumer: i64) -> Option<Subscription> {
        let subscription = self.by_consumer.remove(&consumer)?;
        if let Some(id) = subscription.id.as_deref().filter(|id| self.with_id(id) == Some(consumer)) {
            self.by_id.remove(id);
        }
        if let Some(consumers) = self.by_destination.get_mut(&subscription.destination)
            && consumers.remove(&consumer)
            && consumers.is_empty()
        {
            self.by_destination.remove(&subscription.destination);
        }
        let unacked = self.take(AckId(consumer, u64::MAX), true);
        self.note_returned(unacked.iter().map(|unacked| unacked.id_hash));
        Some(subscription)
    }

    fn note_returned(&mut self, id_hashes: impl IntoIterator<Item = u64>) {
        if self.returned[0].len() >= RETURNED_MIN {
            self.returned[1] = mem::take(&mut self.returned[0]);
        }
        self.returned[0].extend(id_hashes);
    }

    /// Whether a subscription has ended while it held the message.
    pub fn has_returned(&self, message_id: &str) -> bool {
        self.returned.iter().any(|generation| generation.contains(&self.id_hash(message_id)))
    }

    /// Whether the id can be that of a delivery to a subscription that has ended.
    pub fn has_ended(&self, AckId(consumer, serial): AckId, last_consumer: i64) -> bool {
        (1..=last_consumer).contains(&consumer) && serial <= self.serial && self.get(consumer).is_none()
    }

    pub fn id_hash(&self, message_id: &str) -> u64 {
        self.hashing.hash_one(message_id)
    }

    pub fn await_ack(&mut self, delivered: Delivered, message_id: &str) -> AckId {
        self.serial += 1;
        let ack_id = AckId(delivered.consumer.value(), self.serial);
        self.restore(Unacked { ack_id, id_hash: self.id_hash(message_id), delivered });
        ack_id
    }

    /// Marks a delivery as unacknowledged, unless its subscription has ended.
    pub fn restore(&mut self, unacked: Unacked) {
        if self.by_consumer.contains_key(&unacked.ack_id.0) {
            self.by_message_id.insert((unacked.id_hash, unacked.ack_id));
            self.unacked.insert(unacked.ack_id, unacked);
        } else {
            self.note_returned([unacked.id_hash]);
        }
    }

    /// Finds the oldest delivery of a message, to the given consumer or to any consumer.
    pub fn find(&self, message_id: &str, consumer: Option<i64>) -> Option<AckId> {
        let hash = self.id_hash(message_id);
        let (first, last) = consumer.map_or((0, i64::MAX), |consumer| (consumer, consumer));
        let mut found = self.by_message_id.range((hash, AckId(first, 0))..=(hash, AckId(last, u64::MAX)));
        found.next().map(|(_, ack_id)| *ack_id)
    }

    pub fn take(&mut self, ack_id: AckId, with_earlier: bool) -> Vec<Unacked> {
        let first = if with_earlier { AckId(ack_id.0, 0) } else { ack_id };
        let taken = self.unacked.extract_if(first..=ack_id, |_, _| true).map(|(_, unacked)| unacked);
        taken.inspect(|unacked| _ = self.by_message_id.remove(&(unacked.id_hash, unacked.ack_id))).collect()
    }
}

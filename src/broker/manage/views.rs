//! The snapshots that operators see, and the positions of walks that take several turns.

use super::load::{Census, Load};
use crate::broker::scheduler::JobKey;
use crate::broker::trace::Loss;
use crate::command::{ConsumerId, Destination, Message, Millis, ProducerId, Text};
use crate::store::Usage;

#[derive(Clone)]
pub struct BrokerView {
    pub name: Text,
    pub id: Text,
    pub time: Millis,
    pub started: Millis,
    pub connections: u64,
    pub connections_opened: u64,
    pub queues: u64,
    pub topics: u64,
    pub subscriptions: u64,
    pub sessions: u64,
    pub retained: u64,
    pub jobs: u64,
    pub blocked: u64,
    pub blocked_producers: u64,
    pub login_failures: u64,
    /// The messages that the store could not read.
    pub unreadable: u64,
    /// Indexed by [`Loss`].
    pub losses: [u64; Loss::ALL.len()],
    /// The room that is left for sends.
    pub store_free: u64,
    pub memory: Usage,
    pub store: Usage,
    pub load: Load,
}

/// The progress of making a [`BrokerView`].
#[derive(Default)]
pub struct Survey {
    pub(super) from: usize,
    pub(super) queues: u64,
    pub(super) topics: u64,
    pub(super) census: Census,
}

/// The position of a walk over one kind of item. An item that exists throughout the walk is seen once. One that is
/// added or removed during the walk may be missed.
#[derive(Default)]
pub struct Walk {
    pub(in crate::broker) index: usize,
    /// The producers that remain of the client before `index`.
    pub(super) producers: Vec<ProducerId>,
    pub(super) subscription: Option<(Text, Text)>,
    #[cfg(feature = "mqtt")]
    pub(in crate::broker) session: Option<Text>,
    /// Identifies the latest item, in this walk and in later ones.
    pub serial: u64,
}

pub struct DestinationView {
    pub destination: Destination,
    pub is_paused: bool,
    pub load: Load,
}

/// The client that a connection, a producer or a consumer belongs to.
pub struct ClientView {
    pub connection: Text,
    pub client_id: Text,
    pub address: Text,
}

pub struct ConnectionView {
    pub client: ClientView,
    pub listener: Text,
    pub protocol: &'static str,
    pub user: Option<Text>,
    pub connected: Millis,
    pub producers: u64,
    pub consumers: u64,
}

pub struct ProducerView {
    pub id: ProducerId,
    pub client: ClientView,
    /// The destination is `None` if the producer names one with each message.
    pub destination: Option<Destination>,
}

/// One connection's recent sends to one destination.
pub struct SenderView {
    pub id: u64,
    pub client_id: Text,
    pub address: Text,
    pub user: Option<Text>,
    pub destination: Destination,
    pub count: u64,
    pub per_minute: u64,
    pub last_sent: Millis,
    pub is_connected: bool,
}

pub struct ConsumerView {
    pub id: ConsumerId,
    pub client: ClientView,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub subscription: Option<Text>,
    pub is_browser: bool,
    pub is_exclusive: bool,
    pub is_full: bool,
    pub prefetch: u64,
    /// The messages that wait in its one backlog.
    pub pending: u64,
    pub in_flight: u64,
    pub dispatched: u64,
    pub acknowledged: u64,
    /// How long the consumer has held messages without acknowledging one.
    pub silent_for: Millis,
}

pub struct SubscriptionView {
    /// The number by which a dead letter lists the subscription.
    pub id: u64,
    pub client_id: Text,
    pub name: Text,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub consumer: Option<ConsumerView>,
    pub depth: u64,
}

/// An MQTT client's stored session.
#[cfg(feature = "mqtt")]
pub struct SessionView {
    pub client_id: Text,
    pub user: Option<Text>,
    pub offline_since: Option<Millis>,
    pub expires: Option<Millis>,
    pub subscriptions: u64,
    /// The messages that wait for this client alone.
    pub depth: u64,
}

pub struct JobView {
    pub rank: JobKey,
    pub id: Option<Text>,
    pub message: Message,
    pub period: Millis,
    /// How many more times the job fires. A negative count means for ever.
    pub repeat: i64,
    pub cron: Option<Text>,
}

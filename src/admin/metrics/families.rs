//! The metrics that are read straight from a view, and their labels.

use super::text::labels;
use crate::admin::destination::kind_name;
use crate::admin::group::Group;
#[cfg(feature = "network")]
use crate::broker::manage::BridgeView;
use crate::broker::manage::{BrokerView, DestinationView, SubscriptionView};
use crate::command::Destination;

/// A metric family: its name without the prefix, its help text, and the function that reads it. A name that
/// ends in `_total` is a counter's.
pub type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

pub const BROKER: &[Family<BrokerView>] = &[
    ("start_time_seconds", "When the broker began to serve, since the Unix epoch", |view| {
        view.started as u64 / 1000
    }),
    ("connections", "Open client connections", |view| view.connections),
    ("connections_opened_total", "Client connections accepted", |view| view.connections_opened),
    ("producers", "Live producers", |view| view.load.producers),
    ("consumers", "Live consumers, without those of advisories", |view| view.load.live_consumers()),
    ("queues", "Queues", |view| view.queues),
    ("topics", "Topics, without advisory topics", |view| view.topics),
    ("durable_subscriptions", "Durable subscriptions", |view| view.subscriptions),
    ("stored_sessions", "MQTT sessions that outlive their connections", |view| view.sessions),
    ("retained_messages", "Topics that have a retained message", |view| view.retained),
    ("scheduled_jobs", "Messages that wait for their time", |view| view.jobs),
    ("messages", "Messages that are not acknowledged yet", |view| view.load.depth),
    ("in_flight_messages", "Messages that consumers hold", |view| view.load.in_flight),
    ("blocked_messages", "Messages that wait for room in the store or in a destination", |view| view.blocked),
    ("blocked_producers", "Producers that wait for that room", |view| view.blocked_producers),
    ("unreadable_messages_total", "Stored messages that could not be read", |view| view.unreadable),
    ("enqueued_messages_total", "Messages that reached a destination", |view| view.load.counters.enqueued),
    ("dequeued_messages_total", "Messages acknowledged or removed", |view| view.load.counters.dequeued),
    ("memory_used_bytes", "Memory that messages take", |view| view.memory.used_bytes),
    ("memory_limit_bytes", "The limit on that memory", |view| view.memory.limit_bytes),
    ("store_used_bytes", "Space that the store takes", |view| view.store.used_bytes),
    ("store_limit_bytes", "The limit on that space", |view| view.store.limit_bytes),
    ("store_free_bytes", "The room that is left for sends", |view| view.store_free),
];

pub const DESTINATION: &[Family<DestinationView>] = &[
    ("destination_messages", "Messages that are not acknowledged yet", |view| view.load.depth),
    ("destination_in_flight_messages", "Messages that consumers hold", |view| view.load.in_flight),
    ("destination_producers", "Live producers", |view| view.load.producers),
    ("destination_consumers", "Live consumers", |view| view.load.live_consumers()),
    ("destination_paused", "1 while dispatch is paused", |view| view.is_paused.into()),
    ("destination_enqueued_messages_total", "Messages that arrived", |view| view.load.counters.enqueued),
    ("destination_enqueued_bytes_total", "Their bodies and properties", |view| {
        view.load.counters.enqueued_bytes
    }),
    ("destination_dispatched_messages_total", "Deliveries to consumers", |view| {
        view.load.counters.dispatched
    }),
    ("destination_dequeued_messages_total", "Messages acknowledged or removed", |view| {
        view.load.counters.dequeued
    }),
    ("destination_expired_messages_total", "Messages that expired", |view| view.load.counters.expired),
    ("destination_dead_lettered_messages_total", "Messages sent on as dead letters", |view| {
        view.load.counters.dead_lettered
    }),
];

pub const SUBSCRIPTION: &[Family<SubscriptionView>] = &[
    ("subscription_messages", "Messages that a durable subscription has not acknowledged", |view| view.depth),
    ("subscription_active", "1 while a durable subscription has its consumer", |view| {
        view.consumer.is_some().into()
    }),
];

#[cfg(feature = "network")]
pub const BRIDGE: &[Family<BridgeView>] = &[
    ("bridge_up", "1 while a bridge is connected", |view| (view.state == "up").into()),
    ("bridge_demand", "Subscriptions that stand for the peer's consumers", |view| view.demand),
    ("bridge_held_back_demand", "Those of them that wait after a refusal", |view| view.held_back),
    ("bridge_in_flight_messages", "Messages that the peer has yet to confirm", |view| view.in_flight),
    ("bridge_forwarded_messages_total", "Messages that the peer has confirmed", |view| {
        view.counters.forwarded
    }),
    ("bridge_received_messages_total", "Messages that the peer has sent", |view| view.counters.received),
    ("bridge_refused_messages_total", "Sends that the peer has refused", |view| view.counters.refused),
];

pub const GROUP: &[Family<Group>] = &[
    ("epoch", "How often a broker has become the master of the database", |group| group.epoch),
    ("replication_lag_bytes", "What a standby has yet to fetch, or a master to commit", |group| {
        group.lag_bytes
    }),
    ("database_up", "0 while requests to the database fail", |group| group.trouble.is_none().into()),
    ("database_full", "1 while the database lacks space", |group| group.is_full.into()),
];

/// Temporary destinations and advisory topics are left out: they come and go, and each would leave its series
/// behind.
pub fn label_destination(DestinationView { destination, .. }: &DestinationView) -> Option<String> {
    let is_lasting = |destination: &&Destination| !destination.is_temporary() && !destination.is_advisory();
    let destination = Some(destination).filter(is_lasting)?;
    Some(labels([("kind", kind_name(destination.kind())), ("destination", &destination.name().to_str())]))
}

pub fn label_subscription(view: &SubscriptionView) -> Option<String> {
    let (client_id, name, topic) =
        (view.client_id.to_str(), view.name.to_str(), view.destination.name().to_str());
    Some(labels([("client_id", &client_id), ("subscription", &name), ("destination", &topic)]))
}

/// A dialled bridge is known by its address, and one that the peer has dialled by the peer's name.
#[cfg(feature = "network")]
pub fn label_bridge(view: &BridgeView) -> Option<String> {
    let (direction, peer) =
        if view.is_outbound { ("outbound", &view.address) } else { ("inbound", view.peer.as_ref()?) };
    Some(labels([("bridge", &view.name.to_str()), ("direction", direction), ("peer", &peer.to_str())]))
}

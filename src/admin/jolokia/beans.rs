//! The attributes of ActiveMQ's broker and destination beans that have a meaning here.

use serde_json::Value;

use super::name::ObjectName;
use crate::broker::manage::{BrokerView, DestinationView, percent};
use crate::command::{Destination, DestinationKind};

pub type BrokerAttribute = (&'static str, fn(&BrokerView) -> Value);
pub type DestinationAttribute = (&'static str, fn(&DestinationView, &BrokerView) -> Value);

pub const BROKER: &[BrokerAttribute] = &[
    ("BrokerName", |broker| broker.name.to_str().into()),
    ("BrokerId", |broker| broker.id.to_str().into()),
    ("BrokerVersion", |_| env!("CARGO_PKG_VERSION").into()),
    ("Slave", |_| false.into()),
    ("Uptime", |broker| uptime(broker.time - broker.started).into()),
    ("UptimeMillis", |broker| (broker.time - broker.started).into()),
    ("CurrentConnectionsCount", |broker| broker.connections.into()),
    ("TotalConnectionsCount", |broker| broker.connections_opened.into()),
    ("TotalConsumerCount", |broker| broker.load.consumers.into()),
    ("TotalProducerCount", |broker| broker.load.producers.into()),
    ("TotalEnqueueCount", |broker| broker.load.counters.enqueued.into()),
    ("TotalDequeueCount", |broker| broker.load.counters.dequeued.into()),
    ("TotalMessageCount", |broker| broker.load.depth.into()),
    ("AverageMessageSize", |broker| broker.load.average_size().into()),
    ("MemoryLimit", |broker| broker.memory.limit_bytes.into()),
    ("MemoryPercentUsage", |broker| percent(broker.memory.used_bytes, broker.memory.limit_bytes).into()),
    ("StoreLimit", |broker| broker.store.limit_bytes.into()),
    ("StorePercentUsage", |broker| percent(broker.store.used_bytes, broker.store.limit_bytes).into()),
    // Spilled and scheduled messages have no stores of their own: they count towards the one store.
    ("TempLimit", |broker| broker.store.limit_bytes.into()),
    ("TempPercentUsage", |_| 0.into()),
    ("JobSchedulerStoreLimit", |broker| broker.store.limit_bytes.into()),
    ("JobSchedulerStorePercentUsage", |_| 0.into()),
];

pub const HEALTH: &[BrokerAttribute] = &[("CurrentStatus", |broker| health(broker).into())];

pub const DESTINATION: &[DestinationAttribute] = &[
    ("Name", |view, _| view.destination.name().to_str().into()),
    ("QueueSize", |view, _| view.load.depth.into()),
    ("InFlightCount", |view, _| view.load.in_flight.into()),
    ("ConsumerCount", |view, _| view.load.consumers.into()),
    ("ProducerCount", |view, _| view.load.producers.into()),
    ("EnqueueCount", |view, _| view.load.counters.enqueued.into()),
    ("DequeueCount", |view, _| view.load.counters.dequeued.into()),
    ("DispatchCount", |view, _| view.load.counters.dispatched.into()),
    ("ExpiredCount", |view, _| view.load.counters.expired.into()),
    ("AverageEnqueueTime", |view, _| view.load.average_wait().into()),
    ("MinEnqueueTime", |view, _| view.load.counters.waits.min.into()),
    ("MaxEnqueueTime", |view, _| view.load.counters.waits.max.into()),
    ("AverageMessageSize", |view, _| view.load.average_size().into()),
    ("MemoryUsageByteCount", |view, _| view.load.memory_bytes.into()),
    ("MemoryLimit", |_, broker| broker.memory.limit_bytes.into()),
    ("MemoryPercentUsage", |view, broker| percent(view.load.memory_bytes, broker.memory.limit_bytes).into()),
    ("Paused", |view, _| view.is_paused.into()),
];

/// Probes look for the word `Good`. ActiveMQ worries from the same share of its store on.
fn health(broker: &BrokerView) -> String {
    match percent(broker.store.used_bytes, broker.store.used_bytes.saturating_add(broker.store_free)) {
        ..=90 => "Good".into(),
        used => format!("Getting Worried {{ The store has used {used}% of its room for sends }}"),
    }
}

/// Returns the name of a destination's bean or, with further properties, of a bean below it.
pub fn name_of(destination: &Destination, more: &[(&str, &str)], broker: &BrokerView) -> ObjectName {
    let own = [
        ("destinationType", type_name(destination.kind())),
        ("destinationName", &destination.name().to_str()),
    ];
    ObjectName::of(&broker.name.to_str(), &[&own, more].concat())
}

pub fn type_name(kind: DestinationKind) -> &'static str {
    ["Queue", "Topic", "TempQueue", "TempTopic"][kind as usize]
}

/// Formats a duration in its two largest units, as in `3 days 4 hours`.
fn uptime(millis: i64) -> String {
    let counted = |count: i64, unit: &str| format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
    match millis / 60_000 {
        ..1 => format!("{:.3} seconds", millis as f64 / 1000.0),
        minutes @ 1..60 => counted(minutes, "minute"),
        minutes @ 60..1440 => {
            format!("{} {}", counted(minutes / 60, "hour"), counted(minutes % 60, "minute"))
        }
        minutes => format!("{} {}", counted(minutes / 1440, "day"), counted(minutes % 1440 / 60, "hour")),
    }
}

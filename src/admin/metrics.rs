//! `/metrics`, in Prometheus's text format.

use super::destination::kind_name;
use super::group::Group;
use super::job::{Budget, Job, Step, after_survey};
use crate::broker::Broker;
#[cfg(feature = "network")]
use crate::broker::manage::BridgeView;
use crate::broker::manage::{BrokerView, DestinationView, Listed, SubscriptionView, Walk};
use crate::command::Destination;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric family: its name without the prefix, its help text, and the function that reads it. A name that
/// ends in `_total` is a counter's.
type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

const BROKER: &[Family<BrokerView>] = &[
    ("start_time_seconds", "When the broker began to serve, since the Unix epoch", |view| {
        view.started as u64 / 1000
    }),
    ("connections", "Open client connections", |view| view.connections),
    ("connections_opened_total", "Client connections accepted", |view| view.connections_opened),
    ("producers", "Live producers", |view| view.load.producers),
    ("consumers", "Live consumers, without those of advisories", |view| view.load.consumers),
    ("queues", "Queues", |view| view.queues),
    ("topics", "Topics, without advisory topics", |view| view.topics),
    ("durable_subscriptions", "Durable subscriptions", |view| view.subscriptions),
    ("scheduled_jobs", "Messages that wait for their time", |view| view.jobs),
    ("messages", "Messages that are not acknowledged yet", |view| view.load.depth),
    ("in_flight_messages", "Messages that consumers hold", |view| view.load.in_flight),
    ("blocked_messages", "Messages that wait for room in the store or in a destination", |view| view.blocked),
    ("enqueued_messages_total", "Messages that reached a destination", |view| view.load.counters.enqueued),
    ("dequeued_messages_total", "Messages acknowledged or removed", |view| view.load.counters.dequeued),
    ("memory_used_bytes", "Memory that messages take", |view| view.memory.used_bytes),
    ("memory_limit_bytes", "The limit on that memory", |view| view.memory.limit_bytes),
    ("store_used_bytes", "Space that the store takes", |view| view.store.used_bytes),
    ("store_limit_bytes", "The limit on that space", |view| view.store.limit_bytes),
];

const DESTINATION: &[Family<DestinationView>] = &[
    ("destination_messages", "Messages that are not acknowledged yet", |view| view.load.depth),
    ("destination_in_flight_messages", "Messages that consumers hold", |view| view.load.in_flight),
    ("destination_producers", "Live producers", |view| view.load.producers),
    ("destination_consumers", "Live consumers", |view| view.load.consumers),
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

const SUBSCRIPTION: &[Family<SubscriptionView>] = &[
    ("subscription_messages", "Messages that a durable subscription has not acknowledged", |view| view.depth),
    ("subscription_active", "1 while a durable subscription has its consumer", |view| view.is_active.into()),
];

#[cfg(feature = "network")]
const BRIDGE: &[Family<BridgeView>] = &[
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

const GROUP: &[Family<Group>] = &[
    ("epoch", "How often a broker has become the master of the database", |group| group.epoch),
    ("replication_lag_bytes", "What a standby has yet to fetch, or a master to commit", |group| {
        group.lag_bytes
    }),
    ("database_up", "0 while requests to the database fail", |group| group.trouble.is_none().into()),
    ("database_full", "1 while the database lacks space", |group| group.is_full.into()),
];

pub fn start(group: Option<&Group>) -> Job {
    let role = of_role(false, group);
    after_survey(move |view| write(view, role.clone()))
}

/// Returns the metrics that need no broker.
pub fn of_role(is_standby: bool, group: Option<&Group>) -> Vec<u8> {
    let mut out = Vec::new();
    put_heading(&mut out, "standby", "1 while the broker serves no clients, and waits to take over");
    put_sample(&mut out, "standby", "", is_standby.into());
    if let Some(group) = group {
        put_families(GROUP, group, &mut out);
    }
    out
}

fn write(view: BrokerView, role: Vec<u8>) -> Job {
    let mut view = Some(view);
    let mut destinations = Passes { families: DESTINATION, walk: None, label: label_destination };
    let mut subscriptions = Passes { families: SUBSCRIPTION, walk: None, label: label_subscription };
    #[cfg(feature = "network")]
    let mut bridges = Passes { families: BRIDGE, walk: None, label: label_bridge };
    Box::new(move |broker, out| {
        if let Some(view) = view.take() {
            put_broker(&view, out);
            out.extend_from_slice(&role);
        }
        let mut budget = Budget::new();
        let is_done =
            destinations.write(broker, out, &mut budget) && subscriptions.write(broker, out, &mut budget);
        #[cfg(feature = "network")]
        let is_done = is_done && bridges.write(broker, out, &mut budget);
        Ok(if is_done { Step::Done } else { Step::More })
    })
}

fn put_broker(view: &BrokerView, out: &mut Vec<u8>) {
    put_heading(out, "info", "The broker's name and version");
    put_sample(
        out,
        "info",
        &labels([("broker", &view.name.to_str()), ("version", env!("CARGO_PKG_VERSION"))]),
        1,
    );
    put_families(BROKER, view, out);
}

fn put_families<T>(families: &[Family<T>], view: &T, out: &mut Vec<u8>) {
    for (name, help, value) in families {
        put_heading(out, name, help);
        put_sample(out, name, "", value(view));
    }
}

/// One pass over the rows for each family, because the format keeps a family's samples together.
struct Passes<T: 'static> {
    families: &'static [Family<T>],
    walk: Option<Walk>,
    /// Formats a row's labels, or returns `None` to leave the row out.
    label: fn(&T) -> Option<String>,
}

impl<T: Listed> Passes<T> {
    /// Writes samples until the budget is spent, and returns whether all are written.
    fn write(&mut self, broker: &Broker, out: &mut Vec<u8>, budget: &mut Budget) -> bool {
        while let [(name, help, value), rest @ ..] = self.families
            && budget.is_left()
        {
            let walk = self.walk.get_or_insert_with(|| {
                put_heading(out, name, help);
                Walk::default()
            });
            let before = out.len();
            match T::next(broker, walk) {
                Some(row) => (self.label)(&row)
                    .into_iter()
                    .for_each(|labels| put_sample(out, name, &labels, value(&row))),
                None => (self.families, self.walk) = (rest, None),
            }
            budget.spend(out.len() - before);
        }
        self.families.is_empty()
    }
}

/// Temporary destinations and advisory topics are left out: they come and go, and each would leave its series
/// behind.
fn label_destination(DestinationView { destination, .. }: &DestinationView) -> Option<String> {
    let is_lasting = |destination: &&Destination| !destination.is_temporary() && !destination.is_advisory();
    let destination = Some(destination).filter(is_lasting)?;
    Some(labels([("kind", kind_name(destination.kind())), ("destination", &destination.name().to_str())]))
}

fn label_subscription(view: &SubscriptionView) -> Option<String> {
    let (client_id, name, topic) =
        (view.client_id.to_str(), view.name.to_str(), view.destination.name().to_str());
    Some(labels([("client_id", &client_id), ("subscription", &name), ("destination", &topic)]))
}

/// A dialled bridge is known by its address, and one that the peer has dialled by the peer's name.
#[cfg(feature = "network")]
fn label_bridge(view: &BridgeView) -> Option<String> {
    let (direction, peer) =
        if view.is_outbound { ("outbound", &view.address) } else { ("inbound", view.peer.as_ref()?) };
    Some(labels([("bridge", &view.name.to_str()), ("direction", direction), ("peer", &peer.to_str())]))
}

fn labels<const N: usize>(labels: [(&str, &str); N]) -> String {
    let mut text = String::with_capacity(96);
    for (name, value) in labels {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\n' => text.push_str("\\n"),
                '"' | '\\' => text.extend(['\\', character]),
                _ => text.push(character),
            }
        }
        text.push('"');
    }
    text + "}"
}

fn put_heading(out: &mut Vec<u8>, name: &str, help: &str) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    out.extend_from_slice(
        format!("# HELP wireloop_{name} {help}.\n# TYPE wireloop_{name} {kind}\n").as_bytes(),
    );
}

fn put_sample(out: &mut Vec<u8>, name: &str, labels: &str, value: u64) {
    for part in ["wireloop_", name, labels, " ", &value.to_string(), "\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

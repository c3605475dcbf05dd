//! The bean that ActiveMQ has for each consumer, and for each durable subscription that is offline.

use serde_json::Value;

use super::beans::name_of;
use super::name::ObjectName;
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, ConsumerView, Listed, SubscriptionView, Walk};
use crate::command::{Destination, Text};

pub struct Subscriber {
    client_id: Text,
    pub destination: Destination,
    selector: Option<Text>,
    pub subscription: Option<Text>,
    pending: u64,
    pub consumer: Option<ConsumerView>,
}

pub type Attribute = (&'static str, fn(&Subscriber) -> Value);

pub const ATTRIBUTES: &[Attribute] = &[
    ("ClientId", |it| it.client_id.to_str().into()),
    ("ConnectionId", |it| {
        it.consumer.as_ref().map_or("NOTSET".into(), |it| it.client.connection.to_str()).into()
    }),
    ("DestinationName", |it| it.destination.name().to_str().into()),
    ("DestinationQueue", |it| it.destination.is_queue().into()),
    ("DestinationTopic", |it| it.destination.is_topic().into()),
    ("DestinationTemporary", |it| it.destination.is_temporary().into()),
    ("Selector", |it| it.selector.as_ref().map(Text::to_str).into()),
    ("SubscriptionName", |it| it.subscription.as_ref().map(Text::to_str).into()),
    ("Durable", |it| it.subscription.is_some().into()),
    ("Active", |it| it.consumer.is_some().into()),
    ("Exclusive", |it| it.consumer.as_ref().is_some_and(|it| it.is_exclusive).into()),
    ("PrefetchSize", |it| it.count(|it| it.prefetch).into()),
    ("PendingQueueSize", |it| it.pending.into()),
    ("DispatchedQueueSize", |it| it.count(|it| it.in_flight).into()),
    ("MessageCountAwaitingAcknowledge", |it| it.count(|it| it.in_flight).into()),
    ("DispatchedCounter", |it| it.count(|it| it.dispatched).into()),
    ("EnqueueCounter", |it| (it.pending + it.count(|it| it.dispatched)).into()),
    ("DequeueCounter", |it| it.count(|it| it.acknowledged).into()),
];

impl Subscriber {
    fn count(&self, read: fn(&ConsumerView) -> u64) -> u64 {
        self.consumer.as_ref().map_or(0, read)
    }

    pub fn name(&self, broker: &BrokerView) -> ObjectName {
        let client_id = self.client_id.to_str();
        let id = match &self.subscription {
            Some(name) => format!("Durable({client_id}:{})", name.to_str()),
            None => self.consumer.iter().map(|it| it.id.to_string()).collect(),
        };
        name_of(
            &self.destination,
            &[("endpoint", "Consumer"), ("clientId", &client_id), ("consumerId", &id)],
            broker,
        )
    }
}

impl From<ConsumerView> for Subscriber {
    fn from(view: ConsumerView) -> Self {
        Self {
            client_id: view.client.client_id.clone(),
            destination: view.destination.clone(),
            selector: view.selector.clone(),
            subscription: view.subscription.clone(),
            // A queue's messages wait for no consumer in particular.
            pending: if view.destination.is_queue() { 0 } else { view.pending },
            consumer: Some(view),
        }
    }
}

impl From<SubscriptionView> for Subscriber {
    fn from(
        SubscriptionView { client_id, name, destination, selector, consumer, depth, .. }: SubscriptionView,
    ) -> Self {
        let pending = depth.saturating_sub(consumer.as_ref().map_or(0, |it| it.in_flight));
        Self { client_id, destination, selector, subscription: Some(name), pending, consumer }
    }
}

/// A walk over the consumers that are not durable, and then over the durable subscriptions.
#[derive(Default)]
pub struct Subscribers {
    walk: Walk,
    is_at_subscriptions: bool,
}

impl Subscribers {
    /// Looks at one item, which may be none to show. Returns `None` at the end.
    pub fn step(&mut self, broker: &Broker) -> Option<Option<Subscriber>> {
        if self.is_at_subscriptions {
            return SubscriptionView::next(broker, &mut self.walk).map(|view| Some(view.into()));
        }
        let consumer = ConsumerView::next(broker, &mut self.walk);
        self.is_at_subscriptions = consumer.is_none();
        Some(consumer.filter(|it| it.subscription.is_none()).map(Into::into))
    }
}

//! The broker's attributes that list the names of other beans.

use super::beans::name_of;
use super::name::ObjectName;
use super::subscriber::Subscribers;
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, DestinationView, Listed, Walk};
use crate::command::DestinationKind::{self, Queue, TempQueue, TempTopic, Topic};

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Destinations(DestinationKind),
    Consumers(DestinationKind),
    Subscriptions { is_active: bool },
}

pub const LISTS: &[(&str, List)] = &[
    ("Queues", List::Destinations(Queue)),
    ("Topics", List::Destinations(Topic)),
    ("TemporaryQueues", List::Destinations(TempQueue)),
    ("TemporaryTopics", List::Destinations(TempTopic)),
    ("QueueSubscribers", List::Consumers(Queue)),
    ("TopicSubscribers", List::Consumers(Topic)),
    ("TemporaryQueueSubscribers", List::Consumers(TempQueue)),
    ("TemporaryTopicSubscribers", List::Consumers(TempTopic)),
    ("DurableTopicSubscribers", List::Subscriptions { is_active: true }),
    ("InactiveDurableTopicSubscribers", List::Subscriptions { is_active: false }),
];

/// How far one list has been written.
#[derive(Default)]
pub struct Position {
    destinations: Walk,
    subscribers: Subscribers,
    pub has_items: bool,
}

impl List {
    /// Looks at one bean, and returns its name if it belongs here. Returns `None` at the end.
    pub fn step(self, at: &mut Position, broker: &Broker, view: &BrokerView) -> Option<Option<ObjectName>> {
        if let Self::Destinations(kind) = self {
            let found = DestinationView::next(broker, &mut at.destinations)?.destination;
            return Some((found.kind() == kind).then(|| name_of(&found, &[], view)));
        }
        let found = at.subscribers.step(broker)?.filter(|it| match it.subscription {
            Some(_) => self == Self::Subscriptions { is_active: it.consumer.is_some() },
            None => self == Self::Consumers(it.destination.kind()),
        });
        Some(found.map(|it| it.name(view)))
    }
}

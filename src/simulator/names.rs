//! The queues and topics that the clients use.

use crate::command::Destination;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// Consumers may reject this queue's messages, and the operator may move or purge them.
    Work,
    /// This queue may have `max_messages`.
    Results,
    /// These two queues get the messages of the virtual topic.
    Billing,
    Shipping,
    /// The operator moves messages to this queue.
    Moved,
    DeadLetters,
}

impl Queue {
    const ALL: [Self; 6] =
        [Self::Work, Self::Results, Self::Billing, Self::Shipping, Self::Moved, Self::DeadLetters];

    pub fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Results => "results",
            Self::Billing => "Consumer.billing.VirtualTopic.orders",
            Self::Shipping => "Consumer.shipping.VirtualTopic.orders",
            Self::Moved => "moved",
            Self::DeadLetters => "ActiveMQ.DLQ",
        }
    }

    pub fn destination(self) -> Destination {
        Destination::queue(self.name())
    }

    pub fn of(destination: &Destination) -> Option<Self> {
        Self::ALL.into_iter().find(|queue| queue.name().as_bytes() == destination.name().as_bytes())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Euros,
    Dollars,
    /// This wildcard is for subscribers only. It covers `Euros` and `Dollars`.
    AllPrices,
    /// This topic is virtual.
    Orders,
    /// This topic retains its latest messages.
    News,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Self::Euros => "prices.eur",
            Self::Dollars => "prices.usd",
            Self::AllPrices => "prices.>",
            Self::Orders => "VirtualTopic.orders",
            Self::News => "news",
        }
    }

    pub fn destination(self) -> Destination {
        Destination::topic(self.name())
    }

    pub fn covers(self, other: Self) -> bool {
        self == other || (self == Self::AllPrices && matches!(other, Self::Euros | Self::Dollars))
    }
}

/// The destinations that a send names.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub queues: &'static [Queue],
    pub topic: Option<Topic>,
    /// Whether a composite names its topic before its queues.
    pub is_topic_first: bool,
}

impl Route {
    pub const fn to_queues(queues: &'static [Queue]) -> Self {
        Self { queues, topic: None, is_topic_first: false }
    }

    pub const fn to_topic(topic: Topic) -> Self {
        Self { queues: &[], topic: Some(topic), is_topic_first: false }
    }

    pub fn destination(self) -> Destination {
        if let ([], Some(topic)) = (self.queues, self.topic) {
            return topic.destination();
        }
        let mut names: Vec<String> = self.queues.iter().map(|queue| queue.name().into()).collect();
        names.extend(self.topic.map(|topic| format!("topic://{}", topic.name())));
        names.rotate_right(self.is_topic_first.into());
        Destination::queue(names.join(","))
    }

    /// Returns the queues that get a copy, including those of the virtual topic.
    pub fn receiving_queues(self) -> &'static [Queue] {
        if self.topic == Some(Topic::Orders) { &[Queue::Billing, Queue::Shipping] } else { self.queues }
    }
}

//! What a backlog is for, and which messages it takes.

use std::sync::Arc;

use crate::command::{Destination, Message, Text};
use crate::selector::Selector;

pub enum Role {
    Queue,
    /// A non-durable subscription. Its messages are settled as they are delivered.
    Subscriber,
    Durable(Box<Durable>),
    /// A queue's position in a topic, in the pull model. Retention has dropped `missed` messages that the queue has
    /// neither read nor been told of.
    Position {
        queue: Text,
        missed: u64,
    },
    /// The messages that a retained topic keeps for later subscribers. A history has no consumers.
    History,
}

/// The definition of a durable subscription. A client that subscribes under the same name with another definition
/// gets a new, empty subscription.
#[derive(Clone)]
pub struct Durable {
    pub client_id: Text,
    pub name: Text,
    pub destination: Destination,
    pub selector: Option<Text>,
    pub no_local: bool,
}

impl Durable {
    /// Compares two definitions. The Java client may name the members of a composite in any order.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.destination.members(), other.destination.members());
        (&self.selector, self.no_local, ours.len()) == (&other.selector, other.no_local, theirs.len())
            && ours.iter().all(|member| theirs.contains(member))
    }
}

/// Decides which of a topic's messages a subscription takes.
#[derive(Default)]
pub struct Filter {
    pub selector: Option<Arc<Selector>>,
    /// The connection whose own messages are left out.
    pub no_local: Option<Text>,
    /// Leaves out advisories, and the topics whose names begin with `$`.
    pub hides_system_topics: bool,
}

impl Filter {
    #[inline]
    pub fn is_none(&self) -> bool {
        self.selector.is_none() && self.no_local.is_none() && !self.hides_system_topics
    }

    #[inline]
    pub fn admits(&self, message: &Message) -> bool {
        let is_local =
            |connection| message.producer_id.as_ref().is_some_and(|id| id.connection() == connection);
        let is_system =
            |topic: &Destination| topic.is_advisory() || topic.name().as_bytes().starts_with(b"$");
        let is_hidden = self.hides_system_topics && message.destination.as_ref().is_some_and(is_system);
        !is_hidden
            && !self.no_local.as_ref().is_some_and(is_local)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(message, 0))
    }
}

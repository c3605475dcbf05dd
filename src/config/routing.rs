//! Destinations that copy their messages to others.

use crate::command::Destination;
use crate::selector::Selector;

/// Topics whose messages are also copied to each queue named by the prefix and the topic's name.
#[derive(Clone, Debug)]
pub struct VirtualTopic {
    /// A topic pattern.
    pub name: Destination,
    /// Ends with a dot; whole segments of it may be `*`.
    pub prefix: String,
    /// Whether a queue gets only what the selector of one of its consumers matches.
    pub selector_aware: bool,
}

impl Default for VirtualTopic {
    fn default() -> Self {
        Self {
            name: Destination::topic("VirtualTopic.>"),
            prefix: "Consumer.*.".into(),
            selector_aware: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Composite {
    pub from: Destination,
    /// Whether `from` itself keeps nothing.
    pub forward_only: bool,
    pub forward_to: Vec<Forward>,
}

#[derive(Clone, Debug)]
pub struct Forward {
    pub to: Destination,
    pub selector: Option<Selector>,
}

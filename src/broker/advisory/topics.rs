//! The names of advisory topics.

use crate::command::{Destination, DestinationKind};

pub fn advisory_topic(suffix: &str) -> Destination {
    Destination::topic([Destination::ADVISORY_PREFIX, suffix].concat())
}

/// Returns a name such as `ActiveMQ.Advisory.Consumer.Queue.orders`. There are no advisories about advisory topics.
pub fn topic_about(event: &str, subject: &Destination) -> Option<Destination> {
    let kind = if subject.is_queue() { "Queue" } else { "Topic" };
    let name = || subject.name().to_str().replace(',', "&sbquo;");
    (!subject.is_advisory()).then(|| advisory_topic(&format!("{event}.{kind}.{}", name())))
}

/// Returns the topic on which destinations of this kind are announced.
pub fn topic_for_kind(kind: DestinationKind) -> Destination {
    advisory_topic(["Queue", "Topic", "TempQueue", "TempTopic"][kind as usize])
}

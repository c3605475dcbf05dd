//! Virtual topics: a send to `VirtualTopic.X` is copied to each queue `Consumer.*.VirtualTopic.X`.

use super::Broker;
use super::table::{ConsumerKey, PlaceKey};
use crate::command::{Destination, Message, Text};
use crate::config::VirtualTopic;

/// Where a consumer queue's messages come from.
pub struct Feed {
    pub topic: Destination,
    pub is_selector_aware: bool,
}

/// Splits a queue's name into the consumer's prefix, which has no wildcard, and the topic behind it.
fn split<'a>(rule: &VirtualTopic, queue: &'a Destination) -> Option<(&'a [u8], Destination)> {
    let name = queue.name().as_bytes();
    let mut rest = name;
    for expected in rule.prefix.split_terminator('.') {
        let segment =
            rest.split_off(..rest.iter().position(|byte| *byte == b'.')? + 1)?.strip_suffix(b".")?;
        if segment == b"*" || segment == b">" || (expected != "*" && expected.as_bytes() != segment) {
            return None;
        }
    }
    (queue.is_queue() && !queue.is_temporary())
        .then(|| (&name[..name.len() - rest.len()], Destination::topic(Text::from_wire(rest))))
}

impl Broker {
    pub(super) fn is_virtual_topic(&self, destination: &Destination) -> bool {
        !destination.is_advisory()
            && self.settings.virtual_topics.iter().any(|rule| rule.name.matches(destination))
    }

    pub(super) fn feed_of(&self, queue: &Destination) -> Option<Feed> {
        self.settings.virtual_topics.iter().find_map(|rule| {
            let (_, topic) = split(rule, queue).filter(|(_, topic)| rule.name.matches(topic))?;
            Some(Feed { topic, is_selector_aware: rule.selector_aware })
        })
    }

    /// A selector-aware queue takes only what one of its present consumers selects.
    pub(super) fn is_fed(&self, queue: PlaceKey, message: &Message) -> bool {
        let place = &self.places[queue];
        let mut consumers =
            place.backlogs.iter().flat_map(|backlog| self.backlogs[*backlog].seating.consumers());
        let selects = |key: ConsumerKey| {
            self.consumers[key]
                .interest
                .selector
                .as_ref()
                .is_none_or(|(_, selector)| selector.matches(message, 0))
        };
        place.feed.as_ref().is_none_or(|feed| !feed.is_selector_aware) || consumers.any(selects)
    }

    /// A consumer of `Consumer.A.VirtualTopic.>` needs a queue for each virtual topic, old or new.
    pub(super) fn create_queues_for_roamers(&mut self, topic: PlaceKey) {
        if self.places[topic].is_virtual_topic {
            let roamers: Vec<ConsumerKey> = self.places.roamers.values().copied().collect();
            roamers.into_iter().for_each(|roamer| self.create_fed_queues(roamer, Some(topic)));
        }
    }

    /// For one topic, or for all that there are.
    pub(super) fn create_fed_queues(&mut self, roamer: ConsumerKey, only: Option<PlaceKey>) {
        let mut queues = Vec::new();
        for member in self.consumers[roamer].destination.members() {
            for (prefix, topics) in
                self.settings.virtual_topics.iter().filter_map(|rule| split(rule, &member))
            {
                let candidates = only.map_or_else(|| self.places.covered_by(&topics), |topic| vec![topic]);
                let places = candidates.into_iter().map(|key| &self.places[key]);
                let names =
                    places.filter(|place| place.is_virtual_topic && topics.matches(&place.destination));
                let names = names.map(|place| [prefix, place.destination.name().as_bytes()].concat());
                queues.extend(names.map(|name| Destination::queue(Text::from_wire(&name))));
            }
        }
        for queue in queues {
            if let Err(failure) = self.open_place(self.consumers[roamer].link, &queue) {
                log::warn!("{queue} is not created for a wildcard consumer: {:?}", failure.message);
            }
        }
    }
}

//! Virtual topics: a send to `VirtualTopic.X` is copied to each queue `Consumer.*.VirtualTopic.X`.
//!
//! A consumer of `Consumer.A.VirtualTopic.>` gets a queue of that very name, a *collector*, as in ActiveMQ. So its
//! messages keep one order, and those of a topic that is new wait for it while it is away.

use std::collections::HashMap;

use crate::broker::table::{ConsumerKey, DestinationKey};
use crate::broker::{Broker, PeerId};
use crate::command::{Destination, IdMap, Message, Text};
use crate::config::VirtualTopic;

/// Where a consumer queue's messages come from.
pub struct Feed {
    /// A wildcard, for a collector.
    pub topic: Destination,
    pub is_selector_aware: bool,
}

/// All consumer queues, by where their messages come from.
#[derive(Default)]
pub struct Feeds {
    by_topic: IdMap<Destination, Vec<DestinationKey>>,
    collectors: Vec<DestinationKey>,
    /// For each topic that was sent to since the last change, the collectors that get a copy.
    known: IdMap<Destination, Vec<DestinationKey>>,
}

impl Feeds {
    pub fn add(&mut self, queue: DestinationKey, feed: &Feed) {
        self.forget(&feed.topic);
        match feed.topic.is_wildcard() {
            true => self.collectors.push(queue),
            false => self.by_topic.entry(feed.topic.clone()).or_default().push(queue),
        }
    }

    pub fn remove(&mut self, queue: DestinationKey, feed: &Feed) {
        self.forget(&feed.topic);
        if feed.topic.is_wildcard() {
            self.collectors.retain(|other| *other != queue);
        } else if let Some(mut queues) = self.by_topic.remove(&feed.topic) {
            queues.retain(|other| *other != queue);
            self.by_topic.extend((!queues.is_empty()).then(|| (feed.topic.clone(), queues)));
        }
    }

    pub fn forget(&mut self, topics: &Destination) {
        if topics.is_wildcard() { self.known.clear() } else { drop(self.known.remove(topics)) }
    }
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
    pub(in crate::broker) fn is_virtual_topic(&self, destination: &Destination) -> bool {
        !destination.is_advisory()
            && self.settings.virtual_topics.iter().any(|rule| rule.name.matches(destination))
    }

    pub(in crate::broker) fn feed_of(&self, queue: &Destination) -> Option<Feed> {
        self.settings.virtual_topics.iter().find_map(|rule| {
            let (_, topic) = split(rule, queue).filter(|(_, topic)| rule.name.overlaps(topic))?;
            Some(Feed { topic, is_selector_aware: rule.selector_aware })
        })
    }

    /// Adds the queues that get a copy of a message to a virtual topic.
    pub(in crate::broker) fn add_fed_queues(
        &mut self,
        topic: &Destination,
        message: &Message,
        out: &mut Vec<DestinationKey>,
    ) {
        let feeds = &self.destinations.feeds;
        if !feeds.collectors.is_empty() && !feeds.known.contains_key(topic) {
            let collectors = self.collectors_of(topic);
            self.destinations.feeds.known.insert(topic.clone(), collectors);
        }
        let Feeds { by_topic, known, .. } = &self.destinations.feeds;
        let queues = by_topic.get(topic).into_iter().chain(known.get(topic)).flatten();
        out.extend(queues.filter(|queue| self.is_fed(**queue, message)));
    }

    /// A wildcard also reads the narrower queues that it covers, so a collector leaves out what one of those gets.
    fn collectors_of(&self, topic: &Destination) -> Vec<DestinationKey> {
        let name = |queue: DestinationKey| &self.destinations[queue].destination;
        let prefix_of = |queue: DestinationKey| {
            let rules = self.settings.virtual_topics.iter().filter(|rule| rule.name.matches(topic));
            let mut splits = rules.filter_map(|rule| split(rule, name(queue)));
            splits.find(|(_, topics)| topics.matches(topic)).map(|(prefix, _)| prefix)
        };
        let Feeds { by_topic, collectors, .. } = &self.destinations.feeds;
        let mut by_prefix = HashMap::<&[u8], Vec<DestinationKey>>::new();
        for &queue in by_topic.get(topic).into_iter().flatten().chain(collectors) {
            prefix_of(queue).into_iter().for_each(|prefix| by_prefix.entry(prefix).or_default().push(queue));
        }
        let is_narrowest = |queue: &DestinationKey| {
            let is_narrower = |other: &DestinationKey| other != queue && name(*queue).matches(name(*other));
            prefix_of(*queue).is_some_and(|prefix| !by_prefix[prefix].iter().any(is_narrower))
        };
        collectors.iter().copied().filter(is_narrowest).collect()
    }

    /// A selector-aware queue takes only what one of its present consumers selects.
    fn is_fed(&self, queue: DestinationKey, message: &Message) -> bool {
        let place = &self.destinations[queue];
        let mut consumers =
            place.backlogs.iter().flat_map(|backlog| self.backlogs[*backlog].bindings.consumers());
        let selects = |key: ConsumerKey| {
            self.consumers[key]
                .interest
                .selector
                .as_ref()
                .is_none_or(|(_, selector)| selector.matches(message, 0))
        };
        place.feed.as_ref().is_none_or(|feed| !feed.is_selector_aware) || consumers.any(selects)
    }

    /// Without the right to create one, the consumer still reads the queues that it covers.
    pub(in crate::broker) fn open_collectors(&mut self, peer: PeerId, members: &[Destination]) {
        for member in members {
            if self.feed_of(member).is_some_and(|feed| feed.topic.is_wildcard())
                && let Err(failure) = self.open_destination(peer, member)
            {
                log::warn!("{member} is not created for a wildcard consumer: {:?}", failure.message);
            }
        }
    }
}

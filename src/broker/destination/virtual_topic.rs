//! Virtual topics: a send to `VirtualTopic.X` is copied to each queue `Consumer.*.VirtualTopic.X`.
//!
//! As in ActiveMQ, a consumer of `Consumer.A.VirtualTopic.>` gets a queue with that very name, a *collector*. So its
//! messages keep one order, and the messages of a new topic wait for the consumer while it is away.

use std::collections::HashMap;

use super::feeds::{Feed, Feeds, split};
use crate::broker::Broker;
use crate::broker::peer::PeerId;
use crate::broker::table::DestinationKey;
use crate::command::{Destination, Message};

impl Broker {
    /// Adds the queues that get a copy of a message to a virtual topic.
    pub(in crate::broker) fn add_fed_queues(
        &mut self,
        topic: &Destination,
        message: &Message,
        out: &mut Vec<DestinationKey>,
    ) {
        let feeds = &self.destinations.feeds;
        if !feeds.collectors.is_empty() && !feeds.cached_collectors.contains_key(topic) {
            let collectors = self.collectors_of(topic);
            self.destinations.feeds.cache(topic, collectors, &self.memory);
        }
        let Feeds { by_topic, cached_collectors, .. } = &self.destinations.feeds;
        let collectors = cached_collectors.get(topic).map_or(&[][..], |(collectors, _)| collectors);
        let queues = by_topic.get(topic).into_iter().flatten().chain(collectors);
        out.extend(queues.filter(|queue| self.is_fed(**queue, message)));
    }

    /// A wildcard consumer also reads the narrower queues that it covers. Its collector therefore gets no copy if one
    /// of those queues does.
    fn collectors_of(&self, topic: &Destination) -> Vec<DestinationKey> {
        let name = |queue: DestinationKey| self.destinations[queue].name();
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

    /// A selector-aware queue takes a message only if one of its present consumers selects it.
    fn is_fed(&self, key: DestinationKey, message: &Message) -> bool {
        let queue = &self.destinations[key];
        let mut consumers = queue.backlogs.iter().flat_map(|backlog| self.backlogs[*backlog].consumers());
        queue.feed.as_ref().is_none_or(|feed| !feed.is_selector_aware)
            || consumers.any(|consumer| self.consumers[consumer].selects(message, 0))
    }

    /// Creates the collectors of a wildcard consumer. Without the right to do so, the consumer still reads the
    /// queues that it covers.
    pub(in crate::broker) fn open_collectors(&mut self, peer: PeerId, members: &[Destination]) {
        for member in members {
            if Feed::of(member, &self.settings.virtual_topics).is_some_and(|feed| feed.topic.is_wildcard())
                && let Err(failure) = self.open_destination(peer, member)
            {
                log::warn!("{member} is not created for a wildcard consumer: {:?}", failure.message);
            }
        }
    }
}

//! Sends a new advisory subscriber the advisories for the connections, destinations, producers and consumers that
//! exist already.

use super::topics::{advisory_topic, topic_about, topic_for_kind};
use crate::broker::Broker;
use crate::broker::destination::covers;
use crate::broker::table::{ConsumerKey, DestinationKey};
use crate::command::primitive::Primitive;
use crate::command::{Command, Destination, DestinationInfo, DestinationKind};

type Count = Option<(&'static str, Primitive<'static>)>;

impl Broker {
    /// `members` are those of the consumer's destination.
    pub(in crate::broker) fn replay_advisories(&mut self, key: ConsumerKey, members: &[Destination]) {
        let members: Vec<Destination> =
            members.iter().filter(|member| member.is_advisory()).cloned().collect();
        let (false, Some(backlog)) = (members.is_empty(), self.consumers[key].backlogs().next()) else {
            return;
        };
        let mut replay = Vec::new();
        self.replay_connections(&members, &mut replay);
        self.replay_destinations(&members, &mut replay);
        self.replay_producers(&members, &mut replay);
        self.replay_consumers(&members, &mut replay);
        for (topic, payload, count) in replay {
            let advisory = self.advisory(topic, Some(payload), count.as_slice());
            self.enqueue_for(backlog, advisory);
        }
    }

    fn replay_connections(&self, members: &[Destination], replay: &mut Vec<(Destination, Command, Count)>) {
        let topic = advisory_topic("Connection");
        if covers(members, &topic) {
            let payloads =
                self.clients.iter_from(0).filter_map(|client| self.connection_payload(client.peer()));
            replay.extend(payloads.map(|payload| (topic.clone(), payload, None)));
        }
    }

    fn replay_destinations(&self, members: &[Destination], replay: &mut Vec<(Destination, Command, Count)>) {
        let topics = DestinationKind::ALL
            .map(|kind| Some(topic_for_kind(kind)).filter(|topic| covers(members, topic)));
        // Every stock client asks for the temporary destinations, so that must not cost a walk over all others.
        let mut destinations: Vec<DestinationKey> = match topics {
            [None, None, ..] => self.destinations.temporaries().collect(),
            _ => self
                .destinations
                .iter_from(0)
                .filter(|(_, destination)| destination.is_listed())
                .map(|(key, _)| key)
                .collect(),
        };
        destinations.sort_by_key(|key| self.destinations[*key].log());
        for key in destinations {
            if let Some(topic) = &topics[self.destinations[key].name().kind() as usize] {
                replay.push((topic.clone(), self.destination_payload(key, DestinationInfo::ADD), None));
            }
        }
    }

    fn replay_producers(&self, members: &[Destination], replay: &mut Vec<(Destination, Command, Count)>) {
        if !may_cover(members, b"Producer") {
            return;
        }
        let mut producers: Vec<_> = self
            .clients
            .iter_from(0)
            .flat_map(|client| client.producers())
            .map(|(_, producer)| producer)
            .collect();
        producers.sort_by_key(|producer| producer.serial);
        for producer in producers {
            if let Some(subject) = &producer.info.destination
                && let Some(topic) = topic_about("Producer", subject).filter(|topic| covers(members, topic))
            {
                replay.push((topic, producer.info.clone().into(), Some(self.producers_of(subject))));
            }
        }
    }

    fn replay_consumers(&self, members: &[Destination], replay: &mut Vec<(Destination, Command, Count)>) {
        if !may_cover(members, b"Consumer") {
            return;
        }
        let mut consumers: Vec<_> = self.consumers.iter_from(0).map(|(_, consumer)| consumer).collect();
        consumers.sort_by_key(|consumer| consumer.serial());
        for consumer in consumers {
            if let Some(topic) =
                topic_about("Consumer", consumer.destination()).filter(|topic| covers(members, topic))
            {
                replay.push((
                    topic,
                    self.consumer_payload(consumer),
                    Some(self.consumers_of(consumer.destination())),
                ));
            }
        }
    }
}

/// Whether any of the advisory topics may belong to a family such as `Producer`, going by its third segment.
fn may_cover(members: &[Destination], family: &[u8]) -> bool {
    members
        .iter()
        .filter_map(|member| member.segments().nth(2))
        .any(|third| [family, b"*", b">"].contains(&third))
}

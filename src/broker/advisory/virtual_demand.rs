//! Announces a queue's consumer as demand for the virtual destinations that feed the queue, if a bridge asks for that.

use super::topics::topic_about;
use crate::broker::Broker;
use crate::broker::backlog::Consumer;
use crate::broker::destination::Feed;
use crate::command::{Cacheable, Command, ConnectionId, ConsumerInfo, Destination, RemoveInfo};

impl Broker {
    /// Returns the topic and the content of each advisory for a consumer that has come, or has gone.
    pub(super) fn virtual_demand(&self, consumer: &Consumer, has_come: bool) -> Vec<(Destination, Command)> {
        if !self.network.wants_virtual_demand() || consumer.info().browser {
            return Vec::new();
        }
        let members = consumer.destination().members();
        let topics = members.iter().filter_map(|it| Feed::of(it, &self.settings.virtual_topics));
        let composites = self.settings.composites.iter().filter(|composite| {
            composite
                .forward_to
                .iter()
                .any(|forward| members.iter().any(|member| member.matches(&forward.to)))
        });
        let sources = topics.map(|feed| feed.topic).chain(composites.map(|composite| composite.from.clone()));
        let connection = ConnectionId::new(consumer.id().to_string());
        let advisory = |(number, source): (i64, Destination)| {
            let (topic, id) =
                (topic_about("VirtualDestination.Consumer", &source)?, connection.consumer(0, number));
            let payload = match has_come {
                // The queue keeps what this consumer does not select, so the demand has no selector.
                true => Command::from(ConsumerInfo {
                    consumer_id: Some(id),
                    destination: Some(source),
                    broker_path: consumer.info().broker_path.clone(),
                    ..Default::default()
                }),
                false => RemoveInfo { object_id: Some(id.to_object()), ..Default::default() }.into(),
            };
            Some((topic, payload))
        };
        (0..).zip(sources).filter_map(advisory).collect()
    }
}

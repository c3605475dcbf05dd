//! Builds and publishes the advisory for each event.

use super::topics::{advisory_topic, topic_about, topic_for_kind};
use crate::broker::Broker;
use crate::broker::backlog::{Consumer, Role};
use crate::broker::budget::LOOK;
use crate::broker::memory::MessageRef;
use crate::broker::peer::PeerId;
use crate::broker::scheduler::job_id;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::command::primitive::{self, Primitive};
use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerInfo, Destination, DestinationInfo, Header,
    Message, ProducerInfo, RemoveInfo, RemoveSubscriptionInfo, Text,
};

fn count_property(name: &'static str, count: usize) -> (&'static str, Primitive<'static>) {
    (name, Primitive::Int(count.try_into().unwrap_or(i32::MAX)))
}

fn removal(id: &impl Cacheable) -> Command {
    RemoveInfo { object_id: Some(id.to_object()), ..Default::default() }.into()
}

impl Broker {
    fn has_subscribers(&self, topic: &Destination) -> bool {
        self.destinations.find(topic).is_some() || self.destinations.patterns_over(topic).next().is_some()
    }

    fn subscribed_topic(&self, event: &str, subject: &Destination) -> Option<Destination> {
        topic_about(event, subject).filter(|topic| self.has_subscribers(topic))
    }

    pub(super) fn advisory(
        &mut self,
        topic: Destination,
        mut payload: Option<Command>,
        extra: &[(&str, Primitive<'_>)],
    ) -> Box<Message> {
        payload.iter_mut().filter_map(Command::header_mut).for_each(|header| *header = Header::default());
        let id = self.system_producer.next_message_id();
        let origin = [
            ("originBrokerId", self.ids.broker().name().as_bytes()),
            ("originBrokerName", self.settings.broker_name.as_bytes()),
            ("originBrokerURL", self.system_producer.url.as_ref().map_or(&[][..], Text::as_bytes)),
        ];
        let properties = origin
            .into_iter()
            .map(|(name, text)| (name, Primitive::String(text)))
            .chain(extra.iter().copied());
        Box::new(Message {
            producer_id: id.producer_id.clone(),
            message_id: Some(id),
            destination: Some(topic),
            jms_type: Some("Advisory".into()),
            timestamp: self.now,
            marshalled_properties: Some(
                primitive::encode_map(properties.map(|(name, it)| (name.as_bytes(), it))).into(),
            ),
            data_structure: payload.map(Box::new),
            ..Message::default()
        })
    }

    fn advise(&mut self, topic: Destination, payload: Option<Command>, extra: &[(&str, Primitive<'_>)]) {
        if self.has_subscribers(&topic) {
            let message = self.advisory(topic, payload, extra);
            self.announce(message);
        }
    }

    /// Publishes an advisory. Its topic exists only while it has subscribers of its own, and otherwise the advisory
    /// goes straight to the patterns that cover the topic.
    fn announce(&mut self, mut message: Box<Message>) {
        let Some(topic) = &message.destination else { return };
        let own = self.destinations.find(topic);
        let patterns: Vec<DestinationKey> =
            if own.is_some() { Vec::new() } else { self.destinations.patterns_over(topic).collect() };
        // An advisory has no producer that could wait, so it is dropped if both the memory and the store are full.
        if !self.has_room_for_notice(if own.is_some() { own.as_slice() } else { &patterns }, &message) {
            return;
        }
        if let Some(destination) = own {
            return self.publish(destination, message);
        }
        let id = self.next_id();
        self.stamp(&mut message, id);
        let message = MessageRef::Sole(self.memory.hold(message));
        message.hand_out(patterns.into_iter(), |pattern, message| drop(self.enqueue(pattern, message)));
    }

    pub(super) fn connection_payload(&self, peer: PeerId) -> Option<Command> {
        let info = self.clients[peer].info()?.clone();
        Some(ConnectionInfo { password: Some(Text::default()), ..info }.into())
    }

    pub(in crate::broker) fn advise_connection(&mut self, peer: PeerId) {
        self.advise(advisory_topic("Connection"), self.connection_payload(peer), &[]);
    }

    pub(in crate::broker) fn advise_connection_gone(&mut self, id: &ConnectionId) {
        self.advise(advisory_topic("Connection"), Some(removal(id)), &[]);
    }

    pub(super) fn destination_payload(&self, key: DestinationKey, operation_type: u8) -> Command {
        let destination = &self.destinations[key];
        let connection_id =
            destination.owner().and_then(|owner| self.clients[owner].connection_id().cloned());
        DestinationInfo {
            connection_id,
            destination: Some(destination.name().clone()),
            operation_type,
            #[cfg(feature = "network")]
            broker_path: destination
                .owner()
                .and_then(|owner| self.network.path_of_temporary(owner, destination.name())),
            ..Default::default()
        }
        .into()
    }

    pub(in crate::broker) fn advise_destination(&mut self, key: DestinationKey, operation: u8) {
        self.advise(
            topic_for_kind(self.destinations[key].name().kind()),
            Some(self.destination_payload(key, operation)),
            &[],
        );
    }

    pub(super) fn consumers_of(&self, destination: &Destination) -> (&'static str, Primitive<'static>) {
        let destinations = self.destinations.covered_by(destination);
        for state in destinations.iter().map(|key| &self.destinations[*key]) {
            let walked = state.history().map_or(1, |_| state.backlogs().len()) + state.patterns().len();
            self.destinations.note_work(walked * LOOK);
        }
        count_property(
            "consumerCount",
            destinations.into_iter().map(|destination| self.consumer_count(destination)).sum(),
        )
    }

    pub(super) fn producers_of(&self, destination: &Destination) -> (&'static str, Primitive<'static>) {
        count_property(
            "producerCount",
            destination.members().iter().map(|it| self.clients.producer_count(it)).sum(),
        )
    }

    pub(super) fn consumer_payload(&self, consumer: &Consumer) -> Command {
        let client_id = self.clients[consumer.peer()].client_id_for(consumer.info()).cloned();
        ConsumerInfo { client_id, ..ConsumerInfo::clone(consumer.info()) }.into()
    }

    fn advise_about_consumers(&mut self, subject: &Destination, payload: impl FnOnce(&Self) -> Command) {
        if let Some(topic) = self.subscribed_topic("Consumer", subject) {
            self.advise(topic, Some(payload(self)), &[self.consumers_of(subject)]);
        }
    }

    pub(in crate::broker) fn advise_consumer(&mut self, key: ConsumerKey) {
        let subject = self.consumers[key].destination().clone();
        self.advise_about_consumers(&subject, |broker| broker.consumer_payload(&broker.consumers[key]));
        #[cfg(feature = "network")]
        for (topic, payload) in self.virtual_demand(&self.consumers[key], true) {
            self.advise(topic, Some(payload), &[]);
        }
    }

    pub(in crate::broker) fn advise_consumer_gone(&mut self, consumer: &Consumer) {
        self.advise_about_consumers(consumer.destination(), |_| removal(consumer.id()));
        #[cfg(feature = "network")]
        for (topic, payload) in self.virtual_demand(consumer, false) {
            self.advise(topic, Some(payload), &[]);
        }
    }

    pub(in crate::broker) fn advise_unsubscribed(
        &mut self,
        subject: &Destination,
        info: RemoveSubscriptionInfo,
    ) {
        self.advise_about_consumers(subject, |_| info.into());
    }

    pub(in crate::broker) fn advise_producer(&mut self, info: &ProducerInfo, is_new: bool) {
        if let (Some(subject), Some(id)) = (&info.destination, &info.producer_id)
            && let Some(topic) = self.subscribed_topic("Producer", subject)
        {
            let payload = if is_new { info.clone().into() } else { removal(id) };
            self.advise(topic, Some(payload), &[self.producers_of(subject)]);
        }
    }

    fn advise_about_message(
        &mut self,
        event: &str,
        destination: DestinationKey,
        message: &Message,
        extra: &[(&str, Primitive<'_>)],
    ) {
        let Some(subject) = &message.destination else { return };
        let Some(topic) = self.subscribed_topic(event, subject) else { return };
        // The message's own data structure is left out, so that forwarded advisories cannot nest without end.
        let mut payload = Message { data_structure: None, ..message.clone() };
        if !self.destinations[destination].policy().include_body_for_advisory {
            payload.content = None;
        }
        let (id, name) = (job_id(message), subject.qualified_name());
        // ActiveMQ misspells these names.
        let origin = [
            ("orignalMessageId", Primitive::String(id.as_bytes())),
            ("orignalDestination", Primitive::String(name.as_bytes())),
        ];
        self.advise(topic, Some(payload.into()), &[&origin, extra].concat());
    }

    pub(in crate::broker) fn advise_expired(&mut self, destination: DestinationKey, message: &Message) {
        self.advise_about_message("Expired", destination, message, &[]);
    }

    pub(in crate::broker) fn advise_dead_lettered(&mut self, destination: DestinationKey, message: &Message) {
        self.advise_about_message("MessageDLQd", destination, message, &[]);
    }

    /// As in ActiveMQ, "delivered" means that the message has reached the broker, not a consumer.
    pub(in crate::broker) fn advise_delivered(&mut self, destination: DestinationKey, message: &Message) {
        self.advise_about_message("MessageDelivered", destination, message, &[]);
    }

    pub(in crate::broker) fn advise_consumed(&mut self, destination: DestinationKey, message: &Message) {
        self.advise_about_message("MessageConsumed", destination, message, &[]);
    }

    pub(in crate::broker) fn advise_discarded(&mut self, key: BacklogKey, message: &Message, count: u64) {
        let backlog = &self.backlogs[key];
        let consumer = backlog.consumers().next().map(|key| self.consumers[key].id().to_string());
        let consumer = consumer.unwrap_or_default();
        let extra = [
            count_property("discardedCount", count as usize),
            ("consumerId", Primitive::String(consumer.as_bytes())),
        ];
        self.advise_about_message("MessageDiscarded", backlog.destination(), message, &extra);
    }

    /// Notes whether a backlog's consumers have fallen behind, and announces each time that they do.
    pub(in crate::broker) fn advise_if_slow(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        if backlog.is_slow() && backlog.has_visible_waiting() {
            return;
        }
        let slow: Vec<ConsumerKey> =
            backlog.consumers().filter(|key| backlog.outpaces(&self.consumers[*key])).collect();
        backlog.set_slow(!slow.is_empty());
        if slow.is_empty() || !backlog.policy().advisory_for_slow_consumers {
            return;
        }
        let Some(topic) = topic_about("SlowConsumer", self.destinations[backlog.destination()].name()) else {
            return;
        };
        for consumer in slow {
            let consumer = &self.consumers[consumer];
            let (id, payload) = (consumer.id().to_string(), self.consumer_payload(consumer));
            self.advise(topic.clone(), Some(payload), &[("consumerId", Primitive::String(id.as_bytes()))]);
        }
    }

    /// Announces a full destination. `message` is the first that it had no room for.
    pub(in crate::broker) fn advise_full(
        &mut self,
        key: DestinationKey,
        peer: PeerId,
        message: Option<&Message>,
    ) {
        let (subject, policy) =
            (self.destinations[key].name().clone(), self.destinations[key].policy().clone());
        if let Some(topic) = topic_about("FULL", &subject).filter(|_| policy.advisory_when_full) {
            let name = subject.qualified_name();
            self.advise(topic, None, &[("usageName", Primitive::String(name.as_bytes()))]);
        }
        if let Some(topic) =
            topic_about("FastProducer", &subject).filter(|_| policy.advisory_for_fast_producers)
            && let Some(id) = message.and_then(|message| message.producer_id.as_ref())
        {
            let info = self.clients[peer].producer(id).map(|producer| producer.info.clone().into());
            self.advise(topic, info, &[("producerId", Primitive::String(id.to_string().as_bytes()))]);
        }
    }

    /// Announces a non-persistent message that has no consumer. As in ActiveMQ, the advisory is the message itself.
    pub(in crate::broker) fn advise_if_no_consumer(&mut self, key: DestinationKey, message: &Message) {
        let destination = &self.destinations[key];
        let backlogs = self.destinations.with_patterns(key).flat_map(|it| it.backlogs());
        let has_consumer = backlogs.map(|key| &self.backlogs[*key]).any(|backlog| match backlog.role() {
            Role::Queue | Role::History => backlog.has_consumers(),
            _ => backlog.filter().admits(message),
        });
        if let Some(topic) = self
            .subscribed_topic("NoConsumer", destination.name())
            .filter(|_| !has_consumer && !message.persistent)
        {
            let original_destination = message.destination.clone();
            self.announce(Box::new(Message {
                destination: Some(topic),
                original_destination,
                ..message.clone()
            }));
        }
    }
}

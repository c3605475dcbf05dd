//! Advisories: messages about the broker's own events. None is built unless somebody listens.

use crate::broker::backlog::Role;
use crate::broker::backlog::consumer::Consumer;
use crate::broker::memory::MessageRef;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::broker::{Broker, PeerId};
use crate::command::primitive::{self, Primitive};
use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerInfo, Destination, DestinationInfo,
    DestinationKind, Header, Message, MessageId, ProducerId, ProducerInfo, RemoveInfo,
    RemoveSubscriptionInfo, Text,
};

/// The producer that the broker's own messages come from. It is new in each run.
pub struct SystemProducer {
    producer: ProducerId,
    sent: i64,
    /// The first listener that a client has come through.
    pub url: Option<Text>,
}

impl SystemProducer {
    pub fn new(connection: &ConnectionId) -> Self {
        Self { producer: connection.producer(0, 0), sent: 0, url: None }
    }

    pub fn next_message_id(&mut self) -> MessageId {
        self.sent += 1;
        MessageId::new(&self.producer, self.sent)
    }
}

pub fn advisory_topic(suffix: &str) -> Destination {
    Destination::topic([Destination::ADVISORY_PREFIX, suffix].concat())
}

/// As in `ActiveMQ.Advisory.Consumer.Queue.orders`. Advisory topics cause no advisories themselves.
pub fn topic_about(event: &str, subject: &Destination) -> Option<Destination> {
    let kind = if subject.is_queue() { "Queue" } else { "Topic" };
    let name = || subject.name().to_str().replace(',', "&sbquo;");
    (!subject.is_advisory()).then(|| advisory_topic(&format!("{event}.{kind}.{}", name())))
}

pub fn topic_for_kind(kind: DestinationKind) -> Destination {
    advisory_topic(["Queue", "Topic", "TempQueue", "TempTopic"][kind as usize])
}

pub fn count_property(name: &'static str, count: usize) -> (&'static str, Primitive<'static>) {
    (name, Primitive::Int(count.try_into().unwrap_or(i32::MAX)))
}

fn removal(id: &impl Cacheable) -> Command {
    RemoveInfo { object_id: Some(id.to_object()), ..Default::default() }.into()
}

impl Broker {
    fn is_heard(&self, topic: &Destination) -> bool {
        self.destinations.find(topic).is_some() || self.destinations.patterns_over(topic).next().is_some()
    }

    fn heard_topic(&self, event: &str, subject: &Destination) -> Option<Destination> {
        topic_about(event, subject).filter(|topic| self.is_heard(topic))
    }

    pub(in crate::broker) fn advisory(
        &mut self,
        topic: Destination,
        mut payload: Option<Command>,
        extra: &[(&str, Primitive<'_>)],
    ) -> Box<Message> {
        payload.iter_mut().filter_map(Command::header_mut).for_each(|header| *header = Header::default());
        let id = self.system_producer.next_message_id();
        let origin = [
            ("originBrokerId", self.id.name().as_bytes()),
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
        if self.is_heard(&topic) {
            let message = self.advisory(topic, payload, extra);
            self.announce(message);
        }
    }

    /// An advisory topic is a place only while it has subscribers of its own.
    fn announce(&mut self, mut message: Box<Message>) {
        let Some(topic) = &message.destination else { return };
        // Nobody could be held back for it, so it is dropped where even the store is full.
        if !self.memory.allows(self.memory.limit() / 16) && !self.store.has_room(message.footprint()) {
            return;
        }
        if let Some(place) = self.destinations.find(topic) {
            return self.publish(place, message);
        }
        let patterns: Vec<DestinationKey> = self.destinations.patterns_over(topic).collect();
        let id = self.next_id();
        self.stamp(&mut message, id);
        let message = MessageRef::Sole(self.memory.hold(message));
        message.hand_out(patterns.into_iter(), |pattern, message| self.enqueue(pattern, message));
    }

    pub(in crate::broker) fn connection_payload(&self, peer: PeerId) -> Option<Command> {
        let info = self.clients[peer].info.clone()?;
        Some(ConnectionInfo { password: Some(Text::default()), ..info }.into())
    }

    pub(in crate::broker) fn advise_connection(&mut self, peer: PeerId) {
        self.advise(advisory_topic("Connection"), self.connection_payload(peer), &[]);
    }

    pub(in crate::broker) fn advise_connection_gone(&mut self, id: &ConnectionId) {
        self.advise(advisory_topic("Connection"), Some(removal(id)), &[]);
    }

    pub(in crate::broker) fn destination_payload(&self, key: DestinationKey, operation_type: u8) -> Command {
        let place = &self.destinations[key];
        let connection_id = place.owner.and_then(|owner| self.clients[owner].connection_id().cloned());
        DestinationInfo {
            connection_id,
            destination: Some(place.destination.clone()),
            operation_type,
            ..Default::default()
        }
        .into()
    }

    pub(in crate::broker) fn advise_destination(&mut self, key: DestinationKey, operation: u8) {
        self.advise(
            topic_for_kind(self.destinations[key].destination.kind()),
            Some(self.destination_payload(key, operation)),
            &[],
        );
    }

    pub(in crate::broker) fn consumers_of(
        &self,
        destination: &Destination,
    ) -> (&'static str, Primitive<'static>) {
        let destinations = self.destinations.covered_by(destination);
        count_property(
            "consumerCount",
            destinations.into_iter().map(|place| self.consumer_count(place)).sum(),
        )
    }

    pub(in crate::broker) fn producers_of(
        &self,
        destination: &Destination,
    ) -> (&'static str, Primitive<'static>) {
        count_property(
            "producerCount",
            destination.members().iter().map(|it| self.clients.producer_count(it)).sum(),
        )
    }

    pub(in crate::broker) fn consumer_payload(&self, consumer: &Consumer) -> Command {
        let client_id = self.clients[consumer.peer].client_id().cloned();
        ConsumerInfo { client_id, ..ConsumerInfo::clone(&consumer.info) }.into()
    }

    fn advise_about_consumers(&mut self, subject: &Destination, payload: impl FnOnce(&Self) -> Command) {
        if let Some(topic) = self.heard_topic("Consumer", subject) {
            self.advise(topic, Some(payload(self)), &[self.consumers_of(subject)]);
        }
    }

    pub(in crate::broker) fn advise_consumer(&mut self, key: ConsumerKey) {
        let subject = self.consumers[key].destination.clone();
        self.advise_about_consumers(&subject, |broker| broker.consumer_payload(&broker.consumers[key]));
    }

    pub(in crate::broker) fn advise_consumer_gone(&mut self, consumer: &Consumer) {
        self.advise_about_consumers(&consumer.destination, |_| removal(&consumer.id));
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
            && let Some(topic) = self.heard_topic("Producer", subject)
        {
            let payload = if is_new { info.clone().into() } else { removal(id) };
            self.advise(topic, Some(payload), &[self.producers_of(subject)]);
        }
    }

    fn advise_about_message(
        &mut self,
        event: &str,
        place: DestinationKey,
        message: &Message,
        extra: &[(&str, Primitive<'_>)],
    ) {
        let Some(subject) = &message.destination else { return };
        let Some(topic) = self.heard_topic(event, subject) else { return };
        // The payload's own payload is left out, so that forwarded advisories cannot nest without end.
        let mut payload = Message { data_structure: None, ..message.clone() };
        if !self.destinations[place].policy.include_body_for_advisory {
            payload.content = None;
        }
        let (id, name) = (crate::broker::scheduler::firing::job_id(message), subject.qualified_name());
        // ActiveMQ's spelling.
        let origin = [
            ("orignalMessageId", Primitive::String(id.as_bytes())),
            ("orignalDestination", Primitive::String(name.as_bytes())),
        ];
        self.advise(topic, Some(payload.into()), &[&origin, extra].concat());
    }

    pub(in crate::broker) fn advise_expired(&mut self, place: DestinationKey, message: &Message) {
        self.advise_about_message("Expired", place, message, &[]);
    }

    pub(in crate::broker) fn advise_dead_lettered(&mut self, place: DestinationKey, message: &Message) {
        self.advise_about_message("MessageDLQd", place, message, &[]);
    }

    /// As in ActiveMQ, this is delivery to the broker, not to a consumer.
    pub(in crate::broker) fn advise_delivered(&mut self, place: DestinationKey, message: &Message) {
        self.advise_about_message("MessageDelivered", place, message, &[]);
    }

    pub(in crate::broker) fn advise_consumed(&mut self, place: DestinationKey, message: &Message) {
        self.advise_about_message("MessageConsumed", place, message, &[]);
    }

    pub(in crate::broker) fn advise_discarded(&mut self, key: BacklogKey, message: &Message) {
        let backlog = &self.backlogs[key];
        let consumer = backlog
            .bindings
            .consumers()
            .next()
            .map(|key| self.consumers[key].id.to_string())
            .unwrap_or_default();
        let extra = [
            count_property("discardedCount", backlog.discarded as usize),
            ("consumerId", Primitive::String(consumer.as_bytes())),
        ];
        self.advise_about_message("MessageDiscarded", backlog.place, message, &extra);
    }

    /// Once each time that messages start to wait for consumers with full windows.
    pub(in crate::broker) fn advise_if_slow(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        let is_behind = backlog
            .lanes
            .iter()
            .any(|lane| lane.waiting.first().is_some_and(|seq| seq < backlog.visible_end()));
        if !is_behind || backlog.is_slow {
            backlog.is_slow = is_behind;
            return;
        }
        let is_full =
            |key: &ConsumerKey| self.consumers[*key].prefetch > 0 && !self.consumers[*key].has_credit();
        let slow: Vec<ConsumerKey> = backlog.bindings.consumers().filter(is_full).collect();
        backlog.is_slow = !slow.is_empty();
        let Some(topic) = topic_about("SlowConsumer", &self.destinations[backlog.place].destination) else {
            return;
        };
        for consumer in slow {
            let consumer = &self.consumers[consumer];
            let (id, payload) = (consumer.id.to_string(), self.consumer_payload(consumer));
            self.advise(topic.clone(), Some(payload), &[("consumerId", Primitive::String(id.as_bytes()))]);
        }
    }

    /// `command` is the first that the place had no room for.
    pub(in crate::broker) fn advise_full(&mut self, key: DestinationKey, peer: PeerId, command: &Command) {
        let (subject, policy) =
            (self.destinations[key].destination.clone(), self.destinations[key].policy.clone());
        if let Some(topic) = topic_about("FULL", &subject).filter(|_| policy.advisory_when_full) {
            let name = subject.qualified_name();
            self.advise(topic, None, &[("usageName", Primitive::String(name.as_bytes()))]);
        }
        if let Some(topic) =
            topic_about("FastProducer", &subject).filter(|_| policy.advisory_for_fast_producers)
            && let Command::Message(message) = command
            && let Some(id) = &message.producer_id
        {
            let info = self.clients[peer].producers.get(id).map(|producer| producer.info.clone().into());
            self.advise(topic, info, &[("producerId", Primitive::String(id.to_string().as_bytes()))]);
        }
    }

    /// As in ActiveMQ, this one is the non-persistent message itself.
    pub(in crate::broker) fn advise_if_unheard(&mut self, key: DestinationKey, message: &Message) {
        let place = &self.destinations[key];
        let logs = self.destinations.logs_of(key);
        let is_heard = logs.flat_map(|log| &log.backlogs).map(|key| &self.backlogs[*key]).any(|backlog| {
            match backlog.role {
                Role::Queue | Role::History => !backlog.bindings.is_empty(),
                _ => backlog.filter.admits(message),
            }
        });
        if let Some(topic) =
            self.heard_topic("NoConsumer", &place.destination).filter(|_| !is_heard && !message.persistent)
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

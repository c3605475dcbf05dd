//! What the pull model and `wireloop move` add to OpenWire. The format has no room for new commands, so these ride in
//! fields that stock clients leave unset. Only wireloop understands them.

#[cfg(feature = "network")]
use super::BrokerId;
use super::{
    Command, ConsumerId, ConsumerInfo, ControlCommand, Destination, DestinationInfo, Message, MessagePull,
    Millis, Text,
};

const POSITION_MARKER: &str = "wireloop:position";
const FETCH_MARKER: &str = "wireloop:fetch:";
const GAP_MARKER: &str = "wireloop:gap:";

impl DestinationInfo {
    /// Adds a topic, and keeps its history from now on.
    pub const RETAIN: u8 = 100;
}

impl ConsumerInfo {
    /// A durable subscription under one of these client ids takes any number of consumers. MQTT's ends with its last
    /// member, a volatile one with its last consumer, and a durable one when it is removed.
    pub const SHARED: &str = "$share";
    pub const SHARED_VOLATILE: &str = "$shared-volatile";
    pub const SHARED_DURABLE: &str = "$shared-durable";
    /// How the refusal of a subscription that has a consumer begins.
    pub const IN_USE: &str = "Durable consumer is in use";

    pub fn is_shared(client_id: &Text) -> bool {
        [Self::SHARED, Self::SHARED_VOLATILE, Self::SHARED_DURABLE]
            .iter()
            .any(|id| id.as_bytes() == client_id.as_bytes())
    }

    /// A consumer at the position that `queue` has in `topic`. Positions are durable, start at the head of the
    /// topic's history, and are shared by all who name the same queue.
    pub fn at_position(consumer: ConsumerId, topic: Destination, queue: Text) -> Self {
        Self {
            consumer_id: Some(consumer),
            destination: Some(topic),
            client_id: Some(POSITION_MARKER.into()),
            subscription_name: Some(queue),
            retroactive: true,
            ..Self::default()
        }
    }

    /// The queue of a consumer that was made by [`Self::at_position`].
    pub fn position_queue(&self) -> Option<&Text> {
        let is_marked = self.client_id.as_ref().is_some_and(|id| id.as_bytes() == POSITION_MARKER.as_bytes());
        self.subscription_name.as_ref().filter(|_| is_marked && self.retroactive)
    }
}

impl MessagePull {
    /// Asks for up to `count` messages for a consumer with prefetch 0. A null dispatch always ends the batch.
    /// The batch is short only if there are no more messages for this consumer, or if its connection is
    /// congested, and it is empty only in the first case.
    pub fn fetch(consumer: ConsumerId, count: u32) -> Self {
        let correlation_id = Some(format!("{FETCH_MARKER}{count}").into());
        Self { consumer_id: Some(consumer), timeout: -1, correlation_id, ..Self::default() }
    }

    /// The count of a pull that was made by [`Self::fetch`].
    pub fn fetch_count(&self) -> Option<u32> {
        self.correlation_id.as_ref()?.to_str().strip_prefix(FETCH_MARKER)?.parse().ok()
    }
}

impl ControlCommand {
    /// Tells a consumer at a position, ahead of a batch, that retention has dropped messages before it read them.
    pub fn gap(consumer: &ConsumerId, missed: u64) -> Self {
        Self { command: Some(format!("{GAP_MARKER}{}:{missed}", consumer.value()).into()), ..Self::default() }
    }

    /// The [`ConsumerId::value`] and the count of a command that was made by [`Self::gap`].
    pub fn as_gap(&self) -> Option<(i64, u64)> {
        let command = self.command.as_ref()?.to_str();
        let (consumer, missed) = command.strip_prefix(GAP_MARKER)?.split_once(':')?;
        Some((consumer.parse().ok()?, missed.parse().ok()?))
    }
}

impl Message {
    /// The `JMSType` of a request to the scheduler that browses jobs just as they are stored, or removes only the job
    /// whose message has the request's correlation id.
    pub const EXACT_JOB_REQUEST: &str = "wireloop:exact";

    pub fn is_exact_job_request(&self) -> bool {
        self.jms_type.as_ref().is_some_and(|name| name.as_bytes() == Self::EXACT_JOB_REQUEST.as_bytes())
    }

    /// Returns a reply that carries a job's message untouched, and its due time in `arrival`.
    pub fn enclosing_job(job: Box<Self>, due: Millis) -> Box<Self> {
        Box::new(Self {
            arrival: due,
            data_structure: Some(Box::new(Command::Message(job))),
            ..Self::default()
        })
    }

    #[cfg(feature = "cli")]
    pub fn take_enclosed_job(&mut self) -> Option<(Box<Self>, Millis)> {
        let Command::Message(job) = *self.data_structure.take()? else { return None };
        Some((job, self.arrival))
    }
}

#[cfg(feature = "network")]
impl Message {
    const SUBSCRIPTION_MARKER: &[u8] = b"wireloop:subscription:";

    /// Prepares a delivered message to be sent on to another broker. The first broker of its path leaves its own
    /// sequence in `arrival`, which ActiveMQ carries and never uses.
    pub fn leave(&mut self, broker: &BrokerId) {
        if self.broker_path.iter().flatten().next().is_none() {
            self.arrival = self.broker_sequence();
        }
        self.broker_path =
            Some(self.broker_path.iter().flatten().cloned().chain([Some(broker.clone())]).collect());
        self.original_transaction_id = self.original_transaction_id.take().or(self.transaction_id.take());
        (self.transaction_id, self.target_consumer_id) = (None, None);
    }

    /// Makes the id another one for ActiveMQ, which confirms a repeated id and drops the message. `JMSMessageID` stays.
    pub fn vary_id(&mut self, variant: u64) {
        let Some(id) = &mut self.message_id else { return };
        id.text_view = Some(id.to_string().into());
        id.producer_id = id.producer_id.as_ref().map(|producer| {
            let session = (variant ^ producer.session() as u64) >> 1;
            super::ConnectionId::new(producer.connection().clone()).producer(session as i64, producer.value())
        });
    }

    /// Returns the sequence that the message had at this broker, if that is where it was first published.
    pub fn sequence_at_origin(&self, broker: &BrokerId) -> Option<i64> {
        (self.broker_path.as_ref()?.first()?.as_ref() == Some(broker)).then_some(self.arrival)
    }

    /// Returns the `target_consumer_id` that addresses a topic's message to one durable subscription.
    #[cfg(feature = "cli")]
    pub fn subscription_target(client_id: &Text, name: &Text) -> ConsumerId {
        let text = [Self::SUBSCRIPTION_MARKER, client_id.as_bytes(), name.as_bytes()].concat();
        super::ConnectionId::new(Text::from_wire(&text)).consumer(0, client_id.len() as i64)
    }

    /// Removes that address, and returns its client id and name.
    pub fn take_subscription(&mut self) -> Option<(Text, Text)> {
        let target = self.target_consumer_id.take()?;
        let names = target.connection().as_bytes().strip_prefix(Self::SUBSCRIPTION_MARKER)?;
        let (client_id, name) = names.split_at_checked(target.value().try_into().ok()?)?;
        Some((Text::from_wire(client_id), Text::from_wire(name)))
    }
}

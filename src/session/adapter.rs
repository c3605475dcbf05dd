//! Plays an OpenWire client towards the broker, for a session of another protocol.

use std::collections::VecDeque;

use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerId, Destination, DestinationInfo, Failure,
    Header, Message, MessageAck, MessageId, ProducerId, ProducerInfo, RemoveInfo, Text, TransactionId,
    TransactionInfo,
};

/// The id of the session that the broker creates implicitly for every connection.
const SESSION: i64 = -1;
const IDLE_QUEUE_CAPACITY: usize = 64;

/// `P` is what the session means to do with an answer.
pub struct Adapter<P> {
    connection: ConnectionId,
    /// The one producer is announced with the first message.
    producer: Option<ProducerId>,
    messages: i64,
    consumers: i64,
    transactions: i64,
    next_request: i32,
    commands: VecDeque<Command>,
    /// The requests that await their answers, in the order of their numbers.
    pending: VecDeque<(i32, P)>,
}

impl<P> Adapter<P> {
    /// Message ids derive from `connection`, so that id must never have been used before.
    pub fn new(connection: ConnectionId) -> Self {
        let (producer, messages, consumers, transactions, next_request, commands, pending) =
            Default::default();
        Self { connection, producer, messages, consumers, transactions, next_request, commands, pending }
    }

    pub fn connection(&self) -> &ConnectionId {
        &self.connection
    }

    #[inline]
    pub fn poll_command(&mut self) -> Option<Command> {
        if self.commands.is_empty() {
            self.commands.shrink_to(IDLE_QUEUE_CAPACITY);
        }
        self.commands.pop_front()
    }

    #[inline]
    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Queues a command that needs no answer. If it fails, a `ConnectionError` comes.
    #[inline]
    pub fn tell(&mut self, command: impl Into<Command>) {
        self.commands.push_back(command.into());
    }

    /// Queues a command, whose answer comes only when all that the connection has changed so far is durable.
    #[inline]
    pub fn ask(&mut self, command: impl Into<Command>, purpose: P) {
        let (mut command, command_id) = (command.into(), self.next_request);
        self.next_request = command_id.wrapping_add(1);
        if let Some(header) = command.header_mut() {
            *header = Header { command_id, response_required: true };
        }
        self.pending.push_back((command_id, purpose));
        self.commands.push_back(command);
    }

    /// Frees the queues, for a client that is likely to be idle from now on.
    #[cfg(feature = "mqtt")]
    pub fn shrink(&mut self) {
        self.commands.shrink_to_fit();
        self.pending.shrink_to_fit();
    }

    /// Takes back the command that was queued last. It must be queued again.
    pub fn withhold_last(&mut self) -> Option<Command> {
        self.commands.pop_back()
    }

    pub fn awaits_answers(&self) -> bool {
        !self.pending.is_empty()
    }

    /// If the command answers a request, returns that request's purpose and its outcome.
    #[inline]
    pub fn take_answer(&mut self, command: &Command) -> Option<(P, Result<(), Failure>)> {
        let (id, outcome) = match command {
            Command::Response(response) => (response.correlation_id, Ok(())),
            Command::ExceptionResponse(response) => {
                let exception = response.exception.clone().unwrap_or_default();
                (response.correlation_id, Err(Failure::from_throwable(&exception)))
            }
            _ => return None,
        };
        // Answers come in order, but for those to sends that wait for room.
        let first = self.pending.front()?.0;
        let offset = |id: i32| id.wrapping_sub(first) as u32;
        let index = if id == first {
            0
        } else {
            self.pending.binary_search_by_key(&offset(id), |it| offset(it.0)).ok()?
        };
        let (_, purpose) = self.pending.remove(index)?;
        if self.pending.is_empty() {
            self.pending.shrink_to(IDLE_QUEUE_CAPACITY);
        }
        Some((purpose, outcome))
    }

    pub fn login(&self, client_id: Text, user_name: Option<Text>, password: Option<Text>) -> ConnectionInfo {
        let (connection_id, client_id) = (Some(self.connection.clone()), Some(client_id));
        ConnectionInfo { connection_id, client_id, user_name, password, ..Default::default() }
    }

    /// Gives a message its ids.
    #[inline]
    pub fn identify(&mut self, message: &mut Message) {
        let producer = self.producer.get_or_insert_with(|| {
            let id = self.connection.producer(SESSION, 1);
            self.commands
                .push_back(ProducerInfo { producer_id: Some(id.clone()), ..Default::default() }.into());
            id
        });
        self.messages += 1;
        message.message_id = Some(MessageId::new(producer, self.messages));
        message.producer_id = Some(producer.clone());
    }

    /// Consumers are numbered from 1 on, and [`ConsumerId::value`] is that number.
    pub fn new_consumer(&mut self) -> ConsumerId {
        self.consumers += 1;
        self.connection.consumer(SESSION, self.consumers)
    }

    /// Returns the id of a producer that has the same number as that consumer. It must not be mixed with [`Self::identify`].
    #[cfg(feature = "amqp")]
    pub fn producer_for(&self, number: &ConsumerId) -> ProducerId {
        self.connection.producer(SESSION, number.value())
    }

    #[cfg(feature = "amqp")]
    pub fn last_transaction(&self) -> i64 {
        self.transactions
    }

    pub fn last_consumer(&self) -> i64 {
        self.consumers
    }

    /// The messages that the consumer holds count as delivered once.
    pub fn removal(&self, consumer: &ConsumerId) -> RemoveInfo {
        let (object_id, last_delivered_sequence_id) =
            (Some(consumer.to_object()), RemoveInfo::UNKNOWN_DELIVERED);
        RemoveInfo { object_id, last_delivered_sequence_id, ..Default::default() }
    }

    pub fn new_transaction(&mut self) -> TransactionId {
        self.transactions += 1;
        TransactionId::local(&self.connection, self.transactions)
    }

    pub fn transaction_step(&self, id: &TransactionId, step: u8) -> TransactionInfo {
        let (connection_id, transaction_id) = (Some(self.connection.clone()), Some(id.clone()));
        TransactionInfo { connection_id, transaction_id, step, ..Default::default() }
    }

    pub fn destination_change(&self, destination: Destination, operation_type: u8) -> DestinationInfo {
        let (connection_id, destination) = (Some(self.connection.clone()), Some(destination));
        DestinationInfo { connection_id, destination, operation_type, ..Default::default() }
    }
}

/// The ids that are needed to acknowledge a delivery.
pub struct Delivered {
    pub consumer: ConsumerId,
    pub destination: Option<Destination>,
    pub id: MessageId,
}

impl Delivered {
    pub fn of(consumer: &ConsumerId, message: &Message) -> Self {
        let (destination, id) = (message.destination.clone(), message.message_id.clone().unwrap_or_default());
        Self { consumer: consumer.clone(), destination, id }
    }

    /// Builds an ack for this message alone. A range would have to skip messages that a transaction holds.
    pub fn ack(&self, ack_type: u8) -> MessageAck {
        MessageAck {
            ack_type,
            consumer_id: Some(self.consumer.clone()),
            destination: self.destination.clone(),
            first_message_id: Some(self.id.clone()),
            last_message_id: Some(self.id.clone()),
            message_count: 1,
            ..MessageAck::default()
        }
    }
}

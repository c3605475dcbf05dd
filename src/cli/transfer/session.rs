//! A connection that sends OpenWire's commands as they are, because the client would give each message a new id.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};

use crate::broker::distinguish_letter;
use crate::client::Options;
use crate::client::engine::{now_millis, unique_name};
use crate::client::net::Dialer;
use crate::client::wire::{Dial, Wire, deadline_after, time_until};
use crate::command::{
    BrokerId, BrokerInfo, Cacheable, Command, ConnectionId, ConsumerId, ConsumerInfo, Destination,
    DestinationInfo, DestinationKind, Failure, FailureKind, Header, Message, MessageAck, MessageDispatch,
    MessageId, ProducerId, ProducerInfo, RemoveInfo, SessionInfo, ShutdownInfo, Text,
};
use crate::config::Connector;

/// One of the two brokers, and how to log in there.
pub struct Endpoint {
    /// `the source` or `the target`.
    pub role: &'static str,
    /// `from-` or `to-`.
    pub flag_prefix: &'static str,
    pub url: String,
    pub options: Options,
}

pub enum Login {
    Client,
    /// A durable subscription can be read only under its own client id.
    As(Text),
    /// A bridge may keep the ids and the users of messages, and is told the durable subscriptions if it asks.
    Bridge {
        lists_subscriptions: bool,
        is_copy: bool,
    },
}

/// What a broker makes of a command.
pub enum Answer {
    Done,
    /// A wireloop has had the message before.
    Duplicate,
    Refused(Failure),
}

/// An error after which the session can go on.
#[derive(Debug)]
pub struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

pub struct Session {
    pub wire: Box<dyn Wire>,
    pub role: &'static str,
    pub timeout: Duration,
    /// The broker's id, from its greeting.
    pub broker: BrokerId,
    pub answers: VecDeque<(i32, Answer)>,
    pub dispatches: VecDeque<MessageDispatch>,
    subscriptions: Option<Vec<ConsumerInfo>>,
    /// Tells the copies of this session from all others.
    copy_mark: Option<u64>,
    id: ConnectionId,
    producer: ProducerId,
    /// Numbers the commands, and also the consumers, the temporary queues and the session's own messages.
    serial: i32,
}

impl Session {
    pub fn open(endpoint: &Endpoint, login: Login) -> anyhow::Result<Self> {
        let (mut dialer, options) =
            Dialer::new(&endpoint.url, endpoint.options.clone()).context(endpoint.role)?;
        let id = ConnectionId::new(unique_name());
        let mut session = Self {
            wire: dialer.dial().context(endpoint.role)?,
            role: endpoint.role,
            timeout: options.effective_timeout(),
            broker: BrokerId::new(""),
            answers: VecDeque::new(),
            dispatches: VecDeque::new(),
            subscriptions: None,
            copy_mark: None,
            producer: id.producer(1, 1),
            id: id.clone(),
            serial: 0,
        };
        let mut info = options.without_client_id().login(&id)?;
        match login {
            Login::Client => {}
            Login::As(client_id) => info.client_id = Some(client_id),
            Login::Bridge { lists_subscriptions, is_copy } => {
                session.copy_mark = is_copy.then(|| id.fingerprint());
                let connector = Connector {
                    name: if is_copy { Connector::COPY } else { Connector::MOVE }.into(),
                    sync_durable_subs: lists_subscriptions,
                    ..Default::default()
                };
                session.tell(BrokerInfo {
                    broker_id: Some(BrokerId::new(id.name().clone())),
                    broker_name: Some(Connector::MOVE.into()),
                    network_connection: true,
                    network_properties: Some(connector.to_properties().into()),
                    ..Default::default()
                })?;
            }
        }
        let is_anonymous = info.user_name.is_none();
        if let Answer::Refused(failure) = session.try_request(info)? {
            let refusal = session.refusal(&failure);
            return Err(match is_anonymous && failure.kind == FailureKind::Security {
                true => anyhow!("{refusal}; log in with --{}user", endpoint.flag_prefix),
                false => refusal,
            });
        }
        session.tell(SessionInfo { session_id: Some(id.session(1)), ..Default::default() })?;
        session.request(ProducerInfo { producer_id: Some(id.producer(1, 1)), ..Default::default() })?;
        session.wait_for("a greeting", |it| (!it.broker.name().is_empty()).then_some(()))?;
        Ok(session)
    }

    pub fn is_wireloop(&self) -> bool {
        self.wire.is_wireloop()
    }

    /// Makes sure that ActiveMQ does not take a message for another one, or the original for its copy.
    pub fn distinguish(&self, message: &mut Message) {
        if !self.is_wireloop() {
            distinguish_letter(message);
            self.copy_mark.into_iter().for_each(|mark| message.vary_id(mark));
        }
    }

    /// Queues a command that needs no answer.
    pub fn tell(&mut self, command: impl Into<Command>) -> anyhow::Result<()> {
        self.push(command.into(), false).map(drop)
    }

    /// Queues a command, and returns the number that its answer will have.
    pub fn ask(&mut self, command: impl Into<Command>) -> anyhow::Result<i32> {
        self.push(command.into(), true)
    }

    fn push(&mut self, mut command: Command, response_required: bool) -> anyhow::Result<i32> {
        let command_id = self.next_serial();
        command
            .header_mut()
            .into_iter()
            .for_each(|header| *header = Header { command_id, response_required });
        if let Command::Message(message) = &mut command {
            message.producer_id = Some(self.producer.clone());
            message.message_id.get_or_insert_with(|| MessageId::new(&self.producer, command_id.into()));
        }
        self.wire.push(command).context(self.role)?;
        Ok(command_id)
    }

    fn next_serial(&mut self) -> i32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Sends a command, and waits for whatever the broker answers.
    pub fn try_request(&mut self, command: impl Into<Command>) -> anyhow::Result<Answer> {
        let number = self.ask(command)?;
        self.wait_for("an answer", |session| {
            let index = session.answers.iter().position(|(other, _)| *other == number)?;
            session.answers.remove(index).map(|(_, answer)| answer)
        })
    }

    /// Like [`Self::try_request`], but a refusal is an error.
    pub fn request(&mut self, command: impl Into<Command>) -> anyhow::Result<Answer> {
        match self.try_request(command)? {
            Answer::Refused(failure) => Err(self.refusal(&failure)),
            answer => Ok(answer),
        }
    }

    pub fn refusal(&self, failure: &Failure) -> anyhow::Error {
        Refusal(format!("{} says: {}", self.role, Text::from(failure.message.as_str()))).into()
    }

    /// Writes and reads, waiting up to `timeout` if neither is possible. Returns whether anything was transferred.
    pub fn exchange(&mut self, timeout: Duration) -> anyhow::Result<bool> {
        let has_moved = self.wire.exchange(timeout).context(self.role)?;
        while let Some(command) = self.wire.pop().context(self.role)? {
            match command {
                Command::MessageDispatch(dispatch) => self.dispatches.push_back(dispatch),
                Command::Response(it) => self.answers.push_back((it.correlation_id, Answer::Done)),
                Command::IntegerResponse(it) => {
                    self.answers.push_back((it.correlation_id, Answer::Duplicate))
                }
                Command::ExceptionResponse(it) => {
                    let failure = Failure::from_throwable(&it.exception.unwrap_or_default());
                    self.answers.push_back((it.correlation_id, Answer::Refused(failure)));
                }
                Command::ConnectionError(it) => {
                    bail!("{}", self.refusal(&Failure::from_throwable(&it.exception.unwrap_or_default())));
                }
                Command::BrokerInfo(BrokerInfo { broker_id: Some(id), .. }) => self.broker = id,
                Command::BrokerSubscriptionInfo(list) => {
                    self.subscriptions =
                        Some(list.subscription_infos.into_iter().flatten().flatten().collect());
                }
                _ => {}
            }
        }
        Ok(has_moved)
    }

    /// Waits until `take` finds something, for as long as the broker is never silent for the timeout.
    pub fn wait_for<T>(
        &mut self,
        what: &str,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> anyhow::Result<T> {
        let mut deadline = deadline_after(self.timeout);
        loop {
            if let Some(found) = take(self) {
                return Ok(found);
            }
            if self.exchange(time_until(deadline))? {
                deadline = deadline_after(self.timeout);
            } else if Instant::now() >= deadline {
                bail!(
                    "{} has not sent {what} within {}",
                    self.role,
                    humantime::format_duration(self.timeout)
                );
            }
        }
    }

    /// Returns the durable subscriptions, for which the login must have asked.
    pub fn take_subscriptions(&mut self) -> anyhow::Result<Vec<ConsumerInfo>> {
        self.wait_for("its durable subscriptions (ActiveMQ does so since 5.14)", |it| it.subscriptions.take())
    }

    pub fn subscribe(&mut self, info: ConsumerInfo) -> anyhow::Result<ConsumerId> {
        let number = self.next_serial();
        let id = self.id.consumer(1, number.into());
        self.request(ConsumerInfo { consumer_id: Some(id.clone()), dispatch_async: true, ..info })?;
        Ok(id)
    }

    /// Closes a consumer. What it has not acknowledged counts as never delivered.
    pub fn close(&mut self, consumer: &ConsumerId) -> anyhow::Result<()> {
        let (object_id, last_delivered_sequence_id) =
            (Some(consumer.to_object()), RemoveInfo::NONE_DELIVERED);
        self.request(RemoveInfo { object_id, last_delivered_sequence_id, ..Default::default() })?;
        self.dispatches.retain(|dispatch| dispatch.consumer_id.as_ref() != Some(consumer));
        Ok(())
    }

    /// Waits for a consumer's next message, and acknowledges it. `None` is the end of a browse.
    pub fn receive(&mut self, consumer: &ConsumerId) -> anyhow::Result<Option<Box<Message>>> {
        let dispatch = self.wait_for("the next message", |session| {
            let index = session.dispatches.iter().position(|it| it.consumer_id.as_ref() == Some(consumer))?;
            session.dispatches.remove(index)
        })?;
        if let Some(message) = &dispatch.message {
            let id = &message.message_id;
            self.acknowledge(consumer, &dispatch.destination, [id, id], 1)?;
        }
        Ok(dispatch.message)
    }

    /// Acknowledges a consumer's oldest messages. ActiveMQ would sync each of them if this asked for an answer.
    pub fn acknowledge(
        &mut self,
        consumer: &ConsumerId,
        destination: &Option<Destination>,
        [first, last]: [&Option<MessageId>; 2],
        count: usize,
    ) -> anyhow::Result<()> {
        self.tell(MessageAck {
            consumer_id: Some(consumer.clone()),
            destination: destination.clone(),
            ack_type: MessageAck::STANDARD,
            first_message_id: first.clone(),
            last_message_id: last.clone(),
            message_count: count as i32,
            ..Default::default()
        })
    }

    /// Returns when the broker has freed the client id for the next connection.
    pub fn shut_down(mut self) -> anyhow::Result<()> {
        let (object_id, last_delivered_sequence_id) = (Some(self.id.to_object()), RemoveInfo::NONE_DELIVERED);
        self.request(RemoveInfo { object_id, last_delivered_sequence_id, ..Default::default() })?;
        self.tell(ShutdownInfo::default())?;
        self.wire.write();
        Ok(())
    }

    pub fn create(&mut self, destination: &Destination) -> anyhow::Result<()> {
        let (connection_id, destination) = (Some(self.id.clone()), Some(destination.clone()));
        self.request(DestinationInfo { connection_id, destination, ..Default::default() }).map(drop)
    }

    pub fn temporary_queue(&mut self) -> anyhow::Result<Destination> {
        let number = self.next_serial();
        let queue = Destination::new(DestinationKind::TempQueue, format!("{}:{number}", self.id));
        self.create(&queue).map(|()| queue)
    }
}

/// Returns an empty message, for a request or as a marker.
pub fn message_to(destination: Destination) -> Message {
    Message { destination: Some(destination), priority: 4, timestamp: now_millis(), ..Default::default() }
}

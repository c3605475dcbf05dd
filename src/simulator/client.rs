//! A client that does at random what applications do, and behaves like `failover:` when its connection goes.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::ledger::{Inbox, Ledger, Number, Outcome, Sent, Subscription, UnitId};
use super::transaction::Transaction;
use crate::command::primitive::Primitive;
use crate::command::{
    BodyKind, Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, Delivery,
    Destination, Header, Message, MessageAck, MessageId, Millis, RemoveInfo, RemoveSubscriptionInfo,
    SessionInfo, TransactionId,
};

const TOPIC: &str = "topic://prices";
const SESSION: i64 = 1;
/// Well within the window in which the broker recognises a resend.
const UNCONFIRMED_MAX: usize = 8;

/// What a client acts on.
pub struct Scene<'a> {
    pub random: &'a mut Rng,
    pub ledger: &'a mut Ledger,
    pub now: Millis,
}

/// What a response will settle.
pub enum Awaited {
    Nothing,
    Send(Number),
    Ack(UnitId),
    Subscription(usize),
    Recovery,
    Transaction,
}

/// A message that was delivered and is not acknowledged.
pub struct Held {
    pub inbox: Inbox,
    pub consumer: ConsumerId,
    pub number: Number,
    pub id: MessageId,
    /// Counts this client's deliveries.
    pub arrival: u64,
}

pub struct Client {
    pub index: usize,
    pub connection: ConnectionId,
    pub outbox: Vec<Command>,
    pub held: Vec<Held>,
    pub consumers: BTreeMap<Inbox, ConsumerId>,
    pub transaction: Option<Transaction>,
    pub awaited: BTreeMap<i32, Awaited>,
    /// Makes ids of all sorts.
    pub counter: i32,
    subscription: Option<usize>,
    unconfirmed: Vec<Number>,
    /// The last sequence of each producer.
    sequences: [i64; 2],
    arrivals: u64,
}

impl Client {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            connection: ConnectionId::new(format!("ID:client-{index}")),
            outbox: Vec::new(),
            held: Vec::new(),
            consumers: BTreeMap::new(),
            transaction: None,
            awaited: BTreeMap::new(),
            counter: 0,
            subscription: None,
            unconfirmed: Vec::new(),
            sequences: [0; 2],
            arrivals: 0,
        }
    }

    pub fn request(&mut self, command: impl Into<Command>, awaited: Awaited) {
        let mut command = command.into();
        self.counter += 1;
        *command.header_mut().unwrap() = Header { command_id: self.counter, response_required: true };
        self.awaited.insert(self.counter, awaited);
        self.outbox.push(command);
    }

    /// Starts afresh on a new connection, and sends again what has no receipt.
    pub fn reconnect(&mut self, ledger: &mut Ledger) {
        self.outbox.clear();
        self.held.clear();
        self.consumers.clear();
        self.awaited.clear();
        let (connection_id, client_id) =
            (Some(self.connection.clone()), Some(self.connection.name().clone()));
        self.request(ConnectionInfo { connection_id, client_id, ..Default::default() }, Awaited::Nothing);
        let session_id = Some(self.connection.session(SESSION));
        self.request(SessionInfo { session_id, ..Default::default() }, Awaited::Nothing);
        self.recover_transaction(ledger);
        for number in self.unconfirmed.clone() {
            // The original may have been refused unheard, and a later one accepted.
            ledger.sent[number].stream.take_if(|_| ledger.may_be_full);
            self.request(ledger.sent[number].message.clone(), Awaited::Send(number));
        }
    }

    pub fn act(&mut self, scene: &mut Scene<'_>) {
        match scene.random.u8(..100) {
            0..32 if self.unconfirmed.len() < UNCONFIRMED_MAX => self.send(scene, None),
            32..52 => self.acknowledge_some(scene),
            52..84 => self.transact(scene),
            84..94 => {
                let inbox = scene.random.choice(self.inboxes()).unwrap();
                self.consume(inbox, scene);
            }
            94..96 => {
                let inbox = scene.random.choice(self.inboxes()).unwrap();
                self.stop_consuming(inbox);
            }
            96..99 if self.subscription.is_none() => {
                let lowest_priority = *scene.random.choice(&[0, 5]).unwrap();
                self.subscription = Some(scene.ledger.subscriptions.len());
                scene.ledger.subscriptions.push(Subscription { lowest_priority, ..Default::default() });
                self.consume(Inbox::Subscription(scene.ledger.subscriptions.len() - 1), scene);
            }
            99 => self.unsubscribe(scene.ledger),
            _ => {}
        }
    }

    /// Takes whatever there is, and brings its transaction to an end.
    pub fn drain(&mut self, scene: &mut Scene<'_>) {
        self.inboxes().into_iter().for_each(|inbox| self.consume(inbox, scene));
        self.conclude(scene);
        while !self.held.is_empty() && !self.is_concluding() {
            self.acknowledge_some(scene);
        }
    }

    fn inboxes(&self) -> Vec<Inbox> {
        let shared = [Inbox::Queue(0), Inbox::Queue(1), Inbox::DeadLetters];
        shared.into_iter().chain(self.subscription.map(Inbox::Subscription)).collect()
    }

    pub fn send(&mut self, scene: &mut Scene<'_>, transaction: Option<(&TransactionId, UnitId)>) {
        let (random, number) = (&mut *scene.random, scene.ledger.sent.len());
        let choices: [(&[u8], bool); 5] =
            [(&[0], false), (&[0], false), (&[1], false), (&[], true), (&[0, 1], true)];
        let (queues, is_published) = random.choice(choices).unwrap();
        let names =
            queues.iter().map(|queue| format!("work.{queue}")).chain(is_published.then(|| TOPIC.into()));
        let producer = usize::from(transaction.is_some());
        self.sequences[producer] += 1;
        let producer_id = self.connection.producer(SESSION, producer as i64);
        let mut body = vec![number as u8; random.choice([0, 20, 20, 200, 200, 1500]).unwrap()];
        body.extend(number.to_le_bytes());
        let mut message = Message {
            kind: BodyKind::Bytes,
            message_id: Some(MessageId::new(&producer_id, self.sequences[producer])),
            producer_id: Some(producer_id),
            destination: Some(match queues {
                [] => Destination::topic("prices"),
                _ => Destination::queue(names.collect::<Vec<_>>().join(",")),
            }),
            transaction_id: transaction.map(|(id, _)| id.clone()),
            group_sequence: number as i32,
            persistent: transaction.is_some() || random.u8(..4) > 0,
            priority: random.i8(0..10),
            content: Some(body.into()),
            ..Message::default()
        };
        let delay =
            if message.persistent && !is_published && random.u8(..6) == 0 { random.i64(1..8000) } else { 0 };
        if delay > 0 {
            message.edit_properties(&[], &[("AMQ_SCHEDULED_DELAY", Primitive::Long(delay))]);
        }
        let unit = transaction.map_or_else(|| scene.ledger.begin(Outcome::InDoubt), |(_, unit)| unit);
        let stream = (delay == 0).then_some((self.index, producer as i64));
        let not_before = if delay > 0 { scene.now + delay } else { 0 };
        let sent = Sent { message: message.clone(), unit, stream, not_before, has_seen_crash: false };
        scene.ledger.send(sent, queues, is_published);
        if transaction.is_some() {
            return self.outbox.push(message.into());
        }
        self.unconfirmed.extend(message.persistent.then_some(number));
        self.request(message, Awaited::Send(number));
    }

    fn consume(&mut self, inbox: Inbox, scene: &mut Scene<'_>) {
        if self.consumers.contains_key(&inbox) {
            return;
        }
        self.counter += 1;
        let id = self.connection.consumer(SESSION, self.counter.into());
        self.consumers.insert(inbox, id.clone());
        let prefetch_size = scene.random.choice([1, 3, 50]).unwrap();
        let mut info = ConsumerInfo { consumer_id: Some(id), prefetch_size, ..Default::default() };
        let (destination, awaited) = match inbox {
            Inbox::Queue(queue) => (Destination::queue(format!("work.{queue}")), Awaited::Nothing),
            Inbox::DeadLetters => (Destination::queue("ActiveMQ.DLQ"), Awaited::Nothing),
            Inbox::Subscription(at) => {
                let lowest = scene.ledger.subscriptions[at].lowest_priority;
                info.selector = (lowest > 0).then(|| format!("JMSPriority >= {lowest}").into());
                info.subscription_name = Some(at.to_string().into());
                (Destination::topic("prices"), Awaited::Subscription(at))
            }
        };
        self.request(ConsumerInfo { destination: Some(destination), ..info }, awaited);
    }

    fn stop_consuming(&mut self, inbox: Inbox) {
        let Some(id) = self.consumers.remove(&inbox) else { return };
        self.held.retain(|held| held.inbox != inbox);
        let last_delivered_sequence_id = RemoveInfo::UNKNOWN_DELIVERED;
        let removal =
            RemoveInfo { object_id: Some(id.to_object()), last_delivered_sequence_id, ..Default::default() };
        self.request(removal, Awaited::Nothing);
    }

    fn unsubscribe(&mut self, ledger: &mut Ledger) {
        let Some(at) = self.subscription.take_if(|at| ledger.subscriptions[*at].is_confirmed) else { return };
        ledger.subscriptions[at].is_abandoned = true;
        self.stop_consuming(Inbox::Subscription(at));
        let subscription_name = Some(at.to_string().into());
        self.request(RemoveSubscriptionInfo { subscription_name, ..Default::default() }, Awaited::Nothing);
    }

    /// One message, a consumer's first few, or a message that is given up on.
    fn acknowledge_some(&mut self, scene: &mut Scene<'_>) {
        if self.held.is_empty() || self.is_concluding() {
            return;
        }
        let at = scene.random.usize(..self.held.len());
        let inbox = self.held[at].inbox;
        let may_poison =
            inbox == Inbox::Queue(0) && scene.ledger.sent[self.held[at].number].message.persistent;
        let (ack_type, taken) = match scene.random.u8(..6) {
            0 if may_poison => (MessageAck::POISON, vec![self.held.remove(at)]),
            0..3 => (MessageAck::INDIVIDUAL, vec![self.held.remove(at)]),
            _ => (MessageAck::STANDARD, self.held.extract_if(..=at, |held| held.inbox == inbox).collect()),
        };
        let unit = scene.ledger.begin_plain_ack();
        taken.iter().for_each(|held| scene.ledger.acknowledge(inbox, held.number, unit));
        if ack_type == MessageAck::POISON {
            scene.ledger.promise(Inbox::DeadLetters, taken[0].number, unit);
        }
        match scene.random.bool() {
            true => self.request(ack(ack_type, &taken), Awaited::Ack(unit)),
            false => self.outbox.push(ack(ack_type, &taken).into()),
        }
    }

    pub fn take_delivery(
        &mut self,
        delivery: Delivery<'_>,
        ledger: &mut Ledger,
        now: Millis,
    ) -> (Inbox, Number) {
        let (&inbox, _) =
            self.consumers.iter().find(|(_, id)| *id == delivery.consumer).expect("a live consumer");
        let number = ledger.deliver(inbox, delivery.message, now);
        let (consumer, id) = (delivery.consumer.clone(), delivery.message.message_id.clone().unwrap());
        self.arrivals += 1;
        self.held.push(Held { inbox, consumer, number, id, arrival: self.arrivals });
        (inbox, number)
    }

    pub fn take_command(&mut self, command: Command, ledger: &mut Ledger) {
        let (id, refusal) = match &command {
            Command::Response(response) => (response.correlation_id, None),
            Command::IntegerResponse(response) => (response.correlation_id, None),
            Command::DataArrayResponse(response) => (response.correlation_id, None),
            Command::ExceptionResponse(response) => (response.correlation_id, response.exception.as_ref()),
            Command::ConnectionError(error) => {
                return assert!(ledger.may_be_full || ledger.is_disk_failing, "{:?}", error.exception);
            }
            _ => return,
        };

        assert!(refusal.is_none() || ledger.may_be_full || ledger.is_disk_failing, "{refusal:?}");
        match self.awaited.remove(&id).expect("one response to each request") {
            Awaited::Send(number) => {
                self.unconfirmed.retain(|unconfirmed| *unconfirmed != number);
                // A refused resend says nothing of the original.
                if refusal.is_none() {
                    ledger.decide(
                        ledger.sent[number].unit,
                        Outcome::Done,
                        format_args!("message {number} has a receipt"),
                    );
                }
            }
            Awaited::Transaction => self.take_verdict(&command, ledger),
            _ if refusal.is_some() => assert!(ledger.is_disk_failing, "{refusal:?}"),
            Awaited::Ack(unit) if !ledger.is_disk_failing => {
                ledger.decide(unit, Outcome::Done, format_args!("the acknowledgement has a receipt"));
            }
            Awaited::Subscription(at) => ledger.subscriptions[at].is_confirmed = true,
            Awaited::Recovery => self.take_branches(&command, ledger),
            Awaited::Ack(_) | Awaited::Nothing => {}
        }
    }
}

pub fn ack(ack_type: u8, taken: &[Held]) -> MessageAck {
    MessageAck {
        consumer_id: Some(taken[0].consumer.clone()),
        ack_type,
        first_message_id: Some(taken[0].id.clone()),
        last_message_id: taken.last().map(|held| held.id.clone()),
        message_count: taken.len() as i32,
        ..Default::default()
    }
}

//! The commands that OpenWire has no structure for. They pass only between a session and the broker, and have no
//! encoding, so no peer can forge one.

#![cfg_attr(
    not(all(feature = "amqp", feature = "mqtt")),
    allow(dead_code, reason = "the commands are the same in every build")
)]

use std::ops::Range;

use super::{Command, ConsumerId, Destination, Header, Message, MessageAck, MessageId, Text, TransactionId};

#[derive(Clone, Debug, PartialEq)]
pub struct Internal {
    pub header: Header,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Does nothing. Its answer follows those to all earlier commands, but for sends that wait for room.
    Barrier,
    Session(SessionOperation),
    Link(LinkOperation),
}

/// AMQP's links. Their consumers have a prefetch of 0, and their deliveries are numbered from 1 on.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkOperation {
    /// Lets the consumer have the deliveries up to that number. If it drains, a null dispatch says that there is no more.
    Credit {
        consumer: ConsumerId,
        limit: u64,
        drains: bool,
    },
    Settle {
        consumer: ConsumerId,
        numbers: Range<u64>,
        fate: Fate,
    },
    /// Looks for the first of these durable subscriptions, each by its client id and its name.
    Find([(Text, Text); 2]),
    /// Comes before the answer to that.
    Found(Box<FoundSubscription>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Consumed(Option<TransactionId>),
    /// The text is the cause.
    Poisoned(Option<Text>),
    Returned {
        has_failed: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundSubscription {
    pub key: (Text, Text),
    pub destination: Destination,
    pub selector: Option<Text>,
    pub no_local: bool,
}

/// MQTT's sessions. A *packet* is the id under which a message travels at QoS 2.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionOperation {
    /// Comes before the login, which then takes the client id over and opens its session.
    Connect(Box<Connect>),
    Disconnect {
        expiry: Option<u32>,
        keeps_will: bool,
    },
    /// Opens the consumer, or changes the options of one that is open.
    Subscribe {
        consumer: ConsumerId,
        subscription: Subscription,
        wants_retained: bool,
    },
    Unsubscribe {
        consumer: Option<ConsumerId>,
        filter: Text,
    },
    /// The client has released a packet that it had sent. A send names its packet in [`Message::arrival`].
    Forget(u16),
    /// A delivery is about to leave as this packet.
    Reserve {
        packet: u16,
        consumer: ConsumerId,
        message: MessageId,
    },
    /// The client has received the packet, so its message is consumed.
    Release {
        packet: u16,
        ack: Box<MessageAck>,
    },
    /// The client has forgotten the packet.
    Complete(u16),
    /// Tells a client that logs in what its session holds.
    Resumed(Vec<SessionEntry>),
    /// Tells a client that another connection has taken its id.
    TakenOver,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Connect {
    pub is_clean: bool,
    /// How many seconds the session outlives the connection. The largest number means for ever.
    pub expiry: u32,
    /// The will's `expiration` is its time to live.
    pub will: Option<Box<Message>>,
    pub will_delay: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    /// The filter as the client has written it.
    pub filter: Text,
    /// MQTT 5's subscription options, with the QoS in the lowest two bits.
    pub options: u8,
    /// 0 stands for none.
    pub identifier: u32,
    pub topic: Destination,
    pub source: Source,
}

/// Where a subscription's messages wait.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// They last only as long as the connection, and need no acks.
    Live,
    /// In the client's durable subscription of this name.
    Durable(Text),
    /// In the shared subscription of this name.
    Shared(Text),
    /// In a virtual topic's consumer queue.
    Queue(Destination),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SessionEntry {
    Subscription(Subscription),
    /// The broker has taken this packet of the client's, which has yet to release it.
    Received(u16),
    /// The packet may have reached the client. Its message is at `seq` of `reader`.
    Sent {
        packet: u16,
        reader: u64,
        seq: u64,
        broker_sequence: i64,
    },
    Released(u16),
}

impl Subscription {
    /// How ActiveMQ begins the name of a durable subscription at QoS 1 and 2.
    pub const PREFIXES: [&str; 2] = ["AT_LEAST_ONCE:", "EXACTLY_ONCE:"];
    pub const NO_LOCAL: u8 = 4;

    pub fn qos(&self) -> u8 {
        self.options & 3
    }
}

impl From<Operation> for Command {
    fn from(operation: Operation) -> Self {
        Self::Internal(Box::new(Internal { header: Header::default(), operation }))
    }
}

impl From<SessionOperation> for Command {
    fn from(operation: SessionOperation) -> Self {
        Operation::Session(operation).into()
    }
}

impl From<LinkOperation> for Command {
    fn from(operation: LinkOperation) -> Self {
        Operation::Link(operation).into()
    }
}

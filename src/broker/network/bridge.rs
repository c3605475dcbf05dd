//! The state of one bridge.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::demand::{DemandId, Demands};
use crate::command::{
    Array, BrokerId, BrokerInfo, ConnectionId, ConsumerInfo, Destination, Header, IdMap, MessageId,
    ProducerId, Text,
};
use crate::config::Connector;

/// The session, the producer and the advisory consumer that a forwarder has at its peer all have this number.
pub const OUTBOUND: i64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The dialler waits for its peer's `BrokerInfo`.
    Greeting,
    LoggingIn,
    Running,
}

/// The broker at the other end.
#[derive(Clone)]
pub struct Remote {
    pub id: BrokerId,
    pub name: Text,
    pub url: Option<Text>,
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// The messages that the peer has confirmed.
    pub forwarded: u64,
    pub received: u64,
    /// The messages that the peer has refused, each time that it did.
    pub refused: u64,
}

/// A message that a demand holds until the peer has answered.
pub struct Sent {
    pub demand: DemandId,
    pub id: Option<MessageId>,
    pub destination: Option<Destination>,
}

pub struct Bridge {
    /// The link that has dialled, unless the peer has.
    pub link: Option<usize>,
    pub connector: Arc<Connector>,
    pub stage: Stage,
    pub remote: Remote,
    pub counters: Counters,

    /// The connection that this broker has at the peer, and its producer.
    pub connection: ConnectionId,
    pub producer: ProducerId,
    last_command: i32,
    pub demands: Demands,
    pub unanswered: BTreeMap<i32, Sent>,
    /// The deliveries that were not sent: those that need not be, and those that cannot be, with the reason.
    pub unsent: Vec<(Sent, Option<String>)>,
    pub unacknowledged_advisories: i32,
    /// The peer's durable subscriptions, if their list has come before the bridge could use it.
    pub early_list: Option<Box<[Option<ConsumerInfo>]>>,
    /// The peer's temporary destinations, with their paths.
    pub temporaries: IdMap<Destination, Array<BrokerId>>,
    /// The last destination of the peer's messages, and the producer that stands for it.
    pub last_inbound: Option<(Destination, ProducerId)>,
}

impl Counters {
    pub fn plus(self, other: Self) -> Self {
        Self {
            forwarded: self.forwarded + other.forwarded,
            received: self.received + other.received,
            refused: self.refused + other.refused,
        }
    }
}

impl Remote {
    pub fn of(info: &BrokerInfo) -> Self {
        Self {
            id: info.broker_id.clone().unwrap_or_else(|| BrokerId::new("")),
            name: info.broker_name.clone().unwrap_or_default(),
            url: info.broker_url.clone().filter(|url| !url.is_empty()),
        }
    }
}

impl Bridge {
    pub fn new(
        link: Option<usize>,
        connector: Arc<Connector>,
        hello: &BrokerInfo,
        connection: ConnectionId,
    ) -> Self {
        Self {
            link,
            connector,
            stage: if link.is_some() { Stage::Greeting } else { Stage::LoggingIn },
            remote: Remote::of(hello),
            counters: Counters::default(),
            producer: connection.producer(OUTBOUND, OUTBOUND),
            connection,
            last_command: 0,
            demands: Demands::default(),
            unanswered: BTreeMap::new(),
            unsent: Vec::new(),
            unacknowledged_advisories: 0,
            early_list: None,
            temporaries: IdMap::default(),
            last_inbound: None,
        }
    }

    pub fn forwards(&self) -> bool {
        self.link.is_some() || self.connector.duplex
    }

    pub fn next_header(&mut self, response_required: bool) -> Header {
        self.last_command = self.last_command.wrapping_add(1);
        Header { command_id: self.last_command, response_required }
    }

    /// Returns the client id of the bridge's durable subscriptions on the broker with this name.
    pub fn inbound_client_id(&self, own_name: &str) -> Text {
        format!("{}_{}_inbound_{own_name}", self.connector.name, self.remote.name.to_str()).into()
    }
}

pub fn hops(path: &Array<BrokerId>) -> usize {
    path.as_ref().map_or(0, |path| path.len())
}

pub fn contains(path: &Array<BrokerId>, broker: &BrokerId) -> bool {
    path.iter().flatten().flatten().any(|id| id == broker)
}

pub fn extended<T: Clone>(path: &Array<T>, next: &T) -> Array<T> {
    Some(path.iter().flatten().cloned().chain([Some(next.clone())]).collect())
}

//! The local subscriptions that stand for a peer's consumers.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::bridge::hops;
use crate::command::{Array, BrokerId, ConsumerId, ConsumerInfo, Destination, IdMap, Message, Millis, Text};
use crate::selector::Selector;

/// The topic demands that are remembered after their end, for the sake of others that lag behind them.
const ENDED_MAX: usize = 64;

/// It is also the number in the id of the demand's consumer.
pub type DemandId = i64;

/// What the remote consumers that share one demand, a *conduit*, have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Conduit {
    Durable(Destination),
    Static(Destination),
    Shared { destination: Destination, selector: Option<Text>, is_exclusive: bool, path: Array<BrokerId> },
    Alone(Destination, ConsumerId),
}

/// Identifies a remote durable subscription by the hashes of its name and its client id. ActiveMQ leaves the client id of
/// a STOMP subscriber out.
pub type Subscriber = (u64, Option<u64>);

pub struct Demand {
    pub conduit: Conduit,
    pub destination: Destination,
    /// The consumer to open, without its id.
    pub info: ConsumerInfo,
    /// The selector of a topic demand, compiled.
    pub selector: Option<Arc<Selector>>,
    /// The remote consumers and subscriptions that need the demand.
    pub holders: usize,
    /// Whether it is also needed by the settings, or perhaps by subscribers that the peer has not named.
    pub is_pinned: bool,

    pub consumer: Option<ConsumerId>,
    pub openings: i64,
    pub in_flight: usize,
    pub window: Window,
    pub setback: Option<Setback>,

    /// A message that is published with this broker sequence or a later one gets into the demand's backlog.
    pub since: i64,
    /// For each priority, the broker sequences that the demand has got through.
    passed: [Range<i64>; 10],
}

/// The prefetch grows with each answer, and shrinks when the messages are large.
pub struct Window {
    pub prefetch: u32,
    pub message_len: usize,
}

/// Why a demand, or some of its destinations, are held back.
pub struct Setback {
    pub reason: String,
    /// The queues to leave out. Without any, the whole demand waits.
    pub queues: Vec<Destination>,
    /// The time of the next try. It is `None` during that try.
    pub until: Option<Millis>,
    pub count: u32,
    /// Whether the open consumer is from before the last change, and must be replaced.
    pub is_stale: bool,
}

#[derive(Default)]
pub struct Demands {
    all: BTreeMap<DemandId, Demand>,
    last_id: DemandId,
    by_conduit: HashMap<Conduit, DemandId>,
    /// The demands of each remote consumer, by the fingerprint of its id.
    pub by_consumer: IdMap<u64, Vec<DemandId>>,
    pub by_subscriber: BTreeSet<(Subscriber, DemandId)>,
    by_topic: IdMap<Destination, BTreeSet<DemandId>>,
    by_wildcard_topics: BTreeSet<DemandId>,
    ended: VecDeque<Demand>,
}

impl Demand {
    pub fn new(conduit: Conduit, destination: Destination, info: ConsumerInfo) -> Self {
        let compile = |text: &Text| Selector::parse(&text.to_str()).ok().map(Arc::new);
        let selector = info.selector.as_ref().and_then(compile);
        Self {
            conduit,
            // A selector in a dialect that this broker lacks is left to the peer.
            info: ConsumerInfo { selector: info.selector.filter(|_| selector.is_some()), ..info },
            selector: selector.filter(|_| destination.is_topic()),
            destination,
            holders: 0,
            is_pinned: false,
            consumer: None,
            openings: 0,
            in_flight: 0,
            window: Window { prefetch: 0, message_len: 0 },
            setback: None,
            since: i64::MAX,
            passed: Default::default(),
        }
    }

    pub fn is_durable(&self) -> bool {
        matches!(self.conduit, Conduit::Durable(_))
    }

    pub fn distance(&self) -> usize {
        hops(&self.info.broker_path)
    }

    fn has_passed(&self, message: &Message) -> bool {
        self.passed[usize::from(message.clamped_priority())].contains(&message.broker_sequence())
    }

    fn covers(&self, topic: &Destination, message: &Message) -> bool {
        self.destination.matches(topic) && self.selector.as_ref().is_none_or(|it| it.matches(message, 0))
    }
}

impl Demands {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: DemandId) -> Option<&Demand> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: DemandId) -> Option<&mut Demand> {
        self.all.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (DemandId, &Demand)> {
        self.all.iter().map(|(id, demand)| (*id, demand))
    }

    pub fn find(&self, conduit: &Conduit) -> Option<DemandId> {
        self.by_conduit.get(conduit).copied()
    }

    pub fn insert(&mut self, demand: Demand) -> DemandId {
        self.last_id += 1;
        let (id, name) = (self.last_id, &demand.destination);
        if name.is_topic() && name.is_wildcard() {
            self.by_wildcard_topics.insert(id);
        } else if name.is_topic() {
            self.by_topic.entry(name.clone()).or_default().insert(id);
        }
        self.by_conduit.insert(demand.conduit.clone(), id);
        self.all.insert(id, demand);
        id
    }

    pub fn remove(&mut self, id: DemandId) {
        let Some(demand) = self.all.remove(&id) else { return };
        self.by_conduit.remove(&demand.conduit);
        self.by_wildcard_topics.remove(&id);
        if self.by_topic.get_mut(&demand.destination).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_topic.remove(&demand.destination);
        }
        if demand.destination.is_topic() && self.overlapping(&demand.destination).next().is_some() {
            self.ended.truncate(ENDED_MAX - 1);
            self.ended.push_front(demand);
        }
    }

    /// Returns the topic demands that may get some of the same messages as this name.
    pub fn overlapping<'a>(&'a self, name: &'a Destination) -> impl Iterator<Item = &'a Demand> {
        let all = name.is_wildcard().then(|| self.by_topic.values()).into_iter().flatten();
        let ids = all.chain(self.by_topic.get(name)).flatten().chain(&self.by_wildcard_topics);
        ids.map(|id| &self.all[id]).filter(|demand| demand.destination.overlaps(name))
    }

    /// Notes that a topic demand has come to a message, and returns whether another demand sends that.
    ///
    /// Each demand gets its messages in the order of their broker sequences, so the first to come to a message sends it.
    /// A durable demand goes first in any case: it keeps the message until the peer has it.
    pub fn pass(&mut self, id: DemandId, message: &Message) -> bool {
        let (Some(own), Some(topic)) = (self.all.get(&id), &message.destination) else { return false };
        let sequence = message.broker_sequence();
        let sends_it = |other: &Demand, is_open: bool| match (own.is_durable(), other.is_durable()) {
            (true, false) => false,
            (false, true) if is_open && sequence >= other.since => true,
            _ => other.has_passed(message),
        };
        let named = self.by_topic.get(topic).into_iter().flatten().chain(&self.by_wildcard_topics);
        let open = named.filter(|other| **other != id).map(|other| (&self.all[other], true));
        let mut others = open.chain(self.ended.iter().map(|other| (other, false)));
        // A message that comes again has been refused, and others may have left it to this demand.
        let is_anothers = !own.has_passed(message)
            && others.any(|(other, is_open)| sends_it(other, is_open) && other.covers(topic, message));
        if let Some(own) = self.all.get_mut(&id) {
            let passed = &mut own.passed[usize::from(message.clamped_priority())];
            let start = if passed.is_empty() { sequence } else { passed.start };
            *passed = start..passed.end.max(sequence.saturating_add(1));
        }
        is_anothers
    }
}

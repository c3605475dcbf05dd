//! The commands of one client that wait for room, and those that must not overtake them.
//!
//! Commands that depend on each other, through their producer or their transaction, form one queue. Only the first
//! command of a queue is ever tried, so the cost of a try does not depend on how many wait.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::broker::publish::Admitted;
use crate::command::{Cacheable, Command, ConnectionId, IdMap, Message, Millis, ProducerId, TransactionId};

/// One connection may park this much, and one command more.
const ALLOWANCE: usize = 8 << 20;

pub enum Pending {
    /// A send that has been admitted, and lacks only room.
    Send(Admitted),
    /// A commit that lacks room, or any command that must not overtake an earlier one.
    Command(Command),
}

impl Pending {
    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Send(send) => Some(send.message()),
            Self::Command(Command::Message(message)) => Some(message),
            Self::Command(_) => None,
        }
    }

    pub fn transaction(&self) -> Option<&TransactionId> {
        match self {
            Self::Command(Command::TransactionInfo(info)) => info.transaction_id.as_ref(),
            _ => self.message()?.transaction_id.as_ref(),
        }
    }

    fn bytes(&self) -> usize {
        size_of::<(Self, Millis)>() + self.message().map_or(0, Message::footprint)
    }
}

#[derive(Default)]
struct Queue {
    /// Each command has the time at which it was parked.
    commands: VecDeque<(Pending, Millis)>,
    producers: Vec<Option<ProducerId>>,
    transactions: Vec<TransactionId>,
    /// When the first command fails if it has not got room.
    deadline: Option<Millis>,
}

#[derive(Default)]
pub struct Parked {
    queues: BTreeMap<u64, Queue>,
    by_producer: IdMap<Option<ProducerId>, u64>,
    by_transaction: HashMap<TransactionId, u64>,
    last_queue: u64,
    bytes: usize,
    is_exhausted: bool,
    /// Whether the connection has consumers, whose acks may be what frees the room.
    consumes: bool,
}

impl Parked {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn len(&self) -> usize {
        self.queues.values().map(|queue| queue.commands.len()).sum()
    }

    #[cfg(feature = "admin")]
    pub fn len_of(&self, queue: u64) -> usize {
        self.queues.get(&queue).map_or(0, |queue| queue.commands.len())
    }

    /// Returns the first command of a queue, and when it was parked.
    #[cfg(feature = "admin")]
    pub fn first(&self, queue: u64) -> Option<&(Pending, Millis)> {
        self.queues.get(&queue)?.commands.front()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns each queue with its deadline.
    pub fn queues(&self) -> impl Iterator<Item = (u64, Option<Millis>)> {
        self.queues.iter().map(|(id, queue)| (*id, queue.deadline))
    }

    pub fn deadline_mut(&mut self, queue: u64) -> Option<&mut Option<Millis>> {
        self.queues.get_mut(&queue).map(|queue| &mut queue.deadline)
    }

    pub fn queue_of(&self, transaction: &TransactionId) -> Option<u64> {
        self.by_transaction.get(transaction).copied()
    }

    pub fn queue_of_producer(&self, producer: &ProducerId) -> Option<u64> {
        self.by_producer.get(&Some(producer.clone())).copied()
    }

    /// Makes the queue of a transaction hold up a producer, unless another queue does.
    pub fn keep_behind(&mut self, transaction: &TransactionId, producer: &ProducerId) {
        if let Some(id) = self.queue_of(transaction).filter(|_| self.queue_of_producer(producer).is_none()) {
            self.by_producer.insert(Some(producer.clone()), id);
            self.queues.entry(id).or_default().producers.push(Some(producer.clone()));
        }
    }

    /// Whether a new command must queue behind the parked ones.
    pub fn holds_up(&self, command: &Command) -> bool {
        match command {
            Command::Message(message) => self.holds_up_send(message),
            Command::TransactionInfo(info) => {
                info.transaction_id.as_ref().and_then(|id| self.queue_of(id)).is_some()
            }
            command => waits_for_all(command),
        }
    }

    pub fn holds_up_send(&self, message: &Message) -> bool {
        self.by_producer.contains_key(&message.producer_id)
            || message.transaction_id.as_ref().and_then(|id| self.queue_of(id)).is_some()
    }

    /// A connection that only produces is left unread once it has used up its allowance.
    #[inline]
    pub(super) fn stops_input(&self) -> bool {
        self.is_exhausted && !self.consumes
    }

    /// A connection that also consumes must be read for its acks, so its further sends are refused instead.
    pub fn refuses_sends(&self) -> bool {
        self.is_exhausted && self.consumes
    }

    /// Commands other than sends are small, and are refused only at twice the allowance.
    pub fn refuses_everything(&self) -> bool {
        self.refuses_sends() && self.bytes > 2 * ALLOWANCE
    }

    /// `is_broker_full` says whether all connections together have parked as much as they may. A connection that
    /// carries the sends of many may have a larger `allowance` than usual.
    pub fn reassess(&mut self, is_broker_full: bool, consumes: bool, allowance: usize) {
        (self.is_exhausted, self.consumes) =
            (self.bytes >= ALLOWANCE.max(allowance) || is_broker_full, consumes);
    }

    /// Adds a command behind all that it depends on, and returns its queue. A command that depends on several queues
    /// joins them into one.
    pub fn push(&mut self, pending: Pending, now: Millis) -> u64 {
        let producer = pending.message().map(|message| &message.producer_id);
        let mut ids: Vec<u64> = match &pending {
            Pending::Command(command) if waits_for_all(command) => self.queues.keys().copied().collect(),
            _ => (producer.and_then(|id| self.by_producer.get(id).copied()).into_iter())
                .chain(pending.transaction().and_then(|id| self.queue_of(id)))
                .collect(),
        };
        // The longest queue stays where it is, so that joining is cheap.
        ids.sort_unstable_by_key(|id| (self.queues[id].commands.len(), *id));
        ids.dedup();
        let id = ids.pop().unwrap_or_else(|| {
            self.last_queue += 1;
            self.last_queue
        });
        let mut queue = self.queues.remove(&id).unwrap_or_default();
        let others: Vec<Queue> = ids.iter().filter_map(|other| self.queues.remove(other)).collect();
        let producers = others.iter().flat_map(|other| &other.producers).chain(producer);
        for producer in
            producers.filter(|producer| self.by_producer.insert((*producer).clone(), id) != Some(id))
        {
            queue.producers.push(producer.clone());
        }
        let transactions = others.iter().flat_map(|other| &other.transactions).chain(pending.transaction());
        for transaction in transactions.filter(|it| self.by_transaction.insert((*it).clone(), id) != Some(id))
        {
            queue.transactions.push(transaction.clone());
        }
        self.bytes += pending.bytes();
        queue.commands.extend(others.into_iter().flat_map(|other| other.commands).chain([(pending, now)]));
        self.queues.insert(id, queue);
        id
    }

    /// Takes the first command of a queue. The queue holds up later commands until it is [ended](Self::end).
    pub fn pop(&mut self, queue: u64) -> Option<(Pending, Millis)> {
        self.queues
            .get_mut(&queue)?
            .commands
            .pop_front()
            .inspect(|(pending, _)| self.bytes -= pending.bytes())
    }

    /// Undoes [`Self::pop`].
    pub fn put_back(&mut self, queue: u64, pending: Pending, since: Millis) {
        self.bytes += pending.bytes();
        self.queues.entry(queue).or_default().commands.push_front((pending, since));
    }

    /// Removes a queue that has no commands left.
    pub fn end(&mut self, queue: u64) {
        let Some(queue) = self.queues.remove(&queue) else { return };
        queue.producers.iter().for_each(|producer| _ = self.by_producer.remove(producer));
        queue.transactions.iter().for_each(|transaction| _ = self.by_transaction.remove(transaction));
    }
}

/// Whether a command must wait for every parked one.
fn waits_for_all(command: &Command) -> bool {
    match command {
        Command::RemoveInfo(info) => info.object_id.as_ref().and_then(ConnectionId::from_object).is_some(),
        Command::FlushCommand(_) | Command::ShutdownInfo(_) => true,
        _ => false,
    }
}

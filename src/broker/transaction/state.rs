//! The open transactions, and what each has sent and acknowledged.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use super::sends::Sends;
use crate::broker::backlog::InFlight;

use crate::broker::memory::{Charge, Memory};
use crate::broker::peer::PeerId;

use crate::broker::table::{ConsumerKey, DestinationKey, OfTransaction, Table, TransactionKey};
use crate::command::{Cacheable, Failure, FailureKind, ProducerId, TransactionId};

const UNCHARGED_ACKS: usize = 64;

/// Why a step of a transaction fails. The values are XA's error codes.
#[derive(Clone, Copy)]
pub enum Refusal {
    NotXa = 0,
    RolledBack = 100,
    UnknownId = -4,
    BadId = -5,
    OutOfOrder = -6,
}

impl Refusal {
    pub fn of(self, id: &TransactionId, reason: impl std::fmt::Display) -> Failure {
        match (id, self) {
            (TransactionId::Xa(_), _) => FailureKind::Xa
                .because(format_args!("Transaction '{id}' {reason}. xaErrorCode:{}", self as i32)),
            (_, Self::RolledBack) => {
                FailureKind::RolledBack.because(format_args!("Transaction '{id}' {reason}."))
            }
            _ => FailureKind::General.because(format_args!("Transaction '{id}' {reason}.")),
        }
    }
}

pub enum Phase {
    Active,
    /// A command of the transaction has failed, and its client has not seen that.
    RollbackOnly(Failure),
    Prepared,
    /// The transaction has committed, and its staged sends are being routed. The committer waits for the last one.
    Delivering(Option<PeerId>),
}

/// The messages that one consumer has acknowledged in a transaction. A non-durable subscriber has only a count.
pub struct Enlisted {
    /// The consumer is `None` after a restart.
    pub consumer: Option<ConsumerKey>,
    pub count: u64,
    pub entries: Vec<InFlight>,
}

pub struct Transaction {
    pub(super) id: TransactionId,
    pub(super) phase: Phase,
    /// The client that began the transaction, and then those that joined it. If the first one disconnects before the
    /// transaction is prepared, it is rolled back.
    pub(super) peers: Vec<PeerId>,
    pub(super) sends: Sends,
    pub(super) acks: Vec<Enlisted>,
    /// The memory of the acks, once their consumers may be gone. Until then, the consumers' shares cover them.
    charge: Option<Charge>,
}

impl Transaction {
    pub(super) fn new(id: TransactionId, phase: Phase, sends: Sends) -> Self {
        Self { id, phase, peers: Vec::new(), sends, acks: Vec::new(), charge: None }
    }

    pub fn is_rollback_only(&self) -> bool {
        matches!(self.phase, Phase::RollbackOnly(_))
    }

    pub(super) fn id_len(&self) -> u64 {
        self.id.to_object().text_len() as u64
    }

    pub(super) fn ack_count(&self) -> u64 {
        self.acks.iter().map(|acks| acks.entries.len() as u64).sum()
    }

    /// Charges the acks to the memory limit, and returns whether they are too many to count as part of the transaction.
    pub(super) fn charge_acks(&mut self, memory: &Memory) -> bool {
        let count = (self.ack_count() as usize).saturating_sub(UNCHARGED_ACKS);
        self.charge = Some(memory.charge(count * size_of::<InFlight>()));
        count > 0
    }

    /// Adds a consumer's ack of `count` messages.
    pub fn enlist(&mut self, consumer: ConsumerKey, count: u64, entries: impl IntoIterator<Item = InFlight>) {
        let entries = entries.into_iter();
        match self.acks.iter_mut().rfind(|acks| acks.consumer == Some(consumer)) {
            Some(acks) => {
                acks.count = acks.count.saturating_add(count);
                acks.entries.extend(entries);
            }
            None => self.acks.push(Enlisted { consumer: Some(consumer), count, entries: entries.collect() }),
        }
    }
}

#[derive(Default)]
pub struct Transactions {
    pub(super) open: Table<OfTransaction, Transaction>,
    pub(super) by_id: HashMap<TransactionId, TransactionKey>,
    /// The commands of one transaction come in runs, so this spares hashing the id for each.
    last_used: Option<TransactionKey>,
    pub(super) prepared: usize,
    /// The committed transactions whose staged sends are still being routed.
    pub(super) delivering: Vec<TransactionKey>,
}

impl Transactions {
    #[cfg(all(test, feature = "cli"))]
    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// Adds up the room that the transactions have been promised, without asking the ledger.
    #[cfg(test)]
    pub fn promised_room(&self) -> u64 {
        self.open.iter().map(|(_, it)| it.sends.reserved).sum()
    }

    pub(super) fn insert(&mut self, transaction: Transaction) -> TransactionKey {
        let id = transaction.id.clone();
        let key = self.open.insert(transaction);
        self.by_id.insert(id, key);
        key
    }

    pub(super) fn remove(&mut self, key: TransactionKey) -> Option<Transaction> {
        let transaction = self.open.remove(key)?;
        self.by_id.remove(&transaction.id);
        Some(transaction)
    }

    /// Finds a transaction that has not committed. A local transaction is known only to its own connection.
    #[inline]
    pub(super) fn find(&mut self, peer: PeerId, id: &TransactionId) -> Result<TransactionKey, Failure> {
        let recent = self.last_used.filter(|key| self.open.get(*key).is_some_and(|known| known.id == *id));
        self.last_used = recent.or_else(|| self.by_id.get(id).copied());
        let is_visible = |key: &TransactionKey| {
            let Transaction { phase, peers, .. } = &self.open[*key];
            (id.is_xa() || peers.contains(&peer)) && !matches!(phase, Phase::Delivering(_))
        };
        self.last_used.filter(is_visible).ok_or_else(|| Refusal::UnknownId.of(id, "has not been started"))
    }

    /// Finds a transaction that may still take sends and acks.
    #[inline]
    pub fn active(&mut self, peer: PeerId, id: &TransactionId) -> Result<TransactionKey, Failure> {
        let key = self.find(peer, id)?;
        match self.open[key].phase {
            Phase::Prepared => Err(Refusal::OutOfOrder.of(id, "is prepared already")),
            _ => Ok(key),
        }
    }

    #[inline(always)]
    pub fn is_delivering(&self) -> bool {
        !self.delivering.is_empty()
    }

    /// Finds a committed transaction whose sends a producer's next one must not overtake.
    #[inline]
    pub fn delivering_for(
        &self,
        producer: &Option<ProducerId>,
        logs: impl Iterator<Item = DestinationKey> + Clone,
    ) -> Option<TransactionKey> {
        let stage = |key: &TransactionKey| self.open[*key].sends.stage.as_ref();
        self.delivering
            .iter()
            .copied()
            .find(|key| stage(key).is_some_and(|it| it.holds_up(producer, logs.clone())))
    }

    /// Whether one transaction that is being routed committed before another.
    pub fn precedes(&self, one: TransactionKey, other: TransactionKey) -> bool {
        self.delivering.iter().take_while(|key| **key != other).any(|key| *key == one)
    }

    /// Counts the committed transactions of a producer that are still being routed.
    pub fn delivering_count(&self, producer: &Option<ProducerId>) -> usize {
        let stages = self.delivering.iter().filter_map(|key| self.open[*key].sends.stage.as_ref());
        stages.filter(|stage| stage.producers.contains_key(producer)).count()
    }

    /// Counts the sends that a transaction has staged and not routed yet.
    #[cfg(feature = "admin")]
    pub fn staged_count(&self, key: TransactionKey) -> u64 {
        self.open.get(key).and_then(|it| it.sends.stage.as_ref()).map_or(0, |stage| stage.seqs.len())
    }
}

impl Index<TransactionKey> for Transactions {
    type Output = Transaction;

    #[inline]
    #[track_caller]
    fn index(&self, key: TransactionKey) -> &Transaction {
        &self.open[key]
    }
}

impl IndexMut<TransactionKey> for Transactions {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: TransactionKey) -> &mut Transaction {
        &mut self.open[key]
    }
}

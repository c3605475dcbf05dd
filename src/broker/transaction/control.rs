//! Transactions, local and XA. All that one does takes effect within one commit of the store.

use std::collections::{BTreeMap, HashMap};

use crate::broker::backlog::consumer::InFlight;
use crate::broker::client::state::Client;
use crate::broker::commands::Reply;
use crate::broker::memory::Memory;
use crate::broker::publish::flow::{Claim, Shortage};
use crate::broker::table::{ConsumerKey, OfTransaction, Table, TransactionKey};
use crate::broker::transaction::staging::Sends;
use crate::broker::{Broker, PeerId, check_limit, required};
use crate::command::{
    Cacheable, Failure, FailureKind, Header, Message, MessageId, TransactionId, TransactionInfo,
};
use crate::store::{Id, SeqSet, TransactionState};

const XA_OK: i32 = 0;
const XA_READ_ONLY: i32 = 3;
const XA_ROLLED_BACK: i32 = 100;
const XA_UNKNOWN_ID: i32 = -4;
const XA_BAD_ID: i32 = -5;
const XA_OUT_OF_ORDER: i32 = -6;
/// XA allows 128 bytes.
const ID_LEN_MAX: usize = 8192;
/// The most that one answer to a recovery can list.
const IN_DOUBT_LISTED_MAX: usize = i16::MAX as usize;

pub enum Phase {
    Active,
    /// One of its commands has failed unseen, so it can only be rolled back.
    RollbackOnly(String),
    Prepared,
    /// Committed, with staged sends still on their way. Its committer is answered when they have arrived.
    Delivering(Option<(PeerId, Header)>),
}

/// What one consumer has acknowledged. A subscriber has only a count.
pub struct Enlisted {
    /// `None` after a restart.
    pub consumer: Option<ConsumerKey>,
    pub count: u64,
    pub entries: Vec<InFlight>,
}

pub struct Transaction {
    pub id: TransactionId,
    pub phase: Phase,
    /// The one that has begun it, and those that have joined it. It is rolled back if the first goes before it is prepared.
    peers: Vec<PeerId>,
    pub sends: Sends,
    pub acks: Vec<Enlisted>,
    /// Roughly the footprint of the messages in `acks`.
    acknowledged_weight: usize,
}

impl Transaction {
    pub fn new(id: TransactionId, phase: Phase) -> Self {
        Self {
            id,
            phase,
            peers: Vec::new(),
            sends: Sends::default(),
            acks: Vec::new(),
            acknowledged_weight: 0,
        }
    }

    pub fn is_rollback_only(&self) -> bool {
        matches!(self.phase, Phase::RollbackOnly(_))
    }

    /// What one more send asks of the store.
    #[inline]
    pub fn claim(&self, message: &Message, memory: &Memory) -> Claim {
        let weight = self.sends.held_bytes() + message.footprint();
        let stored = Claim::Stored { beside: self.sends.unstored_bytes() };
        if !self.sends.would_hold(weight, memory) {
            stored
        } else if weight <= self.acknowledged_weight {
            Claim::Replacement
        } else if message.persistent {
            stored
        } else {
            Claim::AsTargetsNeed
        }
    }

    pub fn enlist(&mut self, consumer: ConsumerKey, count: u64, entries: impl IntoIterator<Item = InFlight>) {
        let weigh = |entry: &InFlight| {
            self.acknowledged_weight += entry.slot.size as usize + 2 * size_of::<Message>()
        };
        let entries = entries.into_iter().inspect(weigh);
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
    pub open: Table<OfTransaction, Transaction>,
    by_id: HashMap<TransactionId, TransactionKey>,
    /// Commands of one transaction come in runs, and this spares hashing its id for each.
    last_used: Option<TransactionKey>,
    pub prepared: usize,
}

impl Transactions {
    pub fn insert(&mut self, transaction: Transaction) -> TransactionKey {
        let id = transaction.id.clone();
        let key = self.open.insert(transaction);
        self.by_id.insert(id, key);
        key
    }

    pub fn remove(&mut self, key: TransactionKey) -> Option<Transaction> {
        let transaction = self.open.remove(key)?;
        self.by_id.remove(&transaction.id);
        Some(transaction)
    }

    /// A local transaction is known only to its own connection.
    #[inline]
    fn find(&mut self, id: &TransactionId, client: &Client) -> Option<TransactionKey> {
        let recent = self.last_used.filter(|key| self.open.get(*key).is_some_and(|known| known.id == *id));
        let key = recent.or_else(|| self.by_id.get(id).copied())?;
        self.last_used = Some(key);
        (id.is_xa() || self.open[key].peers.contains(&client.peer)).then_some(key)
    }

    pub fn set_rollback_only(&mut self, id: &TransactionId, client: &Client, failure: &Failure) {
        if let Some(key) = self.find(id, client)
            && let phase @ Phase::Active = &mut self.open[key].phase
        {
            *phase = Phase::RollbackOnly(failure.to_string());
        }
    }
}

fn failure(id: &TransactionId, xa_code: i32, reason: impl std::fmt::Display) -> Failure {
    match id {
        TransactionId::Xa(_) => {
            FailureKind::Xa.because(format_args!("Transaction '{id}' {reason}. xaErrorCode:{xa_code}"))
        }
        _ if xa_code == XA_ROLLED_BACK => {
            FailureKind::RolledBack.because(format_args!("Transaction '{id}' {reason}."))
        }
        _ => FailureKind::General.because(format_args!("Transaction '{id}' {reason}.")),
    }
}

impl Broker {
    #[inline]
    fn find_transaction(&mut self, peer: PeerId, id: &TransactionId) -> Result<TransactionKey, Failure> {
        let key = self.transactions.find(id, &self.clients[peer]);
        let key = key.filter(|key| !matches!(self.transactions.open[*key].phase, Phase::Delivering(_)));
        key.ok_or_else(|| failure(id, XA_UNKNOWN_ID, "has not been started"))
    }

    /// A fail-over client sends a whole branch again, also one that it had prepared.
    #[inline]
    pub(in crate::broker) fn is_replay_of_prepared(&mut self, peer: PeerId, id: &TransactionId) -> bool {
        self.clients[peer].info.as_ref().is_some_and(|info| info.failover_reconnect)
            && self
                .find_transaction(peer, id)
                .is_ok_and(|key| matches!(self.transactions.open[key].phase, Phase::Prepared))
    }

    /// One that may still take sends and acks.
    #[inline]
    pub(in crate::broker) fn active_transaction(
        &mut self,
        peer: PeerId,
        id: &TransactionId,
    ) -> Result<TransactionKey, Failure> {
        let key = self.find_transaction(peer, id)?;
        match self.transactions.open[key].phase {
            Phase::Prepared => Err(failure(id, XA_OUT_OF_ORDER, "is prepared already")),
            _ => Ok(key),
        }
    }

    pub(in crate::broker) fn control_transaction(
        &mut self,
        peer: PeerId,
        info: &TransactionInfo,
    ) -> Result<Reply, Failure> {
        if info.step == TransactionInfo::RECOVER
            || info.transaction_id.as_ref().is_some_and(TransactionId::is_xa)
        {
            // The answer may rest on what another connection has just done.
            self.note_change(peer);
        }
        if info.step == TransactionInfo::RECOVER {
            let prepared =
                self.transactions.open.iter().filter(|(_, it)| matches!(it.phase, Phase::Prepared));
            return Ok(Reply::InDoubt(
                prepared.map(|(_, it)| it.id.clone()).take(IN_DOUBT_LISTED_MAX).collect(),
            ));
        }
        let id = required(&info.transaction_id, "transaction id")?;
        match info.step {
            TransactionInfo::BEGIN => self.begin(peer, id).map(|()| Reply::Done),
            TransactionInfo::END => Ok(Reply::Done),
            TransactionInfo::ROLLBACK | TransactionInfo::FORGET => {
                let key = self.find_transaction(peer, id)?;
                self.roll_back(key);
                Ok(Reply::Done)
            }
            TransactionInfo::PREPARE
            | TransactionInfo::COMMIT_ONE_PHASE
            | TransactionInfo::COMMIT_TWO_PHASE => self.conclude(peer, id, info),
            step => Err(FailureKind::General.because(format_args!("Invalid transaction step {step}"))),
        }
    }

    fn begin(&mut self, peer: PeerId, id: &TransactionId) -> Result<(), Failure> {
        let client = &self.clients[peer];
        if id.to_object().text_len() > ID_LEN_MAX {
            return Err(failure(id, XA_BAD_ID, "has too long an id"));
        }
        if let TransactionId::Local(local) = id {
            client.check_owns(required(&local.connection_id, "connection id")?.name())?;
        }
        let known = self.transactions.by_id.get(id).map(|key| (*key, &self.transactions.open[*key]));
        match known {
            Some((_, known)) if known.peers.contains(&peer) => return Ok(()),
            Some((_, Transaction { phase: Phase::Prepared | Phase::Delivering(_), .. })) => return Ok(()),
            _ => {}
        }
        let limit = self.settings.limits.transactions_per_connection;
        check_limit(client.transactions.len(), limit, "transactions_per_connection")?;
        let key = known.map(|(key, _)| key);
        let key =
            key.unwrap_or_else(|| self.transactions.insert(Transaction::new(id.clone(), Phase::Active)));
        self.transactions.open[key].peers.push(peer);
        self.clients[peer].transactions.push(key);
        Ok(())
    }

    /// Prepares or commits.
    fn conclude(
        &mut self,
        peer: PeerId,
        id: &TransactionId,
        info: &TransactionInfo,
    ) -> Result<Reply, Failure> {
        let key = self.find_transaction(peer, id)?;
        let transaction = &self.transactions.open[key];
        match (&transaction.phase, info.step) {
            (Phase::RollbackOnly(cause), _) => {
                let failure =
                    failure(id, XA_ROLLED_BACK, format_args!("is rolled back, because of: {cause}"));
                self.roll_back(key);
                return Err(failure);
            }
            (Phase::Prepared, TransactionInfo::PREPARE) => return Ok(Reply::Vote(XA_OK)),
            (Phase::Active, TransactionInfo::PREPARE) if !id.is_xa() => {
                return Err(failure(id, 0, "is local"));
            }
            (Phase::Active, TransactionInfo::COMMIT_TWO_PHASE) if id.is_xa() => {
                return Err(failure(id, XA_OUT_OF_ORDER, "has not been prepared"));
            }
            _ => {}
        }
        // One that acknowledges something may be what makes room, and draws on the store's reserve.
        if let Some(destination) =
            transaction.sends.first_persistent_held().filter(|_| transaction.acks.is_empty())
            && !self.store.has_room(transaction.sends.unstored_bytes())
        {
            let shortage = Shortage {
                place: None,
                policy: self.settings.policies.resolve(destination),
                cause: Shortage::STORE,
            };
            let parked = self.hold_back(peer, info.clone().into(), shortage);
            return parked.map(|()| Reply::Later).inspect_err(|_| self.roll_back(key));
        }
        match info.step {
            TransactionInfo::PREPARE => self.prepare(key),
            _ => Ok(self.commit_transaction(key, peer, info.header)),
        }
    }

    fn prepare(&mut self, key: TransactionKey) -> Result<Reply, Failure> {
        let transaction = &self.transactions.open[key];
        if transaction.sends.is_empty() && transaction.acks.is_empty() {
            self.roll_back(key);
            return Ok(Reply::Vote(XA_READ_ONLY));
        }
        check_limit(
            self.transactions.prepared,
            self.settings.limits.prepared_transactions,
            "prepared_transactions",
        )?;
        let mut acks = BTreeMap::<Id, SeqSet>::new();
        for entry in transaction.acks.iter().flat_map(|acks| &acks.entries) {
            if let Some(backlog) = self.backlogs.get(entry.backlog) {
                acks.entry(backlog.reader).or_default().insert(entry.slot.seq);
            }
        }
        self.stage(key, TransactionState::Prepared { acks: acks.into_iter().collect() });
        self.leave_phase(key, Phase::Prepared);
        self.transactions.prepared += 1;
        Ok(Reply::Vote(XA_OK))
    }

    /// From here on, it does not depend on its connections any more.
    fn leave_phase(&mut self, key: TransactionKey, next: Phase) {
        let transaction = &mut self.transactions.open[key];
        if matches!(std::mem::replace(&mut transaction.phase, next), Phase::Prepared) {
            self.transactions.prepared -= 1;
        }
        for peer in transaction.peers.drain(..) {
            self.clients[peer].transactions.retain(|open| *open != key);
        }
    }

    fn commit_transaction(&mut self, key: TransactionKey, peer: PeerId, header: Header) -> Reply {
        self.leave_phase(key, Phase::Delivering(None));
        for Enlisted { consumer, count, entries } in std::mem::take(&mut self.transactions.open[key].acks) {
            if let Some((key, consumer)) = consumer.and_then(|key| Some((key, self.consumers.get_mut(key)?)))
            {
                consumer.count_settled(count, self.now);
                self.wake(key);
            }
            self.consume(entries.into_iter());
        }
        if self.deliver_sends(key, peer) {
            return Reply::Done;
        }
        self.transactions.open[key].phase = Phase::Delivering(Some((peer, header)));
        self.clients[peer].is_waiting = true;
        Reply::Later
    }

    fn roll_back(&mut self, key: TransactionKey) {
        self.leave_phase(key, Phase::Active);
        let Some(Transaction { sends, acks, .. }) = self.transactions.remove(key) else { return };
        self.discard_sends(sends);
        for Enlisted { consumer, count, entries } in acks {
            match consumer.and_then(|key| self.consumers.get_mut(key)) {
                // The client redelivers these from its own buffer.
                Some(consumer) => {
                    consumer.narrow(count);
                    consumer.dispatched.extend(entries);
                    consumer.dispatched.make_contiguous().sort_by_key(|entry| entry.number);
                }
                None => entries.into_iter().for_each(|entry| self.take_back(entry, 1)),
            }
        }
    }

    /// Those that it has only joined go on without it.
    pub(in crate::broker) fn roll_back_all_of(&mut self, peer: PeerId) {
        while let Some(key) = self.clients[peer].transactions.pop() {
            match &mut self.transactions.open[key].peers {
                peers if peers.first() == Some(&peer) => self.roll_back(key),
                peers => peers.retain(|other| *other != peer),
            }
        }
    }

    /// Takes a message back out of the open transaction that has acknowledged it.
    pub(in crate::broker) fn withdraw_enlisted(
        &mut self,
        peer: PeerId,
        consumer: ConsumerKey,
        id: &MessageId,
    ) -> Option<InFlight> {
        self.clients[peer].transactions.iter().find_map(|key| {
            let acks =
                self.transactions.open[*key].acks.iter_mut().rfind(|it| it.consumer == Some(consumer))?;
            let at = acks.entries.iter().rposition(|entry| entry.key.identifies(id))?;
            acks.count = acks.count.saturating_sub(1);
            Some(acks.entries.remove(at))
        })
    }
}

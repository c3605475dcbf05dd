//! Begins, prepares, commits, rolls back and recovers transactions.

use std::collections::{BTreeMap, HashMap};

use super::sends::{Routing, Sends, Stage};
use super::state::{Enlisted, Phase, Refusal, Transaction};
use crate::broker::Broker;
use crate::broker::backlog::InFlight;
use crate::broker::budget::LOOK;
use crate::broker::checks::{check_limit, required};
use crate::broker::client::{Pending, Reply, Wait};
use crate::broker::peer::PeerId;
use crate::broker::space::Resource;
use crate::broker::table::{BacklogKey, ConsumerKey, TransactionKey};
use crate::broker::tasks::Task;
use crate::command::{
    Cacheable, Failure, FailureKind, Header, Message, MessageId, TransactionId, TransactionInfo,
};
use crate::store::{Id, SeqSet, StoreError, TransactionState};

const XA_OK: i32 = 0;
const XA_READ_ONLY: i32 = 3;
/// A client that fails over has sent its open branches again within this time.
const RESTORE_TIME: crate::command::Millis = 2000;
/// XA itself allows only 128 bytes.
const ID_LEN_MAX: usize = 8192;
/// The answer to a recovery can list no more branches than this.
const IN_DOUBT_LISTED_MAX: usize = i16::MAX as usize;

impl Broker {
    /// Whether a send repeats one of a prepared branch. A client that fails over sends its whole branch again.
    #[inline]
    pub(in crate::broker) fn is_replay_of_prepared(&mut self, peer: PeerId, id: &TransactionId) -> bool {
        self.clients[peer].info().is_some_and(|info| info.failover_reconnect)
            && (self.transactions.find(peer, id))
                .is_ok_and(|key| matches!(self.transactions[key].phase, Phase::Prepared))
    }

    /// Whether a branch that ends now may be a consumer's, and sent again after a fail-over. The stock client repeats a
    /// branch's sends, its end and its prepare, but not its acks. A commit would then have the same messages consumed twice.
    fn may_have_lost_acks(&mut self, peer: PeerId, id: &TransactionId) -> bool {
        let client = &self.clients[peer];
        let is_restoring = client.info().is_some_and(|info| info.failover_reconnect)
            && self.now < client.opened_at() + RESTORE_TIME;
        let Some(key) = self.transactions.find(peer, id).ok().filter(|_| is_restoring) else { return false };
        let Transaction { acks, sends, .. } = &self.transactions[key];
        let session = sends.held.first().and_then(|message| Some(message.producer_id.as_ref()?.session()));
        // A consumer of the connection itself, as in an application server, feeds any of its sessions.
        let may_feed = |own: i64| own < 0 || session.is_none_or(|session| session == own);
        let mut consumers = client.consumers().map(|key| &self.consumers[key]);
        acks.is_empty() && consumers.any(|it| !it.is_advisory() && may_feed(it.id().session()))
    }

    pub(in crate::broker) fn control_transaction(
        &mut self,
        peer: PeerId,
        info: &TransactionInfo,
    ) -> Result<Reply, Failure> {
        if info.step == TransactionInfo::RECOVER
            || info.transaction_id.as_ref().is_some_and(TransactionId::is_xa)
        {
            // The answer may depend on what another connection has just done, so it waits for that to be durable.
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
            TransactionInfo::END => {
                if self.may_have_lost_acks(peer, id) {
                    let cause = FailureKind::RolledBack
                        .because("its acknowledgements may have been lost in a fail-over");
                    self.set_rollback_only(id, peer, &cause);
                }
                Ok(Reply::Done)
            }
            TransactionInfo::ROLLBACK | TransactionInfo::FORGET => {
                let key = self.transactions.find(peer, id)?;
                self.roll_back(key);
                Ok(Reply::Done)
            }
            TransactionInfo::PREPARE
            | TransactionInfo::COMMIT_ONE_PHASE
            | TransactionInfo::COMMIT_TWO_PHASE => self.prepare_or_commit(peer, id, info),
            step => Err(FailureKind::General.because(format_args!("Invalid transaction step {step}"))),
        }
    }

    fn begin(&mut self, peer: PeerId, id: &TransactionId) -> Result<(), Failure> {
        let client = &mut self.clients[peer];
        if id.to_object().text_len() > ID_LEN_MAX {
            return Err(Refusal::BadId.of(id, "has too long an id"));
        }
        if let (TransactionId::Local(local), false) = (id, client.is_host) {
            client.check_owns(required(&local.connection_id, "connection id")?.name())?;
        }
        let known = self.transactions.by_id.get(id).copied();
        if let Some(known) = known.map(|key| &self.transactions[key])
            && (known.peers.contains(&peer) || matches!(known.phase, Phase::Prepared | Phase::Delivering(_)))
        {
            return Ok(());
        }
        let limit = self.settings.limits.transactions_per_connection;
        // The host's open transactions are all parked, which has a limit of its own.
        if !client.is_host {
            check_limit(client.transactions().len(), limit, "transactions_per_connection")?;
        }
        let new = || Transaction::new(id.clone(), Phase::Active, Sends::default());
        let key = known.unwrap_or_else(|| self.transactions.insert(new()));
        self.transactions[key].peers.push(peer);
        client.join_transaction(key);
        Ok(())
    }

    fn prepare_or_commit(
        &mut self,
        peer: PeerId,
        id: &TransactionId,
        info: &TransactionInfo,
    ) -> Result<Reply, Failure> {
        let key = self.transactions.find(peer, id)?;
        let transaction = &self.transactions[key];
        match (&transaction.phase, info.step) {
            (Phase::RollbackOnly(cause), _) => {
                let failure = match self.clients[peer].is_host {
                    true => cause.clone(),
                    false => Refusal::RolledBack.of(id, format_args!("is rolled back, because of: {cause}")),
                };
                self.roll_back(key);
                return Err(failure);
            }
            (Phase::Prepared, TransactionInfo::PREPARE) => return Ok(Reply::Vote(XA_OK)),
            (Phase::Active, TransactionInfo::PREPARE) if !id.is_xa() => {
                return Err(Refusal::NotXa.of(id, "is local"));
            }
            (Phase::Active, TransactionInfo::COMMIT_TWO_PHASE) if id.is_xa() => {
                return Err(Refusal::OutOfOrder.of(id, "has not been prepared"));
            }
            _ => {}
        }
        let is_prepare = info.step == TransactionInfo::PREPARE;
        // A prepared branch has its room already, and its commit must not fail.
        let room = match transaction.phase {
            Phase::Prepared => Ok(Routing::Staged),
            _ if transaction.sends.is_empty() && !is_prepare => Ok(Routing::AtOnce),
            _ => self.room_to_finish(key, is_prepare),
        };
        match room {
            Ok(_) if is_prepare => self.prepare(key),
            Ok(routing) => Ok(self.commit_transaction(key, peer, info.header, routing)),
            Err(shortage) => {
                let (command, policy) = (info.clone().into(), self.transactions[key].sends.policy.clone());
                let parked = self.hold_back(peer, Pending::Command(command), shortage, policy, Some(key));
                parked.map(|()| Reply::Later).inspect_err(|_| self.roll_back(key))
            }
        }
    }

    /// Dooms a transaction, and gives up the room of its sends at once, because others may be waiting for it.
    pub(in crate::broker) fn set_rollback_only(&mut self, id: &TransactionId, peer: PeerId, cause: &Failure) {
        let Ok(key) = self.transactions.find(peer, id) else { return };
        let transaction = &mut self.transactions[key];
        if matches!(transaction.phase, Phase::Active) {
            transaction.phase = Phase::RollbackOnly(cause.clone());
            let sends = std::mem::take(&mut transaction.sends);
            self.discard_sends(sends);
            self.wake_parked_in(peer, id);
        }
    }

    fn prepare(&mut self, key: TransactionKey) -> Result<Reply, Failure> {
        let transaction = &self.transactions[key];
        if transaction.sends.is_empty() && transaction.acks.is_empty() {
            self.roll_back(key);
            return Ok(Reply::Vote(XA_READ_ONLY));
        }
        let limit = self.settings.limits.prepared_transactions;
        check_limit(self.transactions.prepared, limit, "prepared_transactions")?;
        let mut acks = BTreeMap::<Id, SeqSet>::new();
        for entry in transaction.acks.iter().flat_map(|acks| &acks.entries) {
            if let Some(backlog) = self.backlogs.get(entry.backlog) {
                acks.entry(backlog.reader()).or_default().insert(entry.slot.seq);
            }
        }
        self.stage(key, TransactionState::Prepared { acks: acks.into_iter().collect() });
        self.detach(key, Phase::Prepared);
        self.mark_prepared(key, true);
        self.transactions[key].charge_acks(&self.memory);
        self.transactions.prepared += 1;
        Ok(Reply::Vote(XA_OK))
    }

    /// Hides the messages that a prepared transaction has acknowledged from browsers and counts, or shows them again.
    fn mark_prepared(&mut self, key: TransactionKey, is_prepared: bool) {
        for entry in self.transactions[key].acks.iter().flat_map(|acks| &acks.entries) {
            if let Some(backlog) = self.backlogs.get_mut(entry.backlog) {
                backlog.set_prepared(entry.slot.seq, is_prepared);
            }
        }
    }

    /// Moves a transaction to a phase in which it no longer depends on its connections.
    fn detach(&mut self, key: TransactionKey, next: Phase) {
        if matches!(std::mem::replace(&mut self.transactions[key].phase, next), Phase::Prepared) {
            self.transactions.prepared -= 1;
            self.mark_prepared(key, false);
        }
        self.transactions.open[key]
            .peers
            .drain(..)
            .for_each(|peer| self.clients[peer].leave_transaction(key));
    }

    fn commit_transaction(
        &mut self,
        key: TransactionKey,
        peer: PeerId,
        header: Header,
        routing: Routing,
    ) -> Reply {
        self.detach(key, Phase::Delivering(None));
        for Enlisted { consumer, count, entries } in std::mem::take(&mut self.transactions[key].acks) {
            if let Some((key, consumer)) = consumer.and_then(|key| Some((key, self.consumers.get_mut(key)?)))
            {
                consumer.count_settled(count, self.now);
                self.wake(key);
            }
            #[cfg(feature = "admin")]
            if self.is_tracing() {
                self.tracer.record_acks(entries.iter().copied(), self.now);
            }
            self.consume(entries.into_iter());
        }
        if self.deliver_sends(key, peer, routing) {
            return Reply::Done;
        }
        self.transactions[key].phase = Phase::Delivering(Some(peer));
        self.clients[peer].wait_for(Wait::Commit(header))
    }

    fn roll_back(&mut self, key: TransactionKey) {
        self.detach(key, Phase::Active);
        let Some(Transaction { sends, acks, .. }) = self.transactions.remove(key) else { return };
        self.discard_sends(sends);
        self.note_changed(Resource::Transaction(key));
        for Enlisted { consumer, count, entries } in acks {
            match consumer.and_then(|key| self.consumers.get_mut(key)) {
                Some(consumer) => consumer.roll_back(count, entries),
                None => self.return_enlisted(entries),
            }
        }
    }

    /// Rolls back the transactions that a client has begun. Those that it has only joined go on without it.
    pub(in crate::broker) fn roll_back_all_of(&mut self, peer: PeerId) {
        while let Some(&key) = self.clients[peer].transactions().last() {
            match &mut self.transactions[key].peers {
                peers if peers.first() == Some(&peer) => self.roll_back(key),
                peers => {
                    peers.retain(|other| *other != peer);
                    self.clients[peer].leave_transaction(key);
                }
            }
        }
    }

    /// Charges the acks that a closed consumer leaves in open transactions. A transaction whose acks do not fit in
    /// memory is doomed, and gives their messages back at once.
    pub(in crate::broker) fn charge_enlisted(&mut self, peer: PeerId, consumer: ConsumerKey) {
        for key in self.clients[peer].transactions().to_vec() {
            let transaction = &mut self.transactions[key];
            self.budget.charge(transaction.acks.len() * LOOK);
            if let Some(index) = transaction.acks.iter().rposition(|acks| acks.consumer == Some(consumer))
                && transaction.charge_acks(&self.memory)
                && self.memory.free() == 0
            {
                let (id, Enlisted { entries, .. }) = (transaction.id.clone(), transaction.acks.remove(index));
                transaction.charge_acks(&self.memory);
                let reason = "limits.memory has no room for the acknowledgements of its closed consumers";
                self.set_rollback_only(&id, peer, &FailureKind::ResourceAllocation.because(reason));
                self.return_enlisted(entries);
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
        self.clients[peer].transactions().iter().find_map(|key| {
            let acks = self.transactions[*key].acks.iter_mut().rfind(|it| it.consumer == Some(consumer))?;
            let index = acks.entries.iter().rposition(|entry| entry.key.identifies(id))?;
            acks.count = acks.count.saturating_sub(1);
            Some(acks.entries.remove(index))
        })
    }

    /// Restores a transaction whose staging `log` has the sends at `seqs`. `backlogs` maps the ids of readers.
    pub(in crate::broker) fn recover_transaction(
        &mut self,
        id: TransactionId,
        state: TransactionState,
        log: Id,
        seqs: SeqSet,
        backlogs: &HashMap<Id, BacklogKey>,
    ) -> Result<(), StoreError> {
        match state {
            TransactionState::Open => {
                self.discard_sends(Sends { stage: Some(Stage::new(log, seqs)), ..Sends::default() })
            }
            TransactionState::Prepared { acks } => {
                let sends = self.recover_sends(log, seqs);
                let mut transaction = Transaction::new(id, Phase::Prepared, sends);
                for (reader, seqs) in acks {
                    if let Some(&backlog) = backlogs.get(&reader) {
                        transaction.acks.push(self.recover_acks(backlog, &seqs)?);
                    }
                }
                transaction.charge_acks(&self.memory);
                let key = self.transactions.insert(transaction);
                self.mark_prepared(key, true);
                self.transactions.prepared += 1;
            }
            TransactionState::Committed => {
                log::info!("finishing the commit of {id}");
                let sends = self.recover_sends(log, seqs);
                let key = self.transactions.insert(Transaction::new(id, Phase::Delivering(None), sends));
                self.transactions.delivering.push(key);
                self.tasks.plan(self.now, Task::Deliver(key));
            }
        }
        Ok(())
    }

    /// Claims the messages that a prepared branch has acknowledged, so that no consumer gets them.
    fn recover_acks(&mut self, key: BacklogKey, seqs: &SeqSet) -> Result<Enlisted, StoreError> {
        let unknown = Message { broker_in_time: self.now, ..Message::default() };
        let slots = self.backlogs[key].claim_stored(seqs, &mut self.store)?;
        let entries = slots.into_iter().map(|slot| InFlight::new(key, slot, &unknown, 0, 0)).collect();
        Ok(Enlisted { consumer: None, count: 0, entries })
    }
}

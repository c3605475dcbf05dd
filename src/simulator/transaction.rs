//! A client's transactions, local and XA, and their recovery.

use std::sync::Arc;

use super::client::{Awaited, Client, Scene};
use super::consumer::{Held, ack};
use super::ledger::Ledger;
use super::names::{Queue, Route};
use super::units::{Outcome, UnitId};
use crate::command::{Command, MessageAck, ObjectId, TransactionId, TransactionInfo, XaTransactionId};

const XA_READ_ONLY: i32 = 3;

pub struct Transaction {
    id: TransactionId,
    unit: UnitId,
    acknowledged: Vec<Held>,
    /// The last step that was asked for, and whether its answer is still to come.
    step: u8,
    is_asking: bool,
    /// Whether the broker has reported the branch as prepared.
    is_prepared: bool,
}

impl Client {
    /// Whether the client waits for the answer to a prepare, a commit, a rollback or a recovery.
    pub fn is_concluding(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.is_asking)
    }

    pub fn transact(&mut self, scene: &mut Scene<'_>) {
        let Some(transaction) = &self.transaction else { return self.begin(scene) };
        let is_active = transaction.step == TransactionInfo::BEGIN;
        let (id, unit) = (transaction.id.clone(), transaction.unit);
        match scene.random.u8(..10) {
            0..4 if is_active => self.send(scene, Some((&id, unit))),
            4..7 if is_active && !self.held.is_empty() => _ = self.acknowledge_in_transaction(scene),
            7.. => self.conclude(scene),
            _ => {}
        }
    }

    /// Acts as a worker: one transaction acknowledges a message and sends another of the same size.
    pub fn replace_message(&mut self, scene: &mut Scene<'_>) {
        if self.transaction.is_some() || self.held.is_empty() {
            return self.conclude(scene);
        }
        self.begin(scene);
        let len = self.acknowledge_in_transaction(scene);
        let (id, unit) = self.transaction.as_ref().map(|it| (it.id.clone(), it.unit)).unwrap();
        self.send_to(Route::to_queues(&[Queue::Results]), len, scene, Some((&id, unit)));
        self.conclude(scene);
    }

    /// Acknowledges one held message, and returns the length that its sender chose for it.
    fn acknowledge_in_transaction(&mut self, scene: &mut Scene<'_>) -> usize {
        let transaction = self.transaction.as_mut().unwrap();
        let held = [self.held.remove(scene.random.usize(..self.held.len()))];
        let (copy, transaction_id) = (held[0].copy, Some(transaction.id.clone()));
        scene.ledger.acknowledge(copy, transaction.unit);
        self.outbox.push(MessageAck { transaction_id, ..ack(MessageAck::INDIVIDUAL, &held) }.into());
        transaction.acknowledged.extend(held);
        scene.ledger.sent[copy.number].message.content.as_ref().unwrap().len() - size_of_val(&copy.number)
    }

    fn begin(&mut self, scene: &mut Scene<'_>) {
        self.counter += 1;
        let id = match scene.random.bool() {
            true => TransactionId::local(&self.connection, self.counter.into()),
            false => TransactionId::Xa(Arc::new(XaTransactionId {
                format_id: self.index as i32,
                global_transaction_id: Some(self.counter.to_string().into()),
                branch_qualifier: Some("branch".into()),
            })),
        };
        let (unit, step) = (scene.ledger.units.begin(Outcome::Open), TransactionInfo::BEGIN);
        self.outbox
            .push(TransactionInfo { transaction_id: Some(id.clone()), step, ..Default::default() }.into());
        self.transaction = Some(Transaction {
            id,
            unit,
            acknowledged: Vec::new(),
            step,
            is_asking: false,
            is_prepared: false,
        });
    }

    /// Asks for the next step towards the transaction's end. The client never changes a decision.
    pub fn conclude(&mut self, scene: &mut Scene<'_>) {
        let Some(transaction) = self.transaction.as_mut().filter(|it| !it.is_asking) else { return };
        transaction.step = match (transaction.step, scene.random.u8(..6)) {
            (TransactionInfo::BEGIN | TransactionInfo::PREPARE, 0) => TransactionInfo::ROLLBACK,
            (TransactionInfo::BEGIN, 2..) if transaction.id.is_xa() => TransactionInfo::PREPARE,
            (TransactionInfo::BEGIN, _) => TransactionInfo::COMMIT_ONE_PHASE,
            (TransactionInfo::PREPARE, _) => TransactionInfo::COMMIT_TWO_PHASE,
            (decision, _) => decision,
        };
        if matches!(transaction.step, TransactionInfo::COMMIT_ONE_PHASE | TransactionInfo::COMMIT_TWO_PHASE) {
            scene.ledger.units.doubt(transaction.unit);
        }
        transaction.is_asking = true;
        let (transaction_id, step) = (Some(transaction.id.clone()), transaction.step);
        self.request(TransactionInfo { transaction_id, step, ..Default::default() }, Awaited::Transaction);
    }

    pub fn take_verdict(&mut self, response: &Command, ledger: &mut Ledger) {
        let mut transaction = self.transaction.take().unwrap();
        let (id, unit) = (&transaction.id, transaction.unit);
        match response {
            Command::IntegerResponse(vote) if vote.result != XA_READ_ONLY => {
                (transaction.is_asking, transaction.is_prepared) = (false, true);
                self.transaction = Some(transaction);
            }
            Command::Response(_) if transaction.step != TransactionInfo::ROLLBACK => {
                ledger.units.decide(unit, Outcome::Done, format_args!("the commit of {id} has a receipt"));
            }
            _ => {
                let may_fail = !transaction.is_prepared || matches!(response, Command::Response(_));
                assert!(may_fail, "the prepared branch {id} has failed: {response:?}");
                ledger.units.decide(unit, Outcome::Undone, format_args!("{id} was rolled back"));
                for held in transaction.acknowledged {
                    ledger.unacknowledge(held.copy, unit);
                    if self.consumers.get(&held.copy.inbox) == Some(&held.consumer) {
                        self.held.push(held);
                    }
                }
                self.held.sort_by_key(|held| held.arrival);
            }
        }
    }

    /// A new connection asks which branches are in doubt. A transaction that cannot be among them is over.
    pub fn recover_transaction(&mut self, ledger: &mut Ledger) {
        match &mut self.transaction {
            Some(Transaction { step: TransactionInfo::BEGIN, unit, id, .. }) => {
                ledger.units.decide(*unit, Outcome::Undone, format_args!("{id} lost its connection"));
                self.transaction = None;
            }
            Some(transaction) => transaction.is_asking = true,
            None => {}
        }
        self.request(
            TransactionInfo { step: TransactionInfo::RECOVER, ..Default::default() },
            Awaited::Recovery,
        );
    }

    pub fn take_branches(&mut self, response: &Command, ledger: &mut Ledger) {
        let Command::DataArrayResponse(response) = response else { panic!("{response:?} lists no branches") };
        let mut own = response.data.iter().flatten().flatten().filter_map(|branch| match branch {
            Command::Id(ObjectId::Transaction(id @ TransactionId::Xa(xid))) => {
                (xid.format_id == self.index as i32).then_some(id)
            }
            _ => panic!("{branch:?} is no branch"),
        });
        let listed = own.next();
        // The answer does not cover a transaction that began after the request.
        let is_concerned = |transaction: &mut Transaction| {
            transaction.is_asking
                && !self.awaited.values().any(|awaited| matches!(awaited, Awaited::Transaction))
        };
        let transaction = self.transaction.take_if(is_concerned);
        let expected = transaction.as_ref().map(|transaction| &transaction.id);
        assert!(
            listed.is_none() || (listed == expected && own.next().is_none()),
            "{listed:?} was settled before"
        );
        let Some(transaction) = transaction else { return };
        let (id, unit) = (&transaction.id, transaction.unit);
        match transaction.step {
            _ if listed.is_some() => {
                self.transaction = Some(Transaction { is_asking: false, is_prepared: true, ..transaction });
            }
            TransactionInfo::COMMIT_ONE_PHASE => {}
            TransactionInfo::COMMIT_TWO_PHASE => {
                ledger.units.decide(unit, Outcome::Done, format_args!("{id} is no longer in doubt"));
            }
            step => {
                assert!(
                    step == TransactionInfo::ROLLBACK || !transaction.is_prepared,
                    "the branch {id} is lost"
                );
                ledger.units.decide(unit, Outcome::Undone, format_args!("{id} is not in doubt"));
            }
        }
    }
}

//! Stages a transaction's sends, and routes them when it commits.
//!
//! The commit of a staged transaction is one small record. Its sends then move to their destinations in slices, and a
//! restart finishes the move.

use super::sends::{Sends, Stage};
use super::state::Phase;
use crate::broker::Broker;
use crate::broker::client::Reply;
use crate::broker::commit::summary_of;
use crate::broker::peer::PeerId;
use crate::broker::table::TransactionKey;
use crate::broker::tasks::Task;
use crate::command::Message;
use crate::store::{Durability, Metadata, Seq, SeqSet, StoreError, TransactionState};

const SLICE_BYTES: usize = 1 << 20;
const SLICE_MESSAGES: usize = 2048;

impl Broker {
    /// Adds an admitted send that will go to that many `targets`.
    #[inline]
    pub(in crate::broker) fn add_send(&mut self, key: TransactionKey, message: Box<Message>, targets: usize) {
        let message = self.memory.hold(message);
        let sends = &mut self.transactions[key].sends;
        sends.held_bytes += message.charge();
        sends.copies_bytes += message.charge() * targets.saturating_sub(1);
        sends.held.push(message);
        if sends.stage.is_some() {
            self.write_held(key);
        } else if !sends.would_hold(sends.held_bytes, &self.memory) {
            self.stage(key, TransactionState::Open);
        }
    }

    /// Records the transaction in the store, with all its sends.
    pub(super) fn stage(&mut self, key: TransactionKey, state: TransactionState) {
        let staged = self.transactions[key].sends.stage.as_ref().map(|stage| stage.id);
        let id = staged.unwrap_or_else(|| self.next_id());
        let transaction = &mut self.transactions[key];
        self.store.define(id, Metadata::Transaction { id: transaction.id.clone(), state });
        if staged.is_none() {
            self.store.open_reader(id, id, Some(id), None);
            transaction.sends.stage = Some(Stage { id, seqs: SeqSet::default() });
        }
        self.write_held(key);
    }

    fn write_held(&mut self, key: TransactionKey) {
        let Sends { held, held_bytes, stage: Some(Stage { id, seqs }), .. } =
            &mut self.transactions[key].sends
        else {
            return;
        };
        for message in held.drain(..) {
            let seq = seqs.len();
            self.store.append(*id, summary_of(seq, &message), &message, Durability::Persistent, &[*id]);
            seqs.insert(seq);
        }
        *held_bytes = 0;
    }

    pub(super) fn discard_sends(&mut self, sends: Sends) {
        if let Some(Stage { id, .. }) = sends.stage {
            self.store.close_reader(id);
            self.store.forget(id);
            self.note_room();
        }
    }

    /// Starts to route the sends of a committed transaction. Returns whether that is done, and the transaction gone.
    pub(super) fn deliver_sends(&mut self, key: TransactionKey, committer: PeerId) -> bool {
        if self.transactions[key].sends.stage.is_none() {
            let held = self.transactions.remove(key).map(|transaction| transaction.sends.held);
            for message in held.into_iter().flatten() {
                self.accept(message.into_message(), Some(committer));
            }
            return true;
        }
        self.stage(key, TransactionState::Committed);
        // A read that fails here fails again in the task, which can report it and stop the broker.
        let is_done = self.deliver_slice(key).unwrap_or(false);
        if !is_done {
            self.tasks.plan(self.now, Task::Deliver(key));
        }
        is_done
    }

    pub(in crate::broker) fn deliver_staged(&mut self, key: TransactionKey) -> Result<(), StoreError> {
        let Some(&Phase::Delivering(committer)) = self.transactions.open.get(key).map(|it| &it.phase) else {
            return Ok(());
        };
        if !self.deliver_slice(key)? {
            self.tasks.plan(self.now, Task::Deliver(key));
        } else if let Some(peer) = committer {
            self.note_change(peer);
            self.resume(peer, Ok(Reply::Done));
        }
        Ok(())
    }

    /// Routes one slice of staged sends. Returns whether it was the last, and the transaction is gone.
    pub(super) fn deliver_slice(&mut self, key: TransactionKey) -> Result<bool, StoreError> {
        if let Some(Stage { id, seqs }) = &mut self.transactions[key].sends.stage
            && !seqs.is_empty()
        {
            let next: Vec<Seq> = seqs.iter_from(0).take(SLICE_MESSAGES).collect();
            let messages = self.store.read(*id, &next, SLICE_BYTES)?;
            let moved = next[0]..next[messages.len() - 1] + 1;
            seqs.remove_run(moved.clone());
            let is_last = seqs.is_empty();
            self.store.release(*id, moved);
            messages.into_iter().for_each(|message| self.accept(message, None));
            if !is_last {
                return Ok(false);
            }
        }
        if let Some(transaction) = self.transactions.remove(key) {
            self.discard_sends(transaction.sends);
        }
        Ok(true)
    }
}

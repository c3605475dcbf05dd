//! Where a transaction's sends wait for its commit.
//!
//! A small one keeps them in memory, and they are written once, when they are routed. A large or prepared one
//! stages them in a log of its own. Committing that is one small fact, after which they move to their
//! destinations in slices; a restart finishes the move.

use crate::broker::backlog::summary_of;
use crate::broker::commands::Reply;
use crate::broker::memory::{ChargedMessage, Memory};
use crate::broker::table::TransactionKey;
use crate::broker::tasks::Task;
use crate::broker::transaction::control::Phase;
use crate::broker::{Broker, PeerId};
use crate::command::{Destination, Message};
use crate::store::{Durability, Id, Metadata, Seq, SeqSet, StoreError, TransactionState};

/// Routing this much in one turn takes a few milliseconds.
const HELD_BYTES_MAX: usize = 4 << 20;
const SLICE_BYTES: usize = 1 << 20;
const SLICE_MESSAGES: usize = 2048;

#[derive(Default)]
pub struct Sends {
    held: Vec<ChargedMessage>,
    held_bytes: usize,
    /// What the copies for a second target and beyond will take.
    copies_bytes: usize,
    stage: Option<Stage>,
}

struct Stage {
    /// Of the log, its reader and the fact.
    id: Id,
    seqs: SeqSet,
}

impl Sends {
    pub fn recovered(id: Id, seqs: SeqSet) -> Self {
        Self { stage: Some(Stage { id, seqs }), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.stage.is_none()
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// What the commit will add to the store.
    pub fn unstored_bytes(&self) -> usize {
        self.held_bytes + self.copies_bytes
    }

    /// Whether they would stay in memory at that weight.
    #[inline]
    pub fn would_hold(&self, bytes: usize, memory: &Memory) -> bool {
        self.stage.is_none() && bytes <= HELD_BYTES_MAX && memory.allows(bytes)
    }

    pub fn first_persistent_held(&self) -> Option<&Destination> {
        self.held.iter().find(|message| message.persistent)?.destination.as_ref()
    }
}

impl Broker {
    #[inline]
    pub(in crate::broker) fn add_send(&mut self, key: TransactionKey, message: Box<Message>, targets: usize) {
        let message = self.memory.hold(message);
        let sends = &mut self.transactions.open[key].sends;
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
    pub(in crate::broker) fn stage(&mut self, key: TransactionKey, state: TransactionState) {
        let staged = self.transactions.open[key].sends.stage.as_ref().map(|stage| stage.id);
        let id = staged.unwrap_or_else(|| self.next_id());
        let transaction = &mut self.transactions.open[key];
        self.store.define(id, Metadata::Transaction { id: transaction.id.clone(), state });
        if staged.is_none() {
            self.store.open_reader(id, id, Some(id), None);
            transaction.sends.stage = Some(Stage { id, seqs: SeqSet::default() });
        }
        self.write_held(key);
    }

    fn write_held(&mut self, key: TransactionKey) {
        let Sends { held, held_bytes, stage: Some(Stage { id, seqs }), .. } =
            &mut self.transactions.open[key].sends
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

    pub(in crate::broker) fn discard_sends(&mut self, sends: Sends) {
        if let Some(Stage { id, .. }) = sends.stage {
            self.store.close_reader(id);
            self.store.forget(id);
            self.note_room();
        }
    }

    /// Starts a committed transaction's sends on their way. Whether they have all arrived, and it is gone.
    pub(in crate::broker) fn deliver_sends(&mut self, key: TransactionKey, committer: PeerId) -> bool {
        if self.transactions.open[key].sends.stage.is_none() {
            let held = self.transactions.remove(key).map(|transaction| transaction.sends.held);
            held.into_iter()
                .flatten()
                .for_each(|message| self.accept(message.into_message(), Some(committer)));
            return true;
        }
        self.stage(key, TransactionState::Committed);
        // A failed read comes up again in the next slice, where it can stop the broker.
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
        } else if let Some((peer, header)) = committer {
            self.note_change(peer);
            self.finish_waiting(peer, header, Ok(Reply::Done));
        }
        Ok(())
    }

    /// Whether that was the last, and the transaction is gone.
    pub(in crate::broker) fn deliver_slice(&mut self, key: TransactionKey) -> Result<bool, StoreError> {
        if let Some(Stage { id, seqs }) = &mut self.transactions.open[key].sends.stage
            && !seqs.is_empty()
        {
            let mut messages = Vec::new();
            let next: Vec<Seq> = seqs.iter_from(0).take(SLICE_MESSAGES).collect();
            self.store.read(*id, &next, SLICE_BYTES, &mut messages)?;
            let moved = next[0]..next[messages.len() - 1] + 1;
            seqs.remove_run(moved.clone());
            let is_last = seqs.is_empty();
            self.store.release(*id, moved);
            messages.into_iter().for_each(|message| self.accept(message, None));
            if !is_last {
                return Ok(false);
            }
        }
        self.transactions
            .remove(key)
            .into_iter()
            .for_each(|transaction| self.discard_sends(transaction.sends));
        Ok(true)
    }
}

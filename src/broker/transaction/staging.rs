//! Stages a transaction's sends, and routes them when it commits.
//!
//! The commit of a staged transaction is one small record. Its sends then move to their destinations in slices, as room
//! and quotas allow, and a restart continues the move.

use super::sends::{Bypass, Grant, Routing, Sends, Stage};
use super::state::Phase;
use crate::broker::Broker;
use crate::broker::client::Reply;
use crate::broker::commit::summary_of;
use crate::broker::peer::PeerId;
use crate::broker::scheduler::Timing;
use crate::broker::space::{Lack, Resource, Shortage, Source, Waiter};
use crate::broker::table::{DestinationKey, TransactionKey};
use crate::broker::tasks::Task;
use crate::command::Message;
use crate::store::{Durability, Id, Metadata, Seq, SeqSet, StoreError, TransactionState};

const SLICE_BYTES: usize = 1 << 20;
const SLICE_MESSAGES: usize = 2048;

/// How far a slice of a commit has come.
#[derive(PartialEq, Eq)]
enum Progress {
    Done,
    Unfinished,
    /// The rest waits for consumers to make room.
    Blocked,
}

impl Broker {
    /// Adds an admitted send, and reserves the room that it has been granted.
    #[inline]
    pub(in crate::broker) fn add_send(
        &mut self,
        key: TransactionKey,
        message: Box<Message>,
        targets: &[DestinationKey],
        Grant { bytes, len, is_provisional }: Grant,
    ) {
        let sends = &mut self.transactions[key].sends;
        let stages = !sends.would_hold(sends.held_bytes + message.footprint(), &self.memory);
        let (message, reserved) = (self.memory.hold(message), sends.reserved + bytes);
        self.ledger.resize(&mut sends.reserved, reserved);
        *if bytes > 0 { &mut sends.held_reserved } else { &mut sends.held_unreserved } += len;
        if is_provisional {
            sends.provisional += bytes + if stages { sends.held_unreserved } else { 0 };
            sends.provisional_targets.extend(targets);
        }
        if sends.policy.is_none() {
            sends.policy = targets.first().map(|target| self.destinations[*target].policy().clone());
        }
        sends.has_persistent |= message.persistent;
        sends.held_bytes += message.charge();
        sends.held.push(message);
        if sends.stage.is_some() {
            self.write_held(key);
        } else if stages {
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
            self.store.open_reader(id, id, Some(id), &[]);
            transaction.sends.stage = Some(Stage::new(id, SeqSet::default()));
        }
        self.write_held(key);
    }

    fn write_held(&mut self, key: TransactionKey) {
        let sends = &mut self.transactions[key].sends;
        let Some(Stage { id, seqs, bytes, producers, .. }) = &mut sends.stage else { return };
        let before = self.store.usage().used_bytes;
        for message in sends.held.drain(..) {
            let seq = seqs.len();
            self.store.append(*id, summary_of(seq, &message), &message, Durability::Persistent, &[*id]);
            seqs.insert(seq);
            if !producers.contains_key(&message.producer_id) {
                producers.insert(message.producer_id.clone(), ());
            }
        }
        *bytes += self.store.usage().used_bytes - before;
        // Moving a staged message frees it, so only its further copies still need a reservation.
        let reserved = sends.reserved.saturating_sub(sends.held_reserved);
        self.ledger.resize(&mut sends.reserved, reserved);
        (sends.held_bytes, sends.held_reserved, sends.held_unreserved) = (0, 0, 0);
    }

    /// Rebuilds the sends of a recovered transaction, and reserves the room for their copies again.
    pub(super) fn recover_sends(&mut self, log: Id, seqs: SeqSet) -> Sends {
        let (mut stage, mut growth, mut from) = (Stage::new(log, seqs), 0, 0);
        // A read that fails here fails again when the message is routed, and is reported then.
        while let next @ [_, ..] = &stage.seqs.iter_from(from).take(SLICE_MESSAGES).collect::<Vec<Seq>>()[..]
            && let Ok(messages) = self.store.read(log, next, SLICE_BYTES)
        {
            from = next[messages.len() - 1] + 1;
            for message in messages {
                growth += self.staged_growth(&message);
                stage.producers.insert(message.producer_id, ());
            }
        }
        let mut sends = Sends { stage: Some(stage), has_persistent: true, ..Sends::default() };
        self.ledger.resize(&mut sends.reserved, growth);
        sends
    }

    /// Returns the room that the copies of a staged message need beyond the first.
    fn staged_growth(&mut self, message: &Message) -> u64 {
        let targets = self.find_targets(message);
        let is_wide = self.log_count(&targets) > 1 && !Timing::is_asked_for(message);
        let growth = match is_wide {
            true => self.stored_bytes(&targets, message).saturating_sub(self.store.len_of(message)),
            false => 0,
        };
        self.reuse_targets(targets);
        growth
    }

    pub(super) fn discard_sends(&mut self, mut sends: Sends) {
        self.ledger.resize(&mut sends.reserved, 0);
        if let Some(Stage { id, .. }) = sends.stage {
            self.store.close_reader(id);
            self.store.forget(id);
        }
    }

    /// Starts to route the sends of a committed transaction. Returns whether the committer can be answered now.
    pub(super) fn deliver_sends(&mut self, key: TransactionKey, committer: PeerId, routing: Routing) -> bool {
        // No consumer may see one of the messages before the whole transaction is durable.
        if self.transactions[key].sends.has_persistent {
            self.output.ask_for_sync();
        }
        if routing == Routing::AtOnce {
            let Some(mut transaction) = self.transactions.remove(key) else { return true };
            self.ledger.resize(&mut transaction.sends.reserved, 0);
            for message in transaction.sends.held {
                self.accept(message.into_message(), Some(committer));
            }
            return true;
        }
        self.stage(key, TransactionState::Committed);
        self.transactions.delivering.push(key);
        match self.deliver_slice(key) {
            Ok(Progress::Done | Progress::Blocked) => true,
            Ok(Progress::Unfinished) => false,
            // A read that fails here fails again in the task, which can report it and stop the broker.
            Err(_) => {
                self.tasks.plan(self.now, Task::Deliver(key));
                false
            }
        }
    }

    /// Routes the next slice. The commit is durable already, so a committer is answered as soon as the rest has to wait
    /// for consumers: its own acks may be what makes the room.
    pub(in crate::broker) fn deliver_staged(&mut self, key: TransactionKey) -> Result<(), StoreError> {
        let Some(&Phase::Delivering(committer)) = self.transactions.open.get(key).map(|it| &it.phase) else {
            return Ok(());
        };
        if self.deliver_slice(key)? != Progress::Unfinished
            && let Some(peer) = committer
        {
            if let Some(transaction) = self.transactions.open.get_mut(key) {
                transaction.phase = Phase::Delivering(None);
            }
            self.note_change(peer);
            self.resume(peer, Ok(Reply::Done));
        }
        Ok(())
    }

    /// Routes one slice of staged sends, and arranges for the next.
    fn deliver_slice(&mut self, key: TransactionKey) -> Result<Progress, StoreError> {
        let sends = &self.transactions[key].sends;
        let Some(Stage { id, seqs, last_slice, bypass, .. }) = &sends.stage else {
            return Ok(Progress::Done);
        };
        let (log, count) = (*id, last_slice.saturating_mul(2).saturating_add(1).min(SLICE_MESSAGES));
        let from = if let Bypass::From(seq) = bypass { *seq } else { 0 };
        let next: Vec<Seq> = seqs.iter_from(from).take(count).collect();
        let messages = if next.is_empty() { Vec::new() } else { self.store.read(log, &next, SLICE_BYTES)? };
        if sends.has_persistent {
            self.output.ask_for_sync();
        }
        let (mut handled, mut units, mut shortage) = (0, 0, None);
        for (&seq, message) in next.iter().zip(messages) {
            shortage = self.route_staged(key, seq, message, &mut units).err();
            handled += usize::from(shortage.is_none());
            if shortage.is_some() || self.is_slice_over(units) {
                break;
            }
        }
        let Some(stage) = self.transactions[key].sends.stage.as_mut().filter(|stage| !stage.seqs.is_empty())
        else {
            self.end_delivery(key);
            return Ok(Progress::Done);
        };
        stage.last_slice = handled;
        if next.is_empty() {
            (stage.bypass, stage.last_slice) = (Bypass::Done, 0);
            self.note_changed(Resource::Transaction(key));
        }
        let Some(shortage) = shortage else {
            self.tasks.plan(self.now, Task::Deliver(key));
            return Ok(Progress::Unfinished);
        };
        self.wait_for_room(Waiter::Commit(key), &shortage, handled > 0);
        Ok(if shortage.lack == Lack::Reclaim { Progress::Unfinished } else { Progress::Blocked })
    }

    /// Routes one staged send, or skips it in the bypass. Adds the work to `units`.
    fn route_staged(
        &mut self,
        key: TransactionKey,
        seq: Seq,
        message: Box<Message>,
        units: &mut usize,
    ) -> Result<(), Shortage> {
        let (growth, mut targets) = (self.staged_growth(&message), self.find_targets(&message));
        *units += self.routing_cost(&targets, &message);
        let is_job = Timing::is_asked_for(&message);
        if is_job {
            targets.clear();
        }
        let Sends { stage: Some(stage), reserved, .. } = &self.transactions[key].sends else { return Ok(()) };
        let (log, bypass, reserved) = (stage.id, stage.bypass, *reserved);
        let is_bypassing = matches!(bypass, Bypass::From(_));
        let is_held_up =
            is_bypassing && self.destinations.logs_of(&targets).any(|it| stage.held_up.contains(&it));
        let first =
            self.transactions.delivering_for(&message.producer_id, self.destinations.logs_of(&targets));
        let room =
            (!is_held_up).then(|| match first.filter(|first| self.transactions.precedes(*first, key)) {
                Some(earlier) => Err(self.shortage_at(Lack::Commit(earlier), &targets)),
                None => self.room_for_move(Source::Stage(reserved), &targets, is_job.into(), &message),
            });
        let sends = &mut self.transactions[key].sends;
        let Some(stage) = &mut sends.stage else { return Ok(()) };
        match room {
            Some(Ok(())) => {
                stage.seqs.remove(seq);
                self.ledger.resize(&mut sends.reserved, reserved.saturating_sub(growth));
                self.store.release(log, seq..seq + 1);
                self.reuse_targets(targets);
                self.accept(message, None);
            }
            Some(Err(shortage)) if !is_bypassing && (bypass == Bypass::Done || !shortage.lack.is_local()) => {
                return Err(shortage);
            }
            _ => {
                stage.held_up.extend(self.destinations.logs_of(&targets));
                stage.bypass = Bypass::From(seq + 1);
                self.reuse_targets(targets);
            }
        }
        Ok(())
    }

    /// Keeps the order within a new pattern, which must wait as long as any of its topics does.
    pub(in crate::broker) fn hold_up_new_pattern(&mut self, pattern: DestinationKey) {
        let feeds_pattern = |key: &DestinationKey| {
            self.destinations.get(*key).is_some_and(|topic| topic.patterns().binary_search(&pattern).is_ok())
        };
        for &key in &self.transactions.delivering {
            let stage = self.transactions.open[key].sends.stage.as_mut();
            if let Some(stage) = stage.filter(|stage| stage.held_up.iter().any(feeds_pattern)) {
                stage.held_up.insert(pattern);
            }
        }
    }

    fn end_delivery(&mut self, key: TransactionKey) {
        self.transactions.delivering.retain(|other| *other != key);
        if let Some(transaction) = self.transactions.remove(key) {
            self.discard_sends(transaction.sends);
        }
        self.note_changed(Resource::Transaction(key));
    }
}

//! Finds room for a transaction's sends, and for its commit.
//!
//! Each send reserves the room for all its copies. In a full store, a *worker*, which consumes as it sends, may go on
//! without that room: its sends are provisional, and its commit is a move that must free about as much as it writes.
//! The stock client acknowledges only just before it commits, so a send cannot wait for the acks that pay for it.

use std::collections::{BTreeMap, BTreeSet};

use super::sends::{Grant, Routing};
use crate::broker::Broker;
use crate::broker::backlog::InFlight;
use crate::broker::budget::UNITS_PER_TURN;
use crate::broker::memory::ChargedMessage;
use crate::broker::peer::PeerId;
use crate::broker::scheduler::Timing;
use crate::broker::space::{Lack, Ledger, Resource, Shortage, Step, Waiter, size_max};
use crate::broker::table::{DestinationKey, TransactionKey};
use crate::command::Message;

/// A commit that would take more work than this is staged, and routed in slices.
const COMMIT_UNITS_MAX: usize = 2 * UNITS_PER_TURN;
/// A producer has at most this many commits whose sends wait for room.
const QUEUED_COMMITS_MAX: usize = 64;
/// A stored message is assumed to take this much more than its payload, until its commit looks it up.
const HEADER_LEN_GUESS: u64 = 256;
/// A staged transaction's own record takes this much besides its id, in the journal and in two checkpoints.
const METADATA_LEN: u64 = 3 * 64;

impl Broker {
    /// Admits one more send to a transaction. `is_job` says whether the commit will only schedule it.
    #[inline]
    pub(in crate::broker) fn room_in_transaction(
        &mut self,
        (peer, key): (PeerId, TransactionKey),
        targets: &[DestinationKey],
        message: &Message,
        is_job: bool,
    ) -> Result<Grant, Shortage> {
        // A worker that sends to its own full queue makes the room by its commit, and the message follows then.
        self.check_quotas(targets, message, None).or_else(|shortage| {
            let is_own = self.in_flight_of(peer, key).any(|entry| Some(entry.backlog) == shortage.backlog);
            if is_own { Ok(()) } else { Err(shortage) }
        })?;
        let sends = &self.transactions[key].sends;
        let stages = !sends.would_hold(sends.held_bytes + message.footprint(), &self.memory);
        let (size, unreserved) = (size_max(message), if stages { sends.held_unreserved } else { 0 });
        // Any send may get staged in the end, and must then fit beside its own copy.
        if self.log_count(targets) == 1
            && self.store.could_hold(size, 1)
            && self.ledger.has_room(&mut self.store, size + unreserved, 0)
        {
            return Ok(Grant { bytes: size, len: size, is_provisional: false });
        }
        let len = self.store.len_of(message);
        let copies = if is_job { len } else { self.stored_bytes(targets, message) };
        let bytes = if stages { copies.max(len) } else { copies };
        let sends = &self.transactions[key].sends;
        if bytes > 0 && !self.store.could_hold(bytes + unreserved, sends.room_taken().max(1)) {
            return Err(self.shortage_at(Lack::Capacity, targets));
        }
        if bytes == 0 || self.ledger.has_room(&mut self.store, bytes + unreserved, 0) {
            return Ok(Grant { bytes, len, is_provisional: false });
        }

        let wanted = sends.provisional + unreserved + bytes;
        let may_free = self.room_in_flight(peer, key, wanted);
        let outcome = if may_free == 0 {
            Err(Lack::Store)
        } else if !stages {
            Ok(())
        } else if wanted > may_free + self.ledger.allowance(&self.store)
            && self.busy_backlog(targets).is_some()
        {
            Err(Lack::Store)
        } else {
            Ledger::admit_writes(&mut self.store, sends.held_reserved + unreserved + len, may_free)
        };
        match outcome {
            Ok(()) => Ok(Grant { bytes, len, is_provisional: true }),
            Err(lack) => {
                let lack = self.lack_or_deadlock(lack, peer, Some(key), bytes + unreserved);
                Err(if may_free == 0 {
                    self.shortage_at(lack, targets)
                } else {
                    self.shortage_for_move(lack, targets)
                })
            }
        }
    }

    /// Decides whether a transaction's send may pass `earlier`, a commit of the same producer that is still being routed.
    /// A worker's may, because its commit can be what makes the room. That commit then queues behind `earlier`.
    pub(in crate::broker) fn pass_earlier_commit(
        &self,
        (peer, key): (PeerId, TransactionKey),
        earlier: TransactionKey,
        message: &Message,
    ) -> Result<(), Lack> {
        if self.in_flight_of(peer, key).next().is_some()
            && self.transactions.delivering_count(&message.producer_id) < QUEUED_COMMITS_MAX
        {
            return Ok(());
        }
        let cause = self.waiters.cause_of(Waiter::Commit(earlier));
        let mut acknowledged = self.transactions[key].acks.iter().flat_map(|acks| &acks.entries);
        let holds_the_room = acknowledged.any(|entry| cause == Some(Resource::Backlog(entry.backlog)));
        Err(if holds_the_room { Lack::Deadlock } else { Lack::Commit(earlier) })
    }

    /// Returns the messages that a transaction has acknowledged or may yet.
    fn in_flight_of(&self, peer: PeerId, key: TransactionKey) -> impl Iterator<Item = &InFlight> {
        let acknowledged = self.transactions[key].acks.iter().flat_map(|acks| &acks.entries);
        acknowledged.chain(
            self.clients[peer].consumers().flat_map(|consumer| self.consumers[consumer].in_flight().iter()),
        )
    }

    /// Estimates the room of those messages, up to `enough`.
    fn room_in_flight(&self, peer: PeerId, key: TransactionKey, enough: u64) -> u64 {
        let mut total = 0;
        for entry in self.in_flight_of(peer, key) {
            total += u64::from(entry.slot.size) + HEADER_LEN_GUESS;
            if total >= enough {
                break;
            }
        }
        total
    }

    /// Turns a lack of room into a deadlock if waiting for `bytes` more could never end, or would stop all moves.
    pub(in crate::broker) fn lack_or_deadlock(
        &mut self,
        lack: Lack,
        peer: PeerId,
        transaction: Option<TransactionKey>,
        bytes: u64,
    ) -> Lack {
        let room_of = |key: &TransactionKey| self.transactions[*key].sends.room_taken();
        if lack != Lack::Store || self.clients[peer].transactions().iter().all(|key| room_of(key) == 0) {
            return lack;
        }
        if transaction.is_some_and(|key| self.transactions[key].sends.takes_room_for_moves()) {
            return Lack::LargeBatch;
        }
        // A client that waits for room commits none of its transactions until it gets it.
        let waiters = self.waiters.line(Resource::Store);
        let peers =
            waiters.filter_map(|(_, it)| if let Waiter::Parked(peer, _) = it { Some(peer) } else { None });
        let clients = peers.chain([peer]).filter_map(|peer| self.clients.get(peer));
        let stuck: BTreeSet<&TransactionKey> = clients.flat_map(|client| client.transactions()).collect();
        self.budget.charge(stuck.len());
        let taken: u64 = stuck.into_iter().map(room_of).sum();
        if !self.store.could_hold(bytes, taken) {
            return Lack::Deadlock;
        }
        // No consumer can empty the segments that staged messages share with garbage.
        if !self.store.could_hold(bytes, 2 * taken) {
            self.store.reclaim_all();
        }
        lack
    }

    /// Admits the prepare or the commit of an active transaction.
    pub(super) fn room_to_finish(
        &mut self,
        key: TransactionKey,
        is_prepare: bool,
    ) -> Result<Routing, Shortage> {
        let held = std::mem::take(&mut self.transactions[key].sends.held);
        let outcome = self.room_to_finish_with(key, &held, is_prepare);
        self.transactions[key].sends.held = held;
        match outcome {
            Err(Shortage { lack: Lack::Store, .. })
                if self.transactions[key].sends.takes_room_for_moves() =>
            {
                Err(Shortage::of(Lack::LargeBatch))
            }
            outcome => outcome,
        }
    }

    fn room_to_finish_with(
        &mut self,
        key: TransactionKey,
        held: &[ChargedMessage],
        is_prepare: bool,
    ) -> Result<Routing, Shortage> {
        let is_staged = self.transactions[key].sends.stage.is_some();
        let bound = if is_prepare || is_staged { None } else { self.bound_if_routed_at_once(held) };
        let transaction = &self.transactions[key];
        let (sends, id_len) = (&transaction.sends, transaction.id_len());
        let (reserved, provisional, unreserved) = (sends.reserved, sends.provisional, sends.held_unreserved);
        let routing = if bound.is_some() { Routing::AtOnce } else { Routing::Staged };
        let metadata = METADATA_LEN + 3 * id_len + if is_prepare { 12 * transaction.ack_count() } else { 0 };
        let wanted = bound.unwrap_or(reserved + unreserved + metadata);
        if wanted == 0 || self.ledger.has_room(&mut self.store, wanted, reserved) {
            return Ok(routing);
        }

        let mut targets = self.transactions[key].sends.provisional_targets.clone();
        targets.retain(|target| self.destinations.get_mut(*target).is_some());
        let mut writes = 0;
        for message in held {
            let more = self.find_targets(message);
            let is_routed = routing == Routing::AtOnce && !Timing::is_asked_for(message);
            writes += if is_routed { self.stored_bytes(&more, message) } else { self.store.len_of(message) };
            targets.extend(&more);
            self.reuse_targets(more);
        }
        let (writes, unsecured) = match routing {
            Routing::AtOnce => (writes, writes.saturating_sub(reserved.saturating_sub(provisional))),
            Routing::Staged => (writes + metadata, provisional + unreserved),
        };
        let targets: Vec<DestinationKey> = targets.into_iter().collect();
        let (frees, is_drained) = (self.room_acknowledged(key), self.busy_backlog(&targets).is_none());
        (self.ledger.admit(&mut self.store, Step { writes, frees, unsecured, reserved, is_drained }))
            .map(|()| routing)
            .map_err(|lack| Shortage { destination: None, ..self.shortage_for_move(lack, &targets) })
    }

    /// Returns an upper bound of what routing the held messages would write. Returns `None` if they must be routed in
    /// slices instead, because that is too much work for one turn, or a quota or an earlier commit holds them up.
    fn bound_if_routed_at_once(&mut self, held: &[ChargedMessage]) -> Option<u64> {
        let (mut bound, mut units, mut capped) = (0, 0, BTreeMap::<DestinationKey, (u64, u64)>::new());
        for message in held {
            if message.marshalled_properties.is_some() && Timing::is_asked_for(message) {
                bound += size_max(message);
                continue;
            }
            // The consumer queues of a virtual topic may have changed since the send.
            let targets = self.find_targets(message);
            (bound, units) =
                (bound + self.bytes_max(&targets, message), units + self.routing_cost(&targets, message));
            for target in targets.iter().filter(|target| self.destinations[**target].has_quota()) {
                let (count, bytes) = capped.entry(*target).or_default();
                (*count, *bytes) = (*count + 1, *bytes + message.payload_len() as u64);
            }
            let logs = self.destinations.logs_of(&targets);
            let is_behind = self.transactions.delivering_for(&message.producer_id, logs).is_some();
            self.reuse_targets(targets);
            if is_behind || (units > COMMIT_UNITS_MAX && held.len() > 1) {
                return None;
            }
        }
        let fits = |(target, (count, bytes))| self.over_quota(target, count, bytes, |_| true).is_none();
        capped.into_iter().all(fits).then_some(bound)
    }

    /// Returns the room that the commit's acks will free.
    fn room_acknowledged(&mut self, key: TransactionKey) -> u64 {
        let acks = std::mem::take(&mut self.transactions[key].acks);
        let entries = acks.iter().flat_map(|acks| &acks.entries);
        let bytes = entries.map(|entry| self.freed_by(entry.backlog, entry.slot.seq)).sum();
        self.transactions[key].acks = acks;
        bytes
    }
}

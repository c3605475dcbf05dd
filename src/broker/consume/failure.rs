//! Takes a message that has failed out of its backlog: as poison, as expired or as a duplicate.
//!
//! The message leaves its backlog in the same commit that stores its dead letter, so a crash leaves it in exactly one
//! of the two. If there is no room for the letter, the message stays claimed in its backlog until there is.

use std::sync::Arc;

use super::dead_letter::Next;
use super::failures::{Cause, Receipt};
use crate::broker::Broker;
use crate::broker::backlog::{InFlight, Reject, Role, Slot};
use crate::broker::budget::{BYTES_PER_UNIT, COPY};
use crate::broker::client::{Reply, Request};
use crate::broker::commit::summary_of;
use crate::broker::peer::PeerId;
use crate::broker::space::{Shortage, Source, Waiter};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::trace::{Event, Loss};
use crate::command::{Header, Message, MessageAck};
use crate::store::Seq;

/// Reading a message, making a letter of it and storing that take about as long as this many copies.
const COPIES_PER_FAILURE: usize = 4;

impl Broker {
    /// Handles a claimed message that a dispatch has found expired, or found to be a duplicate.
    pub(super) fn reject(&mut self, key: BacklogKey, slot: Slot, reject: Reject) {
        match reject {
            Reject::Expired(message) => self.fail(key, slot, &message, &Cause::Expired, None),
            Reject::Duplicate(message) => self.fail(key, slot, &message, &Cause::Duplicate, None),
        };
    }

    /// Handles the messages that a consumer has reported as poison or as expired.
    pub(super) fn give_up_on(&mut self, peer: PeerId, entries: Vec<InFlight>, ack: &MessageAck) -> Reply {
        let cause = match ack.ack_type {
            MessageAck::EXPIRED => Cause::Expired,
            _ => Cause::Poison(ack.poison_cause.as_ref().map(|throwable| throwable.to_string().into())),
        };
        let (receipt, mut units) = (ack.header.response_required.then(|| Arc::new((peer, ack.header))), 0);
        for entry in entries {
            let Some(backlog) = self.backlogs.get(entry.backlog) else { continue };
            // A topic's expired message is read now in any case, to learn whether it has a letter already.
            if self.is_slice_over(units) && (cause != Cause::Expired || matches!(backlog.role(), Role::Queue))
            {
                if self.failures.add(entry.backlog, entry.slot.seq, &cause, receipt.as_ref()) {
                    self.continue_next_turn(Waiter::DeadLetters(entry.backlog));
                }
                continue;
            }
            match backlog.read_one(entry.slot.seq, &mut self.store) {
                Ok(mut message) => {
                    message.redelivery_counter =
                        message.redelivery_counter.saturating_add_unsigned(entry.redeliveries);
                    units += self.fail(entry.backlog, entry.slot, &message, &cause, receipt.as_ref());
                }
                Err(error) => {
                    log::error!("a message cannot be dead-lettered, and stays where it is: {error}");
                    self.take_back(entry, 1);
                }
            }
        }
        if receipt.is_some_and(|receipt| Arc::into_inner(receipt).is_none()) {
            Reply::Later
        } else {
            Reply::Done
        }
    }

    /// Moves a claimed message on, or has it wait for room. Returns the work that this took.
    pub(super) fn fail(
        &mut self,
        key: BacklogKey,
        slot: Slot,
        message: &Message,
        cause: &Cause,
        receipt: Option<&Receipt>,
    ) -> usize {
        let destination = self.backlogs[key].destination();
        let next = self.next_for(destination, Some((key, slot.seq)), message, cause, false);
        let units = self.charge_failure(&next, message);
        if let Err(shortage) = self.move_failed(destination, Some((key, slot)), message, cause, next)
            && self.failures.add(key, slot.seq, cause, receipt)
        {
            self.wait_for_room(Waiter::DeadLetters(key), &shortage, false);
        }
        units
    }

    /// Handles a message that had expired when it arrived. Returns false if its dead letter has no room, in which case
    /// the message must be enqueued, and expires later.
    pub(in crate::broker) fn expire_on_arrival(
        &mut self,
        destination: DestinationKey,
        message: &Message,
    ) -> bool {
        let next = self.next_for(destination, None, message, &Cause::Expired, false);
        self.charge_failure(&next, message);
        self.move_failed(destination, None, message, &Cause::Expired, next).is_ok()
    }

    /// Makes a dead letter of a message that a slow subscriber has lost. The message is gone already, so the letter
    /// cannot wait for room. Returns the work that this took.
    pub(super) fn dead_letter_discarded(&mut self, source: (BacklogKey, Seq), message: &Message) -> usize {
        let destination = self.backlogs[source.0].destination();
        let next = self.next_for(destination, Some(source), message, &Cause::Discarded, false);
        if matches!(next, Next::Nothing) {
            return 0;
        }
        let units = self.charge_failure(&next, message);
        if let Next::Letter { targets, letter } = next {
            match self.room_for_send(&targets, &letter) {
                Ok(()) => {
                    self.destinations.count(destination, |counters| counters.dead_lettered += 1);
                    self.trace_letter(message, &targets, &Cause::Discarded);
                    let id = self.next_id();
                    self.route_to(targets, id, letter);
                    self.advise_dead_lettered(destination, message);
                }
                Err(shortage) => self.warn_of(&shortage),
            }
        }
        units
    }

    fn trace_letter(&mut self, message: &Message, targets: &[DestinationKey], cause: &Cause) {
        if let Some(queue) =
            targets.last().filter(|_| self.is_tracing()).map(|it| self.destinations[*it].name().clone())
        {
            self.trace(message, Event::DeadLettered(&queue, cause));
        }
    }

    fn charge_failure(&mut self, next: &Next, message: &Message) -> usize {
        let units = COPIES_PER_FAILURE * COPY + message.payload_len() / BYTES_PER_UNIT;
        self.budget.charge(units);
        units + if let Next::Letter { targets, .. } = next { self.routing_cost(targets, message) } else { 0 }
    }

    /// Finds room for what follows a failure, and then makes every change.
    fn move_failed(
        &mut self,
        destination: DestinationKey,
        claimed: Option<(BacklogKey, Slot)>,
        message: &Message,
        cause: &Cause,
        next: Next,
    ) -> Result<(), Shortage> {
        let source = claimed.map_or(Source::Arrival, |(key, slot)| Source::Backlog(key, slot.seq));
        match &next {
            Next::Nothing => {}
            Next::Retry { job, .. } => self.room_for_move(source, &[], 1, job)?,
            Next::Letter { targets, letter } => self.room_for_move(source, targets, 0, letter)?,
        }
        if let Some((key, slot)) = claimed {
            self.backlogs[key].settle(slot, &mut self.store.releases());
            self.note_room_in(key);
        }
        self.destinations.count(destination, |counters| {
            counters.expired += u64::from(*cause == Cause::Expired);
            counters.dequeued += u64::from(*cause != Cause::Duplicate);
            counters.dead_lettered += u64::from(matches!(next, Next::Letter { .. }));
        });
        if *cause == Cause::Expired {
            self.trace(message, Event::Expired);
        }
        match next {
            Next::Nothing => self.note_loss(Some(message), Loss::of(cause), None),
            Next::Retry { job, due } => self.add_job(&job, due),
            Next::Letter { targets, letter } => {
                self.trace_letter(message, &targets, cause);
                // The letter goes first, so that no advisory takes its room.
                let id = self.next_id();
                self.route_to(targets, id, letter);
                if *cause == Cause::Expired {
                    self.advise_expired(destination, message);
                }
                self.advise_dead_lettered(destination, message);
                return Ok(());
            }
        }
        if *cause == Cause::Expired {
            self.advise_expired(destination, message);
        }
        Ok(())
    }

    /// Moves on the failed messages of a backlog that have waited, as far as there is room.
    pub(in crate::broker) fn retry_dead_letters(&mut self, key: BacklogKey) {
        let (waiter, mut units) = (Waiter::DeadLetters(key), 0);
        while let Some((seq, cause)) = self.failures.first(key) {
            if self.is_slice_over(units) {
                return self.continue_next_turn(waiter);
            }
            let backlog = &self.backlogs[key];
            let destination = backlog.destination();
            match backlog.read_one(seq, &mut self.store) {
                Ok(message) => {
                    let slot = backlog.slot_of(&summary_of(seq, &message));
                    let (next, has_progressed) =
                        (self.next_for(destination, Some((key, seq)), &message, &cause, true), units > 0);
                    units += self.charge_failure(&next, &message);
                    if let Err(shortage) =
                        self.move_failed(destination, Some((key, slot)), &message, &cause, next)
                    {
                        let len = self.store.len_of(&message);
                        if shortage.lack.is_quota() || self.store.could_hold(2 * len, 0) {
                            return self.wait_for_room(waiter, &shortage, has_progressed);
                        }
                        self.leave_to_operator(key, seq, len);
                        continue;
                    }
                }
                Err(error) => {
                    log::error!("a message cannot be dead-lettered, and stays in the store: {error}")
                }
            }
            self.end_failure(key, seq);
        }
        self.end_wait(waiter);
    }

    /// Leaves a message claimed that the store cannot hold twice, so that it holds up no other dead letter.
    fn leave_to_operator(&mut self, key: BacklogKey, seq: Seq, len: u64) {
        let name = self.destinations[self.backlogs[key].destination()].name();
        log::error!(
            "a failed message of {len} bytes stays in {name}, because it does not fit in the store beside its dead \
             letter: delete it, or raise limits.disk and restart"
        );
        self.failures.give_up(key, seq).into_iter().for_each(|ack| self.answer_late_ack(ack));
    }

    fn end_failure(&mut self, key: BacklogKey, seq: Seq) {
        self.failures.remove(key, seq).into_iter().for_each(|ack| self.answer_late_ack(ack));
    }

    fn answer_late_ack(&mut self, (peer, header): (PeerId, Header)) {
        self.note_change(peer);
        self.answer(&Request { peer, header, transaction: None, mark: self.store.mark() }, Ok(Reply::Done));
    }

    /// Forgets the failed messages of a backlog that is being removed.
    pub(in crate::broker) fn forget_failures(&mut self, key: BacklogKey) {
        self.end_wait(Waiter::DeadLetters(key));
        self.failures.clear(key).into_iter().for_each(|ack| self.answer_late_ack(ack));
    }

    /// Settles a message that an operator takes: a waiting one, or one that waits to be dead-lettered.
    pub(in crate::broker) fn take_out(&mut self, key: BacklogKey, slot: Slot) {
        if self.backlogs[key].is_waiting(slot.seq) {
            return self.backlogs[key].discard(slot, &mut self.store.releases());
        }
        self.backlogs[key].settle(slot, &mut self.store.releases());
        self.end_failure(key, slot.seq);
        // The next dead letter may be smaller, and the wait must end if there is none.
        self.wake_waiter(Waiter::DeadLetters(key));
    }
}

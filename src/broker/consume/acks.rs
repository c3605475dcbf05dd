//! Acknowledgements, and the return of what a consumer leaves unacknowledged.

use std::ops::Range;

use crate::broker::backlog::consumer::{Consumer, InFlight, Reading};
use crate::broker::backlog::{Releases, Role};
use crate::broker::consume::dead_letter::Cause;
use crate::broker::destination::counters::Waits;
use crate::broker::table::ConsumerKey;
use crate::broker::{Broker, PeerId, required};
use crate::command::{Failure, FailureKind, MessageAck, MessageId, RemoveInfo};

/// A `RemoveInfo`'s `last_delivered_sequence_id`.
#[derive(Clone, Copy)]
pub struct LastSeen {
    pub id: i64,
    /// Whether it is the maximum over several consumers, and so may be another's.
    pub is_shared: bool,
}

impl Broker {
    #[inline(never)]
    pub(in crate::broker) fn acknowledge(&mut self, peer: PeerId, ack: &MessageAck) -> Result<(), Failure> {
        let Some(key) = self.clients[peer].consumer(required(&ack.consumer_id, "consumer id")?) else {
            return Ok(());
        };
        if ack.ack_type == MessageAck::POISON && ack.transaction_id.is_some() {
            return Err(FailureKind::General.because("A poison ack cannot be transacted"));
        }
        match self.consumers[key].reading {
            Reading::Tracked => self.acknowledge_tracked(peer, key, ack)?,
            Reading::Live | Reading::Browse(_) => self.acknowledge_count(peer, key, ack)?,
        }
        self.wake(key);
        Ok(())
    }

    fn acknowledge_count(&mut self, peer: PeerId, key: ConsumerKey, ack: &MessageAck) -> Result<(), Failure> {
        let is_individual = ack.ack_type == MessageAck::INDIVIDUAL;
        let count = if is_individual { 1 } else { ack.message_count.max(0) as u64 };
        match (ack.ack_type, &ack.transaction_id) {
            (MessageAck::DELIVERED, _) => self.consumers[key].widen(count),
            (MessageAck::REDELIVERED, _) => {}
            (MessageAck::STANDARD | MessageAck::INDIVIDUAL, Some(id)) => {
                let transaction = self.active_transaction(peer, id)?;
                self.transactions.open[transaction].enlist(key, count, []);
                self.consumers[key].widen(is_individual.into());
            }
            (MessageAck::STANDARD | MessageAck::INDIVIDUAL | MessageAck::POISON | MessageAck::EXPIRED, _) => {
                self.consumers[key].count_settled(count, self.now);
            }
            _ => return Err(unknown_type(ack)),
        }
        Ok(())
    }

    fn acknowledge_tracked(
        &mut self,
        peer: PeerId,
        key: ConsumerKey,
        ack: &MessageAck,
    ) -> Result<(), Failure> {
        let last = required(&ack.last_message_id, "last message id")?;
        if ack.ack_type == MessageAck::EXPIRED
            && self.consumers[key].find(last, 0).is_none()
            && let Some(entry) = self.withdraw_enlisted(peer, key, last)
        {
            // The stock client may acknowledge a message in its transaction first, and then find it expired.
            self.consumers[key].count_settled(1, self.now);
            self.give_up_on(entry, ack);
            return Ok(());
        }
        let consumer = &mut self.consumers[key];
        let range = match ack.ack_type {
            MessageAck::DELIVERED | MessageAck::REDELIVERED => {
                // These name a recent message, and the list may be long.
                if !consumer.is_partly_enlisted()
                    && !consumer.dispatched.iter().rev().any(|entry| entry.key.identifies(last))
                {
                    return Err(unmatched(ack, last));
                }
                if ack.ack_type == MessageAck::DELIVERED {
                    consumer.widen(ack.message_count.max(0) as u64);
                }
                return Ok(());
            }
            MessageAck::INDIVIDUAL => match consumer.find(last, 0) {
                Some(position) => position..position + 1,
                None => return Ok(()),
            },
            MessageAck::STANDARD | MessageAck::POISON | MessageAck::EXPIRED => {
                consumer.range(ack, last).ok_or_else(|| unmatched(ack, last))?
            }
            _ => return Err(unknown_type(ack)),
        };

        let count = range.len() as u64;
        match (ack.ack_type, &ack.transaction_id) {
            (MessageAck::POISON | MessageAck::EXPIRED, _) => {
                let entries: Vec<InFlight> = consumer.dispatched.drain(range).collect();
                consumer.count_settled(count, self.now);
                entries.into_iter().for_each(|entry| self.give_up_on(entry, ack));
            }
            (_, Some(id)) => {
                let transaction = self.active_transaction(peer, id)?;
                let consumer = &mut self.consumers[key];
                self.transactions.open[transaction].enlist(key, count, consumer.dispatched.drain(range));
                consumer.widen((ack.ack_type == MessageAck::INDIVIDUAL).into());
                // Sends of this transaction may have waited for it.
                self.note_room();
            }
            (_, None) => {
                consumer.count_settled(count, self.now);
                let mut dispatched = std::mem::take(&mut consumer.dispatched);
                self.consume(dispatched.drain(range));
                crate::broker::shrink_if_sparse(&mut dispatched);
                self.consumers[key].dispatched = dispatched;
            }
        }
        Ok(())
    }

    /// Settles messages whose consumers are done with them.
    pub(in crate::broker) fn consume(&mut self, entries: impl Iterator<Item = InFlight>) {
        let mut entries = entries.peekable();
        while let Some(key) = entries.peek().map(|entry| entry.backlog) {
            let run = std::iter::from_fn(|| entries.next_if(|entry| entry.backlog == key));
            let Some(backlog) = self.backlogs.get_mut(key) else {
                run.for_each(drop);
                continue;
            };
            let (place, mut waits, mut announced) = (backlog.place, Waits::default(), Vec::new());
            if backlog.policy.advisory_for_consumed {
                for entry in run {
                    announced.extend(backlog.read_one(entry.slot.seq, &mut *self.store));
                    waits.add(self.now - entry.arrived_at);
                    backlog.settle(entry.slot, &mut Releases::to(&mut *self.store));
                }
            } else {
                let mut releases = Releases::to(&mut *self.store);
                let (mut lane, mut seqs, mut bytes) = (0, 0..0, 0);
                for InFlight { slot, arrived_at, .. } in run {
                    waits.add(self.now - arrived_at);
                    if (slot.lane, slot.seq) != (lane, seqs.end) {
                        backlog.settle_run(lane.into(), seqs, bytes, &mut releases);
                        (lane, seqs, bytes) = (slot.lane, slot.seq..slot.seq, 0);
                    }
                    (seqs.end, bytes) = (slot.seq + 1, bytes + u64::from(slot.size));
                }
                backlog.settle_run(lane.into(), seqs, bytes, &mut releases);
            }
            self.count(place, |counters| {
                counters.dequeued += waits.count;
                counters.waits.merge(waits);
            });
            announced.iter().for_each(|message| self.advise_consumed(place, message));
            self.note_room();
        }
    }

    fn give_up_on(&mut self, entry: InFlight, ack: &MessageAck) {
        let Some(backlog) = self.backlogs.get_mut(entry.backlog) else { return };
        let mut message = match backlog.read_one(entry.slot.seq, &mut *self.store) {
            Ok(message) => message,
            Err(error) => {
                log::error!("a message cannot be dead-lettered, and stays where it is: {error}");
                return self.take_back(entry, 1);
            }
        };
        backlog.settle(entry.slot, &mut Releases::to(&mut *self.store));
        let (place, is_queue) = (backlog.place, matches!(backlog.role, Role::Queue));
        message.redelivery_counter = message.redelivery_counter.saturating_add_unsigned(entry.redeliveries);
        if ack.ack_type == MessageAck::EXPIRED {
            return self.expire(place, message);
        }
        self.count(place, |counters| counters.dequeued += 1);
        let cause = Cause::Poison(ack.poison_cause.as_deref());
        if is_queue {
            self.retry_or_dead_letter(place, message, cause)
        } else {
            self.dead_letter(place, message, cause)
        }
        self.note_room();
    }

    /// Takes back what a departing consumer held.
    pub(in crate::broker) fn take_back_all(&mut self, dispatched: Vec<InFlight>, last_seen: LastSeen) {
        let LastSeen { id: last_seen, is_shared } = last_seen;
        // With priorities or returned messages, dispatch does not follow the ids, so the position counts if known.
        let last_position = dispatched.iter().rposition(|entry| entry.broker_sequence == last_seen);
        for (position, entry) in dispatched.into_iter().enumerate() {
            let was_seen = match (last_seen, last_position) {
                (RemoveInfo::NONE_DELIVERED, _) => false,
                (_, Some(last_position)) => position <= last_position,
                (RemoveInfo::UNKNOWN_DELIVERED, _) => true,
                _ if self.backlogs.get(entry.backlog).is_some_and(|it| matches!(it.role, Role::Queue)) => {
                    // A guess. Repeated, it would take a message that nobody has seen to the dead-letter queue.
                    is_shared && entry.broker_sequence <= last_seen && entry.redeliveries == 0
                }
                _ => last_seen == 0 || entry.broker_sequence <= last_seen,
            };
            self.take_back(entry, was_seen.into());
        }
    }

    pub(in crate::broker) fn take_back(&mut self, entry: InFlight, more_redeliveries: u32) {
        if let Some(backlog) = self.backlogs.get_mut(entry.backlog) {
            backlog.put_back(entry.slot, entry.redeliveries.saturating_add(more_redeliveries));
            self.tasks.mark_dirty(entry.backlog, backlog);
            self.watch_returned_expiry(entry.backlog);
        }
    }
}

impl Consumer {
    fn is_partly_enlisted(&self) -> bool {
        self.outstanding > self.dispatched.len() as u64
    }

    /// Copies of one message share its id, so the broker's own number decides between them, where it was echoed.
    #[inline]
    fn find(&self, id: &MessageId, from: usize) -> Option<usize> {
        let mut same_id =
            (from..).zip(self.dispatched.range(from..)).filter(|(_, entry)| entry.key.identifies(id));
        let (first, entry) = same_id.next()?;
        if id.broker_sequence_id == 0 || entry.broker_sequence == id.broker_sequence_id {
            return Some(first);
        }
        Some(
            same_id
                .find(|(_, entry)| entry.broker_sequence == id.broker_sequence_id)
                .map_or(first, |(at, _)| at),
        )
    }

    /// The run of the dispatched list that an ack covers.
    #[inline]
    fn range(&self, ack: &MessageAck, last: &MessageId) -> Option<Range<usize>> {
        let Some(start) = ack.first_message_id.as_ref().map_or(Some(0), |first| self.find(first, 0)) else {
            // Until an XA branch is committed, the client names its messages again in the acks of the next.
            let end = self.find(last, 0).map_or(0, |position| position + 1);
            let rest = end.saturating_sub(ack.message_count.max(1) as usize - 1)..end;
            return (ack.transaction_id.is_some() && self.is_partly_enlisted()).then_some(rest);
        };
        let counted = start + ack.message_count.max(1) as usize;
        if ack.message_count > 0
            && self.dispatched.get(counted - 1).is_some_and(|entry| entry.key.identifies(last))
        {
            return Some(start..counted);
        }
        let must_count = ack.ack_type == MessageAck::STANDARD && ack.transaction_id.is_none();
        if must_count { None } else { Some(start..self.find(last, start)? + 1) }
    }
}

fn unmatched(ack: &MessageAck, last: &MessageId) -> Failure {
    let count = ack.message_count;
    FailureKind::General.because(format_args!(
        "Unmatched acknowledge: this consumer holds no run of {count} message(s) that ends with {last}"
    ))
}

fn unknown_type(ack: &MessageAck) -> Failure {
    FailureKind::General.because(format_args!("Invalid acknowledgement type {}", ack.ack_type))
}

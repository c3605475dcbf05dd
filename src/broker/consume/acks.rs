//! Applies acknowledgements, which settle messages or free prefetch slots.

use std::ops::Range;

use crate::broker::backlog::{Consumer, InFlight, Reading};
use crate::broker::budget::LOOK;
use crate::broker::checks::required;
use crate::broker::client::Reply;
use crate::broker::destination::Waits;
use crate::broker::peer::PeerId;
use crate::broker::table::ConsumerKey;
use crate::broker::{Broker, fast_path};
use crate::command::{Failure, FailureKind, MessageAck, MessageId};

impl Broker {
    #[inline(never)]
    pub(in crate::broker) fn acknowledge(
        &mut self,
        peer: PeerId,
        ack: &MessageAck,
    ) -> Result<Reply, Failure> {
        let Some(key) = self.clients[peer].consumer(required(&ack.consumer_id, "consumer id")?) else {
            return Ok(Reply::Done);
        };
        if ack.ack_type == MessageAck::POISON && ack.transaction_id.is_some() {
            return Err(FailureKind::General.because("A poison ack cannot be transacted"));
        }
        self.consumers[key].note_progress(self.now);
        let reply = match self.consumers[key].reading() {
            Reading::Tracked => {
                let outcome = self.acknowledge_tracked(peer, key, ack);
                self.finish_settling(key);
                outcome?
            }
            Reading::Live | Reading::Browse(_) => {
                self.acknowledge_count(peer, key, ack).map(|()| Reply::Done)?
            }
        };
        self.wake(key);
        Ok(reply)
    }

    #[inline(always)]
    pub(super) fn finish_settling(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get_mut(key) {
            self.budget.charge(consumer.in_flight_mut().take_work());
            consumer.refit_share();
        }
    }

    /// Applies an ack that only frees prefetch slots.
    fn acknowledge_count(&mut self, peer: PeerId, key: ConsumerKey, ack: &MessageAck) -> Result<(), Failure> {
        let is_individual = ack.ack_type == MessageAck::INDIVIDUAL;
        let count = if is_individual { 1 } else { ack.message_count.max(0) as u64 };
        match (ack.ack_type, &ack.transaction_id) {
            (MessageAck::DELIVERED, _) => self.consumers[key].widen(count),
            (MessageAck::REDELIVERED, _) => {}
            (MessageAck::STANDARD | MessageAck::INDIVIDUAL, Some(id)) => {
                let transaction = self.transactions.active(peer, id)?;
                self.transactions[transaction].enlist(key, count, []);
                self.consumers[key].widen(is_individual.into());
            }
            (MessageAck::STANDARD | MessageAck::INDIVIDUAL | MessageAck::POISON | MessageAck::EXPIRED, _) => {
                if ack.ack_type == MessageAck::EXPIRED {
                    self.count_expired(key, ack, count);
                }
                self.consumers[key].count_settled(count, self.now);
            }
            _ => return Err(unknown_type(ack)),
        }
        Ok(())
    }

    /// Counts the messages that have expired at a non-durable subscriber. The ack of a wildcard's names their topic.
    #[cold]
    fn count_expired(&mut self, key: ConsumerKey, ack: &MessageAck, count: u64) {
        let consumer = &self.consumers[key];
        let Some(backlog) = consumer.sole_backlog().and_then(|key| self.backlogs.get(key)) else { return };
        let named = ack.destination.as_ref().and_then(|name| self.destinations.find(name));
        let own = backlog.destination();
        let topic = named.filter(|topic| self.destinations[*topic].patterns().binary_search(&own).is_ok());
        let count = count.min(consumer.outstanding());
        self.destinations.count(topic.unwrap_or(own), |counters| counters.expired += count);
    }

    /// Applies an ack that names messages in flight.
    fn acknowledge_tracked(
        &mut self,
        peer: PeerId,
        key: ConsumerKey,
        ack: &MessageAck,
    ) -> Result<Reply, Failure> {
        let last = required(&ack.last_message_id, "last message id")?;
        if ack.ack_type == MessageAck::EXPIRED
            && self.consumers[key].is_partly_enlisted()
            && self.consumers[key].in_flight_mut().find(last, 0).is_none()
            && let Some(entry) = self.search_enlisted(peer, key, last)
        {
            // The stock client may acknowledge a message in its transaction first, and then find it expired.
            self.consumers[key].count_settled(1, self.now);
            return Ok(self.give_up_on(peer, vec![entry], ack));
        }
        let consumer = &mut self.consumers[key];
        let range = match ack.ack_type {
            MessageAck::DELIVERED | MessageAck::REDELIVERED => {
                // These acks name a recent message, so the search starts at the end of the list.
                if !consumer.is_partly_enlisted() && !consumer.in_flight_mut().has_recent(last) {
                    return Err(unmatched(ack, last));
                }
                if ack.ack_type == MessageAck::DELIVERED {
                    consumer.widen(ack.message_count.max(0) as u64);
                }
                return Ok(Reply::Done);
            }
            MessageAck::INDIVIDUAL => match consumer.in_flight_mut().find(last, 0) {
                Some(index) => index..index + 1,
                None => return Ok(Reply::Done),
            },
            MessageAck::STANDARD | MessageAck::POISON | MessageAck::EXPIRED => {
                covered_range(consumer, ack, last).ok_or_else(|| unmatched(ack, last))?
            }
            _ => return Err(unknown_type(ack)),
        };
        self.settle_range(peer, key, range, ack)
    }

    /// Settles the messages at these positions of a consumer's list, as the ack's type and transaction say.
    #[inline(always)]
    pub(super) fn settle_range(
        &mut self,
        peer: PeerId,
        key: ConsumerKey,
        range: Range<usize>,
        ack: &MessageAck,
    ) -> Result<Reply, Failure> {
        let consumer = &mut self.consumers[key];
        let count = consumer.in_flight().count_in(range.clone()) as u64;
        match (ack.ack_type, &ack.transaction_id) {
            (MessageAck::POISON | MessageAck::EXPIRED, _) => {
                let entries: Vec<InFlight> = consumer.in_flight().entries_in(range.clone()).collect();
                consumer.in_flight_mut().remove(range);
                consumer.count_settled(count, self.now);
                return Ok(self.give_up_on(peer, entries, ack));
            }
            (_, Some(id)) => {
                let transaction = self.transactions.active(peer, id)?;
                let transaction = &mut self.transactions[transaction];
                transaction.enlist(key, count, consumer.in_flight().entries_in(range.clone()));
                consumer.in_flight_mut().remove(range);
                consumer.widen((ack.ack_type == MessageAck::INDIVIDUAL).into());
                self.note_room_in_transaction(peer);
            }
            (_, None) => {
                consumer.count_settled(count, self.now);
                let mut in_flight = std::mem::take(consumer.in_flight_mut());
                #[cfg(feature = "admin")]
                if self.is_tracing() {
                    self.tracer.record_acks(in_flight.entries_in(range.clone()), self.now);
                }
                self.consume(in_flight.entries_in(range.clone()));
                in_flight.remove(range);
                *self.consumers[key].in_flight_mut() = in_flight;
            }
        }
        Ok(Reply::Done)
    }

    /// Takes a message back out of its transaction, and charges the search for it.
    #[cold]
    fn search_enlisted(&mut self, peer: PeerId, key: ConsumerKey, id: &MessageId) -> Option<InFlight> {
        let consumer = &self.consumers[key];
        self.budget.charge((consumer.outstanding() as usize - consumer.in_flight().len()) / 8 * LOOK);
        self.withdraw_enlisted(peer, key, id)
    }

    /// Settles messages that their consumers have acknowledged.
    pub(in crate::broker) fn consume(&mut self, entries: impl Iterator<Item = InFlight>) {
        let mut entries = entries.peekable();
        while let Some(key) = entries.peek().map(|entry| entry.backlog) {
            let run = std::iter::from_fn(|| entries.next_if(|entry| entry.backlog == key));
            let Some(backlog) = self.backlogs.get_mut(key) else {
                run.for_each(drop);
                continue;
            };
            let (destination, mut waits, mut advised) = (backlog.destination(), Waits::default(), Vec::new());
            let wants_advisories = backlog.policy().advisory_for_consumed;
            if wants_advisories || !fast_path::is_on() {
                let run: Vec<InFlight> = run.collect();
                let read = |entry: &InFlight| backlog.read_one(entry.slot.seq, &mut self.store);
                advised.extend(run.iter().filter(|_| wants_advisories).flat_map(read));
                let mut releases = self.store.releases();
                for entry in run {
                    waits.add(self.now - entry.arrived_at);
                    backlog.settle(entry.slot, &mut releases);
                }
            } else {
                // The fast path settles consecutive messages as one run.
                let mut releases = self.store.releases();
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
            self.destinations.count(destination, |counters| {
                counters.dequeued += waits.count;
                counters.waits.merge(waits);
            });
            advised.iter().for_each(|message| self.advise_consumed(destination, message));
            self.note_room_in(key);
        }
    }

    pub(in crate::broker) fn take_back(&mut self, entry: InFlight, more_redeliveries: u32) {
        if let Some(backlog) = self.backlogs.get_mut(entry.backlog) {
            backlog.put_back(entry.slot, entry.redeliveries.saturating_add(more_redeliveries));
            backlog.watch_returned_expiry(entry.backlog, self.now, &mut self.tasks);
            self.ready.mark_dirty(entry.backlog, backlog);
        }
    }
}

/// Returns the range of a consumer's messages in flight that an ack covers.
#[inline]
fn covered_range(consumer: &mut Consumer, ack: &MessageAck, last: &MessageId) -> Option<Range<usize>> {
    let (is_partly_enlisted, was_reminded) = (consumer.is_partly_enlisted(), consumer.was_reminded());
    let (in_flight, count) = (consumer.in_flight_mut(), ack.message_count.max(0) as usize);
    let Some(start) = ack.first_message_id.as_ref().map_or(Some(0), |first| in_flight.find(first, 0)) else {
        // Until an XA branch is committed, the client names its messages again in the acks of the next branch.
        return (ack.transaction_id.is_some() && is_partly_enlisted).then(|| {
            let end = in_flight.find(last, 0).map_or(0, |position| position + 1);
            in_flight.run_before(end, count.saturating_sub(1))
        });
    };
    if let Some(range) = in_flight.run_ending_with(start, count, last) {
        return Some(range);
    }
    // The stock client counts the messages of an ack that it was reminded of again in its next ack.
    let must_count = ack.ack_type == MessageAck::STANDARD && ack.transaction_id.is_none() && !was_reminded;
    if must_count { None } else { Some(start..in_flight.find(last, start)? + 1) }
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

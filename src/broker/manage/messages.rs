//! Browses, deletes, moves and retries the messages of a queue, in the order of their arrival.

use std::ops::Range;

use super::letters::origin_of_dead_letter;
use super::operations::{Browse, Fate, Found, Place, Sweep};
use super::pass::{Choice, Pass};
use super::purge::{DELETIONS_PER_SLICE, unreadable};
use crate::broker::Broker;
use crate::broker::backlog::FAILURE_CAUSE;
use crate::broker::commit::summary_of;
use crate::broker::consume::{ORIGINAL_EXPIRATION, ORIGINAL_SEQUENCE, RECIPIENTS, VISITED};
use crate::broker::scheduler::REDELIVERY_DELAY;
use crate::broker::space::{Lack, Shortage, Source};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::{Destination, Failure, FailureKind, Message};
use crate::store::{Id, Seq};

const READS_PER_SLICE: usize = 256;
const BYTES_PER_SLICE: usize = 512 << 10;

impl Pass {
    /// Reads a prefix of `seqs`, and returns the chosen messages among them.
    fn read(&mut self, broker: &mut Broker, seqs: &[Seq]) -> Result<Vec<(Seq, Message)>, Failure> {
        let backlog = &broker.backlogs[self.backlog];
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        let messages = backlog.read(seqs, BYTES_PER_SLICE, &mut broker.store).map_err(unreadable)?;
        for (&seq, mut message) in seqs.iter().zip(messages) {
            (self.from, bytes) = (seq + 1, bytes + message.payload_len());
            message.redelivery_counter =
                message.redelivery_counter.saturating_add_unsigned(backlog.redeliveries(seq));
            if !matches!(&self.choice, Choice::Matching(selector) if !selector.matches(&message, message.redelivery_counter))
            {
                chosen.push((seq, *message));
            }
            // The read has limited only the stored messages, not those in memory.
            if bytes > BYTES_PER_SLICE {
                break;
            }
        }
        Ok(chosen)
    }
}

impl Browse {
    pub fn new(broker: &Broker, place: &Place, choice: Choice, from: Seq) -> Result<Self, Failure> {
        let pass = match place {
            Place::Queue(queue) => Pass::new(broker, queue, choice)?,
            Place::Subscription(client_id, name) => {
                Pass::over(broker, broker.subscription_named(client_id, name)?, choice)
            }
        };
        Ok(Self(Pass { from, end: pass.end.min(broker.backlogs[pass.backlog].visible_end()), ..pass }))
    }

    /// Returns the messages that one slice finds, which may be none or more than `wanted`. Returns `None` at the end.
    pub fn step(&mut self, broker: &mut Broker, wanted: usize) -> Result<Option<Vec<Found>>, Failure> {
        let count = if matches!(self.0.choice, Choice::Matching(_)) {
            READS_PER_SLICE
        } else {
            wanted.min(READS_PER_SLICE)
        };
        let seqs = self.0.ahead(broker, count)?;
        if seqs.is_empty() {
            return Ok(None);
        }
        let mut chosen = self.0.read(broker, &seqs)?;
        chosen.retain(|(seq, _)| !broker.backlogs[self.0.backlog].prepared().contains(*seq));
        let found = chosen.into_iter().map(|(sequence, message)| Found {
            sequence,
            is_in_flight: broker.is_in_flight(self.0.backlog, sequence, &message),
            message,
        });
        Ok(Some(found.collect()))
    }

    /// Counts the messages of one slice, and reads them only for a selector. Returns `None` at the end.
    pub fn count(&mut self, broker: &mut Broker) -> Result<Option<usize>, Failure> {
        if matches!(self.0.choice, Choice::Matching(_)) {
            return Ok(self.step(broker, READS_PER_SLICE)?.map(|found| found.len()));
        }
        let seqs = self.0.ahead(broker, DELETIONS_PER_SLICE)?;
        let Some(last) = seqs.last() else { return Ok(None) };
        self.0.from = last + 1;
        let prepared = broker.backlogs[self.0.backlog].prepared();
        Ok(Some(seqs.iter().filter(|seq| !prepared.contains(**seq)).count()))
    }

    /// Returns the queue, or what the subscription subscribes to.
    pub fn destination(&self) -> &Destination {
        &self.0.queue
    }

    /// Returns the first sequence number of the messages that have come too late for this pass.
    pub fn end(&self) -> Seq {
        self.0.end
    }
}

impl Sweep {
    pub fn new(
        broker: &mut Broker,
        queue: &Destination,
        choice: Choice,
        fate: Fate,
    ) -> Result<Self, Failure> {
        let pass = Pass::new(broker, queue, choice)?;
        match &fate {
            Fate::Move(to) if to == queue => {
                return Err(
                    FailureKind::InvalidDestination.because(format_args!("The messages are in {to} already"))
                );
            }
            Fate::Move(to) => broker.open_as_operator(to)?,
            Fate::Delete | Fate::Retry => {}
        }
        Ok(Self { pass, fate, limit: u64::MAX, count: 0, skipped: 0 })
    }

    /// Confines a new sweep to a range of sequence numbers, and to `limit` messages.
    pub fn narrow(&mut self, range: Range<Seq>, limit: u64) {
        (self.pass.from, self.pass.end, self.limit) = (range.start, self.pass.end.min(range.end), limit);
    }

    pub fn is_at_limit(&self) -> bool {
        self.count >= self.limit
    }

    /// Returns the first sequence number that the sweep has yet to handle.
    pub fn position(&self) -> Seq {
        self.pass.from
    }

    /// Handles one slice of messages, and returns whether the sweep is done.
    pub fn step(&mut self, broker: &mut Broker) -> Result<bool, Failure> {
        let before = self.count;
        if matches!(self.fate, Fate::Delete) && !matches!(self.pass.choice, Choice::Matching(_)) {
            let Some((deleted, held)) = self.pass.delete(broker, self.limit - before)? else {
                return Ok(true);
            };
            (self.count, self.skipped) = (before + deleted, self.skipped + held);
            return Ok(false);
        }
        let seqs = self.pass.ahead(broker, READS_PER_SLICE)?;
        if seqs.is_empty() {
            return Ok(true);
        }
        self.pass.prepare_to_take(broker, &seqs);
        let outcome = self.take_all(broker, &seqs);
        self.pass.note_taken(broker, self.count - before);
        outcome.map(|()| false)
    }

    /// Handles a prefix of `seqs`. The rest is left to the next slice if the turn is spent, or the store is reclaiming.
    fn take_all(&mut self, broker: &mut Broker, seqs: &[Seq]) -> Result<(), Failure> {
        let used_before = broker.budget.used();
        for (seq, message) in self.pass.read(broker, seqs)? {
            let is_over = self.is_at_limit() || broker.is_slice_over(broker.budget.used() - used_before);
            match (!is_over).then(|| self.take(broker, seq, message)) {
                Some(Ok(())) => {}
                Some(Err(shortage)) if shortage.lack != Lack::Reclaim => {
                    self.pass.from = seq;
                    return Err(broker.refusal_for(&shortage));
                }
                _ => {
                    self.pass.from = seq;
                    break;
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, broker: &mut Broker, seq: Seq, mut message: Message) -> Result<(), Shortage> {
        let source = Source::Backlog(self.pass.backlog, seq);
        let backlog = &broker.backlogs[self.pass.backlog];
        let slot = backlog.slot_of(&summary_of(seq, &message));
        let recipients = broker.recipients_for_retry(&message).filter(|_| matches!(self.fate, Fate::Retry));
        // A letter that an operator has sent on may become a dead letter again.
        if message.property(VISITED.as_bytes()).is_some() {
            message.edit_properties(&[VISITED], &[]);
        }
        let targets = match &self.fate {
            _ if !broker.is_unheld(self.pass.backlog, seq) => None,
            Fate::Delete => Some(Vec::new()),
            Fate::Move(to) => {
                let from = message.destination.replace(to.clone());
                // A dead letter remembers where it failed, wherever it is moved to.
                message.original_destination = origin_of_dead_letter(&message).cloned().or(from);
                let targets = broker.find_targets(&message);
                broker.if_taken(source, targets, None, &message)?
            }
            Fate::Retry => {
                match origin_of_dead_letter(&message).and_then(|origin| broker.ensure_destination(origin)) {
                    Some(origin) => {
                        (message.destination, message.expiration) = (message.original_destination.take(), 0);
                        message.edit_properties(
                            &[
                                FAILURE_CAUSE,
                                ORIGINAL_EXPIRATION,
                                ORIGINAL_SEQUENCE,
                                RECIPIENTS,
                                REDELIVERY_DELAY,
                            ],
                            &[],
                        );
                        broker.if_taken(source, vec![origin], recipients.as_deref(), &message)?
                    }
                    None => None,
                }
            }
        };
        let Some(targets) = targets else {
            self.skipped += 1;
            return Ok(());
        };
        broker.take_out(self.pass.backlog, slot);
        (message.redelivery_counter, message.transaction_id) = (0, None);
        if let (Some(readers), &[topic]) = (recipients, &targets[..]) {
            broker.publish_for(topic, &readers, Box::new(message));
        } else {
            let id = broker.next_id();
            broker.route_to(targets, id, Box::new(message));
        }
        self.count += 1;
        Ok(())
    }
}

impl Broker {
    /// Returns the targets if they have room and one of them would keep the message. A topic without subscribers
    /// would not. With `readers`, only those subscriptions count.
    fn if_taken(
        &mut self,
        source: Source,
        targets: Vec<DestinationKey>,
        readers: Option<&[Id]>,
        message: &Message,
    ) -> Result<Option<Vec<DestinationKey>>, Shortage> {
        let logs =
            targets.iter().flat_map(|target| self.destinations[*target].patterns().iter().chain([target]));
        let is_taken = logs
            .flat_map(|log| self.destinations[*log].backlogs())
            .map(|backlog| &self.backlogs[*backlog])
            .filter(|backlog| readers.is_none_or(|readers| readers.binary_search(&backlog.reader()).is_ok()))
            .any(|backlog| backlog.filter().admits(message));
        if is_taken {
            self.room_for_move(source, &targets, 0, message).map(|()| Some(targets))
        } else {
            Ok(None)
        }
    }

    /// A message that is held is either in flight, or reserved for the owner of its group.
    fn is_in_flight(&self, key: BacklogKey, seq: Seq, message: &Message) -> bool {
        let backlog = &self.backlogs[key];
        let owner = message.group_id.as_ref().and_then(|group| backlog.bindings().busy_owner(group));
        let holds = |owner| {
            self.consumers[owner].in_flight().iter().any(|it| (it.backlog, it.slot.seq) == (key, seq))
        };
        !self.is_unheld(key, seq) && owner.is_none_or(holds)
    }
}

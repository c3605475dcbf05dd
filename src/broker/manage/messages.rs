//! Browsing, deleting, moving and retrying the messages of a queue, in the order of their arrival.

use crate::broker::Broker;
use crate::broker::backlog::{Backlog, Releases, Slot, summary_of};
use crate::broker::consume::dead_letter::{FAILURE_CAUSE, ORIGINAL_EXPIRATION, REDELIVERY_DELAY};
use crate::broker::publish::flow::Claim;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::{Destination, Failure, FailureKind, Message};
use crate::selector::Selector;
use crate::store::{Seq, StoreError};

const READS_PER_SLICE: usize = 256;
const BYTES_PER_SLICE: usize = 512 << 10;
/// A purge reads only the index.
const DELETIONS_PER_SLICE: usize = 2048;

pub enum Choice {
    All,
    Matching(Selector),
    Listed(Vec<Seq>),
}

/// A pass over what a queue held when the pass began, so that it ends however busy the queue is.
struct Pass {
    queue: Destination,
    backlog: BacklogKey,
    choice: Choice,
    from: Seq,
    end: Seq,
}

impl Pass {
    fn new(broker: &Broker, queue: &Destination, mut choice: Choice) -> Result<Self, Failure> {
        let backlog = broker.backlog_of(queue)?;
        if let Choice::Listed(seqs) = &mut choice {
            seqs.sort_unstable();
            seqs.dedup();
        }
        let end = broker.destinations[broker.backlogs[backlog].place].next_seq;
        Ok(Self { queue: queue.clone(), backlog, choice, from: 0, end })
    }

    /// The next of those that are unacknowledged; none at the end.
    fn ahead(&self, broker: &Broker, count: usize) -> Result<Vec<Seq>, Failure> {
        let gone =
            || FailureKind::NoSuchDestination.because(format_args!("{} was removed meanwhile", self.queue));
        let lanes = &broker.backlogs.get(self.backlog).ok_or_else(gone)?.lanes;
        let mut seqs: Vec<Seq> = match &self.choice {
            Choice::Listed(seqs) => {
                let rest = seqs[seqs.partition_point(|seq| *seq < self.from)..].iter().copied();
                rest.filter(|seq| *seq < self.end && lanes.iter().any(|lane| lane.live.contains(*seq)))
                    .take(count)
                    .collect()
            }
            _ => lanes.iter().flat_map(|lane| lane.live.iter_from(self.from).take(count)).collect(),
        };
        seqs.sort_unstable();
        seqs.truncate(seqs.partition_point(|seq| *seq < self.end).min(count));
        Ok(seqs)
    }

    /// Reads some of `seqs`, and gives those that are chosen.
    fn read(&mut self, broker: &mut Broker, seqs: &[Seq]) -> Result<Vec<(Seq, Message)>, Failure> {
        let backlog = &broker.backlogs[self.backlog];
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        let messages = backlog.read(seqs, BYTES_PER_SLICE, &mut *broker.store).map_err(unreadable)?;
        for (&seq, mut message) in seqs.iter().zip(messages) {
            (self.from, bytes) = (seq + 1, bytes + message.payload_len());
            message.redelivery_counter =
                message.redelivery_counter.saturating_add_unsigned(backlog.redeliveries(seq));
            if !matches!(&self.choice, Choice::Matching(selector) if !selector.matches(&message, message.redelivery_counter))
            {
                chosen.push((seq, *message));
            }
            // Those that are in memory come whatever their size.
            if bytes > BYTES_PER_SLICE {
                break;
            }
        }
        Ok(chosen)
    }
}

pub struct Found {
    pub sequence: Seq,
    pub message: Message,
    pub is_in_flight: bool,
    pub is_dead_letter: bool,
}

pub struct Browse(Pass);

impl Browse {
    pub fn new(broker: &Broker, queue: &Destination, choice: Choice, from: Seq) -> Result<Self, Failure> {
        let pass = Pass::new(broker, queue, choice)?;
        Ok(Self(Pass { from, end: pass.end.min(broker.backlogs[pass.backlog].visible_end()), ..pass }))
    }

    /// What one slice finds, which may be nothing, or more than `wanted`. `None` at the end.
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
        let chosen = self.0.read(broker, &seqs)?;
        let found = chosen.into_iter().map(|(sequence, message)| Found {
            sequence,
            is_in_flight: broker.is_in_flight(self.0.backlog, sequence, &message),
            is_dead_letter: origin_of_dead_letter(&message).is_some(),
            message,
        });
        Ok(Some(found.collect()))
    }
}

pub enum Fate {
    Delete,
    Move(Destination),
    /// Back to where a dead letter failed.
    Retry,
}

/// Takes messages out of a queue. Each leaves it and reaches its new place in one commit.
pub struct Sweep {
    pass: Pass,
    fate: Fate,
    pub count: u64,
    /// Chosen, but in flight or with nowhere to go.
    pub skipped: u64,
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
        Ok(Self { pass, fate, count: 0, skipped: 0 })
    }

    /// One slice. Whether all is done.
    pub fn step(&mut self, broker: &mut Broker) -> Result<bool, Failure> {
        let is_blind = matches!(self.fate, Fate::Delete) && !matches!(self.pass.choice, Choice::Matching(_));
        let seqs = self.pass.ahead(broker, if is_blind { DELETIONS_PER_SLICE } else { READS_PER_SLICE })?;
        let Some(&last) = seqs.last() else { return Ok(true) };
        let backlog = &mut broker.backlogs[self.pass.backlog];
        let place = backlog.place;
        if super::load::reserved(backlog) > 0 && !seqs.iter().all(|seq| is_waiting(backlog, *seq)) {
            backlog.bindings.cancel_reservations(&mut backlog.lanes);
        }
        broker.tasks.mark_dirty(self.pass.backlog, backlog);

        let before = self.count;
        let outcome = if is_blind {
            self.pass.from = last + 1;
            self.delete_unread(broker, seqs)
        } else {
            self.pass
                .read(broker, &seqs)?
                .into_iter()
                .try_for_each(|(seq, message)| self.take(broker, seq, message))
        };
        broker.count(place, |counters| counters.dequeued += self.count - before);
        broker.note_room();
        outcome.map(|()| false)
    }

    fn delete_unread(&mut self, broker: &mut Broker, mut seqs: Vec<Seq>) -> Result<(), Failure> {
        let (backlog, chosen) = (&mut broker.backlogs[self.pass.backlog], seqs.len());
        seqs.retain(|seq| is_waiting(backlog, *seq));
        let summaries = backlog.summarize(&seqs, &mut *broker.store).map_err(unreadable)?;
        let mut releases = Releases::to(&mut *broker.store);
        summaries.iter().for_each(|summary| backlog.discard(backlog.slot_of(summary), &mut releases));
        self.count += seqs.len() as u64;
        self.skipped += (chosen - seqs.len()) as u64;
        Ok(())
    }

    fn take(&mut self, broker: &mut Broker, seq: Seq, mut message: Message) -> Result<(), Failure> {
        let backlog = &broker.backlogs[self.pass.backlog];
        let slot: Slot = backlog.slot_of(&summary_of(seq, &message));
        let targets = match &self.fate {
            _ if !is_waiting(backlog, seq) => None,
            Fate::Delete => Some(Vec::new()),
            Fate::Move(to) => {
                let source = message.destination.replace(to.clone());
                // A dead letter remembers where it failed, wherever it is put.
                message.original_destination = origin_of_dead_letter(&message).cloned().or(source);
                let targets = broker.find_targets(&message);
                broker.if_taken(targets, &message)?
            }
            Fate::Retry => {
                match origin_of_dead_letter(&message).and_then(|origin| broker.ensure_destination(origin)) {
                    Some(origin) => {
                        (message.destination, message.expiration) = (message.original_destination.take(), 0);
                        message.edit_properties(&[FAILURE_CAUSE, ORIGINAL_EXPIRATION, REDELIVERY_DELAY], &[]);
                        broker.if_taken(vec![origin], &message)?
                    }
                    None => None,
                }
            }
        };
        let Some(targets) = targets else {
            self.skipped += 1;
            return Ok(());
        };
        broker.backlogs[self.pass.backlog].discard(slot, &mut Releases::to(&mut *broker.store));
        (message.redelivery_counter, message.transaction_id) = (0, None);
        let id = broker.next_id();
        broker.route_to(targets, id, Box::new(message));
        self.count += 1;
        Ok(())
    }
}

impl Broker {
    pub(super) fn backlog_of(&self, queue: &Destination) -> Result<BacklogKey, Failure> {
        if !queue.is_queue() {
            return Err(FailureKind::InvalidDestination
                .because(format_args!("This needs a queue, and {queue} is a topic")));
        }
        Ok(self.destinations[self.existing_destination(queue)?].backlogs[0])
    }

    /// The targets, unless none would keep the message, as with a topic that nobody subscribes to.
    fn if_taken(
        &mut self,
        targets: Vec<DestinationKey>,
        message: &Message,
    ) -> Result<Option<Vec<DestinationKey>>, Failure> {
        self.check_room_as_operator(&targets, message, Claim::AsTargetsNeed)?;
        let logs =
            targets.iter().flat_map(|target| self.destinations[*target].patterns.iter().chain([target]));
        let is_taken = logs
            .flat_map(|log| &self.destinations[*log].backlogs)
            .any(|backlog| self.backlogs[*backlog].filter.admits(message));
        Ok(is_taken.then_some(targets))
    }

    /// One that is not waiting may also be reserved for its group's owner.
    fn is_in_flight(&self, key: BacklogKey, seq: Seq, message: &Message) -> bool {
        let backlog = &self.backlogs[key];
        let owner = message.group_id.as_ref().and_then(|group| backlog.bindings.groups.owner(group));
        let owner = owner
            .map(|binding| &backlog.bindings.table[binding])
            .filter(|binding| !binding.reserved.is_empty());
        !is_waiting(backlog, seq)
            && owner.is_none_or(|binding| {
                self.consumers[binding.consumer]
                    .dispatched
                    .iter()
                    .any(|out| (out.backlog, out.slot.seq) == (key, seq))
            })
    }
}

fn is_waiting(backlog: &Backlog, seq: Seq) -> bool {
    backlog.lanes.iter().any(|lane| lane.waiting.contains(seq))
}

fn origin_of_dead_letter(message: &Message) -> Option<&Destination> {
    let origin = message
        .original_destination
        .as_ref()
        .filter(|origin| (origin.is_queue() || !origin.is_wildcard()) && !origin.is_composite());
    origin.filter(|_| message.property(FAILURE_CAUSE.as_bytes()).is_some())
}

fn unreadable(error: StoreError) -> Failure {
    FailureKind::General.because(error)
}

//! Pauses a queue, walks over its messages and deletes them unread. A host can do so without the admin port.

use super::pass::{Choice, Pass};
use crate::broker::Broker;
use crate::broker::table::BacklogKey;
use crate::command::{Destination, Failure, FailureKind};
use crate::store::{Seq, StoreError};

/// A purge reads only the index.
pub(super) const DELETIONS_PER_SLICE: usize = 2048;

impl Pass {
    pub fn new(broker: &Broker, queue: &Destination, choice: Choice) -> Result<Self, Failure> {
        Ok(Self::over(broker, broker.backlog_of(queue)?, choice))
    }

    pub(super) fn over(broker: &Broker, backlog: BacklogKey, mut choice: Choice) -> Self {
        if let Choice::Listed(seqs) = &mut choice {
            seqs.sort_unstable();
            seqs.dedup();
        }
        let destination = &broker.destinations[broker.backlogs[backlog].destination()];
        Self { queue: destination.name().clone(), backlog, choice, from: 0, end: destination.end_seq() }
    }

    /// Returns the next `count` unacknowledged messages. The list is empty at the end of the pass.
    pub(super) fn ahead(&self, broker: &Broker, count: usize) -> Result<Vec<Seq>, Failure> {
        let gone =
            || FailureKind::NoSuchDestination.because(format_args!("{} was removed meanwhile", self.queue));
        let lanes = broker.backlogs.get(self.backlog).ok_or_else(gone)?.lanes();
        let mut seqs: Vec<Seq> = match &self.choice {
            Choice::Listed(seqs) => {
                let rest = seqs[seqs.partition_point(|seq| *seq < self.from)..].iter().copied();
                rest.filter(|seq| *seq < self.end && lanes.iter().any(|lane| lane.live().contains(*seq)))
                    .take(count)
                    .collect()
            }
            _ => lanes.iter().flat_map(|lane| lane.live().iter_from(self.from).take(count)).collect(),
        };
        seqs.sort_unstable();
        seqs.truncate(seqs.partition_point(|seq| *seq < self.end).min(count));
        Ok(seqs)
    }

    /// Deletes one slice of at most `count_max` messages. Returns how many it has deleted and how many are in flight,
    /// or `None` at the end of the pass.
    pub fn delete(&mut self, broker: &mut Broker, count_max: u64) -> Result<Option<(u64, u64)>, Failure> {
        let mut seqs = self.ahead(broker, count_max.min(DELETIONS_PER_SLICE as u64) as usize)?;
        let Some(&last) = seqs.last() else { return Ok(None) };
        self.prepare_to_take(broker, &seqs);
        let (key, chosen) = (self.backlog, seqs.len() as u64);
        seqs.retain(|seq| broker.is_unheld(key, *seq));
        for summary in broker.backlogs[key].summarize(&seqs, &mut broker.store).map_err(unreadable)? {
            broker.take_out(key, broker.backlogs[key].slot_of(&summary));
        }
        let deleted = seqs.len() as u64;
        self.note_taken(broker, deleted);
        self.from = last + 1;
        Ok(Some((deleted, chosen - deleted)))
    }

    /// Makes the messages that are reserved for the owner of their group wait again, if `seqs` may have any.
    pub(super) fn prepare_to_take(&self, broker: &mut Broker, seqs: &[Seq]) {
        let backlog = &mut broker.backlogs[self.backlog];
        if backlog.reserved() > 0 && !seqs.iter().all(|seq| backlog.is_waiting(*seq)) {
            backlog.cancel_reservations();
        }
        broker.ready.mark_dirty(self.backlog, backlog);
    }

    pub(super) fn note_taken(&self, broker: &mut Broker, count: u64) {
        let destination = broker.backlogs[self.backlog].destination();
        broker.destinations.count(destination, |counters| counters.dequeued += count);
        broker.note_room_in(self.backlog);
    }
}

impl Broker {
    pub fn pause_as_operator(&mut self, queue: &Destination, is_paused: bool) -> Result<(), Failure> {
        let key = self.backlog_of(queue)?;
        let backlog = &mut self.backlogs[key];
        backlog.set_paused(is_paused);
        self.ready.mark_dirty(key, backlog);
        let destination = backlog.destination();
        if self.destinations[destination].is_stored() {
            self.store_destination(destination);
        }
        Ok(())
    }

    pub(super) fn backlog_of(&self, queue: &Destination) -> Result<BacklogKey, Failure> {
        if !queue.is_queue() {
            return Err(FailureKind::InvalidDestination
                .because(format_args!("This needs a queue, and {queue} is a topic")));
        }
        Ok(self.destinations[self.existing_destination(queue)?].queue_backlog())
    }

    /// Whether a message waits for a consumer, or to be dead-lettered.
    pub(super) fn is_unheld(&self, key: BacklogKey, seq: Seq) -> bool {
        self.backlogs[key].is_waiting(seq) || self.failures.contains(key, seq)
    }
}

pub(super) fn unreadable(error: StoreError) -> Failure {
    FailureKind::General.because(error)
}

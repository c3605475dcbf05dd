//! Finds expired messages that no consumer comes for, in the index and in slices.

use crate::broker::backlog::{Backlog, Releases};
use crate::broker::consume::dead_letter::Cause;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::{Task, Tasks};
use crate::broker::{Broker, millis};
use crate::command::{Message, Millis};
use crate::store::{Seq, StoreError};

const SWEEP_SLICE: usize = 4096;
const EXPIRIES_PER_SLICE: usize = 256;
const EXPIRED_BYTES_PER_SLICE: usize = 1 << 20;

#[derive(Default)]
pub struct Expiry {
    pub planned: Option<Millis>,
    /// Whether any of its messages has had a time to live.
    is_needed: bool,
    /// How far the present sweep has come, by lane and sequence.
    position: (usize, Seq),
    /// The earliest expiration that the present sweep has left behind.
    earliest: Option<Millis>,
}

impl Backlog {
    /// Plans a sweep for when that deadline has passed, though no sooner than the policy's period.
    #[inline]
    pub fn watch_expiry(&mut self, key: BacklogKey, deadline: Millis, now: Millis, tasks: &mut Tasks) {
        self.expiry.is_needed = true;
        let period = millis(self.policy.expire_messages_period);
        if self.expiry.position != (0, 0) {
            self.expiry.earliest = self.expiry.earliest.into_iter().chain([deadline]).min();
        } else if period > 0 {
            let at = deadline.saturating_add(1).max(now.saturating_add(period));
            tasks.plan_once(&mut self.expiry.planned, at, Task::Expire(key));
        }
    }
}

impl Broker {
    /// A sweep passes over what is in flight, so what comes back needs another.
    pub(in crate::broker) fn watch_returned_expiry(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        if backlog.expiry.is_needed {
            backlog.watch_expiry(key, self.now, self.now, &mut self.tasks);
        }
    }

    pub(in crate::broker) fn sweep_expired(&mut self, key: BacklogKey) {
        let Some(backlog) = self.backlogs.get_mut(key) else { return };
        backlog.expiry.planned = None;
        let (lane, from) = backlog.expiry.position;
        if (lane, from) == (0, 0) && backlog.bindings.cancel_reservations(&mut backlog.lanes) {
            // The sweep sees only what is waiting. The next dispatch sets the rest aside again.
            self.tasks.mark_dirty(key, backlog);
        }
        let seqs: Vec<Seq> = backlog.lanes[lane].waiting.iter_from(from).take(SWEEP_SLICE).collect();
        backlog.expiry.position = seqs.last().map_or((lane + 1, 0), |last| (lane, last + 1));
        if let Err(error) = self.expire_among(key, &seqs) {
            log::error!("some messages are not checked for expiry: {error}");
        }
        let backlog = &mut self.backlogs[key];
        if backlog.expiry.position.0 < backlog.lanes.len() {
            return self.tasks.plan_once(&mut backlog.expiry.planned, self.now, Task::Expire(key));
        }
        backlog.expiry.position = (0, 0);
        if let Some(deadline) = backlog.expiry.earliest.take() {
            backlog.watch_expiry(key, deadline, self.now, &mut self.tasks);
        }
    }

    fn expire_among(&mut self, key: BacklogKey, seqs: &[Seq]) -> Result<(), StoreError> {
        let (mut count, mut bytes) = (0, 0);
        for summary in self.backlogs[key].summarize(seqs, &mut *self.store)? {
            let backlog = &mut self.backlogs[key];
            if summary.deadline >= self.now {
                backlog.watch_expiry(key, summary.deadline, self.now, &mut self.tasks);
            } else if summary.deadline > 0 {
                if count == EXPIRIES_PER_SLICE || bytes > EXPIRED_BYTES_PER_SLICE {
                    backlog.expiry.position.1 = summary.seq;
                    break;
                }
                (count, bytes) = (count + 1, bytes + summary.size as usize);
                let message = backlog.read_one(summary.seq, &mut *self.store)?;
                backlog.discard(backlog.slot_of(&summary), &mut Releases::to(&mut *self.store));
                let place = backlog.place;
                self.expire(place, message);
            }
        }
        Ok(())
    }

    /// For a message that has expired, and is in no backlog any more.
    pub(in crate::broker) fn expire(&mut self, place: DestinationKey, message: Box<Message>) {
        self.count(place, |counters| {
            counters.expired += 1;
            counters.dequeued += 1;
        });
        self.advise_expired(place, &message);
        self.dead_letter(place, message, Cause::Expired);
        self.note_room();
    }
}

//! Sweeps backlogs for expired messages that no dispatch reaches. A sweep reads the index, in slices.

use super::dead_letter::Cause;
use crate::broker::Broker;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::Message;
use crate::store::{Seq, StoreError};

const SWEEP_SLICE: usize = 4096;
const EXPIRIES_PER_SLICE: usize = 256;
const EXPIRED_BYTES_PER_SLICE: usize = 1 << 20;

impl Broker {
    pub(in crate::broker) fn sweep_expired(&mut self, key: BacklogKey) {
        let Some(backlog) = self.backlogs.get_mut(key) else { return };
        // A sweep sees only waiting messages. The next dispatch reserves those of busy groups again.
        if !backlog.is_sweeping() && backlog.cancel_reservations() {
            self.ready.mark_dirty(key, backlog);
        }
        let seqs = backlog.begin_sweep_slice(SWEEP_SLICE);
        if let Err(error) = self.expire_among(key, &seqs) {
            log::error!("some messages are not checked for expiry: {error}");
        }
        self.backlogs[key].end_sweep_slice(key, self.now, &mut self.tasks);
    }

    fn expire_among(&mut self, key: BacklogKey, seqs: &[Seq]) -> Result<(), StoreError> {
        let (mut count, mut bytes) = (0, 0);
        for summary in self.backlogs[key].summarize(seqs, &mut self.store)? {
            let backlog = &mut self.backlogs[key];
            if summary.deadline >= self.now {
                backlog.watch_expiry(key, summary.deadline, self.now, &mut self.tasks);
            } else if summary.deadline > 0 {
                if count == EXPIRIES_PER_SLICE || bytes > EXPIRED_BYTES_PER_SLICE {
                    backlog.pause_sweep_at(summary.seq);
                    break;
                }
                (count, bytes) = (count + 1, bytes + summary.size as usize);
                let message = backlog.read_one(summary.seq, &mut self.store)?;
                backlog.discard(backlog.slot_of(&summary), &mut self.store.releases());
                let destination = backlog.destination();
                self.expire(destination, message);
            }
        }
        Ok(())
    }

    /// Counts, announces and dead-letters an expired message that has left its backlog.
    pub(in crate::broker) fn expire(&mut self, destination: DestinationKey, message: Box<Message>) {
        self.destinations.count(destination, |counters| {
            counters.expired += 1;
            counters.dequeued += 1;
        });
        self.advise_expired(destination, &message);
        self.dead_letter(destination, message, Cause::Expired);
        self.note_room();
    }
}

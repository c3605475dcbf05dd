//! Sweeps backlogs for expired messages that no dispatch reaches. A sweep reads the index, in slices.

use super::failures::Cause;
use crate::broker::Broker;
use crate::broker::table::BacklogKey;
use crate::store::{Seq, StoreError};

const SWEEP_SLICE: usize = 4096;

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
        let mut units = 0;
        for summary in self.backlogs[key].summarize(seqs, &mut self.store)? {
            let is_slice_over = self.is_slice_over(units);
            let backlog = &mut self.backlogs[key];
            if summary.deadline >= self.now {
                backlog.watch_expiry(key, summary.deadline, self.now, &mut self.tasks);
            } else if summary.deadline > 0 {
                if is_slice_over {
                    backlog.pause_sweep_at(summary.seq);
                    break;
                }
                let message = backlog.read_one(summary.seq, &mut self.store)?;
                let slot = backlog.slot_of(&summary);
                backlog.claim(slot);
                units += self.fail(key, slot, &message, &Cause::Expired, None);
            }
        }
        Ok(())
    }
}

//! Decides when a dispatch reads messages from the store, and how many.

use super::bodies::{PAGE_BYTES_MAX, Paging, SMALL_PAGE_BYTES_MAX};
use super::dispatch::{Dispatching, Outcome, REJECT};
use super::state::Backlog;
use crate::broker::budget::{BYTES_PER_UNIT, COPY, LOOK};
use crate::broker::peer::OutputSink;
use crate::store::{Id, Seq, StoreError};

/// With more consumers than this, `lazy_dispatch` reads a whole page instead of adding up their credit.
const LAZY_CONSUMERS_MAX: usize = 1024;

impl<O> Dispatching<'_, O> {
    #[inline]
    pub(super) fn paging(&mut self, log: Id, count_max: usize) -> Paging<'_> {
        let bytes_max = if self.has_bystanders { SMALL_PAGE_BYTES_MAX } else { PAGE_BYTES_MAX };
        Paging { store: self.store, memory: self.memory, log, count_max, bytes_max }
    }
}

impl Backlog {
    /// Whether the message would have to be read, and that is left to a later turn.
    pub(super) fn puts_off_read(&mut self, seq: Seq, context: &mut Dispatching<'_, impl OutputSink>) -> bool {
        if self.bodies.get(seq).is_some() {
            return false;
        }
        context.outcome.pages_at = match std::mem::replace(&mut context.outcome.has_paged, true) {
            true => Some(context.now),
            false => self.bodies.awaits_cache(self.log, seq, context.store).then_some(context.now + 1),
        };
        context.outcome.pages_at.is_some()
    }

    /// Returns how many messages a page-in may read.
    pub(super) fn page_size(&self, context: &mut Dispatching<'_, impl OutputSink>) -> usize {
        if !self.policy.lazy_dispatch {
            return self.policy.max_page_size;
        }
        let size_max = self.policy.max_page_size as u64;
        let mut credit = 0;
        for (count, consumer) in self.bindings.consumers().enumerate() {
            credit += context.consumers[consumer].credit();
            context.outcome.work += LOOK;
            if credit >= size_max || count == LAZY_CONSUMERS_MAX {
                return self.policy.max_page_size.max(1);
            }
        }
        credit.max(1) as usize
    }

    /// Returns how many messages the load of `seq` may read, and whether it has to read at all.
    #[inline]
    pub(super) fn plan_load(
        &self,
        seq: Seq,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> (usize, bool) {
        if self.bodies.get(seq).is_some() { (1, false) } else { (self.page_size(context), true) }
    }

    #[inline]
    pub(super) fn charge_load(&self, is_read: bool, context: &mut Dispatching<'_, impl OutputSink>) {
        if is_read {
            context.outcome.work += COPY + (self.memory_bytes() - self.resident_bytes()) / BYTES_PER_UNIT;
        }
    }

    /// Drops a damaged message from the backlog, so that the others can go on. It stays in the store for a repair.
    /// Any other error may be temporary, and is returned.
    #[cold]
    pub(super) fn set_aside(
        &mut self,
        lane: usize,
        seq: Seq,
        error: StoreError,
        outcome: &mut Outcome,
    ) -> Result<(), StoreError> {
        if !matches!(error, StoreError::Damaged { .. }) {
            return Err(error);
        }
        // A damaged run has many messages, and one line does for them.
        outcome.set_aside += 1;
        if outcome.set_aside == 1 {
            log::error!(
                "one or more messages cannot be delivered, and are set aside for `wireloop store repair`: {error}"
            );
        }
        outcome.work += REJECT;
        self.lanes[lane].waiting.remove(seq);
        self.lanes[lane].live.remove(seq);
        Ok(())
    }
}

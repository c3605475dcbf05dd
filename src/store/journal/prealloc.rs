//! Allocates and zeroes space ahead of the journal's end.

use super::files::{Files, PAGE_LEN};
use super::sizes::Sizes;
use super::volume::OpenSegment;
use crate::store::StoreError;
use crate::store::disk::FileName;

/// A sync of at most this many bytes is dominated by the file system's bookkeeping, which zeroing ahead
/// avoids. For larger syncs, writing every page twice would cost more than it saves.
const SMALL_SYNC_LEN: u64 = 32 * 1024;
const SMALL_SYNCS_BEFORE_ZEROING: u32 = 8;

#[derive(Default)]
pub struct Preallocation {
    /// How far the active segment is allocated, and how far it has been written, if only with zeroes.
    allocated: u64,
    zeroed: u64,
    small_syncs: u32,
}

impl Preallocation {
    pub fn begin_segment(&mut self) {
        (self.allocated, self.zeroed) = (0, 0);
    }

    pub fn note_sync(&mut self, len: u64) {
        self.small_syncs = if len <= SMALL_SYNC_LEN { self.small_syncs.saturating_add(1) } else { 0 };
    }

    pub fn ahead_of(&self, active: &OpenSegment) -> u64 {
        self.allocated.saturating_sub(active.appender.len())
    }

    /// Allocates the active segment up to `step` bytes past its end.
    pub fn extend(&mut self, files: &mut Files, active: &OpenSegment, step: u64) -> Result<(), StoreError> {
        let len = active.appender.len();
        if self.allocated < len + step {
            files.allocate(FileName::Segment(active.id), self.allocated.max(len)..len + step)?;
            self.allocated = len + step;
        }
        Ok(())
    }

    /// Writes zeroes ahead of the journal's end, because an overwritten page syncs faster than one written
    /// for the first time.
    pub fn zero_ahead(
        &mut self,
        files: &mut Files,
        active: &OpenSegment,
        sizes: Sizes,
    ) -> Result<(), StoreError> {
        let start = self.zeroed.max(active.appender.len());
        let end = self.allocated.min(start + sizes.zeroes());
        let is_running_out = start - active.appender.len() < SMALL_SYNC_LEN;
        if self.small_syncs >= SMALL_SYNCS_BEFORE_ZEROING
            && is_running_out
            && start < end
            && files.gains_by_zeroes()
        {
            files.check_lock()?;
            // Write page by page: one long write makes large folios, and each sync would then go over a whole
            // folio.
            for page in (start / PAGE_LEN..end.div_ceil(PAGE_LEN)).map(|page| page * PAGE_LEN) {
                let span = page.max(start)..end.min(page + PAGE_LEN);
                let zeroes = &[0; PAGE_LEN as usize][..(span.end - span.start) as usize];
                files.write(FileName::Segment(active.id), span.start, zeroes)?;
            }
            (self.zeroed, self.small_syncs) = (end, 0);
        }
        Ok(())
    }
}

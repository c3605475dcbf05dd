//! Decides whether more messages fit, and preallocates disk space for them.

use super::Journal;
use super::files::PAGE_LEN;
use crate::store::disk::FileName;
use crate::store::{Durability, StoreError};

/// A sync of at most this many bytes is dominated by the file system's bookkeeping, which zeroing ahead
/// avoids. For larger syncs, writing every page twice would cost more than it saves.
const SMALL_SYNC_LEN: u64 = 32 * 1024;
const SMALL_SYNCS_BEFORE_ZEROING: u32 = 8;

#[derive(Default)]
pub struct Room {
    /// The total size of the messages appended since the store was opened.
    pub appended: u64,
    /// The device is known to have room until `appended` reaches this value.
    checked_until: u64,
    /// The device had no room for this many bytes when it was last asked.
    pub device_refused: Option<u64>,
    /// True if a request for room was refused since maintenance last ran.
    pub has_refused: bool,
    /// How far the active segment is allocated, and how far it has been written, if only with zeroes.
    allocated: u64,
    zeroed: u64,
    small_syncs: u32,
}

impl Room {
    pub fn begin_segment(&mut self) {
        (self.checked_until, self.allocated, self.zeroed) = (0, 0, 0);
    }

    pub fn recheck_device(&mut self) {
        self.checked_until = 0;
    }

    pub fn note_sync(&mut self, len: u64) {
        self.small_syncs = if len <= SMALL_SYNC_LEN { self.small_syncs.saturating_add(1) } else { 0 };
    }
}

impl Journal {
    #[inline]
    pub(super) fn used_bytes(&self) -> u64 {
        self.volumes[0].disk_bytes() + self.volumes[1].disk_bytes() + self.maintenance.disk_bytes()
    }

    /// The part of the limit that messages cannot use, since the reserve and the preallocated space count
    /// against it too.
    #[inline]
    pub(super) fn held_back(&self) -> u64 {
        self.sizes.reserve_max() + self.maintenance.checkpoint_len + PAGE_LEN + 2 * self.sizes.step()
    }

    #[inline]
    pub(super) fn is_within_limit(&self, bytes: u64) -> bool {
        (self.used_bytes() + self.held_back()).saturating_add(bytes) <= self.limit_bytes
    }

    #[inline]
    pub(super) fn admits(&mut self, bytes: u64) -> bool {
        let fits = self.is_within_limit(bytes)
            && (self.room.appended.saturating_add(bytes) <= self.room.checked_until
                || self.device_admits(bytes));
        self.room.has_refused |= !fits;
        fits
    }

    #[cold]
    fn device_admits(&mut self, bytes: u64) -> bool {
        if self.failure.is_some() || self.room.device_refused.is_some_and(|refused| bytes >= refused) {
            return false;
        }
        match self.preallocate(bytes) {
            Ok(true) => return true,
            Err(error) if !error.is_out_of_space() => self.fail(error),
            Ok(false) | Err(_) => self.room.device_refused = Some(bytes),
        }
        false
    }

    /// Fills up the reserve and preallocates the journal's next step, if the device has room for both and for
    /// `bytes`.
    fn preallocate(&mut self, bytes: u64) -> Result<bool, StoreError> {
        let active = &self.volumes[Durability::Persistent as usize].active;
        let (file, len) = (FileName::Segment(active.id), active.appender.len());
        let step = len.clamp(self.sizes.zeroes(), self.sizes.step());
        let reserve = self.reserve_wanted();
        // The margin is for file systems that cannot promise room, such as those that copy on write.
        let wanted = reserve.saturating_sub(self.files.reserve()) + step + self.sizes.step();
        if self.files.space()?.free < wanted.saturating_add(bytes) {
            return Ok(false);
        }
        self.files.check_lock()?;
        if self.files.reserve() < reserve {
            self.files.grow_reserve(reserve)?;
        }
        if self.room.allocated < len + step {
            self.files.allocate(file, self.room.allocated.max(len)..len + step)?;
            self.room.allocated = len + step;
        }
        self.room.checked_until = self.room.appended + bytes.max(step);
        Ok(true)
    }

    /// Gives freed space to the reserve before other programs can take it, or shrinks a reserve that has
    /// become too large for the store.
    pub(super) fn adjust_reserve(&mut self, freed: u64) -> Result<(), StoreError> {
        let (reserve, wanted) = (self.files.reserve(), self.reserve_wanted());
        if reserve > 2 * wanted {
            self.files.shrink_reserve(wanted)?;
        } else if (1..wanted).contains(&reserve) && freed > 0 {
            self.files.grow_reserve(wanted.min(reserve + freed))?;
        }
        Ok(())
    }

    fn reserve_wanted(&self) -> u64 {
        self.sizes.reserve(self.used_bytes()) + self.maintenance.checkpoint_len.next_multiple_of(PAGE_LEN)
    }

    /// Writes zeroes ahead of the journal's end, because an overwritten page syncs faster than one written
    /// for the first time.
    pub(super) fn zero_ahead(&mut self) -> Result<(), StoreError> {
        let active = &self.volumes[Durability::Persistent as usize].active;
        let start = self.room.zeroed.max(active.appender.len());
        let end = self.room.allocated.min(start + self.sizes.zeroes());
        let is_running_out = start - active.appender.len() < SMALL_SYNC_LEN;
        if self.room.small_syncs >= SMALL_SYNCS_BEFORE_ZEROING && is_running_out && start < end {
            self.files.check_lock()?;
            // Write page by page: one long write makes large folios, and each sync would then go over a whole
            // folio.
            for page in (start / PAGE_LEN..end.div_ceil(PAGE_LEN)).map(|page| page * PAGE_LEN) {
                let span = page.max(start)..end.min(page + PAGE_LEN);
                let zeroes = &[0; PAGE_LEN as usize][..(span.end - span.start) as usize];
                self.files.write(FileName::Segment(active.id), span.start, zeroes)?;
            }
            (self.room.zeroed, self.room.small_syncs) = (end, 0);
        }
        Ok(())
    }
}

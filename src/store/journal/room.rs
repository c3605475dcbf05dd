//! Decides what fits, within the limit and on the device.
//!
//! The journal only appends, so even a step that frees a message needs room until its old copy is reclaimed. The
//! capacity is therefore divided into three parts:
//!
//! | Part | Who may use it |
//! |---|---|
//! | The lowest, which is most of it | Everybody |
//! | The room for moves | Steps that free about as much as they write |
//! | The room for maintenance | Compaction, checkpoints and releases, which get the other parts back |
//!
//! On the device, the reserve file holds the two upper parts.

use super::files::PAGE_LEN;
use super::volume::Volume;
use super::{JOURNAL, Journal};
use crate::store::StoreError;

/// An empty store has about this many files, and each takes up whole pages.
const FILES_WHEN_EMPTY: u64 = 6;

#[derive(Default)]
pub struct Room {
    pub device_len: u64,
    /// The total size of the messages appended since the store was opened.
    pub appended: u64,
    /// Sends are known to fit until `appended` gets here, if no more than `checked_reserved` is reserved.
    checked_until: u64,
    checked_reserved: u64,
    /// The device's free bytes when they were last measured, and the value of `appended` then.
    device_free: Option<(u64, u64)>,
    /// The device had no room for this many bytes when it was last asked.
    pub device_refused: Option<u64>,
    /// True if a request for room was refused since maintenance last ran.
    pub has_refused: bool,
    /// The largest move that was refused since maintenance last ran.
    pub refused_move: Option<u64>,
    /// By how much the longest sealed segment exceeds the usual length.
    overshoot: u64,
    /// A store that was opened above its limit may use this much for moves, so that it can still be drained.
    ceiling: u64,
}

impl Room {
    pub fn on_device_of(device_len: u64) -> Self {
        Self { device_len, ..Self::default() }
    }
    pub fn recheck(&mut self) {
        self.checked_until = 0;
    }

    #[inline]
    pub fn was_checked_for(&self, bytes: u64) -> bool {
        self.appended.saturating_add(bytes) <= self.checked_until
    }

    /// Notes bytes other than messages that the store has taken.
    #[inline]
    pub fn note_other(&mut self, bytes: u64) {
        self.checked_until = self.checked_until.saturating_sub(bytes);
    }
}

impl Journal {
    #[inline]
    pub(super) fn used_bytes(&self) -> u64 {
        self.volumes[0].disk_bytes() + self.volumes[1].disk_bytes() + self.maintenance.disk_bytes()
    }

    /// Returns the bytes that are used, or that the next seals and checkpoints will write.
    fn owed_bytes(&self) -> u64 {
        let indexes: u64 = self.volumes.iter().map(|volume| volume.active.index.estimate_len()).sum();
        self.used_bytes() + indexes + self.checkpoints_to_come()
    }

    /// A new checkpoint is written while the old one still exists, and the one after it likewise.
    fn checkpoints_to_come(&self) -> u64 {
        let last = self.maintenance.checkpoint_len;
        2 * last.max(self.catalog.estimate_checkpoint_len()) - last + PAGE_LEN
    }

    /// Returns what is left of the limit for sends, if no segment is longer than usual.
    fn room_within_limit(&self) -> u64 {
        self.limit_bytes.saturating_sub(self.owed_bytes() + self.sizes.headroom())
    }

    /// Returns the room for sends once every message has gone, and only what is not worth reclaiming is left.
    fn room_when_empty(&self) -> u64 {
        let remainder = 2 * self.sizes.early_seal() + self.catalog.estimate_checkpoint_len();
        let checkpoints = self.maintenance.checkpoint_len + self.checkpoints_to_come();
        let on_device =
            self.sizes.reserve(remainder) + 2 * self.sizes.step() + (FILES_WHEN_EMPTY + 1) * PAGE_LEN;
        (self.sizes.capacity.saturating_sub(self.sizes.headroom()))
            .min(self.room.device_len.saturating_sub(on_device))
            .saturating_sub(remainder + checkpoints)
    }

    /// Returns by how much the longest segment will exceed the usual length, after `bytes` more. That much more room
    /// is held back, so that the largest message can be moved and its segment compacted.
    fn overshoot(&self, bytes: u64) -> u64 {
        let active = self.volumes.iter().map(|volume| volume.active.weight()).max().unwrap_or(0);
        let overshoot = active.saturating_add(bytes).saturating_sub(self.sizes.segment);
        overshoot.max(self.room.overshoot).min(self.sizes.capacity / 4)
    }

    /// Updates what depends on the set of segments.
    pub(super) fn note_segments_changed(&mut self) {
        let longest = self.volumes.iter().flat_map(|volume| volume.sealed.values()).map(|it| it.weight).max();
        self.room.overshoot = longest.unwrap_or(0).saturating_sub(self.sizes.segment);
        self.room.ceiling = self.room.ceiling.min(self.ceiling_for_now());
        self.room.recheck();
    }

    pub(super) fn note_opened(&mut self) {
        self.room.ceiling = if self.used_bytes() > self.limit_bytes { u64::MAX } else { 0 };
        self.note_segments_changed();
    }

    fn ceiling_for_now(&self) -> u64 {
        self.owed_bytes() + self.sizes.headroom() + self.room.overshoot
    }

    /// Returns what is left of the limit for moves and for maintenance together.
    fn room_below_ceiling(&self) -> u64 {
        self.limit_bytes.max(self.room.ceiling).saturating_sub(self.owed_bytes())
    }

    /// Whether the device, and not the limit, may be what leaves too little room.
    pub(super) fn is_device_short(&self) -> bool {
        self.room.device_free.is_none_or(|(free, _)| free < self.room_below_ceiling())
    }

    pub(super) fn is_full(&self) -> bool {
        self.room_within_limit() == 0
    }

    pub(super) fn room_for_sends(&self) -> u64 {
        let on_device = self.room.device_free.map_or(u64::MAX, |(free, appended)| {
            free.saturating_sub(self.room.appended - appended + self.device_wanted(0))
        });
        self.room_within_limit().min(on_device)
    }

    pub(super) fn could_admit(&self, bytes: u64, beside: u64) -> bool {
        // A message that is alone needs no room to be moved, since there is nothing to make room for.
        let to_move =
            if beside == 0 { 0 } else { self.room.overshoot.min(self.sizes.capacity / 4).max(bytes) };
        bytes.saturating_add(beside).saturating_add(to_move) <= self.room_when_empty()
    }

    #[inline]
    pub(super) fn admits(&mut self, bytes: u64, reserved: u64) -> bool {
        (self.room.was_checked_for(bytes) && reserved <= self.room.checked_reserved)
            || self.admits_after_checking(bytes, reserved)
    }

    #[cold]
    fn admits_after_checking(&mut self, bytes: u64, reserved: u64) -> bool {
        // A send that is too large to be moved needs no room for that.
        let with_its_move = self.room_when_empty().min(self.sizes.capacity / 2);
        let overshoot = self.overshoot(bytes).min(with_its_move.saturating_sub(bytes)).max(self.overshoot(0));
        let wanted = bytes.saturating_add(reserved);
        let spare = self.room_within_limit().checked_sub(wanted.saturating_add(overshoot));
        let Some(spare) = spare.filter(|_| !self.is_full() && self.device_admits(wanted, overshoot)) else {
            self.room.has_refused = true;
            return false;
        };
        // Each byte of a message can add one to the overshoot, and a part of one to the index.
        let window = (spare / 4).min(self.prealloc_step());
        (self.room.checked_until, self.room.checked_reserved) =
            (self.room.appended + window, reserved + window);
        true
    }

    fn device_admits(&mut self, bytes: u64, overshoot: u64) -> bool {
        if self.failure.is_some() || self.room.device_refused.is_some_and(|refused| bytes >= refused) {
            return false;
        }
        match self.claim_device(bytes, overshoot) {
            Ok(true) => {
                self.upgrade_format();
                return true;
            }
            Err(error) if !error.is_out_of_space() => self.fail(error),
            Ok(false) | Err(_) => self.room.device_refused = Some(bytes),
        }
        false
    }

    /// Returns the free bytes that the device must have besides those of a send: enough to fill up the reserve and to
    /// preallocate. The second step is a margin for file systems that cannot promise room, such as copy-on-write ones.
    /// What runs have saved stays free too, because a message that is moved may take its full length.
    fn device_wanted(&self, overshoot: u64) -> u64 {
        let missing = self.reserve_wanted(overshoot).saturating_sub(self.files.reserve());
        let savings: u64 = self.volumes.iter().map(Volume::savings).sum();
        missing + savings + self.prealloc_step() + self.sizes.step() + self.unwritten_bytes()
    }

    fn unwritten_bytes(&self) -> u64 {
        self.volumes.iter().map(|volume| volume.active.buffered()).sum()
    }

    /// Fills up the reserve and preallocates, if the device has room for both and for `bytes`.
    fn claim_device(&mut self, bytes: u64, overshoot: u64) -> Result<bool, StoreError> {
        let surplus =
            self.files.reserve().saturating_sub(self.reserve_wanted(overshoot).next_multiple_of(PAGE_LEN));
        let missing =
            self.device_wanted(overshoot).saturating_add(bytes).saturating_sub(self.measure_device()?);
        if missing > surplus {
            return Ok(false);
        }
        self.files.check_lock()?;
        if missing > 0 {
            self.files.shrink_reserve(self.files.reserve() - surplus)?;
        }
        let reserve = self.reserve_wanted(overshoot).min(self.reserve_allowed(bytes));
        // Each growth costs a sync, so a reserve that the limit squeezes does not follow every small change.
        if self.files.reserve() + self.sizes.slice() < reserve || self.files.reserve() < reserve / 2 {
            self.files.grow_reserve(reserve)?;
        }
        self.fit_reserve(bytes)?;
        self.preallocate().map(|()| true)
    }

    pub(super) fn measure_device(&mut self) -> Result<u64, StoreError> {
        let free = self.files.space()?.free;
        self.room.device_free = Some((free, self.room.appended));
        Ok(free)
    }

    pub(super) fn admits_move(&mut self, bytes: u64) -> bool {
        let fits = self.failure.is_none()
            && self.move_fits(bytes).unwrap_or_else(|error| {
                self.fail(error);
                false
            });
        if !fits {
            self.room.refused_move = self.room.refused_move.max(Some(bytes));
        }
        fits
    }

    /// A move must leave enough for the compaction of the longest segment. A large message has that segment almost to
    /// itself, so its own move leaves little of it to copy.
    pub(super) fn move_fits(&mut self, bytes: u64) -> Result<bool, StoreError> {
        let wanted = bytes.max(self.overshoot(0));
        if self.room_below_ceiling() < wanted.saturating_add(self.sizes.maintenance_room()) {
            return Ok(false);
        }
        let kept = self.sizes.kept_from_moves(self.used_bytes());
        Ok(self.room_on_device()? >= wanted.saturating_add(kept))
    }

    /// Returns the bytes that a compaction may write.
    pub(super) fn room_for_compaction(&mut self) -> Result<u64, StoreError> {
        let on_device =
            self.room_on_device()?.saturating_sub(self.sizes.kept_for_releases(self.used_bytes()));
        Ok(on_device.min(self.room_below_ceiling().saturating_sub(self.preallocated())))
    }

    /// Returns what the device can take, with the reserve, after the writes that are owed.
    fn room_on_device(&mut self) -> Result<u64, StoreError> {
        let owed = self.owed_bytes() - self.used_bytes() + self.unwritten_bytes();
        Ok(self.measure_device()?.saturating_add(self.files.reserve()).saturating_sub(owed))
    }

    fn reserve_wanted(&self, overshoot: u64) -> u64 {
        let checkpoints = self.checkpoints_to_come().next_multiple_of(PAGE_LEN);
        self.sizes.reserve(self.used_bytes()) + checkpoints + overshoot.max(self.overshoot(0))
    }

    /// The reserve is in the directory too, so it must leave room within the limit for what is about to be written.
    fn reserve_allowed(&self, bytes: u64) -> u64 {
        let coming = self.maintenance.compaction_bytes() + 2 * self.sizes.step() + PAGE_LEN;
        self.room_below_ceiling().saturating_sub(coming.saturating_add(bytes))
    }

    /// Shrinks the reserve if the directory would otherwise exceed the limit after `bytes` more.
    pub(super) fn fit_reserve(&mut self, bytes: u64) -> Result<(), StoreError> {
        let allowed = self.reserve_allowed(bytes);
        if self.files.reserve() > allowed {
            self.files.check_lock()?;
            // Shrinking by a little more saves a truncation for each message.
            self.files.shrink_reserve(allowed.saturating_sub(self.sizes.slice()))?;
        }
        Ok(())
    }

    /// Fits the reserve before a write, because it may have grown since that write was admitted.
    pub(super) fn make_way_for(&mut self, bytes: u64) {
        if self.failure.is_none()
            && let Err(error) = self.fit_reserve(bytes)
        {
            self.fail(error);
        }
    }

    /// Gives freed space to the reserve before other programs can take it, or shrinks a reserve that has become too
    /// large for the store.
    pub(super) fn adjust_reserve(&mut self) -> Result<(), StoreError> {
        let (reserve, wanted) = (self.files.reserve(), self.reserve_wanted(0));
        let allowed = wanted.min(self.reserve_allowed(0));
        let possible = allowed.min((reserve + self.measure_device()?) / PAGE_LEN * PAGE_LEN);
        // The first send makes the reserve. One that has been used up comes back while space is short.
        let is_in_use = reserve > 0 || self.maintenance.is_under_pressure();
        if reserve > 2 * wanted {
            self.files.shrink_reserve(wanted)?;
        } else if is_in_use && possible >= reserve + self.sizes.slice().max(PAGE_LEN) {
            self.files.grow_reserve(possible)?;
        }
        self.measure_device().map(drop)
    }

    fn prealloc_step(&self) -> u64 {
        self.volumes[JOURNAL].active.appender.len().clamp(self.sizes.zeroes(), self.sizes.step())
    }

    fn preallocate(&mut self) -> Result<(), StoreError> {
        let step = self.prealloc_step();
        self.prealloc.extend(&mut self.files, &self.volumes[JOURNAL].active, step)
    }

    fn preallocated(&self) -> u64 {
        self.prealloc.ahead_of(&self.volumes[JOURNAL].active)
    }
}

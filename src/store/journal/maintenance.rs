//! The journal's work between turns: sealing, checkpoints, reclaiming and removing, each in bounded slices.

use std::collections::VecDeque;
use std::mem;

use super::checkpoint::{CheckpointWriter, Position, Stage};
use super::read::ReadBuffers;
use super::reclaim::{Pressure, Reclaimer};
use super::record::Kind;
use super::segment::Segment;
use super::sizes::Sizes;
use super::syncs::Ticket;
use super::volume::OpenSegment;
use super::walk::{READ_COST, ReclaimContext};
use super::{JOURNAL, Journal, format};
use crate::command::Millis;
use crate::store::disk::{FileName, SyncTarget};
use crate::store::{Durability, Mark, StoreError};

/// A segment is not sealed early before it has this age.
const SEAL_PAUSE: Millis = 2000;
/// The pause between two steps of a removal that is not urgent, so that the loop mostly serves clients.
const REMOVAL_PAUSE: Millis = 4;
/// Garbage beyond this fraction of the limit could cause a send to be refused, and is removed at once.
const GARBAGE_SHARE_OF_LIMIT: u64 = 16;
const CHECKPOINT_PAUSE: Millis = 1000;
/// After this long without a change, the journal writes a sync marker and frees its buffers.
const IDLE_DELAY: Millis = 1000;
const LOCK_CHECK_PAUSE: Millis = 1000;
/// How often a full device is tried again.
const FULL_PAUSE: Millis = 250;
/// For this long after a refusal, the store counts as under pressure and reclaims space faster.
const PRESSURE: Millis = 1000;
/// While a move waits, a segment that may hold garbage is sealed at this age.
const STARVED_SEAL_PAUSE: Millis = 50;
const FULL_WARNING_PAUSE: Millis = 60_000;

/// The tasks of maintenance, in order of precedence.
#[derive(Clone, Copy)]
enum Task {
    Seal(Durability),
    SaveIndex(Durability),
    Remove,
    Checkpoint,
    Reclaim(Durability),
    Idle,
}

const TASKS: [Task; 9] = {
    use Durability::{Persistent, Spilled};
    [
        Task::Seal(Persistent),
        Task::Seal(Spilled),
        Task::SaveIndex(Persistent),
        Task::SaveIndex(Spilled),
        Task::Remove,
        Task::Checkpoint,
        Task::Reclaim(Spilled),
        Task::Reclaim(Persistent),
        Task::Idle,
    ]
};

/// Files that wait to be removed, with their remaining lengths.
#[derive(Default)]
struct Garbage {
    files: VecDeque<(FileName, u64)>,
    bytes: u64,
}

impl Garbage {
    fn add(&mut self, files: impl IntoIterator<Item = (FileName, u64)>) {
        self.files.extend(files.into_iter().inspect(|(_, len)| self.bytes += len));
    }

    fn take_from(&mut self, other: &mut Self) {
        self.add(mem::take(other).files);
    }
}

/// The state of maintenance. All of its times are readings of `clock`.
#[derive(Default)]
pub struct Maintenance {
    /// This clock follows the wall clock, but never goes back.
    clock: Millis,
    wall_clock: Option<Millis>,
    /// The values of `Room::appended` and of the mark when maintenance last ran.
    seen: (u64, Mark),
    /// The time of the last change, or `None` if the idle task has run since.
    idle_since: Option<Millis>,
    lock_checked: Millis,
    pressure_until: Millis,
    /// The size of a move that waits for room, and when to stop working for it unless it is asked for again.
    starved: Option<(u64, Millis)>,
    /// True if a move waits, and there is nothing left to reclaim.
    pub is_exhausted: bool,
    /// For each volume, true if a message has been released since its active segment began.
    has_released: [bool; 2],
    device_tried: Millis,
    next_full_warning: Millis,
    /// After a task runs out of space, all tasks that need space wait until this time.
    blocked_until: Millis,
    sealed_at: [Millis; 2],
    /// The journal's next segment, with the sync of its name.
    successor: Option<(OpenSegment, Ticket)>,
    reclaimers: [Reclaimer; 2],

    checkpoint: Option<CheckpointWriter>,
    checkpointed_at: Millis,
    pub checkpoint_len: u64,
    /// The bytes that were sealed or retired since the last checkpoint began: what the next one would gain.
    checkpoint_gain: u64,
    /// A segment's files pass through three stages. While `retired`, the checkpoint on disk still relies on
    /// them. Once `superseded`, the checkpoint that is being written does not. As `garbage`, no checkpoint
    /// does.
    retired: Garbage,
    superseded: Garbage,
    garbage: Garbage,
    /// The garbage that a backup has yet to read.
    pinned: Garbage,
    removed_at: Millis,
    /// The bytes of garbage to remove without a pause, so that removal stays ahead of writing and clear of
    /// the limit.
    removal_debt: u64,
}

impl Maintenance {
    pub fn new(checkpoint_len: u64, replayed_bytes: u64, leftovers: Vec<(FileName, u64)>) -> Self {
        let mut maintenance = Self {
            checkpoint_len,
            checkpoint_gain: replayed_bytes,
            has_released: [true, false],
            ..Self::default()
        };
        maintenance.garbage.add(leftovers);
        maintenance
    }

    #[inline]
    pub fn disk_bytes(&self) -> u64 {
        self.checkpoint_len
            + self.retired.bytes
            + self.superseded.bytes
            + self.garbage.bytes
            + self.pinned.bytes
    }

    /// Has the pinned garbage looked at again.
    pub fn unpin(&mut self) {
        self.garbage.take_from(&mut self.pinned);
    }

    /// Whether a backup keeps space from being freed.
    pub fn is_held_up(&self, is_checkpoint_pinned: bool) -> bool {
        self.pinned.bytes > 0 || (is_checkpoint_pinned && self.retired.bytes + self.superseded.bytes > 0)
    }

    pub fn is_under_pressure(&self) -> bool {
        self.pressure() > Pressure::None
    }

    fn pressure(&self) -> Pressure {
        match self.starved {
            Some(_) => Pressure::Starved,
            None if self.clock < self.pressure_until => Pressure::High,
            None => Pressure::None,
        }
    }

    #[inline]
    pub fn note_release(&mut self, durability: Durability) {
        (self.has_released[durability as usize], self.is_exhausted) = (true, false);
    }

    /// Returns the bytes that the compactions under way will have written when they end.
    pub fn compaction_bytes(&self) -> u64 {
        self.reclaimers.iter().map(Reclaimer::compaction_bytes).sum()
    }

    fn owe_removal(&mut self, bytes: u64) {
        self.removal_debt = (self.removal_debt + bytes).min(self.garbage.bytes);
    }

    fn removal_due(&self) -> Option<Millis> {
        let is_urgent = self.is_under_pressure() || self.removal_debt > 0;
        self.garbage.files.front().map(|_| if is_urgent { 0 } else { self.removed_at + REMOVAL_PAUSE })
    }

    fn retire(&mut self, segment: &Segment) {
        let files =
            [(FileName::Segment(segment.id), segment.len), (FileName::Index(segment.id), segment.index_len)];
        match segment.id.durability {
            Durability::Persistent => {
                self.retired.add(files);
                self.checkpoint_gain += segment.disk_bytes();
            }
            Durability::Spilled => self.garbage.add(files),
        }
    }
}

impl Journal {
    /// Runs the tasks that are due, and returns the longest time that may pass until the next call.
    pub(super) fn run_maintenance(&mut self, wall_clock: Millis) -> Result<Option<Millis>, StoreError> {
        let appended = self.observe(wall_clock);
        let now = self.maintenance.clock;
        if now >= self.maintenance.lock_checked + LOCK_CHECK_PAUSE {
            self.maintenance.lock_checked = now;
            self.files.check_lock()?;
        }
        self.prealloc.zero_ahead(&mut self.files, &self.volumes[JOURNAL].active, self.sizes)?;
        self.track_starvation()?;
        self.fit_reserve(0)?;
        self.maintenance.owe_removal(2 * appended);
        let surplus =
            self.maintenance.garbage.bytes.saturating_sub(self.limit_bytes / GARBAGE_SHARE_OF_LIMIT);
        self.maintenance.removal_debt = self.maintenance.removal_debt.max(surplus);
        // Maintenance must keep pace with turns that write a lot, or garbage would pile up.
        let (mut budget, used_before) = (self.sizes.slice() + appended, self.used_bytes());
        while budget > 0
            && let Some(task) = TASKS.into_iter().find(|&task| self.due(task).is_some_and(|due| due <= now))
        {
            self.files.check_lock()?;
            budget = budget.saturating_sub(match self.perform(task) {
                Err(error) if error.is_out_of_space() && self.failure.is_none() => {
                    self.maintenance.blocked_until = now + FULL_PAUSE;
                    READ_COST
                }
                cost => cost?,
            });
        }
        if !self.pins.is_empty() {
            self.review_pins();
        }
        let next_task = TASKS.into_iter().filter_map(|task| self.due(task)).min();
        self.maintenance.is_exhausted =
            self.maintenance.starved.is_some() && !TASKS.into_iter().any(|task| self.may_free(task));
        let next_try = self.revisit_refusals(self.used_bytes() < used_before);
        Ok(next_task.into_iter().chain(next_try).min().map(|due| (due - now).max(0)))
    }

    /// The store is starved from the refusal of a move until that move fits, or is no longer asked for.
    fn track_starvation(&mut self) -> Result<(), StoreError> {
        let now = self.maintenance.clock;
        let refused = self.room.refused_move.take().map(|bytes| (bytes, now + PRESSURE));
        self.maintenance.starved = refused.or(self.maintenance.starved).filter(|(_, until)| now < *until);
        if let Some((bytes, _)) = self.maintenance.starved
            && self.move_fits(bytes)?
        {
            self.maintenance.starved = None;
        }
        Ok(())
    }

    /// Returns true if a task has work to do that may free space.
    fn may_free(&self, task: Task) -> bool {
        match task {
            Task::Idle => false,
            _ if self.awaits_sync(task) => true,
            Task::Reclaim(durability) => {
                let at = durability as usize;
                self.maintenance.reclaimers[at].may_free(&self.volumes[at], self.maintenance.pressure())
            }
            Task::Remove => self.due(task).is_some(),
            _ => self.due(task).is_some() && self.maintenance.blocked_until <= self.maintenance.clock,
        }
    }

    /// Notes what happened since maintenance last ran, and returns how many bytes of messages were appended.
    fn observe(&mut self, wall_clock: Millis) -> u64 {
        let is_device_full = mem::take(&mut self.files.drew_on_reserve);
        if is_device_full {
            self.room.recheck();
        }
        let is_under_pressure = mem::take(&mut self.room.has_refused)
            || is_device_full
            || self.room.refused_move.is_some()
            || self.is_full();
        let maintenance = &mut self.maintenance;
        let before = maintenance.wall_clock.replace(wall_clock).unwrap_or(wall_clock);
        let seen = mem::replace(&mut maintenance.seen, (self.room.appended, self.mark));
        // Advance the clock for the bytes written too, since the caller's clock may stand still, as in a long
        // recovery.
        let writing_time = ((self.room.appended >> 20) - (seen.0 >> 20)) as Millis;
        maintenance.clock += wall_clock.saturating_sub(before).clamp(0, FULL_WARNING_PAUSE).max(writing_time);
        if seen != maintenance.seen {
            maintenance.idle_since = Some(maintenance.clock);
        }
        if is_under_pressure {
            maintenance.pressure_until = maintenance.clock + PRESSURE;
        }
        self.room.appended - seen.0
    }

    /// Returns when the broker should next have a turn, so that refused sends can ask for room again.
    fn revisit_refusals(&mut self, has_freed: bool) -> Option<Millis> {
        let maintenance = &mut self.maintenance;
        let now = maintenance.clock;
        if self.room.device_refused.is_none() {
            maintenance.device_tried = now;
            return has_freed.then_some(now);
        }
        if now >= maintenance.next_full_warning {
            maintenance.next_full_warning = now + FULL_WARNING_PAUSE;
            log::warn!("the disk of {} is full: producers are held back", self.files.directory().display());
        }
        if has_freed || now >= maintenance.device_tried + FULL_PAUSE {
            (self.room.device_refused, maintenance.device_tried) = (None, now);
        }
        Some(if self.room.device_refused.is_some() { maintenance.device_tried + FULL_PAUSE } else { now })
    }

    /// Whether a task cannot go on until a sync has ended. The end of each sync is followed by maintenance.
    fn awaits_sync(&self, task: Task) -> bool {
        let (maintenance, progress) = (&self.maintenance, &self.progress);
        match task {
            Task::Seal(Durability::Persistent) => {
                progress.is_sealing()
                    || maintenance
                        .successor
                        .as_ref()
                        .is_some_and(|(_, ticket)| !self.files.are_synced(&[*ticket]))
            }
            Task::Checkpoint => {
                maintenance.checkpoint.as_ref().is_some_and(|writer| self.holds_up(writer.stage))
            }
            Task::Reclaim(durability) => maintenance.reclaimers[durability as usize].awaits_sync(&self.files),
            Task::Idle => progress.is_syncing(),
            Task::Seal(Durability::Spilled) | Task::SaveIndex(_) | Task::Remove => false,
        }
    }

    fn holds_up(&self, stage: Stage) -> bool {
        match stage {
            Stage::Copying => false,
            Stage::Copied(mark) => self.progress.durable < mark || self.progress.is_sealing(),
            Stage::Written(ticket) | Stage::Renamed(ticket) => !self.files.are_synced(&[ticket]),
        }
    }

    fn due(&self, task: Task) -> Option<Millis> {
        let maintenance = &self.maintenance;
        if self.awaits_sync(task) {
            return None;
        }
        let needs_room = match task {
            Task::Seal(durability) => self.seal_due(durability),
            Task::SaveIndex(durability) => self.volumes[durability as usize].unsaved.first().map(|_| 0),
            Task::Checkpoint => self.checkpoint_due().filter(|_| !self.pins.contains(FileName::Checkpoint)),
            Task::Remove => return maintenance.removal_due(),
            Task::Reclaim(durability) => {
                let at = durability as usize;
                return maintenance.reclaimers[at].due(&self.volumes[at], maintenance.pressure());
            }
            Task::Idle => return maintenance.idle_since.map(|since| since + IDLE_DELAY),
        };
        needs_room.map(|due| due.max(maintenance.blocked_until))
    }

    /// Performs one step of a task, and returns its cost.
    fn perform(&mut self, task: Task) -> Result<u64, StoreError> {
        match task {
            Task::Seal(durability) => self.seal(durability).map(|()| self.sizes.slice()),
            Task::SaveIndex(durability) => self.save_index(durability),
            Task::Remove => self.remove_garbage(),
            Task::Checkpoint => self.advance_checkpoint().map(|()| self.sizes.slice()),
            Task::Reclaim(durability) => self.reclaim(durability),
            Task::Idle => self.go_idle().map(|()| READ_COST),
        }
    }

    /// Returns when the active segment should be sealed. Only sealed segments are reclaimed, so a segment is
    /// sealed early if it is a large part of the store. That bounds its garbage without filling a large store
    /// with small files.
    fn seal_due(&self, durability: Durability) -> Option<Millis> {
        let volume = &self.volumes[durability as usize];
        let len = volume.active.weight();
        let has_begun = durability == Durability::Persistent && self.maintenance.successor.is_some();
        if has_begun
            || len >= self.sizes.segment
            || volume.active.index.entry_count() >= Sizes::SEGMENT_MESSAGES_MAX
        {
            return Some(0);
        }
        let maintenance = &self.maintenance;
        if maintenance.starved.is_some()
            && maintenance.has_released[durability as usize]
            && (volume.active.index.entry_count() > 0 || volume.active.buffered() > 0)
        {
            return Some(maintenance.sealed_at[durability as usize] + STARVED_SEAL_PAUSE);
        }
        let metadata_bytes =
            if durability == Durability::Persistent { self.catalog.metadata_bytes() } else { 0 };
        let pause = if self.maintenance.is_under_pressure() { 0 } else { SEAL_PAUSE };
        (len >= self.sizes.early_seal().max(volume.sealed_bytes() / 8).max(metadata_bytes))
            .then_some(self.maintenance.sealed_at[durability as usize] + pause)
    }

    fn seal(&mut self, durability: Durability) -> Result<(), StoreError> {
        let active = &mut self.volumes[durability as usize].active;
        let next = if durability == Durability::Persistent {
            let Some(next) = self.take_successor()? else { return Ok(()) };
            self.write_seal()?;
            next
        } else {
            active.flush(&mut self.files)?;
            OpenSegment::new(&self.files, active.id.successor())
        };
        self.volumes[durability as usize].roll(next);
        self.maintenance.has_released[durability as usize] = false;
        self.note_segments_changed();
        self.maintenance.sealed_at[durability as usize] = self.maintenance.clock;
        Ok(())
    }

    /// Creates the journal's next segment, and returns it once its name is durable. That comes before the seal, so that
    /// recovery can tell when the last segment has gone missing.
    fn take_successor(&mut self) -> Result<Option<OpenSegment>, StoreError> {
        if self.maintenance.successor.is_none() {
            let mut next = OpenSegment::new(&self.files, self.volumes[JOURNAL].active.id.successor());
            next.appender.create(&mut self.files)?;
            self.maintenance.successor = Some((next, self.files.start_sync(SyncTarget::Directory)?));
        }
        Ok(self
            .maintenance
            .successor
            .take_if(|(_, ticket)| self.files.are_synced(&[*ticket]))
            .map(|(next, _)| next))
    }

    fn write_seal(&mut self) -> Result<(), StoreError> {
        self.end_batch(Kind::Seal);
        self.check_running()?;
        let appender = &self.volumes[JOURNAL].active.appender;
        self.maintenance.checkpoint_gain += appender.len();
        self.files.truncate(appender.file(), appender.len()).map_err(|error| self.stop(error))?;
        self.start_seal_sync()?;
        // Format 1 allows no write to the next segment before the seal is durable. If the device has no room for a
        // new format file, the journal keeps to that.
        if self.progress.is_sealing() && self.files.version < format::VERSION {
            match format::write(&mut self.files) {
                Err(error) if error.is_out_of_space() => self.await_flights()?,
                outcome => outcome?,
            }
        }
        (self.progress.batch_end, self.progress.whole_len) = (0, 0);
        self.prealloc.begin_segment();
        Ok(())
    }

    fn save_index(&mut self, durability: Durability) -> Result<u64, StoreError> {
        let volume = &mut self.volumes[durability as usize];
        let mut cost = READ_COST;
        if let Some(segment) = volume.unsaved.first().and_then(|number| volume.sealed.get_mut(number)) {
            segment.save_index(&mut self.files)?;
            cost += segment.index_len;
        }
        volume.unsaved.pop_first();
        Ok(cost)
    }

    /// Removes some garbage. Freeing a file takes time in proportion to its size, so that is left to the background. A
    /// file is truncated in steps instead if the disk cannot do that, or if the device's space is needed at once.
    fn remove_garbage(&mut self) -> Result<u64, StoreError> {
        let is_space_needed = self.maintenance.is_under_pressure() && self.is_device_short();
        let wanted =
            if self.maintenance.is_under_pressure() { u64::MAX } else { self.maintenance.removal_debt };
        let garbage = &mut self.maintenance.garbage;
        let Some((file, len)) = garbage.files.pop_front() else { return Ok(0) };
        if self.pins.contains(file) {
            garbage.bytes -= len;
            self.maintenance.pinned.add([(file, len)]);
            self.maintenance.owe_removal(0);
            return Ok(0);
        }
        let mut left = len.saturating_sub(wanted.clamp(self.sizes.slice(), self.sizes.step()));
        let is_gone = !is_space_needed && self.files.remove_in_background(file)?;
        if is_gone {
            left = 0;
        } else if left > 0 && self.files.truncate(file, left).is_ok() {
            garbage.files.push_front((file, left));
        } else {
            self.files.remove(file)?;
            left = 0;
        }
        garbage.bytes -= len - left;
        self.maintenance.removal_debt = self.maintenance.removal_debt.saturating_sub(len - left);
        self.maintenance.removed_at = self.maintenance.clock;
        self.adjust_reserve()?;
        Ok(READ_COST + if is_gone { 0 } else { (len - left) / 4 })
    }

    /// Returns when a checkpoint is due. One that gains less than it costs has to wait, and a larger one
    /// waits longer.
    fn checkpoint_due(&self) -> Option<Millis> {
        let maintenance = &self.maintenance;
        if maintenance.checkpoint.is_some() || maintenance.checkpoint_gain > 2 * maintenance.checkpoint_len {
            return Some(0);
        }
        let pause = (maintenance.checkpoint_len / 10_000) as Millis;
        let pause = if maintenance.is_under_pressure() { pause / 10 } else { pause + CHECKPOINT_PAUSE };
        (maintenance.checkpoint_gain > 0).then_some(maintenance.checkpointed_at + pause)
    }

    fn advance_checkpoint(&mut self) -> Result<(), StoreError> {
        let mut writer = self.maintenance.checkpoint.take().unwrap_or_else(|| {
            self.maintenance.superseded.take_from(&mut self.maintenance.retired);
            self.maintenance.checkpoint_gain = 0;
            CheckpointWriter::begin(&self.files, &self.catalog, &self.volumes[JOURNAL])
        });
        match self.write_checkpoint(&mut writer) {
            Ok(false) => self.maintenance.checkpoint = Some(writer),
            Ok(true) => {
                self.maintenance.checkpointed_at = self.maintenance.clock;
                self.maintenance.garbage.take_from(&mut self.maintenance.superseded);
            }
            Err(error) if error.is_out_of_space() => {
                self.maintenance.checkpoint_gain += 1;
                self.files.remove(FileName::NewCheckpoint)?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Writes a slice of the checkpoint or takes its next steps, and returns whether it is durably in place.
    fn write_checkpoint(&mut self, writer: &mut CheckpointWriter) -> Result<bool, StoreError> {
        while !self.holds_up(writer.stage) {
            writer.stage =
                match writer.stage {
                    Stage::Copying => {
                        if !writer.advance(&mut self.files, &self.catalog, self.sizes.slice() / 2)? {
                            break;
                        }
                        self.request_sync().map(|()| Stage::Copied(self.mark))?
                    }
                    Stage::Copied(_) => {
                        let segment = self.volumes[JOURNAL].active.id.number;
                        Stage::Written(writer.finish(
                            &mut self.files,
                            Position { segment, offset: self.progress.synced_len },
                        )?)
                    }
                    Stage::Written(_) => {
                        self.files.rename(FileName::NewCheckpoint, FileName::Checkpoint)?;
                        self.maintenance.checkpoint_len = writer.len();
                        Stage::Renamed(self.files.start_sync(SyncTarget::Directory)?)
                    }
                    Stage::Renamed(_) => return Ok(true),
                };
        }
        Ok(false)
    }

    fn reclaim(&mut self, durability: Durability) -> Result<u64, StoreError> {
        let (now, pressure, mut retired) = (self.maintenance.clock, self.maintenance.pressure(), Vec::new());
        let reclaimer = &self.maintenance.reclaimers[durability as usize];
        let room = match reclaimer.may_choose(now, pressure) {
            true => self.room_for_compaction()?.saturating_sub(self.maintenance.compaction_bytes()),
            false => 0,
        };
        let mut context = ReclaimContext {
            files: &mut self.files,
            volume: &mut self.volumes[durability as usize],
            catalog: &self.catalog,
            sizes: self.sizes,
            retired: &mut retired,
        };
        let cost =
            self.maintenance.reclaimers[durability as usize].step(&mut context, now, pressure, room)?;
        self.fit_reserve(0)?;
        retired.iter().for_each(|segment| self.maintenance.retire(segment));
        if !retired.is_empty() {
            self.note_segments_changed();
        }
        if self.maintenance.reclaimers[durability as usize].is_copying() {
            self.maintenance.owe_removal(2 * cost);
        }
        Ok(cost)
    }

    fn go_idle(&mut self) -> Result<(), StoreError> {
        self.request_sync()?;
        if self.progress.is_syncing() {
            return Ok(());
        }
        self.maintenance.idle_since = None;
        self.write_sync_marker()?;
        self.volumes.iter_mut().for_each(|volume| volume.active.shrink());
        (self.reading, self.scratch) = (ReadBuffers::default(), Vec::new());
        Ok(())
    }

    /// Records in an empty batch that the last batch has been synced. Otherwise damage to the last batch would look like
    /// a torn write.
    fn write_sync_marker(&mut self) -> Result<(), StoreError> {
        if self.progress.stated_len < self.progress.batch_end {
            self.end_batch(Kind::Commit);
        }
        self.check_running()
    }

    /// Closes the journal so that the next start has little to replay and no garbage to remove.
    pub(super) fn shut_down(&mut self) -> Result<(), StoreError> {
        self.files.check_lock()?;
        self.await_flights()?;
        self.write_sync_marker()?;
        let appender = &self.volumes[JOURNAL].active.appender;
        self.files.truncate(appender.file(), appender.len())?;
        self.prealloc.begin_segment();
        self.sync()?;
        match self.write_last_checkpoint() {
            Err(error) if error.is_out_of_space() && self.failure.is_none() => {}
            outcome => outcome?,
        }
        let spills = self
            .files
            .list()?
            .into_iter()
            .filter(|name| name.segment().is_some_and(|id| id.durability == Durability::Spilled));
        self.maintenance.unpin();
        let garbage = mem::take(&mut self.maintenance.garbage).files.into_iter().map(|(file, _)| file);
        spills.chain(garbage).try_for_each(|file| self.files.remove(file))
    }

    fn write_last_checkpoint(&mut self) -> Result<(), StoreError> {
        let active = self.volumes[JOURNAL].active.id;
        while self.volumes[JOURNAL].active.id == active && self.seal_due(Durability::Persistent).is_some() {
            self.seal(Durability::Persistent)?;
            self.await_all_syncs()?;
        }
        while !self.volumes[JOURNAL].unsaved.is_empty() {
            self.save_index(Durability::Persistent)?;
        }
        self.await_all_syncs()?;
        self.maintenance.checkpoint = None;
        self.advance_checkpoint()?;
        while self.maintenance.checkpoint.is_some() {
            self.await_all_syncs()?;
            self.advance_checkpoint()?;
        }
        Ok(())
    }

    fn await_all_syncs(&mut self) -> Result<(), StoreError> {
        self.files.await_all_syncs()?;
        self.collect_syncs()
    }
}

//! The store on disk: one journal for all logs, so that one sync covers a turn. `docs/storage.md` has the format.

mod appender;
mod backup;
mod catalog;
mod checkpoint;
mod compaction;
mod durability;
mod files;
mod format;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod index;
mod maintenance;
mod prealloc;
mod read;
mod reclaim;
mod record;
mod recovery;
mod room;
mod run;
#[cfg(any(test, fuzzing, feature = "cli"))]
mod salvage;
mod scanner;
mod segment;
mod sizes;
mod syncs;
#[cfg(test)]
mod tests;
mod volume;
mod walk;
mod window;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;

use self::backup::Pins;
use self::catalog::{Catalog, push_define, push_numbers};
use self::durability::Progress;
use self::files::Files;
#[cfg(any(test, fuzzing))]
pub use self::fuzz::fuzz_recovery;
use self::maintenance::Maintenance;
use self::prealloc::Preallocation;
use self::read::{ReadBuffers, for_prefix};
use self::record::Kind;
use self::recovery::Recovery;
use self::room::Room;
#[cfg(feature = "cli")]
pub use self::salvage::{Repair, Report, check, repair};
use self::sizes::Sizes;
use self::volume::{OpenSegment, Volume};
use super::disk::{FileName, OsDisk, SegmentId};
use super::encoding::{Splices, encode_message, encode_metadata};
use super::{
    Backup, Durability, Id, Mark, Metadata, Recovered, Seq, Store, StoreError, Summary, SyncTimes, Usage,
};
use crate::command::{Message, Messages, Millis};

/// The index of the persistent volume in [`Journal::volumes`].
const JOURNAL: usize = Durability::Persistent as usize;

/// The subdirectory in which a repair is under way.
const REPAIR_DIR: &str = "repair";

/// A message's record has about this much around the message itself: a header, and an entry in the index.
const RECORD_OVERHEAD: u64 = 28;
const INDEX_ENTRY_LEN: u64 = 10;

pub struct Journal {
    files: Files,
    sizes: Sizes,
    limit_bytes: u64,
    segment_max: u64,
    catalog: Catalog,
    /// The volumes, indexed by durability: the journal proper, and the spill files.
    volumes: [Volume; 2],

    mark: Mark,
    progress: Progress,
    failure: Option<Failure>,

    room: Room,
    prealloc: Preallocation,
    maintenance: Maintenance,
    pins: Pins,
    reading: ReadBuffers,
    scratch: Vec<u8>,
}

/// Why the store has stopped. The first caller to be told gets the original error, and later ones get its
/// text.
struct Failure {
    unreported: Option<StoreError>,
    cause: String,
}

impl Journal {
    /// Like [`Self::open_with`], but reports no progress.
    #[cfg(any(test, feature = "cli"))]
    pub fn open(directory: &Path, limit_bytes: u64) -> Result<Self, StoreError> {
        Self::open_with(directory, limit_bytes, &mut |_| {})
    }

    /// Opens the store, creating the directory if need be. If another broker has locked the directory, this
    /// fails at once and changes nothing. `progress` is given the recovery's percentage after each segment.
    pub fn open_with(
        directory: &Path,
        limit_bytes: u64,
        progress: &mut dyn FnMut(u8),
    ) -> Result<Self, StoreError> {
        let files =
            Files::new(Box::new(OsDisk::open(directory)?), RandomState::new().hash_one(directory) as u32);
        if directory.join(REPAIR_DIR).exists() {
            let advice = io::Error::other("a repair was interrupted; run `wireloop store repair` again");
            return Err(StoreError::io("use", directory)(advice));
        }
        refuse_cache(directory)?;
        Self::recover(files, limit_bytes, Sizes::SEGMENT_MAX, progress)
    }

    /// Opens the store of a mirror that has just become the master.
    #[cfg(feature = "postgres")]
    pub fn open_mirrored(
        mirror: &super::mirror::Mirror,
        limit_bytes: u64,
        progress: &mut dyn FnMut(u8),
    ) -> Result<Self, StoreError> {
        let files = Files::new(mirror.disk(), RandomState::new().hash_one(limit_bytes) as u32);
        Self::recover(files, limit_bytes, Sizes::SEGMENT_MAX, progress)
    }

    #[cfg(all(test, feature = "postgres"))]
    pub fn simulate_mirrored(
        mirror: &super::mirror::Mirror,
        limit_bytes: u64,
        segment_max: u64,
    ) -> Result<Self, StoreError> {
        Self::recover(Files::new(mirror.disk(), 0x5A17), limit_bytes, segment_max, &mut |_| {})
    }

    #[cfg(any(test, fuzzing))]
    pub fn simulate(
        disk: &super::disk::SimulatedDisk,
        limit_bytes: u64,
        segment_max: u64,
    ) -> Result<Self, StoreError> {
        Self::recover(Files::new(Box::new(disk.clone()), 0x5A17), limit_bytes, segment_max, &mut |_| {})
    }

    fn recover(
        mut files: Files,
        limit_bytes: u64,
        segment_max: u64,
        progress: &mut dyn FnMut(u8),
    ) -> Result<Self, StoreError> {
        let Recovery { catalog, journal, replay_from, checkpoint_len, garbage } =
            recovery::recover(&mut files, progress)?;
        // Number the new spill files after those of the last run, which stay until maintenance removes them.
        let old_spills = garbage.iter().filter_map(|(file, _)| file.segment());
        let last_spill =
            old_spills.filter(|id| id.durability == Durability::Spilled).map(|id| id.number).max();
        let spill =
            SegmentId { durability: Durability::Spilled, number: last_spill.unwrap_or(0), generation: 0 };
        let spills = Volume::new(OpenSegment::new(&files, spill.successor()));
        let replayed_bytes = journal.sealed.range(replay_from..).map(|(_, segment)| segment.len).sum();
        let len = journal.active.appender.len();
        let device_len = files.space()?.total;
        let mut journal = Self {
            sizes: Sizes::new(limit_bytes.min(device_len), segment_max),
            files,
            limit_bytes,
            segment_max,
            catalog,
            volumes: [journal, spills],
            mark: Mark::default(),
            progress: Progress::synced_up_to(len),
            failure: None,
            room: Room::on_device_of(device_len),
            prealloc: Preallocation::default(),
            maintenance: Maintenance::new(checkpoint_len, replayed_bytes, garbage),
            pins: Pins::default(),
            reading: ReadBuffers::default(),
            scratch: Vec::new(),
        };
        journal.note_opened();
        Ok(journal)
    }

    /// Stops the store. The next commit reports why.
    #[cold]
    fn fail(&mut self, error: StoreError) {
        self.failure.get_or_insert(Failure { cause: error.to_string(), unreported: Some(error) });
    }

    /// Stops the store and returns the error, for the caller to report.
    #[cold]
    fn stop(&mut self, error: StoreError) -> StoreError {
        self.failure.get_or_insert(Failure { cause: error.to_string(), unreported: None });
        error
    }

    #[inline]
    fn check_running(&mut self) -> Result<(), StoreError> {
        let Some(Failure { unreported, cause }) = &mut self.failure else { return Ok(()) };
        Err(unreported.take().unwrap_or_else(|| StoreError::Stopped { cause: cause.clone() }))
    }

    /// Declares the latest format, before the first record that an earlier one lacks or when the first send is admitted.
    /// That is not done at the start, because a store must open on a full device too.
    #[inline]
    fn upgrade_format(&mut self) {
        if self.files.version < format::VERSION
            && self.failure.is_none()
            && let Err(error) = format::write(&mut self.files)
        {
            self.fail(error);
        }
    }

    /// Advances the mark after a change that must survive a restart.
    #[inline]
    fn note_change(&mut self) {
        self.mark.0 += 1;
        self.flush_if_full(Durability::Persistent);
    }

    /// Flushes a full buffer. A batch can be written in parts, because recovery ignores it until its commit
    /// record.
    #[inline]
    fn flush_if_full(&mut self, durability: Durability) {
        if self.volumes[durability as usize].active.buffered() >= self.sizes.buffer() {
            self.flush_part(durability);
        }
    }

    /// Writes part of a batch and starts its write-back. The device works while the next part is built, which
    /// shortens the sync.
    fn flush_part(&mut self, durability: Durability) {
        let start = self.volumes[durability as usize].active.appender.written();
        self.flush(durability);
        if durability == Durability::Persistent {
            let appender = &self.volumes[JOURNAL].active.appender;
            self.files.start_writeback(appender.file(), start..appender.written());
        }
    }

    fn flush(&mut self, durability: Durability) {
        self.make_way_for(0);
        let active = &mut self.volumes[durability as usize].active;
        if self.failure.is_none()
            && let Err(error) = self.files.check_lock().and_then(|()| active.flush(&mut self.files))
        {
            self.fail(error);
        }
    }
}

/// Keeps a broker or a repair from changing a database's cache, which would then pass for the database's content.
fn refuse_cache(directory: &Path) -> Result<(), StoreError> {
    match directory.join(FileName::CacheState.to_string()).exists() {
        true => Err(StoreError::Database(format!(
            "{} is the cache of a database; name that with --store, or make the directory a store of its own with \
             `wireloop store pull`",
            directory.display()
        ))),
        false => Ok(()),
    }
}

impl Store for Journal {
    fn recovered(&self) -> Recovered {
        self.catalog.recovered()
    }

    fn define(&mut self, id: Id, metadata: Metadata) {
        if matches!(metadata, Metadata::Delivered { .. } | Metadata::Retained | Metadata::Session { .. }) {
            self.upgrade_format();
        }
        self.scratch.clear();
        encode_metadata(&metadata, &mut self.scratch);
        self.catalog.define(id, &self.scratch);
        // The entry goes into the journal, and into two checkpoints at once.
        self.room.note_other(3 * (self.scratch.len() as u64 + RECORD_OVERHEAD));
        push_define(&mut self.volumes[JOURNAL].active.appender, id, &self.scratch);
        self.note_change();
    }

    fn forget(&mut self, id: Id) {
        if self.catalog.forget(id) {
            push_numbers(&mut self.volumes[JOURNAL].active.appender, Kind::Forget, &[id]);
            self.note_change();
        }
    }

    fn open_reader(&mut self, id: Id, log: Id, owner: Option<Id>, like: &[Id]) {
        self.close_reader(id);
        self.catalog.open(id, log, owner, like);
        if let Some(owner) = owner {
            push_numbers(&mut self.volumes[JOURNAL].active.appender, Kind::Open, &[id, log, owner]);
            self.note_change();
        }
    }

    fn close_reader(&mut self, id: Id) {
        let Some(reader) = self.catalog.close(id) else { return };
        for durability in Durability::ALL {
            self.volumes[durability as usize].note_released(reader.log, reader.span(durability).into_iter());
            self.maintenance.note_release(durability);
        }
        if reader.owner.is_some() {
            push_numbers(&mut self.volumes[JOURNAL].active.appender, Kind::Close, &[id]);
            self.note_change();
        }
    }

    fn append(
        &mut self,
        log: Id,
        summary: Summary,
        message: &Message,
        durability: Durability,
        readers: &[Id],
    ) {
        // Without a durable reader, nothing could ask for the message after a restart, so it is only spilled.
        let survives = durability == Durability::Persistent && self.catalog.is_any_durable(readers);
        let durability = if survives { Durability::Persistent } else { Durability::Spilled };
        self.mark.0 += u64::from(survives);
        if !self.room.was_checked_for(message.payload_len() as u64) {
            self.make_way_for(message.footprint() as u64);
        }
        if self.failure.is_some() {
            return;
        }
        match self.volumes[durability as usize].append(&mut self.files, log, summary, message) {
            Ok(len) => self.room.appended += len,
            Err(error) => return self.fail(error),
        }
        readers.iter().for_each(|&reader| self.catalog.add(reader, summary.seq, durability));
        self.flush_if_full(durability);
    }

    fn release(&mut self, reader: Id, seqs: Range<Seq>) {
        self.mark.0 += u64::from(self.catalog.release(reader, seqs));
    }

    fn read(
        &mut self,
        log: Id,
        seqs: &[Seq],
        bytes_max: usize,
        out: &mut Messages,
    ) -> Result<(), StoreError> {
        self.check_running()?;
        self.read_messages(log, seqs, bytes_max, out)
    }

    fn is_cached(&mut self, log: Id, seq: Seq, bytes: usize) -> bool {
        let Ok((segment, entry)) = self.locate(log, seq) else { return true };
        let volume = &self.volumes[segment.durability as usize];
        let len = volume.sealed.get(&segment.number).map_or(volume.active.appender.written(), |it| it.len);
        let span = entry.offset..entry.end().max(entry.offset + bytes as u64).min(len);
        span.is_empty() || self.files.is_cached(FileName::Segment(segment), span)
    }

    fn summarize(&mut self, log: Id, seqs: &[Seq], out: &mut Vec<Summary>) -> Result<(), StoreError> {
        self.check_running()?;
        for_prefix(seqs, |&seq| {
            out.push(self.locate(log, seq)?.1.summary);
            Ok(true)
        })
    }

    fn has_room(&mut self, bytes: u64, reserved: u64) -> bool {
        self.admits(bytes, reserved)
    }

    fn has_room_to_move(&mut self, bytes: u64, _frees: u64) -> bool {
        self.admits_move(bytes)
    }

    fn could_hold(&self, bytes: u64, beside: u64) -> bool {
        self.could_admit(bytes, beside)
    }

    fn free_bytes(&self) -> u64 {
        self.room_for_sends()
    }

    fn growth_allowance(&self) -> u64 {
        self.sizes.move_room().min(2 * self.sizes.segment.max(Sizes::SEGMENT_MIN)) / 8
    }

    fn is_reclaiming(&self) -> bool {
        !self.maintenance.is_exhausted
    }

    fn reclaim_all(&mut self) {
        self.room.refused_move = Some(u64::MAX);
    }

    fn len_of(&mut self, message: &Message) -> u64 {
        let mut splices = Splices::new();
        self.scratch.clear();
        encode_message(message, &mut self.scratch, &mut splices);
        let len = self.scratch.len() + splices.iter().map(|(_, body)| body.len()).sum::<usize>();
        len as u64 + RECORD_OVERHEAD
    }

    fn len_at(&mut self, log: Id, seq: Seq) -> u64 {
        self.locate(log, seq).map_or(0, |(_, entry)| entry.weight() + INDEX_ENTRY_LEN)
    }

    fn usage(&self) -> Usage {
        Usage { used_bytes: self.used_bytes(), limit_bytes: self.limit_bytes }
    }

    fn set_limit(&mut self, bytes: u64) {
        (self.limit_bytes, self.sizes) =
            (bytes, Sizes::new(bytes.min(self.room.device_len), self.segment_max));
        self.note_opened();
    }

    fn device_free(&mut self) -> Option<u64> {
        self.measure_device().ok()
    }

    fn sync_times(&self) -> Option<&SyncTimes> {
        Some(&self.progress.times)
    }

    fn begin_backup(&mut self) -> Result<Backup, StoreError> {
        self.pin_files()
    }

    fn read_backup(&mut self, backup: &mut Backup, may_block: bool) -> Result<Option<Vec<u8>>, StoreError> {
        self.copy_slice(backup, may_block)
    }

    fn mark(&self) -> Mark {
        self.mark
    }

    fn commit(&mut self, sync: bool) -> Result<(), StoreError> {
        self.collect_syncs()?;
        self.scratch.clear();
        self.catalog.settle(&mut self.scratch, |durability, log, released| {
            self.volumes[durability as usize].note_released(log, released.runs_from(0));
            self.maintenance.note_release(durability);
        });
        self.room.note_other(self.scratch.len() as u64);
        if self.progress.committed < self.mark {
            if !self.scratch.is_empty() {
                self.volumes[JOURNAL]
                    .active
                    .appender
                    .push(Kind::Needs, |out| out.extend_from_slice(&self.scratch));
            }
            self.end_batch(Kind::Commit);
            (self.progress.committed, self.progress.batch_end) =
                (self.mark, self.volumes[JOURNAL].active.appender.len());
        }
        self.check_running()?;
        if sync && self.progress.durable < self.mark { self.sync() } else { self.start_wanted_sync() }
    }

    fn start_sync(&mut self) -> Result<(), StoreError> {
        self.request_sync()
    }

    fn is_sync_quick(&self) -> bool {
        self.is_next_sync_quick()
    }

    fn unsynced_bytes(&self) -> u64 {
        self.unsynced_len()
    }

    fn sync_event(&self) -> Option<BorrowedFd<'_>> {
        self.files.sync_event()
    }

    fn durable(&self) -> Mark {
        self.progress.durable
    }

    fn maintain(&mut self, now: Millis) -> Result<Option<Millis>, StoreError> {
        self.commit(false)?;
        let pause = self.run_maintenance(now).map_err(|error| self.stop(error))?;
        let poll = self.files.needs_polling().then_some(1);
        Ok(pause.into_iter().chain(poll).min().map(|pause| now.saturating_add(pause)))
    }

    fn close(&mut self) -> Result<(), StoreError> {
        self.commit(true)?;
        self.shut_down().map_err(|error| self.stop(error))
    }
}

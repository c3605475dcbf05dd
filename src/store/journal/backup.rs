//! Copies the journal while it runs.
//!
//! The journal only appends. So the checkpoint, the segments that it needs and the later ones up to the last commit are
//! a store of their own, as after a crash. Maintenance leaves those files alone until they are copied, unless sends
//! need their space.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::catalog::Catalog;
use super::checkpoint::Manifest;
use super::recovery::has;
use super::scanner::Scanner;
use super::{JOURNAL, Journal};
use crate::store::disk::{FileName, SegmentId};
use crate::store::{Backup, StoreError};

const BACKUPS_MAX: usize = 4;
const SLICE_LEN: u64 = 256 << 10;

/// The files that each backup has yet to read.
#[derive(Default)]
pub struct Pins(Vec<(Weak<()>, BTreeSet<FileName>)>);

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, file: FileName) -> bool {
        self.0.iter().any(|(_, files)| files.contains(&file))
    }

    /// Returns whether a backup had been abandoned.
    pub fn drop_abandoned(&mut self) -> bool {
        self.0.extract_if(.., |(owner, _)| owner.strong_count() == 0).count() > 0
    }
}

impl Journal {
    pub(super) fn pin_files(&mut self) -> Result<Backup, StoreError> {
        self.check_running()?;
        if self.pins.0.iter().filter(|(owner, _)| owner.strong_count() > 0).count() >= BACKUPS_MAX {
            return Err(StoreError::Backup("four backups are running, which is the limit"));
        }
        let (names, active) = (self.files.list()?, self.volumes[JOURNAL].active.id);
        // The checkpoint comes first, because no new one can be written until it is copied.
        let mut files = Vec::new();
        let mut manifest = Manifest::default();
        if has(&names, FileName::Checkpoint) {
            files.push((FileName::Checkpoint, self.files.len(FileName::Checkpoint)?));
            manifest = self.read_manifest()?;
        }
        for (id, len) in manifest.segments {
            files.push((FileName::Segment(id), len));
            if has(&names, FileName::Index(id)) {
                files.push((FileName::Index(id), self.files.len(FileName::Index(id))?));
            }
        }
        for file in
            (manifest.replay_from..active.number).map(|number| FileName::Segment(SegmentId::journal(number)))
        {
            files.push((file, self.files.len(file)?));
        }
        files.push((FileName::Segment(active), self.progress.whole_len));
        // Without its format file, a copy that was cut short cannot pass for a store.
        files.push((FileName::Format, self.files.len(FileName::Format)?));
        files.reverse();
        let owner = Arc::new(());
        self.pins.0.push((Arc::downgrade(&owner), files.iter().map(|(file, _)| *file).collect()));
        Ok(Backup { owner, files, offset: 0 })
    }

    /// Reads the checkpoint's first record.
    fn read_manifest(&mut self) -> Result<Manifest, StoreError> {
        let (files, mut manifest) = (&mut self.files, Manifest::default());
        let mut scanner = Scanner::new(files, FileName::Checkpoint)?;
        let Some(record) = scanner.next(files)? else { return Err(scanner.damage(files)) };
        let outcome =
            manifest.apply(&mut Catalog::default(), record.kind, record.payload, &mut Default::default());
        outcome.map(|()| manifest).map_err(|why| files.damaged(FileName::Checkpoint, 0, why))
    }

    pub(super) fn copy_slice(
        &mut self,
        backup: &mut Backup,
        may_block: bool,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let pins = self.pins.0.iter_mut().find(|(owner, _)| owner.as_ptr() == Arc::as_ptr(&backup.owner));
        let (_, pinned) =
            pins.ok_or(StoreError::Backup("the store has needed the space of files that it kept for it"))?;
        let Some(&(file, len)) = backup.files.last() else { return Ok(Some(Vec::new())) };
        let span = backup.offset..len.min(backup.offset + SLICE_LEN);
        if !may_block && !span.is_empty() && !self.files.is_cached(file, span.clone()) {
            return Ok(None);
        }
        let bytes = self.files.read_span(file, span.clone())?;
        if span.start + (bytes.len() as u64) < span.end {
            return Err(self.files.damaged(file, span.start, "the file ends too early"));
        }
        backup.offset = span.end;
        if span.end == len {
            (backup.offset, _) = (0, backup.files.pop());
            pinned.remove(&file);
            self.maintenance.unpin();
        }
        Ok(Some(bytes))
    }

    /// Ends the backups that are abandoned, and all of them if they hold garbage back from a store that is nearly full.
    pub(super) fn review_pins(&mut self) {
        let is_short = self.maintenance.is_under_pressure() || self.room_for_sends() < self.sizes.segment;
        let is_in_the_way = is_short && self.maintenance.is_held_up(self.pins.contains(FileName::Checkpoint));
        if is_in_the_way {
            self.pins = Pins::default();
        }
        if self.pins.drop_abandoned() || is_in_the_way {
            self.maintenance.unpin();
        }
    }
}

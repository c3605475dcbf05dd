//! The master's changes that the database does not have yet, and the syncs that wait for them.
//!
//! Only the spans are kept. Their bytes are read from the cache when a batch is made, so an outage costs no memory. That
//! relies on the journal, which appends to its files and never changes a byte that it has written.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::database::{Batch, Chunk, FileId, FileRow, Position};
use crate::store::disk::{Disk, FileName, SyncTarget};

/// A batch carries this many bytes at most, so that it holds up the next renewal only briefly.
const BATCH_LEN: u64 = 1 << 20;

struct File {
    /// The file as the batches so far describe it.
    row: FileRow,
    len: u64,
    /// Whether the next batch must give the file a new version, and whether it must truncate it to `row.len`.
    is_new_version: bool,
    is_truncated: bool,
    /// Whether the cache's copy has preallocated space after `len`.
    is_padded: bool,
}

struct Sync {
    target: SyncTarget,
    /// The length of the file when the sync began.
    len: u64,
    /// The position that ends the sync, once all that it covers is in batches.
    position: Option<Position>,
}

#[derive(Default)]
pub struct Changes {
    files: BTreeMap<FileName, File>,
    /// The files that differ from their rows.
    changed: BTreeSet<FileName>,
    removed: Vec<FileId>,
    unlinks: bool,
    syncs: Vec<Sync>,
    last_id: FileId,
    /// The position of the last batch that has been made.
    position: Position,
    /// The total length of the files.
    pub total_len: u64,
}

impl Changes {
    pub fn new(rows: impl Iterator<Item = FileRow>, epoch: u64, position: Position) -> Self {
        let file = |row: FileRow| File {
            row,
            len: row.len,
            is_new_version: false,
            is_truncated: false,
            is_padded: false,
        };
        let files: BTreeMap<_, _> = rows.map(|row| (row.name, file(row))).collect();
        let total_len = files.values().map(|file| file.len).sum();
        Self { files, last_id: epoch << 32, position, total_len, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && !self.unlinks
    }

    /// Returns the bytes that are in no batch yet.
    pub fn pending_len(&self) -> u64 {
        self.changed.iter().map(|name| &self.files[name]).map(|file| file.len - file.row.len).sum()
    }

    pub fn is_awaited(&self) -> bool {
        self.syncs.iter().any(|sync| sync.position.is_none())
    }

    /// Whether the cache's copy of a file differs from the batches so far.
    pub fn differs(&self, name: FileName) -> bool {
        self.changed.contains(&name) || self.files.get(&name).is_some_and(|file| file.is_padded)
    }

    pub fn create(&mut self, name: FileName) {
        self.remove(name);
        self.last_id += 1;
        let row = FileRow { id: self.last_id, name, version: 0, len: 0 };
        self.files
            .insert(name, File { row, len: 0, is_new_version: true, is_truncated: false, is_padded: false });
        self.changed.insert(name);
    }

    pub fn extend(&mut self, name: FileName, len: u64) {
        if let Some(file) = self.files.get_mut(&name).filter(|file| file.len < len) {
            self.total_len += len - std::mem::replace(&mut file.len, len);
            self.changed.insert(name);
        }
    }

    pub fn pad(&mut self, name: FileName) {
        self.files.get_mut(&name).into_iter().for_each(|file| file.is_padded = true);
    }

    pub fn truncate(&mut self, name: FileName, len: u64) {
        let Some(file) = self.files.get_mut(&name) else { return };
        file.is_padded = len > file.len;
        self.total_len -= file.len.saturating_sub(len);
        file.len = file.len.min(len);
        if len < file.row.len {
            (file.row.len, file.is_truncated, file.is_new_version) = (len, true, true);
            self.changed.insert(name);
        }
    }

    pub fn rename(&mut self, from: FileName, to: FileName) {
        let Some(mut file) = self.files.remove(&from) else { return };
        self.remove(to);
        (file.row.name, file.is_new_version, self.unlinks) = (to, true, true);
        self.files.insert(to, file);
        self.changed.remove(&from);
        self.changed.insert(to);
    }

    pub fn remove(&mut self, name: FileName) {
        let Some(file) = self.files.remove(&name) else { return };
        self.changed.remove(&name);
        self.removed.push(file.row.id);
        (self.total_len, self.unlinks) = (self.total_len - file.len, true);
    }

    #[cfg(feature = "cli")]
    pub fn remove_all(&mut self) {
        while let Some(&name) = self.files.keys().next() {
            self.remove(name);
        }
    }

    pub fn start_sync(&mut self, target: SyncTarget) {
        let file = if let SyncTarget::File(name) = target { self.files.get(&name) } else { None };
        let (len, position) = (file.map_or(0, |file| file.len), self.is_empty().then_some(self.position));
        self.syncs.push(Sync { target, len, position });
    }

    pub fn oldest_sync(&self) -> Option<SyncTarget> {
        self.syncs.first().map(|sync| sync.target)
    }

    pub fn is_synced(&self, target: SyncTarget, confirmed: Position) -> bool {
        let has_ended = |sync: &Sync| sync.position.is_some_and(|position| position <= confirmed);
        self.syncs.iter().any(|sync| sync.target == target && has_ended(sync))
    }

    /// Returns a sync that has ended.
    pub fn ended_sync(&self, confirmed: Position) -> Option<SyncTarget> {
        self.syncs.iter().map(|sync| sync.target).find(|target| self.is_synced(*target, confirmed))
    }

    pub fn forget_sync(&mut self, target: SyncTarget) {
        self.syncs.retain(|sync| sync.target != target);
    }

    /// Makes the next batch. It has all changes of names, and as many bytes as fit.
    pub fn take_batch(&mut self, cache: &mut dyn Disk) -> io::Result<Batch> {
        self.position += 1;
        let (removed, unlinks) = (std::mem::take(&mut self.removed), std::mem::take(&mut self.unlinks));
        let (mut batch, mut room) = (Batch { removed, unlinks, ..Batch::default() }, BATCH_LEN);
        // The shortest change goes first, so that a receipt does not wait for a compaction. Each gets its share.
        let mut names: Vec<FileName> = self.changed.iter().copied().collect();
        names.sort_by_key(|name| self.files[name].len - self.files[name].row.len);
        for (index, name) in names.iter().enumerate() {
            let Some(file) = self.files.get_mut(name) else { continue };
            let share = room / (names.len() - index) as u64;
            if std::mem::take(&mut file.is_truncated) {
                batch.truncated.push((file.row.id, file.row.len));
            } else if let len @ 1.. = share.min(file.len - file.row.len) {
                let mut bytes = vec![0; len as usize];
                if cache.read(*name, file.row.len, &mut bytes)? < bytes.len() {
                    return Err(io::Error::other(format!("{name} is shorter than it was written")));
                }
                batch.chunks.push(Chunk { file: file.row.id, offset: file.row.len, bytes: bytes.into() });
                (file.row.len, room) = (file.row.len + len, room - len);
            }
            if std::mem::take(&mut file.is_new_version) {
                file.row.version = self.position;
            }
            batch.files.push(file.row);
            if file.row.len == file.len {
                self.changed.remove(name);
            }
        }
        for sync in self.syncs.iter_mut().filter(|sync| sync.position.is_none()) {
            let file = if let SyncTarget::File(name) = sync.target { self.files.get(&name) } else { None };
            if file.is_none_or(|file| file.row.len >= sync.len.min(file.len)) {
                sync.position = Some(self.position);
            }
        }
        Ok(Batch { total_len: self.total_len - self.pending_len(), ..batch })
    }
}

//! Brings the cache's files level with the database's.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use super::cache::{Cache, Origin};
use super::database::{Chunk, FileId, FileRow, Position, Snapshot};
use crate::store::disk::FileName;

/// One request fetches this many bytes, of this many files at most.
const FETCH_LEN: u64 = 1 << 20;
const FETCH_FILES_MAX: usize = 32;

#[derive(Default)]
pub struct Replica {
    /// The position of the last snapshot that has been applied.
    pub position: Option<Position>,
    pub files: BTreeMap<FileName, FileRow>,
    /// The files whose copies are too short, with the lengths of the copies.
    short: BTreeMap<FileName, u64>,
}

impl Replica {
    pub fn missing_bytes(&self) -> u64 {
        self.short.iter().map(|(name, len)| self.files[name].len - len).sum()
    }

    pub fn is_level(&self) -> bool {
        self.position.is_some() && self.short.is_empty()
    }

    /// Returns the total length of the database's files, as a snapshot shows them.
    pub fn total_len(&self, snapshot: &Snapshot) -> u64 {
        let changed: BTreeSet<FileName> = snapshot.files.iter().map(|row| row.name).collect();
        let kept = self.files.values().filter(|row| !snapshot.has_all_files && !changed.contains(&row.name));
        kept.chain(&snapshot.files).fold(0, |total, row| total.saturating_add(row.len))
    }

    /// Whether somebody has removed a copy behind the broker's back.
    pub fn has_lost_files(&self, cache: &mut Cache) -> bool {
        cache.list().is_ok_and(|names| names.len() < self.files.len())
    }

    /// Removes the copies that a snapshot outdates, and notes what has to be fetched.
    pub fn apply(&mut self, cache: &mut Cache, snapshot: &Snapshot) -> io::Result<()> {
        let (lease, known) = (&snapshot.lease, cache.origin.map_or(0, |origin| origin.position));
        let origin = Origin { store: lease.store, epoch: lease.epoch, position: lease.position };
        // A failure half way makes the next snapshot a complete one.
        let is_first = self.position.take().is_none();
        if cache.origin.is_none() {
            cache.advance(origin)?;
        }
        let mut earlier = BTreeMap::new();
        if snapshot.has_all_files {
            earlier = std::mem::take(&mut self.files);
            self.files.extend(snapshot.files.iter().map(|row| (row.name, *row)));
            let present = if is_first { cache.disk.list()? } else { earlier.keys().copied().collect() };
            for name in
                present.into_iter().filter(|name| name.is_mirrored() && !self.files.contains_key(name))
            {
                cache.remove(name)?;
            }
            self.short.retain(|name, _| self.files.contains_key(name));
        }
        for row in snapshot.files.iter().filter(|row| is_first || earlier.get(&row.name) != Some(row)) {
            self.files.insert(row.name, *row);
            let len = prepare_copy(cache, row, row.version > known || cache.dirty.contains(&row.name))?;
            match len < row.len {
                true => self.short.insert(row.name, len),
                false => self.short.remove(&row.name),
            };
        }
        if is_first || cache.origin != Some(origin) {
            cache.dirty.clear();
            cache.advance(origin)?;
        }
        self.position = Some(lease.position);
        Ok(())
    }

    /// Returns the spans to fetch next.
    pub fn wanted(&self) -> Vec<(FileId, Range<u64>)> {
        let mut room = FETCH_LEN;
        let spans = self.short.iter().map_while(|(name, &start)| {
            let row = &self.files[name];
            let len = Some(room.min(row.len - start)).filter(|len| *len > 0)?;
            room -= len;
            Some((row.id, start..start + len))
        });
        spans.take(FETCH_FILES_MAX).collect()
    }

    /// Adds chunks to the copies. Returns the first file that was wanted, if nothing could be added to it.
    pub fn store(&mut self, cache: &mut Cache, chunks: &[Chunk]) -> io::Result<Option<FileName>> {
        let before = self.short.first_key_value().map(|(name, len)| (*name, *len));
        for run in chunks.chunk_by(|a, b| a.file == b.file) {
            let Some((&name, len)) =
                self.short.iter_mut().find(|(name, _)| self.files[name].id == run[0].file)
            else {
                continue;
            };
            // A chunk may begin before the copy's end. What follows the snapshot's length is left for later.
            let (mut bytes, missing) = (Vec::new(), self.files[&name].len - *len);
            for chunk in run {
                let Some(overlap) = (*len + bytes.len() as u64).checked_sub(chunk.offset) else { break };
                bytes.extend_from_slice(chunk.bytes.get(overlap as usize..).unwrap_or_default());
            }
            bytes.truncate(missing.try_into().unwrap_or(usize::MAX));
            cache.disk.write(name, *len, &bytes)?;
            *len += bytes.len() as u64;
            if bytes.len() as u64 == missing {
                self.short.remove(&name);
            }
        }
        Ok(before.filter(|(name, len)| self.short.get(name) == Some(len)).map(|(name, _)| name))
    }
}

/// Makes the copy of a file a prefix of the database's, and returns its length.
fn prepare_copy(cache: &mut Cache, row: &FileRow, is_outdated: bool) -> io::Result<u64> {
    match cache.disk.len(row.name) {
        Ok(len) if len <= row.len && !is_outdated => Ok(len),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => cache.remove(row.name).and_then(|()| cache.disk.create(row.name)).map(|()| 0),
    }
}

//! The master's disk. Reads and writes go to the cache, and a sync is a commit of the database.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Mirror;
use super::changes::Changes;
use super::state::{Part, State};
use crate::store::disk::{Disk, FileName, Space, SyncTarget};

pub struct MirroredDisk {
    mirror: Mirror,
    directory: PathBuf,
}

impl MirroredDisk {
    pub fn new(mirror: &Mirror) -> Self {
        let directory = mirror.state().cx.cache.disk.directory().into();
        Self { mirror: mirror.clone(), directory }
    }

    fn cache<T>(&self, operation: impl FnOnce(&mut dyn Disk) -> T) -> T {
        operation(&mut *self.mirror.state().cx.cache.disk)
    }

    /// Changes a file in the cache, and then notes the change for the database.
    fn change<T>(
        &self,
        file: FileName,
        operation: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
        note: impl FnOnce(&mut Changes),
    ) -> io::Result<T> {
        let mut state = self.mirror.state();
        let (master, cx) = state.master()?;
        if !file.is_mirrored() {
            return operation(&mut *cx.cache.disk);
        }
        cx.cache.mark_dirty(file)?;
        // A change that fails may leave a part of itself in the cache.
        let outcome = operation(&mut *cx.cache.disk).inspect_err(|_| master.changes.pad(file))?;
        note(&mut master.changes);
        master.note_change(cx);
        Ok(outcome)
    }
}

impl Disk for MirroredDisk {
    fn directory(&self) -> &Path {
        &self.directory
    }

    fn list(&mut self) -> io::Result<Vec<FileName>> {
        let names = self.cache(|cache| cache.list())?;
        Ok(names.into_iter().filter(|name| *name != FileName::CacheState).collect())
    }

    fn space(&mut self) -> io::Result<Space> {
        let mut state = self.mirror.state();
        let (master, cx) = state.master()?;
        let space = cx.cache.disk.space()?;
        Ok(Space { free: master.free_bytes().map_or(space.free, |free| free.min(space.free)), ..space })
    }

    fn holds_lock(&mut self) -> io::Result<bool> {
        self.mirror.state().master()?.1.cache.disk.holds_lock()
    }

    fn len(&mut self, file: FileName) -> io::Result<u64> {
        self.cache(|cache| cache.len(file))
    }

    fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.mirror.state();
        keep_lease(&mut state);
        state.cx.cache.disk.read(file, offset, buffer)
    }

    fn is_cached(&mut self, file: FileName, span: Range<u64>) -> bool {
        self.cache(|cache| cache.is_cached(file, span))
    }

    fn create(&mut self, file: FileName) -> io::Result<()> {
        self.change(file, |cache| cache.create(file), |changes| changes.create(file))
    }

    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = offset + bytes.len() as u64;
        self.change(file, |cache| cache.write(file, offset, bytes), |changes| changes.extend(file, end))
    }

    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()> {
        self.change(file, |cache| cache.allocate(file, span), |changes| changes.pad(file))
    }

    fn gains_by_zeroes(&self) -> bool {
        false
    }

    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()> {
        self.change(file, |cache| cache.truncate(file, len), |changes| changes.truncate(file, len))
    }

    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()> {
        self.change(to, |cache| cache.rename(from, to), |changes| changes.rename(from, to))
    }

    fn remove(&mut self, file: FileName) -> io::Result<()> {
        let mut state = self.mirror.state();
        let (master, cx) = state.master()?;
        // A file that the cache lacks is fetched again, so it need not be marked as dirty.
        cx.cache.remove(file)?;
        master.changes.remove(file);
        master.note_change(cx);
        Ok(())
    }

    /// A mirrored file goes whole, because the database would have to follow each step of a truncation.
    fn remove_in_background(&mut self, file: FileName) -> io::Result<bool> {
        if file.is_mirrored() { self.remove(file).map(|()| true) } else { Ok(false) }
    }

    fn sync(&mut self, target: SyncTarget) -> io::Result<()> {
        if self.start_sync(target)? {
            let mut state = self.mirror.state();
            state.wait_for_master(|master| master.changes.is_synced(target, master.confirmed.position))?;
            state.master()?.0.changes.forget_sync(target);
        }
        Ok(())
    }

    fn start_sync(&mut self, target: SyncTarget) -> io::Result<bool> {
        if matches!(target, SyncTarget::File(file) if !file.is_mirrored()) {
            return Ok(false);
        }
        let mut state = self.mirror.state();
        state.master()?.0.changes.start_sync(target);
        state.send_if_due().map(|()| true).map_err(io::Error::other)
    }

    fn collect_sync(&mut self, waits: bool) -> Option<(SyncTarget, io::Result<()>)> {
        let mut state = self.mirror.state();
        let Part::Master(master) = &state.part else { return None };
        let oldest = master.changes.oldest_sync()?;
        if waits && let Err(error) = state.wait_for_master(|master| master.ended_sync().is_some()) {
            return Some((oldest, Err(error)));
        }
        let (master, _) = state.master().ok()?;
        let target = master.ended_sync()?;
        master.changes.forget_sync(target);
        Some((target, Ok(())))
    }

    fn sync_event(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Whoever drives the mirror also commits the store after each of its events.
    fn needs_polling(&self) -> bool {
        false
    }

    /// No round trip is so quick that the loop should wait for it.
    fn sync_time(&self) -> Duration {
        Duration::MAX
    }
}

/// Renews the lease in the middle of work that takes long, such as the recovery of a large store.
fn keep_lease(state: &mut State) {
    if state.master().is_ok_and(|(master, cx)| cx.now() > master.renewal_due(cx)) {
        // The mirror keeps its error, and the next turn reports it.
        let _ = state.work();
    }
}

//! The disk as the journal uses it: with errors that name the file, and a reserve for when it is full.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::record::Key;
use super::syncs::{Failed, Syncs, Ticket};
use crate::store::StoreError;
use crate::store::disk::{Disk, FileName, Space, SyncTarget};

/// File systems allocate space in multiples of this size.
pub const PAGE_LEN: u64 = 4096;

pub struct Files {
    disk: Box<dyn Disk>,
    /// The store's random salt for checksums; see [`Key`].
    pub salt: u32,
    /// The version that the format file declares.
    pub version: u32,
    /// The length of the reserve file, whose only purpose is to hold space on the device.
    reserve: u64,
    /// The syncs of the reserve's last growth, and of its name.
    pub reserve_syncs: [Ticket; 2],
    syncs: Syncs,
    /// This flag is set whenever an operation finds the device full.
    pub drew_on_reserve: bool,
}

impl Files {
    /// `salt` is used only for a new store. Recovery replaces it with an existing store's own.
    pub fn new(disk: Box<dyn Disk>, salt: u32) -> Self {
        Self {
            disk,
            salt,
            version: 0,
            reserve: 0,
            reserve_syncs: Default::default(),
            syncs: Syncs::default(),
            drew_on_reserve: false,
        }
    }

    pub fn key(&self, file: FileName) -> Key {
        Key::new(self.salt, file)
    }

    pub fn directory(&self) -> &Path {
        self.disk.directory()
    }

    pub fn path(&self, file: FileName) -> PathBuf {
        self.disk.directory().join(file.to_string())
    }

    #[cold]
    pub fn damaged(&self, file: FileName, offset: u64, cause: impl Display) -> StoreError {
        StoreError::Damaged { path: self.path(file), offset, cause: cause.to_string() }
    }

    fn on_file<T>(
        &mut self,
        action: &'static str,
        file: FileName,
        operation: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        operation(&mut *self.disk).map_err(|source| StoreError::Io { action, path: self.path(file), source })
    }

    fn on_directory<T>(
        &mut self,
        action: &'static str,
        operation: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        operation(&mut *self.disk).map_err(|source| StoreError::io(action, self.disk.directory())(source))
    }

    /// Retries an operation that fails for lack of space, shrinking the reserve until none is left. A sync
    /// must never be retried: the second try may succeed only because the first has thrown the data away.
    fn with_reserve(
        &mut self,
        action: &'static str,
        file: FileName,
        len: usize,
        mut operation: impl FnMut(&mut dyn Disk) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        loop {
            match self.on_file(action, file, &mut operation) {
                Err(error) if error.is_out_of_space() && self.reserve > 0 => {
                    self.drew_on_reserve = true;
                    // Free no more than is needed, since whatever filled the disk would take the rest.
                    let wanted = (len as u64 + 1).next_multiple_of(PAGE_LEN);
                    self.shrink_reserve(self.reserve.saturating_sub(wanted))?;
                }
                outcome => return outcome,
            }
        }
    }

    pub fn reserve(&self) -> u64 {
        self.reserve
    }

    /// Takes over the reserve of an earlier run.
    pub fn adopt_reserve(&mut self) -> Result<(), StoreError> {
        self.reserve = self.len(FileName::Reserve)?;
        Ok(())
    }

    pub fn grow_reserve(&mut self, len: u64) -> Result<(), StoreError> {
        let is_new = self.reserve == 0;
        if is_new {
            self.on_file("create", FileName::Reserve, |disk| disk.create(FileName::Reserve))?;
        }
        // A failed allocation may keep the space that it did get, so give that back.
        self.allocate(FileName::Reserve, self.reserve..len).or_else(|error| {
            self.shrink_reserve(self.reserve)?;
            Err(error)
        })?;
        self.reserve = len;
        // A reserve that a power loss takes away may be missing just when the device is full.
        self.reserve_syncs[0] = self.start_sync(SyncTarget::File(FileName::Reserve))?;
        if is_new {
            self.reserve_syncs[1] = self.start_sync(SyncTarget::Directory)?;
        }
        Ok(())
    }

    pub fn shrink_reserve(&mut self, len: u64) -> Result<(), StoreError> {
        self.reserve = len;
        match self.truncate(FileName::Reserve, len) {
            Err(error) if error.is_not_found() => self.reserve = 0,
            outcome => outcome?,
        }
        Ok(())
    }

    /// Lists the store's files in ascending order.
    pub fn list(&mut self) -> Result<Vec<FileName>, StoreError> {
        let mut names = self.on_directory("list", |disk| disk.list())?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn space(&mut self) -> Result<Space, StoreError> {
        self.on_directory("measure the free space of", |disk| disk.space())
    }

    pub fn check_lock(&mut self) -> Result<(), StoreError> {
        match self.on_directory("check the lock of", |disk| disk.holds_lock())? {
            true => Ok(()),
            false => Err(StoreError::LockLost { path: self.disk.directory().join(FileName::LOCK) }),
        }
    }

    pub fn len(&mut self, file: FileName) -> Result<u64, StoreError> {
        self.on_file("open", file, |disk| disk.len(file))
    }

    /// Returns the number of bytes read, which is less than `buffer` holds only at the end of the file.
    pub fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> Result<usize, StoreError> {
        self.on_file("read", file, |disk| disk.read(file, offset, buffer))
    }

    pub fn is_cached(&mut self, file: FileName, span: Range<u64>) -> bool {
        self.disk.is_cached(file, span)
    }

    /// Reads `span`, or as much of it as the file has.
    pub fn read_span(&mut self, file: FileName, span: Range<u64>) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; span.end.saturating_sub(span.start) as usize];
        let len = self.read(file, span.start, &mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    pub fn create(&mut self, file: FileName) -> Result<(), StoreError> {
        self.with_reserve("create", file, 0, |disk| disk.create(file))
    }

    pub fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.with_reserve("write", file, bytes.len(), |disk| disk.write(file, offset, bytes))
    }

    /// Allocates space without drawing on the reserve.
    pub fn allocate(&mut self, file: FileName, span: Range<u64>) -> Result<(), StoreError> {
        self.on_file("allocate", file, |disk| disk.allocate(file, span))
    }

    pub fn truncate(&mut self, file: FileName, len: u64) -> Result<(), StoreError> {
        self.on_file("truncate", file, |disk| disk.truncate(file, len))
    }

    /// Atomically and durably replaces the file `old` with the finished file `new`.
    pub fn replace(&mut self, new: FileName, old: FileName) -> Result<(), StoreError> {
        self.sync(new)?;
        self.rename(new, old)?;
        self.sync_directory()
    }

    pub fn rename(&mut self, new: FileName, old: FileName) -> Result<(), StoreError> {
        self.check_lock()?;
        self.with_reserve("rename", new, 0, |disk| disk.rename(new, old))
    }

    /// Removes a file without waiting for its space, and returns whether the disk could do that.
    pub fn remove_in_background(&mut self, file: FileName) -> Result<bool, StoreError> {
        match self.on_file("remove", file, |disk| disk.remove_in_background(file)) {
            Err(error) if error.is_not_found() => Ok(true),
            outcome => outcome,
        }
    }

    /// Removes a file. A missing file is not an error.
    pub fn remove(&mut self, file: FileName) -> Result<(), StoreError> {
        self.syncs.cancel(SyncTarget::File(file));
        match self.on_file("remove", file, |disk| disk.remove(file)) {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome,
        }
    }

    /// Starts the write-back of the whole pages in `span`.
    pub fn start_writeback(&mut self, file: FileName, span: Range<u64>) {
        let [start, end] = [span.start, span.end].map(|offset| offset / PAGE_LEN * PAGE_LEN);
        if start < end {
            self.disk.start_writeback(file, start..end);
        }
    }

    pub fn sync(&mut self, file: FileName) -> Result<(), StoreError> {
        self.sync_now(SyncTarget::File(file))
    }

    pub fn sync_directory(&mut self) -> Result<(), StoreError> {
        self.sync_now(SyncTarget::Directory)
    }

    fn sync_now(&mut self, target: SyncTarget) -> Result<(), StoreError> {
        self.collect_while(|syncs| syncs.has(target))?;
        self.disk.sync(target).map_err(|source| self.sync_error((target, source)))
    }

    /// Has all that was written to a target so far synced in the background.
    pub fn start_sync(&mut self, target: SyncTarget) -> Result<Ticket, StoreError> {
        self.syncs.request(&mut *self.disk, target).map_err(|failed| self.sync_error(failed))
    }

    /// Whether these syncs had ended at the last call of [`Self::collect_syncs`].
    pub fn are_synced(&self, tickets: &[Ticket]) -> bool {
        self.syncs.are_done(tickets)
    }

    pub fn collect_syncs(&mut self) -> Result<(), StoreError> {
        self.collect_while(|_| false)
    }

    pub fn await_syncs(&mut self, tickets: &[Ticket]) -> Result<(), StoreError> {
        self.collect_while(|syncs| !syncs.are_done(tickets))
    }

    pub fn await_all_syncs(&mut self) -> Result<(), StoreError> {
        self.collect_while(|syncs| !syncs.is_empty())
    }

    fn collect_while(&mut self, must_wait: impl Fn(&Syncs) -> bool) -> Result<(), StoreError> {
        self.syncs.collect(&mut *self.disk, must_wait).map_err(|failed| self.sync_error(failed))
    }

    pub fn sync_event(&self) -> Option<BorrowedFd<'_>> {
        self.disk.sync_event()
    }

    /// Whether a sync is under way whose end nothing will announce.
    pub fn needs_polling(&self) -> bool {
        !self.syncs.is_empty() && self.disk.needs_polling()
    }

    pub fn gains_by_zeroes(&self) -> bool {
        self.disk.gains_by_zeroes()
    }

    pub fn sync_time(&self) -> Duration {
        self.disk.sync_time()
    }

    fn sync_error(&self, (target, source): Failed) -> StoreError {
        let path =
            if let SyncTarget::File(file) = target { self.path(file) } else { self.directory().into() };
        StoreError::Sync { path, source }
    }
}

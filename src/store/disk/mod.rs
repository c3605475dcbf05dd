//! The file system interface that the journal uses.

mod background;
mod lock;
mod name;
mod os;
mod platform;
#[cfg(any(test, fuzzing))]
mod simulated;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

pub use name::{FileName, SegmentId};
pub use os::OsDisk;
#[cfg(any(test, fuzzing))]
pub use simulated::SimulatedDisk;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// What a sync makes durable: the content of a file, or the names of all files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncTarget {
    File(FileName),
    Directory,
}

/// One locked directory. Callers name files, and the implementation manages the descriptors.
///
/// A file's content and length survive a power loss only after a sync of the file, and its name only after
/// a sync of the directory. Until then, changes may reach the device in any order, or in part.
pub trait Disk: Send {
    fn directory(&self) -> &Path;
    /// Lists the store's own files, and ignores any others.
    fn list(&mut self) -> io::Result<Vec<FileName>>;
    fn space(&mut self) -> io::Result<Space>;
    /// Checks that the lock file has not been removed, replaced or taken over since it was locked.
    fn holds_lock(&mut self) -> io::Result<bool>;

    fn len(&mut self, file: FileName) -> io::Result<u64>;
    /// Returns the number of bytes read, which is less than `buffer` holds only at the end of the file.
    fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether a read of `span` is unlikely to wait for the device. If not, the device starts on it and on what follows.
    fn is_cached(&mut self, _file: FileName, _span: Range<u64>) -> bool {
        true
    }

    /// Creates an empty file, or truncates an existing one.
    fn create(&mut self, file: FileName) -> io::Result<()>;
    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Reserves disk space for a span that holds no data yet. The span reads as zeroes.
    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()>;
    /// Whether a span syncs faster if zeroes have been written to it before. If not, no byte is ever overwritten with another.
    fn gains_by_zeroes(&self) -> bool {
        true
    }

    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()>;
    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()>;
    fn remove(&mut self, file: FileName) -> io::Result<()>;

    /// Hints that a sync will follow, so that the device can start writing now. Errors are left for the sync
    /// to report.
    fn start_writeback(&mut self, _file: FileName, _span: Range<u64>) {}
    /// Removes a file of any size without waiting for its space to be freed. Returns false, and leaves the file, if
    /// the disk cannot do that now.
    fn remove_in_background(&mut self, file: FileName) -> io::Result<bool>;

    fn sync(&mut self, target: SyncTarget) -> io::Result<()>;

    /// Starts a sync of the changes so far, for a target that has none under way. Returns false if the sync has ended
    /// already, and otherwise [`Self::collect_sync`] will report it.
    fn start_sync(&mut self, target: SyncTarget) -> io::Result<bool>;

    /// Returns a sync that has ended. With `waits`, it waits for one if any is under way.
    fn collect_sync(&mut self, waits: bool) -> Option<(SyncTarget, io::Result<()>)>;

    /// Returns a descriptor that raises an edge whenever a sync ends.
    fn sync_event(&self) -> Option<BorrowedFd<'_>>;

    /// Whether nothing announces the end of a sync.
    fn needs_polling(&self) -> bool {
        self.sync_event().is_none()
    }

    /// Returns how long the recent syncs took.
    fn sync_time(&self) -> Duration;
}

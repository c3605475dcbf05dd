//! The file system interface that the journal uses.

mod lock;
mod name;
mod os;
#[cfg(any(test, fuzzing))]
mod simulated;

use std::io;
use std::ops::Range;
use std::path::Path;

pub use name::{FileName, SegmentId};
pub use os::OsDisk;
#[cfg(any(test, fuzzing))]
pub use simulated::SimulatedDisk;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// One locked directory. Callers name files, and the implementation manages the descriptors.
///
/// A file's content and length survive a power loss only after [`Self::sync`], and its name only after
/// [`Self::sync_directory`]. Until then, changes may reach the device in any order, or in part.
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

    /// Creates an empty file, or truncates an existing one.
    fn create(&mut self, file: FileName) -> io::Result<()>;
    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Reserves disk space for a span that holds no data yet. The span reads as zeroes.
    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()>;
    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()>;
    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()>;
    fn remove(&mut self, file: FileName) -> io::Result<()>;

    /// Hints that a sync will follow, so that the device can start writing now. Errors are left for the sync
    /// to report.
    fn start_writeback(&mut self, _file: FileName, _span: Range<u64>) {}
    fn sync(&mut self, file: FileName) -> io::Result<()>;
    fn sync_directory(&mut self) -> io::Result<()>;
}

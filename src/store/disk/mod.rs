//! The seam between the journal and the file system.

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

/// One locked directory. Files are reached by name, so descriptors are the implementation's business.
///
/// A file's content and length survive a power loss only after [`Self::sync`], and its name only after
/// [`Self::sync_directory`]. Until then, changes may reach the device in any order, or in part.
pub trait Disk: Send {
    fn directory(&self) -> &Path;
    /// Leaves out what is not the store's.
    fn list(&mut self) -> io::Result<Vec<FileName>>;
    fn space(&mut self) -> io::Result<Space>;
    /// Whether the lock file is still the one that was locked.
    fn holds_lock(&mut self) -> io::Result<bool>;

    fn len(&mut self, file: FileName) -> io::Result<u64>;
    /// Fills less than `buffer` only at the end of the file.
    fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Makes an empty file, or empties one.
    fn create(&mut self, file: FileName) -> io::Result<()>;
    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Claims room on the device for a span that holds no data yet. It reads as zeroes.
    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()>;
    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()>;
    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()>;
    fn remove(&mut self, file: FileName) -> io::Result<()>;

    /// A hint that a sync will follow, so that the device can begin meanwhile. The sync reports what went wrong.
    fn start_writing_out(&mut self, _file: FileName, _span: Range<u64>) {}
    fn sync(&mut self, file: FileName) -> io::Result<()>;
    fn sync_directory(&mut self) -> io::Result<()>;
}

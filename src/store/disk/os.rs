//! A real directory.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags};

use super::background::{Background, STALL};
use super::lock::Lock;
use super::{Disk, FileName, Space, SyncTarget, platform};
use crate::store::StoreError;

const OPEN_FILES: usize = 16;
const READ_AHEAD_LEN: u64 = 4 << 20;
/// So many small reads take the device about as long as one read-ahead, which therefore at most doubles the work.
const MISSES_PER_READ_AHEAD: u32 = 16;

/// A directory on the real file system. It holds a fixed number of descriptors and closes one to open
/// another, so it keeps working when the process runs out of descriptors.
pub struct OsDisk {
    path: PathBuf,
    directory: File,
    /// This is dropped before the lock, and waits for the syncs under way.
    background: Background,
    /// The lock is `None` only when inspecting a directory that has no lock file.
    lock: Option<Lock>,
    access: OFlags,
    /// No sync follows the writes to a cache.
    is_cache: bool,
    /// The open files, with the most recently used last.
    open: Vec<OpenFile>,
    spares: Vec<File>,
}

struct OpenFile {
    name: FileName,
    file: File,
    /// A file that awaits a sync stays open, because a write error may be reported only to the descriptor
    /// that wrote.
    awaits_sync: bool,
    /// How many reads have had to wait for the device.
    misses: u32,
}

impl OpenFile {
    /// The readers of interleaved logs jump about in a file, so the kernel does not read ahead for them.
    fn note_miss(&mut self, offset: u64) {
        self.misses = self.misses.wrapping_add(1);
        if self.misses.is_multiple_of(MISSES_PER_READ_AHEAD) {
            let start = offset / READ_AHEAD_LEN * READ_AHEAD_LEN;
            platform::read_ahead(&self.file, start..start + READ_AHEAD_LEN);
        }
    }
}

impl OsDisk {
    /// Creates the directory if need be, and locks it.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        create_directory(path).map_err(StoreError::io("create the data directory", path))?;
        let lock_path = path.join(FileName::LOCK);
        let file = File::options().create(true).truncate(false).read(true).write(true).open(&lock_path);
        let file = file.map_err(StoreError::io("write to the data directory", path))?;
        Self::new(path, Some(Lock::exclusive(file, path)?), OFlags::RDWR)
    }

    /// Opens the directory read-only, with a shared lock that keeps brokers out.
    #[cfg(feature = "cli")]
    pub fn inspect(path: &Path) -> Result<Self, StoreError> {
        let lock = match File::open(path.join(FileName::LOCK)) {
            Ok(file) => Some(Lock::shared(file, path)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(StoreError::io("open the data directory", path)(error)),
        };
        Self::new(path, lock, OFlags::RDONLY)
    }

    fn new(path: &Path, lock: Option<Lock>, access: OFlags) -> Result<Self, StoreError> {
        let directory = File::open(path).map_err(StoreError::io("open the data directory", path))?;
        let spares = (0..OPEN_FILES).map(|_| directory.try_clone()).collect::<io::Result<_>>();
        let spares = spares.map_err(StoreError::io("set descriptors aside for", path))?;
        Ok(Self {
            path: path.into(),
            directory,
            background: Background::new(),
            lock,
            access,
            is_cache: false,
            open: Vec::new(),
            spares,
        })
    }

    #[cfg(feature = "postgres")]
    pub fn into_cache(self) -> Self {
        Self { is_cache: true, ..self }
    }

    /// Acts as if the system had no asynchronous syncs.
    #[cfg(test)]
    pub fn without_background(self) -> Self {
        Self { background: Background::with(Err(io::ErrorKind::Unsupported.into())), ..self }
    }

    fn file(&mut self, name: FileName, flags: OFlags) -> io::Result<&mut OpenFile> {
        if let Some(at) = self.open.iter().rposition(|open| open.name == name) {
            self.open[at..].rotate_left(1);
        } else {
            if self.spares.pop().is_none()
                && let Some(oldest) = self.open.iter().position(|open| !open.awaits_sync)
            {
                self.open.remove(oldest);
            }
            let flags = flags | self.access | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&self.directory, name.to_string(), flags, Mode::from(0o666));
            let file = file.inspect_err(|_| self.hold_spare())?.into();
            self.open.push(OpenFile { name, file, awaits_sync: false, misses: 0 });
        }
        let last = self.open.len() - 1;
        Ok(&mut self.open[last])
    }

    fn close(&mut self, name: FileName) {
        self.open.retain(|open| open.name != name);
        self.hold_spare();
    }

    fn hold_spare(&mut self) {
        if self.open.len() + self.spares.len() < OPEN_FILES {
            self.spares.extend(self.directory.try_clone());
        }
    }

    fn with_file<T>(
        &mut self,
        action: &str,
        name: FileName,
        operation: impl FnOnce(&mut OpenFile) -> io::Result<T>,
    ) -> io::Result<T> {
        timed(action, name, || operation(self.file(name, OFlags::empty())?))
    }
}

/// Like `fs::create_dir_all`, but the new names survive a power loss.
fn create_directory(path: &Path) -> io::Result<()> {
    let absolute = std::path::absolute(path)?;
    let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&absolute)?;
    absolute.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn timed<T>(action: &str, name: impl Display, operation: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = operation();
    let elapsed = start.elapsed();
    if elapsed >= STALL {
        log::warn!("the disk stalled: it took {:.1} s to {action} {name}", elapsed.as_secs_f64());
    }
    outcome
}

impl Disk for OsDisk {
    fn directory(&self) -> &Path {
        &self.path
    }

    fn list(&mut self) -> io::Result<Vec<FileName>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            names.extend(entry?.file_name().to_str().and_then(FileName::parse));
        }
        Ok(names)
    }

    fn space(&mut self) -> io::Result<Space> {
        let status = timed("measure", "the free space", || rustix::fs::fstatvfs(&self.directory))?;
        // A file system without a size, such as ramfs, reports none of it as free.
        let [free, total] = [status.f_bavail, status.f_blocks].map(|blocks| {
            if status.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(status.f_frsize) }
        });
        Ok(Space { free, total })
    }

    fn holds_lock(&mut self) -> io::Result<bool> {
        self.lock.as_mut().map_or(Ok(false), |lock| timed("look at", FileName::LOCK, || lock.is_held()))
    }

    fn len(&mut self, file: FileName) -> io::Result<u64> {
        self.with_file("look at", file, |open| Ok(open.file.metadata()?.len()))
    }

    fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_file("read", file, |open| {
            let mut filled = platform::read_cached(&open.file, offset, buffer).unwrap_or_else(|| {
                open.note_miss(offset);
                0
            });
            while filled < buffer.len() {
                match open.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                    Ok(0) => break,
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(filled)
        })
    }

    fn create(&mut self, file: FileName) -> io::Result<()> {
        self.close(file);
        timed("create", file, || self.file(file, OFlags::CREATE | OFlags::TRUNC).map(drop))
    }

    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let awaits_sync = file.is_synced() && !self.is_cache;
        self.with_file("write", file, |open| {
            open.awaits_sync = awaits_sync;
            open.file.write_all_at(bytes, offset)
        })
    }

    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()> {
        self.with_file("allocate", file, |open| platform::allocate(&open.file, span))
    }

    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()> {
        self.with_file("truncate", file, |open| open.file.set_len(len))
    }

    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()> {
        timed("rename", from, || {
            self.close(from);
            self.close(to);
            Ok(rustix::fs::renameat(&self.directory, from.to_string(), &self.directory, to.to_string())?)
        })
    }

    fn remove(&mut self, file: FileName) -> io::Result<()> {
        timed("remove", file, || {
            self.close(file);
            Ok(rustix::fs::unlinkat(&self.directory, file.to_string(), AtFlags::empty())?)
        })
    }

    fn start_writeback(&mut self, file: FileName, span: Range<u64>) {
        let _ = self.with_file("write out", file, |open| platform::start_writeback(&open.file, span));
    }

    fn is_cached(&mut self, file: FileName, span: Range<u64>) -> bool {
        let Ok(OpenFile { file, .. }) = self.file(file, OFlags::empty()) else { return true };
        let has = |offset| platform::read_cached(file, offset, &mut [0]).is_some();
        let is_cached = has(span.start) && has(span.end - 1);
        if !is_cached {
            platform::read_ahead(file, span.start..span.end + READ_AHEAD_LEN);
        }
        is_cached
    }

    fn remove_in_background(&mut self, file: FileName) -> io::Result<bool> {
        // The sync that the deletion rests on would write out a file that has never been synced.
        if !file.is_synced() || !self.background.takes_deletion() {
            return Ok(false);
        }
        self.file(file, OFlags::empty())?;
        let open = self.open.pop();
        let outcome = self.remove(file);
        open.into_iter().filter(|_| outcome.is_ok()).for_each(|open| self.background.delete(open.file));
        self.hold_spare();
        outcome.map(|()| true)
    }

    fn sync(&mut self, target: SyncTarget) -> io::Result<()> {
        let start = Instant::now();
        match target {
            SyncTarget::File(file) => {
                self.with_file("sync", file, |open| open.file.sync_data().map(|()| open.awaits_sync = false))?
            }
            SyncTarget::Directory => timed("sync", self.path.display(), || self.directory.sync_all())?,
        }
        self.background.note_sync(start.elapsed());
        Ok(())
    }

    fn start_sync(&mut self, target: SyncTarget) -> io::Result<bool> {
        let is_started = match target {
            SyncTarget::File(file) => {
                self.file(file, OFlags::empty())?.awaits_sync = false;
                self.open.last().is_some_and(|open| self.background.start_sync(&open.file, target))
            }
            SyncTarget::Directory => self.background.start_sync(&self.directory, target),
        };
        if is_started { Ok(true) } else { self.sync(target).map(|()| false) }
    }

    fn collect_sync(&mut self, waits: bool) -> Option<(SyncTarget, io::Result<()>)> {
        self.background.collect(waits)
    }

    fn sync_event(&self) -> Option<BorrowedFd<'_>> {
        self.background.event()
    }

    fn sync_time(&self) -> Duration {
        self.background.sync_time()
    }
}

//! The local copy of the database's files, and the state file that says how far it can be trusted.
//!
//! The copy is never synced. So it is trusted only until the machine restarts, and is then fetched again.

use std::collections::BTreeSet;
use std::io;

use super::database::{Epoch, Position};
use crate::store::StoreError;
use crate::store::disk::{Disk, FileName, SyncTarget};

const TITLE: &str = "wireloop cache 1";

/// The point of a store's history that a cache has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub store: u64,
    pub epoch: Epoch,
    pub position: Position,
}

pub struct Cache {
    pub disk: Box<dyn Disk>,
    /// It is `None` for an empty directory, and for an ordinary data directory.
    pub origin: Option<Origin>,
    /// The files that may differ from the database's at `origin`. Each of the others is a prefix of the database's.
    pub dirty: BTreeSet<FileName>,
    /// Identifies this run of the machine.
    boot: String,
}

impl Cache {
    pub fn open(disk: Box<dyn Disk>, boot: String) -> Result<Self, StoreError> {
        let mut cache = Self { disk, origin: None, dirty: BTreeSet::new(), boot };
        let text = cache.read_state().map_err(cache.failure("read"))?;
        let mut lines = text.lines().map(checked);
        cache.origin = lines.next().flatten().and_then(parse_origin);
        let mut words = lines.next().flatten().unwrap_or_default().split(' ');
        cache.dirty = match words.next() == Some(&cache.boot) {
            true => words.filter_map(FileName::parse).collect(),
            false => cache.list()?.into_iter().collect(),
        };
        Ok(cache)
    }

    fn read_state(&mut self) -> io::Result<String> {
        let mut bytes = match self.disk.len(FileName::CacheState) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
            len => vec![0; len? as usize],
        };
        self.disk.read(FileName::CacheState, 0, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Lists the files that belong in the database.
    pub fn list(&mut self) -> Result<Vec<FileName>, StoreError> {
        let names = self.disk.list().map_err(self.failure("list"))?;
        Ok(names.into_iter().filter(|name| name.is_mirrored()).collect())
    }

    /// Moves the cache to another point of the history. The first makes the directory a cache, which is synced.
    pub fn advance(&mut self, origin: Origin) -> io::Result<()> {
        if self.origin.is_some() {
            self.origin = Some(origin);
            return self.save();
        }
        self.disk.create(FileName::CacheState)?;
        self.origin = Some(origin);
        (self.save())
            .and_then(|()| self.disk.sync(SyncTarget::File(FileName::CacheState)))
            .and_then(|()| self.disk.sync(SyncTarget::Directory))
            .inspect_err(|_| self.origin = None)
    }

    /// Records that a file is about to differ from the database's.
    pub fn mark_dirty(&mut self, name: FileName) -> io::Result<()> {
        if !self.dirty.insert(name) {
            return Ok(());
        }
        self.save().inspect_err(|_| _ = self.dirty.remove(&name))
    }

    /// Removes a file, in the background if the disk can. A missing file is not an error.
    pub fn remove(&mut self, name: FileName) -> io::Result<()> {
        // The disk learns here which of the earlier removals have ended.
        self.disk.collect_sync(false);
        match self
            .disk
            .remove_in_background(name)
            .and_then(|is_gone| if is_gone { Ok(()) } else { self.disk.remove(name) })
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Has all files fetched again, by whichever broker uses the directory next.
    pub fn distrust(&mut self) -> Result<(), StoreError> {
        self.dirty = self.list()?.into_iter().collect();
        self.save().map_err(self.failure("write to"))
    }

    /// Overwrites the state file in place, which needs no space. Each line has a checksum, and the first is within one
    /// sector, so that it survives a power loss.
    fn save(&mut self) -> io::Result<()> {
        let Some(Origin { store, epoch: Epoch { number, token }, position }) = self.origin else {
            return Ok(());
        };
        let origin = format!("{TITLE} store {store} epoch {number} token {token} position {position}");
        let dirty = self.dirty.iter().fold(self.boot.clone(), |line, name| format!("{line} {name}"));
        let text = [origin, dirty].map(|line| format!("{line} {:08x}\n", crc32c::crc32c(line.as_bytes())));
        self.disk.write(FileName::CacheState, 0, text.concat().as_bytes())
    }

    pub fn failure(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError + '_ {
        StoreError::io(action, self.disk.directory())
    }
}

/// Returns a line without its checksum, if that is right.
fn checked(line: &str) -> Option<&str> {
    let (text, checksum) = line.rsplit_once(' ')?;
    (u32::from_str_radix(checksum, 16) == Ok(crc32c::crc32c(text.as_bytes()))).then_some(text)
}

fn parse_origin(line: &str) -> Option<Origin> {
    let mut numbers = line.strip_prefix(TITLE)?.split_whitespace().skip(1).step_by(2).map(str::parse);
    let mut next = || numbers.next()?.ok();
    Some(Origin { store: next()?, epoch: Epoch { number: next()?, token: next()? }, position: next()? })
}

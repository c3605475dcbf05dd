//! An in-memory disk that injects every fault that the contract of [`Disk`] allows.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Disk, FileName, Space};

/// The sector is smaller than any real one, so that short records get torn too.
const SECTOR: usize = 64;

/// The unit in which files use disk space.
const PAGE: u64 = 4096;

/// Clones share the disk, so a test can keep one while a journal has another.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

/// Counters of disk operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub reads: u64,
    pub bytes_read: u64,
    /// The write counters cover only the files that get synced.
    pub writes: u64,
    pub bytes_written: u64,
    pub syncs: u64,
}

#[derive(Clone, Default)]
struct Inode {
    /// `cached` is what a read sees, and `stored` is what the device holds.
    cached: Vec<u8>,
    stored: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// The shortest length that the file has had since the last sync.
    shortest: usize,
}

/// One atomic change to the directory: the name that was removed, and the name that was added with its inode.
type NameChange = (Option<FileName>, Option<(FileName, u64)>);

#[derive(Clone, Default)]
struct State {
    random: u64,
    inodes: BTreeMap<u64, Inode>,
    next_inode: u64,
    names: BTreeMap<FileName, u64>,
    stored_names: BTreeMap<FileName, u64>,
    /// The changes since the directory was last synced.
    name_changes: Vec<NameChange>,
    capacity: u64,
    /// The part of the capacity that other programs use.
    foreign_bytes: u64,
    /// Countdowns: the changes left until the machine halts, and the syncs left until one fails.
    halt_in: Option<u64>,
    sync_failure_in: Option<u64>,
    is_halted: bool,
    has_failed_sync: bool,
    is_lock_lost: bool,
    counts: Counts,
    /// The most bytes that the files have held after one of them grew.
    peak_bytes: u64,
    has_had_reserve: bool,
}

impl SimulatedDisk {
    pub fn new(seed: u64, capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(State { random: seed, capacity, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns an independent copy of the disk.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }

    /// After that many more changes, everything fails until [`Self::restart`] or [`Self::lose_power`].
    pub fn halt_after(&self, changes: u64) {
        self.state().halt_in = Some(changes);
    }

    /// After that many more syncs one fails. As on Linux, later ones then succeed without the lost pages.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.state().sync_failure_in = Some(syncs);
    }

    /// Returns true if the machine has halted or a sync has failed since the last restart.
    pub fn has_struck(&self) -> bool {
        let state = self.state();
        state.is_halted || state.has_failed_sync
    }

    /// Lets other programs fill the disk up to that many free bytes.
    pub fn leave_free(&self, bytes: u64) {
        let mut state = self.state();
        state.foreign_bytes = state.capacity.saturating_sub(state.own_bytes()).saturating_sub(bytes);
    }

    pub fn lose_lock(&self) {
        self.state().is_lock_lost = true;
    }

    /// Simulates a process restart, which the page cache survives.
    pub fn restart(&self) {
        let mut state = self.state();
        (state.halt_in, state.sync_failure_in) = (None, None);
        (state.is_halted, state.has_failed_sync, state.is_lock_lost) = (false, false, false);
    }

    /// Simulates a power loss: each unsynced change may or may not have reached the device.
    pub fn lose_power(&self) {
        self.restart();
        self.state().lose_power();
    }

    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }

    /// Returns the most bytes that the files have grown to since the last call, or 0 if none has grown.
    pub fn take_peak_bytes(&self) -> u64 {
        std::mem::take(&mut self.state().peak_bytes)
    }

    /// Returns true if space for the reserve file has ever been allocated.
    pub fn has_had_reserve(&self) -> bool {
        self.state().has_had_reserve
    }

    pub fn files(&self) -> BTreeMap<FileName, Vec<u8>> {
        let state = self.state();
        state.names.iter().map(|(&name, inode)| (name, state.inodes[inode].cached.clone())).collect()
    }

    /// Replaces or removes a file behind the journal's back.
    pub fn set_file(&self, name: FileName, content: Option<Vec<u8>>) {
        let mut state = self.state();
        state.names.remove(&name);
        state.stored_names.remove(&name);
        if let Some(stored) = content {
            let inode = state.add_inode(Inode {
                cached: stored.clone(),
                shortest: stored.len(),
                stored,
                ..Inode::default()
            });
            state.names.insert(name, inode);
            state.stored_names.insert(name, inode);
        }
    }
}

/// SplitMix64.
fn below(random: &mut u64, bound: u64) -> u64 {
    *random = random.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let mixed = (*random ^ *random >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    (mixed ^ mixed >> 31) % bound
}

fn counts_down(counter: &mut Option<u64>) -> bool {
    let has_run_out = *counter == Some(0);
    *counter = counter.and_then(|left| left.checked_sub(1));
    has_run_out
}

impl Inode {
    /// Writes back each dirty sector for which `reaches` returns true, and loses the others.
    fn write_back(&mut self, mut reaches: impl FnMut() -> bool) {
        for sector in std::mem::take(&mut self.dirty) {
            let span = sector * SECTOR..((sector + 1) * SECTOR).min(self.cached.len()).min(self.stored.len());
            if !span.is_empty() && reaches() {
                self.stored[span.clone()].copy_from_slice(&self.cached[span]);
            }
        }
        self.shortest = self.cached.len();
    }

    fn store_len(&mut self) {
        self.stored.truncate(self.shortest);
        resize(&mut self.stored, self.cached.len());
    }
}

/// Resizes faster than `Vec::resize` does in an unoptimised build.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

impl State {
    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn own_bytes(&self) -> u64 {
        self.names.values().map(|inode| (self.inodes[inode].cached.len() as u64).next_multiple_of(PAGE)).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.own_bytes() + self.foreign_bytes)
    }

    fn add_inode(&mut self, inode: Inode) -> u64 {
        self.next_inode += 1;
        self.inodes.insert(self.next_inode, inode);
        self.next_inode
    }

    fn check_running(&self) -> io::Result<()> {
        if self.is_halted { Err(io::Error::other("the machine has halted")) } else { Ok(()) }
    }

    fn begin_change(&mut self) -> io::Result<()> {
        self.is_halted |= counts_down(&mut self.halt_in);
        self.check_running()
    }

    fn inode(&mut self, name: FileName) -> io::Result<&mut Inode> {
        self.check_running()?;
        self.names
            .get(&name)
            .and_then(|inode| self.inodes.get_mut(inode))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    /// Grows a file towards `len`, as far as the free space allows.
    fn grow(&mut self, name: FileName, len: u64) -> io::Result<()> {
        let before = self.inode(name)?.cached.len() as u64;
        if len <= before {
            return Ok(());
        }
        let possible = len.min(before.next_multiple_of(PAGE).saturating_add(self.free_bytes() / PAGE * PAGE));
        resize(&mut self.inode(name)?.cached, possible as usize);
        self.peak_bytes = self.peak_bytes.max(self.used_bytes());
        self.has_had_reserve |= name == FileName::Reserve && possible == len;
        if possible == len { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn begin_sync(&mut self) -> io::Result<bool> {
        self.begin_change()?;
        self.counts.syncs += 1;
        let fails = counts_down(&mut self.sync_failure_in);
        self.has_failed_sync |= fails;
        Ok(fails)
    }

    /// Picks the error of a failed sync. Network file systems report a full disk only at the sync.
    fn sync_error(&mut self) -> io::Error {
        if below(&mut self.random, 2) == 0 {
            io::ErrorKind::StorageFull.into()
        } else {
            io::Error::other("I/O error")
        }
    }

    fn store_names(&mut self) {
        self.stored_names.clone_from(&self.names);
        self.name_changes.clear();
        let named: BTreeSet<u64> = self.names.values().copied().collect();
        self.inodes.retain(|inode, _| named.contains(inode));
    }

    fn lose_power(&mut self) {
        // Recovery treats the loss of nothing, of everything and of a part differently, so all three must
        // occur.
        let (random, odds) = (&mut self.random, [0, 4, 7, 8]);
        let name_odds = odds[below(random, 4) as usize];
        self.names.clone_from(&self.stored_names);
        for &(gone, come) in &self.name_changes {
            if below(random, 8) < name_odds {
                gone.and_then(|name| self.names.remove(&name));
                self.names.extend(come);
            }
        }
        for inode in self.inodes.values_mut() {
            let sector_odds = odds[below(random, 4) as usize];
            if below(random, 4) > 0 {
                inode.store_len();
            }
            inode.write_back(|| below(random, 8) < sector_odds);
            inode.cached.clone_from(&inode.stored);
            inode.shortest = inode.cached.len();
        }
        self.store_names();
    }
}

impl Disk for SimulatedDisk {
    fn directory(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&mut self) -> io::Result<Vec<FileName>> {
        let state = self.state();
        state.check_running().map(|()| state.names.keys().copied().collect())
    }

    fn space(&mut self) -> io::Result<Space> {
        let state = self.state();
        Ok(Space { free: state.free_bytes(), total: state.capacity })
    }

    fn holds_lock(&mut self) -> io::Result<bool> {
        Ok(!self.state().is_lock_lost)
    }

    fn len(&mut self, file: FileName) -> io::Result<u64> {
        Ok(self.state().inode(file)?.cached.len() as u64)
    }

    fn read(&mut self, file: FileName, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        let rest = state.inode(file)?.cached.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        state.counts.reads += 1;
        state.counts.bytes_read += len as u64;
        Ok(len)
    }

    fn create(&mut self, file: FileName) -> io::Result<()> {
        if self.state().names.contains_key(&file) {
            return self.truncate(file, 0);
        }
        let mut state = self.state();
        state.begin_change()?;
        if state.free_bytes() == 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let inode = state.add_inode(Inode::default());
        state.names.insert(file, inode);
        state.name_changes.push((None, Some((file, inode))));
        Ok(())
    }

    fn write(&mut self, file: FileName, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        state.check_running()?;
        // A process can be killed in the middle of a write.
        let halted = state.begin_change();
        let len = if halted.is_ok() {
            bytes.len()
        } else {
            below(&mut state.random, bytes.len() as u64 + 1) as usize
        };
        state.is_halted = false;
        let grown = state.grow(file, offset + len as u64);
        let written = state.inode(file).map(|inode| {
            let span = offset as usize..(offset as usize + len).min(inode.cached.len());
            if !span.is_empty() {
                inode.cached[span.clone()].copy_from_slice(&bytes[..span.len()]);
                inode.dirty.extend(span.start / SECTOR..span.end.div_ceil(SECTOR));
            }
        });
        state.is_halted = halted.is_err();
        if file.is_synced() {
            state.counts.writes += 1;
            state.counts.bytes_written += len as u64;
        }
        halted.and(written).and(grown)
    }

    fn allocate(&mut self, file: FileName, span: Range<u64>) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        state.grow(file, span.end)
    }

    fn truncate(&mut self, file: FileName, len: u64) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        let inode = state.inode(file)?;
        resize(&mut inode.cached, len as usize);
        inode.shortest = inode.shortest.min(len as usize);
        Ok(())
    }

    fn rename(&mut self, from: FileName, to: FileName) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        let inode = state.names.remove(&from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to, inode);
        state.name_changes.push((Some(from), Some((to, inode))));
        Ok(())
    }

    fn remove(&mut self, file: FileName) -> io::Result<()> {
        let mut state = self.state();
        state.begin_change()?;
        state.names.remove(&file).ok_or(io::ErrorKind::NotFound)?;
        state.name_changes.push((Some(file), None));
        Ok(())
    }

    fn sync(&mut self, file: FileName) -> io::Result<()> {
        let mut state = self.state();
        let (fails, mut random) = (state.begin_sync()?, state.random);
        let inode = state.inode(file)?;
        inode.store_len();
        inode.write_back(|| !fails || below(&mut random, 2) == 0);
        if fails { Err(state.sync_error()) } else { Ok(()) }
    }

    fn sync_directory(&mut self) -> io::Result<()> {
        let mut state = self.state();
        if state.begin_sync()? {
            return Err(state.sync_error());
        }
        state.store_names();
        Ok(())
    }
}

//! What survives a restart.
//!
//! A store holds three things. *Logs* are messages by sequence number. *Readers* are the sequences of one log
//! that somebody still needs; a message that no reader needs is garbage. *Metadata* is small records by id,
//! such as a destination or a subscription. All changes between two calls of [`Store::commit`] take effect
//! together or not at all, which is what makes transactions, moves and dead letters atomic.

mod backup;
mod by_id;
mod disk;
mod encoding;
mod error;
mod journal;
mod memory;
mod metadata;
#[cfg(feature = "postgres")]
pub mod mirror;
#[cfg(any(test, fuzzing))]
mod samples;
#[cfg(test)]
mod seeds;
mod seq_set;
mod sync_times;

use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use backup::Backup;
#[cfg(feature = "postgres")]
pub use disk::FileName;
#[cfg(test)]
pub use disk::SimulatedDisk;
pub use error::StoreError;
pub use journal::Journal;
#[cfg(any(test, fuzzing))]
pub use journal::fuzz_recovery;
#[cfg(feature = "cli")]
pub use journal::{Repair, Report, check, repair};
pub use memory::MemoryStore;
pub use metadata::{Metadata, TransactionState};
#[cfg(test)]
pub use seeds::for_seeds;
pub use seq_set::SeqSet;
pub use sync_times::SyncTimes;

use crate::command::{Message, Messages, Millis};

/// Names a log, a reader or a metadata entry. The broker picks ids and never reuses one, even across
/// restarts. A log, a reader and a metadata entry may share an id.
pub type Id = u64;

/// A message's position in its log. Each append has a higher sequence than the last, even across restarts,
/// and usually the very next one.
pub type Seq = u64;

/// A point in the history of changes that must survive a restart. Later points compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);

/// The fields that let the broker skip a message without reading it. The store keeps them in its index, and
/// does not interpret them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub seq: Seq,
    /// When the message expires or, for a scheduled one, is due; 0 is never.
    pub deadline: Millis,
    /// The message's [`Message::payload_len`].
    pub size: u32,
    /// A hash of the correlation id, or of a job's id; 0 without one.
    pub key_hash: u32,
    pub priority: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    Persistent,
    /// The message is stored only to save memory. It is never synced, and is gone after a restart.
    Spilled,
}

impl Durability {
    const ALL: [Self; 2] = [Self::Persistent, Self::Spilled];
}

/// The state that the last commit before a restart left.
#[derive(Debug, Default)]
pub struct Recovered {
    /// The metadata entries, ordered by id.
    pub metadata: Vec<(Id, Metadata)>,
    /// The durable readers, ordered by id.
    pub readers: Vec<RecoveredReader>,
}

#[derive(Debug, PartialEq)]
pub struct RecoveredReader {
    pub id: Id,
    pub log: Id,
    pub owner: Id,
    pub needs: SeqSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

/// The broker's storage. A single change cannot fail: changes are buffered, and the next commit reports any
/// failure. A failed commit stops the store, and every later commit fails too.
#[cfg_attr(not(feature = "admin"), expect(dead_code, reason = "only the admin port measures and copies"))]
pub trait Store: Send {
    /// Returns the current metadata and durable readers.
    fn recovered(&self) -> Recovered;

    /// Adds or replaces a metadata entry.
    fn define(&mut self, id: Id, metadata: Metadata);
    fn forget(&mut self, id: Id);

    /// Adds a reader. It starts with all the needs of `like`, which are readers of the same log. A
    /// reader with an `owner`, the id of a metadata entry, is durable. One without leaves no trace in the
    /// journal.
    fn open_reader(&mut self, id: Id, log: Id, owner: Option<Id>, like: &[Id]);
    fn close_reader(&mut self, id: Id);

    /// Stores a message once, for `readers`: at least one open reader of `log`, in ascending order.
    fn append(
        &mut self,
        log: Id,
        summary: Summary,
        message: &Message,
        durability: Durability,
        readers: &[Id],
    );

    /// Records that the reader no longer needs `seqs`. Sequences that it did not need are ignored.
    fn release(&mut self, reader: Id, seqs: Range<Seq>);

    /// Reads the messages at `seqs`, which ascend and are all needed by some reader; they need not be committed.
    /// It stops early once it has read `bytes_max`, so `out` gains the messages of a non-empty prefix of `seqs`.
    /// An error concerns the first of `seqs`: damage further on only ends the prefix.
    fn read(&mut self, log: Id, seqs: &[Seq], bytes_max: usize, out: &mut Messages)
    -> Result<(), StoreError>;

    /// Whether a read of `bytes` from `seq` on is unlikely to wait for the device. If not, the device starts on it.
    fn is_cached(&mut self, _log: Id, _seq: Seq, _bytes: usize) -> bool {
        true
    }

    /// Adds a summary for each of `seqs`, under the same conditions as [`Self::read`], and reads no message.
    fn summarize(&mut self, log: Id, seqs: &[Seq], out: &mut Vec<Summary>) -> Result<(), StoreError>;

    /// Returns true if `bytes` more of messages fit, both within the limit and on the device, on top of `reserved`
    /// bytes that the broker has promised to others. Some room is always left over for moves and maintenance.
    fn has_room(&mut self, bytes: u64, reserved: u64) -> bool;
    /// Returns true if `bytes` more fit into the room for moves: steps that release `frees` bytes as they write. After
    /// a refusal, maintenance reclaims all that it can.
    fn has_room_to_move(&mut self, bytes: u64, frees: u64) -> bool;
    /// Returns true if [`Self::has_room`] would be true once every message has gone, except for `beside` bytes.
    fn could_hold(&self, bytes: u64, beside: u64) -> bool;
    /// Estimates how many more bytes of messages fit.
    fn free_bytes(&self) -> u64;
    /// Returns how much of the room for moves may be lost to moves that write a little more than they free.
    fn growth_allowance(&self) -> u64;
    /// Returns true if a refused move may yet get room from maintenance alone, with no further release.
    fn is_reclaiming(&self) -> bool;
    /// Makes maintenance reclaim even the garbage that is costly to get at, for the next second.
    fn reclaim_all(&mut self);
    /// Returns the room that a message would take.
    fn len_of(&mut self, message: &Message) -> u64;
    /// Returns the room that a stored message takes, or 0 if it is not stored.
    fn len_at(&mut self, log: Id, seq: Seq) -> u64;
    fn usage(&self) -> Usage;
    /// A store that is above a new limit takes no sends until it has been drained.
    fn set_limit(&mut self, bytes: u64);

    /// Measures the free bytes of the device, if there is one.
    fn device_free(&mut self) -> Option<u64> {
        None
    }

    fn sync_times(&self) -> Option<&SyncTimes> {
        None
    }

    /// Begins a copy of all that has been committed.
    fn begin_backup(&mut self) -> Result<Backup, StoreError> {
        Err(StoreError::Backup("this broker keeps its messages in memory only"))
    }

    /// Reads the next slice of the backup's current file. Unless the caller `may_block`, this returns `None` while the
    /// device has yet to fetch it.
    fn read_backup(&mut self, _backup: &mut Backup, _may_block: bool) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(None)
    }

    /// The point after the last change that must survive a restart. Spills and transient readers do not move it.
    fn mark(&self) -> Mark;
    /// Writes what changed since the last commit, as one unit. With `sync`, it returns only when all changes so
    /// far are durable.
    fn commit(&mut self, sync: bool) -> Result<(), StoreError>;

    /// Has the last commit made durable in the background. Call it between a commit and the next change.
    fn start_sync(&mut self) -> Result<(), StoreError> {
        self.commit(true)
    }

    /// Whether a sync of the changes so far would be over so soon that leaving it to the background costs more.
    fn is_sync_quick(&self) -> bool {
        true
    }

    fn unsynced_bytes(&self) -> u64 {
        0
    }

    /// Returns a descriptor that raises an edge when a sync ends, after which the store needs a commit. A store without
    /// one asks for that through [`Self::maintain`].
    fn sync_event(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Returns the mark up to which all changes were known to be durable at the last commit.
    fn durable(&self) -> Mark;

    /// Does one bounded slice of maintenance (checkpoints, compaction, preallocation). Call it between a
    /// commit and the next change. Returns the latest time to call it again, if nothing changes until then.
    fn maintain(&mut self, now: Millis) -> Result<Option<Millis>, StoreError>;

    /// Commits and closes the store, so that it opens quickly and any later damage can be told from a torn
    /// write.
    fn close(&mut self) -> Result<(), StoreError>;
}

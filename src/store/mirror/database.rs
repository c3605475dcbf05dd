//! What the mirror asks of a database. `crate::postgres` implements it, and the simulator has a model of it.

use std::ops::Range;

use bytes::Bytes;

use crate::command::Millis;
use crate::store::disk::FileName;

/// The number of batches that have been committed since the store was made.
pub type Position = u64;
/// Identifies a file's content. It survives a rename, and is never used again.
pub type FileId = u64;

/// One broker's time as the master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub number: u64,
    /// The master's random id. A database that was restored gives out the same number again, but to another token.
    pub token: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The store's random id.
    pub store: u64,
    pub epoch: Epoch,
    /// Every change of the lease adds one, so an equal count means that nothing has been committed.
    pub renewals: u64,
    pub position: Position,
    /// The total length of the files at that position, by which lost chunks are noticed.
    pub total_len: u64,
    /// How long after the last renewal another broker may take over. It is 0 once the lease is released.
    pub duration: Millis,
    pub holder: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileRow {
    pub id: FileId,
    pub name: FileName,
    /// The position at which the file was last created, renamed or truncated. Since then it has only grown.
    pub version: Position,
    pub len: u64,
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub file: FileId,
    pub offset: u64,
    pub bytes: Bytes,
}

/// Changes that are committed together, as the next position.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The new state of each file that the batch changes.
    pub files: Vec<FileRow>,
    pub chunks: Vec<Chunk>,
    /// The files that shrink, with their new lengths. They have no chunks in this batch.
    pub truncated: Vec<(FileId, u64)>,
    pub removed: Vec<FileId>,
    /// Whether a name has gone, by a removal or a rename.
    pub unlinks: bool,
    /// The total length of the files after the batch.
    pub total_len: u64,
}

/// The database at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub lease: Lease,
    /// The token of the epoch that was asked about, and its last position, unless the database has no such epoch.
    pub history: Option<(u64, Position)>,
    /// The files that have changed since the position that was asked about, or all of them.
    pub files: Vec<FileRow>,
    pub has_all_files: bool,
}

/// Each request is one transaction and one round trip.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// Checks the tables' version.
    Open,
    /// Checks the rights that a master needs, so that a standby does not find one missing only when it takes over.
    CheckRights,
    /// Makes the tables, unless they exist.
    Create { store: u64 },
    /// Asks for a [`Snapshot`]. It has all files if `since` is `None`, or if a name has gone since.
    Poll { epoch: u64, since: Option<Position> },
    /// Asks for the chunks that overlap these spans, in order. A file that has been removed may have none.
    Fetch(&'a [(FileId, Range<u64>)]),
    /// Begins the next epoch. It is refused unless the lease is still `seen`.
    Acquire { seen: &'a Lease, token: u64, duration: Millis, holder: &'a str },
    /// Renews the lease, and commits the batch. It is refused unless the lease has this epoch and position.
    Commit { epoch: Epoch, position: Position, batch: Option<&'a Batch> },
    /// Ends the lease, if it has this epoch.
    Release(Epoch),
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Refused,
    Snapshot(Snapshot),
    Chunks(Vec<Chunk>),
    /// The tables do not exist.
    Missing,
    /// The request may or may not have taken effect, and may yet. The text is a sentence for the operator.
    Failed(String),
}

/// A database with one request under way at most. No call waits, except for [`Self::wait`].
pub trait Database: Send {
    /// Names the database for the operator, without a password.
    fn name(&self) -> &str;
    /// Reads this machine's monotonic clock.
    fn now(&self) -> Millis;
    fn send(&mut self, request: Request<'_>);
    /// Does the I/O that is possible now, and returns the answer once it is complete.
    fn receive(&mut self) -> Option<Answer>;
    /// Gives up the request that is under way, which may still take effect, and ends all maintenance.
    fn reset(&mut self);
    /// Returns when [`Self::receive`] must be called, even without an event.
    fn deadline(&self) -> Option<Millis>;
    /// Sleeps until there is an event, or until that time.
    fn wait(&mut self, until: Millis);

    /// Lets the database free the space of removed files, and keep a reserve in proportion to `stored` bytes. Only the
    /// master calls this. `is_behind` says whether a batch has failed and waits to be sent again.
    fn maintain(&mut self, stored: u64, is_behind: bool);
    /// Whether the database has run out of space, and has not got its reserve back yet.
    fn is_full(&self) -> bool;
}

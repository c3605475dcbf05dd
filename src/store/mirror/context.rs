//! What a standby and a master both work with: the cache, the database, and the check that the two belong together.

use std::fmt::Display;

use super::cache::{Cache, Origin};
use super::database::{Database, Request, Snapshot};
use crate::command::Millis;
use crate::store::StoreError;

/// The pause after a failure.
const RETRY_PAUSE: Millis = 100;
/// A failure that goes on is logged this often.
const LOG_PAUSE: Millis = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Serve,
    /// The directory's store is copied into a database that has none.
    #[cfg(feature = "cli")]
    Push,
    /// The database's store is copied into the directory.
    #[cfg(feature = "cli")]
    Pull,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub purpose: Purpose,
    /// A random number below 2^63 that no other broker has.
    pub token: u64,
    /// Names this broker for the operators of the others.
    pub holder: String,
    pub lease: Millis,
    /// Identifies this run of the machine, in one word.
    pub boot: String,
}

pub struct Context {
    pub cache: Cache,
    pub database: Box<dyn Database>,
    pub options: Options,
    /// When the request that is under way was sent.
    pub sent_at: Option<Millis>,
    pub retry_at: Millis,
    /// The last failure and the time when it was logged, until the database works again.
    pub trouble: Option<(String, Millis)>,
}

impl Context {
    pub fn now(&self) -> Millis {
        self.database.now()
    }

    pub fn send(&mut self, request: Request<'_>) {
        self.sent_at = Some(self.now());
        self.database.send(request);
    }

    pub fn note_failure(&mut self, cause: String) {
        let now = self.now();
        self.retry_at = now + RETRY_PAUSE;
        if self.trouble.as_ref().is_none_or(|(last, at)| *last != cause || now >= at + LOG_PAUSE) {
            log::warn!("{cause}; trying again");
            self.trouble = Some((cause, now));
        }
    }

    pub fn note_success(&mut self) {
        if self.trouble.take().is_some() {
            log::info!("{} works again", self.database.name());
        }
    }

    /// Checks that the database has all that the cache has seen of it.
    pub fn check_history(&self, snapshot: &Snapshot) -> Result<(), StoreError> {
        let Some(Origin { store, epoch, position }) = self.cache.origin else { return Ok(()) };
        match snapshot.history {
            _ if snapshot.lease.store != store => Err(self.mismatch("holds another store")),
            Some((token, end)) if token == epoch.token && end >= position => Ok(()),
            Some((token, end)) if token == epoch.token => Err(self.mismatch(format_args!(
                "has lost commits, for its epoch {} ends at commit {end}, but commit {position} was confirmed",
                epoch.number
            ))),
            _ => Err(self.mismatch(format_args!("has lost commits, for it lacks epoch {}", epoch.number))),
        }
    }

    pub fn damage(&self, found: u64, committed: u64) -> StoreError {
        StoreError::Database(format!(
            "{} is damaged: its files have {found} bytes, but {committed} were committed. Nothing was changed. \
             Restore it from a backup, or copy the last master's cache to a new group with `wireloop store push`",
            self.database.name()
        ))
    }

    /// Words the error for a cache that holds what the database does not.
    pub fn mismatch(&self, finding: impl Display) -> StoreError {
        let (database, directory) = (self.database.name(), self.cache.disk.directory().display());
        StoreError::Database(format!(
            "{database} does not match the cache in {directory}: the database {finding}. Nothing was changed. If \
             the URL is right, keep the cache's messages by copying them to a new group with `wireloop store \
             push`, or accept the database as it is by starting with an empty directory"
        ))
    }
}

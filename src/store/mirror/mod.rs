//! Mirrors the journal's files into a database, so that another machine can take over. The directory is only a cache.
//!
//! The mirror sits below the journal, as its [`Disk`]. A [`standby`] copies the files and takes the lease. The journal
//! then recovers as it would after a power loss, and the [`master`] commits what it writes.

mod cache;
mod changes;
mod context;
pub mod database;
mod disk;
mod master;
mod replica;
#[cfg(test)]
mod simulated;
mod standby;
mod state;
#[cfg(all(test, feature = "cli"))]
mod tests;
#[cfg(feature = "cli")]
mod transfer;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::context::{Options, Purpose};
use self::database::Database;
use self::disk::MirroredDisk;
#[cfg(test)]
pub use self::simulated::SimulatedDatabase;
use self::state::{Part, State};
use super::StoreError;
use super::disk::{Disk, OsDisk};
use crate::command::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Standby,
    Master,
    /// The lease has run out, and the database has not said yet whether another broker has taken it. Nothing may reach a
    /// client.
    Suspended,
    /// Another broker has taken over. The journal must be dropped, before [`Mirror::step_down`].
    Deposed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub role: Role,
    pub epoch: u64,
    /// The broker that has the lease, as far as this one knows.
    pub holder: Option<String>,
    /// The bytes that a standby has yet to fetch, or that the database has yet to confirm to a master.
    pub lag_bytes: u64,
    /// Why the last request has failed, until one succeeds.
    pub trouble: Option<String>,
    pub is_full: bool,
}

/// Clones share the mirror. The loop drives it through one, and the journal writes through another.
#[derive(Clone)]
pub struct Mirror(Arc<Mutex<State>>);

impl Mirror {
    /// Locks the directory, and creates it if need be.
    pub fn open(directory: &Path, database: Box<dyn Database>, options: Options) -> Result<Self, StoreError> {
        Self::on(Box::new(OsDisk::open(directory)?.into_cache()), database, options)
    }

    pub fn on(
        cache: Box<dyn Disk>,
        database: Box<dyn Database>,
        options: Options,
    ) -> Result<Self, StoreError> {
        State::new(cache, database, options).map(|state| Self(Arc::new(Mutex::new(state))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does what is due, without waiting. Call it after each event of the database, and after [`Self::next_timeout`].
    pub fn work(&self) -> Result<(), StoreError> {
        self.state().work()
    }

    /// Sends the request that is due, such as the commit of what a turn has written.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.state().send_if_due()
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        let mut state = self.state();
        let has_news = state.master().is_ok_and(|(master, _)| master.ended_sync().is_some());
        let deadline = if has_news { Some(0) } else { state.deadline() };
        deadline.map(|at| Duration::from_millis(at.saturating_sub(state.cx.now()).max(0) as u64))
    }

    /// Waits until the database has shown its lease, so that a wrong setting is reported at the start.
    pub fn connect(&self) -> Result<(), StoreError> {
        self.wait_while(|standby| !standby.has_started)
    }

    /// Waits until this broker is the master. It fails if another one is seen to be alive.
    pub fn acquire(&self) -> Result<(), StoreError> {
        self.wait_while(|standby| !standby.has_seen_master && standby.has_started)?;
        match self.status() {
            Status { role: Role::Standby, holder, .. } => {
                Err(StoreError::Leased { database: self.database_name(), holder: holder.unwrap_or_default() })
            }
            _ => Ok(()),
        }
    }

    fn wait_while(&self, must_wait: impl Fn(&standby::Standby) -> bool) -> Result<(), StoreError> {
        let mut state = self.state();
        while matches!(&state.part, Part::Standby(standby) if must_wait(standby)) {
            state.wait(Millis::MAX)?;
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn has_syncs(&self) -> bool {
        self.state().master().is_ok_and(|(master, _)| master.changes.oldest_sync().is_some())
    }

    fn database_name(&self) -> String {
        self.state().cx.database.name().into()
    }

    pub fn role(&self) -> Role {
        let state = self.state();
        match &state.part {
            Part::Standby(_) => Role::Standby,
            Part::Master(master) if master.successor.is_some() => Role::Deposed,
            Part::Master(master) if state.cx.now() >= master.lease_end(&state.cx) => Role::Suspended,
            Part::Master(_) => Role::Master,
        }
    }

    pub fn status(&self) -> Status {
        let (role, state) = (self.role(), self.state());
        let epoch = state.cx.cache.origin.map_or(0, |origin| origin.epoch.number);
        let (holder, lag_bytes, is_full) = match &state.part {
            Part::Standby(standby) => {
                let lease = standby.seen.as_ref().map(|(lease, _)| lease).filter(|lease| lease.duration > 0);
                (lease.map(|lease| &lease.holder), standby.replica.missing_bytes(), false)
            }
            Part::Master(master) => {
                let holder =
                    master.successor.as_ref().map_or(&state.cx.options.holder, |lease| &lease.holder);
                (Some(holder), master.lag(), master.free_bytes().is_some())
            }
        };
        let trouble = state.cx.trouble.as_ref().map(|(cause, _)| cause.clone());
        Status { role, epoch, holder: holder.cloned(), lag_bytes, trouble, is_full }
    }

    /// Returns the disk for the journal of this epoch.
    pub(super) fn disk(&self) -> Box<dyn Disk> {
        Box::new(MirroredDisk::new(self))
    }

    pub fn step_down(&self) {
        self.state().step_down();
    }

    /// Ends this broker's lease, if it has one. This waits for the database, but no longer than the lease lasts.
    pub fn release(&self) {
        self.state().release();
    }

    /// Has all files fetched again, because the journal has found damage that the database may not have.
    pub fn distrust_cache(&self) -> Result<(), StoreError> {
        self.state().cx.cache.distrust()
    }
}

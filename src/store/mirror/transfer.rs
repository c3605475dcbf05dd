//! Copies a whole store between a data directory and a database. Both directions take the lease, to keep brokers out.

use super::Mirror;
use super::master::Master;
use crate::store::StoreError;
use crate::store::disk::{FileName, SyncTarget};

impl Mirror {
    /// Copies the directory's store to the database, and makes the directory its cache.
    pub fn push(&self) -> Result<(), StoreError> {
        self.connect().and_then(|()| self.acquire())?;
        let outcome = self.upload();
        self.release();
        outcome
    }

    fn upload(&self) -> Result<(), StoreError> {
        let failed = |error: std::io::Error| StoreError::Database(error.to_string());
        let mut state = self.state();
        let mut names = state.cx.cache.list()?;
        // No broker starts without the format file, so that goes last.
        names.sort_by_key(|name| *name == FileName::Format);
        state.master().map_err(failed)?.0.changes.remove_all();
        for name in names {
            let (master, cx) = state.master().map_err(failed)?;
            let len = cx.cache.disk.len(name).map_err(cx.cache.failure("read"))?;
            master.changes.create(name);
            master.changes.extend(name, len);
            master.note_change(cx);
            state.wait_for_master(Master::is_level).map_err(failed)?;
        }
        let (master, cx) = state.master().map_err(failed)?;
        cx.cache.dirty.clear();
        cx.cache.advance(master.confirmed).map_err(cx.cache.failure("write to"))
    }

    /// Copies the database's store to the directory, and makes that a data directory.
    pub fn pull(&self) -> Result<(), StoreError> {
        let outcome = self.connect().and_then(|()| self.acquire());
        self.release();
        outcome?;
        let cache = &mut self.state().cx.cache;
        (cache.list()?.into_iter().map(SyncTarget::File).chain([SyncTarget::Directory]))
            .try_for_each(|target| cache.disk.sync(target))
            .and_then(|()| cache.disk.remove(FileName::CacheState))
            .and_then(|()| cache.disk.sync(SyncTarget::Directory))
            .map_err(cache.failure("write to"))
    }
}

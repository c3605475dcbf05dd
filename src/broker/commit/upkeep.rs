//! What the admin port asks of the store itself.

use crate::broker::Broker;
use crate::store::{Backup, StoreError, SyncTimes};

/// The methods are documented at [`Store`](crate::store::Store).
impl Broker {
    pub fn device_free(&mut self) -> Option<u64> {
        self.store.inner.device_free()
    }

    pub fn sync_times(&self) -> Option<&SyncTimes> {
        self.store.inner.sync_times()
    }

    pub fn begin_backup(&mut self) -> Result<Backup, StoreError> {
        self.store.inner.begin_backup()
    }

    pub fn read_backup(
        &mut self,
        backup: &mut Backup,
        may_block: bool,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.inner.read_backup(backup, may_block)
    }
}

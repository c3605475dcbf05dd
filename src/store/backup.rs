//! A copy of a store that is under way.

use std::sync::Arc;

use super::disk::FileName;

/// The store keeps the files of a backup until they are read, or until this is dropped.
pub struct Backup {
    pub(super) owner: Arc<()>,
    /// The files that are left, each with the length to copy. The last is the next.
    pub(super) files: Vec<(FileName, u64)>,
    /// How much of the next file has been read.
    pub(super) offset: u64,
}

impl Backup {
    /// Returns the name and the length of the file that is being read, and how much of it has been.
    #[cfg_attr(not(feature = "admin"), allow(dead_code, reason = "backups are taken through the admin port"))]
    pub fn position(&self) -> Option<(String, u64, u64)> {
        self.files.last().map(|(file, len)| (file.to_string(), *len, self.offset))
    }
}

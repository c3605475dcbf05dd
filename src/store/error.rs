//! What can go wrong with stored data.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::{Id, Seq};

#[derive(Debug)]
pub enum StoreError {
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// A sync failed. It must not be retried, because the data that it covered may be gone.
    Sync {
        path: PathBuf,
        source: io::Error,
    },
    /// Another broker has locked the directory.
    Locked {
        path: PathBuf,
    },
    /// Another broker holds the lease of the database.
    #[cfg(feature = "postgres")]
    Leased {
        database: String,
        holder: String,
    },
    /// The database cannot be used, or does not go with the directory. The text is a whole sentence.
    Database(String),
    /// The lock file was removed, replaced or taken over, so another broker may be using the directory.
    LockLost {
        path: PathBuf,
    },
    /// The directory was written by a later release.
    NewerFormat {
        path: PathBuf,
        version: u32,
        supported: u32,
    },
    Damaged {
        path: PathBuf,
        offset: u64,
        cause: String,
    },
    /// A message was asked for that the store does not hold.
    Missing {
        log: Id,
        seq: Seq,
    },
    /// A backup cannot begin, or cannot go on.
    Backup(&'static str),
    /// An earlier failure has stopped the store.
    Stopped {
        cause: String,
    },
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Returns true if the operation may succeed once space is freed. A failed sync never counts, because its
    /// data may be gone.
    pub(super) fn is_out_of_space(&self) -> bool {
        let is_full = |kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        matches!(self, Self::Io { source, .. } if is_full(source.kind()))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { action, path, source } => write!(f, "cannot {action} {}: {source}", path.display()),
            Self::Sync { path, source } => write!(f, "cannot sync {}: {source}", path.display()),
            Self::Locked { path } => write!(f, "{} is in use by another broker", path.display()),
            #[cfg(feature = "postgres")]
            Self::Leased { database, holder } => write!(f, "{database} is in use by the broker {holder:?}"),
            Self::Database(sentence) => f.write_str(sentence),
            Self::Backup(reason) => write!(f, "there is no backup, because {reason}"),
            Self::LockLost { path } => write!(
                f,
                "the lock file {} was removed, replaced or taken over by another broker",
                path.display()
            ),
            Self::NewerFormat { path, version, supported } => write!(
                f,
                "{} is in storage format {version}, and this release of wireloop reads only up to format {supported}",
                path.display()
            ),
            Self::Damaged { path, offset, cause } => {
                write!(f, "{} is damaged at offset {offset}: {cause}", path.display())
            }
            Self::Missing { log, seq } => write!(f, "the store does not hold message {seq} of log {log}"),
            Self::Stopped { cause } => write!(f, "the store has stopped: {cause}"),
        }
    }
}

impl std::error::Error for StoreError {}

//! What can go wrong with stored data.

use std::path::PathBuf;
use std::{fmt, io};

#[derive(Debug)]
pub enum StoreError {
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// Another broker has the directory.
    Locked {
        path: PathBuf,
    },
    Damaged {
        path: PathBuf,
        offset: u64,
        cause: String,
    },
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io { action, path, source } => write!(f, "cannot {action} {}: {source}", path.display()),
            Self::Locked { path } => write!(f, "{} is in use by another broker", path.display()),
            Self::Damaged { path, offset, cause } => {
                write!(f, "{} is damaged at offset {offset}: {cause}", path.display())
            }
        }
    }
}

impl std::error::Error for StoreError {}

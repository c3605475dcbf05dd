//! The files of a data directory.

use std::fmt;

use crate::store::Durability;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId {
    pub durability: Durability,
    /// Within each log, a segment with a higher number holds later messages.
    pub number: u32,
    /// The generation starts at 0, and each compaction adds one.
    pub generation: u32,
}

impl SegmentId {
    pub fn journal(number: u32) -> Self {
        Self { durability: Durability::Persistent, number, generation: 0 }
    }

    pub fn successor(self) -> Self {
        Self { number: self.number.wrapping_add(1), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Format,
    NewFormat,
    Checkpoint,
    NewCheckpoint,
    Reserve,
    /// The file that makes a directory the cache of a database.
    CacheState,
    Segment(SegmentId),
    Index(SegmentId),
}

impl FileName {
    pub const LOCK: &str = "lock";

    /// Parses a file name, accepting only the exact form that `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let mut candidates = vec![
            Self::Format,
            Self::NewFormat,
            Self::Checkpoint,
            Self::NewCheckpoint,
            Self::Reserve,
            Self::CacheState,
        ];
        let stem = text.split('.').next()?;
        let (number, generation) = stem.split_once('-').unwrap_or((stem, "0"));
        if let (Ok(number), Ok(generation)) = (number.parse(), generation.parse()) {
            let ids = Durability::ALL.map(|durability| SegmentId { durability, number, generation });
            candidates = [ids.map(Self::Segment), ids.map(Self::Index)].concat();
        }
        candidates.into_iter().find(|name| name.to_string() == text)
    }

    pub fn segment(self) -> Option<SegmentId> {
        match self {
            Self::Segment(id) | Self::Index(id) => Some(id),
            _ => None,
        }
    }

    /// Returns true if a database keeps this file. The indexes are among those, so that a take-over need not rebuild them.
    #[cfg(feature = "postgres")]
    pub fn is_mirrored(self) -> bool {
        self.is_synced() || self.segment().is_some_and(|id| id.durability == Durability::Persistent)
    }

    /// Returns true if writes to this file get synced. The other files are rebuilt or dropped after a crash.
    pub fn is_synced(self) -> bool {
        match self {
            Self::Segment(id) => id.durability == Durability::Persistent,
            Self::Index(_) | Self::Reserve | Self::CacheState => false,
            Self::Format | Self::NewFormat | Self::Checkpoint | Self::NewCheckpoint => true,
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, suffix) = match self {
            Self::Format => return f.write_str("format"),
            Self::NewFormat => return f.write_str("format.new"),
            Self::Checkpoint => return f.write_str("checkpoint"),
            Self::NewCheckpoint => return f.write_str("checkpoint.new"),
            Self::Reserve => return f.write_str("reserve"),
            Self::CacheState => return f.write_str("database.state"),
            Self::Segment(id) => (id, ""),
            Self::Index(id) => (id, ".index"),
        };
        write!(f, "{:010}", id.number)?;
        if id.generation > 0 {
            write!(f, "-{}", id.generation)?;
        }
        match id.durability {
            Durability::Persistent => write!(f, ".journal{suffix}"),
            Durability::Spilled => write!(f, ".spill{suffix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stores_own_names_are_recognised() {
        for own in ["checkpoint.new", "0000000007.journal", "0000000007-2.journal.index", "0000000001.spill"]
        {
            assert_eq!(FileName::parse(own).unwrap().to_string(), own);
        }
        for foreign in ["", "7.journal", "0000000007-0.journal", "0000000007.journal.bak", "lost+found"] {
            assert_eq!(FileName::parse(foreign), None);
        }
    }
}

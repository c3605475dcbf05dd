//! Where a transaction's sends wait for its commit.
//!
//! A small transaction holds them in memory, and they are written once, when they are routed. A large or prepared
//! transaction *stages* them in a log of its own.

use crate::broker::memory::{ChargedMessage, Memory};
use crate::command::Destination;
use crate::store::{Id, SeqSet};

/// Routing this much in one turn takes a few milliseconds.
const HELD_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub struct Sends {
    pub(super) held: Vec<ChargedMessage>,
    pub(super) held_bytes: usize,
    /// The room that the copies for all targets but the first will take.
    pub(super) copies_bytes: usize,
    pub(super) stage: Option<Stage>,
}

pub struct Stage {
    /// The id of the staging log, of its reader and of the transaction's metadata.
    pub(super) id: Id,
    pub(super) seqs: SeqSet,
}

impl Sends {
    pub fn staged(id: Id, seqs: SeqSet) -> Self {
        Self { stage: Some(Stage { id, seqs }), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.stage.is_none()
    }

    /// Returns the bytes that the commit will add to the store.
    pub fn unstored_bytes(&self) -> usize {
        self.held_bytes + self.copies_bytes
    }

    /// Whether the sends would stay in memory if they took `bytes` in all.
    #[inline]
    pub fn would_hold(&self, bytes: usize, memory: &Memory) -> bool {
        self.stage.is_none() && bytes <= HELD_BYTES_MAX && memory.allows(bytes)
    }

    pub fn first_persistent_held(&self) -> Option<&Destination> {
        self.held.iter().find(|message| message.persistent)?.destination.as_ref()
    }
}

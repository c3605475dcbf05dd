//! Where a transaction's sends wait for its commit, and the room that they have been promised.
//!
//! A small transaction holds them in memory, and they are written once, when they are routed. A large or prepared
//! transaction *stages* them in a log of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::broker::memory::{ChargedMessage, Memory};
use crate::broker::table::DestinationKey;
use crate::command::{IdMap, ProducerId};
use crate::config::Policy;
use crate::store::{Id, Seq, SeqSet};

/// Routing this much in one turn takes a few milliseconds.
const HELD_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub struct Sends {
    pub(super) held: Vec<ChargedMessage>,
    pub(super) held_bytes: usize,
    pub(super) stage: Option<Stage>,
    pub(super) has_persistent: bool,
    /// The policy of the first destination decides whether a commit that lacks room waits or fails.
    pub(super) policy: Option<Arc<Policy>>,

    /// The transaction's reservation in the ledger: the room for every copy that is not written yet.
    pub(super) reserved: u64,
    /// What staging the held messages would write, split by whether it is in `reserved`.
    pub(super) held_reserved: u64,
    pub(super) held_unreserved: u64,
    /// The bytes that were admitted to a full store only because the transaction may free as much.
    pub(super) provisional: u64,
    pub(super) provisional_targets: BTreeSet<DestinationKey>,
}

pub struct Stage {
    /// The id of the staging log, of its reader and of the transaction's metadata.
    pub(super) id: Id,
    pub(super) seqs: SeqSet,
    /// The room that the staged messages take.
    pub(super) bytes: u64,
    /// Later sends of these producers must not overtake the staged ones.
    pub(super) producers: IdMap<Option<ProducerId>, ()>,
    /// How many messages the last slice of the commit has handled. The next reads about twice as many.
    pub(super) last_slice: usize,
    pub(super) bypass: Bypass,
    /// The destinations and patterns of the messages that the bypass has skipped.
    pub(super) held_up: BTreeSet<DestinationKey>,
}

/// When a commit first meets a destination's quota, one pass over the rest routes the messages for other destinations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bypass {
    NotNeeded,
    From(Seq),
    Done,
}

/// The room that one send of a transaction has been given.
pub struct Grant {
    /// The room for all copies. It is 0 for a message that no backlog would store.
    pub(super) bytes: u64,
    /// The room for one copy.
    pub(super) len: u64,
    pub(super) is_provisional: bool,
}

/// How the sends of a committing transaction reach their destinations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    AtOnce,
    Staged,
}

impl Stage {
    pub fn new(id: Id, seqs: SeqSet) -> Self {
        let (producers, held_up) = Default::default();
        Self { id, seqs, bytes: 0, producers, last_slice: usize::MAX, bypass: Bypass::NotNeeded, held_up }
    }

    /// Whether a producer's send to these destinations and patterns would overtake a staged one.
    pub fn holds_up(
        &self,
        producer: &Option<ProducerId>,
        mut logs: impl Iterator<Item = DestinationKey>,
    ) -> bool {
        self.producers.contains_key(producer)
            && (self.bypass != Bypass::Done || logs.any(|log| self.held_up.contains(&log)))
    }
}

impl Sends {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.stage.is_none()
    }

    /// Returns the room that the transaction takes or has been promised.
    pub fn room_taken(&self) -> u64 {
        self.reserved + self.stage.as_ref().map_or(0, |stage| stage.bytes)
    }

    /// Whether staged messages take up the store's room for moves.
    pub fn takes_room_for_moves(&self) -> bool {
        self.provisional > 0 && self.stage.is_some()
    }

    /// Whether the sends would stay in memory if they took `bytes` in all.
    #[inline]
    pub fn would_hold(&self, bytes: usize, memory: &Memory) -> bool {
        self.stage.is_none() && bytes <= HELD_BYTES_MAX && memory.allows(bytes)
    }
}

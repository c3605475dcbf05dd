//! The room that has been promised and not written yet, and the growth that a full store has been asked to bear.

use super::shortage::Lack;
use crate::broker::commit::StoreHandle;
use crate::broker::table::BacklogKey;
use crate::store::{Id, Seq};

#[derive(Default)]
pub struct Ledger {
    /// The bytes that transactions will still write.
    for_transactions: u64,
    /// The most that any one firing adds to the store. Firings can wait for each other's consumers, so one at a time
    /// is enough, and a job needs no memory for a reservation of its own.
    for_jobs: u64,
    /// How much moves and new metadata have added since sends last had room.
    growth: u64,
    metadata_growth: u64,
}

/// Where the message of a move comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The message has been admitted, and is not stored yet.
    Arrival,
    Backlog(BacklogKey, Seq),
    /// The message is at this sequence of the scheduler's log.
    Job(Id, Seq),
    /// The message is staged, and its transaction has reserved this much for the copies that it will still make.
    Stage(u64),
}

/// What a move does to the store.
#[derive(Default)]
pub struct Step {
    /// The bytes that the move writes now, and that it releases.
    pub writes: u64,
    pub frees: u64,
    /// The bytes that the move adds for good, less those that were admitted as sends earlier.
    pub unsecured: u64,
    /// The part of the ledger's reservations that is for this move.
    pub reserved: u64,
    /// Whether the destinations that the move writes to are empty.
    pub is_drained: bool,
}

impl Ledger {
    #[inline(always)]
    pub fn reserved(&self) -> u64 {
        self.for_transactions + self.for_jobs
    }

    pub fn reserved_for_jobs(&self) -> u64 {
        self.for_jobs
    }

    /// Replaces a transaction's reservation.
    #[inline]
    pub fn resize(&mut self, reservation: &mut u64, bytes: u64) {
        self.for_transactions = self.for_transactions - std::mem::replace(reservation, bytes) + bytes;
    }

    pub fn reserve_for_firing(&mut self, growth: u64) {
        self.for_jobs = self.for_jobs.max(growth);
    }

    pub fn note_no_jobs(&mut self) {
        self.for_jobs = 0;
    }

    /// Whether a send fits. `own` is the part of the reservations that is for these very bytes.
    #[inline(always)]
    pub fn has_room(&mut self, store: &mut StoreHandle, bytes: u64, own: u64) -> bool {
        let fits = store.has_room(bytes, self.reserved() - own);
        if fits {
            (self.growth, self.metadata_growth) = (0, 0);
        }
        fits
    }

    /// Returns how much more moves may grow a full store.
    pub fn allowance(&self, store: &StoreHandle) -> u64 {
        store.growth_allowance().saturating_sub(self.growth)
    }

    /// Admits a move, which the caller must then make.
    ///
    /// A move that writes more than it frees draws on an allowance, so that it cannot use up the room for moves. One
    /// into empty destinations is exempt: their consumers keep up, and would otherwise have nothing to free.
    pub fn admit(&mut self, store: &mut StoreHandle, step: Step) -> Result<(), Lack> {
        let growth = step.unsecured.saturating_sub(step.frees);
        let is_covered = growth == 0 || self.has_room(store, growth, step.reserved);
        if !is_covered && !step.is_drained && growth > self.allowance(store) {
            return Err(Lack::Store);
        }
        Self::admit_writes(store, step.writes, step.frees)?;
        let shrinkage = step.frees.saturating_sub(step.unsecured.max(step.writes));
        self.growth = (self.growth + if is_covered { 0 } else { growth }).saturating_sub(shrinkage);
        Ok(())
    }

    /// Admits the writes of a move whose growth is decided at another time.
    pub fn admit_writes(store: &mut StoreHandle, writes: u64, frees: u64) -> Result<(), Lack> {
        match writes == 0 || store.has_room_to_move(writes, frees) {
            true => Ok(()),
            false if store.is_reclaiming() => Err(Lack::Reclaim),
            false => Err(Lack::Store),
        }
    }

    /// Admits a new destination or subscription. Metadata has an allowance of its own, because a worker may need a new
    /// queue in order to drain a full store.
    pub fn admit_metadata(&mut self, store: &mut StoreHandle, bytes: u64) -> bool {
        if self.has_room(store, bytes, 0) {
            return true;
        }
        let fits =
            self.metadata_growth + bytes <= store.growth_allowance() && store.has_room_to_move(bytes, bytes);
        self.metadata_growth += if fits { bytes } else { 0 };
        fits
    }
}

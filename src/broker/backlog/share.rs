//! A consumer's share of memory for its messages in flight, which a prefetch window alone does not bound.

use super::in_flight::InFlightList;
use super::unacknowledged::InFlight;
use crate::broker::memory::{Charge, Memory};

/// This many entries count as part of the consumer itself.
const UNCHARGED_LEN: u64 = 64;
/// Every consumer may hold this many messages, however little memory is free.
const GRANTED_LEN: u64 = 1000;
/// A window of up to this size is granted in full, because a client may not acknowledge before it has had most of
/// it. This is the stock client's largest default.
const ORDINARY_PREFETCH_MAX: u32 = i16::MAX as u32;

pub struct Share {
    /// How many unacknowledged messages the charge covers, including those that a transaction holds.
    len: u64,
    charge: Option<Charge>,
}

impl Share {
    /// A consumer whose messages are not tracked needs no share.
    pub fn new(is_tracked: bool) -> Self {
        Self { len: if is_tracked { UNCHARGED_LEN } else { u64::MAX }, charge: None }
    }

    #[inline]
    pub fn room(&self, outstanding: u64) -> u64 {
        self.len.saturating_sub(outstanding)
    }

    /// Doubles the share, as the list doubles its capacity, and returns whether it may.
    #[cold]
    pub fn grow(&mut self, prefetch: u32, list: &InFlightList, memory: &Memory) -> bool {
        let window = if prefetch <= ORDINARY_PREFETCH_MAX { prefetch.into() } else { 0 };
        // The list may come to need an index of its own size.
        let may_grow = self.len < GRANTED_LEN.max(window)
            || memory.allows(4 * self.len as usize * size_of::<InFlight>());
        if may_grow {
            self.len *= 2;
            self.charge
                .get_or_insert_with(|| memory.charge(0))
                .resize(list.bytes_with_room_for(self.len as usize));
        }
        may_grow
    }

    /// Brings the charge up to date after an ack, and gives back a share that is mostly unused.
    #[inline]
    pub fn refit(&mut self, outstanding: u64, list: &InFlightList) {
        let Some(charge) = &mut self.charge else { return };
        if self.len > 16 * (outstanding + 4) {
            self.len = (2 * outstanding).next_power_of_two().max(UNCHARGED_LEN);
        }
        match self.len {
            UNCHARGED_LEN => self.charge = None,
            len => charge.resize(list.bytes_with_room_for(len as usize)),
        }
    }

    pub fn take_charge(&mut self) -> Option<Charge> {
        self.charge.take()
    }
}

//! Bounds the bytes that all connections together hold in unfinished frames and unwritten output.
//!
//! While a budget is spent, every connection keeps a small allowance, so acks and small messages always pass.
//! Larger frames are then read one at a time, by the holder of the *overdraft*: if all of them waited for
//! memory, none would ever finish and free any.

use std::collections::VecDeque;

use crate::broker::PeerId;
use crate::command::Outbound;

/// The bytes that a connection may always hold in each direction, however much the others hold.
pub const ALLOWANCE: usize = 8 << 10;
/// Deliveries to a connection pause while it has this much output pending.
pub const WATERMARK: usize = 512 << 10;
pub const BUDGET_MIN: usize = 4 << 20;
/// The total capacity of the output buffers that are kept for reuse.
const POOL_BYTES_MAX: usize = 4 << 20;

pub struct InputBudget {
    pub limit: usize,
    held: usize,
    /// The one peer that may exceed the limit, and its part of `held`.
    overdraft: Option<(PeerId, usize)>,
    waiting: VecDeque<PeerId>,
}

impl InputBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.max(BUDGET_MIN), held: 0, overdraft: None, waiting: VecDeque::new() }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.held - self.overdraft.map_or(0, |(_, held)| held) > self.limit
    }

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.held
    }

    pub fn is_contended(&self) -> bool {
        self.is_spent() || !self.waiting.is_empty()
    }

    /// Returns true if there is enough memory for buffers to be larger than their content, which saves
    /// copying as they fill.
    pub fn is_ample(&self) -> bool {
        self.held < BUDGET_MIN
    }

    /// Returns true if `peer`, which holds `held` bytes, may read more. Otherwise the peer is queued, and
    /// [`Self::next_served`] returns it later.
    #[inline]
    pub fn admits(&mut self, peer: PeerId, held: usize) -> bool {
        if held < ALLOWANCE || !self.is_spent() || self.overdraft.is_some_and(|(holder, _)| holder == peer) {
            return true;
        }
        self.waiting.push_back(peer);
        false
    }

    /// Records that `peer` holds `after` bytes where it held `before`.
    #[inline]
    pub fn charge(&mut self, peer: PeerId, before: usize, after: usize) {
        self.held = self.held - before + after;
        if let Some((holder, held)) = &mut self.overdraft
            && *holder == peer
        {
            *held = after;
            if after < ALLOWANCE {
                self.overdraft = None;
            }
        }
    }

    /// Takes the overdraft from a peer that cannot use it now.
    pub fn release(&mut self, peer: PeerId) {
        self.overdraft.take_if(|(holder, _)| *holder == peer);
    }

    pub fn can_serve(&self) -> bool {
        !self.waiting.is_empty() && (self.overdraft.is_none() || !self.is_spent())
    }

    /// Returns the connection that has waited longest, if it may now read. `held_by` gives the bytes that a
    /// connection holds, or `None` if it is gone.
    pub fn next_served(&mut self, held_by: impl Fn(PeerId) -> Option<usize>) -> Option<PeerId> {
        while self.can_serve() {
            let peer = self.waiting.pop_front()?;
            let Some(held) = held_by(peer) else { continue };
            if self.is_spent() {
                self.overdraft = Some((peer, held));
            }
            return Some(peer);
        }
        None
    }
}

pub struct OutputBudget {
    pub limit: usize,
    pending: usize,
    pool: Vec<Outbound>,
    pooled_bytes: usize,
}

impl OutputBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.max(BUDGET_MIN), pending: 0, pool: Vec::new(), pooled_bytes: 0 }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.pending > self.limit
    }

    #[cfg(test)]
    pub fn pending(&self) -> usize {
        self.pending
    }

    #[inline]
    pub fn watermark(&self) -> usize {
        if self.is_spent() { ALLOWANCE } else { WATERMARK }
    }

    #[inline]
    pub fn charge(&mut self, before: usize, after: usize) {
        self.pending = self.pending - before + after;
    }

    pub fn lend(&mut self) -> Outbound {
        let Some(buffer) = self.pool.pop() else { return Outbound::default() };
        self.pooled_bytes -= Self::weight(&buffer);
        buffer
    }

    /// Takes back a buffer, which is reused if it is empty.
    pub fn take_back(&mut self, buffer: Outbound) {
        let weight = Self::weight(&buffer);
        if buffer.is_empty() && buffer.bytes.capacity() > 0 && self.pooled_bytes + weight <= POOL_BYTES_MAX {
            self.pooled_bytes += weight;
            self.pool.push(buffer);
        }
    }

    /// A small buffer counts as a page, so that a burst to thousands of connections does not leave a pooled
    /// buffer for each.
    fn weight(buffer: &Outbound) -> usize {
        buffer.bytes.capacity().max(4096)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn peer(index: u32) -> PeerId {
        PeerId { index, generation: 1 }
    }

    #[test]
    fn a_spent_budget_lets_small_frames_pass_and_large_ones_take_turns() {
        let mut budget = InputBudget::new(4 * MIB);
        (0..4).for_each(|index| budget.charge(peer(index), 0, 3 * MIB));
        assert!(budget.admits(peer(9), ALLOWANCE - 1));
        assert!((0..3).all(|index| !budget.admits(peer(index), 3 * MIB)));

        let held_by = |waiter| (waiter != peer(0)).then_some(3 * MIB);
        assert_eq!(budget.next_served(held_by), Some(peer(1)), "the first one is gone");
        assert_eq!(budget.next_served(held_by), None);
        budget.charge(peer(1), 3 * MIB, 90 * MIB);
        assert!(budget.admits(peer(1), 90 * MIB));
        budget.charge(peer(1), 90 * MIB, 0);
        assert_eq!(budget.next_served(held_by), Some(peer(2)));
    }

    #[test]
    fn one_frame_beyond_the_limit_holds_up_nobody() {
        let mut budget = InputBudget::new(4 * MIB);
        budget.charge(peer(0), 0, 5 * MIB);
        assert!(!budget.admits(peer(0), 5 * MIB));
        assert_eq!(budget.next_served(|_| Some(5 * MIB)), Some(peer(0)));
        assert!(!budget.is_spent() && budget.admits(peer(1), MIB));
    }

    #[test]
    fn the_pool_keeps_a_bounded_capacity() {
        let mut budget = OutputBudget::new(4 * MIB);
        for _ in 0..100 {
            let mut buffer = Outbound::default();
            buffer.bytes.reserve_exact(MIB);
            budget.take_back(buffer);
        }
        assert_eq!(budget.pool.len(), POOL_BYTES_MAX / MIB);
    }
}

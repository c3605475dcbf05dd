//! Bounds the work of one turn of the loop.
//!
//! The bytes that a turn reads do not bound its work: one small frame can cause a million copies, selector
//! evaluations or returns. So rules count what they do, and stop at the next safe point once the budget is spent.

/// One unit is roughly 25 ns of processor time. A turn's budget is therefore about 5 ms.
pub const UNITS_PER_TURN: usize = 200_000;
/// Looking at one backlog, cursor, destination or list entry.
pub const LOOK: usize = 1;
/// Evaluating a selector, or matching a wildcard.
pub const MATCH: usize = 4;
/// Pushing a message to a backlog, or returning one to it.
pub const PUSH: usize = 4;
/// Making one more copy of a message, or writing one to the store.
pub const COPY: usize = 32;
/// Copying or checksumming this many bytes costs one unit.
pub const BYTES_PER_UNIT: usize = 32;

#[derive(Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    #[inline(always)]
    pub fn charge(&mut self, units: usize) {
        self.spent += units;
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.spent >= UNITS_PER_TURN
    }

    /// Starts afresh, and returns the units that were spent.
    pub fn renew(&mut self) -> usize {
        std::mem::take(&mut self.spent)
    }
}

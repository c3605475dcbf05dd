//! Bounds the work of one turn of the loop.
//!
//! The bytes that a turn reads do not bound its work: one small frame can cause a million copies, selector
//! evaluations or returns. So rules count what they do, and stop at the next safe point once the budget is spent.

use super::peer::PeerId;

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
/// Handing one message to a consumer's connection.
pub const DELIVER: usize = 6;
/// Creating a destination or a consumer, with its policy, its indexes and its advisory.
pub const CREATE: usize = 400;
/// One backlog is dispatched for about this long, and then the others have their turn.
pub const UNITS_PER_DISPATCH: usize = UNITS_PER_TURN / 4;
/// The least that a command costs a client once the turn's budget is spent.
const COMMAND: usize = 16;
/// No client gets more than this fraction of the overdraft.
const OVERDRAFT_SHARES_MIN: usize = 4;

/// Dispatch has allowances of its own, so that no flood of commands can stop it.
#[derive(Clone, Copy)]
pub enum Allowance {
    /// For backlogs that have just changed.
    Fresh,
    /// For work that had to be deferred.
    Deferred,
    /// For checking whether the pulls that do not wait can be answered.
    Pulls,
}

#[derive(Default)]
pub struct Budget {
    /// All units of this turn, including those of dispatch.
    spent: usize,
    dispatched: usize,
    allowances: [usize; 3],
    overdraft: Option<Overdraft>,
    /// The clients that are left unread until the next turn.
    yielded: Vec<PeerId>,
    /// How many clients had to yield in the last turn.
    contenders: usize,
}

/// What clients have used since the turn's budget was spent. Together they may use as much again, in equal shares.
struct Overdraft {
    total: usize,
    /// The client whose commands are being handled, and how much of the total it has used.
    current: (PeerId, usize),
    /// The units, other than those of dispatch, that had been spent when the last command ended.
    seen: usize,
}

impl Budget {
    #[inline(always)]
    pub fn charge(&mut self, units: usize) {
        self.spent += units;
    }

    /// Returns the units that commands and background tasks have spent in this turn.
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.spent - self.dispatched
    }

    /// Whether commands and background tasks must stop at their next safe point.
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.used() >= UNITS_PER_TURN
    }

    #[inline(always)]
    pub fn charge_dispatch(&mut self, allowance: Allowance, units: usize) {
        self.spent += units;
        self.dispatched += units;
        self.allowances[allowance as usize] += units;
    }

    #[inline(always)]
    pub fn used_of(&self, allowance: Allowance) -> usize {
        self.allowances[allowance as usize]
    }

    /// Whether a client whose command has just been handled must be left unread for the rest of the turn. The work
    /// of dispatch counts here, so that producers cannot outrun it.
    #[inline(always)]
    pub fn must_yield(&mut self, peer: PeerId) -> bool {
        self.spent >= UNITS_PER_TURN && self.overdraw(peer)
    }

    #[cold]
    fn overdraw(&mut self, peer: PeerId) -> bool {
        let (used, is_spent) = (self.used(), self.is_spent());
        let share = UNITS_PER_TURN / self.contenders.max(OVERDRAFT_SHARES_MIN);
        // The client that has spent the budget has had its share.
        let first = Overdraft { total: 0, current: (peer, if is_spent { share } else { 0 }), seen: used };
        let overdraft = self.overdraft.get_or_insert(first);
        let cost = (used - std::mem::replace(&mut overdraft.seen, used)).max(COMMAND);
        let before = if overdraft.current.0 == peer { overdraft.current.1 } else { 0 };
        (overdraft.current, overdraft.total) = ((peer, before + cost), overdraft.total + cost);
        before + cost >= share || overdraft.total >= UNITS_PER_TURN
    }

    pub fn note_yielded(&mut self, peer: PeerId) {
        self.yielded.push(peer);
    }

    pub fn has_yielded(&self) -> bool {
        !self.yielded.is_empty()
    }

    /// Returns the clients to read on from. The first to yield has had the most, so it goes last.
    pub fn take_yielded(&mut self) -> Vec<PeerId> {
        self.contenders = self.yielded.len();
        self.yielded.rotate_left(self.contenders.min(1));
        std::mem::take(&mut self.yielded)
    }

    /// Starts afresh, and returns the units that were spent.
    pub fn renew(&mut self) -> usize {
        (self.dispatched, self.allowances, self.overdraft) = (0, [0; 3], None);
        std::mem::take(&mut self.spent)
    }
}

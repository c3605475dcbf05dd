//! Bounds the large messages that wait in the output of all connections, by delivering them only when there is room.
//!
//! A consumer that still has a message to work on may not read for a long time. What it is sent *ahead* therefore
//! has a pool of its own, and cannot take the room of the consumers that are idle.

use std::collections::{BTreeMap, HashMap};

use super::clock::{ActiveTime, Tick};
use crate::broker::{LARGE_DELIVERY_LEN, PeerId};
use crate::command::Message;

/// A peer that reads a message that was sent ahead within this time does not need to be kept apart.
const BRISK_TIME: Tick = 2_000;
/// A peer that may be working on an earlier message can stall for this many sweeps at first.
const STALL_TIMEOUT_MIN: u16 = 6;
/// The stall timeout grows by this factor whenever it has run out, so that slow consumers are not closed in a loop.
const STALL_TIMEOUT_FACTOR: u16 = 4;
const STALL_TIMEOUT_MAX: u16 = STALL_TIMEOUT_MIN * STALL_TIMEOUT_FACTOR.pow(4);
/// The stall timeout starts afresh if it has not run out for this long.
const STALL_TIMEOUT_MEMORY: Tick = 24 * 60 * 60 * 1000;

/// Identifies a body by the address of its end, which is the same in a slice without the length prefix.
type BodyKey = usize;

/// A connection's part in the budget.
#[derive(Default)]
pub struct Claim {
    /// The place in the queues. It is kept until a delivery is admitted.
    ticket: Option<u64>,
    /// The pool in whose queue the connection waits.
    waits_in: Option<usize>,
    /// Whether the connection was woken, and may use the room that was promised.
    is_woken: bool,
    /// Whether the delivery that was last asked for is sent ahead.
    is_ahead: bool,
    is_brisk: bool,
    hold: Option<Hold>,
}

/// A large message in a connection's output.
struct Hold {
    pool: usize,
    body: Option<BodyKey>,
    /// The bytes that are not shared with other connections.
    copied: usize,
    /// Since when the message has been there, if it was sent ahead.
    ahead_since: Option<ActiveTime>,
}

struct Body {
    pool: usize,
    len: usize,
    holders: usize,
}

#[derive(Default)]
struct Pool {
    limit: usize,
    held: usize,
    /// The room for the connections that were woken at the end of the last turn.
    promised: usize,
    /// The connections that wait, by ticket, each with the length of its message.
    waiting: BTreeMap<u64, (PeerId, usize)>,
}

const IDLE: usize = 0;
const AHEAD: usize = 1;

pub struct LargeOutput {
    pools: [Pool; 2],
    /// A body that many connections refer to counts once.
    bodies: HashMap<BodyKey, Body>,
    copied: usize,
    tickets: u64,
    stall_timeout: u16,
    timed_out_at: Option<ActiveTime>,
}

impl Claim {
    pub fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    pub fn waits_to_be_sent_ahead(&self) -> bool {
        self.waits_in == Some(AHEAD)
    }

    pub fn note_woken(&mut self) {
        (self.waits_in, self.is_woken) = (None, true);
    }

    fn pool(&self) -> usize {
        if self.is_ahead && !self.is_brisk { AHEAD } else { IDLE }
    }
}

impl Pool {
    /// An empty pool takes a message of any size.
    fn fits(&self, len: usize, promised: usize) -> bool {
        self.held + promised == 0 || self.held + promised + len <= self.limit
    }
}

fn key_of(body: &[u8]) -> BodyKey {
    body.as_ptr_range().end.addr()
}

impl LargeOutput {
    pub fn set_limit(&mut self, limit: usize) {
        self.pools.iter_mut().zip([limit, limit / 2]).for_each(|(pool, limit)| pool.limit = limit);
    }

    pub fn new(limit: usize) -> Self {
        Self {
            pools: [limit, limit / 2].map(|limit| Pool { limit, ..Pool::default() }),
            bodies: HashMap::new(),
            copied: 0,
            tickets: 0,
            stall_timeout: STALL_TIMEOUT_MIN,
            timed_out_at: None,
        }
    }

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.pools.iter().map(|pool| pool.held).sum()
    }

    #[inline]
    pub fn is_contended(&self) -> bool {
        self.pools.iter().any(|pool| !pool.waiting.is_empty())
    }

    /// Whether a connection holds room in a pool for which others wait.
    pub fn is_in_the_way(&self, claim: &Claim) -> bool {
        let Some(hold) = &claim.hold else { return false };
        let of_body = hold.body.map_or(hold.pool, |key| self.bodies[&key].pool);
        [hold.pool, of_body].iter().any(|pool| !self.pools[*pool].waiting.is_empty())
    }

    /// Returns true if `peer` may be sent the message now. Otherwise it is queued, and [`Self::serve`] returns it later.
    pub fn admits(&mut self, peer: PeerId, claim: &mut Claim, message: &Message, is_ahead: bool) -> bool {
        self.stop_waiting(claim);
        claim.is_ahead = is_ahead;
        self.tickets += 1;
        let ticket = claim.ticket.take().unwrap_or(self.tickets);
        // A protocol may still have to convert a body that is there already, so the copies must have room too.
        let body = message.content.as_ref().filter(|body| self.bodies.contains_key(&key_of(body)));
        let is_there = body.is_some_and(|body| message.payload_len() - body.len() <= LARGE_DELIVERY_LEN)
            && self.copied < self.pools[AHEAD].limit;
        let (pool, len) = (&mut self.pools[claim.pool()], message.payload_len());
        let has_room = match std::mem::take(&mut claim.is_woken) {
            true => pool.fits(len, 0),
            false => {
                pool.fits(len, pool.promised)
                    && pool.waiting.keys().next().is_none_or(|first| ticket < *first)
            }
        };
        if !is_there && !has_room {
            pool.waiting.insert(ticket, (peer, len));
            (claim.ticket, claim.waits_in) = (Some(ticket), Some(claim.pool()));
        }
        is_there || has_room
    }

    pub fn stop_waiting(&mut self, claim: &mut Claim) {
        if let (Some(pool), Some(ticket)) = (claim.waits_in.take(), claim.ticket) {
            self.pools[pool].waiting.remove(&ticket);
        }
    }

    /// Counts a delivery of `len` bytes. `shared` is the part of it that refers to the message's own body.
    pub fn hold(&mut self, claim: &mut Claim, len: usize, shared: Option<&[u8]>, now: ActiveTime) {
        self.release(claim, now);
        let (pool, copied) = (claim.pool(), len - shared.map_or(0, <[u8]>::len));
        if let Some(shared) = shared {
            let body = self.bodies.entry(key_of(shared)).or_insert_with(|| {
                self.pools[pool].held += shared.len();
                Body { pool, len: shared.len(), holders: 0 }
            });
            body.holders += 1;
        }
        self.pools[pool].held += copied;
        self.copied += copied;
        claim.hold =
            Some(Hold { pool, body: shared.map(key_of), copied, ahead_since: claim.is_ahead.then_some(now) });
    }

    /// Notes that a connection's large message, if it has one, has been written or dropped.
    pub fn release(&mut self, claim: &mut Claim, now: ActiveTime) {
        let Some(hold) = claim.hold.take() else { return };
        claim.is_brisk = hold.ahead_since.map_or(claim.is_brisk, |since| now < since.plus(BRISK_TIME));
        self.pools[hold.pool].held -= hold.copied;
        self.copied -= hold.copied;
        if let Some(key) = hold.body
            && let Some(body) = self.bodies.get_mut(&key)
        {
            body.holders -= 1;
            if body.holders == 0 {
                self.pools[body.pool].held -= body.len;
                self.bodies.remove(&key);
            }
        }
    }

    #[inline]
    pub fn can_serve(&self) -> bool {
        self.pools.iter().any(|pool| pool.waiting.values().next().is_some_and(|(_, len)| pool.fits(*len, 0)))
    }

    /// Takes the connections for which there is room out of the queues. That room is theirs until the next call.
    #[inline]
    pub fn serve(&mut self) -> Vec<PeerId> {
        let mut served = Vec::new();
        for pool in &mut self.pools {
            pool.promised = 0;
            while let Some(&(peer, len)) = pool.waiting.values().next()
                && pool.fits(len, pool.promised)
            {
                pool.waiting.pop_first();
                pool.promised += len;
                served.push(peer);
            }
        }
        served
    }

    /// Returns how many sweeps a peer may stall for, if it may be working on an earlier message.
    pub fn stall_timeout(&self) -> u16 {
        self.stall_timeout
    }

    /// Notes that a peer was closed because the stall timeout had run out.
    pub fn note_timed_out(&mut self, now: ActiveTime) {
        self.timed_out_at = Some(now);
    }

    /// Adapts the stall timeout after a sweep of all connections.
    pub fn end_sweep(&mut self, now: ActiveTime) {
        if self.timed_out_at == Some(now) {
            self.stall_timeout = (self.stall_timeout * STALL_TIMEOUT_FACTOR).min(STALL_TIMEOUT_MAX);
        } else if self.timed_out_at.take_if(|at| at.plus(STALL_TIMEOUT_MEMORY) < now).is_some() {
            self.stall_timeout = STALL_TIMEOUT_MIN;
        }
    }
}

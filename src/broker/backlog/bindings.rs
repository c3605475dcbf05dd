//! The consumers of a backlog: whose turn it is, and how far each selector has searched.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::groups::{Groups, Reserved};
use super::revisit::Revisit;
use super::{Backlog, Lane, key_hash};
use crate::broker::table::{ConsumerKey, OfSeat, SeatKey, Table};
use crate::command::Text;
use crate::selector::Selector;
use crate::store::Seq;

/// Searches outlive their last consumer, because containers open a new one for each message.
const IDLE_SCANS_MAX: usize = 16;

/// What a consumer brings to a backlog.
#[derive(Clone)]
pub struct Interest {
    pub selector: Option<(Text, Arc<Selector>)>,
    pub priority: i8,
    pub is_exclusive: bool,
}

pub struct Seat {
    pub consumer: ConsumerKey,
    pub scan: usize,
    priority: i8,
    is_exclusive: bool,
    arrival: u64,
    /// Drawn anew with each message taken, which is what makes the turns go round.
    ticket: u64,
    pub groups: u32,
    /// Messages of its groups that came up while it was full. They are no longer waiting.
    pub reserved: Reserved,
    /// Whether it is in its scan's line.
    is_in_line: bool,
    /// Whether its consumer will bring it back once it has room.
    pub is_parked: bool,
}

/// The least goes first: high priority, then few groups, then longest without a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i8>,
    groups: u32,
    ticket: u64,
    pub seat: SeatKey,
}

/// One search through the backlog, shared by all consumers with the same selector.
pub struct Scan {
    pub selector: Option<(Text, Arc<Selector>)>,
    /// The hash of the only correlation id that the selector can match.
    pub correlation: Option<u32>,
    /// For each lane: all that waits below it was of no use to this scan.
    pub positions: [Seq; Backlog::LANES_MAX],
    /// By lane, while it is behind where it has been.
    revisits: BTreeMap<usize, Revisit>,
    /// How much it may still pass over in the present dispatch.
    pub patience: usize,
    /// Whether it was found to have a consumer with room, since the dispatch began and since its last match.
    pub has_taker: bool,
    /// Those who may have room. Those who are full or gone are weeded out when they come up.
    line: BinaryHeap<Reverse<Rank>>,
    seats: usize,
}

#[derive(Default)]
pub struct Seating {
    pub seats: Table<OfSeat, Seat>,
    pub scans: Slab<Scan>,
    idle_scans: VecDeque<usize>,
    pub exclusive: Option<SeatKey>,
    /// The seat, if there is just one: it needs no line.
    sole: Option<SeatKey>,
    /// Seats with room and reserved messages.
    pub owed: Vec<SeatKey>,
    pub groups: Groups,
    tickets: u64,
}

impl Seat {
    #[inline]
    fn rank(&self, seat: SeatKey, is_ranked: bool) -> Rank {
        let (priority, groups) = if is_ranked { (self.priority, self.groups) } else { (0, 0) };
        Rank { priority: Reverse(priority), groups, ticket: self.ticket, seat }
    }
}

impl Scan {
    #[inline]
    pub fn skip_what_it_knows(&mut self, lane: usize) {
        if !self.revisits.is_empty()
            && self.revisits.get_mut(&lane).is_some_and(|revisit| revisit.advance(&mut self.positions[lane]))
        {
            self.revisits.remove(&lane);
        }
    }
}

impl Seating {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.seats.len() == 0
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.seats.iter().map(|(_, seat)| seat.consumer)
    }

    /// The seat starts out parked.
    pub fn join(&mut self, consumer: ConsumerKey, interest: &Interest, lanes: &mut [Lane]) -> SeatKey {
        let scan = self.scan_for(interest);
        let Interest { priority, is_exclusive, .. } = *interest;
        self.tickets += 1;
        let key = self.seats.insert(Seat {
            consumer,
            scan,
            priority,
            is_exclusive,
            arrival: self.tickets,
            ticket: self.tickets,
            groups: 0,
            reserved: Reserved::default(),
            is_in_line: false,
            is_parked: true,
        });
        self.sole = (self.seats.len() == 1).then_some(key);
        let displaces = |holder: SeatKey| priority > self.seats[holder].priority || priority == i8::MAX;
        if is_exclusive && self.exclusive.is_none_or(displaces) {
            self.exclusive = Some(key);
            self.disband_groups(lanes);
        }
        key
    }

    fn scan_for(&mut self, interest: &Interest) -> usize {
        let text = interest.selector.as_ref().map(|(text, _)| text);
        let known = self.scans.iter().find(|(_, scan)| scan.selector.as_ref().map(|(text, _)| text) == text);
        let index = known.map(|(index, _)| index).unwrap_or_else(|| {
            let required =
                interest.selector.as_ref().and_then(|(_, selector)| selector.required_correlation_id());
            if self.scans.capacity() == 0 {
                self.scans.reserve_exact(1);
            }
            self.scans.insert(Scan {
                selector: interest.selector.clone(),
                correlation: required.map(key_hash),
                positions: [0; Backlog::LANES_MAX],
                revisits: BTreeMap::new(),
                patience: 0,
                has_taker: false,
                line: BinaryHeap::new(),
                seats: 0,
            })
        });
        self.idle_scans.retain(|idle| *idle != index);
        self.scans[index].seats += 1;
        index
    }

    pub fn leave(&mut self, key: SeatKey, lanes: &mut [Lane]) {
        self.release_groups_of(key, lanes);
        let Some(seat) = self.seats.remove(key) else { return };
        self.owed.retain(|owed| *owed != key);
        self.sole = if self.seats.len() == 1 { self.seats.iter().next().map(|(key, _)| key) } else { None };
        let scan = &mut self.scans[seat.scan];
        scan.seats -= 1;
        if scan.line.len() > 2 * scan.seats {
            scan.line.retain(|Reverse(rank)| self.seats.get(rank.seat).is_some());
        }
        if scan.seats == 0 {
            self.idle_scans.push_back(seat.scan);
            if self.idle_scans.len() > IDLE_SCANS_MAX {
                self.idle_scans.pop_front().map(|oldest| self.scans.remove(oldest));
            }
        }
        if self.exclusive == Some(key) {
            let heirs = self.seats.iter().filter(|(_, seat)| seat.is_exclusive);
            self.exclusive =
                heirs.min_by_key(|(_, seat)| (Reverse(seat.priority), seat.arrival)).map(|(key, _)| key);
        }
    }

    /// Its consumer has room again. It keeps the place in line that it had.
    #[inline]
    pub fn unpark(&mut self, key: SeatKey, is_ranked: bool) {
        let Some(seat) = self.seats.get_mut(key) else { return };
        seat.is_parked = false;
        if !std::mem::replace(&mut seat.is_in_line, true) {
            self.scans[seat.scan].line.push(Reverse(seat.rank(key, is_ranked)));
        }
        if !seat.reserved.is_empty() {
            self.owed.push(key);
        }
    }

    /// Whose turn it is in that scan, among those for whom `has_room` holds.
    #[inline(always)]
    pub fn next_in_line(
        &mut self,
        scan: usize,
        is_ranked: bool,
        mut has_room: impl FnMut(SeatKey, &mut Seat) -> bool,
    ) -> Option<Rank> {
        if let Some(key) = self.exclusive.or(self.sole) {
            let seat = &mut self.seats[key];
            return (seat.scan == scan && has_room(key, seat)).then(|| seat.rank(key, is_ranked));
        }
        loop {
            let mut first = self.scans[scan].line.peek_mut()?;
            let Some(seat) = self.seats.get_mut(first.0.seat) else {
                PeekMut::pop(first);
                continue;
            };
            let rank = seat.rank(first.0.seat, is_ranked);
            if !has_room(rank.seat, seat) {
                seat.is_in_line = false;
                PeekMut::pop(first);
            } else if rank == first.0 {
                return Some(rank);
            } else {
                first.0 = rank;
            }
        }
    }

    /// Whether the next in line may be another after each message.
    #[inline]
    pub fn takes_turns(&self) -> bool {
        self.exclusive.or(self.sole).is_none()
    }

    /// Sends a taker to the end of the line.
    #[inline]
    pub fn rotate(&mut self, key: SeatKey) {
        if self.seats.len() > 1 {
            self.tickets += 1;
            self.seats[key].ticket = self.tickets;
        }
    }

    /// Has every scan look at that lane again from `seq` on.
    pub fn rewind(&mut self, lane: usize, seq: Seq) {
        for (_, scan) in &mut self.scans {
            scan.positions[lane] = scan.positions[lane].min(seq);
            scan.revisits.get_mut(&lane).into_iter().for_each(|revisit| revisit.doubt_from(seq));
        }
    }

    /// Has every scan look at that one message again.
    pub fn revisit(&mut self, lane: usize, seq: Seq) {
        for (_, scan) in &mut self.scans {
            if seq < scan.positions[lane] || scan.revisits.contains_key(&lane) {
                scan.revisits.entry(lane).or_default().add(&mut scan.positions[lane], seq);
            }
        }
    }
}

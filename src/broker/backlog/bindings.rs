//! The consumers of a backlog: whose turn it is, and how far each selector has searched.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::groups::{Groups, Reserved};
use super::revisit::Revisit;
use super::{Backlog, Lane, key_hash};
use crate::broker::table::{BindingKey, ConsumerKey, OfBinding, Table};
use crate::command::Text;
use crate::selector::Selector;
use crate::store::Seq;

/// Searches outlive their last consumer, because containers open a new one for each message.
const IDLE_CURSORS_MAX: usize = 16;

/// What a consumer brings to a backlog.
#[derive(Clone)]
pub struct Interest {
    pub selector: Option<(Text, Arc<Selector>)>,
    pub priority: i8,
    pub is_exclusive: bool,
}

pub struct Binding {
    pub consumer: ConsumerKey,
    pub cursor: usize,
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
    pub is_blocked: bool,
}

/// The least goes first: high priority, then few groups, then longest without a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i8>,
    groups: u32,
    ticket: u64,
    pub binding: BindingKey,
}

/// One search through the backlog, shared by all consumers with the same selector.
pub struct Cursor {
    pub selector: Option<(Text, Arc<Selector>)>,
    /// The hash of the only correlation id that the selector can match.
    pub correlation: Option<u32>,
    /// For each lane: all that waits below it was of no use to this scan.
    pub positions: [Seq; Backlog::LANES_MAX],
    /// By lane, while it is behind where it has been.
    revisits: BTreeMap<usize, Revisit>,
    /// How much it may still pass over in the present dispatch.
    pub budget: usize,
    /// Whether it was found to have a consumer with room, since the dispatch began and since its last match.
    pub has_taker: bool,
    /// Those who may have room. Those who are full or gone are weeded out when they come up.
    line: BinaryHeap<Reverse<Rank>>,
    bindings: usize,
}

#[derive(Default)]
pub struct Bindings {
    pub table: Table<OfBinding, Binding>,
    pub cursors: Slab<Cursor>,
    idle_cursors: VecDeque<usize>,
    pub exclusive: Option<BindingKey>,
    /// The seat, if there is just one: it needs no line.
    sole: Option<BindingKey>,
    /// Seats with room and reserved messages.
    pub owed: Vec<BindingKey>,
    pub groups: Groups,
    tickets: u64,
}

impl Binding {
    #[inline]
    fn rank(&self, binding: BindingKey, is_ranked: bool) -> Rank {
        let (priority, groups) = if is_ranked { (self.priority, self.groups) } else { (0, 0) };
        Rank { priority: Reverse(priority), groups, ticket: self.ticket, binding }
    }
}

impl Cursor {
    #[inline]
    pub fn skip_what_it_knows(&mut self, lane: usize) {
        if !self.revisits.is_empty()
            && self.revisits.get_mut(&lane).is_some_and(|revisit| revisit.advance(&mut self.positions[lane]))
        {
            self.revisits.remove(&lane);
        }
    }
}

impl Bindings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.len() == 0
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.table.iter().map(|(_, binding)| binding.consumer)
    }

    /// The seat starts out parked.
    pub fn join(&mut self, consumer: ConsumerKey, interest: &Interest, lanes: &mut [Lane]) -> BindingKey {
        let cursor = self.cursor_for(interest);
        let Interest { priority, is_exclusive, .. } = *interest;
        self.tickets += 1;
        let key = self.table.insert(Binding {
            consumer,
            cursor,
            priority,
            is_exclusive,
            arrival: self.tickets,
            ticket: self.tickets,
            groups: 0,
            reserved: Reserved::default(),
            is_in_line: false,
            is_blocked: true,
        });
        self.sole = (self.table.len() == 1).then_some(key);
        let displaces = |holder: BindingKey| priority > self.table[holder].priority || priority == i8::MAX;
        if is_exclusive && self.exclusive.is_none_or(displaces) {
            self.exclusive = Some(key);
            self.clear_groups(lanes);
        }
        key
    }

    fn cursor_for(&mut self, interest: &Interest) -> usize {
        let text = interest.selector.as_ref().map(|(text, _)| text);
        let known =
            self.cursors.iter().find(|(_, cursor)| cursor.selector.as_ref().map(|(text, _)| text) == text);
        let index = known.map(|(index, _)| index).unwrap_or_else(|| {
            let required =
                interest.selector.as_ref().and_then(|(_, selector)| selector.required_correlation_id());
            if self.cursors.capacity() == 0 {
                self.cursors.reserve_exact(1);
            }
            self.cursors.insert(Cursor {
                selector: interest.selector.clone(),
                correlation: required.map(key_hash),
                positions: [0; Backlog::LANES_MAX],
                revisits: BTreeMap::new(),
                budget: 0,
                has_taker: false,
                line: BinaryHeap::new(),
                bindings: 0,
            })
        });
        self.idle_cursors.retain(|idle| *idle != index);
        self.cursors[index].bindings += 1;
        index
    }

    pub fn leave(&mut self, key: BindingKey, lanes: &mut [Lane]) {
        self.release_groups_of(key, lanes);
        let Some(binding) = self.table.remove(key) else { return };
        self.owed.retain(|owed| *owed != key);
        self.sole = if self.table.len() == 1 { self.table.iter().next().map(|(key, _)| key) } else { None };
        let cursor = &mut self.cursors[binding.cursor];
        cursor.bindings -= 1;
        if cursor.line.len() > 2 * cursor.bindings {
            cursor.line.retain(|Reverse(rank)| self.table.get(rank.binding).is_some());
        }
        if cursor.bindings == 0 {
            self.idle_cursors.push_back(binding.cursor);
            if self.idle_cursors.len() > IDLE_CURSORS_MAX {
                self.idle_cursors.pop_front().map(|oldest| self.cursors.remove(oldest));
            }
        }
        if self.exclusive == Some(key) {
            let heirs = self.table.iter().filter(|(_, binding)| binding.is_exclusive);
            self.exclusive = heirs
                .min_by_key(|(_, binding)| (Reverse(binding.priority), binding.arrival))
                .map(|(key, _)| key);
        }
    }

    /// Its consumer has room again. It keeps the place in line that it had.
    #[inline]
    pub fn unpark(&mut self, key: BindingKey, is_ranked: bool) {
        let Some(binding) = self.table.get_mut(key) else { return };
        binding.is_blocked = false;
        if !std::mem::replace(&mut binding.is_in_line, true) {
            self.cursors[binding.cursor].line.push(Reverse(binding.rank(key, is_ranked)));
        }
        if !binding.reserved.is_empty() {
            self.owed.push(key);
        }
    }

    /// Whose turn it is in that scan, among those for whom `has_room` holds.
    #[inline(always)]
    pub fn next_in_line(
        &mut self,
        cursor: usize,
        is_ranked: bool,
        mut has_room: impl FnMut(BindingKey, &mut Binding) -> bool,
    ) -> Option<Rank> {
        if let Some(key) = self.exclusive.or(self.sole) {
            let binding = &mut self.table[key];
            return (binding.cursor == cursor && has_room(key, binding))
                .then(|| binding.rank(key, is_ranked));
        }
        loop {
            let mut first = self.cursors[cursor].line.peek_mut()?;
            let Some(binding) = self.table.get_mut(first.0.binding) else {
                PeekMut::pop(first);
                continue;
            };
            let rank = binding.rank(first.0.binding, is_ranked);
            if !has_room(rank.binding, binding) {
                binding.is_in_line = false;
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
    pub fn rotate(&mut self, key: BindingKey) {
        if self.table.len() > 1 {
            self.tickets += 1;
            self.table[key].ticket = self.tickets;
        }
    }

    /// Has every scan look at that lane again from `seq` on.
    pub fn rewind(&mut self, lane: usize, seq: Seq) {
        for (_, cursor) in &mut self.cursors {
            cursor.positions[lane] = cursor.positions[lane].min(seq);
            cursor.revisits.get_mut(&lane).into_iter().for_each(|revisit| revisit.doubt_from(seq));
        }
    }

    /// Has every scan look at that one message again.
    pub fn revisit(&mut self, lane: usize, seq: Seq) {
        for (_, cursor) in &mut self.cursors {
            if seq < cursor.positions[lane] || cursor.revisits.contains_key(&lane) {
                cursor.revisits.entry(lane).or_default().add(&mut cursor.positions[lane], seq);
            }
        }
    }
}

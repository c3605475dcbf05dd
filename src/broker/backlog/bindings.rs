//! The consumers of one backlog: whose turn it is, and how far each selector has searched.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::authorization::Authorization;
use super::convoy::{Convoy, Membership};
use super::groups::{Groups, Reserved};
use super::lane::{LANES_MAX, Lane};
use super::revisit::{Revisit, coarsen};
use super::route::{Replay, Route};
use crate::broker::commit::key_hash;
use crate::broker::table::{BindingKey, ConsumerKey, OfBinding, Table};
use crate::command::Text;
use crate::selector::Selector;
use crate::store::{Seq, SeqSet};

/// A cursor outlives its last consumer, because JMS containers may open a new consumer for each message.
const IDLE_CURSORS_MAX: usize = 16;
/// The cursors together remember about this many runs of returned messages in a lane.
const RETURNED_RUNS_MAX: usize = 16_384;

/// The options with which a consumer competes for a backlog's messages.
#[derive(Clone)]
pub struct Interest {
    pub selector: Option<(Text, Arc<Selector>)>,
    pub authorization: Option<Arc<Authorization>>,
    pub route: Option<Arc<Route>>,
    pub priority: i8,
    pub is_exclusive: bool,
}

/// What the consumers of one cursor have in common: their selector's text and, under a receive filter, the name and the
/// groups of their user. A bridge's consumer has a cursor of its own, which the address of its route names.
type CursorName = (Option<Text>, Option<(String, Vec<String>)>, Option<usize>);

fn cursor_name(
    selector: &Option<(Text, Arc<Selector>)>,
    authorization: &Option<Arc<Authorization>>,
    route: &Option<Arc<Route>>,
) -> CursorName {
    let user = authorization.as_ref().map(|it| (it.user.name.clone(), it.user.groups.clone()));
    (selector.as_ref().map(|(text, _)| text.clone()), user, route.as_ref().map(|it| Arc::as_ptr(it).addr()))
}

/// Ties one consumer to one backlog.
pub struct Binding {
    pub(super) consumer: ConsumerKey,
    pub(super) cursor: usize,
    priority: i8,
    is_exclusive: bool,
    arrival: u64,
    /// The ticket is renewed with each delivery, and the lowest goes next. That makes dispatch round robin.
    ticket: u64,
    /// How many groups the consumer owns.
    pub(super) groups: u32,
    /// How many new groups it has been given. The count decays as the queue gets more.
    pub(super) new_groups: u32,
    pub(super) reserved: Reserved,
    /// Whether the binding is among its cursor's candidates.
    is_candidate: bool,
    /// Whether the binding is in its consumer's list of those to unblock when it has room.
    pub(super) is_blocked: bool,
}

/// The least rank goes first: the highest priority, then the fewest recent groups, then the longest without a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i8>,
    groups: u32,
    ticket: u64,
    pub(super) binding: BindingKey,
}

/// One search through the backlog. All consumers with the same selector share it.
pub struct Cursor {
    pub(super) selector: Option<(Text, Arc<Selector>)>,
    pub(super) authorization: Option<Arc<Authorization>>,
    pub(super) route: Option<Arc<Route>>,
    /// The hash of the only correlation id that the selector can match.
    pub(super) correlation: Option<u32>,
    /// For each lane, the sequence below which no waiting message is of use to this cursor.
    pub(super) positions: [Seq; LANES_MAX],
    pub(super) membership: Membership,
    /// Has an entry for each lane in which the cursor has been moved back.
    revisits: BTreeMap<usize, Revisit>,
    /// How much the cursor may still skip in the current dispatch.
    pub(super) budget: usize,
    /// Caches that a consumer with room was found, since the dispatch began and since the last match.
    pub(super) has_taker: bool,
    /// The bindings that may have room. One that is full or gone is removed when it comes to the top.
    candidates: BinaryHeap<Reverse<Rank>>,
    /// How often a candidate's rank has improved since the heap was built. The heap notices only ranks that worsen.
    promotions: usize,
    binding_count: usize,
}

#[derive(Default)]
pub struct Bindings {
    pub(super) table: Table<OfBinding, Binding>,
    pub(super) cursors: Slab<Cursor>,
    pub(super) convoy: Option<Box<Convoy>>,
    /// The cursor of the consumers that take every message.
    plain_cursor: Option<usize>,
    cursors_by_name: HashMap<CursorName, usize>,
    idle_cursors: VecDeque<usize>,
    /// Whether the cursors go on with what is left of their budgets, because their search was interrupted. With new
    /// budgets in each slice, a cursor that is far behind would hold up the others until it had caught up.
    pub(super) keeps_budgets: bool,
    /// The bindings that want to be exclusive, the next in line first.
    successors: BTreeMap<(Reverse<i8>, u64), BindingKey>,
    exclusive: Option<BindingKey>,
    /// The only binding, if there is just one. It needs no ranking.
    sole: Option<BindingKey>,
    /// The bindings that have both room and reserved messages. Some may have left since.
    pub(super) owed: Vec<BindingKey>,
    /// The messages that are no longer reserved, and do not wait again yet. No list is empty.
    pub(super) cancelled: Vec<Reserved>,
    /// For each lane, the messages that have come back since the cursors were last moved back.
    returned: BTreeMap<usize, SeqSet>,
    pub(super) groups: Option<Box<Groups>>,
    /// Only a queue that a bridge has read has this.
    pub(super) replay: Option<Box<Replay>>,
    /// Whether the backlog is in the list of those whose groups may be evicted.
    pub(super) is_in_group_share: bool,
    tickets: u64,
}

/// What an operator's diagnosis needs to know of a binding.
#[cfg(feature = "admin")]
pub struct BindingView<'a> {
    pub consumer: ConsumerKey,
    pub cursor: usize,
    pub selector: Option<&'a Text>,
    /// Whether a message is waiting that the consumer's selector has not turned down.
    pub has_prospects: bool,
    pub has_reserved: bool,
}

impl Binding {
    /// Groups that are never closed would otherwise count against their owner for ever.
    #[inline]
    fn recent_groups(&self) -> u32 {
        self.groups.min(self.new_groups)
    }

    #[inline]
    fn rank(&self, binding: BindingKey, is_ranked: bool) -> Rank {
        let (priority, groups) = if is_ranked { (self.priority, self.recent_groups()) } else { (0, 0) };
        Rank { priority: Reverse(priority), groups, ticket: self.ticket, binding }
    }
}

impl Cursor {
    /// Rebuilds the heap of candidates, after some have come to have fewer recent groups.
    pub(super) fn rank_again(&mut self, table: &Table<OfBinding, Binding>) {
        let mut ranks = std::mem::take(&mut self.candidates).into_vec();
        for Reverse(rank) in &mut ranks {
            rank.groups = rank.groups.min(table.get(rank.binding).map_or(0, Binding::recent_groups));
        }
        (self.candidates, self.promotions) = (ranks.into(), 0);
    }

    #[inline]
    pub(super) fn takes_any(&self) -> bool {
        self.selector.is_none() && self.authorization.is_none() && self.route.is_none()
    }

    pub(super) fn restart(&mut self) {
        (self.positions, self.revisits) = Default::default();
    }

    pub(super) fn has_consumers(&self) -> bool {
        self.binding_count > 0
    }

    #[inline]
    pub(super) fn has_revisits(&self) -> bool {
        !self.revisits.is_empty()
    }

    /// Moves a cursor that was moved back to the next returned message, or to where it had been.
    #[inline]
    pub(super) fn skip_searched(&mut self, lane: usize) {
        if !self.revisits.is_empty()
            && self.revisits.get_mut(&lane).is_some_and(|revisit| revisit.advance(&mut self.positions[lane]))
        {
            self.revisits.remove(&lane);
        }
    }
}

#[cfg(feature = "admin")]
impl Bindings {
    pub fn has_exclusive(&self) -> bool {
        self.exclusive.is_some()
    }

    /// Describes the bindings that can get messages: the exclusive one if there is one, and otherwise all.
    pub fn active<'a>(&'a self, lanes: &'a [Lane]) -> impl Iterator<Item = BindingView<'a>> {
        let active = self.table.iter().filter(|(key, _)| self.exclusive.is_none_or(|only| only == *key));
        active.map(|(_, binding)| {
            let cursor = &self.cursors[binding.cursor];
            let convoy = self.convoy.as_ref().filter(|_| cursor.membership == Membership::Member);
            let mut lanes = lanes.iter().zip(convoy.map_or(cursor.positions, |convoy| convoy.positions));
            BindingView {
                consumer: binding.consumer,
                cursor: binding.cursor,
                selector: cursor.selector.as_ref().map(|(text, _)| text),
                has_prospects: lanes.any(|(lane, position)| lane.waiting.first_from(position).is_some()),
                has_reserved: !binding.reserved.is_empty(),
            }
        })
    }

    /// Returns the owner of a group, if any messages are reserved for that consumer.
    pub fn busy_owner(&self, group: &Text) -> Option<ConsumerKey> {
        let owner = &self.table[self.owner_of(group)?];
        (!owner.reserved.is_empty()).then_some(owner.consumer)
    }
}

impl Bindings {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.table.len() == 0
    }

    pub(super) fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.table.iter().map(|(_, binding)| binding.consumer)
    }

    /// Adds a binding, which starts out blocked.
    pub(super) fn join(
        &mut self,
        consumer: ConsumerKey,
        interest: &Interest,
        lanes: &mut [Lane],
    ) -> BindingKey {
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
            new_groups: 0,
            reserved: Reserved::default(),
            is_candidate: false,
            is_blocked: true,
        });
        self.sole = (self.table.len() == 1).then_some(key);
        if is_exclusive {
            self.successors.insert((Reverse(priority), self.tickets), key);
        }
        let displaces = |holder: BindingKey| priority > self.table[holder].priority || priority == i8::MAX;
        if is_exclusive && self.exclusive.is_none_or(displaces) {
            self.exclusive = Some(key);
            self.clear_groups(lanes);
        }
        key
    }

    fn cursor_for(&mut self, interest: &Interest) -> usize {
        let name = cursor_name(&interest.selector, &interest.authorization, &interest.route);
        if interest.route.is_some() {
            self.replay.get_or_insert_default();
        }
        let known = if name == (None, None, None) {
            self.plain_cursor
        } else {
            self.cursors_by_name.get(&name).copied()
        };
        let index = known.unwrap_or_else(|| {
            let required =
                interest.selector.as_ref().and_then(|(_, selector)| selector.required_correlation_id());
            if self.cursors.capacity() == 0 {
                self.cursors.reserve_exact(1);
            }
            self.cursors.insert(Cursor {
                selector: interest.selector.clone(),
                authorization: interest.authorization.clone(),
                route: interest.route.clone(),
                correlation: required.map(key_hash),
                positions: [0; LANES_MAX],
                membership: Membership::New,
                revisits: BTreeMap::new(),
                budget: 0,
                has_taker: false,
                candidates: BinaryHeap::new(),
                promotions: 0,
                binding_count: 0,
            })
        });
        match name {
            (None, None, None) => self.plain_cursor = Some(index),
            name => _ = self.cursors_by_name.insert(name, index),
        }
        self.convoy.iter_mut().filter(|_| known.is_none()).for_each(|convoy| convoy.add(index));
        self.idle_cursors.retain(|idle| *idle != index);
        self.cursors[index].binding_count += 1;
        index
    }

    pub(super) fn leave(&mut self, key: BindingKey, lanes: &mut [Lane]) {
        self.release_groups_of(key, lanes);
        let Some(binding) = self.table.remove(key) else { return };
        self.sole = if self.table.len() == 1 { self.table.iter().next().map(|(key, _)| key) } else { None };
        let cursor = &mut self.cursors[binding.cursor];
        cursor.binding_count -= 1;
        if cursor.candidates.len() > 2 * cursor.binding_count {
            cursor.candidates.retain(|Reverse(rank)| self.table.get(rank.binding).is_some());
        }
        if cursor.binding_count == 0 {
            self.convoy.iter_mut().for_each(|convoy| convoy.retire(binding.cursor, cursor));
            // The receive filter may answer differently by the time that the user is back.
            if cursor.authorization.is_some() {
                cursor.restart();
            }
            self.idle_cursors.push_back(binding.cursor);
            if self.idle_cursors.len() > IDLE_CURSORS_MAX
                && let Some(oldest) = self.idle_cursors.pop_front()
            {
                self.convoy.iter_mut().for_each(|convoy| convoy.remove(oldest));
                let Cursor { selector, authorization, route, .. } = self.cursors.remove(oldest);
                match cursor_name(&selector, &authorization, &route) {
                    (None, None, None) => self.plain_cursor = None,
                    name => _ = self.cursors_by_name.remove(&name),
                }
            }
        }
        if self.cursors.capacity() > 8 * (self.cursors.len() + IDLE_CURSORS_MAX) {
            self.compact_cursors();
        }
        if binding.is_exclusive {
            self.successors.remove(&(Reverse(binding.priority), binding.arrival));
        }
        if self.exclusive == Some(key) {
            self.exclusive = self.successors.values().next().copied();
        }
    }

    /// Closes the gaps that cursors have left, because each dispatch walks the whole slab.
    #[cold]
    fn compact_cursors(&mut self) {
        self.disband_convoy();
        self.convoy = None;
        self.cursors.iter_mut().for_each(|(_, cursor)| cursor.membership = Membership::New);
        let mut moves = BTreeMap::new();
        self.cursors.compact(|_, from, to| moves.insert(from, to).is_none());
        self.cursors.shrink_to_fit();
        self.cursors_by_name.shrink_to_fit();
        let of_bindings = self.table.values_mut().map(|binding| &mut binding.cursor);
        let others = self.cursors_by_name.values_mut().chain(&mut self.plain_cursor);
        for index in of_bindings.chain(others).chain(&mut self.idle_cursors) {
            *index = moves.get(index).copied().unwrap_or(*index);
        }
    }

    /// Gives every cursor its own positions back.
    pub(super) fn disband_convoy(&mut self) {
        self.convoy.iter_mut().for_each(|convoy| convoy.release_all(&mut self.cursors));
    }

    /// Keeps only the bindings that an interrupted dispatch still owes reserved messages.
    #[cold]
    pub(super) fn prune_owed(&mut self) {
        self.owed
            .retain(|key| self.table.get(*key).is_some_and(|it| !it.is_blocked && !it.reserved.is_empty()));
    }

    /// Makes a binding a candidate again, because its consumer has room. It keeps its ticket.
    #[inline]
    pub(super) fn unblock(&mut self, key: BindingKey, is_ranked: bool) {
        let Some(binding) = self.table.get_mut(key) else { return };
        binding.is_blocked = false;
        if !std::mem::replace(&mut binding.is_candidate, true) {
            self.cursors[binding.cursor].candidates.push(Reverse(binding.rank(key, is_ranked)));
        }
        if !binding.reserved.is_empty() {
            self.owed.push(key);
        }
    }

    /// Returns the best-ranked binding of a cursor among those for which `has_room` holds.
    #[inline(always)]
    pub(super) fn next_taker(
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
            let mut first = self.cursors[cursor].candidates.peek_mut()?;
            let Some(binding) = self.table.get_mut(first.0.binding) else {
                PeekMut::pop(first);
                continue;
            };
            let rank = binding.rank(first.0.binding, is_ranked);
            if !has_room(rank.binding, binding) {
                binding.is_candidate = false;
                PeekMut::pop(first);
            } else if rank == first.0 {
                return Some(rank);
            } else {
                first.0 = rank;
            }
        }
    }

    /// Notes that a binding has fewer recent groups. A large heap is rebuilt only once in several such changes.
    pub(super) fn promote(&mut self, key: BindingKey) {
        let cursor = &mut self.cursors[self.table[key].cursor];
        cursor.promotions += 1;
        if 8 * cursor.promotions >= cursor.candidates.len() {
            cursor.rank_again(&self.table);
        }
    }

    /// Whether the next message may go to another consumer than the last one did.
    #[inline]
    pub(super) fn is_round_robin(&self) -> bool {
        self.exclusive.or(self.sole).is_none()
    }

    /// Ranks a binding that has just taken a message behind its equals.
    #[inline]
    pub(super) fn rotate(&mut self, key: BindingKey) {
        if self.table.len() > 1 {
            self.tickets += 1;
            self.table[key].ticket = self.tickets;
        }
    }

    /// Makes every cursor search a lane again from `seq` on.
    pub(super) fn rewind(&mut self, lane: usize, seq: Seq) {
        if seq == Seq::MAX {
            return;
        }
        self.convoy.iter_mut().for_each(|convoy| convoy.positions[lane] = convoy.positions[lane].min(seq));
        for (_, cursor) in &mut self.cursors {
            cursor.positions[lane] = cursor.positions[lane].min(seq);
            cursor.revisits.get_mut(&lane).into_iter().for_each(|revisit| revisit.forget_from(seq));
        }
    }

    /// Makes every cursor look at one message again, from the next dispatch on.
    pub(super) fn revisit(&mut self, lane: usize, seq: Seq) {
        if !self.cursors.is_empty() {
            self.returned.entry(lane).or_default().insert(seq);
        }
    }

    #[inline]
    pub(super) fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    /// Moves the cursors back for all returned messages at once. Returns how many runs it has handed to them.
    #[cold]
    pub(super) fn move_cursors_back(&mut self) -> usize {
        let (runs_max, mut runs) = ((RETURNED_RUNS_MAX / self.cursors.len().max(1)).max(2), 0);
        self.disband_convoy();
        for (lane, mut seqs) in std::mem::take(&mut self.returned) {
            coarsen(&mut seqs, runs_max);
            runs += seqs.run_count() * self.cursors.len();
            for (_, cursor) in &mut self.cursors {
                if seqs.first() < Some(cursor.positions[lane]) || cursor.revisits.contains_key(&lane) {
                    cursor.revisits.entry(lane).or_default().add(
                        &mut cursor.positions[lane],
                        &seqs,
                        runs_max,
                    );
                }
            }
        }
        runs
    }
}

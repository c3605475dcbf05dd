//! Offers waiting messages to the consumers that have room.
//!
//! Each step takes the first message that some scan has not passed yet. It goes to the best-ranked consumer among
//! the scans that want it, and the others move past it. A scan that has passed over its share for this dispatch
//! drops out until the next turn, so a long search holds up nobody.

use super::bindings::{Binding, Rank};
use super::bodies::Paging;
use super::{Backlog, Releases, Role, Slot};
use crate::broker::backlog::consumer::{Consumer, InFlight};
use crate::broker::client::state::Clients;
use crate::broker::memory::Memory;
use crate::broker::table::{BacklogKey, BindingKey, ConsumerKey, OfConsumer, Table};
use crate::broker::{Flow, OutputSink};
use crate::command::{Delivery, Message, Millis};
use crate::selector::Candidate;
use crate::store::{Seq, Store, StoreError};

/// What it costs a scan's patience to pass over a message or to reject it. Ruling it out at a glance may cost 1.
pub const MESSAGE_COST: usize = 16;
/// For one dispatch, shared out among its scans.
const DISPATCH_BUDGET: usize = 2048 * MESSAGE_COST;
const CURSOR_BUDGET_MIN: usize = 4 * MESSAGE_COST;
/// A message counts once more for each this many bytes.
const BYTES_PER_MESSAGE_COST: usize = 2048;

/// What a dispatch works with, and what it leaves for the broker to see to.
pub struct Dispatching<'a, O> {
    pub key: BacklogKey,
    pub now: Millis,
    pub groups_max: usize,
    pub consumers: &'a mut Table<OfConsumer, Consumer>,
    pub clients: &'a mut Clients,
    pub store: &'a mut dyn Store,
    pub memory: &'a Memory,
    pub out: &'a mut O,
    pub cursors: &'a mut Vec<usize>,
    /// Claimed, and to be settled by the caller.
    pub rejects: Vec<(Slot, Reject)>,
    /// A subscriber's messages, which are consumed as they leave, if the policy announces that.
    pub announced: Vec<Message>,
    pub delivered: u64,
    /// How many scans one read of the last message ruled out. The next message's cost is shared by as many.
    pub prefiltered_per_read: usize,
    /// Whether it stopped for lack of patience.
    pub is_unfinished: bool,
}

pub enum Reject {
    Expired(Box<Message>),
    Duplicate(Box<Message>),
}

impl<O> Dispatching<'_, O> {
    /// If not, the seat is parked with its consumer, which brings it back when that changes.
    #[inline]
    fn has_room(&mut self, key: BindingKey, binding: &mut Binding) -> bool {
        let consumer = &mut self.consumers[binding.consumer];
        if consumer.has_credit() && self.clients.is_open_to(binding.consumer, consumer) {
            return true;
        }
        if !std::mem::replace(&mut binding.is_blocked, true) {
            consumer.parked.push_back((self.key, key));
        }
        false
    }
}

impl Backlog {
    pub fn dispatch(&mut self, context: &mut Dispatching<'_, impl OutputSink>) -> Result<(), StoreError> {
        if self.is_paused || self.bindings.is_empty() {
            return Ok(());
        }
        let budget = (DISPATCH_BUDGET / self.bindings.cursors.len()).max(CURSOR_BUDGET_MIN);
        context.cursors.clear();
        for (index, cursor) in &mut self.bindings.cursors {
            (cursor.budget, cursor.has_taker) = (budget, false);
            context.cursors.push(index);
        }
        for lane in 0..self.lanes.len() {
            for at in 0..self.bindings.owed.len() {
                self.deliver_reserved(self.bindings.owed[at], lane, context)?;
            }
            if self.duplicates.is_some() {
                self.remove_duplicates(lane, 0, context)?;
            }
            self.stream(lane, context);
            while let Some(seq) = self.next_to_offer(lane, context)? {
                self.offer(lane, seq, context)?;
                self.stream(lane, context);
            }
        }
        self.bindings.owed.clear();
        self.bodies.tidy(context.memory);
        Ok(())
    }

    /// Drops the scans that are done for this dispatch, and finds the first message that the others have not passed.
    #[inline]
    fn next_to_offer(
        &mut self,
        lane: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<Option<Seq>, StoreError> {
        if self.lanes[lane].waiting.is_empty() {
            return Ok(None);
        }
        let (mut from, mut at) = (Seq::MAX, 0);
        while let Some(&index) = context.cursors.get(at) {
            let has_taker =
                self.bindings.cursors[index].has_taker || self.next_in_line(index, context).is_some();
            let mut cursor = &mut self.bindings.cursors[index];
            cursor.has_taker = has_taker;
            cursor.skip_what_it_knows(lane);
            if has_taker && cursor.correlation.is_some() {
                self.seek_correlation(index, lane, context.store)?;
                cursor = &mut self.bindings.cursors[index];
            }
            if has_taker && cursor.budget > 0 {
                (from, at) = (from.min(cursor.positions[lane]), at + 1);
            } else {
                context.is_unfinished |= has_taker;
                context.cursors.swap_remove(at);
            }
        }
        let next = if at > 0 { self.lanes[lane].waiting.first_from(from) } else { None };
        Ok(next.filter(|seq| *seq < self.visible_end()))
    }

    #[inline(always)]
    pub(super) fn next_in_line(
        &mut self,
        cursor: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Option<Rank> {
        self.bindings.next_in_line(cursor, self.policy.use_consumer_priority, |key, binding| {
            context.has_room(key, binding)
        })
    }

    /// How many messages a page-in may read.
    pub(super) fn page_size(&self, context: &Dispatching<'_, impl OutputSink>) -> usize {
        if !self.policy.lazy_dispatch {
            return self.policy.max_page_size;
        }
        let credit = self.bindings.consumers().map(|consumer| context.consumers[consumer].credit());
        self.policy.max_page_size.min(credit.sum::<u64>() as usize).max(1)
    }

    #[inline(never)]
    fn offer(
        &mut self,
        lane: usize,
        seq: Seq,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<(), StoreError> {
        if self.bodies.resident.get(seq).is_none() {
            let count_max = self.page_size(context);
            let paging = Paging { store: context.store, memory: context.memory, log: self.log, count_max };
            let waiting = &self.lanes[lane].waiting;
            if let Err(error) = self.bodies.load(seq, || waiting.iter_from(seq), paging) {
                return self.set_aside(lane, seq, error);
            }
        }
        if self.duplicates.as_ref().is_some_and(|duplicates| !duplicates.has_seen(seq))
            && self.remove_duplicates(lane, seq, context)?
        {
            return Ok(());
        }
        let message = self.bodies.get(seq).expect("it was just loaded");
        let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
        let cost = MESSAGE_COST * (1 + slot.size as usize / BYTES_PER_MESSAGE_COST);
        if message.is_expired(context.now) {
            self.reject_expired(slot, context);
            self.charge_cursors(lane, seq, cost, context);
            return Ok(());
        }

        let group = message.group_id.as_ref().filter(|_| matches!(self.role, Role::Queue));
        let owner = group.and_then(|name| self.bindings.groups.owner(name));
        let redeliveries = message.redelivery_counter.saturating_add_unsigned(self.redeliveries(seq));
        let mut best: Option<Rank> = None;
        let (mut is_wanted, mut is_for_owner) = (false, false);
        let (mut candidate, cursor_count) = (Candidate::new(message, redeliveries), context.cursors.len());
        let (prefilter_cost, mut prefiltered) = (cost / context.prefiltered_per_read, 0);
        for at in 0..cursor_count {
            let index = context.cursors[at];
            let cursor = &mut self.bindings.cursors[index];
            if cursor.positions[lane] > seq {
                continue;
            }
            if cursor_count > 1
                && cursor.selector.as_ref().is_some_and(|(_, it)| it.rules_out(&mut candidate))
            {
                (cursor.positions[lane], cursor.budget) =
                    (seq + 1, cursor.budget.saturating_sub(prefilter_cost));
                prefiltered += 1;
                continue;
            }
            let is_selected =
                cursor.selector.as_ref().is_none_or(|(_, selector)| selector.matches(message, redeliveries));
            cursor.has_taker &= !is_selected;
            is_wanted |= is_selected;
            if !is_selected || owner.is_some_and(|owner| self.bindings.table[owner].cursor != index) {
                (cursor.positions[lane], cursor.budget) = (seq + 1, cursor.budget.saturating_sub(cost));
                if is_selected {
                    self.bindings.groups.note_passed_over(lane, seq);
                }
            } else if owner.is_some() {
                is_for_owner = true;
            } else {
                let is_ranked = self.policy.use_consumer_priority;
                let next = self
                    .bindings
                    .next_in_line(index, is_ranked, |key, binding| context.has_room(key, binding));
                best = best.into_iter().chain(next).min();
            }
        }

        context.prefiltered_per_read = (prefiltered / candidate.reads().max(1)).clamp(1, MESSAGE_COST);
        if let Some(rank) = best {
            self.deliver(slot, rank.binding, context);
        } else if let (Some(owner), Some(group), true) = (owner, group, is_for_owner) {
            let binding = &mut self.bindings.table[owner];
            if context.has_room(owner, binding) && binding.reserved.first_in(lane).is_none() {
                self.deliver(slot, owner, context);
            } else {
                self.lanes[lane].waiting.remove(seq);
                self.bindings.reserve(group, lane, seq);
                self.charge_cursors(lane, seq, cost, context);
            }
        } else if !is_wanted && !matches!(self.role, Role::Queue) {
            // It came with a topic's history, and no other consumer will ever sit here.
            self.discard(slot, &mut Releases::to(context.store));
        }
        Ok(())
    }

    /// For a message that left without a delivery, which would otherwise be work without a bound.
    fn charge_cursors(
        &mut self,
        lane: usize,
        seq: Seq,
        cost: usize,
        context: &Dispatching<'_, impl OutputSink>,
    ) {
        for &index in context.cursors.iter() {
            let cursor = &mut self.bindings.cursors[index];
            if cursor.positions[lane] <= seq {
                cursor.budget = cursor.budget.saturating_sub(cost);
            }
        }
    }

    fn deliver_reserved(
        &mut self,
        key: BindingKey,
        lane: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<(), StoreError> {
        while let Some(seq) = self.bindings.table[key].reserved.first_in(lane)
            && context.has_room(key, &mut self.bindings.table[key])
        {
            let paging = Paging {
                count_max: self.page_size(context),
                store: context.store,
                memory: context.memory,
                log: self.log,
            };
            let reserved = &self.bindings.table[key].reserved;
            if let Err(error) = self.bodies.load(seq, || reserved.in_lane(lane), paging) {
                self.set_aside(lane, seq, error)?;
                self.bindings.table[key].reserved.remove_first(lane);
                continue;
            }
            self.bindings.table[key].reserved.remove_first(lane);
            let message = self.bodies.get(seq).expect("it was just loaded");
            let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
            message.group_id.iter().for_each(|group| self.bindings.redeem(group));
            match message.is_expired(context.now) {
                true => self.reject_expired(slot, context),
                false => self.deliver(slot, key, context),
            }
        }
        Ok(())
    }

    /// A damaged message stays in the store for a repair, and the rest goes on. Other errors may pass.
    #[cold]
    fn set_aside(&mut self, lane: usize, seq: Seq, error: StoreError) -> Result<(), StoreError> {
        if !matches!(error, StoreError::Damaged { .. }) {
            return Err(error);
        }
        log::error!("a message cannot be delivered, and is set aside for `wireloop store repair`: {error}");
        self.lanes[lane].waiting.remove(seq);
        self.lanes[lane].live.remove(seq);
        Ok(())
    }

    #[cold]
    fn reject_expired(&mut self, slot: Slot, context: &mut Dispatching<'_, impl OutputSink>) {
        let message = Message::clone(self.bodies.get(slot.seq).expect("it is loaded"));
        self.claim(slot);
        context.rejects.push((slot, Reject::Expired(Box::new(message))));
    }

    fn deliver(&mut self, slot: Slot, binding: BindingKey, context: &mut Dispatching<'_, impl OutputSink>) {
        let key: ConsumerKey = self.bindings.table[binding].consumer;
        let redeliveries = self.redeliveries(slot.seq);
        let mut message: &Message = self.bodies.get(slot.seq).expect("it is loaded");
        let flagged;
        if let (Some(group), Role::Queue) = (&message.group_id, &self.role) {
            if self.bindings.groups.len() >= context.groups_max {
                self.bindings.evict_groups();
            }
            if self.bindings.enter_group(group, message.group_sequence < 0, binding) {
                flagged = Message { group_first_for_consumer: true, ..message.clone() };
                message = &flagged;
            }
        }

        let consumer = &mut context.consumers[key];
        let count = message.redelivery_counter.saturating_add_unsigned(redeliveries);
        let delivery =
            Delivery { consumer: &consumer.id, message, redeliveries: count, departure: context.now };
        if context.out.deliver(consumer.peer, delivery) == Flow::Congested {
            context.clients.congest(consumer.peer);
        }
        consumer.count_delivery(context.now);
        context.delivered += 1;
        if self.policy.advisory_for_consumed && !self.is_durable() {
            context.announced.push(message.clone());
        }

        if self.is_durable() {
            consumer.dispatched.push_back(InFlight::new(
                context.key,
                slot,
                message,
                redeliveries,
                consumer.deliveries,
            ));
            self.claim(slot);
        } else {
            self.discard(slot, &mut Releases::to(context.store));
        }
        if !self.policy.strict_order_dispatch {
            self.bindings.rotate(binding);
        }
    }
}

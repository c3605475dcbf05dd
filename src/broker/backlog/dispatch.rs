//! Offers a backlog's waiting messages to the consumers that have room.
//!
//! Each step takes the first message that some cursor has not passed yet. The message goes to the best-ranked
//! consumer among the cursors that select it, and the other cursors move past it. A cursor that has used up its
//! budget drops out until the next turn, so a long search holds up nobody. The dispatch as a whole
//! is interrupted between two messages when it has used up its slice of the turn.

use super::bindings::{Binding, Bindings, Rank};
use super::bodies::PAGE_BYTES_MAX;
use super::consumers::Consumers;
use super::convoy::Convoy;
use super::correlation::{BLOCK_LEN, Stop};
use super::lane::Slot;
use super::role::Role;
use super::state::Backlog;
use super::unacknowledged::InFlight;
use crate::broker::budget::{BYTES_PER_UNIT, COPY, DELIVER, LOOK, MATCH, PUSH, UNITS_PER_DISPATCH};
use crate::broker::commit::StoreHandle;
use crate::broker::memory::Memory;
use crate::broker::peer::{Flow, OutputSink};
use crate::broker::table::{BacklogKey, BindingKey};
use crate::broker::tasks::{Task, Tasks};
use crate::command::{Delivery, Message, Millis};
use crate::store::{Seq, StoreError};

/// Skipping or rejecting a message costs a cursor this much of its budget. One that the index rules out may cost as little as 1.
const MESSAGE_COST: usize = 16;
/// A message costs [`MESSAGE_COST`] again for each this many bytes.
const BYTES_PER_MESSAGE_COST: usize = 2048;
/// The cost of adding a whole block to the correlation index. Searching a known block costs as much as one message.
const LEARNING_COST: usize = 128 * MESSAGE_COST;
/// The cursors of one dispatch share this budget.
const DISPATCH_BUDGET: usize = 2048 * MESSAGE_COST;
const CURSOR_BUDGET_MIN: usize = 4 * MESSAGE_COST;
/// The units of work for a message that becomes a dead letter or an advisory, apart from its bytes.
pub(super) const REJECT: usize = 4 * COPY;
/// A backlog is not dispatched for this long after a read has failed.
const READ_RETRY_DELAY: Millis = 1000;

/// The parts of the broker that a dispatch works with.
pub struct Dispatching<'a, O> {
    pub key: BacklogKey,
    /// Whether other backlogs get messages of the same log.
    pub has_siblings: bool,
    /// Whether other clients must not wait for the disk. The dispatch then reads one small page, and only from the cache.
    pub has_bystanders: bool,
    pub now: Millis,
    pub consumers: &'a mut Consumers,
    pub store: &'a mut StoreHandle,
    pub memory: &'a Memory,
    pub out: &'a mut O,
    pub outcome: Outcome,
}

/// What a dispatch has done, and what it leaves for the broker to do.
#[derive(Default)]
pub struct Outcome {
    pub delivered: u64,
    /// These messages are claimed, and the broker must settle them.
    pub rejects: Vec<(Slot, Reject)>,
    /// The messages that a non-durable subscriber was sent, if the policy asks for an advisory about each.
    pub consumed: Vec<Message>,

    /// The earliest deadline among the messages that were reserved. A sweep may not have seen them.
    reserved_deadline: Option<Millis>,
    pub(super) has_paged: bool,
    /// How many messages were found damaged.
    pub set_aside: u64,
    /// When to go on, if a page-in has been put off.
    pub(super) pages_at: Option<Millis>,
    /// Whether a cursor ran out of budget.
    is_unfinished: bool,
    /// Whether the slice ended before the work did. The backlog is still dirty, and the broker must list it again.
    pub is_interrupted: bool,
    /// Whether the record of deliveries has grown. The broker must store it before the next dispatch.
    pub has_recorded: bool,
    /// The units of work of the slice, apart from deliveries. They must not depend on the fast paths.
    pub(super) work: usize,
    /// The units for finding the cursors' positions. They do not shorten the slice, so that each slice makes progress.
    overhead: usize,
}

impl Outcome {
    #[inline]
    pub fn units(&self) -> usize {
        self.overhead + self.work + self.delivered as usize * DELIVER
    }

    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.units() - self.overhead >= UNITS_PER_DISPATCH
    }

    /// Returns how many more deliveries would use up the slice.
    #[inline]
    pub(super) fn deliveries_left(&self) -> u64 {
        UNITS_PER_DISPATCH.saturating_sub(self.units() - self.overhead).div_ceil(DELIVER) as u64
    }

    /// Returns whether the slice is used up. The caller has more to do, and must stop if so.
    #[inline]
    fn must_stop(&mut self) -> bool {
        self.is_interrupted |= self.is_spent();
        self.is_interrupted
    }

    fn reject(&mut self, slot: Slot, reject: Reject) {
        self.work += REJECT + slot.size as usize / BYTES_PER_UNIT;
        self.rejects.push((slot, reject));
    }
}

pub enum Reject {
    Expired(Box<Message>),
    Duplicate(Box<Message>),
}

impl<O> Dispatching<'_, O> {
    /// Whether a binding's consumer can take a message. If not, the binding is blocked until the consumer is woken.
    #[inline]
    fn has_room(&mut self, key: BindingKey, binding: &mut Binding) -> bool {
        let consumer = &mut self.consumers.table[binding.consumer];
        if self.consumers.congestion.has_room(binding.consumer, consumer) {
            if consumer.has_memory(self.memory) {
                return true;
            }
            if !std::mem::replace(&mut consumer.lacks_memory, true) {
                self.consumers.without_memory.push(binding.consumer);
            }
        }
        if !std::mem::replace(&mut binding.is_blocked, true) {
            consumer.blocked.push_back((self.key, key));
        }
        false
    }
}

impl<O: OutputSink> Dispatching<'_, O> {
    /// Whether a binding's consumer, which has room, may be sent this message. If not, it has no room any more.
    #[inline]
    fn admits(&mut self, binding: &Binding, message: &Message) -> bool {
        self.consumers.congestion.admits(&self.consumers.table[binding.consumer], message, self.out)
    }
}

impl Backlog {
    /// Delivers what can be delivered, and plans a task for the rest if the budget ran out or a read failed.
    #[inline]
    pub fn dispatch(&mut self, context: &mut Dispatching<'_, impl OutputSink>, tasks: &mut Tasks) {
        self.is_dirty = false;
        let resume_at = match self.offer_all(context) {
            Ok(()) if context.outcome.is_interrupted => {
                self.is_dirty = true;
                self.bindings.keeps_budgets = context.outcome.delivered == 0;
                self.bodies.tidy(context.memory);
                None
            }
            Ok(()) if context.outcome.pages_at.is_some() => {
                self.bindings.keeps_budgets = context.outcome.delivered == 0;
                self.bodies.tidy(context.memory);
                context.outcome.pages_at
            }
            Ok(()) => context.outcome.is_unfinished.then_some(context.now),
            Err(error) => {
                if self.resumes_at.is_none() {
                    log::error!("dispatch is held up: {error}");
                }
                Some(context.now + READ_RETRY_DELAY)
            }
        };
        if let Some(deadline) = context.outcome.reserved_deadline {
            self.watch_expiry(context.key, deadline, context.now, tasks);
        }
        self.plan_replay(context.key, tasks);
        if let Some(at) = resume_at {
            tasks.plan_once(&mut self.resumes_at, at, Task::Dispatch(context.key));
        }
    }

    /// Marks the backlog dirty without listing it, and returns whether the caller must list it.
    pub fn interrupt(&mut self) -> bool {
        !std::mem::replace(&mut self.is_dirty, true)
    }

    /// Notes that the task which [`Self::dispatch`] has planned is running.
    pub fn note_resumed(&mut self) {
        self.resumes_at = None;
    }

    fn offer_all(&mut self, context: &mut Dispatching<'_, impl OutputSink>) -> Result<(), StoreError> {
        if self.bindings.has_cancelled() {
            let count = self.bindings.restore_cancelled(UNITS_PER_DISPATCH / (2 * PUSH), &mut self.lanes);
            context.outcome.overhead += count * 2 * PUSH;
            context.outcome.is_interrupted = self.bindings.has_cancelled();
        }
        if context.outcome.is_interrupted
            || self.is_paused
            || self.starts_at.is_some()
            || self.bindings.is_empty()
            || self.holds > 0
        {
            return Ok(());
        }
        if self.bindings.has_returned() {
            context.outcome.overhead += self.bindings.move_cursors_back() * PUSH;
        }
        self.activate_cursors(context);
        for lane in 0..self.lanes.len() {
            for at in 0..self.bindings.owed.len() {
                self.deliver_reserved(self.bindings.owed[at], lane, context)?;
                if context.outcome.is_interrupted {
                    self.bindings.prune_owed();
                    return Ok(());
                }
            }
            if self.duplicates.is_some() {
                self.reject_duplicates(lane, 0, context)?;
            }
            self.stream(lane, context);
            while let Some(seq) = self.next_to_offer(lane, context)? {
                if context.outcome.must_stop() || (context.has_bystanders && self.puts_off_read(seq, context))
                {
                    self.bindings.prune_owed();
                    return Ok(());
                }
                self.offer(lane, seq, context)?;
                self.stream(lane, context);
            }
        }
        self.bindings.owed.clear();
        context.outcome.is_unfinished |= self.bindings.has_returned();
        self.bodies.tidy(context.memory);
        self.correlations.prune(&self.lanes);
        Ok(())
    }

    /// Lists the cursors that search by themselves in this dispatch, and gives them and the convoy their budgets.
    #[inline]
    fn activate_cursors(&mut self, context: &mut Dispatching<'_, impl OutputSink>) {
        let (Bindings { cursors, convoy, keeps_budgets, .. }, active) =
            (&mut self.bindings, &mut context.consumers.active_cursors);
        let keeps_budgets = std::mem::take(keeps_budgets);
        active.clear();
        if convoy.is_none() && cursors.len() < Convoy::WORTHWHILE_FROM {
            active.extend(cursors.iter().map(|(index, _)| index));
        } else {
            let convoy = convoy.get_or_insert_with(|| Box::new(Convoy::new(cursors, context.memory)));
            context.outcome.overhead += convoy.list_outsiders(cursors, context.memory, active);
            convoy.budget = if keeps_budgets { convoy.budget } else { DISPATCH_BUDGET };
        }
        let budget = (DISPATCH_BUDGET / active.len().max(1)).max(CURSOR_BUDGET_MIN);
        context.outcome.overhead += active.len().saturating_sub(1) * (self.lanes.len() + 1) * LOOK;
        for &index in active.iter() {
            let cursor = &mut cursors[index];
            (cursor.budget, cursor.has_taker) = (if keeps_budgets { cursor.budget } else { budget }, false);
        }
    }

    /// Drops the cursors that are done for this dispatch, and finds the first message that the others have not passed.
    #[inline]
    fn next_to_offer(
        &mut self,
        lane: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<Option<Seq>, StoreError> {
        if let Some(convoy) = &mut self.bindings.convoy {
            let cursors = &mut self.bindings.cursors;
            context
                .consumers
                .active_cursors
                .retain(|&index| !convoy.admit(index, &mut cursors[index], &self.lanes));
        }
        if self.lanes[lane].waiting.is_empty() {
            return Ok(None);
        }
        let (mut from, mut at) = (Seq::MAX, 0);
        while let Some(&index) = context.consumers.active_cursors.get(at) {
            let has_taker =
                self.bindings.cursors[index].has_taker || self.next_taker(index, context).is_some();
            let mut cursor = &mut self.bindings.cursors[index];
            cursor.has_taker = has_taker;
            cursor.skip_searched(lane);
            if let Some(hash) = cursor.correlation.filter(|_| has_taker) {
                self.seek_correlation(index, hash, lane, context)?;
                cursor = &mut self.bindings.cursors[index];
            }
            if has_taker && cursor.budget > 0 {
                (from, at) = (from.min(cursor.positions[lane]), at + 1);
            } else {
                context.outcome.is_unfinished |= has_taker;
                context.consumers.active_cursors.swap_remove(at);
            }
        }
        if let Some(convoy) = self.bindings.convoy.as_ref().filter(|convoy| convoy.has_members()) {
            match convoy.budget {
                0 => context.outcome.is_unfinished = true,
                _ => from = from.min(convoy.positions[lane]),
            }
        }
        let next = if from < Seq::MAX { self.lanes[lane].waiting.first_from(from) } else { None };
        Ok(next.filter(|seq| *seq < self.visible_end()))
    }

    /// Moves a cursor to the next message that may have the correlation id with this hash, within its budget.
    fn seek_correlation(
        &mut self,
        index: usize,
        hash: u32,
        lane: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<(), StoreError> {
        while let cursor = &mut self.bindings.cursors[index]
            && cursor.budget > 0
            && let Some(run) = self.lanes[lane].waiting.runs_from(cursor.positions[lane]).next()
        {
            match self.correlations.search(run, hash, context.memory) {
                Stop::Candidate(seq) => {
                    cursor.positions[lane] = seq;
                    break;
                }
                Stop::End(seq) => {
                    context.outcome.overhead += MATCH;
                    (cursor.positions[lane], cursor.budget) =
                        (seq, cursor.budget.saturating_sub(MESSAGE_COST));
                }
                Stop::Unknown(from) => {
                    let block = from / BLOCK_LEN;
                    let unknown = self.lanes[lane].waiting.iter_from(from);
                    let unknown: Vec<Seq> = unknown.take_while(|seq| seq / BLOCK_LEN == block).collect();
                    let cost = unknown.len() * LEARNING_COST / BLOCK_LEN as usize;
                    (cursor.positions[lane], cursor.budget) = (from, cursor.budget.saturating_sub(cost));
                    context.outcome.overhead += unknown.len() * LOOK;
                    let summaries = self.summarize(&unknown, context.store)?;
                    self.correlations.learn(block, &summaries, context.memory);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn next_taker(
        &mut self,
        cursor: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Option<Rank> {
        let is_ranked = self.policy.use_consumer_priority;
        self.bindings.next_taker(cursor, is_ranked, |key, binding| context.has_room(key, binding))
    }

    #[inline(never)]
    fn offer(
        &mut self,
        lane: usize,
        seq: Seq,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<(), StoreError> {
        if self.bodies.resident.get(seq).is_none() {
            let (count_max, is_read) = self.plan_load(seq, context);
            let paging = context.paging(self.log, count_max);
            let waiting = &self.lanes[lane].waiting;
            if let Err(error) = self.bodies.load(seq, || waiting.iter_from(seq), paging) {
                return self.set_aside(lane, seq, error, &mut context.outcome);
            }
            self.charge_load(is_read, context);
        }
        if self.duplicates.as_ref().is_some_and(|duplicates| !duplicates.has_seen(seq))
            && self.reject_duplicates(lane, seq, context)?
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
        let owner = group.and_then(|name| self.bindings.owner_of(name));
        let redeliveries = message.redelivery_counter.saturating_add_unsigned(self.redeliveries(seq));
        let mut best: Option<Rank> = None;
        let (mut is_wanted, mut is_for_owner) = (false, false);
        if let Some(convoy) = &mut self.bindings.convoy {
            let (cursors, active) = (&mut self.bindings.cursors, &mut context.consumers.active_cursors);
            let count_before = active.len();
            if convoy.meet((lane, seq), (message, redeliveries), cursors, active)
                && active.len() == count_before
            {
                convoy.budget = convoy.budget.saturating_sub(cost);
            }
            context.outcome.work += MATCH;
        }
        let cursor_count = context.consumers.active_cursors.len();
        context.outcome.work += cursor_count.saturating_sub(1) * LOOK;
        for at in 0..cursor_count {
            let index = context.consumers.active_cursors[at];
            let cursor = &mut self.bindings.cursors[index];
            if cursor.positions[lane] > seq {
                continue;
            }
            if self.bindings.convoy.as_ref().is_some_and(|convoy| convoy.rules_out(index, cursor)) {
                let share = cost / cursor_count.min(MESSAGE_COST);
                (cursor.positions[lane], cursor.budget) = (seq + 1, cursor.budget.saturating_sub(share));
                continue;
            }
            let selector = cursor.selector.as_ref().map(|(_, selector)| selector);
            if let Some((text, _)) = &cursor.selector {
                context.outcome.work += MATCH + text.as_bytes().len() / BYTES_PER_UNIT;
            }
            let mut is_selected = selector.is_none_or(|selector| selector.matches(message, redeliveries));
            if let Some(authorization) = cursor.authorization.as_ref().filter(|_| is_selected) {
                context.outcome.work += COPY;
                is_selected = authorization.allows(message);
                // The consumers of other users may share a position.
                is_wanted |= matches!(self.role, Role::Position { .. });
            }
            if let Some(route) = cursor.route.clone().filter(|_| is_selected) {
                context.outcome.work += MATCH + self.bindings.cursors.len() * LOOK;
                is_selected = self.bindings.lets_pass(&route, (message, redeliveries), context.now);
            }
            let cursor = &mut self.bindings.cursors[index];
            cursor.has_taker &= !is_selected;
            is_wanted |= is_selected;
            if !is_selected || owner.is_some_and(|owner| self.bindings.table[owner].cursor != index) {
                (cursor.positions[lane], cursor.budget) = (seq + 1, cursor.budget.saturating_sub(cost));
                if let Some(group) = group.filter(|_| is_selected) {
                    self.bindings.note_passed_over(group, lane, seq);
                }
            } else if owner.is_some() {
                is_for_owner = true;
            } else {
                let is_ranked = self.policy.use_consumer_priority;
                let next = self.bindings.next_taker(index, is_ranked, |key, it| context.has_room(key, it));
                best = best.into_iter().chain(next).min();
            }
        }

        let taker = best.map(|rank| rank.binding).or(owner.filter(|_| is_for_owner));
        if let Some(taker) = taker.filter(|_| self.is_unrecorded(seq, message))
            && context.has_room(taker, &mut self.bindings.table[taker])
        {
            self.record_deliveries(lane, seq, taker, context);
        } else if let Some(rank) = best {
            if context.admits(&self.bindings.table[rank.binding], message) {
                self.deliver(slot, rank.binding, context);
            }
        } else if let (Some(owner), Some(group), true) = (owner, group, is_for_owner) {
            let binding = &mut self.bindings.table[owner];
            if context.has_room(owner, binding) && binding.reserved.first_in(lane).is_none() {
                if context.admits(binding, message) {
                    self.deliver(slot, owner, context);
                }
            } else if !binding.reserved.may_grow(context.memory) {
                // The owner's cursor goes on from this message when the owner has taken some of the others.
                let cursor = binding.cursor;
                context.consumers.active_cursors.retain(|index| *index != cursor);
                // The next dispatch would read the same page first, so this one must not use up the others' read.
                context.outcome.has_paged = false;
            } else {
                let deadline = &mut context.outcome.reserved_deadline;
                *deadline = deadline
                    .iter()
                    .copied()
                    .chain((message.expiration > 0).then_some(message.expiration))
                    .min();
                self.lanes[lane].waiting.remove(seq);
                self.bindings.reserve(group, lane, seq, context.memory);
                self.charge_cursors(lane, seq, cost, context);
            }
        } else if !is_wanted && !matches!(self.role, Role::Queue) {
            // The subscription's only consumer may not have the message, or it came with a topic's history.
            self.discard(slot, &mut context.store.releases());
        }
        Ok(())
    }

    /// Charges the cursors for a message that left without a delivery. No prefetch window bounds such work.
    fn charge_cursors(
        &mut self,
        lane: usize,
        seq: Seq,
        cost: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) {
        context.outcome.work += (1 + context.consumers.active_cursors.len()) * MATCH;
        for &index in &context.consumers.active_cursors {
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
        while let Some(seq) = self.bindings.table.get(key).and_then(|it| it.reserved.first_in(lane))
            && context.has_room(key, &mut self.bindings.table[key])
            && !context.outcome.must_stop()
        {
            let (count_max, is_read) = self.plan_load(seq, context);
            let paging = context.paging(self.log, count_max);
            let reserved = &self.bindings.table[key].reserved;
            if let Err(error) = self.bodies.load(seq, || reserved.in_lane(lane), paging) {
                self.set_aside(lane, seq, error, &mut context.outcome)?;
                self.bindings.table[key].reserved.remove_first(lane);
                continue;
            }
            self.charge_load(is_read, context);
            let message = self.bodies.get(seq).expect("it was just loaded");
            if self.is_unrecorded(seq, message) {
                self.record_deliveries(lane, seq, key, context);
                break;
            }
            if !message.is_expired(context.now) && !context.admits(&self.bindings.table[key], message) {
                continue;
            }
            self.bindings.table[key].reserved.remove_first(lane);
            let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
            message.group_id.iter().for_each(|group| self.bindings.unreserve(group));
            match message.is_expired(context.now) {
                true => self.reject_expired(slot, context),
                false => self.deliver(slot, key, context),
            }
        }
        Ok(())
    }

    #[inline]
    fn is_unrecorded(&self, seq: Seq, message: &Message) -> bool {
        self.delivered.as_ref().is_some_and(|delivered| message.persistent && !delivered.seqs.contains(seq))
    }

    /// Records that a message is about to be delivered, and ends the dispatch. So that one sync does for many, the
    /// record includes the next messages that the consumer is sure to have room for.
    #[cold]
    fn record_deliveries(
        &mut self,
        lane: usize,
        seq: Seq,
        taker: BindingKey,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) {
        let (binding, end) = (&self.bindings.table[taker], self.visible_end());
        let takes_any = self.bindings.cursors[binding.cursor].takes_any() && !self.has_groups();
        let count = if takes_any { context.consumers[binding.consumer].credit() as usize } else { 0 };
        let next = self.lanes[lane].waiting.iter_from(seq).take_while(|next| *next < end);
        if let Some(delivered) = &mut self.delivered {
            delivered.add(next.take(count.min(self.policy.max_page_size)).chain([seq]), &self.lanes);
        }
        (context.outcome.has_recorded, context.outcome.is_interrupted) = (true, true);
    }

    #[cold]
    fn reject_expired(&mut self, slot: Slot, context: &mut Dispatching<'_, impl OutputSink>) {
        let message = Message::clone(self.bodies.get(slot.seq).expect("it is loaded"));
        self.claim(slot);
        context.outcome.reject(slot, Reject::Expired(Box::new(message)));
    }

    /// Checks the new messages in the page that starts at `head` for duplicates. Returns whether it rejected any.
    fn reject_duplicates(
        &mut self,
        lane: usize,
        head: Seq,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<bool, StoreError> {
        let Some(known) = &self.duplicates else { return Ok(false) };
        let page = self.lanes[lane].waiting.iter_from(head).take(self.page_size(context));
        let is_new = |seq: &Seq| !known.has_passed(lane, *seq) || (*seq == head && !known.has_seen(head));
        let seqs: Vec<Seq> = page.take_while(|seq| *seq < self.visible_end()).filter(is_new).collect();
        let (mut rest, mut bytes, rejects) = (&seqs[..], 0, context.outcome.rejects.len());
        while !rest.is_empty() && bytes < PAGE_BYTES_MAX {
            for message in self.read(rest, PAGE_BYTES_MAX, context.store)? {
                let slot = Slot { seq: rest[0], size: message.payload_len() as u32, lane: lane as u8 };
                (rest, bytes) = (&rest[1..], bytes + message.payload_len());
                if self.duplicates.as_mut().is_some_and(|known| !known.note(slot, &message, context.memory)) {
                    self.claim(slot);
                    context.outcome.reject(slot, Reject::Duplicate(message));
                }
            }
        }
        Ok(context.outcome.rejects.len() > rejects)
    }

    fn deliver(&mut self, slot: Slot, binding: BindingKey, context: &mut Dispatching<'_, impl OutputSink>) {
        let redeliveries = self.redeliveries(slot.seq);
        let mut message: &Message = self.bodies.get(slot.seq).expect("it is loaded");
        let flagged;
        if let (Some(group), Role::Queue) = (&message.group_id, &self.role)
            && self.bindings.enter_group(group, message.group_sequence < 0, binding, slot.seq, context.now)
        {
            flagged = Message { group_first_for_consumer: true, ..message.clone() };
            message = &flagged;
        }

        let consumer = &mut context.consumers.table[self.bindings.table[binding].consumer];
        let count = message.redelivery_counter.saturating_add_unsigned(redeliveries);
        let shared_as = (context.has_siblings && redeliveries == 0).then_some((self.log, slot.seq));
        let delivery = Delivery {
            consumer: &consumer.id,
            message,
            redeliveries: count,
            departure: context.now,
            shared_as,
        };
        if context.out.deliver(consumer.peer, delivery) == Flow::Congested {
            context.consumers.congestion.congest(consumer.peer, message);
        }
        consumer.count_delivery(context.now);
        context.outcome.delivered += 1;
        if self.policy.advisory_for_consumed && !self.is_durable() {
            context.outcome.work += REJECT + slot.size as usize / BYTES_PER_UNIT;
            context.outcome.consumed.push(message.clone());
        }

        if self.is_durable() {
            let entry = InFlight::new(context.key, slot, message, redeliveries, consumer.deliveries);
            consumer.in_flight.push(entry);
            self.claim(slot);
        } else {
            self.discard(slot, &mut context.store.releases());
        }
        if !self.policy.strict_order_dispatch {
            self.bindings.rotate(binding);
        }
    }
}

//! Offers waiting messages to the consumers that have room.
//!
//! Each step takes the first message that some scan has not passed yet. It goes to the best-ranked consumer among
//! the scans that want it, and the others move past it. A scan that has passed over its share for this dispatch
//! drops out until the next turn, so a long search holds up nobody.

use super::bindings::{Rank, Seat};
use super::bodies::Paging;
use super::{Backlog, Releases, Role, Slot};
use crate::broker::backlog::consumer::{Consumer, InFlight};
use crate::broker::client::state::Clients;
use crate::broker::memory::Memory;
use crate::broker::table::{BacklogKey, ConsumerKey, OfConsumer, SeatKey, Table};
use crate::broker::{Flow, OutputSink};
use crate::command::{Delivery, Message, Millis};
use crate::selector::Candidate;
use crate::store::{Seq, Store, StoreError};

/// What it costs a scan's patience to pass over a message or to reject it. Ruling it out at a glance may cost 1.
pub const MESSAGE_COST: usize = 16;
/// For one dispatch, shared out among its scans.
const PATIENCE: usize = 2048 * MESSAGE_COST;
const PATIENCE_PER_SCAN_MIN: usize = 4 * MESSAGE_COST;
/// A message counts once more for each this many bytes.
const BYTES_PER_PATIENCE: usize = 2048;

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
    pub scans: &'a mut Vec<usize>,
    /// Claimed, and to be settled by the caller.
    pub rejects: Vec<(Slot, Reject)>,
    /// A subscriber's messages, which are consumed as they leave, if the policy announces that.
    pub announced: Vec<Message>,
    pub delivered: u64,
    /// How many scans one read of the last message ruled out. The next message's cost is shared by as many.
    pub glances_per_read: usize,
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
    fn has_room(&mut self, key: SeatKey, seat: &mut Seat) -> bool {
        let consumer = &mut self.consumers[seat.consumer];
        if consumer.has_credit() && self.clients.is_open_to(seat.consumer, consumer) {
            return true;
        }
        if !std::mem::replace(&mut seat.is_parked, true) {
            consumer.parked.push_back((self.key, key));
        }
        false
    }
}

impl Backlog {
    pub fn dispatch(&mut self, context: &mut Dispatching<'_, impl OutputSink>) -> Result<(), StoreError> {
        if self.is_paused || self.seating.is_empty() {
            return Ok(());
        }
        let patience = (PATIENCE / self.seating.scans.len()).max(PATIENCE_PER_SCAN_MIN);
        context.scans.clear();
        for (index, scan) in &mut self.seating.scans {
            (scan.patience, scan.has_taker) = (patience, false);
            context.scans.push(index);
        }
        for lane in 0..self.lanes.len() {
            for at in 0..self.seating.owed.len() {
                self.deliver_reserved(self.seating.owed[at], lane, context)?;
            }
            if self.repeats.is_some() {
                self.weed_out_repeats(lane, 0, context)?;
            }
            self.stream(lane, context);
            while let Some(seq) = self.next_to_offer(lane, context)? {
                self.offer(lane, seq, context)?;
                self.stream(lane, context);
            }
        }
        self.seating.owed.clear();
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
        while let Some(&index) = context.scans.get(at) {
            let has_taker =
                self.seating.scans[index].has_taker || self.next_in_line(index, context).is_some();
            let mut scan = &mut self.seating.scans[index];
            scan.has_taker = has_taker;
            scan.skip_what_it_knows(lane);
            if has_taker && scan.correlation.is_some() {
                self.seek_correlation(index, lane, context.store)?;
                scan = &mut self.seating.scans[index];
            }
            if has_taker && scan.patience > 0 {
                (from, at) = (from.min(scan.positions[lane]), at + 1);
            } else {
                context.is_unfinished |= has_taker;
                context.scans.swap_remove(at);
            }
        }
        let next = if at > 0 { self.lanes[lane].waiting.first_from(from) } else { None };
        Ok(next.filter(|seq| *seq < self.horizon()))
    }

    #[inline(always)]
    pub(super) fn next_in_line(
        &mut self,
        scan: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Option<Rank> {
        self.seating
            .next_in_line(scan, self.policy.use_consumer_priority, |key, seat| context.has_room(key, seat))
    }

    /// How many messages a page-in may read.
    pub(super) fn page_size(&self, context: &Dispatching<'_, impl OutputSink>) -> usize {
        if !self.policy.lazy_dispatch {
            return self.policy.max_page_size;
        }
        let credit = self.seating.consumers().map(|consumer| context.consumers[consumer].credit());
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
        if self.repeats.as_ref().is_some_and(|repeats| !repeats.has_seen(seq))
            && self.weed_out_repeats(lane, seq, context)?
        {
            return Ok(());
        }
        let message = self.bodies.get(seq).expect("it was just loaded");
        let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
        let cost = MESSAGE_COST * (1 + slot.size as usize / BYTES_PER_PATIENCE);
        if message.is_expired(context.now) {
            self.reject_expired(slot, context);
            self.charge_scans(lane, seq, cost, context);
            return Ok(());
        }

        let group = message.group_id.as_ref().filter(|_| matches!(self.role, Role::Queue));
        let owner = group.and_then(|name| self.seating.groups.owner(name));
        let redeliveries = message.redelivery_counter.saturating_add_unsigned(self.redeliveries(seq));
        let mut best: Option<Rank> = None;
        let (mut is_wanted, mut is_for_owner) = (false, false);
        let (mut candidate, scan_count) = (Candidate::new(message, redeliveries), context.scans.len());
        let (cost_of_glance, mut glances) = (cost / context.glances_per_read, 0);
        for at in 0..scan_count {
            let index = context.scans[at];
            let scan = &mut self.seating.scans[index];
            if scan.positions[lane] > seq {
                continue;
            }
            if scan_count > 1 && scan.selector.as_ref().is_some_and(|(_, it)| it.rules_out(&mut candidate)) {
                (scan.positions[lane], scan.patience) =
                    (seq + 1, scan.patience.saturating_sub(cost_of_glance));
                glances += 1;
                continue;
            }
            let is_selected =
                scan.selector.as_ref().is_none_or(|(_, selector)| selector.matches(message, redeliveries));
            scan.has_taker &= !is_selected;
            is_wanted |= is_selected;
            if !is_selected || owner.is_some_and(|owner| self.seating.seats[owner].scan != index) {
                (scan.positions[lane], scan.patience) = (seq + 1, scan.patience.saturating_sub(cost));
                if is_selected {
                    self.seating.groups.note_passed_over(lane, seq);
                }
            } else if owner.is_some() {
                is_for_owner = true;
            } else {
                let is_ranked = self.policy.use_consumer_priority;
                let next =
                    self.seating.next_in_line(index, is_ranked, |key, seat| context.has_room(key, seat));
                best = best.into_iter().chain(next).min();
            }
        }

        context.glances_per_read = (glances / candidate.reads().max(1)).clamp(1, MESSAGE_COST);
        if let Some(rank) = best {
            self.deliver(slot, rank.seat, context);
        } else if let (Some(owner), Some(group), true) = (owner, group, is_for_owner) {
            let seat = &mut self.seating.seats[owner];
            if context.has_room(owner, seat) && seat.reserved.first_in(lane).is_none() {
                self.deliver(slot, owner, context);
            } else {
                self.lanes[lane].waiting.remove(seq);
                self.seating.reserve(group, lane, seq);
                self.charge_scans(lane, seq, cost, context);
            }
        } else if !is_wanted && !matches!(self.role, Role::Queue) {
            // It came with a topic's history, and no other consumer will ever sit here.
            self.discard(slot, &mut Releases::to(context.store));
        }
        Ok(())
    }

    /// For a message that left without a delivery, which would otherwise be work without a bound.
    fn charge_scans(
        &mut self,
        lane: usize,
        seq: Seq,
        cost: usize,
        context: &Dispatching<'_, impl OutputSink>,
    ) {
        for &index in context.scans.iter() {
            let scan = &mut self.seating.scans[index];
            if scan.positions[lane] <= seq {
                scan.patience = scan.patience.saturating_sub(cost);
            }
        }
    }

    fn deliver_reserved(
        &mut self,
        key: SeatKey,
        lane: usize,
        context: &mut Dispatching<'_, impl OutputSink>,
    ) -> Result<(), StoreError> {
        while let Some(seq) = self.seating.seats[key].reserved.first_in(lane)
            && context.has_room(key, &mut self.seating.seats[key])
        {
            let paging = Paging {
                count_max: self.page_size(context),
                store: context.store,
                memory: context.memory,
                log: self.log,
            };
            let reserved = &self.seating.seats[key].reserved;
            if let Err(error) = self.bodies.load(seq, || reserved.in_lane(lane), paging) {
                self.set_aside(lane, seq, error)?;
                self.seating.seats[key].reserved.remove_first(lane);
                continue;
            }
            self.seating.seats[key].reserved.remove_first(lane);
            let message = self.bodies.get(seq).expect("it was just loaded");
            let slot = Slot { seq, size: message.payload_len() as u32, lane: lane as u8 };
            message.group_id.iter().for_each(|group| self.seating.redeem(group));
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

    fn deliver(&mut self, slot: Slot, seat: SeatKey, context: &mut Dispatching<'_, impl OutputSink>) {
        let key: ConsumerKey = self.seating.seats[seat].consumer;
        let redeliveries = self.redeliveries(slot.seq);
        let mut message: &Message = self.bodies.get(slot.seq).expect("it is loaded");
        let flagged;
        if let (Some(group), Role::Queue) = (&message.group_id, &self.role) {
            if self.seating.groups.len() >= context.groups_max {
                self.seating.thin_out_groups();
            }
            if self.seating.enter_group(group, message.group_sequence < 0, seat) {
                flagged = Message { group_first_for_consumer: true, ..message.clone() };
                message = &flagged;
            }
        }

        let consumer = &mut context.consumers[key];
        let count = message.redelivery_counter.saturating_add_unsigned(redeliveries);
        let delivery =
            Delivery { consumer: &consumer.id, message, redeliveries: count, departure: context.now };
        if context.out.deliver(consumer.link, delivery) == Flow::Congested {
            context.clients.congest(consumer.link);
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
            self.seating.rotate(seat);
        }
    }
}

//! Message groups: each stays with one consumer, and a full owner holds up no other group.

use std::collections::HashMap;

use super::{Backlog, Lane, Seating};
use crate::broker::table::SeatKey;
use crate::command::Text;
use crate::store::Seq;

/// A sequence with its lane, in one word: a busy owner may have millions of them.
#[derive(Clone, Copy)]
pub struct Reservation(u64);

impl Reservation {
    pub fn new(lane: usize, seq: Seq) -> Self {
        Self(seq << 4 | lane as u64)
    }

    pub fn lane(self) -> usize {
        (self.0 & 0xF) as usize
    }

    pub fn seq(self) -> Seq {
        self.0 >> 4
    }
}

struct Group {
    owner: SeatKey,
    /// How many of its messages are reserved for the owner.
    reserved: u32,
    /// It was ended, and only stays with its owner because later messages are reserved already.
    is_ended: bool,
}

#[derive(Default)]
pub struct Groups {
    by_name: HashMap<Text, Group>,
    /// For each lane, the first message that some scan passed over only because of who owns its group.
    passed_over: Option<Box<[Seq; Backlog::LANES_MAX]>>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub fn owner(&self, name: &Text) -> Option<SeatKey> {
        self.by_name.get(name).map(|group| group.owner)
    }

    pub fn note_passed_over(&mut self, lane: usize, seq: Seq) {
        let first =
            &mut self.passed_over.get_or_insert_with(|| Box::new([Seq::MAX; Backlog::LANES_MAX]))[lane];
        *first = seq.min(*first);
    }
}

impl Seating {
    pub(super) fn reserve(&mut self, name: &Text, reservation: Reservation) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved += 1;
            self.seats[group.owner].reserved.push_back(reservation);
        }
    }

    /// One of the group's reserved messages has been dealt with.
    pub(super) fn redeem(&mut self, name: &Text) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved = group.reserved.saturating_sub(1);
        }
    }

    /// Notes that `taker` gets a message of the group. Whether it is the first for that consumer.
    pub(super) fn enter_group(&mut self, name: &Text, ends_it: bool, taker: SeatKey) -> bool {
        let Some(group) = self.groups.by_name.get_mut(name) else {
            if !ends_it {
                self.groups
                    .by_name
                    .insert(name.clone(), Group { owner: taker, reserved: 0, is_ended: false });
                self.seats[taker].groups += 1;
            }
            return true;
        };
        let is_first = std::mem::replace(&mut group.is_ended, ends_it);
        if ends_it && group.reserved == 0 {
            self.seats[group.owner].groups -= 1;
            self.groups.by_name.remove(name);
            self.revisit_passed_over();
        }
        is_first
    }

    /// At the limit, forgets a part of the groups that have nothing reserved. They go to whoever is next.
    #[cold]
    pub(super) fn thin_out_groups(&mut self) {
        let mut surplus = self.groups.len() / 8 + 1;
        self.groups.by_name.retain(|_, group| {
            let is_dropped = surplus > 0 && group.reserved == 0;
            surplus -= usize::from(is_dropped);
            self.seats[group.owner].groups -= u32::from(is_dropped);
            !is_dropped
        });
        self.revisit_passed_over();
    }

    pub(super) fn release_groups_of(&mut self, key: SeatKey, lanes: &mut [Lane]) {
        if self.seats.get(key).is_some_and(|seat| seat.groups > 0) {
            self.groups.by_name.retain(|_, group| group.owner != key);
            self.cancel_reservations_of(key, lanes);
            self.revisit_passed_over();
        }
    }

    pub(super) fn disband_groups(&mut self, lanes: &mut [Lane]) {
        self.cancel_reservations(lanes);
        self.groups.by_name.clear();
        self.seats.values_mut().for_each(|seat| seat.groups = 0);
        self.revisit_passed_over();
    }

    /// Makes all reserved messages wait again. Their groups keep their owners.
    pub fn cancel_reservations(&mut self, lanes: &mut [Lane]) {
        let holders = self.seats.iter().filter(|(_, seat)| !seat.reserved.is_empty());
        let holders: Vec<SeatKey> = holders.map(|(key, _)| key).collect();
        if !holders.is_empty() {
            self.groups.by_name.values_mut().for_each(|group| group.reserved = 0);
        }
        holders.into_iter().for_each(|key| self.cancel_reservations_of(key, lanes));
    }

    fn cancel_reservations_of(&mut self, key: SeatKey, lanes: &mut [Lane]) {
        for reservation in std::mem::take(&mut self.seats[key].reserved) {
            lanes[reservation.lane()].waiting.insert(reservation.seq());
            self.rewind(reservation.lane(), reservation.seq());
        }
    }

    fn revisit_passed_over(&mut self) {
        for (lane, seq) in self.groups.passed_over.take().into_iter().flat_map(|firsts| *firsts).enumerate() {
            self.rewind(lane, seq);
        }
    }
}

//! Message groups: each stays with one consumer, and a full owner holds up no other group.

use std::collections::{HashMap, VecDeque};

use super::{Backlog, Bindings, Lane};
use crate::broker::table::BindingKey;
use crate::command::Text;
use crate::store::Seq;

/// What is set aside for one owner, by lane and in the order in which it came up.
#[derive(Default)]
pub struct Reserved(Vec<VecDeque<Seq>>);

impl Reserved {
    pub fn len(&self) -> usize {
        self.0.iter().map(VecDeque::len).sum()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }

    pub(super) fn in_lane(&self, lane: usize) -> impl Iterator<Item = Seq> {
        self.0.get(lane).into_iter().flatten().copied()
    }

    pub(super) fn first_in(&self, lane: usize) -> Option<Seq> {
        self.in_lane(lane).next()
    }

    pub(super) fn remove_first(&mut self, lane: usize) {
        self.0[lane].pop_front();
    }

    fn push(&mut self, lane: usize, seq: Seq) {
        self.0.resize_with(self.0.len().max(lane + 1), VecDeque::new);
        self.0[lane].push_back(seq);
    }
}

struct Group {
    owner: BindingKey,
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
    pub fn owner(&self, name: &Text) -> Option<BindingKey> {
        self.by_name.get(name).map(|group| group.owner)
    }

    pub fn note_passed_over(&mut self, lane: usize, seq: Seq) {
        let first =
            &mut self.passed_over.get_or_insert_with(|| Box::new([Seq::MAX; Backlog::LANES_MAX]))[lane];
        *first = seq.min(*first);
    }
}

impl Bindings {
    pub(super) fn reserve(&mut self, name: &Text, lane: usize, seq: Seq) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved += 1;
            self.table[group.owner].reserved.push(lane, seq);
        }
    }

    /// One of the group's reserved messages has been dealt with.
    pub(super) fn redeem(&mut self, name: &Text) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved = group.reserved.saturating_sub(1);
        }
    }

    /// Notes that `taker` gets a message of the group. Whether it is the first for that consumer.
    pub(super) fn enter_group(&mut self, name: &Text, ends_it: bool, taker: BindingKey) -> bool {
        let Some(group) = self.groups.by_name.get_mut(name) else {
            if !ends_it {
                self.groups
                    .by_name
                    .insert(name.clone(), Group { owner: taker, reserved: 0, is_ended: false });
                self.table[taker].groups += 1;
            }
            return true;
        };
        let is_first = std::mem::replace(&mut group.is_ended, ends_it);
        if ends_it && group.reserved == 0 {
            self.table[group.owner].groups -= 1;
            self.groups.by_name.remove(name);
            self.revisit_passed_over();
        }
        is_first
    }

    /// At the limit, forgets a part of the groups that have nothing reserved. They go to whoever is next.
    #[cold]
    pub(super) fn evict_groups(&mut self) {
        let mut surplus = self.groups.len() / 8 + 1;
        self.groups.by_name.retain(|_, group| {
            let is_dropped = surplus > 0 && group.reserved == 0;
            surplus -= usize::from(is_dropped);
            self.table[group.owner].groups -= u32::from(is_dropped);
            !is_dropped
        });
        self.revisit_passed_over();
    }

    pub(super) fn release_groups_of(&mut self, key: BindingKey, lanes: &mut [Lane]) {
        if self.table.get(key).is_some_and(|binding| binding.groups > 0) {
            self.groups.by_name.retain(|_, group| group.owner != key);
            self.cancel_reservations_of(key, lanes);
            self.revisit_passed_over();
        }
    }

    pub(super) fn clear_groups(&mut self, lanes: &mut [Lane]) {
        self.cancel_reservations(lanes);
        self.groups.by_name.clear();
        self.table.values_mut().for_each(|binding| binding.groups = 0);
        self.revisit_passed_over();
    }

    /// Makes all reserved messages wait again. Their groups keep their owners. Whether there were any.
    pub fn cancel_reservations(&mut self, lanes: &mut [Lane]) -> bool {
        let holders = self.table.iter().filter(|(_, binding)| !binding.reserved.is_empty());
        let holders: Vec<BindingKey> = holders.map(|(key, _)| key).collect();
        if !holders.is_empty() {
            self.groups.by_name.values_mut().for_each(|group| group.reserved = 0);
        }
        holders.iter().for_each(|key| self.cancel_reservations_of(*key, lanes));
        !holders.is_empty()
    }

    fn cancel_reservations_of(&mut self, key: BindingKey, lanes: &mut [Lane]) {
        for (lane, seqs) in std::mem::take(&mut self.table[key].reserved).0.into_iter().enumerate() {
            for seq in seqs {
                lanes[lane].waiting.insert(seq);
                self.revisit(lane, seq);
            }
        }
    }

    fn revisit_passed_over(&mut self) {
        for (lane, seq) in self.groups.passed_over.take().into_iter().flat_map(|firsts| *firsts).enumerate() {
            self.rewind(lane, seq);
        }
    }
}

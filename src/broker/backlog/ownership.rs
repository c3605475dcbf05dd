//! Gives message groups their owners, and takes them away again.

use super::bindings::Bindings;
use super::groups::Group;
use super::lane::Lane;
use crate::broker::table::BindingKey;
use crate::command::Text;
use crate::store::Seq;

impl Bindings {
    pub(super) fn reserved_count(&self) -> u64 {
        match self.groups.len() {
            0 => 0,
            _ => self.table.iter().map(|(_, binding)| binding.reserved.len() as u64).sum(),
        }
    }

    /// Reserves a message for the owner of its group.
    pub(super) fn reserve(&mut self, name: &Text, lane: usize, seq: Seq) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved += 1;
            self.table[group.owner].reserved.push(lane, seq);
        }
    }

    /// Notes that one of the group's reserved messages has been delivered or has expired.
    pub(super) fn unreserve(&mut self, name: &Text) {
        if let Some(group) = self.groups.by_name.get_mut(name) {
            group.reserved = group.reserved.saturating_sub(1);
        }
    }

    /// Notes that `taker` gets a message of the group. Returns whether it is the group's first for that consumer.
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

    /// Forgets up to an eighth of the groups, among those with nothing reserved. Each gets a new owner when it is used.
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

    /// Makes all reserved messages wait again, and returns whether there were any. The groups keep their owners.
    pub(super) fn cancel_reservations(&mut self, lanes: &mut [Lane]) -> bool {
        let owners = self.table.iter().filter(|(_, binding)| !binding.reserved.is_empty());
        let owners: Vec<BindingKey> = owners.map(|(key, _)| key).collect();
        if !owners.is_empty() {
            self.groups.by_name.values_mut().for_each(|group| group.reserved = 0);
        }
        owners.iter().for_each(|key| self.cancel_reservations_of(*key, lanes));
        !owners.is_empty()
    }

    fn cancel_reservations_of(&mut self, key: BindingKey, lanes: &mut [Lane]) {
        for (lane, seq) in std::mem::take(&mut self.table[key].reserved).into_seqs() {
            lanes[lane].waiting.insert(seq);
            self.revisit(lane, seq);
        }
    }

    fn revisit_passed_over(&mut self) {
        for (lane, seq) in self.groups.passed_over.take().into_iter().flat_map(|firsts| *firsts).enumerate() {
            self.rewind(lane, seq);
        }
    }
}

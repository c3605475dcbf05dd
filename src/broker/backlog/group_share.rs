//! Keeps the message groups of all queues within their share of memory, and each queue within its limit of groups.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ready::ReadyLists;
use super::state::{Backlog, Backlogs};
use crate::broker::memory::Memory;
use crate::broker::table::BacklogKey;
use crate::command::Millis;
use crate::config::Limits;

/// A dispatch is followed by this many steps of eviction, and by more for each delivery. A delivery adds one group at
/// most, so eviction keeps up even if it has to step over as many busy groups as it forgets.
const STEPS_MIN: usize = 64;
const STEPS_PER_DELIVERY: usize = 2;
/// Looking for an orphan is this many times cheaper than a step of eviction.
const SWEEPS_PER_STEP: usize = 4;

pub struct GroupShare {
    share: Memory,
    groups_per_queue: usize,
    /// The queues that have had groups, by the last use of their oldest one. A time may be too early.
    queues: BinaryHeap<Reverse<(Millis, BacklogKey)>>,
}

impl Backlog {
    #[inline]
    pub fn has_groups(&self) -> bool {
        self.bindings.groups.is_some()
    }

    fn oldest_group_use(&self) -> Option<Millis> {
        let table = &self.bindings.groups.as_ref()?.table;
        Some(table[table.oldest()?].last_used)
    }

    fn evict_group(&mut self, key: BacklogKey, now: Millis, ready: &mut ReadyLists) {
        if self.bindings.evict_group(&self.lanes, now) {
            ready.mark_dirty(key, self);
        }
        self.update_group_charges();
    }

    fn update_group_charges(&mut self) {
        self.bindings.groups.take_if(|groups| groups.table.len() == 0);
        self.bindings.groups.iter_mut().for_each(|groups| groups.update_charges());
    }
}

impl GroupShare {
    /// `own_memory` is the part of the memory limit that is not left to a store in memory.
    pub fn new(limits: &Limits, own_memory: u64) -> Self {
        let mut share = Self { share: Memory::new(0), groups_per_queue: 0, queues: BinaryHeap::new() };
        share.set_limits(limits, own_memory);
        share
    }

    pub fn set_limits(&mut self, limits: &Limits, own_memory: u64) {
        self.share.set_limit((limits.memory / 4).min(own_memory / 4 * 3));
        self.groups_per_queue = limits.groups_per_queue;
    }

    /// Charges the groups of a backlog that has just been dispatched, and evicts groups while a limit is exceeded.
    pub fn enforce(
        &mut self,
        key: BacklogKey,
        deliveries: usize,
        now: Millis,
        backlogs: &mut Backlogs,
        ready: &mut ReadyLists,
        memory: &Memory,
    ) {
        let (backlog, steps) = (&mut backlogs[key], STEPS_MIN + STEPS_PER_DELIVERY * deliveries);
        let Some(groups) = &mut backlog.bindings.groups else { return };
        groups.charges.get_or_insert_with(|| [memory.charge(0), self.share.charge(0)]);
        backlog.bindings.sweep_orphans(SWEEPS_PER_STEP * steps);
        backlog.update_group_charges();
        for _ in 0..steps {
            if backlog.bindings.group_count() <= self.groups_per_queue {
                break;
            }
            backlog.evict_group(key, now, ready);
        }
        if let Some(last_used) = backlog.oldest_group_use()
            && !std::mem::replace(&mut backlog.bindings.is_in_group_share, true)
        {
            self.queues.push(Reverse((last_used, key)));
            if self.queues.len() > 2 * backlogs.len() {
                self.queues.retain(|Reverse((_, key))| backlogs.get(*key).is_some());
            }
        }
        self.evict_oldest(steps, now, backlogs, ready);
    }

    fn evict_oldest(&mut self, steps: usize, now: Millis, backlogs: &mut Backlogs, ready: &mut ReadyLists) {
        for _ in 0..steps {
            if self.share.used() <= self.share.limit() {
                break;
            }
            let Some(Reverse((listed, key))) = self.queues.pop() else { break };
            let Some(backlog) = backlogs.get_mut(key) else { continue };
            let is_oldest = backlog.oldest_group_use().is_some_and(|last_used| last_used <= listed);
            let count = backlog.bindings.group_count();
            if is_oldest {
                backlog.evict_group(key, now, ready);
            }
            // A queue of busy groups must not win every tie, or it would take all the steps.
            let was_busy = is_oldest && backlog.bindings.group_count() == count;
            match backlog.oldest_group_use() {
                Some(last_used) if was_busy && last_used >= now => self.queues.push(Reverse((now + 1, key))),
                Some(last_used) => self.queues.push(Reverse((last_used, key))),
                None => backlog.bindings.is_in_group_share = false,
            }
        }
    }
}

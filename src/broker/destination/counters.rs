//! What is counted for operators.

use crate::broker::Broker;
use crate::broker::destination::state::DestinationState;
use crate::broker::table::DestinationKey;
use crate::command::Millis;

/// Since the broker started.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub enqueued: u64,
    pub enqueued_bytes: u64,
    pub dispatched: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub waits: Waits,
}

/// The times from arrival to acknowledgement.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
}

impl Waits {
    #[inline]
    pub fn add(&mut self, wait: Millis) {
        let wait = wait.max(0) as u64;
        self.merge(Self { count: 1, sum: wait, min: wait, max: wait });
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        self.sum = self.sum.saturating_add(other.sum);
        self.count += other.count;
    }
}

impl DestinationState {
    /// Updates its counters and the totals alike.
    #[inline]
    pub fn count(&mut self, totals: &mut Counters, update: impl Fn(&mut Counters)) {
        update(&mut self.counters);
        if !self.is_advisory {
            update(totals);
        }
    }
}

impl Broker {
    #[inline]
    pub(in crate::broker) fn count(&mut self, key: DestinationKey, update: impl Fn(&mut Counters)) {
        self.destinations[key].count(&mut self.totals, update);
    }
}

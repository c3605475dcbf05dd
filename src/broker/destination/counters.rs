//! The counters that operators see.

use crate::command::Millis;

/// The counts since the broker started.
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

/// Sums up the times from a message's arrival to its acknowledgement, in milliseconds.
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

//! How much a destination, or the whole broker, holds and has handled.

use crate::broker::backlog::{Backlog, Role};
use crate::broker::destination::Counters;

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The unacknowledged messages, including those in flight. A topic's message counts once for each subscription.
    pub depth: u64,
    pub in_flight: u64,
    pub producers: u64,
    /// As in ActiveMQ, a topic's consumers include its `offline` subscriptions.
    pub consumers: u64,
    pub offline: u64,
    pub memory_bytes: u64,
    pub counters: Counters,
}

impl Load {
    #[cfg(feature = "admin")]
    pub fn live_consumers(&self) -> u64 {
        self.consumers - self.offline
    }

    pub fn average_size(&self) -> u64 {
        self.counters.enqueued_bytes / self.counters.enqueued.max(1)
    }

    /// Returns the average time from a message's arrival to its acknowledgement, in milliseconds.
    pub fn average_wait(&self) -> f64 {
        self.counters.waits.sum as f64 / self.counters.waits.count.max(1) as f64
    }

    pub(super) fn add(&mut self, backlog: &Backlog) {
        self.memory_bytes += backlog.memory_bytes() as u64;
        if !matches!(backlog.role(), Role::History) {
            let depth = backlog.depth() - backlog.prepared().len();
            self.depth += depth;
            self.in_flight += depth.saturating_sub(backlog.waiting() + backlog.reserved());
        }
    }
}

/// The progress of adding up the whole broker's load. That is done on request, so that sends need not keep totals.
#[derive(Default)]
pub struct Census {
    pub(super) from: usize,
    pub(super) load: Load,
}

pub fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100 / u128::from(whole.max(1))) as u64
}

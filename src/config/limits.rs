//! The bounds of the whole broker.

use super::key::Key;
use super::value::{self, count};

/// The least limit on memory or disk. Anything less, as in `memory = 64`, can only be a forgotten unit.
const SPACE_MIN: u64 = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The limits on memory and disk are in bytes.
    pub memory: u64,
    pub disk: u64,
    pub destinations: usize,
    pub wildcard_matches: usize,
    pub sessions_per_connection: usize,
    pub producers_per_connection: usize,
    pub consumers_per_connection: usize,
    pub transactions_per_connection: usize,
    pub prepared_transactions: usize,
    pub durable_subscriptions: usize,
    pub stored_sessions: usize,
    pub retained_messages: usize,
    pub groups_per_queue: usize,
    pub scheduled_jobs: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 64 << 20,
            disk: 100 << 30,
            destinations: 250_000,
            wildcard_matches: 10_000_000,
            sessions_per_connection: 10_000,
            producers_per_connection: 100_000,
            consumers_per_connection: 100_000,
            transactions_per_connection: 10_000,
            prepared_transactions: 100_000,
            durable_subscriptions: 250_000,
            stored_sessions: 250_000,
            retained_messages: 200_000,
            groups_per_queue: 1_000_000,
            scheduled_jobs: 10_000_000,
        }
    }
}

impl Limits {
    /// Checks the limits that were set as numbers, which bypasses the checks in [`KEYS`].
    pub(super) fn check(&self) -> Result<(), String> {
        match self.memory.min(self.disk) {
            ..SPACE_MIN => {
                Err("the limits on memory and disk count bytes, and must be at least 16 KiB".into())
            }
            _ => Ok(()),
        }
    }
}

#[rustfmt::skip]
pub(super) const KEYS: &[Key<Limits>] = &[
    Key("memory memory_usage memory_limit", |l, v| space(v).map(|v| l.memory = v)),
    Key("disk store_usage store disk_limit", |l, v| space(v).map(|v| l.disk = v)),
    Key("destinations max_destinations", |l, v| count(v).map(|v| l.destinations = v)),
    Key("wildcard_matches", |l, v| count(v).map(|v| l.wildcard_matches = v)),
    Key("sessions_per_connection", |l, v| count(v).map(|v| l.sessions_per_connection = v)),
    Key("producers_per_connection maximum_producers_allowed_per_connection",
        |l, v| count(v).map(|v| l.producers_per_connection = v)),
    Key("consumers_per_connection maximum_consumers_allowed_per_connection",
        |l, v| count(v).map(|v| l.consumers_per_connection = v)),
    Key("transactions_per_connection", |l, v| count(v).map(|v| l.transactions_per_connection = v)),
    Key("prepared_transactions", |l, v| count(v).map(|v| l.prepared_transactions = v)),
    Key("durable_subscriptions", |l, v| count(v).map(|v| l.durable_subscriptions = v)),
    Key("stored_sessions", |l, v| count(v).map(|v| l.stored_sessions = v)),
    Key("retained_messages", |l, v| count(v).map(|v| l.retained_messages = v)),
    Key("groups_per_queue", |l, v| count(v).map(|v| l.groups_per_queue = v)),
    Key("scheduled_jobs", |l, v| count(v).map(|v| l.scheduled_jobs = v)),
];

fn space(text: &str) -> Result<u64, String> {
    match value::size(text)? {
        ..SPACE_MIN => Err("expected at least 16 KiB; a number without a unit counts bytes".into()),
        bytes => Ok(bytes),
    }
}

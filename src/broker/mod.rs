//! All messaging rules. The broker takes commands and the time, and leaves output for its caller to collect; it
//! touches no socket, clock or file.
//!
//! A *place* is a queue or a topic with its log of messages. A *backlog* is one reader's view of that log: a
//! queue has one, and a topic has one for each subscription. A consumer has a *seat* at each backlog that it reads.

mod advisory;
mod backlog;
mod client;
mod commands;
mod commit;
mod consume;
mod destination;
pub mod manage;
mod memory;
mod peer;
mod publish;
mod recover;
mod scheduler;
mod table;
mod tasks;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod transaction;

use std::collections::VecDeque;
use std::time::Duration;

#[cfg(feature = "admin")]
pub use client::access::Login;
pub use peer::{Closing, Flow, OutputSink, PeerId, PeerInfo};

use self::backlog::Backlog;
use self::backlog::consumer::Consumer;
use self::table::{OfBacklog, OfConsumer, Table};
use self::tasks::{Task, Tasks};
use crate::command::{BrokerId, Failure, FailureKind, Millis, Text};
use crate::config::Settings;
use crate::store::{Id, Metadata, Store, StoreError};

/// Each is a slice of about a millisecond at most, and most are far less.
const TASKS_PER_TURN: usize = 16;
/// How soon to look again at what has no event: room in a full store, a sync under way, a failed read.
const RETRY_DELAY: Millis = 20;
/// For destinations, client ids, subscription names and the ids that clients make up.
const NAME_LEN_MAX: usize = 4096;

pub struct Broker {
    settings: Settings,
    id: BrokerId,
    now: Millis,
    store: Box<dyn Store>,
    /// When the store wants its next slice of upkeep.
    maintenance_due: Option<Millis>,
    ids: Ids,
    memory: memory::Memory,
    output: commit::output::PendingOutput,
    tasks: Tasks,
    clients: client::state::Clients,
    logins: client::access::Logins,
    destinations: destination::state::Destinations,
    backlogs: Table<OfBacklog, Backlog>,
    consumers: Table<OfConsumer, Consumer>,
    durables: consume::durable::Durables,
    transactions: transaction::control::Transactions,
    scheduler: scheduler::firing::Scheduler,
    audit: publish::audit::Audit,
    parking: publish::flow::Parking,
    /// What the broker's own messages come from.
    system_producer: advisory::events::SystemProducer,
    /// Over all places, also those that are gone.
    totals: destination::counters::Counters,
    #[cfg(feature = "admin")]
    started_at: Millis,
    commands_handled: u64,
    /// See [`Broker::take_urgency`].
    is_urgent: bool,
    scratch: Scratch,
    manage: manage::State,
}

/// Buffers that the per-message paths reuse.
#[derive(Default)]
struct Scratch {
    targets: Vec<publish::route::Target>,
    takers: Vec<publish::route::Taker>,
    readers: Vec<Id>,
    cursors: Vec<usize>,
}

/// One counter for ids and `brokerSequenceId`s. It never runs backwards, because a stored ceiling stays ahead.
struct Ids {
    next: u64,
    ceiling: u64,
}

impl Ids {
    const BROKER_METADATA: Id = 0;
    const STEP: u64 = 1 << 24;
}

impl Broker {
    pub fn set_time(&mut self, now: Millis) {
        if now < self.now {
            self.tasks.note_clock_set_back(self.now);
        }
        self.now = now;
    }

    /// Does what is due, each a bounded slice.
    pub fn work(&mut self) -> Result<(), StoreError> {
        for (planned, task) in self.tasks.take_due(self.now, TASKS_PER_TURN) {
            match task {
                Task::Dispatch(backlog) => self.resume_dispatch(backlog),
                Task::Browse(consumer) => self.wake(consumer),
                Task::EndPull(consumer) => self.time_out_pull(consumer, planned),
                Task::Expire(backlog) => self.sweep_expired(backlog),
                Task::Trim(place) => self.trim_history(place),
                Task::Collect(place) => self.collect_if_inactive(place),
                Task::Deliver(transaction) => self.deliver_staged(transaction)?,
                Task::Dismiss(peer) => self.dismiss_refused(peer),
                Task::Unpark => self.unpark(),
                Task::Login => self.verify_next_login(),
                Task::FireJobs => self.fire_jobs(),
                Task::ManageJobs => self.manage_jobs(),
            }
        }
        manage::work(self);
        Ok(())
    }

    /// Commits, and gives the store a slice for its upkeep. Last in a turn, so that no client waits for it.
    pub fn maintain(&mut self) -> Result<(), StoreError> {
        self.commit()?;
        self.maintenance_due = self.store.maintain(self.now)?;
        Ok(())
    }

    /// When the next turn is due if no command comes. Not after the present while work is unfinished.
    pub fn next_deadline(&self) -> Option<Millis> {
        let is_dispatching =
            self.output.has_output() || !self.tasks.dirty.is_empty() || !self.tasks.ready.is_empty();
        if is_dispatching || self.output.wants_sync() || self.manage.is_busy() {
            return Some(self.now);
        }
        let sync_due = self.output.is_syncing().then_some(self.now + 1);
        [self.tasks.next_deadline(), self.maintenance_due, sync_due].into_iter().flatten().min()
    }

    pub fn close(mut self) -> Result<(), StoreError> {
        self.commit()?;
        self.store.close()
    }

    #[inline]
    fn next_id(&mut self) -> Id {
        if self.ids.next == self.ids.ceiling {
            self.raise_ceiling();
        }
        self.ids.next += 1;
        self.ids.next - 1
    }

    #[cold]
    fn raise_ceiling(&mut self) {
        self.ids.ceiling += Ids::STEP;
        let metadata = Metadata::Broker { broker_id: self.id.name().clone(), ceiling: self.ids.ceiling };
        self.store.define(Ids::BROKER_METADATA, metadata);
    }

    fn after(&self, delay: Duration) -> Millis {
        self.now.saturating_add(millis(delay))
    }
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Gives back what a burst has left allocated. Thousands of idle queues must not each keep the room for one.
#[inline]
fn shrink_if_sparse<T>(list: &mut VecDeque<T>) {
    if list.capacity() > 16 * (list.len() + 4) {
        list.shrink_to(2 * list.len());
    }
}

/// Unwraps a field that the wire lets be null and the command cannot do without.
fn required<'a, T>(field: &'a Option<T>, name: &str) -> Result<&'a T, Failure> {
    field.as_ref().ok_or_else(|| FailureKind::General.because(format_args!("The command has no {name}")))
}

fn check_name(name: &Text, what: &str, kind: FailureKind) -> Result<(), Failure> {
    match name.len() {
        0 => Err(kind.because(format_args!("The {what} is empty"))),
        1..=NAME_LEN_MAX => Ok(()),
        len => Err(kind.because(format_args!("The {what} has {len} bytes, and the limit is {NAME_LEN_MAX}"))),
    }
}

/// Refuses one more of something if there are `limit` already.
fn check_limit(count: usize, limit: usize, setting: &str) -> Result<(), Failure> {
    if count < limit {
        return Ok(());
    }
    Err(FailureKind::ResourceAllocation
        .because(format_args!("The limit of {limit} is reached (limits.{setting})")))
}

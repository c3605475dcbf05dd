//! All messaging rules. The broker takes commands and the time, and leaves output for its caller to collect. It
//! touches no socket, clock or file.
//!
//! Each folder owns the state of one concept, and keeps the fields of that state private. A rule that spans several
//! concepts is a method of [`Broker`], in the folder of the event that starts it. Files that define state never
//! import [`Broker`]. `docs/architecture.md` follows a message through the folders.

mod advisory;
mod backlog;
mod budget;
mod checks;
mod client;
mod commands;
mod commit;
mod consume;
mod destination;
mod fast_path;
mod host;
mod large_messages;
pub mod manage;
mod memory;
#[cfg(feature = "network")]
mod network;
mod peer;
#[cfg(test)]
pub mod probe;
mod publish;
mod reconfigure;
mod recover;
pub mod scheduler;
mod selectors;
#[cfg(feature = "mqtt")]
mod session;
mod space;
mod table;
mod tasks;
#[cfg(all(test, feature = "cli"))]
mod tests;
pub mod trace;
mod transaction;

pub use client::InFlightId;
#[cfg(feature = "admin")]
pub use client::{DenialLog, Login, Logins};
#[cfg(test)]
pub use fast_path::assert_no_drift;
pub use host::{AwaitedRoom, Handled};
#[cfg(feature = "cli")]
pub use network::distinguish_letter;
#[cfg(feature = "network")]
pub use network::{Dial, links_of};
pub use peer::{Closing, Flow, LARGE_DELIVERY_LEN, OutputSink, PeerId, PeerInfo};

use std::collections::BTreeSet;

use self::tasks::Task;
use crate::command::Millis;
use crate::config::Settings;
use crate::store::StoreError;

/// One task takes about a millisecond at most, and most take far less.
const TASKS_PER_TURN: usize = 16;

pub struct Broker {
    settings: Settings,
    now: Millis,
    #[cfg(feature = "admin")]
    started_at: Millis,
    commands_handled: u64,
    messages_set_aside: u64,
    login_failures: u64,
    /// The keys in which existing destinations differ from the policies of the settings, until a restart.
    outdated_policy_keys: BTreeSet<&'static str>,
    /// Whether a client that waits for each round trip was served. [`Broker::take_urgency`] resets it.
    is_urgent: bool,
    may_block: bool,
    /// When a non-persistent message was last published.
    last_non_persistent: Millis,
    memory: memory::Memory,
    budget: budget::Budget,
    tasks: tasks::Tasks,

    store: commit::StoreHandle,
    ledger: space::Ledger,
    waiters: space::Waiters,
    ids: commit::Ids,
    output: commit::PendingOutput,
    clients: client::Clients,
    host: client::HostCommands,
    logins: client::Logins,
    denials: client::DenialLog,
    destinations: destination::Destinations,
    last_values: destination::LastValues,
    #[cfg(feature = "mqtt")]
    sessions: session::Sessions,
    backlogs: backlog::Backlogs,
    consumers: backlog::Consumers,
    group_share: backlog::GroupShare,
    ready: backlog::ReadyLists,
    audit: publish::Audit,
    parking: publish::Parking,
    routing: publish::RoutingBuffers,
    durables: consume::Durables,
    consumer_steps: consume::ConsumerSteps,
    failures: consume::Failures,
    transactions: transaction::Transactions,
    scheduler: scheduler::Scheduler,
    system_producer: advisory::SystemProducer,
    replays: advisory::Replays,
    statistics: manage::StatisticsRequests,
    #[cfg(feature = "admin")]
    tracer: trace::Tracer,
    #[cfg(feature = "admin")]
    senders: manage::Senders,
    #[cfg(feature = "admin")]
    inboxes: manage::Inboxes,
    #[cfg(feature = "network")]
    network: network::Network,
}

impl Broker {
    /// Begins a turn of the loop.
    pub fn set_time(&mut self, now: Millis) {
        self.budget.renew();
        self.destinations.take_work();
        if now < self.now {
            self.tasks.note_clock_set_back(self.now);
            self.last_non_persistent = self.last_non_persistent.min(now);
        }
        self.now = now;
    }

    /// Runs the background tasks that are due, one bounded slice of each.
    pub fn work(&mut self) -> Result<(), StoreError> {
        #[cfg(feature = "admin")]
        self.tracer.end_abandoned();
        self.continue_consumer_steps();
        self.continue_replays();
        self.resume_yielded();
        for (planned, task) in self.tasks.take_due(self.now, TASKS_PER_TURN) {
            match task {
                Task::Dispatch(backlog) => self.resume_dispatch(backlog),
                Task::StartDispatch(backlog) => self.start_dispatch(backlog),
                Task::Replay(backlog) => self.begin_replay(backlog),
                #[cfg(feature = "network")]
                Task::Dial(link) => self.redial(link),
                #[cfg(feature = "network")]
                Task::Greet(peer) => self.time_out_greeting(peer),
                #[cfg(feature = "network")]
                Task::Demand(peer, demand) => self.tend_demand(peer, demand),
                Task::CheckPace(consumer) => self.check_pace(consumer),
                Task::Unsubscribe(backlog) => self.remove_abandoned(backlog),
                Task::Browse(consumer) => self.wake(consumer),
                Task::RetryMemory => self.retry_without_memory(),
                Task::EndPull(consumer) => self.time_out_pull(consumer, planned),
                Task::Expire(backlog) => self.sweep_expired(backlog),
                Task::Trim(topic) => self.trim_history(topic),
                Task::Collect(destination) => self.collect_if_inactive(destination),
                Task::Deliver(transaction) => self.deliver_staged(transaction)?,
                Task::Dismiss(peer) => self.dismiss_refused(peer),
                Task::Retry => self.retry_waiters(),
                Task::PollStore => self.poll_store(),
                Task::TimeOutParked(peer, queue) => self.time_out_parked(peer, queue),
                #[cfg(feature = "mqtt")]
                Task::Sessions => self.tend_sessions(),
                Task::Login => self.verify_next_login(),
                Task::FireJobs => self.fire_jobs(),
                Task::ManageJobs => self.manage_jobs(),
            }
        }
        self.answer_next_statistics_request();
        self.remove_unused_advisory_topics();
        Ok(())
    }

    /// Returns when the next turn is due if no command arrives. While work is unfinished, that is now.
    pub fn next_deadline(&self) -> Option<Millis> {
        let has_output = self.output.has_output() || self.output.wants_sync() || self.host.has_answers();
        let has_work = self.ready.has_work()
            || self.budget.has_yielded()
            || !self.consumer_steps.is_empty()
            || !self.replays.is_empty();
        #[cfg(feature = "network")]
        let has_work = has_work || self.network.has_dials();
        if has_output || has_work || !self.statistics.is_empty() {
            return Some(self.now);
        }
        self.tasks.next_deadline().into_iter().chain(self.store.maintenance_due()).min()
    }
}

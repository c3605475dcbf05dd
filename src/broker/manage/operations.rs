//! The state of an operator's passes over a queue's messages or over the jobs. Each takes several turns.

use std::ops::Bound;

use super::pass::Pass;
use crate::broker::scheduler::JobKey;
use crate::command::{Destination, Message, Text};
use crate::store::Seq;

pub struct Found {
    pub sequence: Seq,
    pub message: Message,
    pub is_in_flight: bool,
}

/// Where messages can be browsed.
#[derive(Clone)]
pub enum Place {
    Queue(Destination),
    /// A durable subscription, by its client id and its name.
    Subscription(Text, Text),
}

pub struct Browse(pub(super) Pass);

/// What a [`Sweep`] does with each message.
pub enum Fate {
    Delete,
    Move(Destination),
    /// Sends a dead letter back to the destination where it failed.
    Retry,
}

/// Takes messages out of a queue. Each leaves the queue and reaches its new destination in one commit.
pub struct Sweep {
    pub(super) pass: Pass,
    pub(super) fate: Fate,
    /// The most messages that the sweep may take.
    pub(super) limit: u64,
    pub count: u64,
    /// Counts the chosen messages that were in flight, or had nowhere to go.
    pub skipped: u64,
}

/// The removal of a job by its id. A job keeps its id when it repeats.
pub struct Unscheduling {
    pub(super) id: Text,
    pub(super) start: Bound<JobKey>,
    /// Jobs can share an id, as the redeliveries of one message do.
    pub(super) destination: Option<Destination>,
    pub(super) takes_one: bool,
    pub(super) has_found: bool,
}

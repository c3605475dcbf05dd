//! When a backlog is next swept for expired messages, and how far the current sweep has come.

use crate::broker::table::BacklogKey;
use crate::broker::tasks::{Task, Tasks};
use crate::command::Millis;
use crate::store::Seq;

#[derive(Default)]
pub struct Expiry {
    pub(super) planned: Option<Millis>,
    /// Whether any message of the backlog has had a time to live.
    pub(super) is_needed: bool,
    pub(super) has_begun: bool,
    /// The lane and the sequence at which the current sweep continues.
    pub(super) position: (usize, Seq),
    /// The earliest deadline among the messages that the current sweep has left in place.
    earliest: Option<Millis>,
}

impl Expiry {
    pub fn is_sweeping(&self) -> bool {
        self.has_begun
    }

    /// Plans a sweep for a message that expires at `deadline`. A `period` of 0 turns sweeps off.
    pub fn watch(
        &mut self,
        key: BacklogKey,
        deadline: Millis,
        now: Millis,
        period: Millis,
        tasks: &mut Tasks,
    ) {
        self.is_needed = true;
        if self.is_sweeping() {
            self.earliest = self.earliest.into_iter().chain([deadline]).min();
        } else if period > 0 {
            let at = deadline.saturating_add(1).max(now.saturating_add(period));
            tasks.plan_once(&mut self.planned, at, Task::Expire(key));
        }
    }

    /// Returns the deadline that the next sweep is for.
    pub fn end_sweep(&mut self) -> Option<Millis> {
        (self.has_begun, self.position) = (false, (0, 0));
        self.earliest.take()
    }
}

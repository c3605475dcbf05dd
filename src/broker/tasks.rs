//! Background tasks, ordered by the time at which they are due.

use std::collections::BTreeSet;
use std::time::Duration;

use super::peer::PeerId;
use super::table::{BacklogKey, ConsumerKey, DestinationKey, TransactionKey};
use crate::command::Millis;

/// A task does one bounded slice of work, and plans itself again if there is more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Continues a dispatch that ran out of budget.
    Dispatch(BacklogKey),
    /// Ends a queue's wait for more consumers.
    StartDispatch(BacklogKey),
    /// Offers a queue's messages to bridges again, because a nearer consumer has left.
    Replay(BacklogKey),
    /// Dials a link again.
    #[cfg(feature = "network")]
    Dial(usize),
    /// Closes a dialled peer that has not accepted the bridge.
    #[cfg(feature = "network")]
    Greet(PeerId),
    /// Opens or closes one demand of a bridge.
    #[cfg(feature = "network")]
    Demand(PeerId, i64),
    /// Aborts a consumer if it has been slow for too long.
    CheckPace(ConsumerKey),
    /// Removes a durable subscription that has had no consumer for too long.
    Unsubscribe(BacklogKey),
    /// Sends a browser its next messages.
    Browse(ConsumerKey),
    /// Wakes the consumers that have found no memory for more messages in flight.
    RetryMemory,
    /// Ends a pull that has timed out.
    EndPull(ConsumerKey),
    /// Sweeps a backlog for expired messages.
    Expire(BacklogKey),
    /// Trims a topic's history to its retention policy.
    Trim(DestinationKey),
    /// Removes a destination if it is empty and unused.
    Collect(DestinationKey),
    /// Routes the staged sends of a committed transaction.
    Deliver(TransactionKey),
    /// Closes a peer whose login was refused.
    Dismiss(PeerId),
    /// Tries the waiters that may have room now.
    Retry,
    /// Wakes what waits for room in the store, in case the device has more.
    PollStore,
    /// Fails the first of a client's queue of parked commands, unless it finds room.
    TimeOutParked(PeerId, u64),
    /// Ends the sessions, and publishes the wills, that are due.
    #[cfg(feature = "mqtt")]
    Sessions,
    /// Checks the next hashed password.
    Login,
    /// Fires the scheduled jobs that are due.
    FireJobs,
    /// Serves a request to the scheduler's management topic.
    ManageJobs,
}

#[derive(Default)]
pub struct Tasks {
    planned: BTreeSet<(Millis, Task)>,
    /// These tasks were due when the clock was set back, and must not wait for it to catch up.
    overdue: Vec<(Millis, Task)>,
}

impl Tasks {
    pub fn plan(&mut self, at: Millis, task: Task) {
        self.planned.insert((at, task));
    }

    pub fn cancel(&mut self, at: Millis, task: Task) {
        self.planned.remove(&(at, task));
    }

    /// Plans a task that must not be planned twice. Its owner keeps the time in `planned`, and the earlier time wins.
    pub fn plan_once(&mut self, planned: &mut Option<Millis>, at: Millis, task: Task) {
        if planned.is_none_or(|planned| at < planned) {
            self.withdraw(planned, task);
            self.plan(*planned.insert(at), task);
        }
    }

    /// Cancels a task that was planned with [`Self::plan_once`].
    pub fn withdraw(&mut self, planned: &mut Option<Millis>, task: Task) {
        if let Some(at) = planned.take() {
            self.cancel(at, task);
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        if self.overdue.is_empty() { self.planned.first().map(|(at, _)| *at) } else { Some(0) }
    }

    pub fn note_clock_set_back(&mut self, from: Millis) {
        self.overdue = self.take_due(from, usize::MAX);
    }

    /// Removes the due tasks all at once, so that a task that plans itself again waits for the next turn.
    pub fn take_due(&mut self, now: Millis, count_max: usize) -> Vec<(Millis, Task)> {
        let next = || if self.planned.first()?.0 <= now { self.planned.pop_first() } else { None };
        self.overdue.drain(..).chain(std::iter::from_fn(next).take(count_max)).collect()
    }
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

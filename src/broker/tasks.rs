//! What the broker has yet to do: in this dispatch, in the next turn, or at some time.

use std::collections::{BTreeSet, VecDeque};

use crate::broker::PeerId;
use crate::broker::backlog::Backlog;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey, TransactionKey};
use crate::command::Millis;

/// Background work, done one slice at a time, in turn with the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Go on with a dispatch that ran out of budget.
    Dispatch(BacklogKey),
    Browse(ConsumerKey),
    EndPull(ConsumerKey),
    Expire(BacklogKey),
    Trim(DestinationKey),
    Collect(DestinationKey),
    Deliver(TransactionKey),
    Dismiss(PeerId),
    Unpark,
    Login,
    FireJobs,
    ManageJobs,
}

#[derive(Default)]
pub struct Tasks {
    /// To be dispatched now, in the order in which they were touched.
    pub dirty: VecDeque<BacklogKey>,
    /// Consumers with room that have more seats to try, one after the other.
    pub ready: VecDeque<ConsumerKey>,
    /// Consumers whose pull is answered as soon as nothing more can be found.
    pub pulling: Vec<ConsumerKey>,
    planned: BTreeSet<(Millis, Task)>,
    /// What was due when the clock was set back, and must not wait for it to catch up.
    overdue: Vec<(Millis, Task)>,
}

impl Tasks {
    #[inline]
    pub fn mark_dirty(&mut self, key: BacklogKey, backlog: &mut Backlog) {
        if !std::mem::replace(&mut backlog.is_dirty, true) {
            self.dirty.push_back(key);
        }
    }

    pub fn plan(&mut self, at: Millis, task: Task) {
        self.planned.insert((at, task));
    }

    pub fn cancel(&mut self, at: Millis, task: Task) {
        self.planned.remove(&(at, task));
    }

    /// For a chore that is planned at most once. `planned` is its owner's note of when; an earlier time stands.
    pub fn plan_once(&mut self, planned: &mut Option<Millis>, at: Millis, task: Task) {
        if planned.is_none_or(|planned| at < planned) {
            self.withdraw(planned, task);
            self.plan(*planned.insert(at), task);
        }
    }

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

    /// Takes out what is due, so that a chore that plans itself again waits for the next turn.
    pub fn take_due(&mut self, now: Millis, count_max: usize) -> Vec<(Millis, Task)> {
        let next = || if self.planned.first()?.0 <= now { self.planned.pop_first() } else { None };
        self.overdue.drain(..).chain(std::iter::from_fn(next).take(count_max)).collect()
    }
}

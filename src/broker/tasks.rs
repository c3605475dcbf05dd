//! What the broker has yet to do: in this dispatch, in the next turn, or at some time.

use std::collections::{BTreeSet, VecDeque};

use crate::broker::PeerId;
use crate::broker::backlog::Backlog;
use crate::broker::table::{BacklogKey, ConsumerKey, PlaceKey, TransactionKey};
use crate::command::Millis;

/// Background work, done one slice at a time, in turn with the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    /// Go on with a dispatch that ran out of budget.
    Dispatch(BacklogKey),
    Browse(ConsumerKey),
    EndPull(ConsumerKey),
    Expire(BacklogKey),
    Trim(PlaceKey),
    Collect(PlaceKey),
    Deliver(TransactionKey),
    Dismiss(PeerId),
    Unpark,
    Login,
    FireJobs,
    ManageJobs,
}

#[derive(Default)]
pub struct Agenda {
    /// To be dispatched now, in the order in which they were touched.
    pub touched: VecDeque<BacklogKey>,
    /// Consumers with room that have more seats to try, one after the other.
    pub hungry: VecDeque<ConsumerKey>,
    /// Consumers whose pull is answered as soon as nothing more can be found.
    pub pulling: Vec<ConsumerKey>,
    chores: BTreeSet<(Millis, Chore)>,
    /// What was due when the clock was set back, and must not wait for it to catch up.
    overdue: Vec<(Millis, Chore)>,
}

impl Agenda {
    #[inline]
    pub fn touch(&mut self, key: BacklogKey, backlog: &mut Backlog) {
        if !std::mem::replace(&mut backlog.is_touched, true) {
            self.touched.push_back(key);
        }
    }

    pub fn plan(&mut self, at: Millis, chore: Chore) {
        self.chores.insert((at, chore));
    }

    pub fn cancel(&mut self, at: Millis, chore: Chore) {
        self.chores.remove(&(at, chore));
    }

    /// For a chore that is planned at most once. `planned` is its owner's note of when; an earlier time stands.
    pub fn plan_once(&mut self, planned: &mut Option<Millis>, at: Millis, chore: Chore) {
        if planned.is_none_or(|planned| at < planned) {
            self.withdraw(planned, chore);
            self.plan(*planned.insert(at), chore);
        }
    }

    pub fn withdraw(&mut self, planned: &mut Option<Millis>, chore: Chore) {
        if let Some(at) = planned.take() {
            self.cancel(at, chore);
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        if self.overdue.is_empty() { self.chores.first().map(|(at, _)| *at) } else { Some(0) }
    }

    pub fn note_clock_set_back(&mut self, from: Millis) {
        self.overdue = self.take_due(from, usize::MAX);
    }

    /// Takes out what is due, so that a chore that plans itself again waits for the next turn.
    pub fn take_due(&mut self, now: Millis, count_max: usize) -> Vec<(Millis, Chore)> {
        let next = || if self.chores.first()?.0 <= now { self.chores.pop_first() } else { None };
        self.overdue.drain(..).chain(std::iter::from_fn(next).take(count_max)).collect()
    }
}

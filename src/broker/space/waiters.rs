//! Everything that waits for room, listed by what it waits for. A waiter costs nothing until that changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, TransactionKey};
use crate::command::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Waiter {
    /// One queue of a client's parked commands.
    Parked(PeerId, u64),
    /// The due jobs of one destination.
    Jobs(usize),
    /// The staged sends of a committed transaction.
    Commit(TransactionKey),
    /// The failed messages of a backlog.
    DeadLetters(BacklogKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// Changes when the store frees space, or a reservation ends.
    Store,
    /// Changes when messages leave the backlog.
    Backlog(BacklogKey),
    /// Changes when the transaction acknowledges a message, or ends.
    Transaction(TransactionKey),
    /// Changes when the client's long command is answered.
    Client(PeerId),
}

/// A waiter's position in line. A lower ticket has waited longer.
type Ticket = u64;

#[derive(Default)]
pub struct Waiters {
    lines: BTreeMap<(Resource, Ticket), Waiter>,
    entries: HashMap<Waiter, (Ticket, [Option<Resource>; 2])>,
    tickets: Ticket,
    /// The waiters to try next, each with the resource that has woken it, if one has.
    woken: BTreeMap<Ticket, (Waiter, Option<Resource>)>,
    /// The resources whose lines have yet to be woken.
    changed: BTreeSet<Resource>,
    /// The store's used and reserved bytes, and whether it was reclaiming, at the end of the last turn.
    pub(super) store_state: (u64, bool),
    pub(super) planned: Option<Millis>,
    pub(super) poll_at: Option<Millis>,
}

impl Waiters {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[cfg(feature = "admin")]
    pub fn all(&self) -> impl Iterator<Item = Waiter> {
        self.entries.keys().copied()
    }

    /// Returns the waiters for a resource, the longest waiting first.
    pub fn line(&self, resource: Resource) -> impl Iterator<Item = (Ticket, Waiter)> {
        let line = self.lines.range((resource, 0)..=(resource, Ticket::MAX));
        line.map(|((_, ticket), waiter)| (*ticket, *waiter))
    }

    /// Puts a waiter in line. One that is being retried keeps its ticket, unless it has made progress.
    pub(super) fn add(
        &mut self,
        waiter: Waiter,
        resources: [Option<Resource>; 2],
        has_progressed: bool,
    ) -> Ticket {
        self.tickets += 1;
        let ticket = self.remove(waiter).filter(|_| !has_progressed).unwrap_or(self.tickets);
        self.lines.extend(resources.into_iter().flatten().map(|resource| ((resource, ticket), waiter)));
        self.entries.insert(waiter, (ticket, resources));
        ticket
    }

    pub fn remove(&mut self, waiter: Waiter) -> Option<Ticket> {
        let (ticket, resources) = self.entries.remove(&waiter)?;
        resources.into_iter().flatten().for_each(|resource| _ = self.lines.remove(&(resource, ticket)));
        self.woken.remove(&ticket);
        Some(ticket)
    }

    /// Notes that a resource has changed, and returns whether anything waits for it.
    pub(super) fn note_change(&mut self, resource: Resource) -> bool {
        let is_awaited = self.line(resource).next().is_some();
        self.changed.extend(is_awaited.then_some(resource));
        is_awaited
    }

    pub(super) fn wake(&mut self, waiter: Waiter) {
        if let Some(&(ticket, _)) = self.entries.get(&waiter) {
            self.woken.entry(ticket).or_insert((waiter, None));
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(self.entries.iter().map(|(waiter, (ticket, _))| (*ticket, (*waiter, None))));
    }

    /// Wakes the waiters for the resources that have changed. Of those that wait for a backlog's quota, only the first
    /// is woken, because room comes one message at a time. [`Self::wake_next_for`] passes on what it leaves.
    pub(super) fn wake_for_changes(&mut self) {
        for resource in std::mem::take(&mut self.changed) {
            let mut has_first = false;
            for (&(_, ticket), &waiter) in self.lines.range((resource, 0)..=(resource, Ticket::MAX)) {
                let is_for_quota =
                    matches!(resource, Resource::Backlog(_)) && self.waits_for(waiter, resource);
                if is_for_quota && std::mem::replace(&mut has_first, true) {
                    break;
                }
                self.woken.insert(ticket, (waiter, is_for_quota.then_some(resource)));
            }
        }
    }

    /// Wakes the next in line for a backlog's quota, unless `waiter` has found it full again.
    pub(super) fn wake_next_for(&mut self, resource: Resource, waiter: Waiter) {
        if !self.waits_for(waiter, resource) {
            self.note_change(resource);
            self.wake_for_changes();
        }
    }

    pub fn is_woken(&self, waiter: Waiter) -> bool {
        self.entries.get(&waiter).is_some_and(|(ticket, _)| self.woken.contains_key(ticket))
    }

    /// Returns the resource that a waiter lacks.
    pub fn cause_of(&self, waiter: Waiter) -> Option<Resource> {
        self.entries.get(&waiter).and_then(|(_, [cause, _])| *cause)
    }

    fn waits_for(&self, waiter: Waiter, resource: Resource) -> bool {
        self.cause_of(waiter) == Some(resource)
    }

    /// Returns the last ticket that has been given out.
    pub(super) fn last_ticket(&self) -> Ticket {
        self.tickets
    }

    /// Takes the woken waiter that has waited longest, among those with a ticket up to `last`.
    pub(super) fn pop_woken(&mut self, last: Ticket) -> Option<(Waiter, Option<Resource>)> {
        self.woken.first_entry().filter(|first| *first.key() <= last).map(|first| first.remove())
    }

    pub(super) fn has_woken(&self) -> bool {
        !self.woken.is_empty() || !self.changed.is_empty()
    }
}

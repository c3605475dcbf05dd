//! Finds the producers that wait for room.

use crate::broker::Broker;
use crate::broker::peer::PeerId;
use crate::broker::space::{Resource, Waiter};
use crate::broker::table::DestinationKey;
use crate::command::{Destination, Millis};

/// A search for one destination's producers looks at no more waiters than this.
const LOOKS_MAX: usize = 1000;

pub struct Blocked {
    pub peer: PeerId,
    pub since: Millis,
    /// Whether it is the store that is full, and not the destination.
    pub is_store_full: bool,
}

impl Broker {
    pub(super) fn count_blocked_producers(&self) -> u64 {
        let lacks_room = |waiter: &Waiter| {
            matches!(waiter, Waiter::Parked(..))
                && !matches!(self.waiters.cause_of(*waiter), Some(Resource::Client(_)))
        };
        self.waiters.all().filter(lacks_room).count() as u64
    }

    pub fn has_blocked_producers(&self, name: &Destination) -> bool {
        !self.waiters.is_empty()
            && self.destinations.find(name).is_some_and(|key| !self.blocked_at(key).is_empty())
    }

    /// Returns the producers that wait for a destination, the longest waiting first.
    pub(super) fn blocked_at(&self, key: DestinationKey) -> Vec<Blocked> {
        let destination = &self.destinations[key];
        if self.waiters.is_empty() || !destination.has_quota() {
            return Vec::new();
        }
        let quotas = destination.backlogs().iter().take(LOOKS_MAX).map(|key| Resource::Backlog(*key));
        let lines = quotas.chain([Resource::Store]);
        let waiters =
            lines.flat_map(|cause| self.waiters.line(cause).map(move |(_, waiter)| (cause, waiter)));
        let blocked = waiters.take(LOOKS_MAX).filter_map(|(cause, waiter)| {
            let Waiter::Parked(peer, queue) = waiter else { return None };
            let (pending, since) = self.clients.get(peer)?.parked()?.first(queue)?;
            let is_store_full = cause == Resource::Store;
            let is_meant = !is_store_full
                || pending.message()?.destination.as_ref()?.members().contains(destination.name());
            (is_meant && self.waiters.cause_of(waiter) == Some(cause)).then_some(Blocked {
                peer,
                since: *since,
                is_store_full,
            })
        });
        let mut blocked: Vec<_> = blocked.collect();
        blocked.sort_by_key(|it| it.since);
        blocked
    }
}

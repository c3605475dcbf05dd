//! Measures the load of a destination, or of the whole broker.

use super::load::{Census, Load};
use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::table::DestinationKey;
use crate::command::Destination;

/// A census counts this many slots of each table in one turn.
const CENSUS_SLICE: usize = 2048;

impl Broker {
    /// Returns the load of a destination that exists, and whether it is paused.
    pub fn measure(&self, name: &Destination) -> Option<(Load, bool)> {
        let key = self.existing_destination(name).ok()?;
        let is_paused = self.backlog_of(name).is_ok_and(|backlog| self.backlogs[backlog].is_paused());
        Some((self.load_of(key), is_paused))
    }

    pub(super) fn load_of(&self, key: DestinationKey) -> Load {
        let destination = &self.destinations[key];
        let mut load = Load {
            producers: self.clients.producer_count(destination.name()) as u64,
            consumers: self.consumer_count(key) as u64,
            counters: *destination.counters(),
            ..Load::default()
        };
        destination.backlogs().iter().for_each(|backlog| load.add(&self.backlogs[*backlog]));
        if destination.name().is_topic() && !self.durables.subscriptions().is_empty() {
            let backlogs = self
                .destinations
                .with_patterns(key)
                .flat_map(|it| it.backlogs())
                .map(|it| &self.backlogs[*it]);
            load.offline = backlogs
                .filter(|it| matches!(it.role(), Role::Durable(_)) && !it.has_consumers())
                .count() as u64;
        }
        load
    }

    /// Counts one slice of the broker, and returns the load after the last slice.
    pub(super) fn advance_census(&self, Census { from, load }: &mut Census) -> Option<Load> {
        let (start, end, mut is_done) = (*from, *from + CENSUS_SLICE, true);
        let mut is_in_slice = |index: usize| {
            is_done &= index < end;
            index < end
        };
        for (_, backlog) in self.backlogs.iter_from(start).take_while(|(key, _)| is_in_slice(key.index())) {
            load.add(backlog);
        }
        // Every Java connection has a consumer of advisories, and operators do not want those counted.
        let consumers = self.consumers.iter_from(start).take_while(|(key, _)| is_in_slice(key.index()));
        load.consumers += consumers.filter(|(_, it)| !it.destination().is_advisory()).count() as u64;
        let clients = self.clients.iter_from(start).take_while(|it| is_in_slice(it.peer().index as usize));
        load.producers += clients.map(|client| client.shown_producers().count() as u64).sum::<u64>();
        *from = end;
        let (memory_bytes, counters) = (self.memory.used() as u64, *self.destinations.totals());
        is_done.then_some(Load { memory_bytes, counters, ..*load })
    }
}

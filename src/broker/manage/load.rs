//! How much a place, or the whole broker, holds and has handled.

use crate::broker::Broker;
use crate::broker::backlog::{Backlog, Role};
use crate::broker::destination::counters::Counters;
use crate::broker::table::DestinationKey;

/// Slots of each table that a census counts in one turn.
const CENSUS_SLICE: usize = 2048;

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Unacknowledged, so those in flight too. A topic's message counts once for each subscription that needs it.
    pub depth: u64,
    pub in_flight: u64,
    pub producers: u64,
    pub consumers: u64,
    pub memory_bytes: u64,
    pub counters: Counters,
}

impl Load {
    pub fn average_size(&self) -> u64 {
        self.counters.enqueued_bytes / self.counters.enqueued.max(1)
    }

    /// In milliseconds, from arrival to acknowledgement.
    pub fn average_wait(&self) -> f64 {
        self.counters.waits.sum as f64 / self.counters.waits.count.max(1) as f64
    }

    fn add(&mut self, backlog: &Backlog) {
        self.memory_bytes += backlog.bodies.bytes() as u64;
        if !matches!(backlog.role, Role::History) {
            self.depth += backlog.depth();
            self.in_flight += (backlog.depth() - backlog.waiting()).saturating_sub(reserved(backlog));
        }
    }
}

/// How many messages wait for the owner of their group.
pub fn reserved(backlog: &Backlog) -> u64 {
    match backlog.bindings.groups.len() {
        0 => 0,
        _ => backlog.bindings.table.iter().map(|(_, binding)| binding.reserved.len() as u64).sum(),
    }
}

pub fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100 / u128::from(whole.max(1))) as u64
}

impl Broker {
    pub(super) fn load_of(&self, key: DestinationKey) -> Load {
        let place = &self.destinations[key];
        let mut load = Load {
            producers: self.clients.producer_count(&place.destination) as u64,
            consumers: self.consumer_count(key) as u64,
            counters: place.counters,
            ..Load::default()
        };
        place.backlogs.iter().for_each(|backlog| load.add(&self.backlogs[*backlog]));
        load
    }
}

/// Adds up the broker's load, so that the path of a message need not keep totals.
#[derive(Default)]
pub struct LoadTotal {
    from: usize,
    load: Load,
}

impl LoadTotal {
    pub fn step(&mut self, broker: &Broker) -> Option<Load> {
        let (from, end) = (self.from, self.from + CENSUS_SLICE);
        let mut is_done = broker.clients.peers.len() <= end;
        let mut is_in_slice = |index: usize| {
            is_done &= index < end;
            index < end
        };
        for (_, backlog) in broker.backlogs.iter_from(from).take_while(|(key, _)| is_in_slice(key.index())) {
            self.load.add(backlog);
        }
        // Every Java connection has a consumer of advisories, which nobody means by "consumers".
        let consumers = broker.consumers.iter_from(from).take_while(|(key, _)| is_in_slice(key.index()));
        self.load.consumers +=
            consumers.filter(|(_, consumer)| !consumer.destination.is_advisory()).count() as u64;
        let clients = broker.clients.peers.iter().skip(from).take(CENSUS_SLICE).flatten();
        self.load.producers += clients.map(|client| client.producers.len() as u64).sum::<u64>();
        self.from = end;
        is_done.then_some(Load {
            memory_bytes: broker.memory.used() as u64,
            counters: broker.totals,
            ..self.load
        })
    }
}

//! Builds a broker from what its store has.

use std::collections::HashMap;

use crate::broker::advisory::events::SystemProducer;
use crate::broker::backlog::consumer::InFlight;
use crate::broker::backlog::{Filter, Role, for_each_summary};
use crate::broker::consume::durable::Durable;
use crate::broker::memory::Memory;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::transaction::control::{Enlisted, Phase, Transaction};
use crate::broker::transaction::staging::Sends;
use crate::broker::{Broker, Ids, consume::subscribe};
use crate::command::{BrokerId, ConnectionId, Message, Millis, Text, TransactionId};
use crate::config::{Settings, Storage};
use crate::store::{Id, Metadata, Recovered, RecoveredReader, SeqSet, Store, StoreError, TransactionState};

/// Without a disk, the store is what holds a backlog, and the broker keeps to this part of the limit.
const MEMORY_SHARE_WITHOUT_DISK: u64 = 8;

impl Broker {
    /// `fresh_id` is unique to this run. It becomes the broker's id for good, unless the store has one.
    pub fn open(
        settings: &Settings,
        store: Box<dyn Store>,
        now: Millis,
        fresh_id: Text,
    ) -> Result<Self, StoreError> {
        let recovered = store.recovered();
        let (id, ceiling) = match recovered.metadata.first() {
            Some((_, Metadata::Broker { broker_id, ceiling })) => (broker_id.clone(), *ceiling),
            _ => (fresh_id.clone(), Ids::BROKER_METADATA + 1),
        };
        let share = if matches!(settings.storage, Storage::Memory) { MEMORY_SHARE_WITHOUT_DISK } else { 1 };
        let mut broker = Self {
            settings: settings.clone(),
            id: BrokerId::new(id),
            now,
            store,
            maintenance_due: Some(now),
            ids: Ids { next: ceiling, ceiling },
            memory: Memory::new(settings.limits.memory / share),
            system_producer: SystemProducer::new(&ConnectionId::new(format!("{fresh_id}.{ceiling}"))),
            #[cfg(feature = "admin")]
            started_at: now,
            output: Default::default(),
            tasks: Default::default(),
            clients: Default::default(),
            logins: Default::default(),
            destinations: Default::default(),
            backlogs: Default::default(),
            consumers: Default::default(),
            durables: Default::default(),
            transactions: Default::default(),
            scheduler: Default::default(),
            audit: Default::default(),
            parking: Default::default(),
            totals: Default::default(),
            commands_handled: 0,
            is_urgent: false,
            scratch: Default::default(),
            manage: Default::default(),
        };
        broker.recover(recovered)?;
        Ok(broker)
    }

    fn recover(&mut self, Recovered { metadata, readers }: Recovered) -> Result<(), StoreError> {
        let mut readers: HashMap<Id, RecoveredReader> =
            readers.into_iter().map(|it| (it.owner, it)).collect();
        let (mut destinations, mut backlogs, mut transactions) = (HashMap::new(), HashMap::new(), Vec::new());
        for (id, metadata) in metadata {
            let reader = readers.remove(&id);
            let place = reader.as_ref().and_then(|reader| destinations.get(&reader.log).copied());
            let (place, role, is_paused) = match metadata {
                Metadata::Destination { destination, paused } => {
                    let key = self.insert_destination(&destination, id, None);
                    self.destinations[key].is_stored = true;
                    destinations.insert(id, key);
                    (Some(key), if destination.is_queue() { Role::Queue } else { Role::History }, paused)
                }
                Metadata::Subscription { client_id, name, destination, selector, no_local } => (
                    place,
                    Role::Durable(Box::new(Durable { client_id, name, destination, selector, no_local })),
                    false,
                ),
                Metadata::Position { queue, missed, .. } => (place, Role::Position { queue, missed }, false),
                metadata => {
                    let needs = reader.map(|reader| reader.needs).unwrap_or_default();
                    match metadata {
                        Metadata::Schedule => self.recover_schedule(id, &needs)?,
                        Metadata::Producer { id: producer, seen } => self.audit.restore(id, producer, seen),
                        Metadata::Transaction { id: name, state } => {
                            transactions.push((name, state, Sends::recovered(id, needs)))
                        }
                        _ => {}
                    }
                    continue;
                }
            };
            if let (Some(place), Some(reader)) = (place, reader) {
                backlogs.insert(reader.id, self.recover_backlog(place, &reader, role, is_paused)?);
            }
        }

        let recovered: Vec<DestinationKey> = self.destinations.table.iter().map(|(key, _)| key).collect();
        recovered.into_iter().for_each(|key| self.complete_destination(key));
        for destination in self.settings.destinations.clone() {
            self.ensure_destination(&destination);
        }
        transactions
            .into_iter()
            .try_for_each(|(id, state, sends)| self.recover_transaction(id, state, sends, &backlogs))
    }

    fn recover_backlog(
        &mut self,
        place: DestinationKey,
        reader: &RecoveredReader,
        role: Role,
        is_paused: bool,
    ) -> Result<BacklogKey, StoreError> {
        let key = self.insert_backlog(place, reader.id, role);
        let backlog = &mut self.backlogs[key];
        backlog.is_paused = is_paused;
        backlog.adopt(&reader.needs, &mut *self.store)?;
        if let Role::Durable(durable) = &backlog.role {
            // One that no longer compiles takes everything: too much is better than too little.
            let selector = subscribe::compile(durable.selector.as_ref(), false).ok().flatten();
            backlog.filter = Filter { selector: selector.map(|(_, selector)| selector), no_local: None };
        }
        if backlog.depth() > 0 && !matches!(backlog.role, Role::History) {
            backlog.watch_expiry(key, self.now, self.now, &mut self.tasks);
        }
        self.durables.insert(key, backlog);
        Ok(key)
    }

    fn complete_destination(&mut self, key: DestinationKey) {
        let place = &mut self.destinations[key];
        place.backlogs.sort_by_key(|backlog| self.backlogs[*backlog].reader);
        if place.backlogs.is_empty() && place.is_pattern {
            return self.remove_destination(key);
        }
        // A repair may have saved a queue and lost its reader.
        if place.backlogs.is_empty() && place.destination.is_queue() {
            let (owner, reader) = (place.log, self.next_id());
            self.open_backlog(key, reader, Role::Queue, Some(owner), None);
        }
        self.apply_policy(key);
    }

    fn recover_transaction(
        &mut self,
        id: TransactionId,
        state: TransactionState,
        sends: Sends,
        backlogs: &HashMap<Id, BacklogKey>,
    ) -> Result<(), StoreError> {
        let mut transaction = Transaction::new(id, Phase::Prepared);
        match state {
            TransactionState::Open => self.discard_sends(sends),
            TransactionState::Prepared { acks } => {
                for (reader, seqs) in acks {
                    if let Some(&backlog) = backlogs.get(&reader) {
                        transaction.acks.push(self.reclaim(backlog, &seqs)?);
                    }
                }
                transaction.sends = sends;
                self.transactions.insert(transaction);
                self.transactions.prepared += 1;
            }
            TransactionState::Committed => {
                log::info!("finishing the commit of {}", transaction.id);
                (transaction.phase, transaction.sends) = (Phase::Delivering(None), sends);
                let key = self.transactions.insert(transaction);
                while !self.deliver_slice(key)? {
                    self.maintain()?;
                }
            }
        }
        Ok(())
    }

    /// Keeps what a prepared branch has acknowledged away from consumers.
    fn reclaim(&mut self, key: BacklogKey, acknowledged: &SeqSet) -> Result<Enlisted, StoreError> {
        let backlog = &mut self.backlogs[key];
        let mut surviving = SeqSet::default();
        for seq in acknowledged
            .iter_from(0)
            .filter(|seq| backlog.lanes.iter().any(|lane| lane.waiting.contains(*seq)))
        {
            surviving.insert(seq);
        }
        let (mut entries, unknown) = (Vec::new(), Message { broker_in_time: self.now, ..Message::default() });
        for_each_summary(&mut *self.store, backlog.log, &surviving, |summary| {
            let slot = backlog.slot_of(summary);
            backlog.claim(slot);
            entries.push(InFlight::new(key, slot, &unknown, 0, 0));
        })?;
        Ok(Enlisted { consumer: None, count: 0, entries })
    }
}

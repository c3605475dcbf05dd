//! Builds a broker from the state in its store.

use std::collections::{BTreeMap, HashMap};

use super::Broker;
use super::advisory::SystemProducer;
use super::backlog::{Durable, Filter, GroupShare, Role, Survey};
use super::commit::{Ids, StoreHandle};
use super::consume::compile_selector;
use super::destination::Destinations;
use super::memory::{Memory, own_memory};
use super::table::{BacklogKey, DestinationKey};
use crate::command::{ConnectionId, Millis, Text};
use crate::config::Settings;
use crate::store::{Id, Metadata, Recovered, RecoveredReader, SeqSet, Store, StoreError};

impl Broker {
    /// `fresh_id` is unique to this run. It becomes the broker's permanent id, unless the store has one.
    pub fn open(
        settings: &Settings,
        store: Box<dyn Store>,
        now: Millis,
        fresh_id: Text,
    ) -> Result<Self, StoreError> {
        let recovered = store.recovered();
        let ids = Ids::recover(&recovered, &fresh_id);
        let mut broker = Self {
            settings: settings.clone(),
            now,
            #[cfg(feature = "admin")]
            started_at: now,
            commands_handled: 0,
            messages_set_aside: 0,
            login_failures: 0,
            outdated_policy_keys: Default::default(),
            is_urgent: false,
            may_block: true,
            last_non_persistent: 0,
            memory: Memory::new(own_memory(settings)),
            store: StoreHandle::new(store, now),
            system_producer: SystemProducer::new(&ConnectionId::new(format!("{fresh_id}.{}", ids.peek()))),
            ids,
            budget: Default::default(),
            tasks: Default::default(),
            ledger: Default::default(),
            waiters: Default::default(),
            output: Default::default(),
            clients: Default::default(),
            host: Default::default(),
            logins: Default::default(),
            denials: Default::default(),
            destinations: Destinations::new(settings),
            last_values: Default::default(),
            #[cfg(feature = "mqtt")]
            sessions: Default::default(),
            backlogs: Default::default(),
            consumers: Default::default(),
            group_share: GroupShare::new(&settings.limits, own_memory(settings)),
            ready: Default::default(),
            audit: Default::default(),
            parking: Default::default(),
            routing: Default::default(),
            durables: Default::default(),
            consumer_steps: Default::default(),
            replays: Default::default(),
            failures: Default::default(),
            transactions: Default::default(),
            scheduler: Default::default(),
            statistics: Default::default(),
            #[cfg(feature = "admin")]
            tracer: Default::default(),
            #[cfg(feature = "admin")]
            senders: Default::default(),
            #[cfg(feature = "admin")]
            inboxes: Default::default(),
            #[cfg(feature = "network")]
            network: Default::default(),
        };
        #[cfg(feature = "network")]
        broker.open_links();
        broker.recover(recovered)?;
        Ok(broker)
    }

    fn recover(&mut self, recovered: Recovered) -> Result<(), StoreError> {
        let mut readers: HashMap<Id, RecoveredReader> =
            recovered.readers.into_iter().map(|reader| (reader.owner, reader)).collect();
        let (mut logs, mut backlogs, mut transactions) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut needs = BTreeMap::<Id, Vec<(BacklogKey, SeqSet)>>::new();
        let mut last_values = None;
        for (id, metadata) in recovered.metadata {
            let reader = readers.remove(&id);
            let topic = reader.as_ref().and_then(|reader| logs.get(&reader.log).copied());
            let (destination, role, is_paused) = match metadata {
                Metadata::Destination { destination, paused } => {
                    let key = self.recover_destination(&destination, id);
                    logs.insert(id, key);
                    (Some(key), if destination.is_queue() { Role::Queue } else { Role::History }, paused)
                }
                Metadata::Subscription { client_id, name, destination, selector, no_local } => {
                    let durable = Durable { client_id, name, destination, selector, no_local };
                    (topic, Role::Durable(Box::new(durable)), false)
                }
                Metadata::Position { queue, missed, .. } => (topic, Role::Position { queue, missed }, false),
                other => {
                    let needs = reader.map(|reader| reader.needs).unwrap_or_default();
                    match other {
                        Metadata::Schedule => self.recover_jobs(id, &needs)?,
                        Metadata::Retained => last_values = Some((id, needs)),
                        #[cfg(feature = "mqtt")]
                        Metadata::Session { .. } | Metadata::SessionEntry { .. } => {
                            self.sessions.restore(id, other, &mut self.store)
                        }
                        Metadata::Producer { id: producer, seen } => self.audit.restore(id, producer, seen),
                        Metadata::Delivered { reader, seqs } => {
                            let backlog = backlogs.get(&reader).map(|key| &mut self.backlogs[*key]);
                            if !backlog.is_some_and(|backlog| backlog.restore_delivered(id, seqs)) {
                                self.store.forget(id);
                            }
                        }
                        Metadata::Transaction { id: name, state } => {
                            transactions.push((name, state, id, needs))
                        }
                        _ => {}
                    }
                    continue;
                }
            };
            if let (Some(destination), Some(reader)) = (destination, reader) {
                let key = self.recover_backlog(destination, reader.id, role, is_paused);
                backlogs.insert(reader.id, key);
                if !reader.needs.is_empty() {
                    needs.entry(reader.log).or_default().push((key, reader.needs));
                }
            }
        }
        needs.into_iter().try_for_each(|(log, needs)| self.fill_backlogs(log, &needs))?;

        let recovered: Vec<DestinationKey> = self.destinations.iter_from(0).map(|(key, _)| key).collect();
        recovered.into_iter().for_each(|key| self.complete_destination(key));
        for destination in self.settings.destinations.clone() {
            self.make_lasting(&destination);
        }
        last_values.into_iter().for_each(|(id, seqs)| self.recover_last_values(id, &seqs));
        #[cfg(feature = "mqtt")]
        self.resume_sessions();
        transactions.into_iter().try_for_each(|(id, state, log, sends)| {
            self.recover_transaction(id, state, log, sends, &backlogs)
        })
    }

    fn recover_backlog(
        &mut self,
        destination: DestinationKey,
        reader: Id,
        role: Role,
        is_paused: bool,
    ) -> BacklogKey {
        let key = self.insert_backlog(destination, reader, role);
        let backlog = &mut self.backlogs[key];
        backlog.set_paused(is_paused);
        if let Role::Durable(durable) = backlog.role() {
            // A selector that no longer compiles matches everything, because too much is better than a loss.
            let selector = compile_selector(durable.selector.as_ref(), false).ok().flatten();
            self.set_filter(
                key,
                Filter { selector: selector.map(|(_, selector)| selector), ..Filter::default() },
            );
        }
        self.durables.insert(key, &self.backlogs[key]);
        self.note_offline(key);
        key
    }

    /// Gives the backlogs of one log their messages. If there are several, one walk over the index serves them all.
    fn fill_backlogs(&mut self, log: Id, needs: &[(BacklogKey, SeqSet)]) -> Result<(), StoreError> {
        let readers = needs.iter().map(|(key, seqs)| (&self.backlogs[*key], seqs));
        // An index that cannot be read stops the start only if a policy needs it.
        let survey = (needs.len() > 1).then(|| Survey::of(log, readers, &mut self.store).ok()).flatten();
        for (key, seqs) in needs {
            let backlog = &mut self.backlogs[*key];
            match &survey {
                Some(survey) => survey.fill(backlog, seqs),
                None => backlog.adopt(seqs, &mut self.store)?,
            }
            let deadline = survey.as_ref().map_or(Some(self.now), |survey| survey.deadline_of(seqs));
            if let Some(deadline) = deadline.filter(|_| !matches!(backlog.role(), Role::History)) {
                backlog.watch_expiry(*key, deadline, self.now, &mut self.tasks);
            }
        }
        Ok(())
    }
}

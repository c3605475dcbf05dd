//! Makes the metadata and the readers consistent again, and moves orphaned messages to salvage queues.

use std::collections::{BTreeMap, BTreeSet};

use super::history::History;
use super::{Report, copy_message, describe};
use crate::command::{Destination, Message, Text};
use crate::store::encoding::encode_metadata;
use crate::store::{Id, Journal, Metadata, Recovered, Seq, SeqSet, Store, StoreError, Summary};

const SALVAGE_PREFIX: &str = "salvaged.";
/// Lost records may have used ids that no intact record shows, but never this many.
const ID_MARGIN: u64 = 1 << 40;

#[derive(Default)]
pub struct Reconciler {
    /// This field and all the others stay unset for a store that has lost only messages.
    broker_id: Option<Text>,
    next_id: Id,
    forgotten: BTreeSet<Id>,
    /// The sequences that were needed by readers whose owners are lost, by log.
    orphans: BTreeMap<Id, SeqSet>,
    /// The id, name and depth of each salvage queue, by the log whose messages it takes.
    salvage_queues: BTreeMap<Id, (Id, Destination, u64)>,
    names: Vec<Destination>,
}

impl Reconciler {
    pub fn new(history: &mut History, report: &mut Report) -> Self {
        if !history.is_doubtful {
            return Self::default();
        }
        report
            .notes
            .push("records other than messages may be lost, so consumed messages may come again".into());
        let Recovered { metadata, readers } = history.catalog.recovered();
        let metadata: BTreeMap<Id, Metadata> = metadata.into_iter().collect();
        let (broker_id, ceiling) = match metadata.get(&0) {
            Some(Metadata::Broker { broker_id, ceiling }) => (broker_id.clone(), *ceiling),
            _ => ("ID:repaired".into(), 0),
        };
        let highest =
            readers.iter().map(|reader| reader.id).chain(metadata.keys().copied()).fold(ceiling, u64::max);
        let (next_id, forgotten) =
            (highest.saturating_add(ID_MARGIN), std::mem::take(&mut history.forgotten));
        let mut reconciler = Self { broker_id: Some(broker_id), next_id, forgotten, ..Self::default() };
        let mut logs: Vec<(Id, Destination)> = Vec::new();
        for (&id, entry) in &metadata {
            if let Metadata::Destination { destination, .. } = entry {
                logs.push((id, destination.clone()));
            }
        }

        for reader in &readers {
            match metadata.get(&reader.owner).map(topic_of) {
                None => {
                    reconciler.orphans.entry(reader.log).or_default().extend(reader.needs.runs_from(0));
                    history.catalog.close(reader.id);
                }
                Some(Some(topic)) if logs.iter().all(|(log, _)| *log != reader.log) => {
                    let mut encoded = Vec::new();
                    encode_metadata(
                        &Metadata::Destination { destination: topic.clone(), paused: false },
                        &mut encoded,
                    );
                    history.catalog.define(reader.log, &encoded);
                    logs.push((reader.log, topic.clone()));
                }
                Some(_) => {}
            }
        }
        let owners: BTreeSet<Id> = readers.iter().map(|reader| reader.owner).collect();
        for (&id, entry) in metadata.iter().filter(|(id, _)| !owners.contains(id)) {
            let log = match (entry, topic_of(entry)) {
                (Metadata::Destination { destination, .. }, _) if destination.is_queue() => Some(id),
                (Metadata::Schedule | Metadata::Retained | Metadata::Transaction { .. }, _) => Some(id),
                (_, Some(topic)) => logs.iter().find(|(_, name)| name == topic).map(|(log, _)| *log),
                (_, None) => continue,
            };
            if let Some(log) = log {
                history.catalog.open(id, log, Some(id), &[]);
                history.suspects.insert(id);
            } else {
                report.notes.push(format!("{} is lost", describe(entry)));
                history.catalog.forget(id);
            }
        }
        reconciler.names = logs.into_iter().map(|(_, name)| name).collect();
        reconciler
    }

    /// Returns true if a lost reader may have needed the message. `is_unread` means that the log has no
    /// reader left.
    pub fn claims_orphan(&mut self, log: Id, seq: Seq, is_unread: bool) -> bool {
        match self.orphans.get_mut(&log) {
            Some(needs) => needs.remove(seq),
            None => is_unread && self.broker_id.is_some() && !self.forgotten.contains(&log),
        }
    }

    /// Copies a message to a salvage queue. It must not go to the queue that it names, because it may have
    /// been uncommitted, or scheduled for later.
    pub fn move_to_salvage_queue(
        &mut self,
        mut copy: Option<&mut Journal>,
        log: Id,
        summary: Summary,
        mut message: Message,
    ) -> Result<(), StoreError> {
        let (id, queue, depth) = self.salvage_queues.entry(log).or_insert_with(|| {
            let origin = message
                .destination
                .as_ref()
                .map(|origin| origin.name().to_str().replace([',', '*', '>'], "_"));
            let name = format!("{SALVAGE_PREFIX}{}", origin.unwrap_or_default());
            let (id, mut queue) = (self.next_id, Destination::queue(name.as_str()));
            if self.names.contains(&queue) {
                queue = Destination::queue(format!("{name}.{id}"));
            }
            self.names.push(queue.clone());
            self.next_id = id.saturating_add(1);
            if let Some(copy) = &mut copy {
                copy.define(id, Metadata::Destination { destination: queue.clone(), paused: false });
                copy.open_reader(id, id, Some(id), &[]);
            }
            (id, queue, 0)
        });
        *depth += 1;
        message.original_destination = message.destination.replace(queue.clone());
        // Reset the deadline to the expiry time, since a scheduled message's deadline was its due time.
        let summary = Summary { deadline: message.expiration.max(0), ..summary };
        copy.map_or(Ok(()), |copy| copy_message(copy, *id, summary, &message, &[*id]))
    }

    pub fn finish(self, copy: Option<&mut Journal>, highest_seq: Option<Seq>, report: &mut Report) {
        for (_, queue, depth) in self.salvage_queues.values() {
            report
                .notes
                .push(format!("{depth} message(s) whose place is lost are saved by a repair in {queue}"));
        }
        let lost = self.orphans.into_iter().filter(|(_, needs)| !needs.is_empty());
        report.lost.extend(lost.map(|(log, needs)| (format!("an unknown reader of log {log}"), needs)));
        if let Some((copy, broker_id)) = copy.zip(self.broker_id) {
            let ceiling = self.next_id.max(highest_seq.unwrap_or(0).saturating_add(ID_MARGIN));
            copy.define(0, Metadata::Broker { broker_id, ceiling });
        }
    }
}

fn topic_of(metadata: &Metadata) -> Option<&Destination> {
    match metadata {
        Metadata::Subscription { destination: topic, .. } | Metadata::Position { topic, .. } => Some(topic),
        _ => None,
    }
}

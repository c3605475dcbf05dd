//! Reads a directory past any damage, either to report on it or to copy what is intact into a new store.

mod history;
mod reconcile;
#[cfg(feature = "cli")]
mod swap;

use std::collections::BTreeMap;

use self::history::{History, scan};
use self::reconcile::Reconciler;
#[cfg(feature = "cli")]
pub use self::swap::{Repair, check, repair};
use super::files::Files;
use super::index::IndexBuilder;
use super::run::RunCursor;
use super::{JOURNAL, Journal};
use crate::command::{Message, RecentAtoms};
use crate::store::disk::{FileName, SegmentId};
use crate::store::{Durability, Id, Metadata, Recovered, SeqSet, Store, StoreError, Summary};

#[derive(Debug, Default)]
pub struct Report {
    /// The damage that was found, each with its file and offset.
    pub damage: Vec<StoreError>,
    /// Findings that are worth reporting, but lose no confirmed data.
    pub notes: Vec<String>,
    /// The messages that were still needed and cannot be read: a description of each reader, and its lost
    /// sequences.
    pub lost: Vec<(String, SeqSet)>,
    /// True if records that referred to messages are gone too, so that `lost` may be incomplete.
    pub may_miss_losses: bool,
    /// The number of intact messages that are still needed.
    pub messages: u64,
    pub segments: usize,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.lost.is_empty()
    }
}

/// Examines a store. If `copy`, an empty store, is given, everything that can be saved is written to it.
pub(super) fn examine(files: &mut Files, mut copy: Option<&mut Journal>) -> Result<Report, StoreError> {
    let mut report = Report::default();
    let mut history = History::read(files, &mut report)?;
    report.may_miss_losses = history.is_doubtful;
    let mut reconciler = Reconciler::new(&mut history, &mut report);
    let Recovered { metadata, readers } = history.catalog.recovered();
    if let Some(copy) = &mut copy {
        metadata.iter().for_each(|(id, entry)| copy.define(*id, entry.clone()));
        readers.iter().for_each(|reader| copy.open_reader(reader.id, reader.log, Some(reader.owner), &[]));
    }

    // Each message that is found is removed from its readers' needs, so the needs that remain are lost
    // messages.
    let mut last_seqs = BTreeMap::new();
    for (id, len) in std::mem::take(&mut history.segments) {
        let was_read = history.replayed.contains(&id);
        read_segment(files, id, len, was_read, &mut report, |log, summary, message| {
            // Without a checkpoint, a message may be found both before and after its compaction.
            if last_seqs.get(&log).is_some_and(|&last| last >= summary.seq) {
                return Ok(false);
            }
            last_seqs.insert(log, summary.seq);
            let mut recipients: Vec<Id> = history.catalog.readers_of(log).map(|(reader, _)| reader).collect();
            let is_unread = recipients.is_empty();
            recipients.retain(|&reader| {
                let was_needed =
                    history.catalog.persistent_needs(reader).is_some_and(|needs| needs.remove(summary.seq));
                was_needed || history.suspects.contains(&reader)
            });
            if let Some(copy) = copy.as_mut().filter(|_| !recipients.is_empty()) {
                copy_message(copy, log, summary, &message, &recipients)?;
            }
            let is_orphan = reconciler.claims_orphan(log, summary.seq, is_unread);
            if is_orphan {
                reconciler.move_to_salvage_queue(copy.as_deref_mut(), log, summary, message)?;
            }
            Ok(is_orphan || !recipients.is_empty())
        })?;
    }

    let metadata: BTreeMap<_, _> = metadata.into_iter().collect();
    for reader in history.catalog.recovered().readers.into_iter().filter(|reader| !reader.needs.is_empty()) {
        report.lost.push((metadata.get(&reader.owner).map(describe).unwrap_or_default(), reader.needs));
    }
    reconciler.finish(copy, last_seqs.into_values().max(), &mut report);
    Ok(report)
}

fn copy_message(
    copy: &mut Journal,
    log: Id,
    summary: Summary,
    message: &Message,
    readers: &[Id],
) -> Result<(), StoreError> {
    copy.append(log, summary, message, Durability::Persistent, readers);
    // A commit ends the runs of small messages, so there is one only for each batch.
    if copy.volumes[JOURNAL].active.buffered() < copy.sizes.buffer() / 2 && message.is_small() {
        return Ok(());
    }
    copy.maintain(0).map(drop)
}

/// Passes each intact message to `take`, which returns whether it was needed. If `was_read` is set, the
/// segment's gaps have been reported already and are not reported again.
fn read_segment(
    files: &mut Files,
    id: SegmentId,
    len: Option<u64>,
    was_read: bool,
    report: &mut Report,
    mut take: impl FnMut(Id, Summary, Message) -> Result<bool, StoreError>,
) -> Result<(), StoreError> {
    let (file, mut index, mut atoms) =
        (FileName::Segment(id), IndexBuilder::new(files, id), RecentAtoms::default());
    let (mut undecodable, mut end, mut cursor) = (Vec::new(), 0, RunCursor::default());
    let gaps = scan(files, file, len, |record| {
        end = record.end();
        let mut found = Vec::new();
        let outcome = cursor.for_each(&record, |at, entry| {
            index.add(at.log, [entry]);
            found
                .push(at.message(record.payload, &mut atoms).map(|message| (at.log, entry.summary, message)));
        });
        for decoded in found.into_iter().chain(outcome.err().map(Err)) {
            match decoded {
                Ok((log, summary, message)) => report.messages += u64::from(take(log, summary, *message)?),
                Err(why) => undecodable.push((record.offset, why)),
            }
        }
        Ok(())
    })?;
    report.segments += 1;
    report.damage.extend(undecodable.into_iter().map(|(offset, why)| files.damaged(file, offset, why)));
    if !was_read && gaps.is_empty() {
        let expected = index.finish(end).bytes;
        let actual = files.read_span(FileName::Index(id), 0..expected.len() as u64 + 1);
        if actual.ok() != Some(expected) {
            report.notes.push(format!("{} is missing or damaged, and will be rebuilt", FileName::Index(id)));
        }
    } else if !was_read {
        report.damage.extend(gaps.into_iter().map(|gap| gap.error));
    }
    Ok(())
}

fn describe(metadata: &Metadata) -> String {
    match metadata {
        Metadata::Destination { destination, .. } => destination.to_string(),
        Metadata::Subscription { client_id, name, destination, .. } => {
            format!("the subscription {name} of {client_id} to {destination}")
        }
        Metadata::Position { queue, topic, .. } => format!("the position of {queue} in {topic}"),
        Metadata::Schedule => "the scheduler".into(),
        Metadata::Transaction { id, .. } => format!("the transaction {id}"),
        Metadata::Retained => "the retained messages".into(),
        Metadata::Session { client_id, .. } => format!("the session of {client_id}"),
        Metadata::Broker { .. }
        | Metadata::Producer { .. }
        | Metadata::Delivered { .. }
        | Metadata::SessionEntry { .. } => "the broker".into(),
    }
}

mod backups;
mod costs;
mod crashes;
mod damage;
mod directory;
mod runs;
mod space;

use std::collections::BTreeMap;

use super::*;
use crate::command::Destination;
use crate::store::disk::{FileName, SimulatedDisk};
use crate::store::samples;

const LOG: Id = 1;
const READER: Id = 2;
const SEGMENT: u64 = 128 * 1024;

type Contents = BTreeMap<(Id, Seq), Message>;

fn fresh(segment_len: u64) -> (SimulatedDisk, Journal) {
    let disk = SimulatedDisk::new(0, u64::MAX);
    let journal = Journal::simulate(&disk, u64::MAX, segment_len).unwrap();
    (disk, with_queue(journal))
}

fn with_queue(mut journal: Journal) -> Journal {
    journal.define(LOG, Metadata::Destination { destination: Destination::queue("queue.1"), paused: false });
    journal.open_reader(READER, LOG, Some(LOG), &[]);
    journal.commit(true).unwrap();
    journal
}

/// Appends the messages as one synced batch.
fn send(journal: &mut Journal, seqs: Range<Seq>, body_len: usize) {
    for (summary, message) in seqs.map(|seq| samples::message(LOG, seq, body_len)) {
        journal.append(LOG, summary, &message, Durability::Persistent, &[READER]);
    }
    journal.commit(true).unwrap();
}

fn send_and_maintain(journal: &mut Journal, seqs: Range<Seq>, body_len: usize) {
    send(journal, seqs, body_len);
    journal.maintain(0).unwrap();
}

/// Every message that a durable reader needs, by log and sequence.
fn contents(journal: &mut Journal) -> Result<Contents, StoreError> {
    let mut contents = BTreeMap::new();
    for reader in journal.recovered().readers {
        let (seqs, mut messages): (Vec<_>, _) = (reader.needs.iter_from(0).collect(), Vec::new());
        while messages.len() < seqs.len() {
            journal.read(reader.log, &seqs[messages.len()..], usize::MAX, &mut messages)?;
        }
        contents.extend(
            seqs.into_iter().map(|seq| (reader.log, seq)).zip(messages.into_iter().map(|message| *message)),
        );
    }
    Ok(contents)
}

/// Runs maintenance until it has nothing left to schedule, and returns the time then.
fn settle(journal: &mut Journal, mut now: Millis) -> Millis {
    for _ in 0..100_000 {
        match journal.maintain(now).unwrap() {
            Some(next) => now = next,
            None => return now,
        }
    }
    panic!("maintenance never ends");
}

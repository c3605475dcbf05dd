mod crashes;

use std::collections::BTreeMap;

use super::*;
use crate::store::disk::SimulatedDisk;
use crate::store::samples;

/// Every message that a durable reader needs, by log and sequence.
fn contents(journal: &mut Journal) -> Result<BTreeMap<(Id, Seq), Message>, StoreError> {
    let mut contents = BTreeMap::new();
    for reader in journal.recovered().readers {
        let (seqs, mut messages): (Vec<_>, _) = (reader.needs.iter_from(0).collect(), Vec::new());
        while messages.len() < seqs.len() {
            journal.read(reader.log, &seqs[messages.len()..], usize::MAX, &mut messages)?;
        }
        contents.extend(seqs.into_iter().map(|seq| (reader.log, seq)).zip(messages));
    }
    Ok(contents)
}

/// Follows the journal's timer until it sets none, and returns the time then.
fn settle(journal: &mut Journal, mut now: Millis) -> Millis {
    for _ in 0..100_000 {
        match journal.maintain(now).unwrap() {
            Some(next) => now = next,
            None => return now,
        }
    }
    panic!("upkeep never ends");
}

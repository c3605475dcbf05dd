use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::store::{Backup, for_seeds};

const BODY_LEN: usize = 2000;

/// Sends a batch, and releases all but its first message. So every segment soon needs compaction.
fn churn(journal: &mut Journal, round: u64) {
    send(journal, 20 * round..20 * round + 20, BODY_LEN);
    journal.release(READER, 20 * round + 1..20 * round + 20);
    journal.commit(true).unwrap();
    (0..4).for_each(|_| _ = journal.maintain(1000 * round as Millis).unwrap());
}

/// Copies one slice, and returns whether there was one.
fn copy(journal: &mut Journal, backup: &mut Backup, files: &mut BTreeMap<String, Vec<u8>>) -> bool {
    let Some((name, ..)) = backup.position() else { return false };
    files.entry(name).or_default().extend(journal.read_backup(backup, true).unwrap().unwrap());
    true
}

#[test]
fn a_copy_that_compaction_overtakes_has_what_was_committed_when_it_began() {
    let was_overtaken = AtomicBool::new(false);
    for_seeds(8, |seed| {
        let ((disk, mut journal), mut random) = (fresh(SEGMENT), fastrand::Rng::with_seed(seed));
        let mut rounds = 0..;
        rounds.by_ref().take(random.usize(..40)).for_each(|round| churn(&mut journal, round));
        let (expected, mut files) = (contents(&mut journal).unwrap(), BTreeMap::new());
        let mut backup = journal.begin_backup().unwrap();
        while copy(&mut journal, &mut backup, &mut files) {
            rounds.by_ref().take(random.usize(..12)).for_each(|round| churn(&mut journal, round));
        }
        let restored = SimulatedDisk::new(0, u64::MAX);
        for (name, content) in files {
            let name = FileName::parse(&name).unwrap();
            was_overtaken.fetch_or(!disk.files().contains_key(&name), Relaxed);
            restored.set_file(name, Some(content));
        }
        assert_eq!(
            contents(&mut Journal::simulate(&restored, u64::MAX, SEGMENT).unwrap()).unwrap(),
            expected
        );
    });
    assert!(was_overtaken.into_inner(), "no segment was compacted away during a copy");
}

#[test]
fn an_abandoned_backup_pins_nothing() {
    let (disk, mut journal) = fresh(SEGMENT);
    (0..20).for_each(|batch| send_and_maintain(&mut journal, 50 * batch..50 * batch + 50, BODY_LEN));
    let backup = journal.begin_backup().unwrap();
    journal.release(READER, 0..1000);
    journal.commit(true).unwrap();
    (1..100).for_each(|minute| _ = journal.maintain(60_000 * minute).unwrap());
    let pinned = disk.used_bytes();
    drop(backup);
    settle(&mut journal, 6_000_000);
    assert!(
        disk.used_bytes() + 1000 * BODY_LEN as u64 <= pinned + 2 * SEGMENT,
        "{} of {pinned}",
        disk.used_bytes()
    );
}

#[test]
fn a_backup_that_nobody_reads_gives_way_to_a_store_that_needs_its_space() {
    let disk = SimulatedDisk::new(0, u64::MAX);
    let mut journal = with_queue(Journal::simulate(&disk, 40 * SEGMENT, SEGMENT).unwrap());
    (0..25).for_each(|batch| send_and_maintain(&mut journal, 50 * batch..50 * batch + 50, BODY_LEN));
    let mut backup = journal.begin_backup().unwrap();
    journal.release(READER, 0..1250);
    for round in 100..500 {
        assert!(
            (0..100).any(|_| journal.maintain(1000 * round as Millis).is_ok() && journal.has_room(50_000, 0)),
            "{round}"
        );
        churn(&mut journal, round);
    }
    assert!(matches!(journal.read_backup(&mut backup, true), Err(StoreError::Backup(_))));
}

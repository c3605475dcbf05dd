//! The journal in a real directory.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use super::*;
#[cfg(feature = "cli")]
use crate::store::journal::fuzz::{self, SEGMENT_LEN};

fn write_out(disk: &SimulatedDisk, directory: &Path) {
    disk.files().iter().for_each(|(name, bytes)| fs::write(directory.join(name.to_string()), bytes).unwrap());
}

fn read_in(directory: &Path) -> BTreeMap<FileName, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter_map(|path| Some((FileName::parse(path.file_name()?.to_str()?)?, fs::read(&path).unwrap())))
        .collect()
}

#[test]
fn a_second_opener_is_refused_until_the_first_is_gone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/data");
    let mut first = with_queue(Journal::open(&path, u64::MAX).unwrap());
    send(&mut first, 1..2, 10);
    assert!(matches!(Journal::open(&path, u64::MAX), Err(StoreError::Locked { .. })));
    drop(first);
    assert_eq!(contents(&mut Journal::open(&path, u64::MAX).unwrap()).unwrap().len(), 1);
}

#[test]
fn a_lock_file_that_is_gone_or_replaced_stops_the_store_before_it_writes() {
    for is_replaced in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = with_queue(Journal::open(directory.path(), u64::MAX).unwrap());
        fs::remove_file(directory.path().join("lock")).unwrap();
        let _successor = is_replaced.then(|| Journal::open(directory.path(), u64::MAX).unwrap());
        let before = read_in(directory.path());
        journal.define(5, Metadata::Schedule);
        assert!(matches!(journal.commit(true), Err(StoreError::LockLost { .. })));
        assert!(matches!(journal.close(), Err(StoreError::Stopped { .. })));
        assert!(read_in(directory.path()) == before);
    }
}

#[test]
fn the_token_of_a_new_owner_stops_the_store_before_it_writes() {
    let directory = tempfile::tempdir().unwrap();
    let mut journal = with_queue(Journal::open(directory.path(), u64::MAX).unwrap());
    let lock = fs::File::options().write(true).open(directory.path().join("lock")).unwrap();
    lock.set_len(lock.metadata().unwrap().len() + 1).unwrap();
    let before = read_in(directory.path());
    journal.define(5, Metadata::Schedule);
    assert!(matches!(journal.commit(true), Err(StoreError::LockLost { .. })));
    drop(journal);
    assert!(read_in(directory.path()) == before);
}

#[test]
fn a_failed_sync_stops_the_store_for_good() {
    let (disk, mut journal) = fresh(SEGMENT);
    disk.fail_sync_after(0);
    journal.define(5, Metadata::Schedule);
    assert!(journal.commit(true).is_err() && journal.commit(true).is_err() && journal.maintain(0).is_err());
    assert!(journal.durable() < journal.mark());
}

#[test]
fn a_failed_sync_in_the_background_stops_the_store_for_good() {
    let (disk, mut journal) = fresh(SEGMENT);
    disk.hold_syncs(true);
    disk.fail_sync_after(0);
    journal.define(5, Metadata::Schedule);
    journal.commit(false).and_then(|()| journal.start_sync()).unwrap();
    disk.hold_syncs(false);
    assert!(matches!(journal.commit(false), Err(StoreError::Sync { .. })));
    assert!(journal.commit(true).is_err() && journal.maintain(0).is_err());
    assert!(journal.durable() < journal.mark());
}

#[test]
fn a_lock_that_is_lost_during_a_sync_makes_nothing_durable() {
    let (disk, mut journal) = fresh(SEGMENT);
    disk.hold_syncs(true);
    journal.define(5, Metadata::Schedule);
    journal.commit(false).and_then(|()| journal.start_sync()).unwrap();
    disk.lose_lock();
    disk.hold_syncs(false);
    assert!(matches!(journal.commit(false), Err(StoreError::LockLost { .. })));
    assert!(journal.durable() < journal.mark());
}

#[test]
fn a_real_directory_is_filled_and_emptied_with_and_without_syncs_in_the_background() {
    for has_background in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let open = || {
            let disk = OsDisk::open(directory.path()).unwrap();
            let disk = if has_background { disk } else { disk.without_background() };
            Journal::recover(Files::new(Box::new(disk), 1), u64::MAX, SEGMENT, &mut |_| {}).unwrap()
        };
        let mut journal = with_queue(open());
        for seq in 0..100 {
            let (summary, message) = samples::message(LOG, seq, 10_000);
            journal.append(LOG, summary, &message, Durability::Persistent, &[READER]);
            journal.commit(false).and_then(|()| journal.start_sync()).unwrap();
            assert!(has_background || journal.durable() == journal.mark());
            journal.maintain(0).unwrap();
        }
        maintain_until(&mut journal, |journal| journal.durable() == journal.mark());
        drop(journal);

        let mut journal = open();
        assert_eq!(contents(&mut journal).unwrap().len(), 100);
        journal.release(READER, 0..100);
        maintain_until(&mut journal, |journal| journal.usage().used_bytes < SEGMENT / 2);
        let files = read_in(directory.path());
        assert!(
            files.keys().filter(|name| matches!(name, FileName::Segment(_))).count() <= 2,
            "{:?}",
            files.keys()
        );
    }
}

/// Maintains as the loop does: at the time that the journal asks for, and when its descriptor raises an edge.
fn maintain_until(journal: &mut Journal, is_done: impl Fn(&Journal) -> bool) {
    let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(1));
    if let Some(event) = journal.sync_event() {
        let source = &mut mio::unix::SourceFd(&event.as_raw_fd());
        poll.registry().register(source, mio::Token(0), mio::Interest::READABLE).unwrap();
    }
    let mut now = 0;
    loop {
        match journal.maintain(now).unwrap() {
            _ if is_done(journal) => return,
            Some(next) => now = next,
            None => {
                poll.poll(&mut events, Some(Duration::from_secs(60))).unwrap();
                assert!(!events.is_empty(), "the journal waits for nothing");
            }
        }
    }
}

#[test]
fn a_lost_lock_is_noticed_without_a_change() {
    let (disk, mut journal) = fresh(SEGMENT);
    let now = settle(&mut journal, 0);
    disk.lose_lock();
    assert!(matches!(journal.maintain(now + 1000), Err(StoreError::LockLost { .. })));
}

/// Format 1 is supported for good, so these files never change.
#[test]
fn the_committed_directory_of_format_1_opens_with_everything_in_it() {
    let committed = read_in(&PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1"));
    let (directory, disk) = (tempfile::tempdir().unwrap(), SimulatedDisk::new(0, u64::MAX));
    committed.iter().for_each(|(name, bytes)| disk.set_file(*name, Some(bytes.clone())));
    write_out(&disk, directory.path());

    let mut kinds = std::collections::BTreeSet::new();
    for mut rest in committed.values().map(Vec::as_slice) {
        while let Some((kind, len)) = record::peek(rest).filter(|(_, len)| *len <= rest.len()) {
            kinds.insert(kind);
            rest = &rest[len..];
        }
    }
    assert!(kinds.into_iter().eq(Kind::ALL.into_iter().filter(|kind| *kind != Kind::Run)));
    assert!(committed.keys().any(|name| name.segment().is_some_and(|id| id.generation > 0)));

    let mut journal = Journal::open(directory.path(), u64::MAX).unwrap();
    let Recovered { metadata, readers } = journal.recovered();
    assert!(metadata.into_iter().eq((1..).zip(samples::metadata())));
    let kept = (1..=100).filter(|seq| seq % 10 == 0 || *seq >= 50);
    let (topic, queue): (Vec<Seq>, Vec<Seq>) = kept.partition(|seq| seq % 4 == 0);
    let subscribed = [&topic[..], &[101]].concat();
    let found =
        readers.iter().map(|reader| (reader.id, reader.log, reader.needs.iter_from(0).collect::<Vec<_>>()));
    assert!(found.eq([(2, 2, queue), (3, 20, subscribed.clone()), (4, 20, subscribed)]));
    for ((log, seq), message) in contents(&mut journal).unwrap() {
        assert_eq!(
            message,
            if seq == 101 { samples::full_message() } else { samples::message(log, seq, 60).1 }
        );
    }
}

#[cfg(feature = "cli")]
#[test]
fn a_repair_replaces_the_store_and_keeps_the_original() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    use std::path::PathBuf;

    use crate::store::{check, repair};

    let (directory, disk) = (tempfile::tempdir().unwrap(), fuzz::sample_disk());
    let (path, mut expected) =
        (directory.path(), contents(&mut Journal::simulate(&disk, u64::MAX, SEGMENT_LEN).unwrap()).unwrap());
    write_out(&disk, path);
    assert!(check(path).unwrap().is_sound() && repair(path, None).unwrap().original.is_none());

    for (name, mut bytes) in disk.files() {
        if let Some(at) = bytes.windows(5).position(|window| window == b"2/97 ") {
            bytes[at] = b'?';
            fs::write(path.join(name.to_string()), bytes).unwrap();
        }
    }
    let damaged = read_in(path);
    assert!(Journal::open(path, u64::MAX).is_err_and(|error| error.is_damage()));
    assert_eq!(check(path).unwrap().lost, [("queue://orders".into(), [97].into_iter().collect())]);
    assert!(read_in(path) == damaged);

    // Recreate the state that an interrupted repair leaves.
    fs::create_dir_all(path.join("repair/new.building")).unwrap();
    assert!(Journal::open(path, u64::MAX).is_err_and(|error| error.to_string().contains("store repair")));
    let files = || fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_file());
    let ownership = |file: PathBuf| fs::metadata(file).map(|status| (status.uid(), status.mode())).unwrap();
    for file in files() {
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        // This succeeds only for root.
        let _ = chown(&file, Some(10_001), None);
    }
    let before = ownership(path.join("format"));
    assert!(read_in(&repair(path, None).unwrap().original.unwrap()) == damaged);
    assert!(files().map(ownership).all(|after| after == before));
    expected.remove(&(2, 97));
    assert!(contents(&mut Journal::open(path, u64::MAX).unwrap()).unwrap() == expected);
}

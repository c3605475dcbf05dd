use super::*;
use crate::command::Destination;
use crate::store::{Journal, Metadata, SimulatedDisk, Store};

const AMPLE: u64 = 1 << 30;

fn start(
    database: &SimulatedDatabase,
    cache: &SimulatedDisk,
    purpose: Purpose,
) -> Result<Mirror, StoreError> {
    let (_, client) = database.connect();
    let options = Options {
        purpose,
        token: fastrand::u64(..) >> 1,
        holder: "other".into(),
        lease: 1000,
        boot: "1".into(),
    };
    Mirror::on(Box::new(cache.clone()), client, options)
}

fn lead(database: &SimulatedDatabase, cache: &SimulatedDisk) -> Result<(Mirror, Journal), StoreError> {
    let mirror = start(database, cache, Purpose::Serve)?;
    mirror.connect().and_then(|()| mirror.acquire())?;
    Journal::simulate_mirrored(&mirror, AMPLE, 16_384).map(|journal| (mirror, journal))
}

fn define(journal: &mut Journal, id: u64) {
    let destination = Destination::new(crate::command::DestinationKind::Queue, format!("q{id}"));
    journal.define(id, Metadata::Destination { destination, paused: false });
}

fn store(journal: &mut Journal, id: u64) {
    define(journal, id);
    journal.commit(true).unwrap();
}

fn ids(journal: &Journal) -> Vec<u64> {
    journal.recovered().metadata.into_iter().map(|(id, _)| id).collect()
}

fn empty() -> SimulatedDisk {
    SimulatedDisk::new(0, AMPLE)
}

/// Runs the mirrors for that long.
fn run(database: &SimulatedDatabase, mirrors: &[&Mirror], millis: Millis) -> Result<(), StoreError> {
    (0..millis).try_for_each(|_| {
        database.advance(1);
        mirrors.iter().try_for_each(|mirror| mirror.work())
    })
}

fn refusal<T>(outcome: Result<T, StoreError>) -> String {
    outcome.err().expect("a refusal").to_string()
}

#[test]
fn a_standby_takes_over_after_the_lease_or_at_once_after_a_release_and_fetches_nothing_then() {
    for (releases, millis) in [(false, 1300), (true, 150)] {
        let (database, cache) = (SimulatedDatabase::new(0), empty());
        let (master, mut journal) = lead(&database, &empty()).unwrap();
        let standby = start(&database, &cache, Purpose::Serve).unwrap();
        (1..500).for_each(|id| store(&mut journal, id));
        run(&database, &[&master, &standby], 3000).unwrap();
        let Status { role, epoch, lag_bytes, .. } = standby.status();
        assert_eq!((role, epoch, lag_bytes), (Role::Standby, 1, 0));
        releases.then(|| master.release());
        let written = cache.counts().bytes_written;
        run(&database, &[&standby], millis).unwrap();
        assert_eq!((standby.role(), cache.counts().bytes_written), (Role::Master, written));
        assert_eq!(ids(&Journal::simulate_mirrored(&standby, AMPLE, 16_384).unwrap()).len(), 499);
    }
}

#[test]
fn a_database_that_has_lost_commits_stops_the_master_and_changes_neither_side() {
    let (database, cache) = (SimulatedDatabase::new(0), empty());
    let (mirror, mut journal) = lead(&database, &cache).unwrap();
    store(&mut journal, 1);
    let backup = database.backup();
    store(&mut journal, 2);
    database.restore(backup);
    let before = (cache.files(), database.files());
    assert!(refusal(run(&database, &[&mirror], 1000)).contains("has lost commits"));
    assert!(refusal(lead(&database, &cache)).contains("has lost commits"));
    assert!(before == (cache.files(), database.files()));

    // Another broker carries on from the backup, and gets further than the cache ever was.
    let (_, mut other) = lead(&database, &empty()).unwrap();
    (3..9).for_each(|id| store(&mut other, id));
    assert!(refusal(lead(&database, &cache)).contains("has lost commits"));
    let rescue = SimulatedDatabase::new(0);
    start(&rescue, &cache, Purpose::Push).unwrap().push().unwrap();
    assert_eq!(ids(&lead(&rescue, &empty()).unwrap().1), [1, 2]);
}

#[test]
fn a_database_that_has_lost_a_chunk_is_refused_and_the_cache_is_kept() {
    let (database, cache) = (SimulatedDatabase::new(0), empty());
    store(&mut lead(&database, &cache).unwrap().1, 1);
    database.lose_chunk();
    let before = cache.files();
    assert!(refusal(lead(&database, &cache)).contains("is damaged"));
    assert!(refusal(lead(&database, &empty())).contains("is damaged"));
    assert!(before == cache.files());
}

#[test]
fn a_standby_whose_files_were_removed_fetches_them_before_it_takes_over() {
    let (database, mut cache) = (SimulatedDatabase::new(0), empty());
    let (master, mut journal) = lead(&database, &empty()).unwrap();
    store(&mut journal, 1);
    let standby = start(&database, &cache, Purpose::Serve).unwrap();
    run(&database, &[&master, &standby], 1000).unwrap();
    cache.list().unwrap().into_iter().for_each(|name| cache.remove(name).unwrap());
    master.release();
    run(&database, &[&standby], 1000).unwrap();
    assert_eq!(ids(&Journal::simulate_mirrored(&standby, AMPLE, 16_384).unwrap()), [1]);
}

#[test]
fn a_cache_of_another_store_and_an_ordinary_data_directory_are_refused_and_kept() {
    let (database, other, cache, plain) =
        (SimulatedDatabase::new(0), SimulatedDatabase::new(1), empty(), empty());
    store(&mut lead(&database, &cache).unwrap().1, 1);
    store(&mut Journal::simulate(&plain, AMPLE, 16_384).unwrap(), 1);
    let before = (cache.files(), plain.files());
    assert!(refusal(lead(&other, &cache)).contains("holds no store"));
    lead(&other, &empty()).unwrap();
    assert!(refusal(lead(&other, &cache)).contains("holds another store"));
    assert!(refusal(lead(&other, &plain)).contains("wireloop store push"));
    assert!(before == (cache.files(), plain.files()));
}

#[test]
fn a_store_goes_into_a_database_and_out_again_but_never_over_another() {
    let (database, source, target) = (SimulatedDatabase::new(0), empty(), empty());
    let mut journal = Journal::simulate(&source, AMPLE, 16_384).unwrap();
    (1..2000).for_each(|id| {
        store(&mut journal, id);
        journal.maintain(id as Millis).unwrap();
    });
    assert!(refusal(start(&database, &target, Purpose::Pull).unwrap().pull()).contains("holds no store"));
    start(&database, &source, Purpose::Push).unwrap().push().unwrap();
    assert!(
        refusal(start(&database, &source, Purpose::Push).unwrap().push()).contains("holds a store already")
    );
    store(&mut lead(&database, &source).unwrap().1, 2000);
    start(&database, &target, Purpose::Pull).unwrap().pull().unwrap();
    target.lose_power();
    assert_eq!(ids(&Journal::simulate(&target, AMPLE, 16_384).unwrap()), Vec::from_iter(1..=2000));
}

#[test]
fn a_full_database_holds_sends_back_and_costs_neither_the_lease_nor_a_change() {
    let database = SimulatedDatabase::new(0);
    let (mirror, mut journal) = lead(&database, &empty()).unwrap();
    database.set_full(true);
    define(&mut journal, 1);
    journal.commit(false).and_then(|()| journal.start_sync()).unwrap();
    run(&database, &[&mirror], 5000).unwrap();
    journal.commit(false).unwrap();
    assert_eq!((mirror.role(), journal.has_room(100, 0)), (Role::Master, false));
    assert!(journal.durable() < journal.mark());
    database.set_full(false);
    run(&database, &[&mirror], 500).unwrap();
    (0..3).for_each(|second| _ = journal.maintain(1000 * second).unwrap());
    assert!(journal.durable() == journal.mark() && journal.has_room(100, 0));
    assert_eq!(ids(&lead(&database, &empty()).unwrap().1), [1]);
}

#[test]
fn a_cached_file_that_is_missing_or_short_is_fetched_again() {
    let (database, cache) = (SimulatedDatabase::new(0), empty());
    let (mirror, mut journal) = lead(&database, &cache).unwrap();
    (1..100).for_each(|id| store(&mut journal, id));
    journal.close().unwrap();
    mirror.release();
    for (index, (name, bytes)) in database.files().into_iter().enumerate() {
        cache.set_file(name, (index % 2 == 0).then(|| bytes[..bytes.len() / 2].to_vec()));
    }
    assert_eq!(ids(&lead(&database, &cache).unwrap().1).len(), 99);
}

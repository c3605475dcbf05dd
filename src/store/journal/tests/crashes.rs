//! Random changes on a disk that fails, against a model.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::store::RecoveredReader;

#[derive(Clone, Default)]
struct Model {
    metadata: BTreeMap<Id, Metadata>,
    readers: BTreeMap<Id, ModelReader>,
}

#[derive(Clone)]
struct ModelReader {
    log: Id,
    owner: Option<Id>,
    needs: BTreeSet<Seq>,
}

struct Run {
    random: Rng,
    disk: SimulatedDisk,
    segment_len: u64,
    model: Model,
    /// The body length of each message, and whether it is persistent. No sequence is used twice.
    messages: BTreeMap<Seq, (usize, bool)>,
    /// The states that a restart may find: the last durable one, and each that was committed since.
    history: Vec<(Mark, Model)>,
    last_id: Id,
    now: Millis,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let capacity = *random.choice(&[200_000, u64::MAX, u64::MAX]).unwrap();
        let disk = SimulatedDisk::new(seed, capacity);
        disk.set_lag(*random.choice(&[0, 3, 20]).unwrap());
        Self {
            disk,
            segment_len: *random.choice(&[1024, 4096, 16_384]).unwrap(),
            random,
            model: Model::default(),
            messages: BTreeMap::new(),
            history: vec![Default::default()],
            last_id: 0,
            now: 0,
        }
    }

    fn fresh_id(&mut self) -> Id {
        self.last_id += *self.random.choice(&[1, 1, 1, 1, 5]).unwrap();
        self.last_id
    }

    fn survivors(&self, model: &Model) -> Model {
        let mut model = model.clone();
        model.readers.retain(|_, reader| reader.owner.is_some());
        model.readers.values_mut().for_each(|reader| reader.needs.retain(|seq| self.messages[seq].1));
        model
    }

    fn change(&mut self, journal: &mut Journal) -> Result<(), StoreError> {
        let chosen = self.random.choice(&self.model.readers).map(|(&id, reader)| (id, reader.clone()));
        match (self.random.u8(..100), chosen) {
            (0..45, Some((_, reader))) => self.append(journal, reader.log),
            (45..75, Some((id, reader))) => {
                let skipped = if self.random.bool() { 0 } else { self.random.usize(..=reader.needs.len()) };
                let start = reader.needs.iter().nth(skipped).copied().unwrap_or(0);
                let seqs = start..start + self.random.u64(..12);
                self.model.readers.get_mut(&id).unwrap().needs.retain(|seq| !seqs.contains(seq));
                journal.release(id, seqs);
            }
            (75..83, Some((_, reader))) => self.check_reader(journal, &reader)?,
            (83..85, Some((id, _))) => {
                self.model.readers.remove(&id);
                journal.close_reader(id);
            }
            (85..93, _) => {
                let (id, metadata) = (
                    self.random.u64(..12),
                    self.random.choice([samples::metadata(), samples::sessions()].concat()).unwrap(),
                );
                self.model.metadata.insert(id, metadata.clone());
                journal.define(id, metadata);
            }
            (93..95, _) => {
                let id = self.random.u64(..12);
                self.model.metadata.remove(&id);
                journal.forget(id);
            }
            (_, chosen) if self.model.readers.len() < 6 => {
                let (id, like) = (self.fresh_id(), chosen.filter(|_| self.random.bool()));
                let log = like.as_ref().map_or(self.random.u64(..3), |(_, like)| like.log);
                let owner = (self.random.u8(..4) > 0).then_some(7);
                journal.open_reader(id, log, owner, like.as_ref().map(|(id, _)| *id).as_slice());
                let needs = like.map(|(_, like)| like.needs).unwrap_or_default();
                self.model.readers.insert(id, ModelReader { log, owner, needs });
            }
            _ => {}
        }
        Ok(())
    }

    fn append(&mut self, journal: &mut Journal, log: Id) {
        let (seq, len) = (self.fresh_id(), *self.random.choice(&[0, 10, 100, 100, 300, 1500]).unwrap());
        let mut readers: Vec<_> =
            self.model.readers.iter_mut().filter(|(_, reader)| reader.log == log).collect();
        readers.retain(|_| self.random.u8(..4) > 0);
        if readers.is_empty() || !journal.has_room(len as u64, 0) {
            return;
        }
        let durability = if self.random.u8(..5) == 0 { Durability::Spilled } else { Durability::Persistent };
        let has_durable_reader = readers.iter().any(|(_, reader)| reader.owner.is_some());
        self.messages.insert(seq, (len, durability == Durability::Persistent && has_durable_reader));
        readers.iter_mut().for_each(|(_, reader)| _ = reader.needs.insert(seq));
        let (summary, message) = samples::message(log, seq, len);
        journal.append(
            log,
            summary,
            &message,
            durability,
            &readers.iter().map(|(id, _)| **id).collect::<Vec<_>>(),
        );
    }

    fn check_reader(&mut self, journal: &mut Journal, reader: &ModelReader) -> Result<(), StoreError> {
        let seqs: Vec<_> = reader.needs.iter().copied().filter(|_| self.random.u8(..4) > 0).collect();
        let (mut summaries, mut messages) = (Vec::new(), Vec::new());
        while messages.len() < seqs.len() {
            journal.read(reader.log, &seqs[messages.len()..], self.random.usize(..5000), &mut messages)?;
        }
        while summaries.len() < seqs.len() {
            journal.summarize(reader.log, &seqs[summaries.len()..], &mut summaries)?;
        }
        let expected = seqs.iter().map(|&seq| samples::message(reader.log, seq, self.messages[&seq].0));
        assert!(summaries.into_iter().zip(messages.into_iter().map(|message| *message)).eq(expected));
        Ok(())
    }

    fn turn(&mut self, journal: &mut Journal) -> Result<(), StoreError> {
        for _ in 0..self.random.u8(..8) {
            self.change(journal)?;
        }
        self.history.push((journal.mark(), self.survivors(&self.model)));
        let sync = self.random.u8(..6) == 0;
        journal.commit(sync)?;
        assert!(!sync || journal.durable() == journal.mark());
        if self.random.u8(..3) == 0 {
            journal.start_sync()?;
        }
        self.forget_history(journal.durable());
        for _ in 0..self.random.u8(..6) {
            self.now += *self.random.choice(&[-50, 0, 1, 30, 300, 1500]).unwrap();
            journal.maintain(self.now)?;
            self.forget_history(journal.durable());
        }
        Ok(())
    }

    fn forget_history(&mut self, durable: Mark) {
        self.history.drain(..self.history.partition_point(|(mark, _)| *mark <= durable) - 1);
    }

    fn recover(&mut self) -> Result<Journal, StoreError> {
        let mut journal = Journal::simulate(&self.disk, u64::MAX, self.segment_len)?;
        let Recovered { metadata, readers } = journal.recovered();
        let is_found = |model: &&Model| {
            let expected = model.readers.iter().map(|(&id, ModelReader { log, needs, .. })| {
                RecoveredReader { id, log: *log, owner: 7, needs: needs.iter().copied().collect() }
            });
            metadata.iter().cloned().eq(model.metadata.clone()) && readers == expected.collect::<Vec<_>>()
        };
        let found = self.history.iter().map(|(_, model)| model).find(is_found);
        self.model = found.expect("a state that was committed, and not too old").clone();
        self.history = vec![(Mark::default(), self.model.clone())];
        for ((log, seq), message) in contents(&mut journal)? {
            assert_eq!(message, samples::message(log, seq, self.messages[&seq].0).1);
        }
        Ok(journal)
    }

    fn live(&mut self) -> Result<(), StoreError> {
        let mut journal = self.recover()?;
        for _ in 0..self.random.u8(..40) {
            self.turn(&mut journal)?;
        }
        if self.random.u8(..4) == 0 {
            journal.close()?;
            self.history.drain(..self.history.len() - 1);
        }
        Ok(())
    }

    fn run(&mut self) {
        for _ in 0..8 {
            let soon = *self.random.choice(&[8, 150]).unwrap();
            match self.random.u8(..4) {
                0 => self.disk.fail_sync_after(self.random.u64(..soon / 3)),
                1 => {}
                _ => self.disk.halt_after(self.random.u64(..soon)),
            }
            match self.live() {
                Ok(()) => {}
                Err(error) => assert!(self.disk.has_struck() && !error.is_damage(), "{error}"),
            }
            if self.random.u8(..3) == 0 { self.disk.restart() } else { self.disk.lose_power() }
        }
        let mut journal = self.recover().unwrap();
        self.model.readers.keys().for_each(|&reader| journal.close_reader(reader));
        settle(&mut journal, self.now);
        let mut files = self.disk.files();
        files.remove(&FileName::Reserve);
        assert!(files.values().map(Vec::len).sum::<usize>() < 4000, "these stay: {:?}", files.keys());
    }
}

#[test]
fn a_crash_leaves_a_committed_state_that_is_no_older_than_the_last_sync() {
    crate::store::for_seeds(150, |seed| Run::new(seed).run());
}

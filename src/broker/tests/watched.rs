//! A store that tells how much was read from it, and whose syncs overlap and end a few commits late.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::command::{Message, Messages, Millis};
use crate::store::{Durability, Id, Mark, Metadata, Recovered, Seq, Store, StoreError, Summary, Usage};

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub appended: usize,
    pub read: usize,
    pub largest_read: usize,
    pub summarized: usize,
    /// How often the store is yet to say that a read would wait for the device.
    pub cache_misses: usize,
}

/// The most commits that a sync takes. A turn has one or two.
const LAG_MAX: u8 = 5;

pub struct Watched(Box<dyn Store>, Arc<Mutex<Traffic>>, Lag);

struct Lag {
    random: fastrand::Rng,
    /// The syncs under way, each with the commits that it still takes.
    syncs: VecDeque<(u8, Mark)>,
    durable: Mark,
    is_quick: bool,
}

impl Watched {
    /// `WIRELOOP_SEED` chooses other lags.
    pub fn new(store: impl Store + 'static, traffic: Arc<Mutex<Traffic>>) -> Self {
        let seed = std::env::var("WIRELOOP_SEED").map_or(0, |seed| seed.parse().unwrap());
        let random = fastrand::Rng::with_seed(seed);
        Self(
            Box::new(store),
            traffic,
            Lag { random, syncs: VecDeque::new(), durable: Mark::default(), is_quick: false },
        )
    }
}

impl Store for Watched {
    fn append(
        &mut self,
        log: Id,
        summary: Summary,
        message: &Message,
        durability: Durability,
        readers: &[Id],
    ) {
        self.1.lock().unwrap().appended += 1;
        self.0.append(log, summary, message, durability, readers);
    }
    fn read(
        &mut self,
        log: Id,
        seqs: &[Seq],
        bytes_max: usize,
        out: &mut Messages,
    ) -> Result<(), StoreError> {
        assert!(seqs.is_sorted());
        let mut traffic = self.1.lock().unwrap();
        traffic.read += seqs.len();
        traffic.largest_read = traffic.largest_read.max(seqs.len());
        self.0.read(log, seqs, bytes_max, out).expect("the broker reads only what is there");
        Ok(())
    }
    fn is_cached(&mut self, _: Id, _: Seq, _: usize) -> bool {
        let misses = &mut self.1.lock().unwrap().cache_misses;
        std::mem::replace(misses, misses.saturating_sub(1)) == 0
    }
    fn summarize(&mut self, log: Id, seqs: &[Seq], out: &mut Vec<Summary>) -> Result<(), StoreError> {
        self.1.lock().unwrap().summarized += seqs.len();
        self.0.summarize(log, seqs, out)
    }
    fn recovered(&self) -> Recovered {
        self.0.recovered()
    }
    fn define(&mut self, id: Id, metadata: Metadata) {
        self.0.define(id, metadata);
    }
    fn forget(&mut self, id: Id) {
        self.0.forget(id);
    }
    fn open_reader(&mut self, id: Id, log: Id, owner: Option<Id>, like: &[Id]) {
        self.0.open_reader(id, log, owner, like);
    }
    fn close_reader(&mut self, id: Id) {
        self.0.close_reader(id);
    }
    fn release(&mut self, reader: Id, seqs: Range<Seq>) {
        self.0.release(reader, seqs);
    }
    fn has_room(&mut self, bytes: u64, reserved: u64) -> bool {
        self.0.has_room(bytes, reserved)
    }
    fn has_room_to_move(&mut self, bytes: u64, frees: u64) -> bool {
        self.0.has_room_to_move(bytes, frees)
    }
    fn could_hold(&self, bytes: u64, beside: u64) -> bool {
        self.0.could_hold(bytes, beside)
    }
    fn free_bytes(&self) -> u64 {
        self.0.free_bytes()
    }
    fn growth_allowance(&self) -> u64 {
        self.0.growth_allowance()
    }
    fn is_reclaiming(&self) -> bool {
        self.0.is_reclaiming()
    }
    fn reclaim_all(&mut self) {
        self.0.reclaim_all();
    }
    fn len_of(&mut self, message: &Message) -> u64 {
        self.0.len_of(message)
    }
    fn len_at(&mut self, log: Id, seq: Seq) -> u64 {
        self.0.len_at(log, seq)
    }

    fn set_limit(&mut self, bytes: u64) {
        self.0.set_limit(bytes);
    }

    fn usage(&self) -> Usage {
        self.0.usage()
    }
    fn mark(&self) -> Mark {
        self.0.mark()
    }
    fn commit(&mut self, sync: bool) -> Result<(), StoreError> {
        let lag = &mut self.2;
        lag.syncs.iter_mut().for_each(|(commits, _)| *commits = commits.saturating_sub(1));
        while let Some((_, mark)) = lag.syncs.pop_front_if(|(commits, _)| sync || *commits == 0) {
            lag.durable = mark;
        }
        if sync {
            lag.durable = self.0.mark();
        }
        lag.is_quick = lag.syncs.is_empty() && lag.random.u8(..4) == 0;
        self.0.commit(sync)
    }
    fn start_sync(&mut self) -> Result<(), StoreError> {
        let commits = self.2.random.u8(1..=LAG_MAX);
        self.2.syncs.push_back((commits, self.0.mark()));
        self.0.start_sync()
    }
    fn is_sync_quick(&self) -> bool {
        self.2.is_quick && self.0.is_sync_quick()
    }
    fn unsynced_bytes(&self) -> u64 {
        self.0.unsynced_bytes()
    }
    fn durable(&self) -> Mark {
        self.2.durable.min(self.0.durable())
    }
    fn maintain(&mut self, now: Millis) -> Result<Option<Millis>, StoreError> {
        let poll = self.2.syncs.front().map(|_| now + 1);
        Ok(self.0.maintain(now)?.into_iter().chain(poll).min())
    }
    fn close(&mut self) -> Result<(), StoreError> {
        self.0.close()
    }
}

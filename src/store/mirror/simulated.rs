//! A model of the database, on a simulated clock, with links that delay and lose requests and answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use super::database::{
    Answer, Batch, Chunk, Database, Epoch, FileId, FileRow, Lease, Position, Request, Snapshot,
};
use crate::command::Millis;
use crate::store::FileName;

/// A link gives up on an answer after this long.
const TIMEOUT: Millis = 1500;
/// Chunks are short and of an odd length, so that the spans that are fetched begin inside them.
const CHUNK_LEN: usize = 777;

/// What the database holds. A test clones it for a backup.
#[derive(Clone, Default)]
pub struct Tables {
    lease: Option<Lease>,
    /// The token of each epoch, and the position at which it began.
    epochs: Vec<(u64, Position)>,
    /// Each file with the position of its last change, and its content.
    files: BTreeMap<FileId, (FileRow, Position, Vec<u8>)>,
    unlinked: Position,
}

/// A request that is on its way. It is applied when it arrives, whether or not its link still waits.
type Transaction = Box<dyn FnOnce(&mut Tables) -> Answer + Send>;

#[derive(Default)]
struct Link {
    is_cut: bool,
    /// The number of the request whose answer is awaited, and when to give up on it.
    awaited: Option<(u64, Millis)>,
    answer: Option<(Millis, Answer)>,
}

struct State {
    random: Rng,
    now: Millis,
    tables: Tables,
    links: Vec<Link>,
    /// The requests on their way, by their time of arrival and their number, with their links.
    requests: BTreeMap<(Millis, u64), (usize, Transaction)>,
    last_number: u64,
    /// One request in this many is delayed past its time-out, fails or loses its answer. With 0, none does.
    fault_odds: u32,
    is_full: bool,
}

/// Clones share the database.
#[derive(Clone)]
pub struct SimulatedDatabase(Arc<Mutex<State>>);

impl SimulatedDatabase {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            now: 0,
            tables: Tables::default(),
            links: Vec::new(),
            requests: BTreeMap::new(),
            last_number: 0,
            fault_odds: 0,
            is_full: false,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the number of a new link, and its end. The machine there has a clock with its own start and speed.
    pub fn connect(&self) -> (usize, Box<dyn Database>) {
        let mut state = self.state();
        state.links.push(Link::default());
        let (link, start, speed) =
            (state.links.len() - 1, state.random.i64(0..1 << 40), state.random.i64(95..=105));
        (link, Box::new(Client { database: self.clone(), link, start, speed }))
    }

    pub fn now(&self) -> Millis {
        self.state().now
    }

    pub fn advance(&self, millis: Millis) {
        let mut state = self.state();
        let until = state.now + millis;
        state.advance_to(until);
    }

    /// Cuts a link or mends it. What is sent over a cut link arrives once that is mended, as it does with TCP.
    pub fn set_cut(&self, link: usize, is_cut: bool) {
        self.state().links[link].is_cut = is_cut;
    }

    pub fn set_fault_odds(&self, odds: u32) {
        self.state().fault_odds = odds;
    }

    #[cfg(feature = "cli")]
    pub fn set_full(&self, is_full: bool) {
        self.state().is_full = is_full;
    }

    #[cfg(feature = "cli")]
    pub fn backup(&self) -> Tables {
        self.state().tables.clone()
    }

    /// Takes the last byte off the longest file, as an operator's `DELETE` would.
    #[cfg(feature = "cli")]
    pub fn lose_chunk(&self) {
        let mut state = self.state();
        let (row, _, bytes) = state.tables.files.values_mut().max_by_key(|(row, ..)| row.len).unwrap();
        row.len -= 1;
        bytes.pop();
    }

    #[cfg(feature = "cli")]
    pub fn restore(&self, backup: Tables) {
        self.state().tables = backup;
    }

    pub fn files(&self) -> BTreeMap<FileName, Vec<u8>> {
        self.state().tables.files.values().map(|(row, _, bytes)| (row.name, bytes.clone())).collect()
    }
}

impl State {
    fn advance_to(&mut self, now: Millis) {
        self.now = self.now.max(now);
        let has_arrived = |(at, _): &(Millis, u64), (link, _): &mut (usize, Transaction)| {
            *at <= now && !self.links[*link].is_cut
        };
        let arrived: Vec<_> = self.requests.extract_if(.., has_arrived).collect();
        for ((_, number), (link, transaction)) in arrived {
            let answer = match self.strikes() {
                true => Answer::Failed("the database has refused a request".into()),
                false => transaction(&mut self.tables),
            };
            let answer = if self.strikes() { Answer::Failed("an answer was lost".into()) } else { answer };
            if self.links[link].awaited.is_some_and(|(awaited, _)| awaited == number) {
                self.links[link].answer = Some((self.now + self.delay(), answer));
            }
        }
    }

    fn strikes(&mut self) -> bool {
        self.fault_odds > 0 && self.random.u32(..self.fault_odds) == 0
    }

    fn delay(&mut self) -> Millis {
        if self.strikes() && self.random.u8(..4) == 0 {
            self.random.i64(0..4 * TIMEOUT)
        } else {
            self.random.i64(0..4)
        }
    }
}

impl Tables {
    /// This is the fence.
    fn renew_if(&mut self, epoch: Epoch, holds: impl FnOnce(&Lease) -> bool) -> Option<&mut Lease> {
        let lease = self.lease.as_mut().filter(|lease| lease.epoch == epoch && holds(lease))?;
        lease.renewals += 1;
        Some(lease)
    }

    fn snapshot(&self, epoch: usize, since: Option<Position>) -> Answer {
        let Some(lease) = self.lease.clone() else { return Answer::Missing };
        let end = self.epochs.get(epoch + 1).map_or(lease.position, |(_, start)| *start);
        let has_all_files = since < Some(self.unlinked);
        let files = self.files.values().filter(|(_, changed, _)| has_all_files || since < Some(*changed));
        let (history, files) =
            (self.epochs.get(epoch).map(|(token, _)| (*token, end)), files.map(|(row, ..)| *row));
        Answer::Snapshot(Snapshot { lease, history, files: files.collect(), has_all_files })
    }

    fn transaction(request: Request<'_>, is_full: bool) -> Transaction {
        let verdict = |outcome: Option<()>| outcome.map_or(Answer::Refused, |()| Answer::Done);
        match request {
            Request::Open | Request::CheckRights => {
                Box::new(|tables| if tables.lease.is_some() { Answer::Done } else { Answer::Missing })
            }
            Request::Create { store } => Box::new(move |tables| {
                if tables.lease.is_none() {
                    tables.lease =
                        Some(Lease { store, epoch: Epoch { number: 0, token: store }, ..Lease::default() });
                    tables.epochs = vec![(store, 0)];
                }
                Answer::Done
            }),
            Request::Poll { epoch, since } => Box::new(move |tables| tables.snapshot(epoch as usize, since)),
            Request::Fetch(spans) => {
                let spans = spans.to_vec();
                Box::new(move |tables| {
                    let mut chunks = Vec::new();
                    for (file, span) in spans {
                        let pieces = tables
                            .files
                            .get(&file)
                            .into_iter()
                            .flat_map(|(.., bytes)| bytes.chunks(CHUNK_LEN));
                        let all = (0..).step_by(CHUNK_LEN).zip(pieces);
                        let wanted =
                            all.filter(|(at, _)| at + CHUNK_LEN as u64 > span.start && *at < span.end);
                        chunks.extend(wanted.map(|(offset, bytes)| Chunk {
                            file,
                            offset,
                            bytes: bytes.to_vec().into(),
                        }));
                    }
                    Answer::Chunks(chunks)
                })
            }
            Request::Acquire { seen, token, duration, holder } => {
                let (seen, holder) = (seen.clone(), holder.to_owned());
                Box::new(move |tables| {
                    let Some(lease) = tables.renew_if(seen.epoch, |lease| lease.renewals == seen.renewals)
                    else {
                        return Answer::Refused;
                    };
                    (lease.epoch, lease.duration, lease.holder) =
                        (Epoch { number: seen.epoch.number + 1, token }, duration, holder);
                    tables.epochs.push((token, seen.position));
                    Answer::Done
                })
            }
            Request::Commit { batch: Some(batch), .. } if is_full && !batch.chunks.is_empty() => {
                Box::new(|_| Answer::Failed("the database is full".into()))
            }
            Request::Commit { epoch, position, batch } => {
                let batch = batch.cloned();
                Box::new(move |tables| {
                    let lease = tables.renew_if(epoch, |lease| lease.position == position);
                    let is_accepted = lease.map(|lease| lease.position += u64::from(batch.is_some()));
                    is_accepted.and(batch).into_iter().for_each(|batch| tables.apply(batch, position + 1));
                    verdict(is_accepted)
                })
            }
            Request::Release(epoch) => Box::new(move |tables| {
                verdict(tables.renew_if(epoch, |_| true).map(|lease| lease.duration = 0))
            }),
        }
    }

    fn apply(&mut self, batch: Batch, position: Position) {
        self.unlinked = if batch.unlinks { position } else { self.unlinked };
        self.lease.iter_mut().for_each(|lease| lease.total_len = batch.total_len);
        self.files.retain(|id, _| !batch.removed.contains(id));
        for row in batch.files {
            let mut bytes = self.files.remove(&row.id).map_or(Vec::new(), |(.., bytes)| bytes);
            for (_, len) in batch.truncated.iter().filter(|(file, _)| *file == row.id) {
                bytes.truncate(*len as usize);
            }
            for chunk in batch.chunks.iter().filter(|chunk| chunk.file == row.id) {
                assert_eq!(chunk.offset, bytes.len() as u64, "a chunk does not continue {}", row.name);
                bytes.extend_from_slice(&chunk.bytes);
            }
            assert_eq!(
                row.len,
                bytes.len() as u64,
                "the row of {} has another length than its chunks",
                row.name
            );
            self.files.insert(row.id, (row, position, bytes));
        }
    }
}

struct Client {
    database: SimulatedDatabase,
    link: usize,
    start: Millis,
    /// The clock's speed, in percent.
    speed: Millis,
}

impl Client {
    fn local(&self, time: Millis) -> Millis {
        self.start + time * self.speed / 100
    }
}

impl Database for Client {
    fn name(&self) -> &str {
        "the database"
    }

    fn now(&self) -> Millis {
        self.local(self.database.now())
    }

    fn send(&mut self, request: Request<'_>) {
        let mut state = self.database.state();
        state.last_number += 1;
        let (now, number, delay) = (state.now, state.last_number, state.delay());
        assert!(
            state.links[self.link].awaited.replace((number, now + TIMEOUT)).is_none(),
            "two requests overlap"
        );
        let transaction = Tables::transaction(request, state.is_full);
        state.requests.insert((now + delay, number), (self.link, transaction));
    }

    fn receive(&mut self) -> Option<Answer> {
        let mut state = self.database.state();
        let now = state.now;
        let link = &mut state.links[self.link];
        let answer = match link.answer.take_if(|(at, _)| *at <= now && !link.is_cut) {
            Some((_, answer)) => answer,
            None if now >= link.awaited?.1 => Answer::Failed("the database does not answer".into()),
            None => return None,
        };
        (link.awaited, link.answer) = (None, None);
        Some(answer)
    }

    fn reset(&mut self) {
        let link = &mut self.database.state().links[self.link];
        (link.awaited, link.answer) = (None, None);
    }

    fn deadline(&self) -> Option<Millis> {
        self.database.state().links[self.link].awaited.map(|(_, timeout)| self.local(timeout))
    }

    fn wait(&mut self, _: Millis) {
        self.database.advance(2);
    }

    fn maintain(&mut self, _: u64, _: bool) {}

    fn is_full(&self) -> bool {
        self.database.state().is_full
    }
}

//! One reader's view of a log: what is still owed, and who is there to take it.

mod bindings;
mod bodies;
pub mod consumer;
mod correlation;
mod duplicates;
mod groups;
mod offer;
mod revisit;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::hint::cold_path;
use std::ops::Range;
use std::sync::Arc;

pub use bindings::{Bindings, Interest};
pub use correlation::key_hash;
pub use offer::{Dispatching, Reject};

use self::bodies::Bodies;
use super::commit::output::{CommitNumber, PendingOutput};
use super::consume::durable::Durable;
use super::consume::expiry::Expiry;
use super::destination::state::DestinationState;
use super::memory::{Memory, MessageRef};
use super::table::{BacklogKey, DestinationKey};
use super::tasks::Tasks;
use crate::command::{Message, Messages, Millis, Text};
use crate::config::Policy;
use crate::selector::Selector;
use crate::store::{Id, Seq, SeqSet, Store, StoreError, Summary};

pub enum Role {
    Queue,
    /// A non-durable subscription. Its messages are settled as they leave.
    Subscriber,
    Durable(Box<Durable>),
    /// A queue's position in a topic, in the pull model.
    Position {
        queue: Text,
        missed: u64,
    },
    /// What a retained topic keeps for readers to come. Nobody sits here.
    History,
}

/// Which of a topic's messages a subscription wants.
#[derive(Default)]
pub struct Filter {
    pub selector: Option<Arc<Selector>>,
    /// The connection whose own messages are left out.
    pub no_local: Option<Text>,
}

impl Filter {
    #[inline]
    pub fn is_none(&self) -> bool {
        self.selector.is_none() && self.no_local.is_none()
    }

    #[inline]
    pub fn admits(&self, message: &Message) -> bool {
        let is_local =
            |connection| message.producer_id.as_ref().is_some_and(|id| id.connection() == connection);
        !self.no_local.as_ref().is_some_and(is_local)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(message, 0))
    }
}

/// The messages of one priority, or of all if priorities are ignored.
#[derive(Default)]
pub struct Lane {
    /// Not settled: waiting, reserved for a group's owner, in flight, or acknowledged in an open transaction.
    pub live: SeqSet,
    pub waiting: SeqSet,
}

/// All that a backlog needs to settle a message or to take it back.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub seq: Seq,
    pub size: u32,
    pub lane: u8,
}

pub struct Backlog {
    pub place: DestinationKey,
    pub log: Id,
    /// Its id in the store.
    pub reader: Id,
    pub role: Role,
    /// Whether its persistent messages survive a restart.
    pub is_journalled: bool,
    pub policy: Arc<Policy>,
    pub filter: Filter,
    /// The most urgent first.
    pub lanes: Box<[Lane]>,
    /// The payload of what is live. After a restart it is counted again only if a policy depends on it.
    pub bytes: u64,
    pub bodies: Bodies,
    pub bindings: Bindings,
    pub expiry: Expiry,
    pub is_paused: bool,
    pub is_dirty: bool,
    /// When a dispatch that could not finish goes on.
    pub resumes_at: Option<Millis>,
    /// Whether more is waiting than its consumers have room for, as last announced.
    pub is_slow: bool,
    /// What a subscriber has lost by falling too far behind.
    pub discarded: u64,
    /// Only of waiting messages that have been out before.
    redeliveries: BTreeMap<Seq, u32>,
    /// From each of these sequences on, nothing is dispatched before its round is durable.
    barriers: VecDeque<(CommitNumber, Seq)>,
    correlations: correlation::Digest,
    duplicates: Option<Box<duplicates::Duplicates>>,
}

impl Backlog {
    pub const LANES_MAX: usize = 10;

    pub fn new(key: DestinationKey, place: &DestinationState, reader: Id, role: Role) -> Self {
        let policy = place.policy.clone();
        let has_priorities =
            policy.prioritized_messages && !matches!(role, Role::History | Role::Position { .. });
        Self {
            lanes: (0..if has_priorities { Self::LANES_MAX } else { 1 }).map(|_| Lane::default()).collect(),
            duplicates: (matches!(role, Role::Queue) && !policy.enable_audit).then(Box::default),
            is_journalled: place.is_stored && !matches!(role, Role::Subscriber),
            place: key,
            log: place.log,
            reader,
            role,
            policy,
            filter: Filter::default(),
            bytes: 0,
            bodies: Bodies::default(),
            bindings: Bindings::default(),
            expiry: Expiry::default(),
            is_paused: false,
            is_dirty: false,
            resumes_at: None,
            is_slow: false,
            discarded: 0,
            redeliveries: BTreeMap::new(),
            barriers: VecDeque::new(),
            correlations: correlation::Digest::default(),
        }
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        !matches!(self.role, Role::Subscriber)
    }

    /// Those in flight too.
    pub fn depth(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.live.len()).sum()
    }

    /// Roughly the room that it takes in a store.
    pub fn weight(&self) -> u64 {
        self.bytes + self.depth() * size_of::<Message>() as u64
    }

    pub fn waiting(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.waiting.len()).sum()
    }

    #[inline]
    pub fn slot_of(&self, summary: &Summary) -> Slot {
        let lane = if self.lanes.len() > 1 { 9 - summary.priority.min(9) } else { 0 };
        Slot { seq: summary.seq, size: summary.size, lane }
    }

    /// Whether it can keep that many more bytes in memory. A history cannot: later readers inherit from the store.
    #[inline]
    pub fn may_hold(&self, bytes: usize, memory: &Memory) -> bool {
        !matches!(self.role, Role::History) && memory.allows(self.bodies.resident.bytes() + bytes)
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot, message: MessageRef, is_stored: bool, memory: &Memory) {
        let lane = &mut self.lanes[usize::from(slot.lane)];
        lane.live.insert(slot.seq);
        lane.waiting.insert(slot.seq);
        self.bytes += u64::from(slot.size);
        if !is_stored {
            self.bodies.resident.push(slot.seq, message);
        } else if !self.bindings.is_empty() && lane.waiting.len() <= self.policy.max_page_size as u64 {
            self.bodies.offer_to_page(slot.seq, message, self.policy.max_page_size, memory);
        }
    }

    /// Has a message that was just pushed dispatched, unless it waits for a sync, and expired in time.
    #[inline(always)]
    pub fn announce(&mut self, key: BacklogKey, summary: &Summary, now: Millis, tasks: &mut Tasks) {
        if !self.is_dirty && !self.bindings.is_empty() && summary.seq < self.visible_end() {
            tasks.mark_dirty(key, self);
        }
        if summary.deadline > 0 && !matches!(self.role, Role::History) {
            cold_path();
            self.watch_expiry(key, summary.deadline, now, tasks);
        }
    }

    /// Takes on messages that the store has for its reader. The index is read only if a policy needs to know more.
    pub fn adopt(&mut self, seqs: &SeqSet, store: &mut dyn Store) -> Result<(), StoreError> {
        let counts_bytes = match self.role {
            Role::History => self.policy.retention.is_some_and(|retention| retention.bytes.is_some()),
            _ => self.policy.max_bytes.is_some(),
        };
        if let ([lane], false) = (&mut *self.lanes, counts_bytes) {
            *lane = Lane { live: seqs.clone(), waiting: seqs.clone() };
            return Ok(());
        }
        for_each_summary(store, self.log, seqs, |summary| {
            let slot = self.slot_of(summary);
            let lane = &mut self.lanes[usize::from(slot.lane)];
            lane.live.insert(slot.seq);
            lane.waiting.insert(slot.seq);
            self.bytes += u64::from(slot.size);
        })
    }

    /// Keeps `seq` and all behind it back until the current round is durable.
    #[inline]
    pub fn raise_barrier(&mut self, key: BacklogKey, seq: Seq, output: &mut PendingOutput) {
        if self.barriers.back().is_none_or(|(current_commit, _)| *current_commit != output.current_commit()) {
            self.barriers.push_back((output.current_commit(), seq));
            output.hold_backlog(key);
        }
    }

    pub fn lift_barrier(&mut self) {
        self.barriers.pop_front();
    }

    /// The first sequence that may not be shown yet.
    #[inline]
    pub fn visible_end(&self) -> Seq {
        self.barriers.front().map_or(Seq::MAX, |(_, seq)| *seq)
    }

    /// Whether a later dispatch may find what the last did not, with no new command.
    pub fn is_unsettled(&self) -> bool {
        self.is_dirty || self.resumes_at.is_some() || !self.barriers.is_empty()
    }

    /// Takes a waiting message out of dispatch, to be settled or put back. Gives how often it has been out before.
    #[inline(always)]
    pub fn claim(&mut self, slot: Slot) -> u32 {
        self.lanes[usize::from(slot.lane)].waiting.remove(slot.seq);
        self.bodies.unpage(slot.seq);
        if self.redeliveries.is_empty() { 0 } else { self.redeliveries.remove(&slot.seq).unwrap_or(0) }
    }

    #[inline]
    pub fn redeliveries(&self, seq: Seq) -> u32 {
        if self.redeliveries.is_empty() { 0 } else { self.redeliveries.get(&seq).copied().unwrap_or(0) }
    }

    /// Returns a claimed message to its original place in the order.
    pub fn put_back(&mut self, slot: Slot, redeliveries: u32) {
        self.lanes[usize::from(slot.lane)].waiting.insert(slot.seq);
        self.bindings.revisit(slot.lane.into(), slot.seq);
        if redeliveries > 0 {
            self.redeliveries.insert(slot.seq, redeliveries);
        }
    }

    /// Forgets a claimed message for good.
    pub fn settle(&mut self, slot: Slot, releases: &mut Releases<'_>) {
        self.settle_run(slot.lane.into(), slot.seq..slot.seq + 1, slot.size.into(), releases);
    }

    /// The same for neighbours in one lane, whose payloads add up to `bytes`.
    #[inline(always)]
    pub fn settle_run(&mut self, lane: usize, seqs: Range<Seq>, bytes: u64, releases: &mut Releases<'_>) {
        self.lanes[lane].live.remove_run(seqs.clone());
        self.bytes = self.bytes.saturating_sub(bytes);
        if let Some(duplicates) = &mut self.duplicates {
            seqs.clone().for_each(|seq| duplicates.forget(seq));
        }
        let rest = self.bodies.resident.drop_front(seqs);
        for seq in rest {
            if self.bodies.resident.remove(seq).is_none() {
                releases.add(self.reader, seq);
            }
        }
    }

    /// Claims and settles a waiting message.
    #[inline(always)]
    pub fn discard(&mut self, slot: Slot, releases: &mut Releases<'_>) {
        self.claim(slot);
        self.settle(slot, releases);
    }

    /// Copies of the live messages at a non-empty prefix of `seqs`, which ascend. The page is left alone.
    pub fn read(
        &self,
        seqs: &[Seq],
        bytes_max: usize,
        store: &mut dyn Store,
    ) -> Result<Messages, StoreError> {
        let at_hand = seqs.iter().map_while(|seq| self.bodies.get(*seq));
        let mut messages: Messages = at_hand.map(|message| Message::clone(message).into_box()).collect();
        if messages.is_empty() && !seqs.is_empty() {
            let stored = seqs.iter().take_while(|seq| self.bodies.resident.get(**seq).is_none()).count();
            store.read(self.log, &seqs[..stored], bytes_max, &mut messages)?;
        }
        Ok(messages)
    }

    pub fn read_one(&self, seq: Seq, store: &mut dyn Store) -> Result<Box<Message>, StoreError> {
        Ok(self.read(&[seq], 1, store)?.pop().expect("a read gives at least one message"))
    }

    /// The summaries of the live messages at `seqs`, which ascend.
    pub fn summarize(&self, seqs: &[Seq], store: &mut dyn Store) -> Result<Vec<Summary>, StoreError> {
        let mut summaries = Vec::with_capacity(seqs.len());
        let is_resident = |seq: &Seq| self.bodies.resident.get(*seq).is_some();
        for run in seqs.chunk_by(|a, b| is_resident(a) == is_resident(b)) {
            if is_resident(&run[0]) {
                summaries.extend(run.iter().filter_map(|&seq| Some(summary_of(seq, self.bodies.get(seq)?))));
            } else {
                store.summarize(self.log, run, &mut summaries)?;
            }
        }
        Ok(summaries)
    }
}

#[inline(always)]
pub fn summary_of(seq: Seq, message: &Message) -> Summary {
    Summary {
        seq,
        deadline: message.expiration.max(0),
        size: message.payload_len() as u32,
        key_hash: message.correlation_id.as_ref().map_or(0, |id| key_hash(id.as_bytes())),
        priority: message.clamped_priority(),
    }
}

/// Walks the index for any number of stored messages, in bounded memory.
pub fn for_each_summary(
    store: &mut dyn Store,
    log: Id,
    seqs: &SeqSet,
    mut visit: impl FnMut(&Summary),
) -> Result<(), StoreError> {
    let (mut from, mut summaries) = (0, Vec::new());
    while seqs.first_from(from).is_some() {
        store.summarize(log, &seqs.iter_from(from).take(4096).collect::<Vec<_>>(), &mut summaries)?;
        from = summaries.last().map_or(Seq::MAX, |last| last.seq + 1);
        summaries.drain(..).for_each(|summary| visit(&summary));
    }
    Ok(())
}

/// Joins neighbouring releases into ranges on their way to the store. The last goes when this is dropped.
pub struct Releases<'a> {
    store: &'a mut dyn Store,
    reader: Id,
    seqs: Range<Seq>,
}

impl<'a> Releases<'a> {
    pub fn to(store: &'a mut dyn Store) -> Self {
        Self { store, reader: 0, seqs: 0..0 }
    }

    #[inline]
    pub fn add(&mut self, reader: Id, seq: Seq) {
        if (reader, seq) != (self.reader, self.seqs.end) {
            self.flush();
            (self.reader, self.seqs.start) = (reader, seq);
        }
        self.seqs.end = seq + 1;
    }

    #[inline]
    fn flush(&mut self) {
        if !self.seqs.is_empty() {
            self.store.release(self.reader, self.seqs.clone());
        }
    }
}

impl Drop for Releases<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}

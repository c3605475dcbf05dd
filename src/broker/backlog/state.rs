//! The state of one backlog: the messages that it still owes, and the consumers that are bound to it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::bindings::Bindings;
use super::bodies::Bodies;
use super::consumer::Consumer;
use super::correlation::CorrelationIndex;
use super::delivered::Delivered;
use super::duplicates::Duplicates;
use super::expiry::Expiry;
use super::lane::{LANES_MAX, Lane, Slot, lane_of};
use super::role::{Filter, Role};
use crate::broker::commit::{CommitNumber, Held, PendingOutput, Releases, StoreHandle, summary_of};
use crate::broker::memory::{Memory, MessageRef};
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey, OfBacklog, Table};
use crate::broker::tasks::{Task, Tasks, millis};
use crate::command::{Message, Messages, Millis};
use crate::config::Policy;
use crate::store::{Id, Metadata, Seq, SeqSet, StoreError, Summary};

pub type Backlogs = Table<OfBacklog, Backlog>;

pub struct Backlog {
    destination: DestinationKey,
    pub(super) log: Id,
    /// The id of the backlog's reader in the store.
    reader: Id,
    pub(super) role: Role,
    is_journalled: bool,
    pub(super) policy: Arc<Policy>,
    filter: Filter,
    /// The lane of the highest priority comes first.
    pub(super) lanes: Box<[Lane]>,
    /// The payload of the live messages. After a restart it is counted again only if a policy depends on it.
    pub(super) bytes: u64,
    pub(super) bodies: Bodies,
    pub(super) bindings: Bindings,
    expiry: Expiry,
    pub(super) is_paused: bool,
    /// When dispatch starts at the latest, while a queue waits for more consumers.
    pub(super) starts_at: Option<Millis>,
    /// Dispatch is held by each closed consumer that still returns messages, and while the record of deliveries is
    /// not durable.
    pub(super) holds: u32,
    /// Whether the backlog is in the list of those to dispatch.
    pub(super) is_dirty: bool,
    /// When a dispatch that could not finish will continue.
    pub(super) resumes_at: Option<Millis>,
    /// Whether consumers have fallen behind, and messages have been waiting ever since.
    is_slow: bool,
    /// How many messages a subscriber has lost by falling too far behind.
    discarded: u64,
    /// A subscriber that is losing messages gets no advisory about that, because each would push out a further one.
    pub is_discarding: bool,
    /// The redelivery counts of the waiting messages that have been delivered before.
    pub(super) redeliveries: BTreeMap<Seq, u32>,
    /// No message at or after a barrier's sequence is dispatched until the barrier's commit is durable.
    barriers: VecDeque<(CommitNumber, Seq)>,
    pub(super) correlations: CorrelationIndex,
    pub(super) duplicates: Option<Box<Duplicates>>,
    /// Only a backlog whose policy has `persist_jms_redelivered` keeps this record.
    pub(super) delivered: Option<Box<Delivered>>,
    /// The live messages that prepared transactions have acknowledged.
    prepared: SeqSet,
}

impl Backlog {
    /// `is_stored` says whether the store has the metadata of the destination.
    pub fn new(
        destination: DestinationKey,
        log: Id,
        reader: Id,
        role: Role,
        policy: Arc<Policy>,
        is_stored: bool,
    ) -> Self {
        let has_priorities =
            policy.prioritized_messages && !matches!(role, Role::History | Role::Position { .. });
        let is_journalled = is_stored && !matches!(role, Role::Subscriber);
        Self {
            delivered: (is_journalled && policy.persist_jms_redelivered).then(Box::default),
            prepared: SeqSet::default(),
            starts_at: None,
            lanes: (0..if has_priorities { LANES_MAX } else { 1 }).map(|_| Lane::default()).collect(),
            duplicates: (matches!(role, Role::Queue) && !policy.enable_audit).then(Box::default),
            bodies: Bodies::new(!matches!(role, Role::Queue)),
            is_journalled,
            destination,
            log,
            reader,
            role,
            policy,
            filter: Filter::default(),
            bytes: 0,
            bindings: Bindings::default(),
            expiry: Expiry::default(),
            is_paused: false,
            holds: 0,
            is_dirty: false,
            resumes_at: None,
            is_slow: false,
            discarded: 0,
            is_discarding: false,
            redeliveries: BTreeMap::new(),
            barriers: VecDeque::new(),
            correlations: CorrelationIndex::default(),
        }
    }

    #[inline]
    pub fn destination(&self) -> DestinationKey {
        self.destination
    }

    #[inline]
    pub fn reader(&self) -> Id {
        self.reader
    }

    #[inline]
    pub fn role(&self) -> &Role {
        &self.role
    }

    #[inline]
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    #[inline]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Delays dispatch for a queue's first consumer, or ends that delay, as the policy asks. Call it after each bind.
    pub fn await_consumers(&mut self, key: BacklogKey, now: Millis, tasks: &mut Tasks) {
        /// This is ActiveMQ's default.
        const WAIT_FOR_CONSUMERS: Millis = 1000;
        let (time, wanted) =
            (self.policy.time_before_dispatch_starts, self.policy.consumers_before_dispatch_starts);
        let count = self.consumer_count() as u64;
        if wanted.is_some_and(|wanted| count >= wanted) {
            // The task runs in any case, because the earlier consumers have to be offered messages too.
            if self.starts_at.is_some() {
                tasks.plan_once(&mut self.starts_at, now, Task::StartDispatch(key));
            }
        } else if count == 1 && matches!(self.role, Role::Queue) && (time.is_some() || wanted.is_some()) {
            tasks.withdraw(&mut self.starts_at, Task::StartDispatch(key));
            let at = now.saturating_add(time.map_or(WAIT_FOR_CONSUMERS, millis));
            tasks.plan_once(&mut self.starts_at, at, Task::StartDispatch(key));
        }
    }

    /// Ends a wait for consumers no later than a new policy would.
    pub(super) fn shorten_wait_for_consumers(&mut self, key: BacklogKey, now: Millis, tasks: &mut Tasks) {
        if self.starts_at.is_some() {
            let is_complete = self
                .policy
                .consumers_before_dispatch_starts
                .is_some_and(|it| self.consumer_count() as u64 >= it);
            let time = self.policy.time_before_dispatch_starts.filter(|_| !is_complete).map_or(0, millis);
            tasks.plan_once(&mut self.starts_at, now.saturating_add(time), Task::StartDispatch(key));
        }
    }

    /// Returns when dispatch starts at the latest, while the queue waits for more consumers.
    #[cfg(feature = "admin")]
    pub fn starts_at(&self) -> Option<Millis> {
        self.starts_at
    }

    pub fn start_dispatch(&mut self) {
        self.starts_at = None;
    }

    /// Whether a consumer is slow. As in ActiveMQ, a non-durable subscriber is so only once more than a further window
    /// was waiting when a message came.
    pub fn outpaces(&self, consumer: &Consumer) -> bool {
        let prefetch = u64::from(consumer.prefetch());
        let kept = self.policy.pending_message_limit.map_or(u64::MAX, |limit| limit.saturating_add(1));
        let is_far_behind =
            || prefetch > 1 && (self.is_slow || (self.waiting() - self.hidden()).min(kept) > prefetch + 1);
        prefetch > 0
            && !consumer.has_credit()
            && self.has_visible_waiting()
            && (self.is_durable() || is_far_behind())
    }

    /// Takes over the stored record of deliveries, and returns whether the policy still asks for one.
    pub fn restore_delivered(&mut self, id: Id, seqs: SeqSet) -> bool {
        let restored = Delivered { id: Some(id), before_restart: seqs.clone(), seqs };
        self.delivered.as_deref_mut().map(|delivered| *delivered = restored).is_some()
    }

    /// Stores the record of deliveries, and holds dispatch until it is durable.
    pub fn store_delivered(
        &mut self,
        key: BacklogKey,
        fresh_id: Id,
        store: &mut StoreHandle,
        output: &mut PendingOutput,
    ) {
        let Some(delivered) = &mut self.delivered else { return };
        let metadata = Metadata::Delivered { reader: self.reader, seqs: delivered.seqs.clone() };
        store.define(*delivered.id.get_or_insert(fresh_id), metadata);
        self.hold();
        output.hold(Held::Dispatch(key));
    }

    /// Returns the id under which the store has the record of deliveries.
    pub fn delivered_id(&self) -> Option<Id> {
        self.delivered.as_ref()?.id
    }

    pub fn prepared(&self) -> &SeqSet {
        &self.prepared
    }

    pub fn set_prepared(&mut self, seq: Seq, is_prepared: bool) {
        _ = if is_prepared { self.prepared.insert(seq) } else { self.prepared.remove(seq) };
    }

    /// Stops dispatch until [`Self::release_hold`].
    pub fn hold(&mut self) {
        self.holds += 1;
    }

    pub fn release_hold(&mut self) {
        self.holds -= 1;
    }

    /// Whether the backlog's persistent messages survive a restart.
    #[inline]
    pub fn is_journalled(&self) -> bool {
        self.is_journalled
    }

    /// Whether the backlog outlives its consumers, and keeps each message until it is acknowledged.
    #[inline]
    pub fn is_durable(&self) -> bool {
        !matches!(self.role, Role::Subscriber)
    }

    /// Returns a position's count of missed messages.
    pub fn missed_mut(&mut self) -> Option<&mut u64> {
        if let Role::Position { missed, .. } = &mut self.role { Some(missed) } else { None }
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    pub fn set_slow(&mut self, is_slow: bool) {
        self.is_slow = is_slow;
    }

    /// Counts a message that a slow subscriber has lost, and returns the new count.
    pub fn count_discarded(&mut self) -> u64 {
        self.discarded += 1;
        self.discarded
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Counts the live messages, including those in flight.
    pub fn depth(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.live.len()).sum()
    }

    pub fn waiting(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.waiting.len()).sum()
    }

    /// Counts the messages that are reserved for the owners of their groups.
    pub fn reserved(&self) -> u64 {
        self.bindings.reserved_count()
    }

    pub fn is_waiting(&self, seq: Seq) -> bool {
        self.lanes.iter().any(|lane| lane.waiting.contains(seq))
    }

    /// Whether any message waits for a consumer, and not merely for a sync.
    pub fn has_visible_waiting(&self) -> bool {
        self.lanes.iter().any(|lane| lane.waiting.first().is_some_and(|seq| seq < self.visible_end()))
    }

    /// Returns the oldest visible message of the lowest priority, which is the first that a slow subscriber loses.
    pub fn least_urgent(&self) -> Option<Seq> {
        self.lanes.iter().rev().find_map(|lane| lane.waiting.first().filter(|seq| *seq < self.visible_end()))
    }

    /// Returns the live messages that the store has.
    pub fn stored(&self) -> SeqSet {
        let mut seqs: SeqSet = self.lanes.iter().flat_map(|lane| lane.live.runs_from(0)).collect();
        self.bodies.resident.seqs().for_each(|seq| _ = seqs.remove(seq));
        seqs
    }

    /// Returns the payload of the live messages.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Estimates the room that the live messages would take in a store.
    pub fn weight(&self) -> u64 {
        self.bytes + self.depth() * size_of::<Message>() as u64
    }

    /// Returns the memory of the messages that the store does not have.
    pub fn resident_bytes(&self) -> usize {
        self.bodies.resident.bytes()
    }

    /// Returns the memory of the resident messages and of the page.
    pub fn memory_bytes(&self) -> usize {
        self.bodies.bytes()
    }

    #[inline]
    pub fn has_consumers(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub fn consumer_count(&self) -> usize {
        self.bindings.table.len()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.bindings.consumers()
    }

    #[cfg(feature = "admin")]
    pub fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    #[inline]
    pub fn slot_of(&self, summary: &Summary) -> Slot {
        let lane = if self.lanes.len() > 1 { lane_of(summary.priority) } else { 0 };
        Slot { seq: summary.seq, size: summary.size, lane }
    }

    /// Whether the backlog may keep that many more bytes in memory. A history may not, because later subscribers
    /// inherit its messages from the store.
    #[inline]
    pub fn may_hold(&self, bytes: usize, memory: &Memory) -> bool {
        !matches!(self.role, Role::History) && memory.allows(self.bodies.resident.bytes() + bytes)
    }

    /// Whether the backlog would leave a message to the store, instead of keeping it in memory.
    #[inline]
    pub fn needs_store(&self, message: &Message, footprint: usize, memory: &Memory) -> bool {
        (message.persistent && self.is_journalled) || !self.may_hold(footprint, memory)
    }

    /// Adds a message. `is_stored` says whether the store has it for this backlog's reader.
    #[inline(always)]
    pub fn push(&mut self, summary: &Summary, mut message: MessageRef, is_stored: bool, memory: &Memory) {
        let slot = self.slot_of(summary);
        if self.bodies.shares(slot.size as usize) {
            message = memory.share_large(self.log, slot.seq, &message);
        }
        let lane = &mut self.lanes[usize::from(slot.lane)];
        lane.insert(slot.seq);
        self.bytes += u64::from(slot.size);
        if !is_stored {
            self.bodies.resident.push(slot.seq, message);
        } else if !self.bindings.is_empty() && lane.waiting.len() <= self.policy.max_page_size as u64 {
            self.bodies.offer_to_page(slot.seq, message, self.policy.max_page_size, memory);
        }
    }

    /// Whether a newly pushed message calls for a dispatch that is not planned yet.
    #[inline(always)]
    pub fn wants_dispatch(&self, seq: Seq) -> bool {
        !self.is_dirty && !self.bindings.is_empty() && seq < self.visible_end()
    }

    /// Whether a policy depends on the payload of the live messages.
    pub(super) fn counts_bytes(&self) -> bool {
        match self.role {
            Role::History => self.policy.retention.is_some_and(|retention| retention.bytes.is_some()),
            _ => self.policy.max_bytes.is_some(),
        }
    }

    /// Adds messages that the store has for the reader already. The index is read only if a policy needs it.
    pub fn adopt(&mut self, seqs: &SeqSet, store: &mut StoreHandle) -> Result<(), StoreError> {
        let counts_bytes = self.counts_bytes();
        if let ([lane], false) = (&mut *self.lanes, counts_bytes) {
            *lane = Lane { live: seqs.clone(), waiting: seqs.clone() };
            return Ok(());
        }
        store.for_each_summary(self.log, seqs, |summary| {
            let slot = self.slot_of(summary);
            self.lanes[usize::from(slot.lane)].insert(slot.seq);
            self.bytes += u64::from(slot.size);
        })
    }

    /// Holds back `seq` and all later messages until the current commit is durable.
    #[inline]
    pub fn raise_barrier(&mut self, key: BacklogKey, seq: Seq, output: &mut PendingOutput) {
        if self.barriers.back().is_none_or(|(commit, _)| *commit != output.current_commit()) {
            self.barriers.push_back((output.current_commit(), seq));
            output.hold(Held::Barrier(key));
        }
    }

    pub fn lift_barrier(&mut self) {
        self.barriers.pop_front();
    }

    /// Returns the first sequence that consumers may not see yet.
    #[inline]
    pub fn visible_end(&self) -> Seq {
        self.barriers.front().map_or(Seq::MAX, |(_, seq)| *seq)
    }

    /// Whether a later dispatch may find more of the visible messages than the last one did, even if no command arrives.
    pub fn is_unsettled(&self) -> bool {
        self.is_dirty || self.holds > 0 || self.resumes_at.is_some()
    }

    /// Whether messages of this commit or an earlier one still wait for their sync. Under a steady load there is always
    /// some barrier, so nothing may wait for them all to be gone.
    pub fn hides_messages_of(&self, commit: CommitNumber) -> bool {
        self.barriers.front().is_some_and(|(oldest, _)| *oldest <= commit)
    }

    /// Counts the messages that wait for their sync.
    pub fn hidden(&self) -> u64 {
        let runs = self.lanes.iter().flat_map(|lane| lane.waiting.runs_within(self.visible_end()..Seq::MAX));
        runs.map(|run| run.end - run.start).sum()
    }

    /// Takes a waiting message out of dispatch, until it is settled or put back.
    #[inline(always)]
    pub fn claim(&mut self, slot: Slot) {
        self.lanes[usize::from(slot.lane)].waiting.remove(slot.seq);
        self.bodies.unpage(slot.seq);
        if !self.redeliveries.is_empty() {
            self.redeliveries.remove(&slot.seq);
        }
    }

    /// Returns how often a waiting message has been delivered before.
    #[inline]
    pub fn redeliveries(&self, seq: Seq) -> u32 {
        let before_restart =
            || self.delivered.as_ref().is_some_and(|it| it.before_restart.contains(seq)).into();
        self.redeliveries.get(&seq).copied().unwrap_or_else(before_restart)
    }

    /// Makes a claimed message wait again, at its original position.
    pub fn put_back(&mut self, slot: Slot, redeliveries: u32) {
        self.lanes[usize::from(slot.lane)].waiting.insert(slot.seq);
        self.bindings.revisit(slot.lane.into(), slot.seq);
        if redeliveries > 0 {
            self.redeliveries.insert(slot.seq, redeliveries);
        }
    }

    /// Makes the messages that are reserved for the owners of groups wait again. Returns whether there were any.
    pub fn cancel_reservations(&mut self) -> bool {
        self.bindings.cancel_reservations(&mut self.lanes)
    }

    /// Whether messages that were reserved have yet to be made to wait again. A dispatch does that.
    pub fn has_cancelled(&self) -> bool {
        self.bindings.has_cancelled()
    }

    /// Removes a claimed message for good.
    pub fn settle(&mut self, slot: Slot, releases: &mut Releases<'_>) {
        self.settle_run(slot.lane.into(), slot.seq..slot.seq + 1, slot.size.into(), releases);
    }

    /// Removes consecutive claimed messages of one lane, whose payloads add up to `bytes`.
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

    /// Plans a sweep for when `deadline` has passed, but no sooner than the policy's period from now.
    #[inline]
    pub fn watch_expiry(&mut self, key: BacklogKey, deadline: Millis, now: Millis, tasks: &mut Tasks) {
        self.expiry.watch(key, deadline, now, millis(self.policy.expire_messages_period), tasks);
    }

    /// A sweep skips the messages in flight, so one that comes back needs another sweep.
    pub fn watch_returned_expiry(&mut self, key: BacklogKey, now: Millis, tasks: &mut Tasks) {
        if self.expiry.is_needed {
            self.watch_expiry(key, now, now, tasks);
        }
    }

    pub fn cancel_sweep(&mut self, key: BacklogKey, tasks: &mut Tasks) {
        tasks.withdraw(&mut self.expiry.planned, Task::Expire(key));
    }

    pub fn is_sweeping(&self) -> bool {
        self.expiry.is_sweeping()
    }

    /// Returns the next `count` waiting messages of the sweep, and moves the sweep past them. While reservations are
    /// being cancelled, the slice goes to that instead.
    pub fn begin_sweep_slice(&mut self, count: usize) -> Vec<Seq> {
        self.expiry.planned = None;
        self.expiry.has_begun = true;
        if self.expiry.position == (0, 0) {
            self.bindings.restore_cancelled(count, &mut self.lanes);
            if self.bindings.has_cancelled() {
                return Vec::new();
            }
        }
        let (lane, from) = self.expiry.position;
        let seqs: Vec<Seq> = self.lanes[lane].waiting.iter_from(from).take(count).collect();
        self.expiry.position = seqs.last().map_or((lane + 1, 0), |last| (lane, last + 1));
        seqs
    }

    /// Makes the sweep's next slice start at `seq`, which the current slice has not got to.
    pub fn pause_sweep_at(&mut self, seq: Seq) {
        self.expiry.position.1 = seq;
    }

    /// Plans the next slice or, after the last one, the next sweep.
    pub fn end_sweep_slice(&mut self, key: BacklogKey, now: Millis, tasks: &mut Tasks) {
        if self.expiry.position.0 < self.lanes.len() {
            tasks.plan_once(&mut self.expiry.planned, now, Task::Expire(key));
        } else if let Some(deadline) = self.expiry.end_sweep() {
            self.watch_expiry(key, deadline, now, tasks);
        }
    }

    /// Copies the live messages at a non-empty prefix of `seqs`, which must ascend. The page stays as it is.
    pub fn read(
        &self,
        seqs: &[Seq],
        bytes_max: usize,
        store: &mut StoreHandle,
    ) -> Result<Messages, StoreError> {
        let in_memory = seqs.iter().map_while(|seq| self.bodies.get(*seq));
        let messages: Messages = in_memory.map(|message| Message::clone(message).into_box()).collect();
        if !messages.is_empty() || seqs.is_empty() {
            return Ok(messages);
        }
        let stored = seqs.iter().take_while(|seq| self.bodies.resident.get(**seq).is_none()).count();
        store.read(self.log, &seqs[..stored], bytes_max)
    }

    pub fn read_one(&self, seq: Seq, store: &mut StoreHandle) -> Result<Box<Message>, StoreError> {
        Ok(self.read(&[seq], 1, store)?.pop().expect("a read gives at least one message"))
    }

    /// Returns the summaries of the live messages at `seqs`, which must ascend.
    pub fn summarize(&self, seqs: &[Seq], store: &mut StoreHandle) -> Result<Vec<Summary>, StoreError> {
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

    /// Claims those of `seqs` that are waiting, and returns their slots. They must all be in the store.
    pub fn claim_stored(&mut self, seqs: &SeqSet, store: &mut StoreHandle) -> Result<Vec<Slot>, StoreError> {
        let (waiting, mut slots) =
            (seqs.iter_from(0).filter(|seq| self.is_waiting(*seq)).collect(), Vec::new());
        store.for_each_summary(self.log, &waiting, |summary| slots.push(self.slot_of(summary)))?;
        slots.iter().for_each(|slot| self.claim(*slot));
        Ok(slots)
    }
}

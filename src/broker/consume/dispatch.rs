//! Dispatches the backlogs that have changed, and wakes the consumers that have room again.

use crate::broker::Broker;
use crate::broker::backlog::{Browsed, Dispatching, Outcome, Reading, Source, Work};
use crate::broker::budget::{
    Allowance, BYTES_PER_UNIT, COPY, LOOK, PUSH, UNITS_PER_DISPATCH, UNITS_PER_TURN,
};
use crate::broker::commit::Held;
use crate::broker::peer::{OutputSink, PeerId};
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::Task;
use crate::broker::trace::Loss;

/// A consumer with a smaller prefetch runs out of messages within one round trip.
const SHORT_PREFETCH: u32 = 32;
/// The cost of turning to one more backlog or consumer, whose state is seldom in the processor's cache.
const VISIT: usize = 12 * LOOK;

impl Broker {
    /// Hands over the pending output, and dispatches the backlogs that have changed since the last call. What the
    /// turn has no budget for is deferred.
    pub fn dispatch(&mut self, out: &mut impl OutputSink) {
        let mut has_worked = false;
        loop {
            self.output.flush(out);
            let Some((work, allowance)) = self.next_work() else { break };
            let units = match work {
                Work::Backlog(key) => self.dispatch_backlog(key, out),
                Work::Consumer(key) => {
                    let units = self.browse(key, out);
                    self.unblock_next_binding(key);
                    units
                }
            };
            #[cfg(feature = "network")]
            self.settle_unsent();
            self.budget.charge_dispatch(allowance, VISIT + units);
            has_worked = true;
        }
        if !self.ready.pulls().is_empty() {
            self.answer_pulls(has_worked);
            self.output.flush(out);
        }
    }

    /// Returns the next work that this turn has budget for. Half of the allowance for fresh work is kept for the
    /// sources that have nothing deferred, so that a light client is served however late in the turn it comes.
    #[inline]
    fn next_work(&mut self) -> Option<(Work, Allowance)> {
        while let Some(work) = self.ready.pop() {
            if self.budget.used_of(Allowance::Fresh) < UNITS_PER_TURN / 2 || !self.defer(work, false) {
                return Some((work, Allowance::Fresh));
            }
        }
        let deferred = self.ready.deferred();
        if deferred.is_empty() {
            return None;
        }
        let has_budget = |allowance| self.budget.used_of(allowance) < UNITS_PER_TURN;
        if has_budget(Allowance::Fresh)
            && let Some(work) = deferred.pop_newcomer()
        {
            return Some((work, Allowance::Fresh));
        }
        has_budget(Allowance::Deferred).then(|| Some((deferred.pop()?, Allowance::Deferred)))?
    }

    /// Defers work, and returns whether it did. Work that concerns no consumer takes no time, and an advisory about
    /// a temporary destination must not be overtaken.
    #[cold]
    fn defer(&mut self, work: Work, was_served: bool) -> bool {
        let source = match work {
            Work::Consumer(key) => self.consumers.get(key).map(|consumer| Source::Peer(consumer.peer())),
            Work::Backlog(key) => self.backlogs.get(key).and_then(|backlog| {
                let (topic, first) = (backlog.destination(), backlog.consumers().next());
                match first.map(|key| &self.consumers[key]) {
                    None if !was_served => None,
                    Some(consumer) if consumer.overtakes() && !was_served => None,
                    Some(consumer) if self.destinations[topic].backlogs().len() == 1 => {
                        Some(Source::Peer(consumer.peer()))
                    }
                    _ => Some(Source::Topic(topic)),
                }
            }),
        };
        source.inspect(|source| self.ready.deferred().push(*source, work, was_served)).is_some()
    }

    /// Gives a backlog one slice, and returns the units of work that it took.
    fn dispatch_backlog(&mut self, key: BacklogKey, out: &mut impl OutputSink) -> usize {
        let has_bystanders = self.has_bystanders();
        let Some(backlog) = self.backlogs.get_mut(key) else { return 0 };
        #[cfg(feature = "network")]
        let out = &mut crate::broker::network::Forwarding {
            out,
            network: &mut self.network,
            own_id: self.ids.broker(),
        };
        #[cfg(feature = "admin")]
        let out = &mut crate::broker::manage::Tap {
            out,
            tracer: &mut self.tracer,
            inboxes: &mut self.inboxes,
            awaits_ack: backlog.is_durable().then_some(key),
            scene: (self.now, &self.clients, &self.settings.access),
        };
        let mut context = Dispatching {
            key,
            has_bystanders,
            has_siblings: self.destinations[backlog.destination()].backlogs().len() > 1,
            now: self.now,
            consumers: &mut self.consumers,
            store: &mut self.store,
            memory: &self.memory,
            out,
            outcome: Outcome::default(),
        };
        backlog.dispatch(&mut context, &mut self.tasks);
        let mut units = context.outcome.units();
        self.messages_set_aside += context.outcome.set_aside;
        let Outcome { delivered, rejects, consumed, has_recorded, mut is_interrupted, .. } = context.outcome;
        self.consumers.plan_memory_retry(self.now, &mut self.tasks);
        let (destination, is_subscriber) = (backlog.destination(), !backlog.is_durable());
        let watches_pace =
            backlog.policy().advisory_for_slow_consumers || backlog.policy().abort_slow_consumers.is_some();
        if has_recorded {
            let id = self.ids.draw(&mut self.store);
            backlog.store_delivered(key, id, &mut self.store, &mut self.output);
        }
        if backlog.has_groups() {
            let (backlogs, ready) = (&mut self.backlogs, &mut self.ready);
            self.group_share.enforce(key, delivered as usize, self.now, backlogs, ready, &self.memory);
        }
        self.destinations.count(destination, |counters| {
            counters.dispatched += delivered;
            counters.dequeued += if is_subscriber { delivered } else { 0 };
        });
        for (slot, reject) in rejects {
            self.reject(key, slot, reject);
        }
        for message in consumed {
            self.advise_consumed(destination, &message);
        }
        if watches_pace {
            units += self.backlogs[key].consumer_count() * LOOK;
            self.advise_if_slow(key);
            self.note_lapses(key);
        }
        if is_subscriber {
            let dropping = self.enforce_pending_limit(key);
            units += dropping;
            is_interrupted |= dropping >= UNITS_PER_DISPATCH && self.backlogs[key].interrupt();
        }
        if is_interrupted {
            self.defer(Work::Backlog(key), true);
        }
        units
    }

    /// Sends a browser one slice of messages, and plans the next slice if it has room for more. Returns the units
    /// of work that it took.
    fn browse(&mut self, key: ConsumerKey, out: &mut impl OutputSink) -> usize {
        match self.consumers.browse(key, &self.backlogs, &mut self.store, self.now, out) {
            Browsed::Idle => {}
            Browsed::AtBarrier => self.output.hold(Held::Browser(key)),
            Browsed::Unfinished(units) => {
                self.tasks.plan(self.now, Task::Browse(key));
                return units;
            }
            Browsed::Finished => self.send_null_dispatch(key),
        }
        0
    }

    pub(in crate::broker) fn resume_dispatch(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.note_resumed();
            self.ready.mark_dirty(key, backlog);
        }
    }

    pub(in crate::broker) fn begin_replay(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.begin_replay();
            self.ready.mark_dirty(key, backlog);
        }
    }

    pub(in crate::broker) fn start_dispatch(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.start_dispatch();
            self.ready.mark_dirty(key, backlog);
        }
    }

    /// Offers a consumer messages again. Every rule that may give a consumer room must call this.
    #[inline]
    pub(in crate::broker) fn wake(&mut self, key: ConsumerKey) {
        match self.consumers.get(key).map(|consumer| consumer.reading()) {
            Some(Reading::Browse(_)) => self.ready.push_consumer(key),
            Some(_) => self.unblock_next_binding(key),
            None => {}
        }
    }

    #[inline]
    fn unblock_next_binding(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.unblock_next(key, &mut self.backlogs, &mut self.ready) {
            self.is_urgent |= consumer.prefetch() < SHORT_PREFETCH;
        }
    }

    /// Counts the messages that could not be delivered, because the store is damaged.
    #[cfg(feature = "postgres")]
    pub fn messages_set_aside(&self) -> u64 {
        self.messages_set_aside
    }

    /// Whether a consumer that has nothing left to work on waits for the end of the peer's congestion.
    pub fn has_starved_consumer(&self, peer: PeerId) -> bool {
        self.consumers.has_starved(peer)
    }

    /// Resumes deliveries to a peer whose output has drained.
    pub fn decongest(&mut self, peer: PeerId) {
        self.consumers.decongest(peer).into_iter().for_each(|key| self.wake(key));
    }

    /// Drops the oldest messages of a non-durable subscriber that has fallen too far behind, for one slice. Returns
    /// the units of work that it took.
    #[inline]
    fn enforce_pending_limit(&mut self, key: BacklogKey) -> usize {
        let Some(backlog) = self.backlogs.get(key).filter(|it| it.depth() > 0 && !it.is_unsettled()) else {
            return 0;
        };
        // As with memory, no subscriber may have more of the store than is left for the others.
        let share = self.store.free_bytes().saturating_add(backlog.resident_bytes() as u64);
        let bytes_max = backlog.policy().pending_bytes_limit.min(share);
        let Some(consumer) = backlog.consumers().next().map(|key| &self.consumers[key]) else { return 0 };
        let own_limit = match consumer.info().maximum_pending_message_limit {
            limit @ 1.. => limit as u64,
            _ => u64::MAX,
        };
        // A bridge that missed an advisory would have the wrong demand for good.
        let is_limited = !(consumer.is_advisory() && consumer.info().network_subscription);
        let count_max =
            backlog.policy().pending_message_limit.filter(|_| is_limited).map_or(u64::MAX, |limit| {
                let credit = if consumer.is_presettled { 0 } else { consumer.credit() };
                limit.min(own_limit).saturating_add(credit + backlog.hidden())
            });
        let (peer, is_advisory, is_tracing, mut units) =
            (consumer.peer(), consumer.is_advisory(), self.is_tracing(), 0);
        while units < UNITS_PER_DISPATCH
            && let Some(backlog) = self.backlogs.get_mut(key)
            && (backlog.depth() > count_max || (backlog.depth() > 1 && backlog.weight() > bytes_max))
            && let Some(seq) = backlog.least_urgent()
            && let Ok([summary]) = backlog.summarize(&[seq], &mut self.store).as_deref()
        {
            // Dead letters for what is dropped to save space would take that very space.
            let (wants_advisory, wants_letter) =
                (backlog.policy().advisory_for_discarding_messages, backlog.depth() > count_max);
            let dropped = (wants_advisory || wants_letter || is_tracing)
                .then(|| backlog.read_one(seq, &mut self.store).ok())
                .flatten();
            backlog.discard(backlog.slot_of(summary), &mut self.store.releases());
            let discarded = backlog.count_discarded();
            if discarded == 1 {
                let name = self.destinations[backlog.destination()].name();
                log::warn!("a subscriber of {name} is too slow, and its oldest messages are being dropped");
            }
            units += PUSH;
            if !is_advisory {
                self.note_loss(dropped.as_deref(), Loss::PendingLimit, Some(peer));
            }
            let Some(message) = dropped else { continue };
            units += COPY + message.payload_len() / BYTES_PER_UNIT;
            self.backlogs[key].is_discarding = true;
            if wants_advisory {
                units += 3 * COPY;
                self.advise_discarded(key, &message, discarded);
            }
            if wants_letter {
                units += self.dead_letter_discarded((key, seq), &message);
            }
            self.backlogs[key].is_discarding = false;
        }
        units
    }
}

//! Dispatches the backlogs that have changed, and wakes the consumers that have room again.

use crate::broker::Broker;
use crate::broker::backlog::{Browsed, Dispatching, Outcome, Reading};

use crate::broker::peer::{OutputSink, PeerId};
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::Task;

/// A consumer with a smaller prefetch runs out of messages within one round trip.
const SHORT_PREFETCH: u32 = 32;

impl Broker {
    /// Hands over the pending output, and dispatches every backlog that has changed since the last call.
    pub fn dispatch(&mut self, out: &mut impl OutputSink) {
        loop {
            self.output.flush(out);
            if let Some(backlog) = self.ready.pop_dirty() {
                self.dispatch_backlog(backlog, out);
            } else if let Some(consumer) = self.ready.pop_consumer() {
                self.browse(consumer, out);
                self.unblock_next_binding(consumer);
            } else {
                break;
            }
        }
        if self.ready.has_pulls() {
            self.answer_pulls();
            self.output.flush(out);
        }
    }

    fn dispatch_backlog(&mut self, key: BacklogKey, out: &mut impl OutputSink) {
        let Some(backlog) = self.backlogs.get_mut(key) else { return };
        let mut context = Dispatching {
            key,
            now: self.now,
            groups_max: self.settings.limits.groups_per_queue,
            consumers: &mut self.consumers,
            store: &mut self.store,
            memory: &self.memory,
            out,
            outcome: Outcome::default(),
        };
        backlog.dispatch(&mut context, &mut self.tasks);
        let Outcome { delivered, rejects, consumed, .. } = context.outcome;
        let (destination, is_subscriber) = (backlog.destination(), !backlog.is_durable());
        let watches_pace = backlog.policy().advisory_for_slow_consumers;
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
            self.advise_if_slow(key);
        }
        if is_subscriber {
            self.enforce_pending_limit(key);
        }
    }

    /// Sends a browser one slice of messages, and plans the next slice if it has room for more.
    fn browse(&mut self, key: ConsumerKey, out: &mut impl OutputSink) {
        match self.consumers.browse(key, &self.backlogs, &mut self.store, self.now, out) {
            Browsed::Idle => {}
            Browsed::Unfinished => self.tasks.plan(self.now, Task::Browse(key)),
            Browsed::Finished => self.send_null_dispatch(key),
        }
    }

    pub(in crate::broker) fn resume_dispatch(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.note_resumed();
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

    /// Resumes deliveries to a peer whose output has drained.
    pub fn decongest(&mut self, peer: PeerId) {
        self.consumers.decongest(peer).into_iter().for_each(|key| self.wake(key));
    }

    /// Drops the oldest messages of a non-durable subscriber that has fallen too far behind.
    #[inline]
    fn enforce_pending_limit(&mut self, key: BacklogKey) {
        let Some(backlog) = self.backlogs.get(key).filter(|it| it.depth() > 0 && !it.is_unsettled()) else {
            return;
        };
        // As with memory, no subscriber may have more of the store than is left for the others.
        let share = self.store.free_bytes().saturating_add(backlog.resident_bytes() as u64);
        let bytes_max = backlog.policy().pending_bytes_limit.min(share);
        let Some(consumer) = backlog.consumers().next().map(|key| &self.consumers[key]) else { return };
        let own_limit = match consumer.info().maximum_pending_message_limit {
            limit @ 1.. => limit as u64,
            _ => u64::MAX,
        };
        let count_max = (backlog.policy().pending_message_limit)
            .map_or(u64::MAX, |limit| limit.min(own_limit).saturating_add(consumer.credit()));
        while let Some(backlog) = self.backlogs.get_mut(key)
            && (backlog.depth() > count_max || (backlog.depth() > 1 && backlog.weight() > bytes_max))
            && let Some(seq) = backlog.least_urgent()
            && let Ok([summary]) = backlog.summarize(&[seq], &mut self.store).as_deref()
        {
            let wants_advisory = backlog.policy().advisory_for_discarding_messages;
            let dropped = wants_advisory.then(|| backlog.read_one(seq, &mut self.store).ok()).flatten();
            backlog.discard(backlog.slot_of(summary), &mut self.store.releases());
            let discarded = backlog.count_discarded();
            if discarded == 1 {
                let name = self.destinations[backlog.destination()].name();
                log::warn!("a subscriber of {name} is too slow, and its oldest messages are being dropped");
            }
            dropped.iter().for_each(|message| self.advise_discarded(key, message, discarded));
        }
    }
}

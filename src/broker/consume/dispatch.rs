//! Dispatches what was touched, and wakes consumers that have room again.

use crate::broker::backlog::consumer::{Pull, Reading};
use crate::broker::backlog::{Dispatching, Reject, Releases, Role};
use crate::broker::commit::output::Output;
use crate::broker::consume::dead_letter::Cause;
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::Task;
use crate::broker::{Broker, OutputSink, PeerId, required};
use crate::command::{ConsumerControl, Failure, FailureKind, MessageDispatch, MessagePull, Millis};

/// How long a backlog rests after a read has failed.
const READ_RETRY_DELAY: Millis = 1000;
/// With less, a consumer runs dry within a round trip.
const SHORT_PREFETCH: u32 = 32;

impl Broker {
    /// Hands over pending output, and dispatches every backlog that was touched since the last call.
    pub fn dispatch(&mut self, out: &mut impl OutputSink) {
        loop {
            self.output.flush(out);
            if let Some(backlog) = self.tasks.dirty.pop_front() {
                self.dispatch_backlog(backlog, out);
            } else if let Some(consumer) = self.tasks.ready.pop_front() {
                self.browse(consumer, out);
                self.unblock_next_binding(consumer);
            } else {
                break;
            }
        }
        if !self.tasks.pulling.is_empty() {
            self.answer_pulls();
            self.output.flush(out);
        }
    }

    fn dispatch_backlog(&mut self, key: BacklogKey, out: &mut impl OutputSink) {
        let Some(backlog) = self.backlogs.get_mut(key) else { return };
        backlog.is_dirty = false;
        let mut context = Dispatching {
            key,
            now: self.now,
            groups_max: self.settings.limits.groups_per_queue,
            consumers: &mut self.consumers,
            clients: &mut self.clients,
            store: &mut *self.store,
            memory: &self.memory,
            out,
            cursors: &mut self.scratch.cursors,
            rejects: Vec::new(),
            announced: Vec::new(),
            delivered: 0,
            prefiltered_per_read: 1,
            is_unfinished: false,
        };
        let resume_at = match backlog.dispatch(&mut context) {
            Ok(()) => context.is_unfinished.then_some(self.now),
            Err(error) => {
                if backlog.resumes_at.is_none() {
                    log::error!("dispatch is held up: {error}");
                }
                Some(self.now + READ_RETRY_DELAY)
            }
        };
        let Dispatching { rejects, announced, delivered, .. } = context;
        if let Some(at) = resume_at {
            self.tasks.plan_once(&mut backlog.resumes_at, at, Task::Dispatch(key));
        }
        let (place, is_subscriber) = (backlog.place, matches!(backlog.role, Role::Subscriber));
        let watches_pace = backlog.policy.advisory_for_slow_consumers;
        self.count(place, |counters| {
            counters.dispatched += delivered;
            counters.dequeued += if is_subscriber { delivered } else { 0 };
        });
        for (slot, reject) in rejects {
            self.backlogs[key].settle(slot, &mut Releases::to(&mut *self.store));
            match reject {
                Reject::Expired(message) => self.expire(place, message),
                Reject::Duplicate(message) => self.dead_letter(place, message, Cause::Duplicate),
            }
        }
        for message in announced {
            self.advise_consumed(place, &message);
        }
        if watches_pace {
            self.advise_if_slow(key);
        }
        if is_subscriber {
            self.bound_subscriber(key);
        }
    }

    pub(in crate::broker) fn resume_dispatch(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.resumes_at = None;
            self.tasks.mark_dirty(key, backlog);
        }
    }

    /// To be called whenever a consumer may have gained room.
    #[inline]
    pub(in crate::broker) fn wake(&mut self, key: ConsumerKey) {
        match self.consumers.get(key).map(|consumer| &consumer.reading) {
            Some(Reading::Browse(_)) => self.tasks.ready.push_back(key),
            Some(_) => self.unblock_next_binding(key),
            None => {}
        }
    }

    /// Seats come back one at a time, so that a wildcard over thousands of queues costs no more than one does.
    #[inline]
    fn unblock_next_binding(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        if consumer.parked.is_empty() || !consumer.has_credit() || !self.clients.is_open_to(key, consumer) {
            return;
        }
        self.is_urgent |= consumer.prefetch < SHORT_PREFETCH;
        if let Some((backlog_key, binding)) = consumer.parked.pop_front()
            && let Some(backlog) = self.backlogs.get_mut(backlog_key)
        {
            backlog.bindings.unpark(binding, backlog.policy.use_consumer_priority);
            self.tasks.mark_dirty(backlog_key, backlog);
        }
        if !consumer.parked.is_empty() {
            self.tasks.ready.push_back(key);
        }
    }

    /// The link's output has drained.
    pub fn decongest(&mut self, peer: PeerId) {
        for key in self.clients.decongest(peer) {
            if let Some(consumer) = self.consumers.get_mut(key) {
                consumer.is_stalled = false;
                self.wake(key);
            }
        }
    }

    pub(in crate::broker) fn set_prefetch(
        &mut self,
        peer: PeerId,
        control: &ConsumerControl,
    ) -> Result<(), Failure> {
        // A fail-over client may restore a consumer that it has closed since.
        if let Some(key) = self.clients[peer].consumer(required(&control.consumer_id, "consumer id")?) {
            self.apply_prefetch(key, control.prefetch);
            self.wake(key);
        }
        Ok(())
    }

    pub(in crate::broker) fn pull(&mut self, peer: PeerId, pull: &MessagePull) -> Result<(), Failure> {
        let id = required(&pull.consumer_id, "consumer id")?;
        let unknown = || FailureKind::IllegalState.because(format_args!("The consumer {id} does not exist"));
        let key = self.clients[peer].consumer(id).ok_or_else(unknown)?;
        if self.consumers[key].prefetch > 0 {
            return Ok(());
        }
        self.end_pull(key);
        self.report_gap(key);
        let (credit, kind) = match (pull.fetch_count(), pull.timeout) {
            (Some(count), _) => (count.into(), Pull::Batch(self.consumers[key].deliveries)),
            (None, ..0) => (1, Pull::Immediate),
            (None, 0) => (1, Pull::Indefinite),
            (None, timeout) => (1, Pull::Until(self.now.saturating_add(timeout).saturating_add(1))),
        };
        let consumer = &mut self.consumers[key];
        (consumer.extension, consumer.pull) = (credit, kind);
        match kind {
            Pull::Until(at) => self.tasks.plan(at, Task::EndPull(key)),
            Pull::Immediate | Pull::Batch(_) => self.tasks.pulling.push(key),
            Pull::None | Pull::Indefinite => {}
        }
        self.wake(key);
        Ok(())
    }

    /// Ends the pulls that do not wait, once all that they could get has been sent.
    fn answer_pulls(&mut self) {
        for key in std::mem::take(&mut self.tasks.pulling) {
            let Some(consumer) = self.consumers.get(key) else { continue };
            let is_searching = || {
                let mut backlogs =
                    consumer.bindings.iter().filter_map(|(backlog, _)| self.backlogs.get(*backlog));
                matches!(&consumer.reading, Reading::Browse(browse) if !browse.is_finished())
                    || !consumer.parked.is_empty()
                    || backlogs.any(|backlog| backlog.is_unsettled())
            };
            match consumer.pull {
                Pull::Batch(before) if consumer.deliveries > before => self.send_null_dispatch(key),
                Pull::Immediate | Pull::Batch(_) if consumer.has_credit() && is_searching() => {
                    self.tasks.pulling.push(key)
                }
                Pull::Immediate if !consumer.has_credit() => self.end_pull(key),
                Pull::Immediate | Pull::Batch(_) => self.send_null_dispatch(key),
                _ => {}
            }
        }
    }

    pub(in crate::broker) fn time_out_pull(&mut self, key: ConsumerKey, planned: Millis) {
        if self
            .consumers
            .get(key)
            .is_some_and(|consumer| consumer.pull == Pull::Until(planned) && consumer.has_credit())
        {
            self.send_null_dispatch(key);
        }
    }

    pub(in crate::broker) fn send_null_dispatch(&mut self, key: ConsumerKey) {
        self.end_pull(key);
        let consumer = &self.consumers[key];
        let dispatch = MessageDispatch { consumer_id: Some(consumer.id.clone()), ..Default::default() };
        self.output.push(consumer.peer, Output::Command(dispatch.into()));
    }

    pub(in crate::broker) fn end_pull(&mut self, key: ConsumerKey) {
        let consumer = &mut self.consumers[key];
        match std::mem::replace(&mut consumer.pull, Pull::None) {
            Pull::Until(at) => self.tasks.cancel(at, Task::EndPull(key)),
            Pull::Immediate | Pull::Batch(_) => self.tasks.pulling.retain(|pulling| *pulling != key),
            Pull::None | Pull::Indefinite => {}
        }
        if consumer.prefetch == 0 {
            consumer.extension = 0;
        }
    }
}

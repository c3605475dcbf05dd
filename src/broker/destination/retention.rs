//! Keeps a retained topic's history within the bounds of its policy. Later subscribers start with that history.

use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::budget::PUSH;
use crate::broker::commit::summary_of;
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::broker::tasks::{Task, millis};
use crate::command::{ControlCommand, Destination, DestinationKind, Failure, FailureKind, Millis};
use crate::config::Retention;
use crate::store::{Seq, SeqSet, StoreError, Summary};

const TRIM_SLICE: usize = 2048;
const TRIM_SLICE_BYTES: usize = 512 << 10;
/// Old messages are dropped in batches, and so up to this late.
const AGE_SLACK: Millis = 250;
const READ_RETRY_DELAY: Millis = 60_000;

impl Broker {
    /// Opens a topic, and gives it a history if it has none.
    pub(in crate::broker) fn open_retained(
        &mut self,
        peer: PeerId,
        topic: &Destination,
    ) -> Result<DestinationKey, Failure> {
        if topic.kind() != DestinationKind::Topic
            || topic.is_advisory()
            || topic.is_composite()
            || topic.is_wildcard()
        {
            return Err(
                FailureKind::InvalidDestination.because(format_args!("{topic} is not one ordinary topic"))
            );
        }
        let key = self.open_destination(peer, topic)?;
        self.retain(key);
        Ok(key)
    }

    pub(super) fn retain(&mut self, key: DestinationKey) {
        if !self.destinations[key].is_stored {
            self.store_destination(key);
        }
        if self.destinations[key].history.is_none() {
            let reader = self.next_id();
            self.open_backlog(key, reader, Role::History, Some(self.destinations[key].log()), &[]);
        }
        self.plan_trim(key);
    }

    /// Whether a topic has a history that no policy bounds and no pull consumer reads.
    pub(super) fn has_idle_history(&self, key: DestinationKey) -> bool {
        let topic = &self.destinations[key];
        let is_position = |key: &BacklogKey| matches!(self.backlogs[*key].role(), Role::Position { .. });
        topic.history.is_some()
            && topic.policy().retention.is_none()
            && !topic.backlogs.iter().any(is_position)
    }

    /// Drops the history of a topic whose policy has ceased to ask for one. It would grow without a bound.
    pub(super) fn end_history(&mut self, key: DestinationKey) {
        if self.has_idle_history(key) {
            self.destinations[key]
                .history
                .take()
                .into_iter()
                .for_each(|history| self.close_subscription(history));
        }
    }

    /// Fills a new backlog with the stored messages of others. Its reader in the store has them already.
    pub(super) fn inherit(&mut self, key: BacklogKey, sources: &[BacklogKey]) {
        let (mut seqs, mut visible_end) = (SeqSet::default(), Seq::MAX);
        for source in sources.iter().map(|source| &self.backlogs[*source]) {
            let stored = source.stored();
            self.budget.charge((1 + stored.run_count()) * PUSH);
            seqs.extend(stored.runs_from(0));
            visible_end = visible_end.min(source.visible_end());
        }
        let backlog = &mut self.backlogs[key];
        if let Err(error) = backlog.adopt(&seqs, &mut self.store) {
            log::error!("a new subscription gets only a part of its topic's history: {error}");
        }
        if visible_end != Seq::MAX {
            backlog.raise_barrier(key, visible_end, &mut self.output);
        }
    }

    pub(in crate::broker) fn plan_trim(&mut self, key: DestinationKey) {
        let topic = &mut self.destinations[key];
        let (Some(history), Some(retention)) = (topic.history, topic.policy().retention) else { return };
        let history = &self.backlogs[history];
        // The age of the oldest message is unknown until a trim has read it.
        let is_age_unknown = retention.age.is_some() && topic.trim_at.is_none() && history.depth() > 0;
        if is_age_unknown || is_too_large(retention, history.depth(), history.bytes()) {
            self.tasks.plan_once(&mut topic.trim_at, self.now, Task::Trim(key));
        }
    }

    pub(in crate::broker) fn trim_history(&mut self, key: DestinationKey) {
        let Some(topic) = self.destinations.get_mut(key) else { return };
        self.tasks.withdraw(&mut topic.trim_at, Task::Trim(key));
        let (Some(history), Some(retention)) = (topic.history, topic.policy().retention) else { return };
        let (surplus, next_trim) = self.find_surplus(history, retention).unwrap_or_else(|error| {
            log::error!("the history of {} is not trimmed: {error}", self.destinations[key].name());
            (Vec::new(), Some(self.now + READ_RETRY_DELAY))
        });
        if let Some(at) = next_trim {
            self.tasks.plan_once(&mut self.destinations[key].trim_at, at, Task::Trim(key));
        }
        if !surplus.is_empty() {
            for index in 0..self.destinations[key].backlogs.len() {
                self.drop_surplus(self.destinations[key].backlogs[index], &surplus);
            }
        }
    }

    /// Returns one slice of the oldest messages that have to go, and the time of the next trim.
    fn find_surplus(
        &mut self,
        history: BacklogKey,
        retention: Retention,
    ) -> Result<(Vec<Summary>, Option<Millis>), StoreError> {
        let history = &self.backlogs[history];
        let live = history.lanes()[0].live();
        let oldest = |count| live.iter_from(0).take(count).collect::<Vec<Seq>>();
        let (mut depth, mut bytes) = (history.depth(), history.bytes());
        if is_too_large(retention, depth, bytes) {
            let excess = depth.saturating_sub(retention.messages.unwrap_or(u64::MAX)).max(
                bytes.saturating_sub(retention.bytes.unwrap_or(u64::MAX)).saturating_mul(depth)
                    / bytes.max(1),
            );
            let summaries =
                history.summarize(&oldest(TRIM_SLICE.min(excess as usize + 8)), &mut self.store)?;
            let surplus = summaries.into_iter().take_while(|summary| {
                let must_go = is_too_large(retention, depth, bytes);
                (depth, bytes) = (depth - 1, bytes.saturating_sub(summary.size.into()));
                must_go
            });
            return Ok((surplus.collect(), Some(self.now)));
        }
        let (Some(age), Some(first)) = (retention.age, live.first()) else {
            return Ok((Vec::new(), None));
        };
        let due = history.read_one(first, &mut self.store)?.broker_in_time.saturating_add(millis(age));
        if due > self.now {
            return Ok((Vec::new(), Some(due.saturating_add(AGE_SLACK))));
        }
        let seqs = oldest(TRIM_SLICE);
        let messages = history.read(&seqs, TRIM_SLICE_BYTES, &mut self.store)?;
        let aged = messages.iter().take_while(|message| self.now - message.broker_in_time >= millis(age));
        Ok((aged.zip(seqs).map(|(message, seq)| summary_of(seq, message)).collect(), Some(self.now)))
    }

    /// Drops messages from a history or a position. A position counts what it has missed, to tell its consumer.
    /// Subscriptions keep their messages.
    fn drop_surplus(&mut self, key: BacklogKey, surplus: &[Summary]) {
        let backlog = &mut self.backlogs[key];
        if !matches!(backlog.role(), Role::History | Role::Position { .. }) {
            return;
        }
        let before = backlog.depth();
        let mut releases = self.store.releases();
        for summary in surplus {
            if backlog.is_waiting(summary.seq) {
                backlog.discard(backlog.slot_of(summary), &mut releases);
            }
        }
        drop(releases);
        if let dropped @ 1.. = before - backlog.depth()
            && let Some(missed) = backlog.missed_mut()
        {
            *missed += dropped;
            self.store_position(key);
        }
        self.note_room_in(key);
    }

    /// Tells the consumer of a position how many messages retention has dropped before it could read them.
    pub(in crate::broker) fn report_gap(&mut self, key: ConsumerKey) {
        let consumer = &self.consumers[key];
        if let Some(backlog) = consumer.sole_backlog()
            && let Some(missed @ 1..) = self.backlogs[backlog].missed_mut()
        {
            self.output.send(consumer.peer(), ControlCommand::gap(consumer.id(), std::mem::take(missed)));
            self.store_position(backlog);
        }
    }
}

fn is_too_large(retention: Retention, depth: u64, bytes: u64) -> bool {
    retention.messages.is_some_and(|max| depth > max)
        || retention.bytes.is_some_and(|max| bytes > max && depth > 0)
}

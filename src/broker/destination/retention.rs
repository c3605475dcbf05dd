//! A retained topic's history: what later readers start with, within the bounds of its policy.

use crate::broker::backlog::{Releases, Role, summary_of};
use crate::broker::commit::output::Output;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::broker::tasks::Task;
use crate::broker::{Broker, PeerId, millis};
use crate::command::{ControlCommand, Destination, DestinationKind, Failure, FailureKind, Millis};
use crate::config::Retention;
use crate::store::{Seq, StoreError, Summary};

const TRIM_SLICE: usize = 2048;
const TRIM_SLICE_BYTES: usize = 512 << 10;
/// Old messages go in batches, at most this late.
const AGE_SLACK: Millis = 250;

impl Broker {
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
        let place = self.open_destination(peer, topic)?;
        self.retain(place);
        Ok(place)
    }

    pub(in crate::broker) fn retain(&mut self, key: DestinationKey) {
        if self.destinations[key].history.is_none() {
            let reader = self.next_id();
            self.open_backlog(key, reader, Role::History, Some(self.destinations[key].log), None);
        }
        self.plan_trim(key);
    }

    /// Starts a new backlog, whose reader is like the history's, with the same messages.
    pub(in crate::broker) fn inherit(&mut self, key: BacklogKey, history: BacklogKey) {
        let history = &self.backlogs[history];
        let (seqs, visible_end) = (history.lanes[0].live.clone(), history.visible_end());
        let backlog = &mut self.backlogs[key];
        if let Err(error) = backlog.adopt(&seqs, &mut *self.store) {
            log::error!("a new subscription gets only a part of its topic's history: {error}");
        }
        if visible_end != Seq::MAX {
            backlog.raise_barrier(key, visible_end, &mut self.output);
        }
    }

    pub(in crate::broker) fn plan_trim(&mut self, key: DestinationKey) {
        let place = &mut self.destinations[key];
        let (Some(history), Some(retention)) = (place.history, place.policy.retention) else { return };
        let history = &self.backlogs[history];
        // Its oldest message may be of any age, until a trim has looked.
        let is_unwatched = retention.age.is_some() && place.trim_at.is_none() && history.depth() > 0;
        if is_unwatched || is_too_large(retention, history.depth(), history.bytes) {
            self.tasks.plan_once(&mut place.trim_at, self.now, Task::Trim(key));
        }
    }

    pub(in crate::broker) fn trim_history(&mut self, key: DestinationKey) {
        let Some(place) = self.destinations.table.get_mut(key) else { return };
        self.tasks.withdraw(&mut place.trim_at, Task::Trim(key));
        let (Some(history), Some(retention)) = (place.history, place.policy.retention) else { return };
        let (surplus, next_trim) = self.find_surplus(history, retention).unwrap_or_else(|error| {
            log::error!("the history of {} is not trimmed: {error}", self.destinations[key].destination);
            (Vec::new(), Some(self.now + 60_000))
        });
        if let Some(at) = next_trim {
            self.tasks.plan_once(&mut self.destinations[key].trim_at, at, Task::Trim(key));
        }
        for index in 0..if surplus.is_empty() { 0 } else { self.destinations[key].backlogs.len() } {
            self.drop_surplus(self.destinations[key].backlogs[index], &surplus);
        }
    }

    /// One slice of the oldest messages that have to go, and when to look again.
    fn find_surplus(
        &mut self,
        history: BacklogKey,
        retention: Retention,
    ) -> Result<(Vec<Summary>, Option<Millis>), StoreError> {
        let history = &self.backlogs[history];
        let oldest = |count| history.lanes[0].live.iter_from(0).take(count).collect::<Vec<Seq>>();
        let (mut depth, mut bytes) = (history.depth(), history.bytes);
        if is_too_large(retention, depth, bytes) {
            let excess = depth.saturating_sub(retention.messages.unwrap_or(u64::MAX)).max(
                bytes.saturating_sub(retention.bytes.unwrap_or(u64::MAX)).saturating_mul(depth)
                    / bytes.max(1),
            );
            let summaries =
                history.summarize(&oldest(TRIM_SLICE.min(excess as usize + 8)), &mut *self.store)?;
            let surplus = summaries.into_iter().take_while(|summary| {
                let must_go = is_too_large(retention, depth, bytes);
                (depth, bytes) = (depth - 1, bytes.saturating_sub(summary.size.into()));
                must_go
            });
            return Ok((surplus.collect(), Some(self.now)));
        }
        let (Some(age), Some(first)) = (retention.age, history.lanes[0].live.first()) else {
            return Ok((Vec::new(), None));
        };
        let due = history.read_one(first, &mut *self.store)?.broker_in_time.saturating_add(millis(age));
        if due > self.now {
            return Ok((Vec::new(), Some(due.saturating_add(AGE_SLACK))));
        }
        let seqs = oldest(TRIM_SLICE);
        let messages = history.read(&seqs, TRIM_SLICE_BYTES, &mut *self.store)?;
        let aged = messages.iter().take_while(|message| self.now - message.broker_in_time >= millis(age));
        Ok((aged.zip(seqs).map(|(message, seq)| summary_of(seq, message)).collect(), Some(self.now)))
    }

    /// Durable subscriptions keep what they are owed. Positions are overtaken, and will be told.
    fn drop_surplus(&mut self, key: BacklogKey, surplus: &[Summary]) {
        let backlog = &mut self.backlogs[key];
        if !matches!(backlog.role, Role::History | Role::Position { .. }) {
            return;
        }
        let before = backlog.depth();
        let mut releases = Releases::to(&mut *self.store);
        for summary in surplus {
            if backlog.lanes[0].waiting.contains(summary.seq) {
                backlog.discard(backlog.slot_of(summary), &mut releases);
            }
        }
        drop(releases);
        if let dropped @ 1.. = before - backlog.depth()
            && let Role::Position { missed, .. } = &mut backlog.role
        {
            *missed += dropped;
            self.store_position(key);
        }
        self.note_room();
    }

    pub(in crate::broker) fn report_gap(&mut self, key: ConsumerKey) {
        let consumer = &self.consumers[key];
        if let [(backlog, _)] = consumer.bindings[..]
            && let Role::Position { missed: missed @ 1.., .. } = &mut self.backlogs[backlog].role
        {
            let gap = ControlCommand::gap(&consumer.id, std::mem::take(missed));
            self.output.push(consumer.peer, Output::Command(gap.into()));
            self.store_position(backlog);
        }
    }
}

fn is_too_large(retention: Retention, depth: u64, bytes: u64) -> bool {
    retention.messages.is_some_and(|max| depth > max)
        || retention.bytes.is_some_and(|max| bytes > max && depth > 0)
}

//! Closes consumers. A consumer gets no more messages from then on. It returns those that it holds and leaves its
//! backlogs at once if that is little work, and otherwise in slices.

use super::steps::{LastSeen, Returns, Step};
use crate::broker::Broker;
use crate::broker::backlog::{InFlight, Reading, Role};
use crate::broker::budget::{LOOK, PUSH, UNITS_PER_TURN};
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::Task;
use crate::command::RemoveInfo;

/// The units of work for returning one message, for leaving one backlog, and for the rest of a consumer's removal.
const RETURN: usize = 3 * PUSH;
const UNBIND: usize = 24 * LOOK;
const REMOVE: usize = 48 * LOOK;
/// Each turn goes on with this much of the work that is left.
const SLICE: usize = UNITS_PER_TURN / 2;
/// This much is done at once even if the turn's budget is spent, until the overdraft is too.
const SLICE_MIN: usize = 16 * (UNBIND + REMOVE);
/// Stands for the owner of a transaction's returns. No client waits for them.
const NO_PEER: PeerId = PeerId { index: u32::MAX, generation: 0 };

impl Broker {
    /// Closes consumers of one peer, in that order.
    pub(in crate::broker) fn close_consumers(
        &mut self,
        peer: PeerId,
        keys: impl IntoIterator<Item = ConsumerKey>,
        last_seen: LastSeen,
    ) {
        let limit = self.limit_of_first_slice();
        for key in keys {
            self.end_pull(key);
            let is_partly_enlisted = matches!(self.consumers[key].reading(), Reading::Tracked)
                && self.consumers[key].is_partly_enlisted();
            let consumer = &mut self.consumers[key];
            self.clients[peer].remove_consumer(consumer.id());
            self.destinations.remove_wildcard_consumer(consumer.serial());
            consumer
                .pace_mut()
                .iter_mut()
                .for_each(|pace| self.tasks.withdraw(&mut pace.planned, Task::CheckPace(key)));
            let (entries, charge) = consumer.begin_closing();
            // A durable subscription must be free at once, for a client that has connected anew.
            let is_durable =
                consumer.destination().is_topic() && matches!(consumer.reading(), Reading::Tracked);
            let sole_backlog = consumer.sole_backlog();
            self.start_returning(peer, Returns::new(entries, charge, last_seen), sole_backlog, limit);
            if is_partly_enlisted {
                self.charge_enlisted(peer, key);
            }
            if !self.unbind(key, if is_durable { usize::MAX } else { limit }) {
                self.consumer_steps.push(peer, Step::Unbind(key));
            }
        }
    }

    /// Returns the messages that a transaction had acknowledged for a consumer that has closed since.
    pub(in crate::broker) fn return_enlisted(&mut self, entries: Vec<InFlight>) {
        let seen = LastSeen { id: RemoveInfo::UNKNOWN_DELIVERED, is_shared: false };
        let limit = self.limit_of_first_slice();
        self.start_returning(NO_PEER, Returns::new(entries.into(), None, seen), None, limit);
    }

    pub(super) fn limit_of_first_slice(&self) -> usize {
        let used = self.budget.used();
        UNITS_PER_TURN.clamp(used + SLICE_MIN, used + SLICE).min(2 * UNITS_PER_TURN)
    }

    pub(in crate::broker) fn continue_consumer_steps(&mut self) {
        let limit = self.budget.used() + SLICE;
        while self.budget.used() < limit
            && let Some((peer, mut step)) = self.consumer_steps.pop()
        {
            let is_done = match &mut step {
                Step::Bind(key, backlogs) => {
                    let is_done = self.bind(*key, backlogs, limit);
                    self.wake(*key);
                    is_done
                }
                Step::Replay(key, topics) => self.replay_last_values(*key, topics, limit),
                Step::Return(returns) => self.return_messages(returns, limit),
                Step::Unbind(key) => self.unbind(*key, limit),
            };
            if !is_done {
                self.consumer_steps.push(peer, step);
            }
        }
    }

    /// Returns messages until the budget has come to `limit`, and holds the backlogs of the rest.
    fn start_returning(
        &mut self,
        peer: PeerId,
        mut returns: Returns,
        sole: Option<BacklogKey>,
        limit: usize,
    ) {
        if self.return_messages(&mut returns, limit) {
            return;
        }
        returns.held.extend(sole);
        if sole.is_none() {
            for entry in returns.entries.iter() {
                returns.held.extend((returns.held.last() != Some(&entry.backlog)).then_some(entry.backlog));
            }
        }
        returns.held.retain(|key| self.backlogs.get_mut(*key).map(|backlog| backlog.hold()).is_some());
        self.consumer_steps.push(peer, Step::Return(Box::new(returns)));
    }

    /// Returns messages until the budget has come to `limit`. The result says whether all are back.
    fn return_messages(&mut self, returns: &mut Returns, limit: usize) -> bool {
        let count = limit.saturating_sub(self.budget.used()).div_ceil(RETURN);
        if count > 0 {
            let range = returns.entries.front(count);
            self.budget.charge(returns.find_last_seen() + range.len() * RETURN);
            for entry in returns.entries.entries_in(range.clone()) {
                let is_queue =
                    || self.backlogs.get(entry.backlog).is_some_and(|it| matches!(it.role(), Role::Queue));
                self.take_back(entry, returns.was_seen(&entry, is_queue).into());
            }
            returns.entries.remove(range);
        }
        if returns.entries.len() > 0 {
            return false;
        }
        for key in returns.held.drain(..) {
            if let Some(backlog) = self.backlogs.get_mut(key) {
                backlog.release_hold();
                self.ready.mark_dirty(key, backlog);
            }
        }
        true
    }

    /// Unbinds a closing consumer until the budget has come to `limit`. The result says whether it is removed.
    fn unbind(&mut self, consumer: ConsumerKey, limit: usize) -> bool {
        loop {
            if self.budget.used() >= limit {
                return false;
            }
            let Some(key) = self.consumers.unbind_next(consumer, &mut self.backlogs) else { break };
            let backlog = &mut self.backlogs[key];
            self.destinations[backlog.destination()].note_activity(self.now);
            backlog.note_departure(key, self.now, &mut self.tasks);
            if !backlog.is_durable() {
                self.close_subscription(key);
            } else if backlog.has_consumers() || backlog.has_cancelled() {
                self.ready.mark_dirty(key, backlog);
            } else {
                self.note_offline(key);
            }
            self.budget.charge(UNBIND + self.destinations.take_work());
        }
        let Some(consumer) = self.consumers.remove(consumer) else { return true };
        if let Reading::Browse(browse) = consumer.reading() {
            for backlog in browse.backlogs().filter_map(|backlog| self.backlogs.get(backlog)) {
                self.destinations[backlog.destination()].remove_browser();
                self.budget.charge(LOOK);
            }
        }
        self.advise_consumer_gone(&consumer);
        self.budget.charge(REMOVE + self.destinations.take_work());
        true
    }
}

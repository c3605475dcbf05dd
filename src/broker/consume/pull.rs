//! Pulls: a consumer with a prefetch of 0 asks for each message, and gets a null dispatch if there is none.

use crate::broker::Broker;
use crate::broker::backlog::{Pull, Reading};
use crate::broker::budget::{Allowance, LOOK, UNITS_PER_TURN};
use crate::broker::checks::required;
use crate::broker::peer::PeerId;
use crate::broker::table::ConsumerKey;
use crate::broker::tasks::Task;
use crate::command::{Failure, FailureKind, MessageDispatch, MessagePull, Millis};

impl Broker {
    pub(in crate::broker) fn pull(&mut self, peer: PeerId, request: &MessagePull) -> Result<(), Failure> {
        let id = required(&request.consumer_id, "consumer id")?;
        let unknown = || FailureKind::IllegalState.because(format_args!("The consumer {id} does not exist"));
        let key = self.clients[peer].consumer(id).ok_or_else(unknown)?;
        if self.consumers[key].prefetch() > 0 {
            return Ok(());
        }
        self.end_pull(key);
        self.report_gap(key);
        let (credit, pull) = match (request.fetch_count(), request.timeout) {
            (Some(count), _) => (count.into(), Pull::Batch(self.consumers[key].deliveries())),
            (None, ..0) => (1, Pull::Immediate),
            (None, 0) => (1, Pull::Indefinite),
            (None, timeout) => (1, Pull::Until(self.now.saturating_add(timeout).saturating_add(1))),
        };
        self.begin_pull(key, pull, credit);
        Ok(())
    }

    pub(super) fn begin_pull(&mut self, key: ConsumerKey, pull: Pull, credit: u64) {
        self.consumers[key].begin_pull(pull, credit, self.output.current_commit());
        match pull {
            Pull::Until(at) => self.tasks.plan(at, Task::EndPull(key)),
            Pull::Immediate | Pull::Batch(_) if !self.consumers[key].replace_pull_listed(true) => {
                self.ready.pulls().push_new(key);
            }
            _ => {}
        }
        self.wake(key);
    }

    /// Ends each pull that does not wait, once the consumer has been sent all that it could get. `has_worked` says
    /// whether anything has been dispatched since the last call.
    pub(super) fn answer_pulls(&mut self, has_worked: bool) {
        let pulls = self.ready.pulls();
        // A long list is not checked again for nothing, or the loop would never rest.
        if has_worked || (!pulls.has_due() && self.budget.used_of(Allowance::Pulls) < UNITS_PER_TURN / 16) {
            pulls.make_all_due();
        }
        while self.budget.used_of(Allowance::Pulls) < UNITS_PER_TURN / 2
            && let Some(key) = self.ready.pulls().pop_due()
        {
            self.answer_pull(key);
        }
        while let Some(key) = self.ready.pulls().pop_new() {
            self.answer_pull(key);
        }
    }

    fn answer_pull(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get(key) else { return };
        let mut looks = 1;
        let mut is_searching = || {
            let backlogs = consumer.backlogs().inspect(|_| looks += 1);
            matches!(consumer.reading(), Reading::Browse(browse) if !browse.is_finished())
                || consumer.has_blocked_bindings()
                || backlogs
                    .filter_map(|key| self.backlogs.get(key))
                    .any(|backlog| backlog.is_unsettled() || backlog.hides_messages_of(consumer.pulled_in()))
        };
        let mut stays_listed = false;
        match consumer.pull() {
            Pull::Batch(before) if consumer.deliveries() > before => self.send_null_dispatch(key),
            Pull::Immediate | Pull::Batch(_)
                if consumer.has_credit() && !consumer.is_out_of_memory() && is_searching() =>
            {
                self.ready.pulls().push_searching(key);
                stays_listed = true;
            }
            Pull::Immediate if !consumer.has_credit() => self.end_pull(key),
            Pull::Immediate | Pull::Batch(_) => self.send_null_dispatch(key),
            _ => {}
        }
        self.consumers[key].replace_pull_listed(stays_listed);
        self.budget.charge_dispatch(Allowance::Pulls, looks * LOOK);
    }

    pub(in crate::broker) fn time_out_pull(&mut self, key: ConsumerKey, planned: Millis) {
        if self.consumers.get(key).is_some_and(|it| it.pull() == Pull::Until(planned) && it.has_credit()) {
            self.send_null_dispatch(key);
        }
    }

    pub(super) fn send_null_dispatch(&mut self, key: ConsumerKey) {
        self.end_pull(key);
        let consumer = &self.consumers[key];
        let dispatch = MessageDispatch { consumer_id: Some(consumer.id().clone()), ..Default::default() };
        self.output.send(consumer.peer(), dispatch);
    }

    pub(super) fn end_pull(&mut self, key: ConsumerKey) {
        if let Pull::Until(at) = self.consumers[key].end_pull() {
            self.tasks.cancel(at, Task::EndPull(key));
        }
    }
}

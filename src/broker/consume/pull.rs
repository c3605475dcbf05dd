//! Pulls: a consumer with a prefetch of 0 asks for each message, and gets a null dispatch if there is none.

use crate::broker::Broker;
use crate::broker::backlog::{Pull, Reading};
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
        self.consumers[key].begin_pull(pull, credit);
        match pull {
            Pull::Until(at) => self.tasks.plan(at, Task::EndPull(key)),
            Pull::Immediate | Pull::Batch(_) => self.ready.push_pull(key),
            Pull::None | Pull::Indefinite => {}
        }
        self.wake(key);
        Ok(())
    }

    /// Ends each pull that does not wait, once the consumer has been sent all that it could get.
    pub(super) fn answer_pulls(&mut self) {
        for key in self.ready.take_pulls() {
            let Some(consumer) = self.consumers.get(key) else { continue };
            let is_searching = || {
                let mut backlogs = consumer.backlogs().filter_map(|backlog| self.backlogs.get(backlog));
                matches!(consumer.reading(), Reading::Browse(browse) if !browse.is_finished())
                    || consumer.has_blocked_bindings()
                    || backlogs.any(|backlog| backlog.is_unsettled())
            };
            match consumer.pull() {
                Pull::Batch(before) if consumer.deliveries() > before => self.send_null_dispatch(key),
                Pull::Immediate | Pull::Batch(_) if consumer.has_credit() && is_searching() => {
                    self.ready.push_pull(key);
                }
                Pull::Immediate if !consumer.has_credit() => self.end_pull(key),
                Pull::Immediate | Pull::Batch(_) => self.send_null_dispatch(key),
                _ => {}
            }
        }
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
        match self.consumers[key].end_pull() {
            Pull::Until(at) => self.tasks.cancel(at, Task::EndPull(key)),
            Pull::Immediate | Pull::Batch(_) => self.ready.remove_pull(key),
            Pull::None | Pull::Indefinite => {}
        }
    }
}

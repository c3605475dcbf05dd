//! Aborts the consumers that stay slow.

use crate::broker::Broker;
use crate::broker::backlog::{Pace, Reading};
use crate::broker::budget::LOOK;
use crate::broker::consume::LastSeen;
use crate::broker::peer::Closing;
use crate::broker::table::{BacklogKey, ConsumerKey};
use crate::broker::tasks::{Task, millis};
use crate::command::{ConnectionError, ConsumerControl, FailureKind, Millis, RemoveInfo, Text};
use crate::config::AbortPolicy;

/// A client gets this long to close an aborted consumer itself, and so to say which messages it has seen.
const CLOSING_TIME: Millis = 1000;

impl Broker {
    /// Begins to watch a consumer, if its policy aborts slow ones. Those of the host and of bridges are left alone.
    pub(in crate::broker) fn watch_pace(&mut self, key: ConsumerKey) {
        let consumer = &self.consumers[key];
        let is_exempt = consumer.is_advisory()
            || self
                .clients
                .get(consumer.peer())
                .is_none_or(|client| client.consumer(consumer.id()) != Some(key))
            || matches!(consumer.reading(), Reading::Browse(_))
            || self.clients[consumer.peer()].is_bridge
            || self.clients[consumer.peer()].peer_info().is_trusted;
        // As in ActiveMQ, only acks tell on a queue, because every worker on a deep backlog has a full window.
        let applies = |policy: &AbortPolicy| {
            policy.max_time_since_last_ack.is_some() || consumer.destination().is_topic()
        };
        if let Some(policy) = self.abort_policy(key).filter(|policy| !is_exempt && applies(policy)) {
            self.consumers[key].pace_mut().get_or_insert_default();
            if policy.max_time_since_last_ack.is_some() {
                self.plan_pace_check(key, millis(policy.check_period));
            }
        }
    }

    fn abort_policy(&self, key: ConsumerKey) -> Option<AbortPolicy> {
        self.policy_of(self.consumers[key].destination()).abort_slow_consumers
    }

    fn plan_pace_check(&mut self, key: ConsumerKey, delay: Millis) {
        if let Some(pace) = self.consumers[key].pace_mut() {
            self.tasks.plan_once(&mut pace.planned, self.now.saturating_add(delay), Task::CheckPace(key));
        }
    }

    /// Counts a lapse for each consumer of a backlog that has just fallen behind.
    pub(super) fn note_lapses(&mut self, key: BacklogKey) {
        let backlog = &self.backlogs[key];
        let by_window = |policy: &AbortPolicy| policy.max_time_since_last_ack.is_none();
        let Some(policy) = backlog.policy().abort_slow_consumers.filter(by_window) else { return };
        for consumer_key in backlog.consumers().collect::<Vec<_>>() {
            let (backlog, consumer) = (&self.backlogs[key], &mut self.consumers[consumer_key]);
            // A subscriber stays behind until it has caught up, and any other until it takes its next message.
            let deliveries = if backlog.is_durable() { consumer.deliveries() } else { 0 };
            let behind_at = backlog.outpaces(consumer).then_some(deliveries);
            if let Some(pace) = consumer.pace_mut()
                && std::mem::replace(&mut pace.behind_at, behind_at) != behind_at
                && behind_at.is_some()
            {
                pace.lapses = pace.lapses.saturating_add(1);
                self.plan_pace_check(consumer_key, millis(policy.check_period));
            }
        }
    }

    pub(in crate::broker) fn check_pace(&mut self, key: ConsumerKey) {
        let Some(policy) = self.consumers.get(key).and_then(|_| self.abort_policy(key)) else {
            // New settings have taken the policy away.
            return self.consumers.get_mut(key).into_iter().for_each(|consumer| *consumer.pace_mut() = None);
        };
        let (is_slow, peer) = (self.is_slow(key, policy), self.consumers[key].peer());
        let Some(pace) = self.consumers[key].pace_mut() else { return };
        if pace.is_aborted {
            let last_seen = LastSeen { id: RemoveInfo::UNKNOWN_DELIVERED, is_shared: false };
            return self.close_consumers(peer, [key], last_seen);
        }
        let by_acks = policy.max_time_since_last_ack.is_some();
        let (checks, lapses) = (pace.checks.saturating_add(1), pace.lapses.saturating_add(by_acks.into()));
        **pace = if is_slow { Pace { checks, lapses, planned: None, ..**pace } } else { Pace::default() };
        let is_too_long = |max| policy.check_period.saturating_mul(checks) >= max;
        let bound = if policy.max_slow_duration.is_some_and(is_too_long) {
            Some("as long as abort_slow_consumers.max_slow_duration")
        } else {
            policy
                .max_slow_count
                .filter(|max| lapses >= *max)
                .map(|_| "as often as abort_slow_consumers.max_slow_count")
        };
        if let Some(bound) = bound.filter(|_| is_slow) {
            self.abort(key, policy, bound);
        } else if is_slow || by_acks {
            self.plan_pace_check(key, millis(policy.check_period));
        }
    }

    fn is_slow(&mut self, key: ConsumerKey, policy: AbortPolicy) -> bool {
        let consumer = &self.consumers[key];
        if let Some(silence_max) = policy.max_time_since_last_ack {
            let is_idle = policy.ignore_idle_consumers && consumer.outstanding() == 0;
            return !is_idle && self.now - consumer.last_progress() > millis(silence_max);
        }
        let backlogs = consumer.backlogs().inspect(|_| self.budget.charge(LOOK));
        backlogs.filter_map(|key| self.backlogs.get(key)).any(|backlog| backlog.outpaces(consumer))
    }

    fn abort(&mut self, key: ConsumerKey, policy: AbortPolicy, bound: &str) {
        let consumer = &mut self.consumers[key];
        let (peer, id) = (consumer.peer(), consumer.id().clone());
        let fault = match policy.max_time_since_last_ack {
            Some(_) => "has acknowledged nothing within max_time_since_last_ack, and so has been slow",
            None => "has been slow",
        };
        let (name, destination) = (Text::from(id.to_string().as_str()), consumer.destination());
        let reason = format!("its consumer {name} of {destination} {fault} {bound} allows");
        if policy.abort_connection {
            let exception = Some(FailureKind::General.because(&reason).to_throwable());
            self.output.send(peer, ConnectionError { exception, ..Default::default() });
            return self.close_peer(peer, Closing::Dismissed(reason));
        }
        log::warn!("{}: {reason}, and is closed", self.clients[peer].peer_info().address);
        consumer.pace_mut().iter_mut().for_each(|pace| pace.is_aborted = true);
        self.output.send(peer, ConsumerControl { consumer_id: Some(id), close: true, ..Default::default() });
        self.plan_pace_check(key, CLOSING_TIME);
    }
}

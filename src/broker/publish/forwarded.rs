//! Audits and routes a message that has come over a bridge, or from `wireloop move`.
//!
//! The peer deletes its copy on the answer, so the audit must tell a resend from a message that has been here and comes
//! back. It does so by how often the message's path names this broker.

use super::audit_id::{destination_hash, hash_on};
use super::send::Admitted;
use crate::broker::Broker;
use crate::broker::client::Reply;
use crate::broker::consume::RECIPIENTS;
use crate::broker::peer::PeerId;
use crate::broker::table::DestinationKey;
use crate::broker::trace::Loss;
use crate::command::primitive::Primitive;
use crate::command::{Destination, Failure, FailureKind, Message};
use crate::config::{Connector, Right};

impl Broker {
    pub(super) fn accept_forwarded(
        &mut self,
        peer: PeerId,
        mut targets: Vec<DestinationKey>,
        mut send: Admitted,
    ) -> Result<Reply, Failure> {
        let is_durable = self.is_audited_durably(&targets, &send);
        if let Some(subscription) = send.message.take_subscription() {
            self.reuse_targets(targets);
            return self.accept_for_subscription(peer, subscription, send.message, is_durable);
        }
        let message = &*send.message;
        let named = message.destination.as_ref();
        let is_audited = targets.iter().any(|target| self.destinations[*target].policy().enable_audit);
        // A topic's message may come by several ways, and a virtual topic's also as the copy for a consumer queue.
        if is_audited && !named.is_none_or(|to| self.is_new(peer, to, &send, is_durable)) {
            self.reuse_targets(targets);
            return Ok(self.confirm_again(peer, message));
        }
        targets.retain(|target| {
            let to = self.destinations[*target].name();
            !is_audited
                || Some(to) == named
                || self.is_new_for(self.scope_of(to, named, message), message, is_durable)
        });
        let id = self.next_id();
        self.route_or_schedule(targets, id, send);
        Ok(Reply::Done)
    }

    /// A stored message has been through its broker's composites and mirrors already, so it goes to its own queue alone.
    pub(super) fn narrow_for_move(&self, peer: PeerId, send: &Admitted, targets: &mut Vec<DestinationKey>) {
        let queue = send.message.destination.as_ref().filter(|name| name.is_queue() && send.timing.is_none());
        if matches!(self.network.name_of(peer), Some(Connector::MOVE | Connector::COPY))
            && let Some(key) = queue.and_then(|name| self.destinations.find(name))
        {
            *targets = vec![key];
        }
    }

    /// Audits the destination that the message names.
    fn is_new(&mut self, peer: PeerId, to: &Destination, send: &Admitted, is_durable: bool) -> bool {
        let message = &*send.message;
        let scope = self.scope_of(to, message.original_destination.as_ref(), message);
        match self.network.name_of(peer) {
            Some(Connector::COPY) => self.is_new_for(self.scope_of_copy(scope, to, send), message, false),
            Some(Connector::MOVE) => {
                let is_copied = self.audit.has_seen_in(self.scope_of_copy(scope, to, send), message);
                self.is_new_for(scope, message, is_durable) && !is_copied
            }
            _ => self.is_new_for(scope, message, is_durable),
        }
    }

    /// A rehearsal's copy may be thrown away, and must not stand for the original then. So its scope lasts only until a
    /// restart, or until anything leaves its queue or the scheduler.
    fn scope_of_copy(&self, scope: u64, to: &Destination, send: &Admitted) -> u64 {
        let queue = self.destinations.find(to).map(|key| &self.destinations[key]);
        let (log, left) = match queue.filter(|_| send.timing.is_none()) {
            Some(queue) => {
                let depth: u64 = queue.backlogs().iter().map(|key| self.backlogs[*key].depth()).sum();
                (queue.log(), queue.counters().enqueued.wrapping_sub(depth))
            }
            None => (0, self.scheduler.removed()),
        };
        hash_on(scope, [log.to_be_bytes(), left.to_be_bytes()].as_flattened())
    }

    /// Gives a message to one durable subscription only, unless that got it when it was published here.
    fn accept_for_subscription(
        &mut self,
        peer: PeerId,
        (client_id, name): (crate::command::Text, crate::command::Text),
        message: Box<Message>,
        is_durable: bool,
    ) -> Result<Reply, Failure> {
        let topic = message.destination.as_ref().and_then(|name| self.destinations.find(name));
        let backlog = self.durables.subscription(&client_id, &name).map(|key| &self.backlogs[key]);
        let pair = topic.zip(backlog).filter(|(topic, backlog)| {
            self.destinations.logs_of(&[*topic]).any(|log| log == backlog.destination())
        });
        let Some((topic, reader)) = pair.map(|(topic, backlog)| (topic, backlog.reader())) else {
            let reason = format_args!(
                "{client_id} has no durable subscription {name} that covers this message's topic"
            );
            return Err(FailureKind::InvalidDestination.because(reason));
        };
        let to = self.destinations[topic].name();
        self.check_right(peer, Right::Read, to)?;
        let scope = hash_on(self.scope_of(to, None, &message), &reader.to_be_bytes());
        let has_it =
            message.sequence_at_origin(self.ids.broker()).is_some_and(|sequence| sequence > reader as i64);
        if has_it || !self.is_new_for(scope, &message, is_durable) {
            return Ok(self.confirm_again(peer, &message));
        }
        self.publish_for(topic, &[reader], message);
        Ok(Reply::Done)
    }

    /// The answer confirms the original, which may not be durable yet.
    fn confirm_again(&mut self, peer: PeerId, message: &Message) -> Reply {
        self.note_loss(Some(message), Loss::Duplicate, Some(peer));
        self.note_change(peer);
        Reply::Duplicate
    }

    fn is_new_for(&mut self, scope: u64, message: &Message, is_durable: bool) -> bool {
        let id = self.next_id();
        self.audit.admit_in(scope, message, id, is_durable)
    }

    /// Returns what tells this copy of a message from its others. For a plain copy that has not been here, that is just
    /// the destination, as for a client's send.
    fn scope_of(&self, to: &Destination, original: Option<&Destination>, message: &Message) -> u64 {
        let visits = message.broker_path.iter().flatten().flatten().filter(|id| *id == self.ids.broker());
        let scope = visits.fold(destination_hash(to), |scope, _| hash_on(scope, &[0]));
        let scope = original.map_or(scope, |original| hash_on(scope, original.name().as_bytes()));
        match original.and_then(|_| message.property(RECIPIENTS.as_bytes())) {
            Some(Primitive::String(subscriptions)) => hash_on(scope, subscriptions),
            _ => scope,
        }
    }
}

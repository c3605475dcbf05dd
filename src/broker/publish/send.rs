//! Admits a client's send, and then routes it, schedules it, adds it to its transaction or parks it.

use std::borrow::Cow;
use std::hint::cold_path;

use super::room::{Claim, rough_footprint};
use crate::broker::checks::{check_name, required};
use crate::broker::client::{Client, Reply};
use crate::broker::destination::checked_members;
use crate::broker::peer::PeerId;
use crate::broker::scheduler::{Timing, is_management_topic};
use crate::broker::table::DestinationKey;
use crate::broker::{Broker, manage};
use crate::command::{Command, Destination, Failure, FailureKind, Message};
use crate::config::Right;
use crate::store::Id;

enum Sent {
    Now(Reply),
    /// The send will be retried.
    Parked,
}

impl Broker {
    /// Returns the one destination of a send that passes every check and asks for nothing special.
    #[inline(always)]
    pub(in crate::broker) fn ordinary_target(
        &mut self,
        peer: PeerId,
        message: &mut Message,
    ) -> Option<DestinationKey> {
        let client =
            self.clients.get(peer).filter(|client| client.parked().is_none() && !client.has_windows())?;
        let name = message.destination.as_ref().filter(|it| client.is_known_to_write_to(it))?;
        let is_special = message.transaction_id.is_some()
            || (message.reply_to.is_some() && manage::is_statistics(name))
            || (message.marshalled_properties.is_some()
                && (is_management_topic(name) || Timing::is_asked_for(message)));
        let key = self.destinations.find(name).filter(|_| !is_special)?;
        let destination = &self.destinations[key];
        if !destination.is_addressable() || !destination.keeps_its_messages() || destination.has_quota() {
            cold_path();
            return None;
        }
        message.destination.as_mut()?.share_with(destination.name());
        self.check_sender(client, message).ok()?;
        self.store.has_room(rough_footprint(message)).then_some(key)
    }

    #[inline]
    pub(in crate::broker) fn send(&mut self, peer: PeerId, message: Box<Message>) -> Result<Reply, Failure> {
        let credit = self.clients[peer].window_credit(&message);
        let outcome = match self.try_send(peer, message) {
            Ok(Sent::Parked) => return Ok(Reply::Later),
            Ok(Sent::Now(reply)) => Ok(reply),
            Err(failure) => Err(failure),
        };
        // Each send gets exactly one producer ack, whatever became of it. A window that misses one stays narrower.
        if let Some(credit) = credit {
            self.output.send(peer, credit);
        }
        outcome
    }

    #[inline]
    fn try_send(&mut self, peer: PeerId, mut message: Box<Message>) -> Result<Sent, Failure> {
        self.check_sender(&self.clients[peer], &mut message)?;
        if message.reply_to.is_some() && self.answer_statistics(peer, &message)? {
            return Ok(Sent::Now(Reply::Done));
        }
        let known = self.check_destination(peer, &mut message)?;
        if message.marshalled_properties.is_some()
            && message.destination.as_ref().is_some_and(is_management_topic)
        {
            return self.request_jobs(peer, &message).map(Sent::Now);
        }
        let timing = Timing::of(&message)?;
        if let Some(timing) = &timing {
            self.check_job(timing)?;
        }
        if message.transaction_id.as_ref().is_some_and(|id| self.is_replay_of_prepared(peer, id)) {
            return Ok(Sent::Now(Reply::Done));
        }
        let transaction =
            message.transaction_id.as_ref().map(|id| self.transactions.active(peer, id)).transpose()?;
        if transaction.is_some_and(|key| self.transactions[key].is_rollback_only()) {
            return Ok(Sent::Now(Reply::Done));
        }

        let targets = self.targets_from(known, &message);
        let claim = match transaction {
            Some(key) => self.transactions[key].claim(&message, &self.memory),
            None if timing.is_some() => Claim::Stored { beside: 0 },
            None => Claim::AsTargetsNeed,
        };
        if let Some(shortage) = self.shortage(&targets, &message, claim) {
            self.routing.targets = targets;
            return self.hold_back(peer, Command::Message(message), shortage).map(|()| Sent::Parked);
        }
        match transaction {
            Some(key) => {
                self.add_send(key, message, targets.len());
                self.routing.targets = targets;
            }
            None => self.accept_for(targets, timing, message, Some(peer)),
        }
        Ok(Sent::Now(Reply::Done))
    }

    /// Checks that the message's ids are the client's own, and resets the fields that only the broker may set.
    #[inline(always)]
    fn check_sender(&self, client: &Client, message: &mut Message) -> Result<(), Failure> {
        let origin = required(&required(&message.message_id, "message id")?.producer_id, "producer id")?;
        client.check_owns(message.producer_id.get_or_insert_with(|| origin.clone()).connection())?;
        if message.producer_id.as_ref() != Some(origin) {
            check_name(origin.connection(), "connection id", FailureKind::General)?;
        }
        if let Some(user) = client.user().filter(|_| !self.settings.access.is_open()) {
            cold_path();
            // With another producer's id, a client could make the audit drop that producer's next messages.
            client.check_owns(origin.connection())?;
            message.user_id = Some(user.name.as_str().into());
            if message.property(b"JMSXUserID").is_some() {
                message.edit_properties(&["JMSXUserID"], &[]);
            }
        }
        if let Some(group) = &message.group_id {
            cold_path();
            match group.is_empty() {
                true => message.group_id = None,
                false => check_name(group, "group id", FailureKind::MessageFormat)?,
            }
        }
        message.group_first_for_consumer = false;
        message.redelivery_counter = message.redelivery_counter.max(0);
        Ok(())
    }

    /// Checks that the client may send to the message's destination, and creates the members that are missing.
    /// Returns the destination with exactly that name, if both it and the client's right to it were known already.
    #[inline]
    fn check_destination(
        &mut self,
        peer: PeerId,
        message: &mut Message,
    ) -> Result<Option<DestinationKey>, Failure> {
        let missing = || FailureKind::InvalidDestination.because("The message has no destination");
        let name = message.destination.as_mut().ok_or_else(missing)?;
        let known = self.destinations.find(name).filter(|key| self.destinations[*key].is_addressable());
        known.into_iter().for_each(|key| name.share_with(self.destinations[key].name()));
        if known.is_some() && self.clients[peer].is_known_to_write_to(name) {
            return Ok(known);
        }
        if let Cow::Owned(normalized) = name.normalized() {
            *name = normalized;
        }
        self.open_for_sending(peer, name)?;
        self.clients[peer].note_writable(name);
        Ok(None)
    }

    /// Checks a client's right to send to each member, and creates the members that are missing.
    pub(in crate::broker) fn open_for_sending(
        &mut self,
        peer: PeerId,
        name: &Destination,
    ) -> Result<(), Failure> {
        let members = checked_members(name)?;
        for member in &members {
            if member.is_wildcard() {
                let reason = format_args!("Cannot send to {member}: wildcards are for consumers");
                return Err(FailureKind::InvalidDestination.because(reason));
            }
            self.check_right(peer, Right::Write, member)?;
        }
        members.iter().try_for_each(|member| self.open_destination(peer, member).map(drop))
    }

    /// Routes or schedules a send of a transaction that has committed. The send was admitted when it arrived.
    #[inline]
    pub(in crate::broker) fn accept(&mut self, message: Box<Message>, committer: Option<PeerId>) {
        let targets = self.find_targets(&message);
        self.accept_for(targets, Timing::of(&message).ok().flatten(), message, committer);
    }

    #[inline(always)]
    pub(in crate::broker) fn accept_at(
        &mut self,
        target: DestinationKey,
        message: Box<Message>,
        sender: PeerId,
    ) {
        let id = self.next_id();
        if self.passes_audit(&[target], id, &message, Some(sender)) {
            self.publish_as(target, id, message);
        }
    }

    #[inline(always)]
    fn passes_audit(
        &mut self,
        targets: &[DestinationKey],
        id: Id,
        message: &Message,
        sender: Option<PeerId>,
    ) -> bool {
        let is_audited = targets.iter().any(|target| self.destinations[*target].policy().enable_audit);
        if !is_audited || self.audit.admit(message, id) {
            return true;
        }
        cold_path();
        // The receipt for a resend confirms the original, which may not be durable yet.
        sender.into_iter().for_each(|peer| self.note_change(peer));
        false
    }

    #[inline]
    fn accept_for(
        &mut self,
        targets: Vec<DestinationKey>,
        timing: Option<Timing>,
        message: Box<Message>,
        sender: Option<PeerId>,
    ) {
        let id = self.next_id();
        if !self.passes_audit(&targets, id, &message, sender) {
            self.routing.targets = targets;
        } else if let Some(timing) = timing {
            self.routing.targets = targets;
            self.add_new_job(message, &timing);
        } else {
            self.route_to(targets, id, message);
        }
    }
}

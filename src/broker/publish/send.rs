//! A client's send: checked, then routed, scheduled, enlisted in its transaction or held back.

use std::borrow::Cow;
use std::hint::cold_path;

use crate::broker::client::state::Client;
use crate::broker::commands::Reply;
use crate::broker::commit::output::Output;
use crate::broker::destination::state::checked_members;
use crate::broker::publish::flow::{Claim, rough_footprint};
use crate::broker::publish::route::Target;
use crate::broker::scheduler::firing::Timing;
use crate::broker::table::DestinationKey;
use crate::broker::{Broker, PeerId, check_name, manage, required, scheduler::management as jobs};
use crate::command::{Command, Destination, Failure, FailureKind, Message, ProducerAck};
use crate::config::Right;
use crate::store::Id;

/// What the stock client charges its window for a message, beyond the payload.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;

enum Sent {
    Now(Reply),
    /// It will come through here again.
    Parked,
}

impl Broker {
    /// The short way: the one place that a send goes to, if it passes every check and asks for nothing special.
    /// Whatever is turned down here is for [`Self::send`] to judge.
    #[inline(always)]
    pub(in crate::broker) fn ordinary_target(
        &mut self,
        peer: PeerId,
        message: &mut Message,
    ) -> Option<DestinationKey> {
        let client =
            self.clients.get(peer).filter(|client| client.parked.is_none() && !client.has_windows)?;
        let destination = message.destination.as_ref().filter(|it| client.is_known_to_write_to(it))?;
        let is_special = message.transaction_id.is_some()
            || (message.reply_to.is_some() && manage::is_statistics(destination))
            || (message.marshalled_properties.is_some()
                && (jobs::is_management_topic(destination) || Timing::is_asked_for(message)));
        let key = self.destinations.find(destination).filter(|_| !is_special)?;
        let place = &self.destinations[key];
        if !place.is_addressable || !place.keeps_its_messages() || place.has_quota() {
            cold_path();
            return None;
        }
        message.destination.as_mut()?.share_with(&place.destination);
        self.check_sender(client, message).ok()?;
        self.store.has_room(rough_footprint(message)).then_some(key)
    }

    #[inline]
    pub(in crate::broker) fn send(&mut self, peer: PeerId, message: Box<Message>) -> Result<Reply, Failure> {
        let credit = self.window_credit(peer, &message);
        let outcome = match self.try_send(peer, message) {
            Ok(Sent::Parked) => return Ok(Reply::Later),
            Ok(Sent::Now(reply)) => Ok(reply),
            Err(failure) => Err(failure),
        };
        // Exactly one, whatever became of the message: a window that misses one is narrower for good.
        if let Some(credit) = credit {
            self.output.push(peer, Output::Command(credit.into()));
        }
        outcome
    }

    #[inline(always)]
    pub(in crate::broker) fn window_credit(&self, peer: PeerId, message: &Message) -> Option<ProducerAck> {
        let id = message.producer_id.as_ref().filter(|_| !message.header.response_required)?;
        let client = Some(&self.clients[peer]).filter(|client| client.has_windows)?;
        client.producers.get(id).filter(|producer| producer.info.window_size > 0)?;
        let size = (WINDOW_BYTES_PER_MESSAGE + message.payload_len()).try_into().unwrap_or(i32::MAX);
        Some(ProducerAck { producer_id: Some(id.clone()), size, ..Default::default() })
    }

    #[inline]
    fn try_send(&mut self, peer: PeerId, mut message: Box<Message>) -> Result<Sent, Failure> {
        self.check_sender(&self.clients[peer], &mut message)?;
        if message.reply_to.is_some() && manage::answer_statistics(self, peer, &message)? {
            return Ok(Sent::Now(Reply::Done));
        }
        let known = self.check_destination(peer, &mut message)?;
        if message.marshalled_properties.is_some()
            && message.destination.as_ref().is_some_and(jobs::is_management_topic)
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
            message.transaction_id.as_ref().map(|id| self.active_transaction(peer, id)).transpose()?;
        if transaction.is_some_and(|key| self.transactions.open[key].is_rollback_only()) {
            return Ok(Sent::Now(Reply::Done));
        }

        let targets = self.targets_from(known, &message);
        let claim = match transaction {
            Some(key) => self.transactions.open[key].claim(&message, &self.memory),
            None if timing.is_some() => Claim::Stored { beside: 0 },
            None => Claim::AsTargetsNeed,
        };
        if let Some(shortage) = self.shortage(&targets, &message, claim) {
            self.scratch.targets = targets;
            return self.hold_back(peer, Command::Message(message), shortage).map(|()| Sent::Parked);
        }
        match transaction {
            Some(key) => {
                self.add_send(key, message, targets.len());
                self.scratch.targets = targets;
            }
            None => self.accept_for(targets, timing, message, Some(peer)),
        }
        Ok(Sent::Now(Reply::Done))
    }

    #[inline(always)]
    fn check_sender(&self, client: &Client, message: &mut Message) -> Result<(), Failure> {
        let origin = required(&required(&message.message_id, "message id")?.producer_id, "producer id")?;
        client.check_owns(message.producer_id.get_or_insert_with(|| origin.clone()).connection())?;
        if message.producer_id.as_ref() != Some(origin) {
            check_name(origin.connection(), "connection id", FailureKind::General)?;
        }
        if let Some(user) = client.user.as_ref().filter(|_| !self.settings.access.is_open()) {
            cold_path();
            // Another's id could make the audit drop that producer's next messages.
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

    /// Gives the place of that very name, if it was there already.
    #[inline]
    fn check_destination(
        &mut self,
        peer: PeerId,
        message: &mut Message,
    ) -> Result<Option<DestinationKey>, Failure> {
        let missing = || FailureKind::InvalidDestination.because("The message has no destination");
        let destination = message.destination.as_mut().ok_or_else(missing)?;
        let client = &self.clients[peer];
        let known = self.destinations.find(destination).filter(|key| self.destinations[*key].is_addressable);
        known.into_iter().for_each(|key| destination.share_with(&self.destinations[key].destination));
        if known.is_some() && client.is_known_to_write_to(destination) {
            return Ok(known);
        }
        if let Cow::Owned(normalized) = destination.normalized() {
            *destination = normalized;
        }
        self.open_for_sending(peer, destination)?;
        self.clients[peer].last_writable = Some(destination.clone());
        Ok(None)
    }

    /// Checks a client's rights to each member, and creates those that are missing.
    pub(in crate::broker) fn open_for_sending(
        &mut self,
        peer: PeerId,
        destination: &Destination,
    ) -> Result<(), Failure> {
        let members = checked_members(destination)?;
        for member in &members {
            if member.is_wildcard() {
                let reason = format_args!("Cannot send to {member}: wildcards are for consumers");
                return Err(FailureKind::InvalidDestination.because(reason));
            }
            self.check_right(peer, Right::Write, member)?;
        }
        members.iter().try_for_each(|member| self.open_destination(peer, member).map(drop))
    }

    /// A send that was checked when it arrived takes effect, with its transaction.
    #[inline]
    pub(in crate::broker) fn accept(&mut self, message: Box<Message>, committer: Option<PeerId>) {
        let targets = self.find_targets(&message);
        self.accept_for(targets, Timing::of(&message).ok().flatten(), message, committer);
    }

    /// For an [ordinary](Self::ordinary_target) send.
    #[inline(always)]
    pub(in crate::broker) fn accept_at(&mut self, target: Target, message: Box<Message>, sender: PeerId) {
        let id = self.next_id();
        if self.passes_audit(&[target], id, &message, Some(sender)) {
            self.publish_as(target, id, message);
        }
    }

    #[inline(always)]
    fn passes_audit(
        &mut self,
        targets: &[Target],
        id: Id,
        message: &Message,
        sender: Option<PeerId>,
    ) -> bool {
        let is_audited = targets.iter().any(|target| self.destinations[*target].policy.enable_audit);
        if !is_audited || self.audit.admit(message, id) {
            return true;
        }
        cold_path();
        // Its receipt stands for the original, which may not be durable yet.
        sender.into_iter().for_each(|peer| self.note_change(peer));
        false
    }

    #[inline]
    fn accept_for(
        &mut self,
        targets: Vec<Target>,
        timing: Option<Timing>,
        message: Box<Message>,
        sender: Option<PeerId>,
    ) {
        let id = self.next_id();
        if !self.passes_audit(&targets, id, &message, sender) {
            self.scratch.targets = targets;
        } else if let Some(timing) = timing {
            self.scratch.targets = targets;
            self.add_new_job(message, &timing);
        } else {
            self.route_to(targets, id, message);
        }
    }
}

//! A client's send: checked, then routed, scheduled, enlisted in its transaction or held back.

use std::borrow::Cow;

use super::commands::Reply;
use super::flow::Claim;
use super::gate::Output;
use super::place::checked_members;
use super::route::Target;
use super::schedule::Timing;
use super::table::PlaceKey;
use super::{Broker, LinkId, check_name, jobs, manage, required};
use crate::command::{Command, Destination, Failure, FailureKind, Message, ProducerAck};
use crate::config::Right;

/// What the stock client charges its window for a message, beyond the payload.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;

enum Sent {
    Now(Reply),
    /// It will come through here again.
    Parked,
}

impl Broker {
    #[inline]
    pub(super) fn send(&mut self, link: LinkId, message: Box<Message>) -> Result<Reply, Failure> {
        let credit = self.window_credit(link, &message);
        let outcome = match self.try_send(link, message) {
            Ok(Sent::Parked) => return Ok(Reply::Later),
            Ok(Sent::Now(reply)) => Ok(reply),
            Err(failure) => Err(failure),
        };
        // Exactly one, whatever became of the message: a window that misses one is narrower for good.
        if let Some(credit) = credit {
            self.gate.pass(link, Output::Command(credit.into()));
        }
        outcome
    }

    #[inline(always)]
    pub(super) fn window_credit(&self, link: LinkId, message: &Message) -> Option<ProducerAck> {
        let id = message.producer_id.as_ref().filter(|_| !message.header.response_required)?;
        let client = Some(&self.clients[link]).filter(|client| client.has_windows)?;
        client.producers.get(id).filter(|producer| producer.info.window_size > 0)?;
        let size = (WINDOW_BYTES_PER_MESSAGE + message.payload_len()).try_into().unwrap_or(i32::MAX);
        Some(ProducerAck { producer_id: Some(id.clone()), size, ..Default::default() })
    }

    #[inline]
    fn try_send(&mut self, link: LinkId, mut message: Box<Message>) -> Result<Sent, Failure> {
        self.check_sender(link, &mut message)?;
        if message.reply_to.is_some() && manage::answer_statistics(self, link, &message)? {
            return Ok(Sent::Now(Reply::Done));
        }
        let known = self.check_destination(link, &mut message)?;
        if message.marshalled_properties.is_some()
            && message.destination.as_ref().is_some_and(jobs::is_management_topic)
        {
            return self.request_jobs(link, &message).map(Sent::Now);
        }
        let timing = Timing::of(&message)?;
        if let Some(timing) = &timing {
            self.check_job(timing)?;
        }
        if message.transaction_id.as_ref().is_some_and(|id| self.is_replay_of_prepared(link, id)) {
            return Ok(Sent::Now(Reply::Done));
        }
        let transaction =
            message.transaction_id.as_ref().map(|id| self.active_transaction(link, id)).transpose()?;
        if transaction.is_some_and(|key| self.transactions.open[key].is_doomed()) {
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
            return self.hold_back(link, Command::Message(message), shortage).map(|()| Sent::Parked);
        }
        match transaction {
            Some(key) => {
                self.add_send(key, message, targets.len());
                self.scratch.targets = targets;
            }
            None => self.accept_for(targets, timing, message, Some(link)),
        }
        Ok(Sent::Now(Reply::Done))
    }

    #[inline]
    fn check_sender(&self, link: LinkId, message: &mut Message) -> Result<(), Failure> {
        let client = &self.clients[link];
        let origin = required(&required(&message.message_id, "message id")?.producer_id, "producer id")?;
        client.check_owns(message.producer_id.get_or_insert_with(|| origin.clone()).connection())?;
        if message.producer_id.as_ref() != Some(origin) {
            check_name(origin.connection(), "connection id", FailureKind::General)?;
        }
        if let Some(user) = client.user.as_ref().filter(|_| !self.settings.access.is_open()) {
            // Another's id could make the audit drop that producer's next messages.
            client.check_owns(origin.connection())?;
            message.user_id = Some(user.name.as_str().into());
            if message.property(b"JMSXUserID").is_some() {
                message.edit_properties(&["JMSXUserID"], &[]);
            }
        }
        message.group_id.take_if(|group| group.is_empty());
        message
            .group_id
            .iter()
            .try_for_each(|group| check_name(group, "group id", FailureKind::MessageFormat))?;
        message.group_first_for_consumer = false;
        message.redelivery_counter = message.redelivery_counter.max(0);
        Ok(())
    }

    /// Gives the place of that very name, if it was there already.
    #[inline]
    fn check_destination(
        &mut self,
        link: LinkId,
        message: &mut Message,
    ) -> Result<Option<PlaceKey>, Failure> {
        let missing = || FailureKind::InvalidDestination.because("The message has no destination");
        let destination = message.destination.as_mut().ok_or_else(missing)?;
        let client = &self.clients[link];
        let known = self.places.find(destination).filter(|key| self.places[*key].is_addressable);
        known.into_iter().for_each(|key| destination.share_with(&self.places[key].destination));
        if known.is_some() && (client.user.is_none() || client.last_writable.as_ref() == Some(destination)) {
            return Ok(known);
        }
        if let Cow::Owned(normalized) = destination.normalized() {
            *destination = normalized;
        }
        self.open_for_sending(link, destination)?;
        self.clients[link].last_writable = Some(destination.clone());
        Ok(None)
    }

    /// Checks a client's rights to each member, and creates those that are missing.
    pub(super) fn open_for_sending(
        &mut self,
        link: LinkId,
        destination: &Destination,
    ) -> Result<(), Failure> {
        let members = checked_members(destination)?;
        for member in &members {
            if member.is_wildcard() {
                let reason = format_args!("Cannot send to {member}: wildcards are for consumers");
                return Err(FailureKind::InvalidDestination.because(reason));
            }
            self.check_right(link, Right::Write, member)?;
        }
        members.iter().try_for_each(|member| self.open_place(link, member).map(drop))
    }

    /// A send that was checked when it arrived takes effect, with its transaction.
    #[inline]
    pub(super) fn accept(&mut self, message: Box<Message>, committer: Option<LinkId>) {
        let targets = self.find_targets(&message);
        self.accept_for(targets, Timing::of(&message).ok().flatten(), message, committer);
    }

    #[inline]
    fn accept_for(
        &mut self,
        targets: Vec<Target>,
        timing: Option<Timing>,
        message: Box<Message>,
        sender: Option<LinkId>,
    ) {
        let id = self.next_id();
        let is_audited = targets.iter().any(|target| self.places[*target].policy.enable_audit);
        if is_audited && !self.audit.admit(&message, id) {
            // Its receipt stands for the original, which may not be durable yet.
            sender.into_iter().for_each(|link| self.note_change(link));
            self.scratch.targets = targets;
        } else if let Some(timing) = timing {
            self.scratch.targets = targets;
            self.add_new_job(message, &timing);
        } else {
            self.route_to(targets, id, message);
        }
    }
}

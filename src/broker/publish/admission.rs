//! Admits a send, and then routes it, schedules it, adds it to its transaction or parks it.

use std::borrow::Cow;
use std::hint::cold_path;

use super::edits::{apply_options, set_user};
use super::send::{Admitted, Sender};
use crate::broker::budget::COPY;
use crate::broker::checks::{check_name, required};
use crate::broker::client::{Client, Pending, Reply};
use crate::broker::destination::{Feed, checked_members, is_retained};
use crate::broker::peer::PeerId;
use crate::broker::scheduler::{Timing, is_management_topic};
use crate::broker::space::{Lack, Shortage, size_max};
use crate::broker::table::{DestinationKey, TransactionKey};
use crate::broker::trace::{Event, Loss};
use crate::broker::transaction::Grant;
use crate::broker::{Broker, fast_path, manage};
use crate::command::{Destination, Failure, FailureKind, Message, ProducerAck};
use crate::config::Right;
use crate::store::Id;

enum Sent {
    Now(Reply),
    /// The send will be retried.
    Parked,
}

impl Broker {
    pub(in crate::broker) fn send(&mut self, peer: PeerId, message: Box<Message>) -> Result<Reply, Failure> {
        let credit = self.clients[peer].window_credit(&message);
        let traced = self.is_tracing().then(|| message.clone());
        let sent = self.admit(Sender::Client(peer), message);
        self.trace_refusal(peer, traced, &sent);
        self.reply_to_send(peer, credit, sent)
    }

    #[cfg(any(feature = "admin", feature = "mqtt"))]
    pub fn send_as_operator(&mut self, message: Box<Message>) -> Result<(), Failure> {
        self.admit(Sender::Operator, message).map(drop)
    }

    /// Asks for room again for a parked send. Meanwhile the client's login or rights may have changed, or the
    /// destination may have gone.
    pub(super) fn retry_send(&mut self, peer: PeerId, mut send: Admitted) -> Result<Reply, Failure> {
        let credit = self.clients[peer].window_credit(&send.message);
        let traced = self.is_tracing().then(|| send.message.clone());
        let known = (self.check_ids(&self.clients[peer], &mut send.message))
            .and_then(|()| self.check_destination(Sender::Client(peer), &mut send.message));
        let sent = known.and_then(|known| {
            send.timing.iter().try_for_each(|_| self.check_job_limit())?;
            self.find_room(Sender::Client(peer), known, send)
        });
        self.trace_refusal(peer, traced, &sent);
        self.reply_to_send(peer, credit, sent)
    }

    #[inline(always)]
    fn trace_refusal(&mut self, peer: PeerId, message: Option<Box<Message>>, sent: &Result<Sent, Failure>) {
        if let (Some(message), Err(failure)) = (message, sent) {
            self.trace(&message, Event::Refused(peer, failure));
        }
    }

    #[cfg(feature = "admin")]
    #[inline(always)]
    fn count_sender(&mut self, peer: PeerId, to: DestinationKey) {
        if !self.senders.count_again(peer, to, self.now) {
            self.clients[peer].has_sent = true;
            self.senders.count(&self.clients[peer], to, self.now);
        }
    }

    /// Shows operators that a send is accepted. `known` is its destination, if that has been looked up.
    #[inline(always)]
    #[cfg_attr(not(feature = "admin"), expect(unused_variables))]
    fn note_accepted(&mut self, peer: Option<PeerId>, known: Option<DestinationKey>, message: &Message) {
        #[cfg(feature = "admin")]
        match (peer, known) {
            (Some(peer), Some(to)) => self.count_sender(peer, to),
            (Some(peer), None) => {
                for member in message.destination.iter().flat_map(Destination::members) {
                    self.destinations.find(&member).into_iter().for_each(|to| self.count_sender(peer, to));
                }
            }
            (None, _) => {}
        }
        self.trace(message, Event::Accepted(peer));
    }

    /// Each send gets exactly one producer ack, whatever became of it. A window that misses one stays narrower.
    fn reply_to_send(
        &mut self,
        peer: PeerId,
        credit: Option<ProducerAck>,
        sent: Result<Sent, Failure>,
    ) -> Result<Reply, Failure> {
        if let Some(credit) = credit.filter(|_| !matches!(sent, Ok(Sent::Parked))) {
            self.output.send(peer, credit);
        }
        sent.map(|sent| if let Sent::Now(reply) = sent { reply } else { Reply::Later })
    }

    /// Decides whether the fast path applies: a client sends outside a transaction, to one destination that it is
    /// known to have the right to, that has no quota and for which the store has room. This refuses nothing.
    #[inline(always)]
    pub(in crate::broker) fn sole_target(
        &mut self,
        peer: PeerId,
        message: &mut Message,
    ) -> Option<DestinationKey> {
        let client = self
            .clients
            .get(peer)
            .filter(|client| fast_path::is_on() && client.is_logged_in() && client.parked().is_none())?;
        let name = message.destination.as_ref().filter(|name| client.is_known_to_write_to(name))?;
        let is_special = message.transaction_id.is_some()
            || message.arrival != 0
            || client.is_bridge
            || self.settings.hooks.interceptor.is_some()
            || (client.has_windows() && !message.header.response_required)
            || self.transactions.is_delivering()
            || (message.reply_to.is_some() && manage::is_statistics(name))
            || (message.marshalled_properties.is_some()
                && (is_management_topic(name)
                    || Timing::is_asked_for(message)
                    || (name.is_topic() && is_retained(message))));
        let key = self.destinations.find(name).filter(|_| !is_special)?;
        let destination = &self.destinations[key];
        if !destination.is_addressable() || !destination.keeps_its_messages() || destination.has_quota() {
            cold_path();
            return None;
        }
        message.destination.as_mut()?.share_with(destination.name());
        self.check_message(Some(client), message).ok()?;
        let bytes = size_max(message) * (1 + destination.patterns().len() as u64);
        let could_expire = message.expiration <= 0 || self.store.could_hold(size_max(message), bytes);
        (could_expire && self.ledger.has_room(&mut self.store, bytes, 0)).then_some(key)
    }

    /// Accepts a send for which [`Self::sole_target`] has found `target`.
    #[inline(always)]
    pub(in crate::broker) fn send_to(&mut self, target: DestinationKey, peer: PeerId, message: Box<Message>) {
        self.note_accepted(Some(peer), Some(target), &message);
        let id = self.next_id();
        if self.passes_audit(&[target], id, &message, Some(peer), message.persistent)
            && let Some(untaken) = self.publish_as(target, id, message)
        {
            self.note_untaken(&[target], &untaken);
        }
    }

    /// Every send from outside the broker comes through here, unless the fast path has found nothing to decide.
    fn admit(&mut self, sender: Sender, mut message: Box<Message>) -> Result<Sent, Failure> {
        self.check_message(sender.peer().map(|peer| &self.clients[peer]), &mut message)?;
        let (known, timing) = match sender {
            Sender::Client(peer) => {
                if self.answer_statistics(peer, &message)? {
                    return Ok(Sent::Now(Reply::Done));
                }
                // The right comes first, so that a client without it learns nothing else.
                let known = self.check_destination(sender, &mut message)?;
                if message.marshalled_properties.is_some()
                    && message.destination.as_ref().is_some_and(is_management_topic)
                {
                    return self.request_jobs(peer, &message).map(Sent::Now);
                }
                if self.settings.hooks.interceptor.is_some() {
                    if self.drops_as_resend(peer, &message) {
                        return Ok(Sent::Now(Reply::Done));
                    }
                    message = self.intercept(sender, message)?;
                }
                (known, self.check_timing(&message)?)
            }
            // The destination comes last, so that a refused send does not create it.
            Sender::Operator => {
                message = self.intercept(sender, message)?;
                let timing = self.check_timing(&message)?;
                (self.check_destination(sender, &mut message)?, timing)
            }
        };
        self.check_retained_limit(&message)?;
        self.find_room(sender, known, Admitted { message, timing })
    }

    /// Drops a resend ahead of the audit's usual turn, so that the interceptor does not see it again.
    fn drops_as_resend(&mut self, peer: PeerId, message: &Message) -> bool {
        let is_resend =
            message.transaction_id.is_none() && !self.clients[peer].is_bridge && self.audit.has_seen(message);
        if is_resend {
            self.note_change(peer);
            self.note_loss(Some(message), Loss::Duplicate, Some(peer));
        }
        is_resend
    }

    /// Shows a send to the host's interceptor, if there is one, and checks what that makes of it.
    fn intercept(&mut self, sender: Sender, message: Box<Message>) -> Result<Box<Message>, Failure> {
        let Some(interceptor) = &self.settings.hooks.interceptor else { return Ok(message) };
        let client = sender.peer().map(|peer| &self.clients[peer]);
        let user = client.and_then(|client| self.user_for_hooks(client));
        let mut message =
            interceptor.get()(user, message).map_err(|why| FailureKind::General.because(why))?;
        self.check_message(client, &mut message)?;
        self.budget.charge(COPY);
        Ok(message)
    }

    #[inline(always)]
    fn check_timing(&self, message: &Message) -> Result<Option<Timing>, Failure> {
        let Some(timing) = Timing::of(message)? else { return Ok(None) };
        timing.check(self.now)?;
        self.check_job_limit().map(|()| Some(timing))
    }

    /// Accepts an admitted send if there is room for it, and otherwise parks or refuses it.
    #[inline(always)]
    fn find_room(
        &mut self,
        sender: Sender,
        known: Option<DestinationKey>,
        send: Admitted,
    ) -> Result<Sent, Failure> {
        let transaction = match (sender.peer(), &send.message.transaction_id) {
            (Some(peer), Some(id)) if self.is_replay_of_prepared(peer, id) => {
                return Ok(Sent::Now(Reply::Done));
            }
            (Some(peer), Some(id)) => Some(self.transactions.active(peer, id)?),
            _ => None,
        };
        if transaction.is_some_and(|key| self.transactions[key].is_rollback_only()) {
            return Ok(Sent::Now(Reply::Done));
        }
        #[cfg_attr(not(feature = "network"), expect(unused_mut))]
        let mut targets = self.targets_from(known, &send.message);
        #[cfg(feature = "network")]
        if let Some(peer) = sender.peer().filter(|peer| self.clients[*peer].is_bridge) {
            self.narrow_for_move(peer, &send, &mut targets);
        }
        let grant = match self.ask_ledger(sender, transaction, &targets, &send) {
            Ok(grant) => grant,
            Err(shortage) => {
                self.reuse_targets(targets);
                let Some(peer) = sender.peer() else { return Err(self.refusal_for(&shortage)) };
                if self.parking.retry.is_none() {
                    self.trace(&send.message, Event::Blocked(peer, shortage.lack));
                }
                let policy = shortage.destination.map(|key| self.destinations[key].policy().clone());
                return self
                    .hold_back(peer, Pending::Send(send), shortage, policy, transaction)
                    .map(|()| Sent::Parked);
            }
        };
        if self.parking.retry.is_none() {
            targets.iter().for_each(|target| _ = self.destinations[*target].set_full(false));
        }
        self.note_accepted(sender.peer(), known, &send.message);
        #[cfg(feature = "mqtt")]
        let send = Admitted { message: self.note_packet(sender.peer(), send.message), ..send };
        match (transaction.zip(grant), sender.peer()) {
            (Some((key, grant)), _) => {
                self.add_send(key, send.message, &targets, grant);
                self.reuse_targets(targets);
            }
            #[cfg(feature = "network")]
            (None, Some(peer)) if self.clients[peer].is_bridge => {
                return self.accept_forwarded(peer, targets, send).map(Sent::Now);
            }
            (None, Some(peer)) => self.accept_unless_resent(targets, send, Some(peer)),
            // The broker has made the id of an operator's message, so it cannot be a resend.
            (None, None) => {
                let id = self.next_id();
                self.route_or_schedule(targets, id, send);
            }
        }
        Ok(Sent::Now(Reply::Done))
    }

    /// Asks for the room of a send and of all its copies. A send in a transaction gets a grant, to be reserved.
    #[inline(always)]
    fn ask_ledger(
        &mut self,
        sender: Sender,
        transaction: Option<TransactionKey>,
        targets: &[DestinationKey],
        Admitted { message, timing }: &Admitted,
    ) -> Result<Option<Grant>, Shortage> {
        if let Some(earlier) =
            self.transactions.delivering_for(&message.producer_id, self.destinations.logs_of(targets))
        {
            let passed = match sender.peer().zip(transaction) {
                Some(owner) => self.pass_earlier_commit(owner, earlier, message),
                None => Err(Lack::Commit(earlier)),
            };
            passed.map_err(|lack| self.shortage_at(lack, targets))?;
        }
        let outcome = match (sender.peer().zip(transaction), timing) {
            (Some(owner), _) => {
                timing.iter().try_for_each(|it| self.job_bytes(targets, message, it.repeats()).map(drop))?;
                return self.room_in_transaction(owner, targets, message, timing.is_some()).map(Some);
            }
            (None, Some(timing)) => self.room_for_job(targets, message, timing.repeats()),
            (None, None) => (self.room_for_send(targets, message))
                .or_else(|shortage| self.room_as_move(sender.peer(), targets, message, shortage)),
        };
        outcome.map(|()| None).map_err(|shortage| match sender.peer() {
            Some(peer) => Shortage {
                lack: self.lack_or_deadlock(shortage.lack, peer, None, size_max(message)),
                ..shortage
            },
            None => shortage,
        })
    }

    /// Checks a message's own fields, and resets those that only the broker may set.
    #[inline(always)]
    fn check_message(&self, sender: Option<&Client>, message: &mut Message) -> Result<(), Failure> {
        if let Some(client) = sender {
            self.check_ids(client, message)?;
        }
        if let Some(group) = &message.group_id {
            cold_path();
            match group.is_empty() {
                true => message.group_id = None,
                false => check_name(group, "group id", FailureKind::MessageFormat)?,
            }
        }
        if self.settings.options.edits_sends() && !sender.is_some_and(|client| client.is_bridge) {
            apply_options(&self.settings.options, sender, message, self.now);
        }
        message.group_first_for_consumer = false;
        message.redelivery_counter = message.redelivery_counter.max(0);
        Ok(())
    }

    /// Checks that the message's ids are the client's own, and stamps the message with the client's user. A bridge
    /// carries the ids and the users of others.
    #[inline(always)]
    fn check_ids(&self, client: &Client, message: &mut Message) -> Result<(), Failure> {
        let origin = required(&required(&message.message_id, "message id")?.producer_id, "producer id")?;
        client.check_owns(message.producer_id.get_or_insert_with(|| origin.clone()).connection())?;
        if message.producer_id.as_ref() != Some(origin) {
            check_name(origin.connection(), "connection id", FailureKind::General)?;
        }
        if let Some(user) = client.user().filter(|_| !self.settings.access.is_open() && !client.is_bridge) {
            cold_path();
            // With another producer's id, a client could make the audit drop that producer's next messages.
            client.check_owns(origin.connection())?;
            set_user(message, Some(user.name.as_str().into()));
        }
        Ok(())
    }

    /// Checks that the sender may send to the message's destination, and creates the members that are missing.
    /// Returns the destination with exactly that name, if both it and the client's right to it were known already.
    #[inline]
    fn check_destination(
        &mut self,
        sender: Sender,
        message: &mut Message,
    ) -> Result<Option<DestinationKey>, Failure> {
        let missing = || FailureKind::InvalidDestination.because("The message has no destination");
        let name = message.destination.as_mut().ok_or_else(missing)?;
        let Some(peer) = sender.peer() else { return self.open_as_operator(name).map(|()| None) };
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
            // Another broker passes on what its collector for several virtual topics holds.
            let is_collector =
                || self.clients[peer].is_bridge && Feed::of(member, &self.settings.virtual_topics).is_some();
            if member.is_wildcard() && !is_collector() {
                let reason = format_args!("Cannot send to {member}: wildcards are for consumers");
                return Err(FailureKind::InvalidDestination.because(reason));
            }
            self.check_right(peer, Right::Write, member)?;
        }
        // An advisory topic lasts only while it has subscribers, so a send creates none that could count.
        let mut lasting = members.iter().filter(|member| !member.is_advisory());
        lasting.try_for_each(|member| self.open_destination(peer, member).map(drop))
    }

    /// Checks that an operator can send to a destination, and creates the members that are missing.
    pub fn open_as_operator(&mut self, name: &Destination) -> Result<(), Failure> {
        for member in checked_members(name)? {
            let is_pattern = member.is_wildcard() && self.existing_destination(&member).is_err();
            if is_pattern || member.is_advisory() || *member.normalized() != member {
                let reason = format_args!(
                    "{member} is a wildcard, an advisory topic or has options, so it cannot take messages"
                );
                return Err(FailureKind::InvalidDestination.because(reason));
            }
            if self.destinations.find(&member).is_none() {
                self.admit_destination(&member)?;
                self.ensure_destination(&member);
            }
            self.existing_destination(&member)?;
        }
        Ok(())
    }

    /// Routes or schedules a send of a transaction that has committed. The send was admitted when it arrived.
    #[inline]
    pub(in crate::broker) fn accept(&mut self, message: Box<Message>, committer: Option<PeerId>) {
        let (targets, timing) = (self.find_targets(&message), Timing::of(&message).ok().flatten());
        if let Some(Ok((_, growth))) =
            timing.as_ref().map(|it| self.job_bytes(&targets, &message, it.repeats()))
        {
            self.ledger.reserve_for_firing(growth);
        }
        self.accept_unless_resent(targets, Admitted { message, timing }, committer);
    }

    #[inline(always)]
    fn passes_audit(
        &mut self,
        targets: &[DestinationKey],
        id: Id,
        message: &Message,
        sender: Option<PeerId>,
        is_durable: bool,
    ) -> bool {
        let is_audited = targets.iter().any(|target| self.destinations[*target].policy().enable_audit);
        // A sender in this process has no connection that could fail over, and a device resends under a new id.
        let is_local = || {
            sender
                .map(|peer| &self.clients[peer])
                .is_some_and(|it| it.peer_info().is_trusted || it.is_visitor || it.is_device)
        };
        if !is_audited || is_local() || self.audit.admit(message, id, is_durable) {
            return true;
        }
        cold_path();
        // The receipt for a resend confirms the original, which may not be durable yet.
        sender.into_iter().for_each(|peer| self.note_change(peer));
        self.note_loss(Some(message), Loss::Duplicate, sender);
        false
    }

    #[inline]
    fn accept_unless_resent(&mut self, targets: Vec<DestinationKey>, send: Admitted, sender: Option<PeerId>) {
        let is_durable = self.is_audited_durably(&targets, &send);
        let id = self.next_id();
        match self.passes_audit(&targets, id, &send.message, sender, is_durable) {
            true => self.route_or_schedule(targets, id, send),
            false => self.reuse_targets(targets),
        }
    }

    /// A send that a full store has let through because it stores nothing must not write an audit record either.
    #[inline]
    pub(super) fn is_audited_durably(&mut self, targets: &[DestinationKey], send: &Admitted) -> bool {
        send.message.persistent
            && (send.timing.is_some()
                || self.ledger.has_room(&mut self.store, 0, 0)
                || self.stored_bytes(targets, &send.message) > 0)
    }

    #[inline(always)]
    pub(super) fn route_or_schedule(&mut self, targets: Vec<DestinationKey>, id: Id, send: Admitted) {
        let Some(timing) = send.timing else { return self.route_to(targets, id, send.message) };
        self.reuse_targets(targets);
        self.add_new_job(send.message, &timing);
    }
}

//! Flow control. A send that finds no room is parked without an answer, while its connection's acks go on.

use super::room::{Claim, Lack, Shortage, rough_footprint};
use crate::broker::Broker;
use crate::broker::backlog::Role;
use crate::broker::client::{Parked, Pending, Request};
use crate::broker::commit::Output;
use crate::broker::peer::PeerId;
use crate::broker::table::DestinationKey;
use crate::broker::tasks::{Task, millis};
use crate::command::{Command, Failure, FailureKind, Message, Millis, TransactionInfo};
use crate::config::Policy;

/// Parked commands are retried this often, because the store frees space in the background and does not say when.
const RETRY_INTERVAL: Millis = 100;

impl Broker {
    /// Returns the first reason why `targets` cannot take the message now.
    #[inline]
    pub(in crate::broker) fn shortage(
        &mut self,
        targets: &[DestinationKey],
        message: &Message,
        claim: Claim,
    ) -> Option<Shortage> {
        let footprint = rough_footprint(message);
        let has_room = match claim {
            Claim::AsTargetsNeed => self.store.has_room(footprint * targets.len()),
            Claim::Stored { beside } => self.store.has_room(footprint * targets.len() + beside),
            Claim::Replacement => true,
        };
        for &target in targets {
            let destination = &self.destinations[target];
            if has_room && !destination.has_quota() {
                continue;
            }
            let Policy { max_messages, max_bytes, .. } = **destination.policy();
            let backlogs = self.destinations.with_patterns(target).flat_map(|it| it.backlogs());
            let lack = backlogs.map(|key| &self.backlogs[*key]).find_map(|backlog| {
                let is_capped =
                    matches!(backlog.role(), Role::Queue | Role::Durable(_) | Role::Position { .. });
                let bytes = backlog.bytes() + message.payload_len() as u64;
                if is_capped && max_messages.is_some_and(|max| backlog.depth() >= max) {
                    Some(Lack::MaxMessages)
                } else if is_capped && max_bytes.is_some_and(|max| bytes > max && backlog.depth() > 0) {
                    Some(Lack::MaxBytes)
                } else {
                    (!has_room && backlog.needs_store(message, 2 * footprint, &self.memory))
                        .then_some(Lack::Store)
                }
                .filter(|_| backlog.filter().admits(message))
            });
            if let Some(lack) =
                lack.or((!has_room && matches!(claim, Claim::Stored { .. })).then_some(Lack::Store))
            {
                return Some(Shortage {
                    destination: Some(target),
                    policy: destination.policy().clone(),
                    lack,
                });
            }
            if self.parking.retrying_since.is_none() {
                self.destinations[target].set_full(false);
            }
        }
        None
    }

    /// Words a shortage for an operator, who does not wait.
    pub(in crate::broker) fn refusal_for(&self, shortage: &Shortage) -> Failure {
        let name =
            shortage.destination.map_or("The broker".into(), |key| self.destinations[key].name().to_string());
        FailureKind::ResourceAllocation
            .because(format_args!("{name} takes no more messages: {}", shortage.lack))
    }

    /// Parks a send or a commit that lacks room, or fails it if the policy says so.
    #[cold]
    pub(in crate::broker) fn hold_back(
        &mut self,
        peer: PeerId,
        pending: Pending,
        shortage: Shortage,
    ) -> Result<(), Failure> {
        let Shortage { destination, policy, lack } = shortage;
        let name =
            destination.map_or("a transaction".into(), |key| self.destinations[key].name().to_string());
        if let (Some(message), Lack::Store) = (pending.message(), lack)
            && !self.store.could_hold(rough_footprint(message))
        {
            let (len, limit) = (message.payload_len(), self.store.usage().limit_bytes);
            return Err(FailureKind::ResourceAllocation.because(format_args!(
                "No space in {name}: a message of {len} bytes can never fit in limits.disk, which is {limit} bytes"
            )));
        }
        if let Some(key) = destination.filter(|key| self.destinations[*key].set_full(true)) {
            if self.destinations[key].should_warn(self.now) {
                log::warn!("{name} takes no more messages for now: {lack}");
            }
            self.advise_full(key, peer, pending.message());
        }
        let waited = self.now - self.parking.retrying_since.unwrap_or(self.now);
        let must_fail = match policy.send_fail_if_no_space_after_timeout {
            Some(timeout) => waited >= millis(timeout),
            None => policy.send_fail_if_no_space || !policy.producer_flow_control,
        };
        if must_fail || self.is_refused(peer, Parked::refuses_sends) {
            return Err(FailureKind::ResourceAllocation.because(format_args!("No space in {name}: {lack}")));
        }
        self.park(peer, pending);
        Ok(())
    }

    /// Whether a new command is beyond the client's allowance. A command that is being retried never is.
    fn is_refused(&self, peer: PeerId, refuses: fn(&Parked) -> bool) -> bool {
        self.parking.retrying_since.is_none() && self.clients[peer].parked().is_some_and(refuses)
    }

    /// Parks a command that must not overtake a parked one.
    #[cold]
    pub(in crate::broker) fn park_behind(&mut self, peer: PeerId, command: Command) {
        if let Command::TransactionInfo(TransactionInfo {
            transaction_id: Some(id),
            step: TransactionInfo::ROLLBACK,
            ..
        }) = &command
        {
            // The sends of a rollback-only transaction are dropped, so they stop waiting for room.
            let cause = FailureKind::RolledBack.because("it was rolled back");
            self.transactions.set_rollback_only(id, peer, &cause);
            if self.parking.retrying_since.is_none() {
                self.note_room();
            }
        }
        let is_send = matches!(command, Command::Message(_));
        if !self.is_refused(peer, if is_send { Parked::refuses_sends } else { Parked::refuses_everything }) {
            return self.park(peer, Pending::Command(command));
        }
        if let Command::Message(message) = &command
            && let Some(credit) = self.clients[peer].window_credit(message)
        {
            self.output.send(peer, credit);
        }
        let failure =
            FailureKind::ResourceAllocation.because("No space, and too many sends are waiting for some");
        self.answer(&self.request(peer, &command), Err(failure));
    }

    fn park(&mut self, peer: PeerId, pending: Pending) {
        let client = &mut self.clients[peer];
        if client.parked().is_none() {
            self.parking.peers.push_back(peer);
        }
        let since = self.parking.retrying_since.unwrap_or(self.now);
        self.parking.bytes += client.parked_or_default().push(pending, since);
        self.reassess_allowance(peer);
        self.tasks.plan_once(&mut self.parking.planned, self.now + RETRY_INTERVAL, Task::Unpark);
    }

    fn reassess_allowance(&mut self, peer: PeerId) {
        let client = &mut self.clients[peer];
        // Every stock client has a consumer of advisories, whose acks free nothing.
        let consumes = client.consumers().any(|key| !self.consumers[key].is_advisory());
        if let Some(parked) = client.parked_mut() {
            parked.reassess(self.parking.bytes >= self.memory.limit() / 2, consumes);
        }
    }

    /// Retries the parked commands soon. Every rule that removes messages must call this.
    #[inline]
    pub(in crate::broker) fn note_room(&mut self) {
        if !self.parking.peers.is_empty() {
            self.tasks.plan_once(&mut self.parking.planned, self.now, Task::Unpark);
        }
    }

    /// Wakes what waits for room in a backlog. Every rule that removes messages from one must call this.
    #[inline]
    pub(in crate::broker) fn note_room_in(&mut self, _: crate::broker::table::BacklogKey) {
        self.note_room();
    }

    /// Wakes a client's parked sends, because an ack in their transaction may have made room for them.
    #[inline]
    pub(in crate::broker) fn note_room_in_transaction(&mut self, _: PeerId) {
        self.note_room();
    }

    pub(in crate::broker) fn unpark(&mut self) {
        self.parking.planned = None;
        for peer in std::mem::take(&mut self.parking.peers) {
            self.retry_parked(peer);
        }
        // Room may come one message at a time, and must not always go to the same client.
        let first = self.parking.peers.len().min(1);
        self.parking.peers.rotate_left(first);
    }

    fn retry_parked(&mut self, peer: PeerId) {
        let was_unread = !self.accepts_input(peer);
        let Some(mut old) = self.clients.get_mut(peer).and_then(|client| client.take_parked()) else {
            return;
        };
        let is_one_sequence = old.is_one_sequence();
        while let Some(parked) = old.pop() {
            self.parking.bytes -= parked.bytes;
            self.parking.retrying_since = Some(parked.since);
            self.retry(peer, parked.pending);
            // If the command was parked again, all the others would only queue up behind it.
            if is_one_sequence && let Some(new) = self.clients.get_mut(peer).and_then(|it| it.parked_mut()) {
                new.append(*old);
                self.reassess_allowance(peer);
                break;
            }
        }
        self.parking.retrying_since = None;
        if was_unread && self.accepts_input(peer) {
            self.output.push(peer, Output::Resume);
        }
    }

    fn retry(&mut self, peer: PeerId, pending: Pending) {
        let Some(client) = self.clients.get(peer) else { return };
        let is_held_up = |message| client.parked().is_some_and(|parked| parked.holds_up_send(message));
        match pending {
            pending if client.is_waiting() => self.park(peer, pending),
            Pending::Command(command) => self.handle(peer, command),
            Pending::Send(send) if is_held_up(send.message()) => self.park(peer, Pending::Send(send)),
            Pending::Send(send) => {
                let request = Request::for_send(peer, send.message(), self.store.mark());
                let outcome = self.retry_send(peer, send);
                self.answer(&request, outcome);
            }
        }
    }

    pub(in crate::broker) fn abandon_parked(&mut self, peer: PeerId) {
        let client = &mut self.clients[peer];
        if let Some(parked) = client.take_parked() {
            self.parking.bytes -= parked.bytes();
            let (address, count) = (&client.peer_info().address, parked.len());
            log::warn!(
                "{address} has gone while {count} of its commands were waiting, unconfirmed, for space"
            );
        }
    }
}

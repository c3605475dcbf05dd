//! Flow control: a send that finds no room is parked unanswered, while its connection's acks go on.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::broker::backlog::{Releases, Role};
use crate::broker::client::state::Client;
use crate::broker::commit::output::Output;
use crate::broker::publish::route::{Target, needs_store};
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::broker::tasks::Task;
use crate::broker::{Broker, PeerId, millis};
use crate::command::{
    Cacheable, Command, ConnectionId, Failure, FailureKind, IdMap, Message, Millis, ProducerId,
    TransactionId, TransactionInfo,
};
use crate::config::Policy;

/// What one connection may have parked, and one command more. Then it is left unread or, if it consumes, refused.
const PARKED_BYTES_MAX: usize = 8 << 20;
/// A store frees space in the background, and does not say when.
const RETRY_INTERVAL: Millis = 100;
const WARNING_INTERVAL: Millis = 30_000;

#[derive(Default)]
pub struct Parking {
    peers: VecDeque<PeerId>,
    bytes: usize,
    planned: Option<Millis>,
    /// While a parked command is tried again: since when it has waited.
    retrying_since: Option<Millis>,
}

struct Waiting {
    command: Command,
    since: Millis,
    bytes: usize,
}

#[derive(Default)]
pub struct Parked {
    commands: VecDeque<Waiting>,
    bytes: usize,
    /// Later commands of these must not overtake.
    producers: IdMap<Option<ProducerId>, ()>,
    transactions: Vec<TransactionId>,
    is_exhausted: bool,
    /// Whether the connection's acks may be what frees the space.
    consumes: bool,
}

impl Parked {
    pub fn holds_up(&self, command: &Command) -> bool {
        let is_held =
            |id: &Option<TransactionId>| id.as_ref().is_some_and(|id| self.transactions.contains(id));
        match command {
            Command::Message(message) => {
                self.producers.contains_key(&message.producer_id) || is_held(&message.transaction_id)
            }
            Command::TransactionInfo(info) => is_held(&info.transaction_id),
            Command::RemoveInfo(info) => {
                info.object_id.as_ref().and_then(ConnectionId::from_object).is_some()
            }
            Command::FlushCommand(_) | Command::ShutdownInfo(_) => true,
            _ => false,
        }
    }
}

impl Client {
    #[inline]
    pub fn has_parked_enough(&self) -> bool {
        self.parked.as_ref().is_some_and(|parked| parked.is_exhausted && !parked.consumes)
    }
}

/// What a send asks of the store.
#[derive(Clone, Copy)]
pub enum Claim {
    AsTargetsNeed,
    /// Whatever its targets would do, and beside that many bytes that are promised already.
    Stored {
        beside: usize,
    },
    /// Its transaction takes out as much as it puts in. Holding that back would keep a full broker from draining.
    Replacement,
}

/// Why a send has to wait.
pub struct Shortage {
    pub place: Option<DestinationKey>,
    pub policy: Arc<Policy>,
    pub cause: &'static str,
}

impl Shortage {
    pub const STORE: &str = "the store is full";
}

/// Near enough, and cheaper.
#[inline]
pub fn rough_footprint(message: &Message) -> usize {
    message.payload_len() + 2 * size_of::<Message>()
}

impl Broker {
    #[inline]
    pub(in crate::broker) fn shortage(
        &mut self,
        targets: &[Target],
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
            let place = &self.destinations[target];
            if has_room && !place.has_quota() {
                continue;
            }
            let Policy { max_messages, max_bytes, .. } = *place.policy;
            let mut backlogs = self
                .destinations
                .logs_of(target)
                .flat_map(|log| &log.backlogs)
                .map(|key| &self.backlogs[*key]);
            let cause = backlogs.find_map(|backlog| {
                let is_capped =
                    matches!(backlog.role, Role::Queue | Role::Durable(_) | Role::Position { .. });
                let bytes = backlog.bytes + message.payload_len() as u64;
                if is_capped && max_messages.is_some_and(|max| backlog.depth() >= max) {
                    Some("it has reached max_messages")
                } else if is_capped && max_bytes.is_some_and(|max| bytes > max && backlog.depth() > 0) {
                    Some("it has reached max_bytes")
                } else {
                    (!has_room && needs_store(backlog, message, 2 * footprint, &self.memory))
                        .then_some(Shortage::STORE)
                }
                .filter(|_| backlog.filter.admits(message))
            });
            drop(backlogs);
            match cause.or((!has_room && matches!(claim, Claim::Stored { .. })).then_some(Shortage::STORE)) {
                Some(cause) => {
                    return Some(Shortage { place: Some(target), policy: place.policy.clone(), cause });
                }
                None => self.destinations[target].is_full &= self.parking.retrying_since.is_some(),
            }
        }
        None
    }

    /// Parks a command, unless the policy has it fail.
    #[cold]
    pub(in crate::broker) fn hold_back(
        &mut self,
        peer: PeerId,
        command: Command,
        shortage: Shortage,
    ) -> Result<(), Failure> {
        let Shortage { place, policy, cause } = shortage;
        let name =
            place.map_or("a transaction".into(), |place| self.destinations[place].destination.to_string());
        if let (Command::Message(message), Shortage::STORE) = (&command, cause)
            && !self.store.could_hold(rough_footprint(message))
        {
            let (len, limit) = (message.payload_len(), self.store.usage().limit_bytes);
            return Err(FailureKind::ResourceAllocation.because(format_args!(
                "No space in {name}: a message of {len} bytes can never fit in limits.disk, which is {limit} bytes"
            )));
        }
        if let Some(place) =
            place.filter(|place| !std::mem::replace(&mut self.destinations[*place].is_full, true))
        {
            if self.destinations[place].warned_at.is_none_or(|at| self.now - at >= WARNING_INTERVAL) {
                self.destinations[place].warned_at = Some(self.now);
                log::warn!("{name} takes no more messages for now: {cause}");
            }
            self.advise_full(place, peer, &command);
        }
        let waited = self.now - self.parking.retrying_since.unwrap_or(self.now);
        let must_fail = match policy.send_fail_if_no_space_after_timeout {
            Some(timeout) => waited >= millis(timeout),
            None => policy.send_fail_if_no_space || !policy.producer_flow_control,
        };
        if must_fail || self.has_no_allowance(peer) {
            return Err(FailureKind::ResourceAllocation.because(format_args!("No space in {name}: {cause}")));
        }
        self.push_parked(peer, command);
        Ok(())
    }

    fn has_no_allowance(&self, peer: PeerId) -> bool {
        let is_retry = self.parking.retrying_since.is_some();
        !is_retry
            && self.clients[peer].parked.as_ref().is_some_and(|parked| parked.is_exhausted && parked.consumes)
    }

    /// For a command that must not overtake a parked one.
    #[cold]
    pub(in crate::broker) fn park(&mut self, peer: PeerId, command: Command) {
        if let Command::TransactionInfo(TransactionInfo {
            transaction_id: Some(id),
            step: TransactionInfo::ROLLBACK,
            ..
        }) = &command
        {
            // Its sends need no room any more.
            self.transactions.set_rollback_only(
                id,
                &self.clients[peer],
                &FailureKind::RolledBack.because("it was rolled back"),
            );
            if self.parking.retrying_since.is_none() {
                self.note_room();
            }
        }
        let is_refusable = matches!(command, Command::Message(_))
            || self.clients[peer].parked.as_ref().is_some_and(|parked| parked.bytes > 2 * PARKED_BYTES_MAX);
        if !is_refusable || !self.has_no_allowance(peer) {
            return self.push_parked(peer, command);
        }
        if let Command::Message(message) = &command
            && let Some(credit) = self.window_credit(peer, message)
        {
            self.output.push(peer, Output::Command(credit.into()));
        }
        let failure =
            FailureKind::ResourceAllocation.because("No space, and too many sends are waiting for some");
        self.answer(&self.request(peer, &command), Err(failure));
    }

    fn push_parked(&mut self, peer: PeerId, command: Command) {
        let client = &mut self.clients[peer];
        let parked = client.parked.get_or_insert_with(|| {
            self.parking.peers.push_back(peer);
            Box::default()
        });
        let (bytes, transaction) = match &command {
            Command::Message(message) => {
                parked.producers.insert(message.producer_id.clone(), ());
                (message.footprint(), message.transaction_id.as_ref())
            }
            Command::TransactionInfo(info) => (size_of::<Waiting>(), info.transaction_id.as_ref()),
            _ => (size_of::<Waiting>(), None),
        };
        parked.transactions.extend(transaction.filter(|id| !parked.transactions.contains(id)).cloned());
        parked.commands.push_back(Waiting {
            command,
            bytes,
            since: self.parking.retrying_since.unwrap_or(self.now),
        });
        parked.bytes += bytes;
        self.parking.bytes += bytes;
        self.reassess_allowance(peer);
        self.tasks.plan_once(&mut self.parking.planned, self.now + RETRY_INTERVAL, Task::Unpark);
    }

    fn reassess_allowance(&mut self, peer: PeerId) {
        let client = &mut self.clients[peer];
        if let Some(parked) = &mut client.parked {
            parked.is_exhausted =
                parked.bytes >= PARKED_BYTES_MAX || self.parking.bytes >= self.memory.limit() / 2;
            // Every stock client listens to advisories, and that frees nothing.
            parked.consumes = client.consumers.values().any(|key| !self.consumers[*key].ignores_congestion);
        }
    }

    /// To be called when messages have gone.
    #[inline]
    pub(in crate::broker) fn note_room(&mut self) {
        if !self.parking.peers.is_empty() {
            self.tasks.plan_once(&mut self.parking.planned, self.now, Task::Unpark);
        }
    }

    pub(in crate::broker) fn unpark(&mut self) {
        self.parking.planned = None;
        for peer in std::mem::take(&mut self.parking.peers) {
            self.retry_parked(peer);
        }
        // Room may come one message at a time, and must not always go to the same link.
        let first = self.parking.peers.len().min(1);
        self.parking.peers.rotate_left(first);
    }

    fn retry_parked(&mut self, peer: PeerId) {
        let was_unread = !self.accepts_input(peer);
        let Some(mut old) = self.clients.get_mut(peer).and_then(|client| client.parked.take()) else {
            return;
        };
        let is_one_line = old.producers.len() <= 1 && old.transactions.len() <= 1;
        while let Some(Waiting { command, since, bytes }) = old.commands.pop_front() {
            (old.bytes, self.parking.bytes) = (old.bytes - bytes, self.parking.bytes - bytes);
            self.parking.retrying_since = Some(since);
            match self.clients.get(peer) {
                Some(client) if client.is_waiting => self.push_parked(peer, command),
                _ => self.handle(peer, command),
            }
            // All the rest would only line up behind it again.
            if is_one_line
                && let Some(new) = self.clients.get_mut(peer).and_then(|client| client.parked.as_mut())
            {
                old.bytes += new.bytes;
                new.commands.drain(..).rev().for_each(|waiting| old.commands.push_front(waiting));
                *new = old;
                self.reassess_allowance(peer);
                break;
            }
        }
        self.parking.retrying_since = None;
        if was_unread && self.accepts_input(peer) {
            self.output.push(peer, Output::Resume);
        }
    }

    pub(in crate::broker) fn abandon_parked(&mut self, peer: PeerId) {
        let client = &mut self.clients[peer];
        if let Some(parked) = client.parked.take() {
            self.parking.bytes -= parked.bytes;
            let (address, count) = (&client.peer_info.address, parked.commands.len());
            log::warn!(
                "{address} has gone while {count} of its commands were waiting, unconfirmed, for space"
            );
        }
    }

    /// Drops the oldest messages of a subscriber that has fallen too far behind.
    #[inline]
    pub(in crate::broker) fn bound_subscriber(&mut self, key: BacklogKey) {
        let Some(backlog) = self.backlogs.get(key).filter(|it| it.depth() > 0 && !it.is_unsettled()) else {
            return;
        };
        // As with memory, none has more of the store than is left for the others.
        let share = self.store.free_bytes().saturating_add(backlog.bodies.resident.bytes() as u64);
        let bytes_max = backlog.policy.pending_bytes_limit.min(share);
        let Some(consumer) = backlog.bindings.consumers().next().map(|key| &self.consumers[key]) else {
            return;
        };
        let own_limit = match consumer.info.maximum_pending_message_limit {
            limit @ 1.. => limit as u64,
            _ => u64::MAX,
        };
        let count_max = (backlog.policy.pending_message_limit)
            .map_or(u64::MAX, |limit| limit.min(own_limit).saturating_add(consumer.credit()));
        let place = backlog.place;
        while let Some(backlog) = self.backlogs.get_mut(key)
            && (backlog.depth() > count_max || (backlog.depth() > 1 && backlog.weight() > bytes_max))
            && let Some(seq) = backlog.lanes.iter().rev().find_map(|lane| lane.waiting.first())
            && let Ok([summary]) = backlog.summarize(&[seq], &mut *self.store).as_deref()
        {
            let wants_advisory = backlog.policy.advisory_for_discarding_messages;
            let dropped = wants_advisory.then(|| backlog.read_one(seq, &mut *self.store).ok()).flatten();
            backlog.discard(backlog.slot_of(summary), &mut Releases::to(&mut *self.store));
            backlog.discarded += 1;
            if backlog.discarded == 1 {
                let destination = &self.destinations[place].destination;
                log::warn!(
                    "a subscriber of {destination} is too slow, and its oldest messages are being dropped"
                );
            }
            dropped.iter().for_each(|message| self.advise_discarded(key, message));
        }
    }
}

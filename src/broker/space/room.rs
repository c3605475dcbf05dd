//! Works out what a message will take, with all its copies, and decides whether that fits.

use super::ledger::{Source, Step};
use super::shortage::{Lack, Shortage};
use crate::broker::Broker;
use crate::broker::backlog::{Backlog, Role};
use crate::broker::budget::{BYTES_PER_UNIT, COPY, LOOK, MATCH, PUSH};
use crate::broker::destination::is_retained;
use crate::broker::memory::BYTES_PER_HOLDER;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::{Destination, Failure, FailureKind, Message};
use crate::config::DeadLetterTarget;
use crate::store::Seq;

/// The broker adds its time and its sequence id to a message that it routes for the first time.
const STAMP_LEN: u64 = 12;
/// An entry of metadata takes about this much besides its names.
const METADATA_OVERHEAD: usize = 64;

/// Returns an upper bound of the room that one copy of a message takes. It is much cheaper than the exact figure.
#[inline(always)]
pub fn size_max(message: &Message) -> u64 {
    (message.footprint() + message.ids_len()) as u64
}

/// Quotas apply to the backlogs that keep each message until a consumer comes for it.
fn is_capped(backlog: &Backlog) -> bool {
    matches!(backlog.role(), Role::Queue | Role::Durable(_) | Role::Position { .. })
}

impl Broker {
    /// Admits a send that is routed at once.
    #[inline]
    pub(in crate::broker) fn room_for_send(
        &mut self,
        targets: &[DestinationKey],
        message: &Message,
    ) -> Result<(), Shortage> {
        self.check_quotas(targets, message, None)?;
        if message.expiration > 0 && !self.could_expire(targets, message) {
            return Err(self.shortage_at(Lack::Capacity, targets));
        }
        let bound = self.bytes_max(targets, message);
        if self.ledger.has_room(&mut self.store, bound, 0) {
            return Ok(());
        }
        match self.stored_bytes(targets, message) {
            bytes if bytes == 0 || self.ledger.has_room(&mut self.store, bytes, 0) => Ok(()),
            bytes if !self.store.could_hold(bytes, 0) => Err(self.shortage_at(Lack::Capacity, targets)),
            // A message that is not persistent needs the store only until its backlog has memory again.
            _ if !message.persistent => Err(self.shortage_for_move(Lack::Store, targets)),
            _ => Err(self.shortage_at(Lack::Store, targets)),
        }
    }

    /// Whether the store could hold all copies of a message beside the dead letter that one becomes if it expires.
    fn could_expire(&mut self, targets: &[DestinationKey], message: &Message) -> bool {
        let makes_letter = |target: &DestinationKey| {
            let policy = &self.destinations[*target].policy().dead_letter;
            policy.process_expired && policy.target != DeadLetterTarget::Discard
        };
        let bytes_max = self.bytes_max(targets, message);
        if self.store.could_hold(size_max(message), bytes_max)
            || !message.persistent
            || !targets.iter().any(makes_letter)
        {
            return true;
        }
        let (len, all_copies) = (self.store.len_of(message), self.stored_bytes(targets, message));
        self.store.could_hold(len, all_copies.max(len))
    }

    /// Admits a send that becomes a job, and reserves the room that its firing will add.
    pub(in crate::broker) fn room_for_job(
        &mut self,
        targets: &[DestinationKey],
        message: &Message,
        repeats: bool,
    ) -> Result<(), Shortage> {
        self.check_quotas(targets, message, None)?;
        let (len, growth) = self.job_bytes(targets, message, repeats)?;
        let reserved = self.ledger.reserved_for_jobs();
        if !self.ledger.has_room(&mut self.store, len + growth.saturating_sub(reserved), 0) {
            return Err(self.shortage_at(Lack::Store, targets));
        }
        self.ledger.reserve_for_firing(growth);
        Ok(())
    }

    /// Returns the room that a job takes, and the room that its firing adds, unless the two can never fit together.
    pub(in crate::broker) fn job_bytes(
        &mut self,
        targets: &[DestinationKey],
        message: &Message,
        repeats: bool,
    ) -> Result<(u64, u64), Shortage> {
        let (mut len, mut growth) = (size_max(message), 0);
        if repeats || self.log_count(targets) > 1 {
            len = self.store.len_of(message);
            growth = self.stored_bytes(targets, message).saturating_sub(if repeats { 0 } else { len });
        }
        match self.store.could_hold(len, growth.max(1)) {
            true => Ok((len, growth)),
            false => Err(self.shortage_at(Lack::Capacity, targets)),
        }
    }

    /// Admits a move of `message` from `source` to `targets`, and into that many new `jobs`.
    pub(in crate::broker) fn room_for_move(
        &mut self,
        source: Source,
        targets: &[DestinationKey],
        jobs: u64,
        message: &Message,
    ) -> Result<(), Shortage> {
        let (own_backlog, reserved) = match source {
            Source::Arrival => (None, 0),
            Source::Backlog(backlog, _) => (Some(backlog), 0),
            Source::Job(..) => (None, self.ledger.reserved_for_jobs()),
            Source::Stage(reserved) => (None, reserved),
        };
        self.check_quotas(targets, message, own_backlog)?;
        let bound = self.bytes_max(targets, message) + jobs * size_max(message);
        if self.ledger.has_room(&mut self.store, bound, reserved) {
            return Ok(());
        }
        let len = self.store.len_of(message);
        let writes = self.stored_bytes(targets, message) + jobs * len;
        let (frees, secured) = match source {
            Source::Arrival => (0, 0),
            Source::Backlog(backlog, seq) => (self.freed_by(backlog, seq), 0),
            Source::Job(log, seq) => (self.store.len_at(log, seq), 0),
            Source::Stage(reserved) => (len + STAMP_LEN, reserved),
        };
        let (unsecured, is_drained) = (writes.saturating_sub(secured), self.busy_backlog(targets).is_none());
        (self.ledger.admit(&mut self.store, Step { writes, frees, unsecured, reserved, is_drained }))
            .map_err(|lack| self.shortage_for_move(lack, targets))
    }

    /// Whether a message that nobody could wait with, such as an advisory, can be pushed to these destinations.
    pub(in crate::broker) fn has_room_for_notice(
        &mut self,
        targets: &[DestinationKey],
        message: &Message,
    ) -> bool {
        let bound = self.bytes_max(targets, message);
        self.ledger.has_room(&mut self.store, bound, 0) || self.stored_bytes(targets, message) == 0
    }

    /// Admits a destination or a subscription whose names have that many bytes.
    pub(in crate::broker) fn room_for_metadata(&mut self, names_len: usize) -> Result<(), Failure> {
        // The entry goes into the journal, and is in two checkpoints while one replaces the other.
        match self.ledger.admit_metadata(&mut self.store, 3 * (names_len + METADATA_OVERHEAD) as u64) {
            true => Ok(()),
            false => Err(FailureKind::ResourceAllocation
                .because("No space for a new destination or subscription: the store is full")),
        }
    }

    /// Checks `max_messages` and `max_bytes`. A message that goes to the back of its `own` backlog adds nothing to it.
    #[inline]
    pub(in crate::broker) fn check_quotas(
        &self,
        targets: &[DestinationKey],
        message: &Message,
        own: Option<BacklogKey>,
    ) -> Result<(), Shortage> {
        for &target in targets.iter().filter(|target| self.destinations[**target].has_quota()) {
            let is_taker = |key: BacklogKey| Some(key) != own && self.backlogs[key].filter().admits(message);
            if let Some((backlog, lack)) = self.over_quota(target, 1, message.payload_len() as u64, is_taker)
            {
                return Err(Shortage { lack, destination: Some(target), backlog: Some(backlog) });
            }
        }
        Ok(())
    }

    /// Finds a backlog of `target` that cannot take `count` more messages with `bytes` of payload. An empty backlog
    /// takes one message of any size.
    pub(in crate::broker) fn over_quota(
        &self,
        target: DestinationKey,
        count: u64,
        bytes: u64,
        is_taker: impl Fn(BacklogKey) -> bool,
    ) -> Option<(BacklogKey, Lack)> {
        let policy = self.destinations[target].policy();
        self.capped_backlogs(target).find_map(|(key, backlog)| {
            let (uncounted, uncounted_bytes) = self.host.uncounted_in(key);
            let depth = backlog.depth().saturating_sub(uncounted) + count;
            let bytes = backlog.bytes().saturating_sub(uncounted_bytes) + bytes;
            let lack = if policy.max_messages.is_some_and(|max| depth > max) {
                Lack::MaxMessages
            } else if policy.max_bytes.is_some_and(|max| bytes > max && depth > 1) {
                Lack::MaxBytes
            } else {
                return None;
            };
            is_taker(key).then_some((key, lack))
        })
    }

    fn capped_backlogs(&self, target: DestinationKey) -> impl Iterator<Item = (BacklogKey, &Backlog)> {
        let keys = self.destinations.with_patterns(target).flat_map(|destination| destination.backlogs());
        keys.map(|key| (*key, &self.backlogs[*key])).filter(|(_, backlog)| is_capped(backlog))
    }

    /// Finds a backlog of the targets whose consumers have messages left to take.
    pub(in crate::broker) fn busy_backlog(&self, targets: &[DestinationKey]) -> Option<BacklogKey> {
        let mut backlogs = targets.iter().flat_map(|target| self.capped_backlogs(*target));
        backlogs.find(|(key, backlog)| backlog.depth() > self.host.uncounted_in(*key).0).map(|(key, _)| key)
    }

    /// Names the first target that has backlogs, which leaves out a virtual topic that only passes its messages on.
    pub(in crate::broker) fn shortage_at(&self, lack: Lack, targets: &[DestinationKey]) -> Shortage {
        let has_backlogs = |key: &&DestinationKey| !self.destinations[**key].backlogs().is_empty();
        Shortage {
            lack,
            destination: targets.iter().find(has_backlogs).or(targets.first()).copied(),
            backlog: None,
        }
    }

    pub(in crate::broker) fn shortage_for_move(&self, lack: Lack, targets: &[DestinationKey]) -> Shortage {
        Shortage { backlog: self.busy_backlog(targets), ..self.shortage_at(lack, targets) }
    }

    /// Counts the logs that may get a copy: each target's own, and those of the patterns that cover it.
    #[inline]
    pub(in crate::broker) fn log_count(&self, targets: &[DestinationKey]) -> u64 {
        targets.iter().map(|target| 1 + self.destinations[*target].patterns().len() as u64).sum()
    }

    /// Returns an upper bound of [`Self::stored_bytes`].
    #[inline]
    pub(in crate::broker) fn bytes_max(&self, targets: &[DestinationKey], message: &Message) -> u64 {
        let size = size_max(message);
        let of_target = |target: &DestinationKey| {
            let destination = &self.destinations[*target];
            (size + renaming_len(destination.name(), message))
                * (1 + u64::from(is_retained(message)) + destination.patterns().len() as u64)
        };
        targets.iter().map(of_target).sum()
    }

    /// Returns what routing a message would write to the store: one copy for each log in which a backlog needs one.
    pub(in crate::broker) fn stored_bytes(&mut self, targets: &[DestinationKey], message: &Message) -> u64 {
        // The first copies may take the memory that the last would need. A copy also remembers its first destination.
        let holders: usize =
            self.destinations.logs_of(targets).map(|log| self.destinations[log].backlogs().len()).sum();
        let copy = message.footprint() + message.destination.as_ref().map_or(0, Destination::footprint);
        let footprint = copy * (1 + self.log_count(targets) as usize) + 2 * holders * BYTES_PER_HOLDER;
        let (mut copies, mut names, mut looks) = (0, 0, 0);
        for &target in targets {
            let name_len = renaming_len(self.destinations[target].name(), message);
            copies += u64::from(self.destinations[target].name().is_topic() && is_retained(message));
            for destination in self.destinations.with_patterns(target) {
                let mut backlogs = destination.backlogs().iter().map(|key| &self.backlogs[*key]);
                let stores = |backlog: &Backlog| {
                    looks += 1;
                    backlog.needs_store(message, footprint, &self.memory) && backlog.filter().admits(message)
                };
                if backlogs.any(stores) {
                    (copies, names) = (copies + 1, names + name_len);
                }
            }
        }
        self.budget.charge(looks * MATCH);
        let stamp_len = if message.broker_in_time == 0 { STAMP_LEN } else { 0 };
        if copies == 0 { 0 } else { copies * (self.store.len_of(message) + stamp_len) + names }
    }

    /// Returns the room that settling a message frees, which is none while another subscription needs it.
    pub(in crate::broker) fn freed_by(&mut self, key: BacklogKey, seq: Seq) -> u64 {
        let Some(backlog) = self.backlogs.get(key) else { return 0 };
        let destination = &self.destinations[backlog.destination()];
        let holds = |other: &&BacklogKey| {
            **other != key && self.backlogs[**other].lanes().iter().any(|lane| lane.live().contains(seq))
        };
        // Subscriptions tend to settle a message in their order, so the last is the likeliest to still hold it.
        if destination.backlogs().iter().rfind(holds).is_some() {
            return 0;
        }
        self.store.len_at(destination.log(), seq)
    }

    /// Estimates the work of routing a message, in the units of the turn's budget.
    pub(in crate::broker) fn routing_cost(&self, targets: &[DestinationKey], message: &Message) -> usize {
        let logs = targets.iter().flat_map(|target| self.destinations.with_patterns(*target));
        let copy = COPY + message.payload_len() / BYTES_PER_UNIT;
        logs.map(|destination| copy + destination.backlogs().len() * (LOOK + PUSH)).sum::<usize>().max(copy)
    }
}

/// A copy for another destination than the one that the message names has both names.
#[inline]
fn renaming_len(target: &crate::command::Destination, message: &Message) -> u64 {
    if message.destination.as_ref() == Some(target) { 0 } else { target.name().len() as u64 + 4 }
}

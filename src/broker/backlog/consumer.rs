//! One consumer and its prefetch window: what it has been sent, and how much more it may get.

use std::collections::VecDeque;

use super::bindings::Interest;
use super::browse::Browse;
use super::in_flight::InFlightList;
use super::pace::Pace;
use super::share::Share;
use super::state::Backlogs;
use super::unacknowledged::InFlight;
use crate::broker::commit::CommitNumber;
use crate::broker::memory::{Charge, Memory};
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, BindingKey};
use crate::command::{ConsumerId, ConsumerInfo, Destination, Message, Millis};
use crate::store::Id;

/// How a consumer reads, which decides what its acks mean.
pub enum Reading {
    /// From queues, a durable subscription or a position. An ack names the messages that it settles.
    Tracked,
    /// From a non-durable subscription. An ack only frees prefetch slots.
    Live,
    /// As a browser. An ack only frees prefetch slots.
    Browse(Box<Browse>),
}

impl Reading {
    pub(super) fn browse_mut(&mut self) -> Option<&mut Browse> {
        if let Self::Browse(browse) = self { Some(browse) } else { None }
    }
}

/// The open request of a consumer with a prefetch of 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pull {
    None,
    /// One message, however long that takes.
    Indefinite,
    /// One message, or a null dispatch at this time.
    Until(Millis),
    /// One message now, or a null dispatch if there is none.
    Immediate,
    /// The messages that are there now, and then a null dispatch. The number is the count of earlier deliveries.
    Batch(u64),
}

pub struct Consumer {
    pub(super) id: ConsumerId,
    pub(super) peer: PeerId,
    serial: Id,
    destination: Destination,
    info: Box<ConsumerInfo>,
    pub(super) interest: Interest,
    pub(super) reading: Reading,
    is_advisory: bool,
    overtakes: bool,
    /// Whether a delivery counts as acknowledged at once. Only a consumer of a non-durable subscription may be so.
    pub is_presettled: bool,
    prefetch: u32,
    /// The slots that delivered acks have added to the window. With a prefetch of 0, the rest of the pull.
    extension: u64,
    outstanding: u64,
    /// The messages that a transaction has acknowledged are with that transaction, and not in this list.
    pub(super) in_flight: InFlightList,
    share: Share,
    /// Whether the consumer is in the list of those that wait for memory.
    pub(super) lacks_memory: bool,
    /// Whether the client has closed the consumer, which only remains to be unbound.
    pub(super) is_closing: bool,
    pull: Pull,
    /// The commit that was current when the pull began.
    pulled_in: CommitNumber,
    /// Whether the consumer is in the list of the pulls that do not wait.
    is_pull_listed: bool,
    pub(super) bindings: Vec<(BacklogKey, BindingKey)>,
    /// How many of the bindings are to backlogs that have been removed. They are fewer than half.
    stale_bindings: usize,
    /// The bindings at which a dispatch has found the consumer without room, the longest waiting first.
    pub(super) blocked: VecDeque<(BacklogKey, BindingKey)>,
    /// Whether the consumer waits for its peer's congestion to end.
    pub(super) is_stalled: bool,
    pub(super) deliveries: u64,
    acknowledged: u64,
    last_progress: Millis,
    pace: Option<Box<Pace>>,
}

impl Consumer {
    /// Makes a consumer without bindings, and with a prefetch of 0. `destination` is the normalized one of `info`.
    pub fn new(
        (peer, id): (PeerId, ConsumerId),
        serial: Id,
        destination: Destination,
        info: ConsumerInfo,
        interest: Interest,
        reading: Reading,
        now: Millis,
    ) -> Self {
        let members = destination.members();
        Self {
            id,
            peer,
            serial,
            is_advisory: members.iter().all(Destination::is_advisory),
            overtakes: members.iter().all(announces_temporaries)
                || (info.network_subscription && members.iter().all(Destination::is_advisory)),
            destination,
            info: Box::new(info),
            interest,
            share: Share::new(matches!(reading, Reading::Tracked)),
            lacks_memory: false,
            is_presettled: false,
            is_closing: false,
            stale_bindings: 0,
            reading,
            prefetch: 0,
            extension: 0,
            outstanding: 0,
            in_flight: InFlightList::default(),
            pull: Pull::None,
            pulled_in: 0,
            is_pull_listed: false,
            // Most consumers never get a second binding.
            bindings: Vec::with_capacity(1),
            blocked: VecDeque::with_capacity(1),
            is_stalled: false,
            deliveries: 0,
            acknowledged: 0,
            last_progress: now,
            pace: None,
        }
    }

    pub fn id(&self) -> &ConsumerId {
        &self.id
    }

    pub fn peer(&self) -> PeerId {
        self.peer
    }

    /// A younger consumer has a higher serial number.
    pub fn serial(&self) -> Id {
        self.serial
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn info(&self) -> &ConsumerInfo {
        &self.info
    }

    #[inline]
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Whether the consumer reads only advisory topics.
    #[inline]
    pub fn is_advisory(&self) -> bool {
        self.is_advisory
    }

    /// Whether the consumer reads only the advisories about temporary destinations. The stock client refuses to send
    /// to one that it has not heard of, so these must arrive before any message that names one. The same goes
    /// for a bridge's advisories.
    #[inline]
    pub fn overtakes(&self) -> bool {
        self.overtakes
    }

    pub fn selects(&self, message: &Message, redeliveries: i32) -> bool {
        self.interest.selector.as_ref().is_none_or(|(_, selector)| selector.matches(message, redeliveries))
            && self.interest.authorization.as_ref().is_none_or(|authorization| authorization.allows(message))
    }

    /// A consumer of several queues may still list some that have been removed.
    pub fn backlogs(&self) -> impl Iterator<Item = BacklogKey> {
        self.bindings.iter().map(|(backlog, _)| *backlog)
    }

    pub fn sole_backlog(&self) -> Option<BacklogKey> {
        if let [(backlog, _)] = self.bindings[..] { Some(backlog) } else { None }
    }

    /// Notes that one of the consumer's backlogs has been removed from `backlogs`.
    pub(super) fn forget_backlog(&mut self, backlogs: &Backlogs) {
        self.stale_bindings += 1;
        if 2 * self.stale_bindings >= self.bindings.len() {
            self.bindings.retain(|(backlog, _)| backlogs.get(*backlog).is_some());
            self.blocked.retain(|(backlog, _)| backlogs.get(*backlog).is_some());
            self.stale_bindings = 0;
        }
    }

    /// Stops all deliveries, and returns the messages in flight with the charge for their list.
    pub fn begin_closing(&mut self) -> (InFlightList, Option<Charge>) {
        (self.is_closing, self.prefetch, self.extension) = (true, 0, 0);
        (std::mem::take(&mut self.in_flight), self.share.take_charge())
    }

    /// Returns how many more messages the consumer's present share of memory takes.
    #[inline]
    pub(super) fn room_in_share(&self) -> u64 {
        self.share.room(self.outstanding)
    }

    /// Whether the share of memory takes one more message, or can be enlarged for it.
    #[inline]
    pub(super) fn has_memory(&mut self, memory: &Memory) -> bool {
        self.room_in_share() > 0 || self.share.grow(self.prefetch, &self.in_flight, memory)
    }

    /// Whether deliveries have stopped for lack of memory.
    pub fn is_out_of_memory(&self) -> bool {
        self.lacks_memory && self.room_in_share() == 0
    }

    /// Counts a try that has found no memory, and returns whether the client should be reminded to acknowledge.
    pub fn is_due_for_reminder(&mut self) -> bool {
        self.prefetch > 0 && self.share.count_refusal(self.acknowledged)
    }

    pub fn was_reminded(&self) -> bool {
        self.share.has_been_refused()
    }

    /// Whether the consumer reads queues by a wildcard or a composite.
    pub fn is_wide(&self) -> bool {
        self.destination.is_queue() && (self.destination.is_wildcard() || self.destination.is_composite())
    }

    /// Updates the charge for the messages in flight.
    #[inline]
    pub fn refit_share(&mut self) {
        self.share.refit(self.outstanding, &self.in_flight);
    }

    /// Whether some backlog has yet to learn that the consumer has room.
    pub fn has_blocked_bindings(&self) -> bool {
        !self.blocked.is_empty()
    }

    #[cfg(feature = "admin")]
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Counts the messages that are unacknowledged, or acknowledged only in an open transaction.
    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Returns when the consumer last acknowledged a message, or got one while it had none.
    pub fn last_progress(&self) -> Millis {
        self.last_progress
    }

    /// Notes an ack that settles nothing yet, but shows that the consumer is at work.
    pub fn note_progress(&mut self, now: Millis) {
        self.last_progress = now;
    }

    pub fn pace_mut(&mut self) -> &mut Option<Box<Pace>> {
        &mut self.pace
    }

    #[inline]
    pub fn in_flight(&self) -> &InFlightList {
        &self.in_flight
    }

    #[inline]
    pub fn in_flight_mut(&mut self) -> &mut InFlightList {
        &mut self.in_flight
    }

    /// Whether an open transaction has acknowledged some of the consumer's messages.
    pub fn is_partly_enlisted(&self) -> bool {
        self.outstanding > self.in_flight.len() as u64
    }

    /// Undoes the acks of a transaction that is rolled back. The client redelivers from its own buffer.
    pub fn roll_back(&mut self, count: u64, entries: Vec<InFlight>) {
        self.narrow(count);
        self.in_flight.restore(entries);
    }

    #[inline]
    pub fn prefetch(&self) -> u32 {
        self.prefetch
    }

    /// A pull must be ended first, if the prefetch changes from or to 0.
    pub fn set_prefetch(&mut self, prefetch: u32) {
        // The extension means one thing with a window, and another without.
        if (prefetch == 0) != (self.prefetch == 0) {
            self.extension = 0;
        }
        (self.prefetch, self.info.prefetch_size) = (prefetch, prefetch.try_into().unwrap_or(i32::MAX));
    }

    pub fn pull(&self) -> Pull {
        self.pull
    }

    pub fn pulled_in(&self) -> CommitNumber {
        self.pulled_in
    }

    pub fn begin_pull(&mut self, pull: Pull, credit: u64, commit: CommitNumber) {
        (self.pull, self.extension, self.pulled_in) = (pull, credit, commit);
    }

    pub fn replace_pull_listed(&mut self, is_listed: bool) -> bool {
        std::mem::replace(&mut self.is_pull_listed, is_listed)
    }

    /// Returns the pull that was open.
    pub fn end_pull(&mut self) -> Pull {
        if self.prefetch == 0 {
            self.extension = 0;
        }
        std::mem::replace(&mut self.pull, Pull::None)
    }

    /// Returns how many more messages the window takes.
    #[inline]
    pub fn credit(&self) -> u64 {
        match self.prefetch {
            0 => self.extension,
            prefetch => (u64::from(prefetch) + self.extension).saturating_sub(self.outstanding),
        }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credit() > 0
    }

    #[inline]
    pub(super) fn count_delivery(&mut self, now: Millis) {
        if self.outstanding == 0 {
            self.last_progress = now;
        }
        self.outstanding += u64::from(!self.is_presettled);
        self.acknowledged += u64::from(self.is_presettled);
        self.deliveries += 1;
        if self.prefetch == 0 {
            self.extension -= 1;
        }
    }

    /// Adds prefetch slots for messages that the client has handed on but not settled.
    pub fn widen(&mut self, count: u64) {
        if self.prefetch > 0 {
            self.extension = self.extension.saturating_add(count).min(u64::MAX / 2);
        }
    }

    pub fn widen_to(&mut self, count: u64) {
        self.widen(count.saturating_sub(self.extension));
    }

    #[inline]
    fn narrow(&mut self, count: u64) {
        if self.prefetch > 0 {
            self.extension = self.extension.saturating_sub(count);
        }
    }

    #[inline]
    pub fn count_settled(&mut self, count: u64, now: Millis) {
        let count = count.min(self.outstanding);
        self.narrow(count);
        self.outstanding -= count;
        self.acknowledged += count;
        self.last_progress = now;
        self.refit_share();
    }
}

fn announces_temporaries(topic: &Destination) -> bool {
    let suffix = topic.name().as_bytes().strip_prefix(Destination::ADVISORY_PREFIX.as_bytes());
    topic.is_advisory() && matches!(suffix, Some(b"TempQueue" | b"TempTopic"))
}

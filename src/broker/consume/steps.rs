//! The work that opening and closing consumers has left for later turns.

use std::collections::{BTreeMap, VecDeque};

use crate::broker::backlog::{InFlight, InFlightList};
use crate::broker::budget::LOOK;
use crate::broker::memory::Charge;
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};
use crate::command::RemoveInfo;

/// The last message that a closing consumer's application has seen: a `RemoveInfo`'s `last_delivered_sequence_id`.
#[derive(Clone, Copy)]
pub struct LastSeen {
    pub id: i64,
    /// Whether the id is the maximum over several consumers, and so may be that of another consumer's message.
    pub is_shared: bool,
}

/// The messages that one closed consumer still has to return.
pub struct Returns {
    pub(super) entries: InFlightList,
    /// The backlogs that are not dispatched until the last message is back.
    pub(super) held: Vec<BacklogKey>,
    last_seen: LastSeen,
    /// The number of the last delivery that was seen, once it has been searched for.
    last_number: Option<Option<u64>>,
    _charge: Option<Charge>,
}

impl Returns {
    pub(super) fn new(entries: InFlightList, charge: Option<Charge>, last_seen: LastSeen) -> Self {
        let last_number = (last_seen.id < 0).then_some(None);
        Self { entries, held: Vec::new(), last_seen, last_number, _charge: charge }
    }

    /// Must be called before any entry is removed. Returns the units of work that it took.
    pub(super) fn find_last_seen(&mut self) -> usize {
        if self.last_number.is_some() {
            return 0;
        }
        // Priorities and returned messages take deliveries out of the order of their ids, so the position decides.
        let last = self.entries.iter().rfind(|entry| entry.broker_sequence == self.last_seen.id);
        self.last_number = Some(last.map(|entry| entry.number));
        self.entries.len() / 8 * LOOK
    }

    /// Whether the application has seen a message, which then counts as redelivered.
    pub(super) fn was_seen(&self, entry: &InFlight, is_from_queue: impl FnOnce() -> bool) -> bool {
        let LastSeen { id, is_shared } = self.last_seen;
        match (id, self.last_number.flatten()) {
            (RemoveInfo::NONE_DELIVERED, _) => false,
            (_, Some(last_number)) => entry.number <= last_number,
            (RemoveInfo::UNKNOWN_DELIVERED, _) => true,
            // This is a guess, so it is made once. Repeated, it could dead-letter a message that nobody saw.
            _ if is_from_queue() => is_shared && entry.broker_sequence <= id && entry.redeliveries == 0,
            _ => id == 0 || entry.broker_sequence <= id,
        }
    }
}

pub enum Step {
    /// Binds a new consumer to the rest of the queues that its wildcard covers.
    Bind(ConsumerKey, std::vec::IntoIter<BacklogKey>),
    /// Gives a new subscription the last values of these topics.
    Replay(BacklogKey, std::vec::IntoIter<DestinationKey>),
    Return(Box<Returns>),
    Unbind(ConsumerKey),
}

/// The steps of each peer. The peers take turns, so that a small one does not wait for a large one.
#[derive(Default)]
pub struct ConsumerSteps {
    steps: BTreeMap<PeerId, VecDeque<Step>>,
    round: VecDeque<PeerId>,
}

impl ConsumerSteps {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.round.is_empty()
    }

    pub fn has_any_of(&self, peer: PeerId) -> bool {
        self.steps.contains_key(&peer)
    }

    /// Returns come first, because their backlogs wait for them.
    pub(super) fn push(&mut self, peer: PeerId, step: Step) {
        if !self.has_any_of(peer) {
            self.round.push_back(peer);
        }
        let steps = self.steps.entry(peer).or_default();
        match step {
            Step::Return(_) => steps.push_front(step),
            Step::Bind(..) | Step::Replay(..) | Step::Unbind(_) => steps.push_back(step),
        }
    }

    pub(super) fn pop(&mut self) -> Option<(PeerId, Step)> {
        let peer = self.round.pop_front()?;
        let steps = self.steps.get_mut(&peer)?;
        let step = steps.pop_front()?;
        match steps.is_empty() {
            true => drop(self.steps.remove(&peer)),
            false => self.round.push_back(peer),
        }
        Some((peer, step))
    }
}

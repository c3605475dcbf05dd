//! The replays of advisories that take more than one turn.

use std::collections::{BTreeMap, VecDeque};

use crate::broker::peer::PeerId;
use crate::broker::table::{ConsumerKey, DestinationKey};
use crate::command::{Destination, ProducerId};

/// Something that existed when the subscriber came. It is announced only if it still exists when its turn comes.
pub enum Subject {
    Connection(PeerId),
    Destination(DestinationKey),
    Producer(PeerId, ProducerId),
    Consumer(ConsumerKey),
}

pub struct Replay {
    pub(super) subscriber: ConsumerKey,
    /// The advisory topics that the subscriber reads.
    pub(super) members: Vec<Destination>,
    pub(super) subjects: std::vec::IntoIter<Subject>,
}

/// The replays take turns.
#[derive(Default)]
pub struct Replays {
    round: VecDeque<(PeerId, Replay)>,
    counts: BTreeMap<PeerId, usize>,
}

impl Replays {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.round.is_empty()
    }

    pub fn has_any_of(&self, peer: PeerId) -> bool {
        self.counts.contains_key(&peer)
    }

    pub(super) fn push(&mut self, peer: PeerId, replay: Replay) {
        *self.counts.entry(peer).or_default() += 1;
        self.round.push_back((peer, replay));
    }

    pub(super) fn pop(&mut self) -> Option<(PeerId, Replay)> {
        let (peer, replay) = self.round.pop_front()?;
        match self.counts.get_mut(&peer) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&peer)),
        }
        Some((peer, replay))
    }
}

//! Message groups. Each group stays with one consumer, its owner. When the owner has no room, the group's messages
//! are reserved for it, so that they hold up no other group.

use std::collections::{HashMap, VecDeque};

use super::lane::LANES_MAX;
use crate::broker::table::BindingKey;
use crate::command::Text;
use crate::store::Seq;

/// The messages that are reserved for one owner, by lane and in the order in which the dispatch came to them.
#[derive(Default)]
pub struct Reserved(Vec<VecDeque<Seq>>);

impl Reserved {
    pub fn len(&self) -> usize {
        self.0.iter().map(VecDeque::len).sum()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }

    pub fn in_lane(&self, lane: usize) -> impl Iterator<Item = Seq> {
        self.0.get(lane).into_iter().flatten().copied()
    }

    pub fn first_in(&self, lane: usize) -> Option<Seq> {
        self.in_lane(lane).next()
    }

    pub fn remove_first(&mut self, lane: usize) {
        self.0[lane].pop_front();
    }

    pub fn push(&mut self, lane: usize, seq: Seq) {
        self.0.resize_with(self.0.len().max(lane + 1), VecDeque::new);
        self.0[lane].push_back(seq);
    }

    /// Returns every message with its lane.
    pub fn into_seqs(self) -> impl Iterator<Item = (usize, Seq)> {
        self.0.into_iter().enumerate().flat_map(|(lane, seqs)| seqs.into_iter().map(move |seq| (lane, seq)))
    }
}

pub struct Group {
    pub(super) owner: BindingKey,
    /// How many of the group's messages are reserved for the owner.
    pub(super) reserved: u32,
    /// The group was ended, and keeps its owner only because later messages are reserved already.
    pub(super) is_ended: bool,
}

#[derive(Default)]
pub struct Groups {
    pub(super) by_name: HashMap<Text, Group>,
    /// For each lane, the first message that a cursor skipped only because another consumer owns its group.
    pub(super) passed_over: Option<Box<[Seq; LANES_MAX]>>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub fn owner(&self, name: &Text) -> Option<BindingKey> {
        self.by_name.get(name).map(|group| group.owner)
    }

    pub fn note_passed_over(&mut self, lane: usize, seq: Seq) {
        let first = &mut self.passed_over.get_or_insert_with(|| Box::new([Seq::MAX; LANES_MAX]))[lane];
        *first = seq.min(*first);
    }
}

//! The dispatch work that a turn had no budget for. It is served round robin by its source, so that thousands of
//! backlogs of one topic or one connection hold up no other.

use std::collections::{BTreeMap, VecDeque};

use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, ConsumerKey, DestinationKey};

#[derive(Clone, Copy)]
pub enum Work {
    Backlog(BacklogKey),
    Consumer(ConsumerKey),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A topic with several subscriptions.
    Topic(DestinationKey),
    /// The peer of a backlog's first consumer.
    Peer(PeerId),
}

#[derive(Default)]
pub struct Deferred {
    /// Each of these sources is in `newcomers` or in `round`.
    queues: BTreeMap<Source, VecDeque<Work>>,
    /// The sources that have not been served yet. A light client is always one of them.
    newcomers: VecDeque<Source>,
    /// A source stays in the round until it is found empty, so that a busy one does not come back as a newcomer.
    round: VecDeque<Source>,
}

impl Deferred {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// `was_served` says whether the work is the rest of a dispatch that has had a slice already.
    pub fn push(&mut self, source: Source, work: Work, was_served: bool) {
        let sources = if was_served { &mut self.round } else { &mut self.newcomers };
        let open = || {
            sources.push_back(source);
            VecDeque::new()
        };
        self.queues.entry(source).or_insert_with(open).push_back(work);
    }

    pub fn pop_newcomer(&mut self) -> Option<Work> {
        let source = self.newcomers.pop_front()?;
        self.pop_from(source)
    }

    pub fn pop(&mut self) -> Option<Work> {
        while let Some(source) = self.round.pop_front().or_else(|| self.newcomers.pop_front()) {
            if let Some(work) = self.pop_from(source) {
                return Some(work);
            }
        }
        None
    }

    fn pop_from(&mut self, source: Source) -> Option<Work> {
        let work = self.queues.get_mut(&source)?.pop_front();
        match work {
            Some(_) => self.round.push_back(source),
            None => drop(self.queues.remove(&source)),
        }
        work
    }
}

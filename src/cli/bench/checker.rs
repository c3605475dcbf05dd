//! Checks that every message arrives exactly once, intact and in order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::bail;

use super::Half;
use super::plan::Plan;
use super::stamp::Stamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    pub lost: u64,
    pub duplicates: u64,
    pub out_of_order: u64,
    /// Messages that arrived with another body, or at a consumer that they were not for.
    pub damaged: u64,
}

pub struct Checker<'a> {
    plan: &'a Plan,
    /// A body before it is stamped.
    pub blank_body: Vec<u8>,
    streams: Vec<Stream>,
    /// What each subscription has received of each stream.
    subscriptions: Vec<BTreeMap<u32, Track>>,
    /// The number of deliveries that the messages sent so far should cause.
    expected: u64,
    /// The number of deliveries, not counting duplicates.
    pub delivered: u64,
    faults: Faults,
}

struct Stream {
    len: u64,
    copies: u32,
    /// The sequences received, if each message goes to only one subscription.
    seen: Seen,
    /// One past the highest sequence of each group. A group has one consumer, so its order can be checked
    /// across all consumers.
    group_marks: Vec<u64>,
}

#[derive(Default)]
struct Track {
    /// One past the highest sequence.
    mark: u64,
    /// The sequences received, if each message goes to every subscription.
    seen: Seen,
}

impl<'a> Checker<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let stream = |index| Stream {
            len: if plan.args.only == Some(Half::Drain) { plan.final_len_of(index) } else { 0 },
            copies: plan.copies_of(index),
            seen: Seen::default(),
            group_marks: vec![0; plan.args.groups.unwrap_or(0) as usize],
        };
        let streams: Vec<_> = (0..plan.stream_count()).map(stream).collect();
        Self {
            plan,
            blank_body: (0..plan.args.size).map(|index| (index % 251) as u8).collect(),
            expected: streams.iter().map(|stream| stream.len * u64::from(stream.copies)).sum(),
            streams,
            subscriptions: (0..plan.subscription_count()).map(|_| BTreeMap::new()).collect(),
            delivered: 0,
            faults: Faults::default(),
        }
    }

    /// Notes that a stream's next message is being sent.
    #[inline]
    pub fn stamp(&mut self, index: u32, time: Duration) -> Stamp {
        let stream = &mut self.streams[index as usize];
        stream.len += 1;
        self.expected += u64::from(stream.copies);
        Stamp { run: self.plan.run_mark(), stream: index, sequence: stream.len - 1, time }
    }

    /// Checks a delivery, and returns the stamp's time unless it is a duplicate or misrouted. Fails for a
    /// message from another run, which must stay with the broker.
    #[inline]
    pub fn check(&mut self, subscription: u32, body: &[u8]) -> anyhow::Result<Option<Duration>> {
        let (plan, args) = (self.plan, &self.plan.args);
        let Some(stamp) = Stamp::read(body).filter(|stamp| stamp.run == plan.run_mark()) else {
            bail!("{} holds a message that is not from this run", plan.destination_of(subscription));
        };
        let is_addressee = || {
            let shard = || stamp.sequence % u64::from(plan.subscriber_count_of(stamp.stream));
            stamp.stream % args.destinations == subscription % args.destinations
                && (!args.selectors || shard() == u64::from(subscription / args.destinations))
        };
        let stream = self.streams.get_mut(stamp.stream as usize);
        let Some(stream) = stream.filter(|stream| stamp.sequence < stream.len && is_addressee()) else {
            self.faults.damaged += 1;
            return Ok(None);
        };
        let track = self.subscriptions[subscription as usize].entry(stamp.stream).or_default();
        let seen = if plan.is_shared() { &mut stream.seen } else { &mut track.seen };
        if !seen.insert(stamp.sequence) {
            self.faults.duplicates += 1;
            return Ok(None);
        }
        let mark = match args.groups {
            Some(groups) => &mut stream.group_marks[(stamp.sequence % u64::from(groups)) as usize],
            None => &mut track.mark,
        };
        self.faults.out_of_order += u64::from(stamp.sequence < *mark);
        *mark = (*mark).max(stamp.sequence + 1);
        self.faults.damaged += u64::from(body[Stamp::LEN..] != self.blank_body[Stamp::LEN..]);
        self.delivered += 1;
        Ok(Some(stamp.time))
    }

    #[inline]
    pub fn outstanding(&self) -> u64 {
        self.expected - self.delivered
    }

    /// Returns the faults, counting outstanding deliveries as lost. Call it at the end of a run.
    pub fn faults(&self) -> Faults {
        let lost = if self.plan.args.only == Some(Half::Fill) { 0 } else { self.outstanding() };
        Faults { lost, ..self.faults }
    }
}

/// A set of sequences that takes memory only from its first gap on.
#[derive(Default)]
struct Seen {
    full_words: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Inserts a sequence, and returns whether it was new.
    #[inline]
    fn insert(&mut self, sequence: u64) -> bool {
        let Some(index) = (sequence / 64).checked_sub(self.full_words) else { return false };
        if self.words.len() <= index as usize {
            self.words.resize(index as usize + 1, 0);
        }
        let (word, bit) = (&mut self.words[index as usize], 1 << (sequence % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.full_words += 1;
        }
        is_new
    }
}

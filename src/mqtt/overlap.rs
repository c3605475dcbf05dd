//! Merges the copies of a message that several subscriptions with identifiers get, into one packet that has them all.
//!
//! The standard allows one packet for each copy too. So this is done only where it is cheap, and can lose nothing.

use std::collections::BTreeSet;

use crate::command::Destination;
use crate::command::internal::{Source, Subscription};

/// Each delivery is matched against every wildcard here.
const WILDCARDS_MAX: usize = 32;
const MERGED_MAX: usize = 4096;

#[derive(Default)]
pub struct Overlaps {
    wildcards: Vec<(i64, Destination)>,
    /// The copies that are still to come of what has been delivered, by the broker's sequence id and the consumer.
    merged: BTreeSet<(i64, i64)>,
}

/// A copy that needs an ack of its own, or that may not come, is not merged.
pub fn may_merge(subscription: &Subscription) -> bool {
    subscription.identifier > 0
        && subscription.source == Source::Live
        && subscription.options & Subscription::NO_LOCAL == 0
}

impl Overlaps {
    pub fn add(&mut self, consumer: i64, subscription: &Subscription) {
        if may_merge(subscription) && subscription.topic.is_wildcard() && self.wildcards.len() < WILDCARDS_MAX
        {
            self.wildcards.push((consumer, subscription.topic.clone()));
        }
    }

    pub fn remove(&mut self, consumer: i64) {
        self.wildcards.retain(|(known, _)| *known != consumer);
    }

    #[inline]
    pub fn are_possible(&self) -> bool {
        !self.wildcards.is_empty() || !self.merged.is_empty()
    }

    /// Returns the other consumers whose copies this one stands for, or `None` if another has stood for it. `exact` is
    /// the consumer whose filter is the topic itself.
    pub fn merge(
        &mut self,
        sequence: i64,
        consumer: i64,
        topic: &Destination,
        exact: Option<i64>,
    ) -> Option<Vec<i64>> {
        if self.merged.remove(&(sequence, consumer)) {
            return None;
        }
        let wildcards = self.wildcards.iter().filter(|(_, wildcard)| wildcard.matches(topic)).map(|it| it.0);
        let others: Vec<i64> = wildcards.chain(exact).filter(|other| *other != consumer).collect();
        self.merged.extend(others.iter().map(|other| (sequence, *other)));
        while self.merged.len() > MERGED_MAX {
            self.merged.pop_first();
        }
        Some(others)
    }
}

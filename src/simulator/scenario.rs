//! The features and limits of one run. Each seed uses a subset of the features, as in swarm testing: a run with few
//! of them drives those few much further.

use fastrand::Rng;

use super::names::{Queue, Route, Topic};
use crate::config::Settings;

/// No run comes near this many bytes.
pub const AMPLE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Expiry,
    Groups,
    Priorities,
    VirtualTopics,
    Wildcards,
    NonDurableSubscribers,
    /// A topic retains messages, and clients pull them from positions.
    Retention,
    RepeatingJobs,
    Workers,
    LargeMessages,
    MaxMessages,
    SendFailIfNoSpace,
    Operator,
}

impl Feature {
    const ALL: &[Self] = &[
        Self::Expiry,
        Self::Groups,
        Self::Priorities,
        Self::VirtualTopics,
        Self::Wildcards,
        Self::NonDurableSubscribers,
        Self::Retention,
        Self::RepeatingJobs,
        Self::Workers,
        Self::LargeMessages,
        Self::MaxMessages,
        Self::SendFailIfNoSpace,
        Self::Operator,
    ];
}

#[derive(Clone, Debug)]
pub struct Scenario {
    features: Vec<Feature>,
    pub memory_limit: u64,
    pub disk_limit: u64,
    pub segment_max: u64,
    /// The most messages that [`Topic::News`] retains.
    pub retained: usize,
    max_messages: u64,
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let odds = random.choice([1, 2, 2, 3]).unwrap();
        Self {
            features: Feature::ALL.iter().copied().filter(|_| random.u8(..4) < odds).collect(),
            // With little memory, messages spill and transactions are staged.
            memory_limit: random.choice([8_000, 40_000, 64 << 20]).unwrap(),
            disk_limit: if random.u8(..5) == 0 { 80_000 } else { AMPLE },
            segment_max: random.choice([1024, 4096, 16_384]).unwrap(),
            retained: random.choice([2, 8]).unwrap(),
            max_messages: random.choice([2, 10]).unwrap(),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether the share of memory for group owners is too small for all of them.
    pub fn may_evict_groups(&self) -> bool {
        self.memory_limit < 40_000
    }

    pub fn may_be_full(&self) -> bool {
        self.disk_limit < AMPLE || self.has(Feature::MaxMessages)
    }

    pub fn lift_limits(&mut self) {
        (self.disk_limit, self.max_messages) = (AMPLE, AMPLE);
    }

    /// Picks the length of a message that is large for the store.
    pub fn large_len(&self, random: &mut Rng) -> usize {
        random.usize(8_000..40_000)
    }

    pub fn queues(&self) -> Vec<Queue> {
        let mut queues = vec![Queue::Work, Queue::Results, Queue::DeadLetters];
        if self.has(Feature::VirtualTopics) {
            queues.extend([Queue::Billing, Queue::Shipping]);
        }
        queues.extend(self.has(Feature::Operator).then_some(Queue::Moved));
        queues
    }

    pub fn routes(&self) -> Vec<Route> {
        let mut routes = vec![
            Route::to_queues(&[Queue::Work]),
            Route::to_queues(&[Queue::Work]),
            Route::to_queues(&[Queue::Results]),
            Route::to_topic(Topic::Euros),
            Route { queues: &[Queue::Work, Queue::Results], topic: Some(Topic::Euros) },
        ];
        let topics = [
            (Feature::Wildcards, Topic::Dollars),
            (Feature::VirtualTopics, Topic::Orders),
            (Feature::Retention, Topic::News),
        ];
        let topics = topics.into_iter().filter(|(feature, _)| self.has(*feature));
        routes.extend(topics.map(|(_, topic)| Route::to_topic(topic)));
        routes
    }

    pub fn settings(&self) -> Settings {
        let news = format!("topic://{}", Topic::News.name());
        let policies = [
            (Feature::Priorities, ">", "prioritized_messages", "true".into()),
            (Feature::Priorities, "topic://prices.>", "prioritized_messages", "true".into()),
            (Feature::Priorities, "topic://VirtualTopic.>", "prioritized_messages", "true".into()),
            (Feature::SendFailIfNoSpace, ">", "send_fail_if_no_space", "true".into()),
            (Feature::SendFailIfNoSpace, "topic://>", "send_fail_if_no_space", "true".into()),
            (Feature::MaxMessages, Queue::Results.name(), "max_messages", self.max_messages.to_string()),
            (Feature::Retention, &news, "retention.messages", self.retained.to_string()),
        ];
        let mut settings = Settings::default().memory_limit(self.memory_limit).disk_limit(self.disk_limit);
        for (_, pattern, key, value) in policies.into_iter().filter(|(feature, ..)| self.has(*feature)) {
            settings = settings.policy(pattern, key, value).unwrap();
        }
        // The operator's queue and those of the virtual topic must exist from the start. Clients create the others.
        if self.has(Feature::VirtualTopics) {
            settings.destinations.extend([Queue::Billing, Queue::Shipping].map(Queue::destination));
        }
        settings.destinations.extend(self.has(Feature::Operator).then(|| Queue::Work.destination()));
        settings
    }
}

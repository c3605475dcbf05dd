//! The state of one queue or topic.

use std::sync::Arc;

use super::counters::Counters;
use super::feeds::Feed;
use super::subscription_index::SubscriptionIndex;
use crate::broker::peer::PeerId;
use crate::broker::table::{BacklogKey, DestinationKey};
use crate::command::{Destination, Message, Millis, Text};
use crate::config::{Mirrors, Policy, Settings};
use crate::store::{Id, Seq};

/// A destination that stays full is logged this often.
const FULL_WARNING_INTERVAL: Millis = 30_000;

pub struct DestinationState {
    name: Destination,
    /// The id of the destination's log in the store, and of its metadata.
    log: Id,
    next_seq: Seq,
    pub(super) policy: Arc<Policy>,
    /// A queue has one backlog. A topic has its subscriptions and its history, in the order of their readers' ids.
    pub(super) backlogs: Vec<BacklogKey>,
    /// Only a topic with several subscriptions, of which one has had a selector, keeps an index of them.
    pub(super) index: Option<Box<SubscriptionIndex>>,
    pub(super) history: Option<BacklogKey>,
    /// The sequence of the topic's retained message, in the log that has those of all topics.
    pub(super) last_value: Option<Seq>,
    is_pattern: bool,
    is_addressable: bool,
    is_advisory: bool,
    is_virtual_topic: bool,
    /// The patterns that cover this topic, in the order of their keys.
    pub(super) patterns: Vec<DestinationKey>,
    /// The index of the composite in the settings that forwards the messages sent here.
    composite: Option<usize>,
    /// The topic that gets a copy of each message of this queue.
    mirror: Option<Destination>,
    /// The virtual topics whose messages this queue collects.
    pub(super) feed: Option<Feed>,
    /// The client that created a temporary destination.
    owner: Option<PeerId>,
    /// Whether the store has the destination's metadata.
    pub(super) is_stored: bool,
    pub(super) browsers: usize,
    /// Whether the last advisory and log line said that the destination is full.
    is_full: bool,
    warned_at: Option<Millis>,
    last_active: Millis,
    pub(super) collect_at: Option<Millis>,
    pub(super) trim_at: Option<Millis>,
    pub(super) counters: Counters,
    /// The sequence and the arrival time of the message that was the oldest when that was last asked.
    #[cfg(feature = "admin")]
    pub oldest: Option<(Seq, Millis)>,
}

impl DestinationState {
    pub(super) fn new(
        name: &Destination,
        log: Id,
        first_seq: Seq,
        owner: Option<PeerId>,
        settings: &Settings,
        now: Millis,
    ) -> Self {
        let mut state = Self {
            name: name.clone(),
            log,
            next_seq: first_seq,
            policy: settings.policies.resolve(name),
            backlogs: Vec::new(),
            index: None,
            history: None,
            last_value: None,
            is_pattern: is_pattern(name),
            is_addressable: !name.is_composite() && !name.is_wildcard(),
            is_advisory: name.is_advisory(),
            is_virtual_topic: false,
            patterns: Vec::new(),
            composite: None,
            mirror: None,
            feed: None,
            owner,
            is_stored: false,
            browsers: 0,
            is_full: false,
            warned_at: None,
            last_active: now,
            collect_at: None,
            trim_at: None,
            counters: Counters::default(),
            #[cfg(feature = "admin")]
            oldest: None,
        };
        state.set_routes(settings);
        state
    }

    /// Looks up where the settings forward from here, and what they forward to here.
    pub(super) fn set_routes(&mut self, settings: &Settings) {
        let name = &self.name;
        self.is_virtual_topic = is_virtual_topic(name, settings);
        self.composite = settings.composites.iter().position(|composite| composite.from.matches(name));
        self.mirror = settings.options.mirrored_queues.as_ref().and_then(|mirrors| mirror_of(name, mirrors));
        self.feed = Feed::of(name, &settings.virtual_topics);
    }

    #[inline]
    pub fn name(&self) -> &Destination {
        &self.name
    }

    #[inline]
    pub fn log(&self) -> Id {
        self.log
    }

    #[inline]
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    #[inline]
    pub fn backlogs(&self) -> &[BacklogKey] {
        &self.backlogs
    }

    /// Returns the backlogs that may take a message, in the order of their readers. `buffer` may come to hold them.
    #[inline]
    pub fn candidates<'a>(
        &'a mut self,
        message: &Message,
        buffer: &'a mut Vec<BacklogKey>,
    ) -> &'a [BacklogKey] {
        let Some(index) = &mut self.index else { return &self.backlogs };
        index.find(message, buffer);
        buffer
    }

    /// Returns the one backlog of a queue.
    pub fn queue_backlog(&self) -> BacklogKey {
        self.backlogs[0]
    }

    pub fn history(&self) -> Option<BacklogKey> {
        self.history
    }

    #[inline]
    pub fn patterns(&self) -> &[DestinationKey] {
        &self.patterns
    }

    pub fn composite(&self) -> Option<usize> {
        self.composite
    }

    pub fn mirror(&self) -> Option<&Destination> {
        self.mirror.as_ref()
    }

    pub fn owner(&self) -> Option<PeerId> {
        self.owner
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// Whether this is a topic that only MQTT has named. It is not in the store, and goes when it is unused.
    pub fn is_transient(&self) -> bool {
        self.is_listed() && self.owner.is_none() && !self.is_stored
    }

    pub fn has_last_value(&self) -> bool {
        self.last_value.is_some()
    }

    /// Whether this is a wildcard or composite topic that somebody subscribes to. Nothing is sent to a pattern. It
    /// gets a copy from each topic that it covers, so that its subscribers see all those topics in one order.
    pub fn is_pattern(&self) -> bool {
        self.is_pattern
    }

    /// Whether clients may send to this name, which is so unless it is a wildcard or a composite.
    #[inline]
    pub fn is_addressable(&self) -> bool {
        self.is_addressable
    }

    #[inline]
    pub fn is_advisory(&self) -> bool {
        self.is_advisory
    }

    pub fn is_virtual_topic(&self) -> bool {
        self.is_virtual_topic
    }

    /// Whether clients and operators know this as a destination.
    pub fn is_listed(&self) -> bool {
        !self.is_pattern && !self.is_advisory
    }

    /// Whether a message that is sent here goes to no other destination.
    #[inline]
    pub fn keeps_its_messages(&self) -> bool {
        !self.is_pattern && !self.is_virtual_topic && self.composite.is_none() && self.mirror.is_none()
    }

    /// Whether a send has to check more than the room in the store.
    #[inline]
    pub fn has_quota(&self) -> bool {
        self.policy.max_messages.is_some() || self.policy.max_bytes.is_some() || self.is_full
    }

    /// Returns the sequence number that the next message will get.
    #[inline]
    pub fn end_seq(&self) -> Seq {
        self.next_seq
    }

    #[inline]
    pub fn draw_seq(&mut self) -> Seq {
        self.next_seq += 1;
        self.next_seq - 1
    }

    pub fn last_active(&self) -> Millis {
        self.last_active
    }

    #[inline]
    pub fn note_activity(&mut self, now: Millis) {
        self.last_active = now;
    }

    pub fn add_browser(&mut self) {
        self.browsers += 1;
    }

    pub fn remove_browser(&mut self) {
        self.browsers -= 1;
    }

    /// Sets whether the destination is full, and returns whether that is a change.
    pub fn set_full(&mut self, is_full: bool) -> bool {
        std::mem::replace(&mut self.is_full, is_full) != is_full
    }

    /// Whether it is time for another log line about a full destination. If so, the interval starts again.
    pub fn should_warn(&mut self, now: Millis) -> bool {
        self.warned_at.take_if(|at| now - *at >= FULL_WARNING_INTERVAL);
        let is_due = self.warned_at.is_none();
        self.warned_at.get_or_insert(now);
        is_due
    }
}

fn mirror_of(name: &Destination, Mirrors { prefix, postfix }: &Mirrors) -> Option<Destination> {
    let topic = [&Text::encode(prefix), name.name().as_bytes(), &Text::encode(postfix)].concat();
    (name.is_queue() && !name.is_temporary() && !name.is_wildcard())
        .then(|| Destination::topic(Text::from_wire(&topic)))
}

pub(super) fn is_pattern(name: &Destination) -> bool {
    name.is_topic() && (name.is_composite() || name.is_wildcard())
}

pub(super) fn is_virtual_topic(name: &Destination, settings: &Settings) -> bool {
    !name.is_advisory() && settings.virtual_topics.iter().any(|rule| rule.name.matches(name))
}

//! The keys of a policy entry, and their defaults.

use std::fmt;
use std::time::Duration;

use super::key::{self, Key};
use super::value::{
    self, affix, attempts, bound, duration, multiplier, optional, prefetch, size, switch, timeout, whole,
    within,
};
use super::{AbortPolicy, DeadLetterPolicy, DeadLetterTarget, Policy, RedeliveryPolicy, Retention};
use crate::command::{Destination, DestinationKind};

pub const SHARED_DEAD_LETTER_QUEUE: &str = "ActiveMQ.DLQ";
/// More frequent checks of every consumer would keep the broker busy.
const CHECK_PERIOD_MIN: Duration = Duration::from_millis(10);

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_page_size: 200,
            lazy_dispatch: false,
            prioritized_messages: false,
            strict_order_dispatch: false,
            use_consumer_priority: true,
            all_consumers_exclusive_by_default: false,
            time_before_dispatch_starts: None,
            consumers_before_dispatch_starts: None,
            persist_jms_redelivered: false,
            abort_slow_consumers: None,
            max_destinations: None,
            queue_prefetch: 1000,
            queue_browser_prefetch: 500,
            topic_prefetch: 32767,
            durable_topic_prefetch: 100,
            producer_flow_control: true,
            send_fail_if_no_space: false,
            send_fail_if_no_space_after_timeout: None,
            max_messages: None,
            max_bytes: None,
            pending_message_limit: None,
            pending_bytes_limit: 1 << 30,
            dead_letter: DeadLetterPolicy {
                target: DeadLetterTarget::Shared(Destination::queue(SHARED_DEAD_LETTER_QUEUE)),
                process_expired: true,
                process_non_persistent: false,
                expiration: None,
            },
            redelivery: None,
            expire_messages_period: Duration::from_secs(30),
            gc_inactive_destinations: false,
            inactive_timeout_before_gc: Duration::from_secs(60),
            enable_audit: true,
            always_retroactive: false,
            retention: None,
            advisory_for_delivery: false,
            advisory_for_consumed: false,
            advisory_for_discarding_messages: false,
            advisory_for_slow_consumers: false,
            advisory_for_fast_producers: false,
            advisory_when_full: false,
            send_advisory_if_no_consumers: false,
            include_body_for_advisory: false,
        }
    }
}

#[rustfmt::skip]
pub(super) const KEYS: &[Key<PolicyBuilder>] = &[
    Key("max_page_size", |d, v| within(v, 1..=i32::MAX as usize).map(|v| d.policy.max_page_size = v)),
    Key("lazy_dispatch", |d, v| switch(v).map(|v| d.policy.lazy_dispatch = v)),
    Key("prioritized_messages", |d, v| switch(v).map(|v| d.policy.prioritized_messages = v)),
    Key("strict_order_dispatch", |d, v| switch(v).map(|v| d.policy.strict_order_dispatch = v)),
    Key("use_consumer_priority", |d, v| switch(v).map(|v| d.policy.use_consumer_priority = v)),
    Key("all_consumers_exclusive_by_default",
        |d, v| switch(v).map(|v| d.policy.all_consumers_exclusive_by_default = v)),
    Key("time_before_dispatch_starts", |d, v| timeout(v).map(|v| d.policy.time_before_dispatch_starts = v)),
    Key("consumers_before_dispatch_starts",
        |d, v| bound(v, whole).map(|v| d.policy.consumers_before_dispatch_starts = v)),
    Key("persist_jms_redelivered", |d, v| switch(v).map(|v| d.policy.persist_jms_redelivered = v)),
    Key("max_destinations", |d, v| optional(v, whole).map(|v| d.policy.max_destinations = v)),
    Key("abort_slow_consumers abort_slow_consumers.enabled", |d, v| switch(v).map(|v| d.aborts = v)),
    Key("abort_slow_consumers.check_period",
        |d, v| duration(v).map(|v| d.abort().check_period = v.max(CHECK_PERIOD_MIN))),
    Key("abort_slow_consumers.max_slow_duration", |d, v| timeout(v).map(|v| d.abort().max_slow_duration = v)),
    Key("abort_slow_consumers.max_slow_count",
        |d, v| bound(v, |v| within(v, 0..=u32::MAX)).map(|v| d.abort().max_slow_count = v)),
    Key("abort_slow_consumers.abort_connection", |d, v| switch(v).map(|v| d.abort().abort_connection = v)),
    Key("abort_slow_consumers.max_time_since_last_ack",
        |d, v| optional(v, duration).map(|v| d.abort().max_time_since_last_ack = v)),
    Key("abort_slow_consumers.ignore_idle_consumers", |d, v| switch(v).map(|v| d.abort().ignore_idle_consumers = v)),
    Key("queue_prefetch", |d, v| prefetch(v).map(|v| d.policy.queue_prefetch = v)),
    Key("queue_browser_prefetch", |d, v| prefetch(v).map(|v| d.policy.queue_browser_prefetch = v)),
    Key("topic_prefetch", |d, v| prefetch(v).map(|v| d.policy.topic_prefetch = v)),
    Key("durable_topic_prefetch", |d, v| prefetch(v).map(|v| d.policy.durable_topic_prefetch = v)),
    Key("producer_flow_control", |d, v| switch(v).map(|v| d.policy.producer_flow_control = v)),
    Key("send_fail_if_no_space", |d, v| switch(v).map(|v| d.policy.send_fail_if_no_space = v)),
    Key("send_fail_if_no_space_after_timeout send_fail_if_no_space_timeout",
        |d, v| timeout(v).map(|v| d.policy.send_fail_if_no_space_after_timeout = v)),
    Key("max_messages", |d, v| bound(v, whole).map(|v| d.policy.max_messages = v)),
    Key("max_bytes", |d, v| bound(v, size).map(|v| d.policy.max_bytes = v)),
    Key("pending_message_limit constant_pending_message_limit pending_message_limit_strategy
         pending_message_limit_strategy.limit constant_pending_message_limit_strategy.limit",
        |d, v| optional(v, whole).map(|v| d.policy.pending_message_limit = v)),
    Key("pending_bytes_limit",
        |d, v| bound(v, size).map(|v| d.policy.pending_bytes_limit = v.unwrap_or(u64::MAX))),
    Key("expire_messages_period",
        |d, v| timeout(v).map(|v| d.policy.expire_messages_period = v.unwrap_or_default())),
    Key("gc_inactive_destinations", |d, v| switch(v).map(|v| d.policy.gc_inactive_destinations = v)),
    Key("inactive_timeout_before_gc inactive_timout_before_gc",
        |d, v| duration(v).map(|v| d.policy.inactive_timeout_before_gc = v)),
    Key("enable_audit", |d, v| switch(v).map(|v| d.policy.enable_audit = v)),
    Key("always_retroactive", |d, v| switch(v).map(|v| d.policy.always_retroactive = v)),

    Key("advisory_for_delivery", |d, v| switch(v).map(|v| d.policy.advisory_for_delivery = v)),
    Key("advisory_for_consumed", |d, v| switch(v).map(|v| d.policy.advisory_for_consumed = v)),
    Key("advisory_for_discarding_messages",
        |d, v| switch(v).map(|v| d.policy.advisory_for_discarding_messages = v)),
    Key("advisory_for_slow_consumers", |d, v| switch(v).map(|v| d.policy.advisory_for_slow_consumers = v)),
    Key("advisory_for_fast_producers", |d, v| switch(v).map(|v| d.policy.advisory_for_fast_producers = v)),
    Key("advisory_when_full", |d, v| switch(v).map(|v| d.policy.advisory_when_full = v)),
    Key("send_advisory_if_no_consumers",
        |d, v| switch(v).map(|v| d.policy.send_advisory_if_no_consumers = v)),
    Key("include_body_for_advisory", |d, v| switch(v).map(|v| d.policy.include_body_for_advisory = v)),

    Key("dead_letter.strategy dead_letter dead_letter.type strategy",
        |d, v| strategy(v).map(|v| d.strategy = v)),
    Key("dead_letter.queue dead_letter.dead_letter_queue", |d, v| {
        (d.strategy, d.shared_queue) = (Strategy::Shared, value::destination(v, DestinationKind::Queue)?);
        Ok(())
    }),
    Key("dead_letter.queue_prefix queue_prefix dead_letter.prefix",
        |d, v| affix(v).map(|v| d.individual().queue_prefix = v)),
    Key("dead_letter.topic_prefix topic_prefix", |d, v| affix(v).map(|v| d.individual().topic_prefix = v)),
    Key("dead_letter.suffix dead_letter.queue_suffix dead_letter.topic_suffix queue_suffix topic_suffix",
        |d, v| affix(v).map(|v| d.individual().suffix = v)),
    Key("dead_letter.destination_per_durable_subscriber destination_per_durable_subscriber",
        |d, v| switch(v).map(|v| if v { d.individual() } else { d }.is_per_subscriber = v)),
    Key("dead_letter.process_expired process_expired",
        |d, v| switch(v).map(|v| d.policy.dead_letter.process_expired = v)),
    Key("dead_letter.process_non_persistent process_non_persistent",
        |d, v| switch(v).map(|v| d.policy.dead_letter.process_non_persistent = v)),
    Key("dead_letter.expiration expiration", |d, v| timeout(v).map(|v| d.policy.dead_letter.expiration = v)),

    Key("redelivery redelivery.enabled", |d, v| switch(v).map(|v| d.redelivers = v)),
    Key("redelivery.maximum_redeliveries maximum_redeliveries redelivery.max_redeliveries max_redeliveries",
        |d, v| attempts(v).map(|v| d.redelivery().maximum_redeliveries = v)),
    Key("redelivery.initial_redelivery_delay initial_redelivery_delay redelivery.initial_delay",
        |d, v| duration(v).map(|v| d.redelivery().initial_redelivery_delay = v)),
    Key("redelivery.redelivery_delay redelivery_delay",
        |d, v| duration(v).map(|v| d.redelivery().redelivery_delay = v)),
    Key("redelivery.use_exponential_back_off use_exponential_back_off",
        |d, v| switch(v).map(|v| (d.redelivers, d.backs_off) = (true, Some(v)))),
    Key("redelivery.back_off_multiplier back_off_multiplier",
        |d, v| multiplier(v).map(|v| (d.redelivers, d.multiplier) = (true, Some(v)))),
    Key("redelivery.maximum_redelivery_delay maximum_redelivery_delay redelivery.maximum_delay",
        |d, v| timeout(v).map(|v| d.redelivery().maximum_redelivery_delay = v)),
    Key("redelivery.send_to_dlq_if_max_retries_exceeded send_to_dlq_if_max_retries_exceeded",
        |d, v| switch(v).map(|v| d.redelivery().send_to_dlq_if_max_retries_exceeded = v)),

    Key("retention retention.enabled", PolicyBuilder::retain),
    Key("retention.age retention.max_age", |d, v| timeout(v).map(|v| d.retention().age = v)),
    Key("retention.size retention.bytes retention.max_size retention.max_bytes",
        |d, v| bound(v, size).map(|v| d.retention().bytes = v)),
    Key("retention.messages retention.count retention.max_messages",
        |d, v| bound(v, whole).map(|v| d.retention().messages = v)),
];

/// ActiveMQ's longer names for the groups of keys.
const GROUP_ALIASES: [(&str, &str); 2] = [
    ("dead_letter_strategy dead_letter_queue dlq", "dead_letter"),
    ("redelivery_policy redelivery_plugin", "redelivery"),
];

/// A key with a value that is known to suit it.
#[derive(Clone)]
pub struct Assignment {
    key: &'static Key<PolicyBuilder>,
    pub(super) value: String,
}

impl Assignment {
    pub fn new(name: &str, value: &str) -> Result<Self, String> {
        let key = Self::key(name).ok_or_else(|| key::unknown("key", name, Key::nearest(KEYS, name)))?;
        key.1(&mut PolicyBuilder::default(), value).map_err(|problem| format!("{name}: {problem}"))?;
        Ok(Self { key, value: value.into() })
    }

    /// The documented name of the key.
    pub fn name(&self) -> &'static str {
        self.key.name()
    }

    pub fn key(name: &str) -> Option<&'static Key<PolicyBuilder>> {
        let (head, tail) = name.split_once('.').unwrap_or((name, ""));
        Key::find(KEYS, name).or_else(|| {
            let (_, group) = GROUP_ALIASES.iter().find(|(aliases, _)| key::is_among(head, aliases))?;
            Key::find(KEYS, &format!("{group}.{tail}"))
        })
    }
}

#[cfg(feature = "settings-file")]
impl Assignment {
    /// Returns true if this key sets explicitly what the other keys of its group only imply.
    pub fn is_main_switch(&self) -> bool {
        matches!(self.name(), "dead_letter.strategy" | "redelivery" | "retention" | "abort_slow_consumers")
    }

    pub fn is_for_topics(&self) -> bool {
        self.name().starts_with("retention")
    }

    #[cfg(feature = "settings-file")]
    pub fn is_for_queues(&self) -> bool {
        self.name().starts_with("redelivery")
    }
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), &self.value) == (other.name(), &other.value)
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {:?}", self.name(), self.value)
    }
}

#[derive(Clone, Copy)]
enum Strategy {
    Shared,
    Individual,
    Discard,
}

/// A policy while its keys are being set. It also remembers the keys of whatever is switched off.
pub struct PolicyBuilder {
    policy: Policy,
    strategy: Strategy,
    shared_queue: Destination,
    queue_prefix: String,
    topic_prefix: String,
    suffix: String,
    is_per_subscriber: bool,
    aborts: bool,
    abort: AbortPolicy,
    redelivers: bool,
    redelivery: RedeliveryPolicy,
    backs_off: Option<bool>,
    multiplier: Option<f64>,
}

impl Default for PolicyBuilder {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            strategy: Strategy::Shared,
            shared_queue: Destination::queue(SHARED_DEAD_LETTER_QUEUE),
            queue_prefix: "ActiveMQ.DLQ.Queue.".into(),
            topic_prefix: "ActiveMQ.DLQ.Topic.".into(),
            suffix: String::new(),
            is_per_subscriber: false,
            aborts: false,
            abort: AbortPolicy {
                check_period: Duration::from_secs(30),
                max_slow_duration: Some(Duration::from_secs(30)),
                max_slow_count: None,
                abort_connection: false,
                max_time_since_last_ack: None,
                ignore_idle_consumers: true,
            },
            redelivers: false,
            redelivery: RedeliveryPolicy {
                maximum_redeliveries: Some(6),
                initial_redelivery_delay: Duration::from_secs(1),
                redelivery_delay: Duration::from_secs(1),
                back_off_multiplier: 1.0,
                maximum_redelivery_delay: None,
                send_to_dlq_if_max_retries_exceeded: true,
            },
            backs_off: None,
            multiplier: None,
        }
    }
}

impl PolicyBuilder {
    /// Later assignments override earlier ones.
    pub fn policy<'a>(assignments: impl IntoIterator<Item = &'a Assignment>) -> Policy {
        let mut builder = Self::default();
        for Assignment { key, value } in assignments {
            key.1(&mut builder, value).expect("an assignment is checked when it is made");
        }
        builder.finish()
    }

    fn finish(self) -> Policy {
        /// This is ActiveMQ's default.
        const DEFAULT_MULTIPLIER: f64 = 5.0;
        let Self {
            mut policy, mut redelivery, queue_prefix, topic_prefix, suffix, is_per_subscriber, ..
        } = self;
        policy.abort_slow_consumers = self.aborts.then_some(self.abort);
        policy.dead_letter.target = match self.strategy {
            Strategy::Shared => DeadLetterTarget::Shared(self.shared_queue),
            Strategy::Individual => {
                DeadLetterTarget::Individual { queue_prefix, topic_prefix, suffix, is_per_subscriber }
            }
            Strategy::Discard => DeadLetterTarget::Discard,
        };
        if self.backs_off.unwrap_or(self.multiplier.is_some()) {
            redelivery.back_off_multiplier = self.multiplier.unwrap_or(DEFAULT_MULTIPLIER);
        }
        policy.redelivery = self.redelivers.then_some(redelivery);
        policy
    }

    fn individual(&mut self) -> &mut Self {
        self.strategy = Strategy::Individual;
        self
    }

    fn abort(&mut self) -> &mut AbortPolicy {
        self.aborts = true;
        &mut self.abort
    }

    fn redelivery(&mut self) -> &mut RedeliveryPolicy {
        self.redelivers = true;
        &mut self.redelivery
    }

    fn retention(&mut self) -> &mut Retention {
        self.policy.retention.get_or_insert_default()
    }

    /// Sets `retention` from a boolean, or from one bound whose unit shows whether it is an age or a size.
    fn retain(&mut self, text: &str) -> Result<(), String> {
        let has_unit = text.contains(char::is_alphabetic);
        match (switch(text), duration(text), size(text)) {
            (Ok(false), ..) => self.policy.retention = None,
            (Ok(true), ..) if has_unit => _ = self.retention(),
            (_, Ok(age), _) if has_unit => self.retention().age = Some(age),
            (_, _, Ok(bytes)) if has_unit => self.retention().bytes = Some(bytes),
            _ => {
                return Err(
                    "expected true, false, or a table such as { age = \"7d\", size = \"1 GiB\" }".into()
                );
            }
        }
        Ok(())
    }
}

fn strategy(text: &str) -> Result<Strategy, String> {
    match text {
        _ if key::is_among(text, "shared shared_dead_letter_strategy") => Ok(Strategy::Shared),
        _ if key::is_among(text, "individual individual_dead_letter_strategy") => Ok(Strategy::Individual),
        _ if key::is_among(text, "discard discarding") => Ok(Strategy::Discard),
        _ => Err("expected \"shared\", \"individual\" or \"discard\"".into()),
    }
}

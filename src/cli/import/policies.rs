//! Destination policies and the redelivery plugin.

use super::destinations::{named, patterns};
use super::toml_text::{Table, scalar};
use super::xml::Element;
use crate::command::Destination;
use crate::config::{Settings, specificity};

/// The attributes of a `policyEntry` that are keys here too, with their defaults.
pub(super) const PLAIN_KEYS: [(&str, &str); 26] = [
    ("max_page_size", "200"),
    ("lazy_dispatch", "false"),
    ("prioritized_messages", "false"),
    ("strict_order_dispatch", "false"),
    ("use_consumer_priority", "true"),
    ("all_consumers_exclusive_by_default", "false"),
    ("queue_prefetch", "1000"),
    ("queue_browser_prefetch", "500"),
    ("topic_prefetch", "32767"),
    ("durable_topic_prefetch", "100"),
    ("producer_flow_control", "true"),
    ("send_fail_if_no_space", "false"),
    ("send_fail_if_no_space_after_timeout", "off"),
    ("expire_messages_period", "30000"),
    ("gc_inactive_destinations", "false"),
    ("inactive_timeout_before_gc", "60000"),
    ("enable_audit", "true"),
    ("always_retroactive", "false"),
    ("advisory_for_delivery", "false"),
    ("advisory_for_consumed", "false"),
    ("advisory_for_discarding_messages", "false"),
    ("advisory_for_slow_consumers", "false"),
    ("advisory_for_fast_producers", "false"),
    ("advisory_when_full", "false"),
    ("send_advisory_if_no_consumers", "false"),
    ("include_body_for_advisory", "false"),
];

/// The defaults of the keys that come from an entry's elements.
pub(super) const NESTED_KEYS: [(&str, &str); 9] = [
    ("pending_message_limit", "off"),
    ("dead_letter.strategy", "shared"),
    ("dead_letter.queue", "ActiveMQ.DLQ"),
    ("dead_letter.queue_prefix", "ActiveMQ.DLQ.Queue."),
    ("dead_letter.topic_prefix", "ActiveMQ.DLQ.Topic."),
    ("dead_letter.suffix", ""),
    ("dead_letter.process_expired", "true"),
    ("dead_letter.process_non_persistent", "false"),
    ("dead_letter.expiration", "off"),
];

/// The attributes of a `redeliveryPolicy`, with ActiveMQ's defaults.
const REDELIVERY_KEYS: [(&str, &str); 6] = [
    ("maximum_redeliveries", "6"),
    ("initial_redelivery_delay", "1000"),
    ("redelivery_delay", "1000"),
    ("use_exponential_back_off", "false"),
    ("back_off_multiplier", "5"),
    ("maximum_redelivery_delay", "-1"),
];

struct Entry<'a> {
    element: Element<'a>,
    patterns: Vec<Destination>,
    keys: Vec<(&'static str, String)>,
}

pub fn entries(broker: Element) -> Vec<Table> {
    let purges = broker.attribute("schedulePeriodForDestinationPurge").is_some_and(|period| period != "0");
    let listed = broker.all("destinationPolicy/policyMap/policyEntries/policyEntry");
    let mut entries: Vec<_> =
        listed.into_iter().map(|element| Entry::new(element, patterns(element))).collect();
    if let Some(element) = broker.first("destinationPolicy/policyMap/defaultEntry/policyEntry") {
        element.skip("queue");
        element.skip("topic");
        let is_unlisted = |all: &Destination| !entries.iter().any(|entry| entry.patterns.contains(all));
        let rest =
            [Destination::queue(">"), Destination::topic(">")].into_iter().filter(is_unlisted).collect();
        entries.insert(0, Entry::new(element, rest));
    }
    entries.retain(|entry| {
        if entry.patterns.is_empty() {
            entry.element.leave_out("a <policyEntry> that applies to no ordinary queue or topic is left out");
        }
        !entry.patterns.is_empty()
    });
    entries.iter_mut().for_each(|entry| entry.read(purges));
    (0..entries.len()).filter_map(|index| table(broker, &entries, index)).collect()
}

/// Builds one entry's table. In ActiveMQ an entry inherits nothing, so here it has to undo what the less
/// specific ones set.
fn table(broker: Element, entries: &[Entry], index: usize) -> Option<Table> {
    let entry = &entries[index];
    let is_beneath = |(other_index, other): &(usize, &Entry)| {
        let yields =
            |theirs: &Destination, ours| (specificity(theirs), *other_index) < (specificity(ours), index);
        *other_index != index
            && other
                .patterns
                .iter()
                .any(|theirs| entry.patterns.iter().any(|ours| overlap(theirs, ours) && yields(theirs, ours)))
    };
    let beneath: Vec<_> = entries.iter().enumerate().filter(is_beneath).map(|(_, other)| other).collect();
    let is_inherited =
        |key: &str| entry.get(key).is_none() && beneath.iter().any(|other| other.get(key).is_some());
    let applies = |key: &str| match key.strip_prefix("dead_letter.") {
        Some("queue") => entry.get("dead_letter.strategy").is_none_or(|strategy| strategy == "shared"),
        Some("queue_prefix" | "topic_prefix" | "suffix") => {
            entry.get("dead_letter.strategy") == Some("individual")
        }
        _ => true,
    };
    // The keys of flow control fall back on what <systemUsage> says.
    let broker_wide = |key| broker.first("systemUsage/systemUsage")?.attribute(key);
    let defaults =
        PLAIN_KEYS.into_iter().chain(NESTED_KEYS).filter(|(key, _)| is_inherited(key) && applies(key));
    let mut undone: Vec<_> =
        defaults.map(|(key, default)| (key, broker_wide(key).unwrap_or(default.into()))).collect();
    let bounds = ["retention.messages", "retention.age", "retention.size"];
    match bounds.iter().any(|key| entry.get(key).is_some()) {
        true => {
            undone.extend(bounds.into_iter().filter(|key| is_inherited(key)).map(|key| (key, "off".into())))
        }
        false => undone.extend(bounds.into_iter().any(is_inherited).then(|| ("retention", "false".into()))),
    }

    let mut table = Table::item("policy", entry.element);
    table.set_destinations(&entry.patterns);
    entry.keys.iter().for_each(|(key, value)| table.set(key, scalar(value)));
    if !undone.is_empty() {
        table.explain(
            "Back to the defaults, since ActiveMQ's entries inherit nothing from less specific ones.",
        );
        undone.iter().for_each(|(key, value)| table.set(key, scalar(value)));
    }
    (!entry.keys.is_empty() || !undone.is_empty()).then_some(table)
}

/// Returns true if some name matches both patterns.
fn overlap(a: &Destination, b: &Destination) -> bool {
    let (mut ours, mut theirs) = (a.segments(), b.segments());
    while a.kind() == b.kind() {
        match (ours.next(), theirs.next()) {
            (Some(b">"), _) | (_, Some(b">")) | (None, None) => return true,
            (Some(x), Some(y)) if x == y || x == b"*" || y == b"*" => {}
            _ => break,
        }
    }
    false
}

impl<'a> Entry<'a> {
    fn new(element: Element<'a>, patterns: Vec<Destination>) -> Self {
        Self { element, patterns, keys: Vec::new() }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.keys.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }

    /// Sets `key` if the element has the attribute, with a value that suits the key.
    fn copy(&mut self, element: Element, attribute: &str, key: &'static str) {
        let Some(value) = element.attribute(attribute) else { return };
        match Settings::default().policy(">", key, &value) {
            Ok(_) => self.keys.push((key, value)),
            Err(error) => element.note(attribute, format_args!("a value is left out: {error}")),
        }
    }

    fn read(&mut self, purges: bool) {
        let element = self.element;
        if !purges && element.switch("gcInactiveDestinations") == Some(true) {
            let reason = "gcInactiveDestinations is left out: it had no effect without \
                schedulePeriodForDestinationPurge";
            element.note("gcInactiveDestinations", reason);
        }
        for (key, _) in PLAIN_KEYS {
            match key {
                "gc_inactive_destinations" if !purges => {}
                "inactive_timeout_before_gc" => {
                    self.copy(element, "inactiveTimeoutBeforeGC inactiveTimoutBeforeGC", key)
                }
                _ => self.copy(element, key, key),
            }
        }
        if let Some(strategy) =
            element.first("pendingMessageLimitStrategy/constantPendingMessageLimitStrategy")
        {
            self.copy(strategy, "limit", "pending_message_limit");
        }
        self.read_dead_letters();
        if self.patterns.iter().any(Destination::is_topic) {
            self.read_recovery();
        }
    }

    fn read_dead_letters(&mut self) {
        let path = "deadLetterStrategy/sharedDeadLetterStrategy individualDeadLetterStrategy discarding";
        let Some(strategy) = self.element.first(path) else { return };
        if strategy.is("individualDeadLetterStrategy") {
            self.keys.push(("dead_letter.strategy", "individual".into()));
            self.copy(strategy, "queuePrefix", "dead_letter.queue_prefix");
            self.copy(strategy, "topicPrefix", "dead_letter.topic_prefix");
            let is_for_queues = self.patterns.iter().any(Destination::is_queue);
            self.copy(
                strategy,
                if is_for_queues { "queueSuffix" } else { "topicSuffix" },
                "dead_letter.suffix",
            );
            strategy.accept("useQueueForQueueMessages", "true");
            strategy.accept("useQueueForTopicMessages", "true");
        } else if strategy.is("discarding") {
            self.keys.push(("dead_letter.strategy", "discard".into()));
        } else {
            self.keys.push(("dead_letter.strategy", "shared".into()));
            let queue = strategy.all("deadLetterQueue/queue topic").into_iter().flat_map(named).next();
            self.keys.extend(queue.map(|queue| ("dead_letter.queue", queue.qualified_name())));
        }
        self.copy(strategy, "processExpired", "dead_letter.process_expired");
        self.copy(strategy, "processNonPersistent", "dead_letter.process_non_persistent");
        self.copy(strategy, "expiration", "dead_letter.expiration");
    }

    /// Reads the subscription recovery policy, which decides what retroactive consumers get.
    fn read_recovery(&mut self) {
        let policies = [
            ("lastImage", "", "retention.messages", "1"),
            ("fixedCount", "maximumSize", "retention.messages", "100"),
            ("fixedSized", "maximumSize", "retention.size", "6553600"),
            ("timed", "recoverDuration", "retention.age", "60000"),
        ];
        for (kind, attribute, key, default) in policies {
            if let Some(policy) =
                self.element.first(&format!("subscriptionRecoveryPolicy/{kind}SubscriptionRecoveryPolicy"))
            {
                self.copy(policy, attribute, key);
                if self.get(key).is_none() {
                    self.keys.push((key, default.into()));
                }
            }
        }
    }
}

/// Translates the redelivery plugin. Each entry gets every key, so that it inherits none.
pub fn redelivery(broker: Element) -> Vec<Table> {
    let Some(plugin) = broker.first("plugins/redeliveryPlugin") else { return Vec::new() };
    plugin.accept("fallbackToDeadLetter", "true");
    let dead_letters = plugin.switch("sendToDlqIfMaxRetriesExceeded").unwrap_or(true);
    let policies =
        |group| plugin.all(&format!("redeliveryPolicyMap/redeliveryPolicyMap/{group}/redeliveryPolicy"));
    let default = policies("defaultEntry")
        .into_iter()
        .map(|element| Entry::new(element, vec![Destination::queue(">")]));
    let listed =
        policies("redeliveryPolicyEntries").into_iter().map(|element| Entry::new(element, patterns(element)));

    let mut tables = Vec::new();
    for mut entry in default.chain(listed) {
        let element = entry.element;
        if entry.patterns.extract_if(.., |pattern| pattern.is_topic()).count() > 0
            || entry.patterns.is_empty()
        {
            element.source.note(
                element.line(),
                "redelivery by the broker is for queues only; this policy holds for no topic",
            );
        }
        let mut table = Table::item("policy", element);
        table.set_destinations(&entry.patterns);
        for (key, default) in REDELIVERY_KEYS {
            entry.copy(element, key, key);
            table.set(&format!("redelivery.{key}"), scalar(entry.get(key).unwrap_or(default)));
        }
        table.set("redelivery.send_to_dlq_if_max_retries_exceeded", dead_letters);
        tables.extend((!entry.patterns.is_empty()).then_some(table));
    }
    tables
}

//! The settings as JSON, under the keys of the file and without any password. Times are in milliseconds.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::policy_keys::Assignment;
use super::{Access, DeadLetterTarget, Policy, Settings, Storage};
use crate::command::Destination;

/// Makes an object of the fields with these names.
macro_rules! fields {
    ($from:expr; $($name:ident)*) => {
        Map::from_iter([$((stringify!($name).to_owned(), $from.$name.show())),*])
    };
}

trait Show {
    fn show(&self) -> Value;
}

macro_rules! show_as_is {
    ($($type:ty)*) => {
        $(impl Show for $type {
            fn show(&self) -> Value {
                json!(self)
            }
        })*
    };
}

show_as_is!(bool i8 u32 u64 usize f64 String);

impl Show for Duration {
    fn show(&self) -> Value {
        u64::try_from(self.as_millis()).unwrap_or(u64::MAX).into()
    }
}

impl Show for Destination {
    fn show(&self) -> Value {
        self.qualified_name().into()
    }
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::show)
    }
}

fn with(mut fields: Map<String, Value>, more: Value) -> Value {
    fields.extend(more.as_object().cloned().unwrap_or_default());
    fields.into()
}

fn assigned(assignments: &[Assignment]) -> Map<String, Value> {
    let typed = |text: &str| {
        text.parse().ok().filter(|it: &Value| it.is_number() || it.is_boolean()).unwrap_or(text.into())
    };
    assignments.iter().map(|it| (it.name().to_owned(), typed(&it.value))).collect()
}

impl Settings {
    pub(crate) fn to_json(&self) -> Value {
        let Self { limits, options, policies, .. } = self;
        let limits = fields!(limits; memory disk destinations wildcard_matches sessions_per_connection
            producers_per_connection consumers_per_connection transactions_per_connection prepared_transactions
            durable_subscriptions stored_sessions retained_messages groups_per_queue scheduled_jobs);
        let composites = self.composites.iter().map(|it| {
            let targets =
                it.forward_to.iter().map(|it| json!({ "to": it.to.show(), "selector": it.selector_text }));
            with(
                fields!(it; from forward_only send_when_not_matched),
                json!({ "forward_to": Value::from_iter(targets) }),
            )
        });
        let entries =
            policies.entries.iter().map(|it| with(fields!(it; pattern), assigned(&it.assignments).into()));
        let mut json = json!({
            "broker_name": self.broker_name,
            "listen": Value::from_iter(self.listen.iter().map(ToString::to_string)),
            "admin": self.admin.as_ref().map(|it| {
                json!({ "address": it.address.to_string(), "tls": it.tls, "allowed_hosts": it.allowed_hosts })
            }),
            "data": if let Storage::Directory(path) = &self.storage { Some(path.to_string_lossy()) } else { None },
            "tls": self.tls.as_ref().map(|it| json!({
                "certificate": it.certificate.to_string_lossy(),
                "key": it.key.to_string_lossy(),
                "client_ca": it.client_ca.as_ref().map(|path| path.to_string_lossy()),
            })),
            "limits": with(limits, assigned(&policies.defaults).into()),
            "force_delivery_mode": options.force_persistent.map(|is| if is { "persistent" } else { "non_persistent" }),
            "time_stamping": options.time_stamping.map(|it| fields!(it; zero_expiration_override ttl_ceiling future_only)),
            "populate_jmsx_user_id": options.populate_jmsx_user_id,
            "mirrored_queues": options.mirrored_queues.as_ref().map(|it| fields!(it; prefix postfix)),
            "reject_durable_consumers": options.reject_durable_consumers,
            "offline_durable_subscriber_timeout": options.offline_durable_subscriber_timeout.show(),
            "blob_upload_url": options.blob_upload_url.as_deref().map(without_login),
            "destinations": Value::from_iter(self.destinations.iter().map(Show::show)),
            "policy": Value::from_iter(entries),
            "virtual_topic": Vec::from_iter(self.virtual_topics.iter().map(|it| fields!(it; name prefix postfix selector_aware))),
            "composite": Value::from_iter(composites),
        });
        #[cfg(feature = "postgres")]
        {
            json["store"] = json!(self.store.as_ref().map(ToString::to_string));
        }
        #[cfg(feature = "network")]
        {
            json["network"] = self.connectors.iter().map(connector).collect();
        }
        with(std::mem::take(json.as_object_mut().expect("it is an object")), access(&self.access))
    }
}

/// A file server's URL often holds a password or a token.
fn without_login(url: &str) -> String {
    let url = url.split_once('?').filter(|(_, query)| !query.contains('@')).map_or(url, |(bare, _)| bare);
    match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, rest))) => format!("{scheme}://{rest}"),
        None => url.into(),
    }
}

fn access(access: &Access) -> Value {
    let users = access.users().map(|user| json!({ "name": user.name, "groups": user.groups }));
    let scrapers = access.scrapers.keys().map(|name| json!({ "name": name, "scraper": true }));
    let grants = access.grants.iter().filter(|grant| !grant.groups.is_empty()).map(|grant| {
        json!({ "pattern": grant.pattern.show(), format!("{:?}", grant.right).to_lowercase(): grant.groups })
    });
    json!({
        "allow_anonymous": access.allow_anonymous,
        "user": Value::from_iter(users.chain(scrapers)),
        "permission": Value::from_iter(grants),
    })
}

#[cfg(feature = "network")]
fn connector(connector: &super::Connector) -> Value {
    let list = |list: &[super::network::Listed]| Value::from_iter(list.iter().map(|it| it.pattern.show()));
    let peers =
        connector.uri.links.iter().map(|remotes| Value::from_iter(remotes.iter().map(ToString::to_string)));
    let plain = fields!(connector; name duplex message_ttl consumer_ttl conduit_subscriptions
        conduit_network_queue_subscriptions bridge_temp_destinations dynamic_only static_bridge sync_durable_subs
        use_virtual_dest_subs decrease_network_consumer_priority consumer_priority_base prefetch_size
        replay_when_no_consumers replay_delay destination_filter user_name);
    let lists = json!({
        "peers": Value::from_iter(peers),
        "excluded_destinations": list(&connector.excluded),
        "statically_included_destinations": list(&connector.statically_included),
        "dynamically_included_destinations": list(&connector.dynamically_included),
    });
    with(plain, lists)
}

impl Policy {
    pub fn to_json(&self) -> Value {
        let plain = fields!(self; max_messages max_bytes producer_flow_control send_fail_if_no_space
            send_fail_if_no_space_after_timeout pending_message_limit pending_bytes_limit prioritized_messages
            max_page_size lazy_dispatch strict_order_dispatch use_consumer_priority all_consumers_exclusive_by_default
            time_before_dispatch_starts consumers_before_dispatch_starts persist_jms_redelivered max_destinations
            queue_prefetch queue_browser_prefetch topic_prefetch durable_topic_prefetch expire_messages_period
            gc_inactive_destinations inactive_timeout_before_gc enable_audit always_retroactive advisory_for_delivery
            advisory_for_consumed advisory_for_discarding_messages advisory_for_slow_consumers
            advisory_for_fast_producers advisory_when_full send_advisory_if_no_consumers include_body_for_advisory);
        let target = match &self.dead_letter.target {
            DeadLetterTarget::Shared(queue) => json!({ "strategy": "shared", "queue": queue.show() }),
            DeadLetterTarget::Individual { queue_prefix, topic_prefix, suffix, is_per_subscriber } => json!({
                "strategy": "individual",
                "queue_prefix": queue_prefix,
                "topic_prefix": topic_prefix,
                "suffix": suffix,
                "destination_per_durable_subscriber": is_per_subscriber,
            }),
            DeadLetterTarget::Discard => json!({ "strategy": "discard" }),
        };
        let groups = json!({
            "dead_letter": with(fields!(self.dead_letter; process_expired process_non_persistent expiration), target),
            "redelivery": self.redelivery.as_ref().map(|it| fields!(it; maximum_redeliveries initial_redelivery_delay
                redelivery_delay back_off_multiplier maximum_redelivery_delay send_to_dlq_if_max_retries_exceeded)),
            "abort_slow_consumers": self.abort_slow_consumers.map(|it| fields!(it; check_period max_slow_duration
                max_slow_count abort_connection max_time_since_last_ack ignore_idle_consumers)),
            "retention": self.retention.map(|it| json!({ "age": it.age.show(), "size": it.bytes, "messages": it.messages })),
        });
        with(plain, groups)
    }
}

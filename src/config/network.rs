//! `[[network]]`: ActiveMQ's `networkConnector`, and its form in a dialler's `networkProperties`.

use std::time::Duration;

use super::key::{self, Key};
use super::network_uri::NetworkUri;
use super::value::{self, duration, optional, switch, within};
use super::{Secret, properties};
use crate::command::{Destination, DestinationKind};

/// A path of brokers is never longer than this, whatever the TTLs say.
pub const HOPS_MAX: usize = 64;
const NAME_LEN_MAX: usize = 256;
const FORCE_DURABLE: &str = "forceDurable";

#[derive(Clone, Debug, PartialEq)]
pub struct Connector {
    /// The URI is empty at the dialled end of a bridge.
    pub uri: NetworkUri,
    pub name: String,
    pub duplex: bool,
    pub message_ttl: usize,
    pub consumer_ttl: usize,
    pub conduit_subscriptions: bool,
    pub conduit_network_queue_subscriptions: bool,
    pub bridge_temp_destinations: bool,
    pub dynamic_only: bool,
    pub static_bridge: bool,
    pub sync_durable_subs: bool,
    pub use_virtual_dest_subs: bool,
    pub decrease_network_consumer_priority: bool,
    pub consumer_priority_base: i8,
    pub prefetch_size: u32,
    pub replay_when_no_consumers: bool,
    pub replay_delay: Duration,
    pub excluded: Vec<Listed>,
    pub statically_included: Vec<Listed>,
    pub dynamically_included: Vec<Listed>,
    /// Replaces the advisory topics that announce the peer's consumers.
    pub destination_filter: Option<String>,
    pub user_name: Option<String>,
    pub password: Option<Secret>,
    pub warnings: Vec<String>,
}

/// An entry of one of the three lists.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub pattern: Destination,
    pub force_durable: bool,
}

impl Default for Connector {
    fn default() -> Self {
        Self {
            uri: NetworkUri::default(),
            name: "NC".into(),
            duplex: false,
            message_ttl: 1,
            consumer_ttl: 1,
            conduit_subscriptions: true,
            conduit_network_queue_subscriptions: false,
            bridge_temp_destinations: true,
            dynamic_only: false,
            static_bridge: false,
            sync_durable_subs: true,
            use_virtual_dest_subs: false,
            decrease_network_consumer_priority: false,
            consumer_priority_base: -5,
            prefetch_size: 1000,
            replay_when_no_consumers: true,
            replay_delay: Duration::from_secs(1),
            excluded: Vec::new(),
            statically_included: Vec::new(),
            dynamically_included: Vec::new(),
            destination_filter: None,
            user_name: None,
            password: None,
            warnings: Vec::new(),
        }
    }
}

/// Keys are applied in this order, so that a narrower one overrides a wider one wherever it stands.
#[rustfmt::skip]
const KEYS: &[Key<Connector>] = &[
    Key("uri", |c, v| NetworkUri::parse(v).map(|v| c.uri = v)),
    Key("name", |c, v| name(v).map(|v| c.name = v)),
    Key("duplex", |c, v| switch(v).map(|v| c.duplex = v)),
    Key("network_ttl", |c, v| ttl(v).map(|v| (c.message_ttl, c.consumer_ttl) = (v, v))),
    Key("message_ttl", |c, v| ttl(v).map(|v| c.message_ttl = v)),
    Key("consumer_ttl", |c, v| ttl(v).map(|v| c.consumer_ttl = v)),
    Key("conduit_subscriptions", |c, v| switch(v).map(|v| c.conduit_subscriptions = v)),
    Key("conduit_network_queue_subscriptions", |c, v| switch(v).map(|v| c.conduit_network_queue_subscriptions = v)),
    Key("bridge_temp_destinations", |c, v| switch(v).map(|v| c.bridge_temp_destinations = v)),
    Key("dynamic_only", |c, v| switch(v).map(|v| c.dynamic_only = v)),
    Key("static_bridge", |c, v| switch(v).map(|v| c.static_bridge = v)),
    Key("sync_durable_subs", |c, v| switch(v).map(|v| c.sync_durable_subs = v)),
    Key("use_virtual_dest_subs", |c, v| switch(v).map(|v| c.use_virtual_dest_subs = v)),
    Key("decrease_network_consumer_priority", |c, v| switch(v).map(|v| c.decrease_network_consumer_priority = v)),
    Key("consumer_priority_base", |c, v| within(v, i8::MIN..=i8::MAX).map(|v| c.consumer_priority_base = v)),
    Key("prefetch_size", |c, v| within(v, 1..=i32::MAX as u32).map(|v| c.prefetch_size = v)),
    Key("replay_when_no_consumers", |c, v| switch(v).map(|v| c.replay_when_no_consumers = v)),
    Key("replay_delay", |c, v| duration(v).map(|v| c.replay_delay = v)),
    Key("excluded_destinations", |c, v| list(v).map(|v| c.excluded = v)),
    Key("statically_included_destinations", |c, v| list(v).map(|v| c.statically_included = v)),
    Key("dynamically_included_destinations", |c, v| list(v).map(|v| c.dynamically_included = v)),
    Key("destination_filter", |c, v| filter(v).map(|v| c.destination_filter = v)),
    Key("user_name user", |c, v| value::text(v.trim()).map(|v| c.user_name = v)),
    Key("password", |c, v| value::text(v).map(|v| c.password = v.map(Secret))),
    Key("remote_user_name", |c, v| value::text(v.trim()).map(|v| c.user_name = v)),
    Key("remote_password", |c, v| value::text(v).map(|v| c.password = v.map(Secret))),
];

/// ActiveMQ's attributes that mean nothing here.
const IGNORED: &str = "always_sync_send dispatch_async suppress_duplicate_topic_subscriptions
    suppress_duplicate_queue_subscriptions check_duplicate_messages_on_duplex use_broker_names_as_id_seed
    gc_destination_views gc_sweep_time use_compression advisory_for_failed_forward advisory_prefetch_size
    advisory_ack_percentage client_id_token broker_name broker_url";

impl Connector {
    /// The names under which `wireloop move` passes for a bridge, without `--keep` and with it.
    pub const MOVE: &str = "wireloop-move";
    pub const COPY: &str = "wireloop-copy";

    /// Builds a connector from keys and their values. An error comes with the index of the entry that has caused it.
    pub fn of(entries: &[(&str, &str)]) -> Result<Self, (usize, String)> {
        let rank = |name: &str| KEYS.iter().position(|key| key::is_among(name, key.0));
        let mut ranked: Vec<_> = (0..).zip(entries).map(|(index, it)| (rank(it.0), index, *it)).collect();
        ranked.sort_unstable();
        let (mut connector, mut last_rank) = (Self::default(), None);
        for (rank, index, (name, text)) in ranked {
            let outcome = match rank {
                None if key::is_among(name, IGNORED) => {
                    connector.warnings.push(format!("{name} has no effect in wireloop"));
                    Ok(())
                }
                None => Err(key::unknown("key", name, Key::nearest(KEYS, name))),
                Some(_) if rank == last_rank => Err(format!("{name} is set twice")),
                Some(rank) => {
                    KEYS[rank].1(&mut connector, text).map_err(|problem| format!("{name}: {problem}"))
                }
            };
            outcome.map_err(|problem| (index, problem))?;
            last_rank = rank;
        }
        connector.warnings.extend(connector.doubt().map(Into::into));
        Ok(connector)
    }

    /// Names a combination that ActiveMQ accepts too, but that is hardly meant.
    fn doubt(&self) -> Option<&'static str> {
        if self.static_bridge && self.statically_included.is_empty() {
            Some("static_bridge forwards nothing without statically_included_destinations")
        } else if self.message_ttl == 0 || (self.consumer_ttl == 0 && self.statically_included.is_empty()) {
            Some("a TTL of 0 lets nothing cross")
        } else {
            (self.password.is_some() && self.user_name.is_none()).then_some("the password has no user_name")
        }
    }

    /// Whether an attribute of ActiveMQ's is known to mean nothing here.
    #[cfg(feature = "cli")]
    pub fn ignores(name: &str) -> bool {
        key::is_among(name, IGNORED)
    }

    /// Reads the settings that a dialler has sent. They hold much that is no attribute of a connector.
    pub fn from_properties(text: &str) -> Result<Self, String> {
        let properties = properties::parse(text);
        let is_attribute = |name: &str| name != "uri" && Key::find(KEYS, name).is_some();
        let entries = properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let entries: Vec<_> =
            entries.filter(|(name, value)| is_attribute(name) && !value.is_empty()).collect();
        let mut connector = Self::of(&entries).map_err(|(_, problem)| problem)?;
        connector.sync_durable_subs &= properties.contains_key("syncDurableSubs");
        // The filter is derived from the list at each end. The login is the one that the dialler knows for itself.
        connector.destination_filter.take_if(|_| !connector.dynamically_included.is_empty());
        connector.user_name = properties.get("userName").cloned();
        connector.password = properties.get("password").cloned().map(Secret);
        Ok(connector)
    }

    /// Writes the settings for the dialled end. ActiveMQ needs the login there only for a duplex bridge.
    pub fn to_properties(&self) -> String {
        let list = |list: &[Listed]| {
            let option =
                |it: &Listed| if it.force_durable { format!("?{FORCE_DURABLE}=true") } else { String::new() };
            let entries: Vec<_> = list.iter().map(|it| it.pattern.qualified_name() + &option(it)).collect();
            (!entries.is_empty()).then(|| format!("[{}]", entries.join(", ")))
        };
        // ActiveMQ lists only the durable subscriptions that an entry covers.
        let everything = self.sync_durable_subs.then(|| "[queue://>, topic://>]".to_owned());
        let text = |value: &dyn ToString| Some(value.to_string());
        let entries = [
            ("name", text(&self.name)),
            ("duplex", text(&self.duplex)),
            ("messageTTL", text(&self.message_ttl)),
            ("consumerTTL", text(&self.consumer_ttl)),
            ("conduitSubscriptions", text(&self.conduit_subscriptions)),
            ("conduitNetworkQueueSubscriptions", text(&self.conduit_network_queue_subscriptions)),
            ("bridgeTempDestinations", text(&self.bridge_temp_destinations)),
            ("dynamicOnly", text(&self.dynamic_only)),
            ("staticBridge", text(&self.static_bridge)),
            ("syncDurableSubs", text(&self.sync_durable_subs)),
            ("useVirtualDestSubs", text(&self.use_virtual_dest_subs)),
            ("decreaseNetworkConsumerPriority", text(&self.decrease_network_consumer_priority)),
            ("consumerPriorityBase", text(&self.consumer_priority_base)),
            ("prefetchSize", text(&self.prefetch_size)),
            ("replayWhenNoConsumers", text(&self.replay_when_no_consumers)),
            ("replayDelay", text(&self.replay_delay.as_millis())),
            ("excludedDestinations", list(&self.excluded)),
            ("staticallyIncludedDestinations", list(&self.statically_included)),
            ("dynamicallyIncludedDestinations", list(&self.dynamically_included).or(everything)),
            ("destinationFilter", self.destination_filter.clone()),
            ("userName", self.user_name.clone().filter(|_| self.duplex)),
            ("password", self.password.clone().filter(|_| self.duplex).map(|secret| secret.0)),
        ];
        properties::write(entries.into_iter().filter_map(|(name, value)| Some((name, value?))))
    }

    /// Whether the messages of a destination may cross. For a wildcard this says whether some of them may.
    pub fn lets_cross(&self, destination: &Destination) -> bool {
        let includes = |list: &[Listed]| list.iter().any(|it| it.pattern.overlaps(destination));
        match destination.is_temporary() {
            true => self.bridge_temp_destinations,
            false if self.excluded.iter().any(|it| it.pattern.matches(destination)) => false,
            false => {
                self.dynamically_included.is_empty()
                    || includes(&self.dynamically_included)
                    || includes(&self.statically_included)
            }
        }
    }

    pub fn is_static(&self, destination: &Destination) -> bool {
        self.statically_included.iter().any(|it| it.pattern == *destination)
    }

    /// Whether a topic's plain subscribers count as durable ones.
    pub fn forces_durable(&self, topic: &Destination) -> bool {
        let mut included = self.dynamically_included.iter().chain(&self.statically_included);
        topic.kind() == DestinationKind::Topic
            && included.find(|it| it.pattern.matches(topic)).is_some_and(|it| it.force_durable)
    }
}

fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        name if (1..=NAME_LEN_MAX).contains(&name.len()) && !name.contains(char::is_control) => {
            Ok(name.into())
        }
        _ => Err(format!("expected a name of up to {NAME_LEN_MAX} bytes, without control characters")),
    }
}

fn ttl(text: &str) -> Result<usize, String> {
    let hops = optional(text, |text| within(text, 0..=i32::MAX as usize))
        .map_err(|_| "expected a number of hops, or -1 for the most")?;
    Ok(hops.map_or(HOPS_MAX, |hops| hops.min(HOPS_MAX)))
}

fn filter(text: &str) -> Result<Option<String>, String> {
    match value::list(text).all(|topic| topic.starts_with(Destination::ADVISORY_PREFIX)) {
        true => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
        false => Err("expected advisory topics, as in \"ActiveMQ.Advisory.Consumer.Queue.>\"".into()),
    }
}

/// Parses `queue://a.>, topic://b?forceDurable=true`, which Java puts in brackets.
fn list(text: &str) -> Result<Vec<Listed>, String> {
    let text = text.trim();
    let entry = |text: &str| {
        let (name, option) = text.split_once('?').unwrap_or((text, ""));
        let force_durable = match option.split_once('=') {
            Some((name, value)) if key::is_same(name, FORCE_DURABLE) => switch(value)?,
            _ if option.is_empty() => false,
            _ => return Err(format!("expected no option but ?{FORCE_DURABLE}=true")),
        };
        let (scheme, name) = name.split_once("://").ok_or("expected queue://NAME or topic://NAME")?;
        let kind = match scheme.trim().to_ascii_lowercase().as_str() {
            "queue" => DestinationKind::Queue,
            "topic" => DestinationKind::Topic,
            // Temporary destinations follow `bridge_temp_destinations`, whatever the lists say.
            "temp-queue" | "temp-topic" => return Ok(None),
            _ => return Err("expected queue://NAME or topic://NAME".into()),
        };
        Ok(Some(Listed { pattern: value::pattern(name, kind)?, force_durable }))
    };
    let entries = value::list(text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text));
    entries.filter_map(|text| entry(text).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dialled_end_reads_what_the_dialler_has_written() {
        let mut connector = Connector::of(&[
            ("consumer_ttl", "3"),
            ("networkTTL", "2"),
            ("duplex", "true"),
            ("user_name", "zoë"),
            ("password", " a=b:\\c\n"),
            ("excluded_destinations", "queue://a.>, Topic://b"),
            ("dynamically_included_destinations", "topic://c?forceDurable=true"),
        ])
        .unwrap();
        assert_eq!((connector.message_ttl, connector.consumer_ttl), (2, 3));
        assert_eq!(Connector::from_properties(&connector.to_properties()), Ok(connector.clone()));
        connector.duplex = false;
        assert!(!connector.to_properties().contains("password"));
    }

    #[test]
    fn settings_that_cannot_work_are_warned_of() {
        for entry in [("static_bridge", "true"), ("network_ttl", "0"), ("password", "secret")] {
            assert_eq!(Connector::of(&[entry]).unwrap().warnings.len(), 1, "{entry:?}");
        }
    }

    #[test]
    fn the_first_list_that_applies_decides() {
        let connector = Connector::of(&[
            ("excluded_destinations", "queue://a.secret"),
            ("statically_included_destinations", "queue://s"),
            ("dynamically_included_destinations", "queue://a.>"),
        ])
        .unwrap();
        let crosses = |name| connector.lets_cross(&Destination::parse(name, DestinationKind::Queue));
        assert!(["a.b", "s", ">", "temp-queue://t"].map(crosses) == [true; 4]);
        assert!(["a.secret", "b", "topic://a.b"].map(crosses) == [false; 3]);
    }
}

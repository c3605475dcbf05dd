//! Network connectors.

use super::destinations::named;
use super::jaas;
use super::notes::Consequence;
use super::security::set_password;
use super::toml_text::{Table, quoted, scalar, strings};
use super::xml::Element;
use crate::config::{Connector, NetworkUri};

/// The attributes that are keys here too. The wider TTL comes first.
const PLAIN_KEYS: &str = "duplex network_ttl message_ttl consumer_ttl conduit_subscriptions
    conduit_network_queue_subscriptions bridge_temp_destinations dynamic_only static_bridge sync_durable_subs
    use_virtual_dest_subs decrease_network_consumer_priority consumer_priority_base prefetch_size destination_filter";
const LISTS: [&str; 3] =
    ["excluded_destinations", "statically_included_destinations", "dynamically_included_destinations"];

pub fn connectors(broker: Element) -> Vec<Table> {
    let listed = broker.attribute("networkConnectorURIs").filter(|uri| !uri.is_empty());
    let mut tables: Vec<_> = listed.iter().filter_map(|uri| begin(broker, uri)).collect();
    let elements = broker.all("networkConnectors/networkConnector discoveryNetworkConnector");
    tables.extend(elements.into_iter().filter_map(connector));

    let filters = broker.descendants().filter(|element| element.is("conditionalNetworkBridgeFilterFactory"));
    let (mut replays, mut delay) = (false, None);
    for filter in filters.map(|filter| filter.find(filter.name()).unwrap_or(filter)) {
        replays |= filter.switch("replayWhenNoConsumers") == Some(true);
        delay = delay.max(
            filter
                .read("replayDelay", |text| text.parse::<u32>().map_err(|_| "expected milliseconds".into())),
        );
        filter.skip("selectorAware");
    }
    for table in &mut tables {
        delay.iter().for_each(|delay| table.set("replay_delay", delay));
    }
    if !tables.is_empty() && !replays {
        let text = "a queue's messages now return over a bridge once their broker has no consumer; \
            replay_when_no_consumers = false keeps them there, as ActiveMQ has";
        broker.source.note(broker.line(), text);
    }
    if !tables.is_empty()
        && broker.descendants().any(|it| it.is("simpleAuthenticationPlugin") || it.is(jaas::PLUGINS))
    {
        broker.source.action(
            broker.line(),
            "add the users as which other brokers dial this one to the group `bridges`",
        );
    }
    tables
}

/// Returns a table with the URI, or stops the import.
fn begin(origin: Element, uri: &str) -> Option<Table> {
    // The URI is not shown, because it may hold a password.
    let parsed = NetworkUri::parse(uri)
        .map_err(|problem| origin.block(format_args!("a network connector's uri: {problem}")));
    if parsed.ok()?.links.iter().flatten().any(|remote| remote.tls.is_some()) {
        let text = "a bridge over ssl:// trusts the system's authorities; name others with the option tls.ca=FILE, and the \
            broker's own certificate with tls.certificate and tls.key";
        origin.source.action(origin.line(), text);
    }
    let mut table = Table::item("network", origin);
    table.set("uri", quoted(uri));
    Some(table)
}

fn connector(element: Element) -> Option<Table> {
    let Some(mut table) = begin(element, &element.attribute("uri").unwrap_or_default()) else {
        element.mark_whole();
        return None;
    };
    element.attribute("name").iter().for_each(|name| table.set("name", quoted(name)));
    for key in PLAIN_KEYS.split_whitespace() {
        element.attribute(key).iter().for_each(|value| table.set(key, scalar(value)));
    }
    for key in LISTS {
        let entries: Vec<_> = element
            .all(&format!("{key}/queue topic tempQueue tempTopic"))
            .into_iter()
            .flat_map(entries)
            .collect();
        if !entries.is_empty() {
            table.set(key, strings(&entries));
        }
    }
    // Here only the login at the peer is needed. ActiveMQ uses the local one there too, unless it has another.
    let [user, password] = [["remoteUserName", "userName"], ["remotePassword", "password"]].map(|names| {
        names.iter().for_each(|name| _ = element.skip(name));
        names.into_iter().find(|name| element.peek(name).is_some())
    });
    user.and_then(|name| element.attribute(name))
        .iter()
        .for_each(|user| table.set("user_name", quoted(user)));
    password.into_iter().for_each(|name| set_password(element, name, &mut table));
    for name in element.unread_attributes().into_iter().filter(|name| Connector::ignores(name)) {
        element.skip(name);
        element.source.tell(
            Consequence::Minor,
            element.line_of(name),
            format_args!("{name} of a network connector has no effect here"),
        );
    }
    Some(table)
}

fn entries(element: Element) -> Vec<String> {
    if element.is("tempQueue tempTopic") {
        element.leave_out("temporary destinations follow bridge_temp_destinations, whatever the lists say");
        return Vec::new();
    }
    let name = element.attribute("physicalName").or_else(|| element.attribute("name")).unwrap_or_default();
    let option = if name.replace(' ', "").contains("forceDurable=true") { "?forceDurable=true" } else { "" };
    named(element).iter().map(|destination| destination.qualified_name() + option).collect()
}

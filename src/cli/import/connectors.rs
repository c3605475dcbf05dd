//! Transport connectors, and the key store behind them.

use std::path::Path;

use super::notes::Consequence;
use super::toml_text::{Table, column, quoted};
use super::xml::Element;
use crate::config::{ClientAuth, ListenerUri, Protocol, is_among};

/// Options that a TLS listener must not lose.
const GUARDS: &str = "needClientAuth wantClientAuth enabledProtocols enabledCipherSuites";

/// The attributes of a connector that are options of a listener's URL.
const OPTION_ATTRIBUTES: &str =
    "enableStatusMonitor discoveryUri updateClusterClients updateClusterClientsOnRemove
    rebalanceClusterClients updateClusterFilter";

const FALLBACK: &str = "tcp://127.0.0.1:61616";

pub fn listeners(broker: Element, top: &mut Table) -> Vec<ListenerUri> {
    let connectors = broker.all("transportConnectors/transportConnector").into_iter().filter_map(connector);
    let listed = broker.attribute("transportConnectorURIs").unwrap_or_default();
    let listed = listed.split(',').filter(|uri| !uri.is_empty());
    let mut uris: Vec<_> =
        connectors.chain(listed.filter_map(|uri| translate(broker, uri, Vec::new()))).collect();
    if uris.is_empty() {
        broker.source.action(
            broker.line(),
            format_args!(
                "no connector is left, so only this machine can connect, at {FALLBACK}; edit `listen`"
            ),
        );
        uris.push(FALLBACK.into());
    }
    top.set("listen", column(&uris.iter().map(|uri| quoted(uri)).collect::<Vec<_>>()));
    uris.iter().flat_map(|uri| uri.parse()).collect()
}

fn connector(element: Element) -> Option<String> {
    element.skip("name");
    let Some(uri) = element.peek("uri") else {
        element.mark_whole();
        element
            .source
            .action(element.line(), "a connector without a `uri` is left out; add its address to `listen`");
        return None;
    };
    // The placeholders of a connector that is left out need no values.
    if let Some((scheme, _)) = uri.trim().split_once("://")
        && !scheme.contains('$')
        && !is_served(element, scheme)
    {
        return None;
    }
    let option =
        |name| Some(format!("{name}={}", element.attribute(name)?.replace('%', "%25").replace('&', "%26")));
    let options = OPTION_ATTRIBUTES.split_whitespace().filter_map(option).collect();
    translate(element, &element.attribute("uri")?, options)
}

/// Returns whether wireloop has a listener for the scheme, and leaves the connector out if not.
fn is_served(origin: Element, scheme: &str) -> bool {
    let is_served = format!("{scheme}://localhost:0").parse::<ListenerUri>().is_ok();
    if !is_served {
        let text = format_args!("the {scheme} connector is left out, so its clients cannot connect");
        origin.note("uri transportConnectorURIs", text);
        if origin.is("transportConnector") {
            origin.mark_whole();
        }
    }
    is_served
}

/// Replaces IPv4's wildcard address, on which the JVM serves IPv6 too.
pub fn dual_stack(address: &str) -> String {
    address.strip_prefix("0.0.0.0:").map_or(address.into(), |port| format!("[::]:{port}"))
}

/// Tells of the checks that a listener makes by default, and that ActiveMQ's connector has not made.
fn report_defaults(origin: Element, location: &str, options: &[String], listener: &ListenerUri) {
    let lacks = |name: &str| !options.iter().any(|option| option.to_ascii_lowercase().contains(name));
    let note = |text: &str| origin.note("uri transportConnectorURIs", format_args!("{location}: {text}"));
    if listener.protocol == Protocol::WebSocket && lacks("allowedorigins=") {
        note(
            "the Origin header is now checked, so web pages from other hosts get 403; add \
             allowedOrigins=https://HOST, or allowedOrigins=* for all",
        );
    }
    if lacks("maxframesize=") {
        note("a frame above 100 MiB now closes its connection; see wireFormat.maxFrameSize");
    }
}

/// Returns the URI with only those of its options, and of `more`, that wireloop understands.
fn translate(origin: Element, uri: &str, more: Vec<String>) -> Option<String> {
    let note = |text: String| origin.note("uri transportConnectorURIs", text);
    let (location, query) = uri.trim().split_once('?').unwrap_or((uri.trim(), ""));
    let (scheme, address) = location.split_once("://").unwrap_or((location, ""));
    if uri.contains("://") && !is_served(origin, scheme) {
        return None;
    }
    let location = format!("{scheme}://{}", dual_stack(address));
    let bare = location.parse::<ListenerUri>().map_err(|error| origin.block(error)).ok()?;
    let mut kept = Vec::new();
    for option in
        query.split('&').map(str::trim).filter(|option| !option.is_empty()).map(String::from).chain(more)
    {
        let name = option.split('=').next().unwrap_or_default();
        let is_guard = bare.tls && is_among(name.rsplit('.').next().unwrap_or(name), GUARDS);
        match format!("{location}?{option}").parse::<ListenerUri>() {
            Ok(listener) => {
                for warning in &listener.warnings {
                    let consequence = if is_guard { Consequence::Behaviour } else { Consequence::Minor };
                    origin.source.tell(
                        consequence,
                        origin.line_of("uri"),
                        format_args!("{location}: {warning}"),
                    );
                }
                if listener.warnings.is_empty() || is_guard || listener.discovery.is_some() {
                    kept.push(option);
                }
            }
            Err(error) if is_guard => origin.block(error),
            Err(error) => note(format!("an option is left out: {error}")),
        }
    }
    report_defaults(origin, &location, &kept, &bare);
    Some(if kept.is_empty() { location } else { format!("{location}?{}", kept.join("&")) })
}

/// Builds the `[tls]` table, which names PEM files beside the key store and says how to make them.
pub fn tls(broker: Element, listeners: &[ListenerUri], admin_has_tls: bool) -> Option<Table> {
    if !admin_has_tls && !listeners.iter().any(|listener| listener.tls) {
        return None;
    }
    let context = broker.first("sslContext/sslContext");
    let store = |name: &str, default: &str| {
        let location = context.and_then(|context| context.attribute(name));
        broker.source.placeholders.resource(location.as_deref().unwrap_or(default))
    };
    let (key_store, trust_store) = (store("keyStore", "broker.ks"), store("trustStore", "broker.ts"));
    for name in
        ["keyStorePassword", "keyStoreKeyPassword", "keyStoreType", "trustStorePassword", "trustStoreType"]
    {
        context.map(|context| context.skip(name));
    }
    let line = context.unwrap_or(broker).line();
    broker.source.action(
        line,
        "TLS will not start without PEM files in place of Java's key store; the commands are under [tls]",
    );

    let [archive, pem, key, clients] =
        ["wireloop.p12", "wireloop.pem", "wireloop.key", "wireloop-clients.pem"]
            .map(|name| shown(&key_store.with_file_name(name)));
    let mut table = Table::new("[tls]");
    table.explain("Make these from the key store:");
    table.explain(&format!(
        "  keytool -importkeystore -srckeystore '{}' -destkeystore '{archive}' -deststoretype PKCS12",
        shown(&key_store)
    ));
    table.explain(&format!("  openssl pkcs12 -in '{archive}' -nokeys -out '{pem}'"));
    table.explain(&format!("  openssl pkcs12 -in '{archive}' -nocerts -nodes -out '{key}'"));
    table.set("certificate", quoted(&pem));
    table.set("key", quoted(&key));
    if listeners.iter().any(|listener| listener.client_auth != ClientAuth::None) {
        table.explain(&format!("  keytool -list -rfc -keystore '{}' > '{clients}'", shown(&trust_store)));
        table.set("client_ca", quoted(&clients));
    }
    Some(table)
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

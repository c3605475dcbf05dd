//! Transport connectors, and the key store behind them.

use std::path::Path;

use super::toml_text::{Table, column, quoted};
use super::xml::Element;
use crate::config::{ClientAuth, ListenerUri, is_among};

/// Options that a TLS listener must not lose.
const GUARDS: &str = "needClientAuth wantClientAuth enabledProtocols enabledCipherSuites";

pub fn listeners(broker: Element, top: &mut Table) -> Vec<ListenerUri> {
    let connectors = broker.all("transportConnectors/transportConnector").into_iter().filter_map(connector);
    let listed = broker.attribute("transportConnectorURIs").unwrap_or_default();
    let listed = listed.split(',').filter(|uri| !uri.is_empty());
    let uris: Vec<_> =
        connectors.chain(listed.filter_map(|uri| translate(broker, uri, Vec::new()))).collect();
    if uris.is_empty() {
        broker.source.note(
            broker.line(),
            "no connector is left, so no client can connect until you add one to `listen`",
        );
    }
    top.set("listen", column(&uris.iter().map(|uri| quoted(uri)).collect::<Vec<_>>()));
    uris.iter().flat_map(|uri| uri.parse()).collect()
}

fn connector(element: Element) -> Option<String> {
    element.skip("name");
    let option =
        |name| Some(format!("{name}={}", element.attribute(name)?.replace('%', "%25").replace('&', "%26")));
    let options = ["enableStatusMonitor", "discoveryUri"].into_iter().filter_map(option).collect();
    translate(element, &element.attribute("uri")?, options)
}

/// Returns the URI with only those of its options, and of `more`, that wireloop understands.
fn translate(origin: Element, uri: &str, more: Vec<String>) -> Option<String> {
    let note = |text: String| origin.note("uri transportConnectorURIs", text);
    let (location, query) = uri.trim().split_once('?').unwrap_or((uri.trim(), ""));
    let (scheme, address) = location.split_once("://").unwrap_or((location, ""));
    let scheme = match scheme.strip_prefix("auto") {
        Some(rest) => {
            note(format!("the {scheme} connector serves only OpenWire; STOMP needs a port of its own"));
            rest.strip_prefix('+').unwrap_or("tcp")
        }
        None => scheme,
    };
    let location = format!("{scheme}://{address}");
    let bare = match location.parse::<ListenerUri>() {
        Ok(bare) => bare,
        Err(error) => {
            let protocol = scheme.split('+').next().unwrap_or_default();
            match is_among(protocol, "amqp mqtt http https vm udp") {
                true => note(format!(
                    "the {scheme} connector has no equivalent: wireloop does not speak {}",
                    protocol.to_uppercase()
                )),
                false => origin.block(error),
            }
            if origin.is("transportConnector") {
                origin.mark_whole();
            }
            return None;
        }
    };
    let mut kept = Vec::new();
    for option in
        query.split('&').map(str::trim).filter(|option| !option.is_empty()).map(String::from).chain(more)
    {
        let name = option.split('=').next().unwrap_or_default();
        let is_guard = bare.tls && is_among(name.rsplit('.').next().unwrap_or(name), GUARDS);
        match format!("{location}?{option}").parse::<ListenerUri>() {
            Ok(listener) => {
                listener.warnings.iter().for_each(|warning| note(format!("{location}: {warning}")));
                if listener.warnings.is_empty() || is_guard || listener.discovery.is_some() {
                    kept.push(option);
                }
            }
            Err(error) if is_guard => origin.block(error),
            Err(error) => note(format!("an option is left out: {error}")),
        }
    }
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
    broker
        .source
        .note(line, "TLS needs PEM files in place of Java's key store; the commands are under [tls]");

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

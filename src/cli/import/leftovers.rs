//! Reports the parts of the file that the translation has not read, and decides whether they can be left out.

use super::xml::Element;
use crate::config::is_among;

/// Elements that only hold others. An unknown element inside one is not safe to leave out.
const CONTAINERS: &str = "plugins networkConnectors proxyConnectors jmsBridgeConnectors";

/// Anything inside these elements that is not understood may be what keeps the broker secure.
const GUARDED: &str = "simpleAuthenticationPlugin authorizationPlugin";

/// The names of elements and attributes that stop the import, with the reason.
const BLOCKERS: [(&str, &str); 8] = [
    (
        "jaasAuthenticationPlugin jaasCertificateAuthenticationPlugin jaasDualAuthenticationPlugin",
        "wireloop has no JAAS; list the users in a <simpleAuthenticationPlugin> instead",
    ),
    (
        "lDAPAuthorizationMap cachedLDAPAuthorizationMap",
        "wireloop has no LDAP; list the rights in an <authorizationMap> instead",
    ),
    ("messageAuthorizationPolicy", "wireloop has no rights for single messages"),
    ("crlPath", "wireloop checks no list of revoked certificates"),
    (
        "networkConnector networkConnectorURIs multicastNetworkConnector ldapNetworkConnector proxyConnector
         jmsQueueConnector jmsTopicConnector masterConnector masterConnectorURI",
        "wireloop forms no network of brokers, so messages would no longer reach the others",
    ),
    (
        "jdbcPersistenceAdapter journalPersistenceAdapterFactory journaledJDBC
         lease-database-locker database-locker",
        "wireloop has no JDBC store or lock, and keeps its messages in a directory",
    ),
    ("replicatedLevelDB", "wireloop does not replicate its store"),
    (
        "virtualSelectorCacheBrokerPlugin",
        "selector-aware queues would miss what is sent while their consumers are away",
    ),
];

/// Names that refer to parts of the broker that are defined elsewhere, and so cannot be judged.
const REFERENCES: &str = "include persistenceAdapter persistenceFactory plugins destinationInterceptors";

/// Plugins that affect neither security nor durability, by their elements and classes.
const HARMLESS_PLUGINS: &str =
    "loggingBrokerPlugin timeStampingBrokerPlugin traceBrokerPathPlugin udpTraceBrokerPlugin
    multicastTraceBrokerPlugin connectionDotFilePlugin destinationDotFilePlugin destinationsPlugin
    runtimeConfigurationPlugin discardingDLQBrokerPlugin";

/// The remarks that are added to "no equivalent", by the names of elements and attributes.
const REMARKS: [(&str, &str); 12] = [
    (
        "memoryLimit",
        "it is no cap on the backlog, which lives on disk; max_messages and max_bytes are such caps",
    ),
    ("percentOfJvmHeap", "there is no JVM; `memory` under [limits] is 64 MiB unless you set it"),
    ("percentLimit", "set `disk` under [limits]"),
    ("tempUsage jobSchedulerUsage", "`disk` under [limits] bounds all that is on disk"),
    ("managementContext useJmx", "there is no JMX; the admin port has metrics and read-only Jolokia"),
    ("schedulerSupport advisorySupport enableStatistics", "this is always on"),
    ("deleteAllMessagesOnStartup", "messages outlive a restart"),
    (
        "discardingDLQBrokerPlugin",
        "dead letters are kept, unless a policy has dead_letter.strategy = \"discard\"",
    ),
    ("runtimeConfigurationPlugin", "SIGHUP reloads users, permissions and certificates"),
    ("camelContext", "run the routes in an application of their own"),
    ("broker", "only the first broker of a file is imported"),
    ("import", "the file that it names is not read"),
];

/// Reports the unread attributes and children of an element that has been read.
pub fn report(element: Element) {
    let is_guarded = [element].into_iter().chain(element.ancestors()).any(|element| element.is(GUARDED));
    for name in element.unread_attributes() {
        judge(element, element.line_of(name), name, &format!("{name} of <{}>", element.name()), is_guarded);
    }
    for child in element.elements() {
        if child.is_read() || child.is(CONTAINERS) {
            report(child);
        } else {
            report_unread(child, element.is(CONTAINERS) || is_guarded);
        }
    }
}

fn report_unread(element: Element, may_guard: bool) {
    let class = element.peek("class").and_then(|class| class.rsplit('.').next());
    let name = class.unwrap_or(element.name());
    // Only these attributes' values are shown, since any other may hold a password.
    let label = ["class", "resource", "name"]
        .into_iter()
        .find_map(|key| Some(format!(" {key}=\"{}\"", element.peek(key)?)));
    let mut what = format!("<{}{}>", element.name(), label.unwrap_or_default());
    // In `<dispatchPolicy><roundRobinDispatchPolicy/></dispatchPolicy>`, the inner name says more.
    if let [inner] = element.elements().collect::<Vec<_>>()[..]
        && element.unread_attributes().is_empty()
        && !inner.is(element.name())
    {
        what += &format!(" with <{}>", inner.name());
    }
    let forces_persistence = || element.switch("persistenceFlag") == Some(true);
    if is_among(name, "statisticsBrokerPlugin") {
        // The statistics plugin is built in, so there is nothing to report.
    } else if is_among(name, "forcePersistencyModeBrokerPlugin") && forces_persistence() {
        element.block(format_args!("{what}: wireloop does not make non-persistent messages persistent"));
    } else {
        let is_harmless =
            is_among(name, HARMLESS_PLUGINS) || is_among(name, "forcePersistencyModeBrokerPlugin");
        judge(element, element.line(), name, &what, may_guard && !is_harmless);
    }
    // Look for blockers further down, such as a database lock inside a store that is left out.
    for inner in element.descendants().skip(1) {
        if let Some(reason) = look_up(&BLOCKERS, inner.name()) {
            inner.block(format_args!("<{}>: {reason}", inner.name()));
        }
    }
}

fn judge(element: Element, line: usize, name: &str, what: &str, may_guard: bool) {
    let is_in_broker = [element].into_iter().chain(element.ancestors()).any(|element| element.is("broker"));
    let source = element.source;
    match (look_up(&BLOCKERS, name).filter(|_| is_in_broker), look_up(&REMARKS, name)) {
        (Some(reason), _) => source.block(line, format_args!("{what}: {reason}")),
        _ if is_in_broker && is_among(name, REFERENCES) => {
            source
                .block(line, format_args!("{what}: what this refers to is not read; write it out in place"));
        }
        _ if may_guard => {
            source.block(line, format_args!("{what} has no equivalent, and may guard or carry messages"))
        }
        (None, Some(remark)) => source.note(line, format_args!("{what} has no equivalent: {remark}")),
        (None, None) => source.note(line, format_args!("{what} has no equivalent")),
    }
}

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(names, _)| is_among(name, names)).map(|(_, text)| *text)
}

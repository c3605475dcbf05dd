//! Reports the parts of the file that the translation has not read, and decides whether they can be left out.

use super::jaas;
use super::notes::Consequence;
use super::xml::Element;
use crate::config::is_among;

/// Elements that only hold others. An unknown element inside one is not safe to leave out.
const CONTAINERS: &str =
    "plugins networkConnectors proxyConnectors jmsBridgeConnectors destinationInterceptors";

/// Anything inside these elements that is not understood may be what keeps the broker secure.
const GUARDED: &str = "simpleAuthenticationPlugin authorizationPlugin";

/// The names of elements and attributes that stop the import, with the reason.
const BLOCKERS: [(&str, &str); 7] = [
    (
        "lDAPAuthorizationMap cachedLDAPAuthorizationMap",
        "wireloop has no LDAP; list the rights in an <authorizationMap> instead",
    ),
    ("messageAuthorizationPolicy", "wireloop has no rights for single messages"),
    ("crlPath", "wireloop checks no list of revoked certificates"),
    (
        "multicastNetworkConnector ldapNetworkConnector proxyConnector jmsQueueConnector jmsTopicConnector
         masterConnector masterConnectorURI",
        "wireloop joins a network only by a <networkConnector>, so messages would no longer reach the other brokers",
    ),
    (
        "jdbcPersistenceAdapter journalPersistenceAdapterFactory journaledJDBC
         lease-database-locker database-locker",
        "wireloop takes a JDBC store or lock only as a <jdbcPersistenceAdapter> on PostgreSQL",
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
const HARMLESS_PLUGINS: &str = "loggingBrokerPlugin traceBrokerPathPlugin udpTraceBrokerPlugin
    multicastTraceBrokerPlugin connectionDotFilePlugin destinationDotFilePlugin destinationsPlugin
    runtimeConfigurationPlugin discardingDLQBrokerPlugin";

/// What clients notice if an element or attribute is left out, by its name.
const EFFECTS: &[(&str, &str)] = &[
    (
        "memoryLimit",
        "there is no cap on the backlog, which lives on disk; max_messages and max_bytes are such caps",
    ),
    ("percentLimit", "the store may grow to `disk` under [limits], which is 100 GiB unless you set it"),
    ("advisorySupport", "advisories are published to those who subscribe to them"),
    ("deleteAllMessagesOnStartup", "messages outlive a restart"),
    (
        "discardingDLQBrokerPlugin",
        "dead letters are kept, unless a policy has dead_letter.strategy = \"discard\"",
    ),
    ("camelContext", "its routes do not run; move them to an application of their own"),
    ("broker", "only the first broker of a file is imported"),
    ("import", "the file that it names is not read, so nothing in it runs"),
    ("rateLimit rateDuration", "a bridge forwards as fast as its peer takes messages"),
    (
        "prefetchRatePendingMessageLimitStrategy",
        "slow subscribers keep their messages up to pending_bytes_limit",
    ),
    ("messageEvictionStrategy", "a slow subscriber always loses its oldest message"),
    ("dispatchPolicy", "a queue's consumers take turns, and a topic's all get one order"),
    ("useQueueForQueueMessages useQueueForTopicMessages", "dead letters go to a queue instead of a topic"),
    ("useCollisionAvoidance collisionAvoidancePercent", "the delays of redelivery have no random part"),
    ("allowLinkStealing", "a second connection with the same client id is refused"),
    ("useTempMirroredQueues", "temporary queues have no mirror"),
    ("maxBrowsePageSize", "a browser sees the whole queue"),
];

/// The same for what clients do not notice.
const MINOR_EFFECTS: &[(&str, &str)] = &[
    ("percentOfJvmHeap", "`memory` under [limits] is 64 MiB unless you set it, and backlogs live on disk"),
    ("tempUsage jobSchedulerUsage", "`disk` under [limits] bounds all that is on disk"),
    ("managementContext useJmx", "JMX tools cannot connect; the admin port has metrics and read-only Jolokia"),
    (
        "useVirtualDestSubs",
        "a bridge with use_virtual_dest_subs is told of virtual destinations' consumers in any case",
    ),
    ("enableStatistics", "statistics are always kept"),
    ("runtimeConfigurationPlugin", "SIGHUP or `wireloop reload` reloads the settings"),
    ("SpringContextHook useShutdownHook systemExitOnShutdown start", "wireloop stops by itself on SIGTERM"),
    ("Log4JLogQuery", "the log goes to standard error, and cannot be queried"),
    (
        "loggingBrokerPlugin udpTraceBrokerPlugin multicastTraceBrokerPlugin",
        "commands are logged only on a listener with trace=true",
    ),
    ("connectionDotFilePlugin destinationDotFilePlugin", "no diagram is written"),
    ("offlineDurableSubscriberTaskSchedule", "a subscription is removed when its time is up"),
    (
        "concurrentStoreAndDispatchQueues concurrentStoreAndDispatchTopics journalMaxFileLength indexCacheSize
         indexWriteBatchSize enableIndexWriteAsync checkpointInterval cleanupInterval preallocationStrategy
         preallocationScope checksumJournalFiles checkForCorruptJournalFiles",
        "it tunes KahaDB, and wireloop has a store of its own",
    ),
    (
        "optimizedDispatch useCache cursorMemoryHighWaterMark reduceMemoryFootprint pendingQueuePolicy
         pendingSubscriberPolicy pendingDurableSubscriberPolicy maxExpirePageSize dedicatedTaskRunner
         concurrentSend copyMessage",
        "it tunes ActiveMQ's threads and caches, which wireloop does not have",
    ),
];

/// Reports the unread attributes and children of an element that has been read.
pub fn report(element: Element) {
    let guards = |element: Element| element.is(GUARDED) || element.is(jaas::PLUGINS);
    let is_guarded = [element].into_iter().chain(element.ancestors()).any(guards);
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
    let mut name = class.unwrap_or(element.name());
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
        let inner_name =
            inner.peek("class").and_then(|class| class.rsplit('.').next()).unwrap_or(inner.name());
        if look_up(&BLOCKERS, name).is_none() && !is_among(name, REFERENCES) && effect(inner_name).is_some() {
            name = inner_name;
        }
    }
    // The statistics plugin is built in, so there is nothing to report.
    if !is_among(name, "statisticsBrokerPlugin") {
        judge(element, element.line(), name, &what, may_guard && !is_among(name, HARMLESS_PLUGINS));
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
    match (look_up(&BLOCKERS, name).filter(|_| is_in_broker), effect(name)) {
        (Some(reason), _) => source.block(line, format_args!("{what}: {reason}")),
        _ if is_in_broker && is_among(name, REFERENCES) => {
            source
                .block(line, format_args!("{what}: what this refers to is not read; write it out in place"));
        }
        _ if may_guard => {
            source.block(line, format_args!("{what} has no equivalent, and may guard or carry messages"))
        }
        (None, Some((consequence, effect))) => {
            source.tell(consequence, line, format_args!("{what} is left out: {effect}"))
        }
        (None, None) => source.note(
            line,
            format_args!(
                "{what} is left out, and the import cannot tell the effect: check what relies on it"
            ),
        ),
    }
}

fn effect(name: &str) -> Option<(Consequence, &'static str)> {
    let major = look_up(EFFECTS, name).map(|effect| (Consequence::Behaviour, effect));
    major.or_else(|| Some((Consequence::Minor, look_up(MINOR_EFFECTS, name)?)))
}

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(names, _)| is_among(name, names)).map(|(_, text)| *text)
}

mod jaas;
mod network;
mod notes;
mod options;
mod precedence;

use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::command::Destination;
use crate::config::{ClientAuth, DeadLetterTarget, Policy, Right, Storage};

/// An installation of ActiveMQ, with a `conf` directory.
struct Installation(TempDir);

impl Installation {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("conf")).unwrap();
        Self(directory)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join("conf").join(name), content).unwrap();
        self
    }

    fn import(&self, assignments: &[&str]) -> anyhow::Result<(Settings, String)> {
        let environment = |name: &str| matches!(name, "SECRET" | "PORT").then(|| "7777".into());
        let assignments: Vec<_> = assignments.iter().map(ToString::to_string).collect();
        let import = import(&self.0.path().join("conf/activemq.xml"), &assignments, &environment)?;
        Ok((Settings::from_text(&import.settings, Path::new("result"), &environment)?, import.settings))
    }
}

/// The broker's own tag is in line 1, with its content from line 2 on.
fn broker(attributes: &str, content: &str) -> Installation {
    let xml = format!(
        "<beans><broker xmlns='http://activemq.apache.org/schema/core' {attributes}>\n{content}</broker></beans>"
    );
    Installation::new().with("activemq.xml", xml)
}

fn imported(attributes: &str, content: &str) -> (Settings, String) {
    broker(attributes, content).import(&[]).unwrap()
}

fn refusal(content: &str) -> String {
    format!("{:#}", broker("", content).import(&[]).unwrap_err())
}

fn policy_map(entries: &str) -> String {
    format!(
        "<destinationPolicy><policyMap><policyEntries>{entries}</policyEntries></policyMap></destinationPolicy>"
    )
}

fn queue_policy(settings: &Settings, name: &str) -> Policy {
    Policy::clone(&settings.policies.resolve(&Destination::queue(name)))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[test]
fn connectors_keep_their_options_and_the_rest_is_listed_by_line() {
    let (settings, text) = imported(
        "brokerName='east'",
        "<transportConnectors>
           <transportConnector uri='nio://0.0.0.0:${PORT}?maximumConnections=9&amp;daemon=true&amp;odd=1'
               discoveryUri='multicast://default?group=g&amp;timeToLive=3' rebalanceClusterClients='true'/>
           <transportConnector name='udp' uri='udp://0.0.0.0:5672'/>
           <transportConnector uri='auto+nio+ssl://0.0.0.0:2?needClientAuth=true&amp;transport.enabledProtocols=TLSv1,TLSv1.3'/>
         </transportConnectors>
         <sslContext><sslContext keyStore='file:/keys/broker.jks' keyStorePassword='hunter2'/></sslContext>
         <somethingNew/>",
    );
    let [plain, secure] = &settings.listen[..] else { panic!("{text}") };
    assert_eq!(
        (&*settings.broker_name, plain.address.port, plain.maximum_connections),
        ("east", 7777, Some(9))
    );
    assert_eq!(plain.discovery.as_ref().map(|discovery| discovery.time_to_live), Some(3));
    assert_eq!(
        (secure.scheme, secure.client_auth, secure.tls12),
        ("auto+nio+ssl", ClientAuth::Needed, false)
    );
    assert_eq!(settings.tls.unwrap().client_ca, Some("/keys/wireloop-clients.pem".into()));
    assert_has(
        &text,
        &[
            "line 3: nio://[::]:7777: the option daemon",
            "unknown option `odd`",
            "&rebalanceClusterClients=true",
        ],
    );
    assert_has(
        &text,
        &["line 5: the udp connector", "line 9: <somethingNew>", "keytool", "not carried over"],
    );
    assert!(!text.contains("hunter2"));
}

#[test]
fn the_data_directory_goes_beside_the_store() {
    let data = |attributes, content| {
        let installation = broker(attributes, content);
        let Storage::Directory(path) = installation.import(&[]).unwrap().0.storage else { return None };
        Some(path.strip_prefix(installation.0.path()).unwrap_or(&path).display().to_string())
    };
    let kaha =
        |directory| format!("<persistenceAdapter><kahaDB directory='{directory}'/></persistenceAdapter>");
    let [shared, usual] = ["/mnt/shared/a/../kahadb/.", "${activemq.data}/kahadb/"].map(kaha);
    assert_eq!(data("dataDirectory='/local'", &shared).unwrap(), "/mnt/shared/kahadb-wireloop");
    assert_eq!(data("", &usual).unwrap(), "data/kahadb-wireloop");
    assert_eq!(data("dataDirectory='/local' brokerName='b'", "").unwrap(), "/local/b/KahaDB-wireloop");
    assert_eq!(
        data("persistent='false'", "<persistenceAdapter><jdbcPersistenceAdapter/></persistenceAdapter>"),
        None
    );
}

#[test]
fn limits_are_binary_and_a_memory_limit_caps_no_backlog() {
    let usage = "<systemUsage><systemUsage sendFailIfNoSpaceAfterTimeout='3000'>
        <memoryUsage><memoryUsage limit='512 mb'/></memoryUsage><storeUsage><storeUsage limit='2g'/></storeUsage>
        </systemUsage></systemUsage>\n";
    let (settings, text) =
        imported("", &(usage.to_owned() + &policy_map("<policyEntry queue='>' memoryLimit='1mb'/>")));
    assert_eq!((settings.limits.memory, settings.limits.disk), (512 << 20, 2 << 30));
    let expected =
        Policy { send_fail_if_no_space_after_timeout: Some(Duration::from_secs(3)), ..Policy::default() };
    assert_eq!(queue_policy(&settings, "any"), expected);
    assert_has(&text, &["line 5: memoryLimit", "no cap on the backlog"]);
}

#[test]
fn an_entry_inherits_nothing_as_in_activemq() {
    let entries = policy_map(
        "<policyEntry queue='plain.>'/>
         <policyEntry queue='>' prioritizedMessages='true' maxPageSize='9'>
           <deadLetterStrategy><individualDeadLetterStrategy queuePrefix='DLQ.' processExpired='false'/></deadLetterStrategy>
         </policyEntry>
         <policyEntry queue='*.shared'><deadLetterStrategy><sharedDeadLetterStrategy expiration='5'>
           <deadLetterQueue><queue physicalName='DEAD'/></deadLetterQueue>
         </sharedDeadLetterStrategy></deadLetterStrategy></policyEntry>
         <policyEntry topic='>'><subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy></policyEntry>
         <policyEntry topic='plain.>'/>",
    );
    let (settings, _) = imported("", &entries);
    let general = queue_policy(&settings, "other");
    assert!(
        general.prioritized_messages && general.max_page_size == 9 && !general.dead_letter.process_expired
    );
    assert!(
        matches!(general.dead_letter.target, DeadLetterTarget::Individual { queue_prefix, .. } if queue_prefix == "DLQ.")
    );
    assert_eq!(
        queue_policy(&settings, "x.shared").dead_letter.target,
        DeadLetterTarget::Shared(Destination::queue("DEAD"))
    );
    assert_eq!(queue_policy(&settings, "plain.shared"), queue_policy(&settings, "x.shared"));
    assert_eq!(settings.policies.resolve(&Destination::topic("other")).retention.unwrap().messages, Some(1));
    for plain in [Destination::queue("plain.a"), Destination::topic("plain.a")] {
        assert_eq!(*settings.policies.resolve(&plain), Policy::default(), "{plain}");
    }
}

#[test]
fn the_defaults_that_undo_a_key_are_wireloops() {
    let keys = policies::PLAIN_KEYS.into_iter().chain(policies::NESTED_KEYS);
    let settings =
        keys.fold(Settings::default(), |settings, (key, value)| settings.policy(">", key, value).unwrap());
    let individual = Settings::default().policy(">", "dead_letter", "individual").unwrap();
    assert_eq!(queue_policy(&settings, "a"), queue_policy(&individual, "a"));
}

#[test]
fn the_redelivery_plugin_becomes_policies_beside_the_others() {
    let plugin = "<plugins><statisticsBrokerPlugin/><redeliveryPlugin sendToDlqIfMaxRetriesExceeded='false'>
        <redeliveryPolicyMap><redeliveryPolicyMap>
          <redeliveryPolicyEntries><redeliveryPolicy queue='special' maximumRedeliveries='-1' backOffMultiplier='3'/></redeliveryPolicyEntries>
          <defaultEntry><redeliveryPolicy useExponentialBackOff='true' initialRedeliveryDelay='50'/></defaultEntry>
        </redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin></plugins>";
    let (settings, _) = imported("", &(policy_map("<policyEntry queue='a' lazyDispatch='true'/>") + plugin));
    let summary = |name| {
        let policy = queue_policy(&settings, name).redelivery.unwrap();
        assert!(!policy.send_to_dlq_if_max_retries_exceeded);
        (policy.maximum_redeliveries, policy.initial_redelivery_delay.as_millis(), policy.back_off_multiplier)
    };
    assert_eq!((summary("a"), summary("special")), ((Some(6), 50, 5.0), (None, 1000, 1.0)));
    assert!(queue_policy(&settings, "a").lazy_dispatch);
}

#[test]
fn declared_virtual_and_composite_destinations_are_kept() {
    let virtual_ones = |list| {
        format!(
            "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>{list}\
             </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"
        )
    };
    let composite = "<compositeQueue name='in' forwardOnly='false'><forwardTo><topic physicalName='all'/>
        <filteredDestination selector=\"kind = 'a' AND n &gt; 1\" queue='some'/></forwardTo></compositeQueue>";
    let declared = "<destinations><queue physicalName='a,b'/><topic physicalName='c\"'/></destinations>";
    let (settings, _) = imported("", &(virtual_ones(composite) + declared));
    assert_eq!(
        settings.destinations,
        [Destination::queue("a"), Destination::queue("b"), Destination::topic("c\"")]
    );
    let targets = settings.composites[0]
        .forward_to
        .iter()
        .map(|forward| (forward.to.clone(), forward.selector.is_some()));
    assert_eq!(
        targets.collect::<Vec<_>>(),
        [(Destination::topic("all"), false), (Destination::queue("some"), true)]
    );
    assert!(!settings.composites[0].forward_only && settings.virtual_topics.is_empty());

    let (settings, _) = imported("", &virtual_ones("<virtualTopic prefix='VT.*.' selectorAware='true'/>"));
    let topic = &settings.virtual_topics[0];
    assert_eq!(
        (&topic.name, &*topic.prefix, topic.selector_aware),
        (&Destination::topic(">"), "VT.*.", true)
    );
    assert_eq!(imported("", "").0.virtual_topics.len(), 1);
}

#[test]
fn users_and_rights_are_kept() {
    let (settings, text) = imported(
        "",
        "<plugins><simpleAuthenticationPlugin anonymousAccessAllowed='true' anonymousGroup='guests'><users>
           <authenticationUser username='shop' password=' p\"\\ ' groups='sellers, users'/>
           <authenticationUser username='job' password='${SECRET}'/>
         </users></simpleAuthenticationPlugin>
         <authorizationPlugin><map><authorizationMap><authorizationEntries>
           <authorizationEntry queue='orders.>' read='users,guests' write='sellers'/>
         </authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>",
    );
    let access = settings.access;
    let (shop, anonymous) = (access.user("shop").unwrap(), access.anonymous().unwrap());
    assert!(shop.password.verify(b" p\"\\ ") && access.user("job").unwrap().password.verify(b"7777"));
    assert!(!text.contains("7777"), "a password from the environment stays there");
    let rights = |user| {
        [Right::Read, Right::Write, Right::Admin]
            .map(|right| access.allows(user, right, &Destination::queue("orders.a")))
    };
    assert_eq!((rights(shop), rights(anonymous)), ([true, true, false], [true, false, false]));
}

#[test]
fn an_empty_authorization_map_still_denies() {
    let (settings, _) = imported(
        "",
        "<plugins><authorizationPlugin><map><authorizationMap/></map></authorizationPlugin></plugins>",
    );
    assert!(!settings.access.allows(
        settings.access.anonymous().unwrap(),
        Right::Read,
        &Destination::topic("a")
    ));
}

#[test]
fn all_that_would_weaken_security_or_durability_is_named_at_once() {
    let error = refusal(
        "<plugins><jaasAuthenticationPlugin configuration='x'/>
           <authorizationPlugin><map><cachedLDAPAuthorizationMap connectionPassword='hunter2'/></map></authorizationPlugin>
           <simpleAuthenticationPlugin><users><authenticationUser username='a' password='ENC(hunter2)'/></users></simpleAuthenticationPlugin>
           <bean class='com.example.Guard'/></plugins>
         <persistenceAdapter><jdbcPersistenceAdapter dataSource='#db'/></persistenceAdapter>
         <networkConnectors><networkConnector uri='multicast://default' password='hunter2'/></networkConnectors>
         <transportConnectors><transportConnector uri='ssl://a:1?needClientAuth=${unset}'/>
           <transportConnector uri='ssl://a:2?transport.enabledProtocols=TLSv1'/></transportConnectors>",
    );
    let expected =
        ["JAAS", "LDAP", "ENC(", "com.example.Guard", "JDBC", "network", "--set unset=", "TLSv1.2"];
    assert_eq!(error.lines().count(), 1 + expected.len(), "{error}");
    for ((text, line), cause) in error.lines().skip(1).zip(2..).zip(expected) {
        assert_has(text, &[&format!("activemq.xml:{line}: "), cause]);
    }
    assert!(!error.contains("hunter2"));
}

#[test]
fn what_is_hidden_behind_references_or_in_other_elements_stops_the_import_too() {
    for content in [
        "<plugins><simpleAuthenticationPlugin/></plugins>",
        "<plugins><authorizationPlugin map='#map'/></plugins>",
        "<destinationInterceptors><bean class='com.example.Router'/></destinationInterceptors>",
        "<networkConnectors><bean class='com.example.Bridge'/></networkConnectors>",
        "<persistenceAdapter><ref bean='store'/></persistenceAdapter>",
        "<persistenceAdapter><kahaDB><locker><lease-database-locker/></locker></kahaDB></persistenceAdapter>",
        "<messageAuthorizationPolicy><bean class='com.example.Policy'/></messageAuthorizationPolicy>",
        "<include href='plugins.xml'/>",
    ] {
        assert_has(&refusal(content), &["activemq.xml:2: "]);
    }
    assert!(broker("persistenceAdapter='#jdbc'", "").import(&[]).is_err());
    assert_has(
        &imported("", "<networkConnectors/><plugins><loggingBrokerPlugin/></plugins>").1,
        &["<loggingBrokerPlugin>"],
    );
}

#[test]
fn placeholders_come_from_set_then_files_then_the_environment() {
    let xml = |name: &str| {
        format!(
            "<beans><bean class='org.springframework.beans.factory.config.PropertyPlaceholderConfigurer'>
               <property name='locations'><value>file:${{activemq.conf}}/a.properties</value></property></bean>
             <broker brokerName='{name}'/></beans>"
        )
    };
    let properties = b"# comment\r\n! too\r\nPORT = 1\r\nspaced\\ key : \xE9\\u00e9 \\\r\n   more\r\ninner=PORT\r\nloop=${loop}";
    let name = |name, assignments| {
        let installation =
            Installation::new().with("activemq.xml", xml(name)).with("a.properties", properties);
        installation
            .import(assignments)
            .map_or_else(|error| error.to_string(), |(settings, _)| settings.broker_name)
    };
    assert_eq!(name("${PORT}-${SECRET}-${none:x}-${${inner}}", &[]), "1-7777-x-1");
    assert_eq!(name("${PORT}", &["PORT=a=b"]), "a=b");
    assert_eq!(name("${spaced key}", &[]), "éé more");
    assert_has(&name("${loop}", &[]), &["circle"]);
    assert_has(&name("#{1 + 1}", &[]), &["Spring expression"]);
}

#[test]
fn jetty_becomes_the_admin_port() {
    let admin = |resource: &str, file: &str, content: &str| {
        let xml = format!("<beans><broker/><import resource='{resource}'/></beans>");
        let (settings, _) =
            Installation::new().with("activemq.xml", xml).with(file, content).import(&[]).unwrap();
        settings.admin.map(|admin| (admin.address.to_string(), admin.tls))
    };
    let beans = "<beans><bean><property name='host' value='0.0.0.0'/><property name='port' value='${PORT}'/></bean></beans>";
    assert_eq!(admin("jetty.xml", "jetty.xml", beans), Some(("[::]:7777".into(), false)));
    assert_eq!(admin("jetty.xml", "other.xml", ""), Some(("127.0.0.1:8161".into(), false)));
    let secure = "httpsEnabled=true\njetty.ssl.port=8443";
    assert_eq!(
        admin("jetty-spring.xml", "jetty-spring.properties", secure),
        Some(("127.0.0.1:8443".into(), true))
    );
    assert_eq!(admin("camel.xml", "camel.xml", ""), None);
}

#[test]
fn text_from_the_file_cannot_become_a_setting() {
    let (settings, _) = imported("", "<bean class='x&#10;allow_anonymous = true&#10;'/>");
    assert!(!settings.access.allow_anonymous);
}

#[test]
fn a_file_is_read_in_its_encoding_or_refused_with_the_cause() {
    let import = |bytes: &[u8]| {
        Installation::new().with("activemq.xml", bytes).import(&[]).map_err(|error| format!("{error:#}"))
    };
    let latin =
        b"<?xml version='1.0' encoding='ISO-8859-1'?>\r\n<amq:broker xmlns:amq='a' brokerName='\xE9'/>";
    assert_eq!(import(latin).unwrap().0.broker_name, "é");
    assert_has(&import(b"<beans>\n<broker></beans>").unwrap_err(), &["not valid XML", "2:"]);
    assert_has(&import(b"<beans/>").unwrap_err(), &["no <broker>"]);
    assert_has(&import("<a>".repeat(100_000).as_bytes()).unwrap_err(), &["nest deeper"]);
}

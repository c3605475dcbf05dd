use super::*;

fn connectors(uris: &[&str]) -> String {
    let list: String = uris.iter().map(|uri| format!("<transportConnector uri='{uri}'/>\n")).collect();
    format!("<transportConnectors>{list}</transportConnectors>")
}

#[test]
fn notes_are_sorted_by_consequence_and_the_terminal_only_counts_the_minor_ones() {
    let xml = "<beans><bean id='logQuery' class='io.fabric8.insight.log.log4j.Log4jLogQuery'/>
        <broker dataDirectory='/d'><managementContext><managementContext createConnector='false'/></managementContext>
        <shutdownHooks><bean class='org.apache.activemq.hooks.SpringContextHook'/></shutdownHooks>
        <transportConnectors><transportConnector uri='udp://0.0.0.0:5672'/></transportConnectors></broker>
        <import resource='jetty.xml'/></beans>";
    let installation = Installation::new().with("activemq.xml", xml).with("jetty.xml", "<beans/>");
    let import = import(&installation.0.path().join("conf/activemq.xml"), &[], &|_| None).unwrap();
    let (major, minor) = import.settings.split_once("Minor differences").unwrap();
    assert!(major.find("Jetty").unwrap() < major.find("udp").unwrap());
    let terminal = import.notes.join("\n");
    assert_has(&terminal, &["activemq.xml:4: the udp connector", "scheduler", "minor differences: 4"]);
    for boilerplate in ["LogQuery", "managementContext", "shutdownHooks"] {
        assert!(minor.contains(boilerplate) && !terminal.contains(boilerplate), "{boilerplate}");
    }
}

#[test]
fn a_default_that_differs_is_told_unless_the_file_sets_it() {
    let limit = "<policyEntry topic='>'><pendingMessageLimitStrategy>
        <constantPendingMessageLimitStrategy limit='9'/></pendingMessageLimitStrategy></policyEntry>";
    let explicit = connectors(&["ws://localhost:1?allowedOrigins=*&amp;wireFormat.maxFrameSize=9999"]);
    let explicit = imported("schedulerSupport='true'", &(explicit + &policy_map(limit))).1;
    let implicit = imported("persistent='false'", &connectors(&["ws://0.0.0.0:1"])).1;
    for topic in ["Origin header", "100 MiB", "AMQ_SCHEDULED_DELAY", "1 GiB", "64 MiB", "--allow-anonymous"] {
        assert!(implicit.contains(topic) && !explicit.contains(topic), "{topic}\n{implicit}\n{explicit}");
    }
}

#[test]
fn any_connector_that_wireloop_lacks_is_a_note() {
    let (settings, text) = imported("", &connectors(&["peer://a/b", "udp://${unset}", "tcp://localhost:1"]));
    assert_eq!(settings.listen.len(), 1);
    assert_has(&text, &["line 2: the peer connector", "line 3: the udp connector"]);
}

#[test]
fn an_mqtt_connector_keeps_its_options() {
    let uri =
        "mqtt+nio://0.0.0.0:1883?transport.defaultKeepAlive=60000&amp;transport.publishDollarTopics=true";
    let listener: crate::config::ListenerUri =
        imported("", &connectors(&[uri])).0.listen[0].to_string().parse().unwrap();
    assert_eq!((listener.protocol, listener.address.port), (crate::config::Protocol::Mqtt, 1883));
    assert!(
        imported("", &connectors(&[uri]))
            .1
            .contains("defaultKeepAlive=60000&transport.publishDollarTopics=true")
    );
}

#[test]
fn a_file_without_an_address_serves_this_machine() {
    let (settings, text) =
        imported("", "<transportConnectors><transportConnector name='openwire'/></transportConnectors>");
    assert!(settings.listen[0].address.is_loopback());
    assert_has(&text, &["line 2: a connector without a `uri`", "no connector is left"]);
}

#[test]
fn an_error_names_the_line_of_the_xml() {
    let circle = "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
        <compositeQueue name='a'><forwardTo><queue physicalName='b'/></forwardTo></compositeQueue>
        <compositeQueue name='b'><forwardTo><queue physicalName='a'/></forwardTo></compositeQueue>
        </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>";
    assert_has(&refusal(circle), &["activemq.xml:4: queue://b would forward to itself"]);
    let plugin = "<plugins>\n<timeStampingBrokerPlugin ttlCeiling='soon'/></plugins>";
    assert_has(&refusal(plugin), &["activemq.xml:3: time_stamping.ttl_ceiling"]);
}

#[test]
fn an_expiration_is_told_if_an_individual_strategy_covers_its_own_queues() {
    let entry = |queue: &str, expiration: u32| {
        format!(
            "<policyEntry queue='{queue}'><deadLetterStrategy><individualDeadLetterStrategy queuePrefix='DLQ.' \
             expiration='{expiration}'/></deadLetterStrategy></policyEntry>"
        )
    };
    let is_told = |entries: &str| imported("", &policy_map(entries)).1.contains("covers its own");
    let excepted = entry(">", 1000) + "<policyEntry queue='DLQ.>'/>";
    assert!(is_told(&entry(">", 1000)));
    assert!(![entry(">", 0), entry("a.>", 1000), excepted].iter().any(|entries| is_told(entries)));
}

#[test]
fn a_note_names_its_entry_and_its_condition_and_a_refusal_the_way_out() {
    let users = "<plugins><simpleAuthenticationPlugin><users>
        <authenticationUser username='a' password='b' groups='admins'/></users></simpleAuthenticationPlugin></plugins>";
    let text = imported("", &(policy_map("<policyEntry topic='>' maxPageSize='5'/>") + users)).1;
    assert_has(&text, &["for topic=\">\" now holds for temporary topics", "`admin` opens one"]);
    let rights = "<plugins><authorizationPlugin><map><authorizationMap><tempDestinationAuthorizationEntry>
        <tempDestinationAuthorizationEntry read='a' write='a' admin='a'/>
        </tempDestinationAuthorizationEntry></authorizationMap></map></authorizationPlugin></plugins>";
    assert_has(&refusal(rights), &["remove it if every user may create temporary destinations"]);
}

#[test]
fn composites_that_overlap_are_told() {
    let is_told = |names: [&str; 2]| {
        let composite = |name| {
            format!(
                "<compositeQueue name='{name}'><forwardTo><queue physicalName='to'/></forwardTo></compositeQueue>"
            )
        };
        let xml = format!(
            "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>{}</virtualDestinations>\
             </virtualDestinationInterceptor></destinationInterceptors>",
            names.map(composite).concat()
        );
        imported("", &xml).1.contains("goes only to the targets of queue://w.>")
    };
    assert!(is_told(["w.>", "w.a"]) && !is_told(["w.>", "x.a"]));
}

#[test]
fn a_name_that_looks_like_a_number_keeps_its_zeros() {
    let entry = "<policyEntry queue='a' maxPageSize='010'><deadLetterStrategy>\
        <individualDeadLetterStrategy queuePrefix='007'/></deadLetterStrategy></policyEntry>";
    assert_has(&imported("", &policy_map(entry)).1, &["queue_prefix = \"007\""]);
}

#[test]
fn no_connector_of_the_stock_configuration_is_left_out() {
    let uris = [
        "tcp://0.0.0.0:61616",
        "amqp://0.0.0.0:5672",
        "stomp://0.0.0.0:61613",
        "mqtt://0.0.0.0:1883",
        "ws://0.0.0.0:61614",
    ]
    .map(|uri| format!("{uri}?maximumConnections=1000&amp;wireFormat.maxFrameSize=104857600"));
    let (settings, text) = imported("", &connectors(&uris.each_ref().map(String::as_str)));
    assert!(settings.listen.len() == uris.len() && !text.contains("left out"), "{text}");
}

use serde_json::json;

use super::*;

const BROKER: &str = "org.apache.activemq:type=Broker,brokerName=localhost";

fn queue_name(name: &str) -> String {
    format!(
        "org.apache.activemq:brokerName=localhost,destinationName={name},destinationType=Queue,type=Broker"
    )
}

#[test]
fn metrics_escape_names_and_keep_each_family_together() {
    let mut rig = Rig::new();
    rig.fill("a\"b\\c\nd", 2);
    (0..600).for_each(|n| rig.send(&format!("q{n}"), crate::Message::text("")));
    let text = rig.ask("GET /metrics", &[], "").body;
    assert!(
        text.contains("\nwireloop_destination_messages{kind=\"queue\",destination=\"a\\\"b\\\\c\\nd\"} 2\n")
    );
    assert!(text.contains("\nwireloop_messages 602\n"));
    let mut family = "";
    for line in text.lines().filter(|line| !line.starts_with("# HELP")) {
        match line.strip_prefix("# TYPE ") {
            Some(declared) => family = declared.split(' ').next().unwrap(),
            None if family == "wireloop_store_sync_seconds" => assert!(line.starts_with(family)),
            None => assert_eq!(line.split(['{', ' ']).next(), Some(family)),
        }
    }
    assert_eq!(
        text.matches("destination=\"q599\"").count(),
        text.matches("# TYPE wireloop_destination_").count()
    );
}

#[test]
fn kedas_request_counts_unacknowledged_messages() {
    let mut rig = Rig::new();
    rig.fill("orders", 5);
    rig.fill("a:b/c", 1);
    rig.consume("orders", prefetch(3));
    let mut read = |name: &str| {
        rig.get(&format!("jolokia/read/{BROKER},destinationType=Queue,destinationName={name}/QueueSize"))
    };
    let answer = read("orders");
    assert_eq!(
        (&answer["value"], &answer["status"], &answer["timestamp"]),
        (&json!(5), &json!(200), &json!(1_700_000_000))
    );
    assert_eq!(read("a_b!/c")["value"], 1);
    let missing = read("absent");
    assert_eq!(
        (&missing["status"], &missing["error_type"]),
        (&json!(404), &json!("javax.management.InstanceNotFoundException"))
    );
}

#[test]
fn metricbeats_request_gets_every_attribute_under_canonical_names() {
    let mut rig = Rig::new();
    rig.fill("orders", 5);
    rig.fill("other", 1);
    rig.fill("topic://prices", 1);
    let of_broker = "BrokerName MemoryPercentUsage StorePercentUsage TempPercentUsage TotalConnectionsCount TotalConsumerCount \
        TotalDequeueCount TotalEnqueueCount TotalMessageCount TotalProducerCount";
    let of_destination = "Name QueueSize AverageEnqueueTime AverageMessageSize ConsumerCount DequeueCount DispatchCount EnqueueCount \
        ExpiredCount InFlightCount MaxEnqueueTime MemoryPercentUsage MinEnqueueTime ProducerCount";
    let read = |keys: &str, attributes: &str| {
        let (name, attributes) = (
            format!("org.apache.activemq:brokerName=*,{keys}type=Broker"),
            Vec::from_iter(attributes.split(' ')),
        );
        json!({ "type": "read", "mbean": name, "attribute": attributes, "config": { "ignoreErrors": true, "canonicalNaming": true } })
    };
    let requests = json!([
        read("", of_broker),
        read("destinationName=*,destinationType=Queue,", of_destination),
        read("destinationName=*,destinationType=Topic,", of_destination),
    ]);
    let answers = rig.post("jolokia/?ignoreErrors=true&canonicalNaming=false", requests.clone());
    for (index, beans) in [1, 2, 1].into_iter().enumerate() {
        let (request, answer) = (&requests[index], &answers[index]);
        assert_eq!(
            (&answer["request"]["mbean"], &answer["request"]["attribute"]),
            (&request["mbean"], &request["attribute"])
        );
        let found = answer["value"].as_object().unwrap();
        assert_eq!(found.len(), beans, "{answer}");
        assert!(found.values().all(|bean| bean.as_object().unwrap().len() == request["attribute"].as_array().unwrap().len()));
    }
    assert_eq!(
        answers[0]["value"]["org.apache.activemq:brokerName=localhost,type=Broker"]["TotalMessageCount"],
        6
    );
    assert_eq!(answers[1]["value"][queue_name("orders")]["EnqueueCount"], 5);
}

#[test]
fn jolokia_lists_and_searches_beans() {
    let mut rig = Rig::new();
    rig.fill("a", 1);
    rig.fill("b", 1);
    let queues = json!([{ "objectName": queue_name("a") }, { "objectName": queue_name("b") }]);
    assert_eq!(rig.get(&format!("jolokia/read/{BROKER}/Queues"))["value"], queues);
    let whole = rig.get(&format!("jolokia/read/{BROKER}"))["value"].take();
    assert_eq!(
        (&whole["Queues"], &whole["TemporaryTopics"], &whole["BrokerName"]),
        (&queues, &json!([]), &json!("localhost"))
    );
    assert_eq!(rig.get("jolokia/read/*:*")["value"].as_object().unwrap().len(), 4);
    assert_eq!(rig.get("jolokia/search/*:destinationName=b,*")["value"], json!([queue_name("b")]));
    assert_eq!(rig.get("jolokia/search/java.lang:*")["value"], json!([]));
    assert_eq!(
        rig.get(&format!("jolokia/read/{BROKER}/Slave,Nothing"))["error_type"],
        "javax.management.AttributeNotFoundException"
    );
}

#[test]
fn jolokia_neither_writes_nor_executes() {
    let mut rig = Rig::new();
    rig.fill("q", 1);
    assert_eq!(rig.get(&format!("jolokia/exec/{}/purge", queue_name("q")))["status"], 403);
    let write = json!({ "type": "WRITE", "mbean": queue_name("q"), "attribute": "Paused", "value": true });
    assert_eq!(rig.post("jolokia", write)["status"], 403);
    assert_eq!(rig.depth("q"), 1);
}

fn sample(rig: &mut Rig, name: &str) -> f64 {
    let text = rig.ask("GET /metrics", &[], "").body;
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("wireloop_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

#[test]
fn the_age_is_that_of_the_oldest_message_that_is_not_acknowledged() {
    const AGE: &str = r#"destination_oldest_message_age_seconds{kind="queue",destination="q"}"#;
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.fill("q", 1);
        rig.now += 1500;
        rig.settle();
    }
    rig.consume("q", prefetch(10));
    for age in [3.0, 1.5] {
        assert_eq!(sample(&mut rig, AGE), age);
        rig.acknowledge(MessageAck::STANDARD);
    }
    assert_eq!(sample(&mut rig, AGE), 0.0);
}

#[test]
fn blocked_producers_and_dropped_messages_are_counted_and_explained() {
    let mut rig = Rig::from_toml("[[policy]]\nqueue = 'q'\nmax_messages = 1");
    rig.fill("topic://nobody", 3);
    assert_eq!(sample(&mut rig, r#"dropped_messages_total{cause="no_subscriber"}"#), 3.0);
    rig.fill("q", 2);
    assert_eq!(sample(&mut rig, "blocked_producers"), 1.0);
    let view = rig.get("destinations/q");
    let reason = view["reason"].as_str().unwrap();
    assert!(
        view["blocked_producers"] == 1 && reason.contains("max_messages or max_bytes: worker at"),
        "{view}"
    );
    rig.post("destinations/q/purge", json!({}));
    assert_eq!(sample(&mut rig, "blocked_producers"), 0.0);
}

fn with_subscriptions() -> Rig {
    let mut rig = Rig::new();
    let [_, offline] = ["on", "o<\"f\x01f"].map(|name| {
        rig.consume("topic://t", ConsumerInfo { subscription_name: Some(name.into()), ..prefetch(1) })
    });
    rig.close(&offline);
    rig.consume("topic://t", prefetch(1));
    rig.fill("topic://t", 3);
    rig
}

#[test]
fn an_offline_subscription_is_no_live_consumer_and_can_be_browsed() {
    let mut rig = with_subscriptions();
    let view = rig.get("destinations/topic://t");
    assert_eq!([&view["consumers"], &view["offline_subscriptions"]], [2, 1]);
    assert_eq!(sample(&mut rig, "consumers"), 2.0);
    let place = "client_id=worker&name=o%3C%22f%01f";
    let found = rig.get(&format!("subscriptions/messages?{place}&selector=n>0"));
    assert_eq!(column(&found, "preview"), json!(["1", "2"]));
    let opened = rig.get(&format!("subscriptions/messages/{}?{place}", found["items"][1]["sequence"]));
    assert_eq!(opened["body"]["text"], "2");
}

#[test]
fn jolokia_has_a_health_bean_and_a_bean_for_each_listed_subscriber() {
    let mut rig = with_subscriptions();
    for request in ["read/{},service=Health/CurrentStatus", "exec/{},service=Health/healthStatus"] {
        assert_eq!(rig.get(&format!("jolokia/{}", request.replace("{}", BROKER)))["value"], "Good");
    }
    let broker = rig.get(&format!("jolokia/read/{BROKER}"))["value"].take();
    let lists = ["TopicSubscribers", "DurableTopicSubscribers", "InactiveDurableTopicSubscribers"];
    let beans = lists.map(|list| {
        let [name] = &broker[list].as_array().unwrap()[..] else { panic!("{list} in {broker}") };
        let bean =
            rig.post("jolokia", json!({ "type": "read", "mbean": name["objectName"] }))["value"].take();
        json!([bean["ClientId"], bean["DestinationName"], bean["Active"], bean["PendingQueueSize"]])
    });
    assert_eq!(
        json!(beans),
        json!([["worker", "t", true, 2], ["worker", "t", true, 2], ["worker", "t", false, 3]])
    );
    let of_topic =
        rig.get(&format!("jolokia/read/{BROKER},destinationType=Topic,destinationName=t/Subscriptions"));
    assert_eq!(of_topic["value"].as_array().unwrap().len(), 3);
}

#[test]
fn the_xml_pages_have_activemqs_names_and_keep_any_name_as_text() {
    let mut rig = with_subscriptions();
    rig.fill("<a&\nb>", 2);
    let mut page = |name: &str| rig.ask(&format!("GET /admin/xml/{name}.jsp"), &[], "").body;
    let stats = r#"<stats size="2" consumerCount="0" enqueueCount="2" dequeueCount="0"/>"#;
    assert_eq!(
        page("queues"),
        format!("<queues>\n<queue name=\"&#60;a&#38;&#10;b&#62;\">{stats}</queue>\n</queues>\n")
    );
    let topics = page("topics");
    assert!(topics.contains(r#"<topic name="t"><stats size="8" consumerCount="3""#), "{topics}");
    let offline = "subscriptionName=\"o&#60;&#34;f\u{FFFD}f\" connectionId=\"NOTSET\" destinationName=\"t\" selector=\"\" \
        active=\"no\"><stats pendingQueueSize=\"3\"";
    assert!(page("subscribers").contains(offline));
}

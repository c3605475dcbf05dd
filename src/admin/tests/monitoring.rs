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
    assert_eq!(rig.get("jolokia/read/*:*")["value"].as_object().unwrap().len(), 3);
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

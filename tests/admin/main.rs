//! The admin port on real sockets, the commands that use it, and the statistics plugin.
#![cfg(feature = "cli")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value as Json;
use wireloop::client::{AckMode, Connection, ConsumerOptions, Options};
use wireloop::{Destination, Message, Right, Settings, TestBroker, Value};

const PATIENCE: Duration = Duration::from_secs(60);

fn start(settings: Settings) -> TestBroker {
    TestBroker::with_settings(settings.listen("tcp://127.0.0.1:0").unwrap().admin("127.0.0.1:0").unwrap())
        .unwrap()
}

fn in_memory() -> Settings {
    Settings::default().in_memory()
}

fn fill(connection: &Connection, destination: &str, count: i32) {
    for n in 0..count {
        connection
            .send_pipelined(&destination.parse().unwrap(), Message::text("x").with_property("n", n))
            .unwrap();
    }
    connection.flush().unwrap();
}

/// The body of the response.
fn ask(broker: &TestBroker, line: &str, body: &str) -> String {
    let mut socket = TcpStream::connect(broker.admin_address().unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn get(broker: &TestBroker, path: &str) -> Json {
    serde_json::from_str(&ask(broker, &format!("GET /api/{path}"), "")).unwrap()
}

fn command(admin: &str, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireloop"));
    command.env_clear().args(args).args(["--admin", admin]);
    command
}

/// Standard output, or else standard error.
fn run(admin: &str, args: &[&str]) -> Result<String, String> {
    let output = command(admin, args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn stat_shows_depths_and_purge_empties_a_queue() {
    let broker = start(in_memory());
    let admin = &broker.admin_address().unwrap().to_string();
    fill(&Connection::open(broker.url()).unwrap(), "my orders/eu", 10);

    let table = run(admin, &["stat"]).unwrap();
    assert!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .eq("queue://my orders/eu 10 0 0 0 0 0 no consumer".split(' ')),
        "{table}"
    );
    assert_eq!(
        run(admin, &["purge", "my orders/eu", "--selector", "n < 3"]).unwrap(),
        "purged 3 messages from queue://my orders/eu\n"
    );
    assert_eq!(
        run(admin, &["purge", "queue://my orders/eu"]).unwrap(),
        "purged 7 messages from queue://my orders/eu\n"
    );
    assert!(run(admin, &["purge", "typo"]).unwrap_err().contains("queue://typo"));
}

#[test]
fn stat_watches_until_its_reader_is_gone() {
    let broker = start(in_memory());
    fill(&Connection::open(broker.url()).unwrap(), "q", 2);
    let admin = broker.admin_address().unwrap().to_string();
    let mut child = command(&admin, &["stat", "--watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().take(2) {
        assert_eq!(serde_json::from_str::<Json>(&line.unwrap()).unwrap()[0]["depth"], 2);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_commands_log_in_over_tls() {
    let directory = tempfile::tempdir().unwrap();
    let (certificate, key) = (directory.path().join("cert.pem"), directory.path().join("key.pem"));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let settings = in_memory().user("ada", "secret", ["admins"]).tls(&certificate, &key);
    let broker = start(settings.admin("https://127.0.0.1:0").unwrap());
    fill(&Connection::open_with(broker.url(), Options::new().credentials("ada", "secret")).unwrap(), "q", 1);

    let admin = &format!("https://{}", broker.admin_address().unwrap());
    let purge = |more: &[&str]| {
        run(admin, &[&["purge", "q", "--ca-file", certificate.to_str().unwrap()], more].concat())
    };
    assert!(run(admin, &["purge", "q"]).unwrap_err().contains("certificate"));
    assert!(purge(&[]).unwrap_err().contains("--user"));
    assert!(
        purge(&["--user", "ada", "--password", "wrong"]).unwrap_err().contains("wrong user name or password")
    );
    assert_eq!(
        purge(&["--user", "ada", "--password", "secret"]).unwrap(),
        "purged 1 message from queue://q\n"
    );
}

#[test]
fn large_requests_and_responses_pass_the_socket_whole() {
    let broker = start(in_memory());
    ask(&broker, "POST /api/destinations/big/messages", &format!(r#"{{"text": "{}"}}"#, "x".repeat(3 << 20)));
    assert_eq!(get(&broker, "destinations/big/messages")["items"][0]["size"], (3 << 20) + 4);

    let connection = Connection::open(broker.url()).unwrap();
    for n in 0..3000 {
        connection.send_pipelined(&Destination::queue(&format!("q{n}")), Message::text("")).unwrap();
    }
    connection.flush().unwrap();
    assert_eq!(
        ask(&broker, "GET /metrics", "").matches("\nwireloop_destination_dequeued_messages_total{").count(),
        3001
    );
}

#[test]
fn queue_size_and_a_pause_are_right_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start(Settings::default().data_directory(directory.path()));
    let size = "jolokia/read/org.apache.activemq:type=Broker,brokerName=localhost,destinationType=Queue,destinationName=q/QueueSize";
    let connection = Connection::open(broker.url()).unwrap();
    fill(&connection, "q", 5);
    let manual = ConsumerOptions::new().ack_mode(AckMode::Manual);
    let mut consumer = connection.consumer_with(&Destination::queue("q"), manual).unwrap();
    let first = consumer.receive(PATIENCE).unwrap().unwrap();
    consumer.acknowledge(&first).unwrap();
    connection.flush().unwrap();
    assert_eq!(get(&broker, size)["value"], 4);
    ask(&broker, "POST /api/destinations/q/pause", "");
    broker.stop().unwrap();

    let broker = start(Settings::default().data_directory(directory.path()));
    assert_eq!(get(&broker, size)["value"], 4);
    assert_eq!(get(&broker, "broker")["depth"], 4);
    assert_eq!(get(&broker, "destinations/q")["state"], "paused");
}

/// The first `count` replies to a request for statistics.
fn statistics(connection: &Connection, subject: &str, count: usize) -> Vec<BTreeMap<String, Value>> {
    let replies = connection.temporary_queue().unwrap();
    let mut consumer = connection.consumer(&replies).unwrap();
    let request = Message::text("").with_reply_to(&replies).with_correlation_id("asked");
    connection.send(&Destination::queue(&format!("ActiveMQ.Statistics.{subject}")), request).unwrap();
    let replies = std::iter::repeat_with(|| consumer.receive(PATIENCE).unwrap().unwrap()).take(count);
    replies
        .inspect(|reply| assert_eq!(reply.correlation_id().as_deref(), Some("asked")))
        .map(|reply| reply.to_map().unwrap())
        .collect()
}

#[test]
fn the_statistics_plugin_answers_for_the_broker_destinations_and_subscriptions() {
    let broker = start(in_memory());
    let connection = Connection::open(broker.url()).unwrap();
    fill(&connection, "shop.a", 3);
    fill(&connection, "shop.b", 4);
    fill(&connection, "other", 1);

    let whole = &statistics(&connection, "Broker", 1)[0];
    assert_eq!((&whole["size"], &whole["brokerName"]), (&Value::Long(8), &"localhost".into()));
    let one = &statistics(&connection, "Destination.shop.a", 1)[0];
    assert_eq!((&one["size"], &one["destinationName"]), (&Value::Long(3), &"queue://shop.a".into()));
    let listed =
        statistics(&connection, "Destination.shop.*ActiveMQ.Statistics.Destination.List.End.With.Null", 3);
    assert_eq!(
        Vec::from_iter(listed.iter().map(|map| map.get("size").and_then(Value::as_i64))),
        [Some(3), Some(4), None]
    );
    let _consumer =
        connection.consumer_with(&Destination::queue("other"), ConsumerOptions::new().prefetch(7)).unwrap();
    assert_eq!(statistics(&connection, "Subscription", 1)[0]["prefetchSize"], Value::Int(7));
    assert_eq!(statistics(&connection, "Destination.>", 3)[2]["destinationName"], "queue://other".into());
    assert_eq!(get(&broker, "destinations?search=Statistics")["total"], 0);
}

#[test]
fn statistics_need_the_right_to_ask() {
    let settings = in_memory().user("bob", "pw", ["sellers"]).permit(
        "queue://orders",
        [Right::Write, Right::Admin],
        "sellers",
    );
    let broker = start(settings.unwrap());
    let connection = Connection::open_with(broker.url(), Options::new().credentials("bob", "pw")).unwrap();
    let request = Message::text("").with_reply_to(&connection.temporary_queue().unwrap());
    let refusal = connection.send(&Destination::queue("ActiveMQ.Statistics.Broker"), request).unwrap_err();
    assert!(refusal.to_string().contains("not authorized"), "{refusal}");
}

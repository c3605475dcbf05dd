//! Logins, TLS, faulty peers and what operators see.

use rustix::process::Signal;

use super::*;
use crate::tls::Identity;

const USERS: &str = "allow_anonymous = true
    [[user]]
    name = 'plain'
    password = 'secret'
    [[user]]
    name = 'peer'
    password = 'secret'
    groups = ['bridges']";

#[test]
fn a_refused_bridge_is_logged_with_its_cause() {
    let b = Node::start("b", USERS);
    for (name, keys, cause) in [
        ("a", "user_name = 'peer'\npassword = 'hunter2'", "password"),
        ("a", "user_name = 'plain'\npassword = 'secret'", "the group bridges"),
        ("a", "", "the group bridges"),
        ("b", "", "both brokers have the name b"),
    ] {
        let a = Node::start(name, &b.entry(keys));
        assert!(a.process.line_with("is down").contains(cause), "{cause}");
        assert!(!a.process.log().contains("hunter2") && a.get("/metrics").contains("wireloop_bridge_up{"));
    }
}

#[test]
fn a_cause_that_repeats_is_logged_once() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!(
        "static:(tcp://{}?connectionTimeout=50ms)?maxReconnectDelay=10ms",
        listener.local_addr().unwrap()
    );
    let a = Node::start("a", &format!("[[network]]\nuri = '{uri}'"));
    let _silent: Vec<_> = listener.incoming().take(4).collect();
    assert_eq!(a.process.log().matches("is down").count(), 1);
}

#[test]
fn a_bridge_over_tls_logs_in_and_checks_the_certificate() {
    let (identity, stranger) = (Identity::new(), Identity::new());
    let (certificate, key) = (identity.path("cert.pem"), identity.path("key.pem"));
    let listen = "listen = ['tcp://127.0.0.1:0', 'ssl://127.0.0.1:0']";
    let b = Node::start(
        "b",
        &format!("{listen}\ntls = {{ certificate = {certificate:?}, key = {key:?} }}\n{USERS}"),
    );
    let dialler = |trusted: &Identity| {
        let url = format!(
            "ssl://localhost:{}?tls.ca={}",
            b.process.address("ssl").port(),
            trusted.path("cert.pem").display()
        );
        Node::start(
            "a",
            &format!("[[network]]\nuri = 'static:({url})'\nuser_name = 'peer'\npassword = 'secret'"),
        )
    };
    assert!(dialler(&stranger).process.line_with("is down").contains("certificate"));
    dialler(&identity).hear_from(&b);
}

#[test]
fn masterslave_goes_on_to_the_broker_that_answers() {
    let (first, second) = (Node::start("first", ""), Node::start("second", ""));
    let a = Node::start("a", &format!("[[network]]\nuri = 'masterslave:({},{})'", first.url(), second.url()));
    a.hear_from(&first);
    assert!(second.rows("bridges").is_empty());
    drop(first);
    a.hear_from(&second);
}

#[test]
fn a_peer_that_stands_still_holds_up_no_other_and_its_backlog_waits() {
    let (stopped, running) = (Node::start("stopped", ""), Node::start("running", ""));
    let a = Node::start("a", &(stopped.entry("") + &running.entry("")));
    let (mut late, mut prompt) = (stopped.durable("t", "d"), running.durable("t", "d"));
    a.hear_from(&stopped);
    a.hear_from(&running);
    stopped.process.signal(Signal::STOP);
    let bodies: Vec<_> = numbers(300).iter().map(|number| number.repeat(20_000)).collect();
    a.send("topic://t", &bodies);
    assert!(texts(&mut prompt, 300) == bodies);
    stopped.process.signal(Signal::CONT);
    assert!(texts(&mut late, 300) == bodies);
}

#[test]
fn a_full_queue_at_the_peer_holds_up_no_other() {
    let b = Node::start("b", "[[policy]]\nqueue = 'small'\nmax_messages = 5\nsend_fail_if_no_space = true");
    let a = Node::start("a", &b.entry("statically_included_destinations = ['queue://small']"));
    a.send("small", numbers(50));
    a.await_row("destinations?search=small", "state", "bridge");
    a.hear_from(&b);
    assert_eq!(texts(&mut b.consumer("small"), 50), numbers(50));
}

#[test]
fn a_consumer_queue_is_demand_for_its_virtual_topic() {
    let (a, b) =
        pair("use_virtual_dest_subs = true\ndynamically_included_destinations = ['topic://VirtualTopic.>']");
    a.await_row("bridges", "state", "up");
    let mut consumer = b.consumer("Consumer.x.VirtualTopic.t");
    a.await_row("bridges", "demand", 1);
    a.send("topic://VirtualTopic.t", numbers(5));
    assert_eq!(texts(&mut consumer, 5), numbers(5));
    drop(consumer);
    a.await_row("bridges", "demand", 0);
}

#[test]
fn a_failover_client_learns_of_the_peer_and_goes_there() {
    let b = Node::start("b", "");
    let a = Node::start(
        "a",
        &format!("listen = ['tcp://127.0.0.1:0?updateClusterClients=true']\n{}", b.entry("")),
    );
    a.await_row("bridges", "state", "up");
    let connection = Connection::open(&format!("failover:({})", a.url())).unwrap();
    connection.send(&Destination::queue("first"), Message::text("")).unwrap();
    drop(a);
    wait_for("a send", || connection.send(&Destination::queue("second"), Message::text("")).ok());
    assert_eq!(b.browse("second").len(), 1);
}

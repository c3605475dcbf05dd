//! One test for each defect of ActiveMQ's bridges that `docs/networks.md` lists. Those that need a peer which wireloop
//! would never be are in `src/broker/tests/bridges.rs`, and the password is in `src/config/network.rs`.

use rustix::process::Signal;
use wireloop::client::AckMode;

use super::*;
use crate::stomp::Stomp;

#[test]
fn messages_come_back_when_their_consumer_leaves() {
    let (a, b) = pair("duplex = true\nreplay_delay = '50ms'");
    let idle =
        b.connect().consumer_with(&Destination::queue("q"), ConsumerOptions::new().ack_mode(AckMode::Manual));
    a.send("q", numbers(50));
    a.await_row("bridges", "forwarded", 50);
    let mut at_home = a.consumer("q");
    drop(idle);
    assert_eq!(texts(&mut at_home, 50), numbers(50));
}

#[test]
fn a_message_that_no_selector_wants_stays() {
    let (a, b) = pair("");
    let queue = Destination::queue("q");
    let mut red =
        b.connect().consumer_with(&queue, ConsumerOptions::new().selector("colour = 'red'")).unwrap();
    for colour in ["green", "red"] {
        a.connect().send(&queue, Message::text(colour).with_property("colour", colour)).unwrap();
    }
    assert_eq!(texts(&mut red, 1), ["red"]);
    assert!(b.browse("q").iter().all(|message| text(message) == "red"));
    assert_eq!(texts(&mut a.consumer("q"), 1), ["green"]);
}

#[test]
fn a_durable_subscriber_outlasts_a_plain_one() {
    let (a, b) = pair("");
    let plain = b.consumer("topic://t");
    drop(b.durable("t", "d"));
    plain.close().unwrap();
    a.hear_from(&b);
    a.send("topic://t", numbers(20));
    assert_eq!(texts(&mut b.durable("t", "d"), 20), numbers(20));
}

#[test]
fn overlapping_subscribers_get_each_message_once_and_it_crosses_once() {
    let (a, b) = pair("");
    let subscribers = ["topic://a.b", "topic://a.>"].map(|topic| b.consumer(topic));
    a.hear_from(&b);
    a.send("topic://a.b", numbers(20));
    for mut subscriber in subscribers {
        assert_eq!(texts(&mut subscriber, 20), numbers(20));
    }
    a.hear_from(&b);
    assert_eq!(b.rows("bridges")[0]["received"], 22);
}

#[test]
fn two_ways_through_a_mesh_double_nothing() {
    let keys = "duplex = true\nnetwork_ttl = 2";
    let c = Node::start("c", "");
    let b = Node::start("b", &c.entry(keys));
    let a = Node::start("a", &(b.entry(keys) + &c.entry(keys)));
    let mut subscriber = c.consumer("topic://t");
    wait_for("both ways", || (a.rows("consumers?destination=topic://t").len() == 2).then_some(()));
    a.send("topic://t", numbers(20));
    wait_for("both copies", || (c.rows("bridges").iter().all(|row| row["received"] == 20)).then_some(()));
    c.send("topic://t", ["end"]);
    assert_eq!(texts(&mut subscriber, 21), [numbers(20), vec!["end".into()]].concat());
}

#[test]
fn resends_are_recognised_after_both_brokers_have_crashed() {
    let keys = "statically_included_destinations = ['queue://q']";
    let (a, b) = pair(keys);
    a.await_row("bridges", "state", "up");
    b.process.signal(Signal::STOP);
    a.send("q", numbers(20));
    a.await_row("bridges", "in_flight", 20);
    a.process.signal(Signal::STOP);
    b.process.signal(Signal::CONT);
    wait_for("the first copies", || (b.browse("q").len() == 20).then_some(()));

    let b = b.crash("");
    let a = a.crash(&b.entry(keys));
    a.await_row("bridges", "forwarded", 20);
    assert_eq!(b.browse("q").iter().map(text).collect::<Vec<_>>(), numbers(20));
}

#[test]
fn a_stomp_unsubscribe_removes_the_durable_demand() {
    let (a, b) = pair("");
    let mut client = Stomp(std::io::BufReader::new(dial(b.process.address("stomp"))));
    client.ask("CONNECT\naccept-version:1.2\nclient-id:c\n\n\0").unwrap();
    let headers = "id:1\ndestination:/topic/t\nactivemq.subscriptionName:d\nreceipt:1\n\n\0";
    client.ask(&format!("SUBSCRIBE\n{headers}")).unwrap();
    a.await_row("subscriptions", "name", "NC-DS_a_t");
    client.ask("UNSUBSCRIBE\nid:1\nreceipt:1\n\n\0").unwrap();
    client.ask(&format!("UNSUBSCRIBE\n{headers}")).unwrap();
    wait_for("the end of the demand", || a.rows("subscriptions").is_empty().then_some(()));
}

#[test]
fn each_member_of_a_composite_consumer_has_its_own_demand() {
    let (a, b) = pair("excluded_destinations = ['queue://private']");
    let mut both = b.consumer("x,y,private");
    a.send("private", ["stays"]);
    for queue in ["x", "y"] {
        a.send(queue, [queue]);
        assert_eq!(texts(&mut both, 1), [queue]);
    }
    assert_eq!(a.browse("private").len(), 1);
    a.await_row("bridges", "demand", 2);
    drop(both);
    a.await_row("bridges", "demand", 0);
}

#[test]
fn a_refusal_holds_back_only_its_destination() {
    let b = Node::start(
        "b",
        "allow_anonymous = true
         [[user]]
         name = 'a'
         password = 'secret'
         groups = ['bridges']
         [[permission]]
         queue = 'open'
         topic = 'ActiveMQ.Advisory.>'
         read = ['*']
         write = ['*']
         admin = ['*']",
    );
    let a = Node::start(
        "a",
        &b.entry("user_name = 'a'\npassword = 'secret'\nstatically_included_destinations = ['queue://>']"),
    );
    a.send("closed", ["stays"]);
    assert!(a.await_row("bridges", "held_back", 1)["error"].as_str().unwrap().contains("not authorized"));
    a.send("open", numbers(20));
    assert_eq!(texts(&mut b.consumer("open"), 20), numbers(20));
    a.await_row("destinations?search=closed", "state", "bridge");
    assert_eq!((a.browse("closed").len(), a.process.log().matches("is up").count()), (1, 1));
}

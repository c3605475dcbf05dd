//! At `limits.destinations`, clients can still connect and drain.

use super::rig::*;

#[test]
fn a_stock_client_can_connect_and_drain_at_the_limit() {
    let mut rig = Rig::new("[limits]\ndestinations = 3");
    let client = rig.client();
    (0..3).for_each(|n| rig.send(client, text(&format!("q.{n}"), n)));
    assert!(rig.try_send(client, text("q.3", 3)).unwrap_err().message.contains("destinations"));
    rig.reader(client, "topic://ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic");
    rig.reader(client, "topic://ActiveMQ.Advisory.Connection");
    assert_eq!(bodies(&rig.empty("q.>")), numbers(0..3));
}

#[test]
fn sends_to_advisory_names_leave_no_destinations() {
    let mut rig = Rig::new("[limits]\ndestinations = 3");
    let client = rig.client();
    let watcher = rig.reader(client, "topic://ActiveMQ.Advisory.Own.>");
    rig.send_all(client, (0..100).map(|n| transient(&format!("topic://ActiveMQ.Advisory.Own.{n}"), n)));
    assert_eq!((rig.texts(&watcher), rig.broker.destinations.len()), (numbers(0..100), 1));
    (0..3).for_each(|n| rig.send(client, text(&format!("q.{n}"), n)));
}

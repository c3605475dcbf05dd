//! Consecutive messages that are delivered and settled as runs, and selectors that are prefiltered.

use super::rig::*;

fn keyed(to: &str, number: usize, key: usize) -> Message {
    with(transient(to, number), &[("k", Primitive::Int(key as i32))])
}

#[test]
fn a_run_of_deliveries_leaves_out_an_expired_message() {
    for make in [text, transient] {
        let mut rig = Rig::new("");
        let (client, deadline) = (rig.client(), rig.now + 10);
        let expiration = |n| if n == 3 { deadline } else { 0 };
        rig.send_all(client, (0..6).map(|n| Message { expiration: expiration(n), ..make("q", n) }));
        // The consumer comes before any timer has had its turn.
        rig.now += 11;
        rig.broker.set_time(rig.now);
        let reader = rig.reader(client, "q");
        assert_eq!(bodies(&rig.drain(&reader)), ["0", "1", "2", "4", "5"]);
    }
}

#[test]
fn a_group_that_begins_within_a_run_gets_its_owner() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let grouped = |n| Message { group_id: Some("g".into()), ..transient("q", n) };
    let owner = rig.reader(client, "q");
    rig.send_all(client, [transient("q", 0), grouped(1), grouped(2), transient("q", 3)]);
    let messages = rig.take(&owner);
    assert_eq!(bodies(&messages), numbers(0..4));
    assert!(messages.iter().map(|it| it.group_first_for_consumer).eq([false, true, false, false]));

    let other = rig.reader(client, "q");
    rig.send_all(client, (4..8).map(grouped));
    assert_eq!((rig.texts(&owner), rig.texts(&other)), (numbers(4..8), vec![]));
}

#[test]
fn a_returned_message_within_a_run_keeps_its_position_and_its_count() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..6).map(|n| keyed("q", n, n)));
    let first = rig.reader_with(client, "q", selecting("k = 2 OR k = 3"));
    assert_eq!(rig.texts(&first), numbers(2..4));
    rig.remove(client, &first.id, RemoveInfo::UNKNOWN_DELIVERED);

    let second = rig.reader(client, "q");
    let messages = rig.drain(&second);
    assert_eq!(bodies(&messages), numbers(0..6));
    assert!(messages.iter().map(|it| it.redelivery_counter).eq([0, 0, 1, 1, 0, 0]));
}

#[test]
fn a_run_ends_with_the_window_and_with_the_room_on_the_peer() {
    for name in ["q", "topic://t"] {
        let mut rig = Rig::new("");
        let client = rig.client();
        let reader = rig.reader_with(client, name, prefetch(4));
        rig.send_all(client, (0..10).map(|n| transient(name, n)));
        let messages = rig.take(&reader);
        assert_eq!(bodies(&messages), numbers(0..4));

        rig.wires.narrow.push(client);
        rig.ack(&reader, MessageAck::STANDARD, &messages);
        assert_eq!(rig.texts(&reader), ["4"]);
        rig.wires.narrow.clear();
        rig.broker.decongest(client);
        assert_eq!(rig.texts(&reader), numbers(5..8));
    }
}

#[test]
fn one_ack_settles_runs_in_several_lanes_whether_stored_or_not() {
    let mut rig = Rig::with_policy("prioritized_messages = true");
    let client = rig.client();
    let message =
        |n: usize| Message { priority: [9, 4, 0][n / 3 % 3], persistent: n % 4 < 2, ..text("q", n) };
    rig.send_all(client, (0..18).map(message));
    let reader = rig.reader(client, "q");
    let messages = rig.take(&reader);
    let order = [0, 1, 2, 9, 10, 11, 3, 4, 5, 12, 13, 14, 6, 7, 8, 15, 16, 17].map(|n| n.to_string());
    assert_eq!(bodies(&messages), order);

    rig.ack(&reader, MessageAck::STANDARD, &messages[2..16]);
    rig.close(&reader);
    assert_eq!(bodies(&rig.empty("q")), ["0", "1", "16", "17"]);
    assert!(
        rig.broker.backlogs.iter().all(|(_, it)| (it.depth(), it.bytes(), it.memory_bytes()) == (0, 0, 0))
    );
    assert_eq!(rig.broker.store.usage().used_bytes, 0);
}

#[test]
fn selectors_on_one_congested_peer_each_get_their_messages_in_order() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = [0, 1, 2].map(|key| rig.reader_with(client, "q", selecting(&format!("k = {key}"))));
    rig.wires.narrow.push(client);
    rig.send_all(client, (0..30).map(|n| keyed("q", n, n % 3)));
    for count in 1..=30 {
        assert_eq!(rig.wires.deliveries.values().map(Vec::len).sum::<usize>(), count);
        rig.broker.decongest(client);
        rig.settle();
    }
    for (key, reader) in readers.iter().enumerate() {
        assert_eq!(rig.texts(reader), Vec::from_iter((key..30).step_by(3).map(|n| n.to_string())));
    }
}

#[test]
fn a_topic_with_many_selectors_gives_each_what_it_would_get_alone() {
    let cases: [(&str, &[&str]); 9] = [
        ("k = 1", &["0", "1", "2"]),
        ("1.0 = k", &["0", "1", "2"]),
        ("k = '1'", &["3"]),
        ("JMSType = 'even'", &["0", "2", "4", "6"]),
        ("k IN ('1', 'x') AND JMSType = 'even'", &["4"]),
        ("k = TRUE", &["5"]),
        ("k = 0", &["6"]),
        ("K = 1", &[]),
        ("convert_string_expressions:k = 1", &["0", "1", "2", "3"]),
    ];
    let values = [
        Primitive::Byte(1),
        Primitive::Long(1),
        Primitive::Float(1.0),
        Primitive::String(b"1"),
        Primitive::String(b"x"),
        Primitive::Bool(true),
        Primitive::Double(-0.0),
        Primitive::Null,
    ];
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = cases.map(|(selector, _)| rig.reader_with(client, "topic://t", selecting(selector)));
    let message = |(n, value): (usize, _)| Message {
        jms_type: Some(["even", "odd"][n % 2].into()),
        ..with(transient("topic://t", n), &[("k", value)])
    };
    rig.send_all(client, values.into_iter().enumerate().map(message));
    for ((selector, expected), reader) in cases.iter().zip(&readers) {
        assert_eq!(rig.texts(reader), *expected, "{selector}");
    }
}

#[test]
fn searches_that_are_far_apart_read_no_more_in_one_dispatch_than_a_single_one() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..60_000).map(|n| with(text("q", n), &[("k", Primitive::Int(-1))])));
    let mut reads = Vec::new();
    // Each consumer comes while the searches of the others are under way.
    for key in 0..16 {
        let mut info = rig.consumer_info(client, "q");
        selecting(&format!("k = {key}"))(&mut info);
        rig.ask(client, info);
        rig.traffic();
        rig.broker.dispatch(&mut rig.wires);
        reads.push(rig.traffic().read);
        rig.broker.work().unwrap();
        rig.broker.dispatch(&mut rig.wires);
    }
    assert!(reads.iter().all(|read| *read <= 3 * reads[0]), "{reads:?}");
}

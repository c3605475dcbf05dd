//! Wildcards, virtual topics, forwarding, and the pull model's positions.

use super::rig::*;
use crate::broker::PeerId;

#[test]
fn a_wildcard_subscription_sees_all_its_topics_in_the_order_of_sending() {
    let mut rig = Rig::new("");
    let client = rig.client_as("me", "", "").unwrap();
    let (live, stored) =
        (rig.reader(client, "topic://t.>"), rig.reader_with(client, "topic://t.>", durable("s")));
    rig.close(&stored);
    rig.send_all(client, (0..30).map(|n| text(&format!("topic://t.{}", n % 3), n)));
    assert_eq!(rig.texts(&live), numbers(0..30));

    let mut rig = rig.restart();
    let client = rig.client_as("me", "", "").unwrap();
    rig.send(client, text("topic://t.1", 30));
    let stored = rig.reader_with(client, "topic://t.>", durable("s"));
    assert_eq!(rig.texts(&stored), numbers(0..31));
}

#[test]
fn a_topic_stores_a_message_once_and_only_while_it_is_needed() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send(client, text("topic://t", "unheard"));
    let readers = [0, 1, 2].map(|n| rig.reader_with(client, "topic://t", durable(&n.to_string())));
    rig.send(client, text("topic://t", "heard"));
    assert_eq!(rig.traffic().appended, 1);
    readers.iter().for_each(|reader| assert_eq!(bodies(&rig.drain(reader)), ["heard"]));
    assert_eq!(rig.broker.store.usage().used_bytes, 0);
}

#[test]
fn a_wildcard_consumer_with_prefetch_one_serves_its_queues_in_turn() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..9).map(|n| text(&format!("q.{}", n % 3), n)));
    let reader = rig.reader_with(client, "q.*", prefetch(1));
    assert_eq!(bodies(&rig.drain(&reader)), numbers(0..9));
}

#[test]
fn virtual_topics_may_have_another_name_and_prefix_and_heed_selectors() {
    let mut rig = Rig::new("[[virtual_topic]]\nname = 'events.>'\nprefix = 'Sub.*.'\nselector_aware = true");
    let client = rig.client();
    let reader = rig.reader_with(client, "Sub.a.events.x", selecting("n = 1"));
    rig.send_all(client, (0..3).map(|n| with(text("topic://events.x", n), &[("n", Primitive::Int(n))])));
    assert_eq!(bodies(&rig.drain(&reader)), ["1"]);
    rig.close(&reader);
    assert_eq!(rig.empty("Sub.>").len(), 0);
}

#[test]
fn a_wildcard_consumer_queue_collects_from_old_and_new_virtual_topics() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send(client, text("topic://VirtualTopic.old", "too early"));
    let reader = rig.reader(client, "Consumer.a.VirtualTopic.>");
    rig.send(client, text("topic://VirtualTopic.old", "old"));
    rig.send(client, text("topic://VirtualTopic.new", "new"));
    assert_eq!(rig.texts(&reader), ["old", "new"]);
}

#[test]
fn a_wildcard_consumer_queue_keeps_one_order_and_collects_while_nobody_reads() {
    let mut rig = Rig::new("");
    assert_eq!(rig.empty("Consumer.a.VirtualTopic.*").len(), 0);
    let mut rig = rig.restart();
    let client = rig.client();
    rig.send_all(client, (0..6).map(|n| text(&format!("topic://VirtualTopic.t{}", n % 2), n)));
    rig.send(client, text("topic://VirtualTopic.too.deep", "no"));
    assert!(rig.try_send(client, text("Consumer.a.VirtualTopic.*", "no")).is_err());
    assert_eq!(bodies(&rig.restart().empty("Consumer.a.VirtualTopic.*")), numbers(0..6));
}

#[test]
fn a_wildcard_consumer_gets_a_message_once_however_many_narrower_queues_there_are() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = ["a", "b"].map(|name| rig.reader(client, &format!("Consumer.{name}.VirtualTopic.>")));
    for narrower in ["Consumer.a.VirtualTopic.x.*", "Consumer.a.VirtualTopic.x.1"] {
        rig.send(client, text("topic://VirtualTopic.x.1", "once"));
        assert_eq!(readers.each_ref().map(|reader| rig.drain(reader).len()), [1, 1]);
        assert_eq!(rig.empty(narrower).len(), 0);
    }
    rig.send(client, text("topic://VirtualTopic.x.1", "once"));
    assert_eq!(readers.each_ref().map(|reader| rig.drain(reader).len()), [1, 1]);
}

#[test]
fn removing_a_wildcard_spares_the_queues_that_it_covers() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send(client, text("x.1", "kept"));
    let (destination, operation_type) = (Some(destination("x.>")), DestinationInfo::REMOVE);
    rig.call(client, DestinationInfo { destination, operation_type, ..Default::default() }).unwrap();
    assert_eq!(bodies(&rig.empty("x.1")), ["kept"]);
}

#[test]
fn dead_letters_are_forwarded_like_any_other_message() {
    let mut rig = Rig::new(
        "[[composite]]\nqueue = 'ActiveMQ.DLQ'\nforward_only = false\nforward_to = ['queue://alerts']",
    );
    let client = rig.client();
    let reader = rig.reader(client, "q");
    rig.send(client, text("q", "bad"));
    let taken = rig.take(&reader);
    rig.ack(&reader, MessageAck::POISON, &taken);
    for queue in ["ActiveMQ.DLQ", "alerts"] {
        let origins: Vec<_> =
            rig.empty(queue).into_iter().map(|letter| letter.original_destination).collect();
        assert_eq!(origins, [Some(destination("q"))]);
    }
}

#[test]
fn a_composite_from_the_settings_forwards_by_selector() {
    let forwards = "forward_to = [{ queue = 'all' }, { queue = 'odd', selector = 'n % 2 = 1' }]";
    for (forward_only, kept) in [(true, 0), (false, 4)] {
        let mut rig =
            Rig::new(&format!("[[composite]]\nqueue = 'in'\nforward_only = {forward_only}\n{forwards}"));
        let client = rig.client();
        rig.send_all(client, (0..4).map(|n| with(text("in", n), &[("n", Primitive::Int(n))])));
        assert_eq!(bodies(&rig.empty("all")), numbers(0..4));
        assert_eq!(bodies(&rig.empty("odd")), ["1", "3"]);
        assert_eq!(rig.empty("in").len(), kept);
    }
}

fn at_position(rig: &mut Rig, client: PeerId, queue: &str) -> Reader {
    rig.reader_with(client, "topic://t", |info| {
        *info = ConsumerInfo::at_position(
            info.consumer_id.take().unwrap(),
            destination("topic://t"),
            queue.into(),
        );
    })
}

fn fetch(rig: &mut Rig, reader: &Reader, count: u32) -> Vec<String> {
    rig.broker.handle(reader.peer, MessagePull::fetch(reader.id.clone(), count).into());
    bodies(&rig.drain(reader))
}

#[test]
fn each_queue_has_its_own_position_from_the_first_message_on() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let retain = DestinationInfo {
        destination: Some(destination("topic://t")),
        operation_type: DestinationInfo::RETAIN,
        ..Default::default()
    };
    rig.call(client, retain).unwrap();
    rig.send_all(client, (0..10).map(|n| text("topic://t", n)));
    let siblings = [(); 2].map(|()| at_position(&mut rig, client, "a"));
    assert_eq!(fetch(&mut rig, &siblings[0], 4), numbers(0..4));
    assert_eq!(fetch(&mut rig, &siblings[1], 2), numbers(4..6));

    let mut rig = rig.restart();
    let client = rig.client();
    for (queue, rest) in [("a", 6..10), ("b", 0..10)] {
        let reader = at_position(&mut rig, client, queue);
        assert_eq!(fetch(&mut rig, &reader, 100), numbers(rest));
    }
}

#[test]
fn a_position_that_retention_overtakes_is_told_of_the_gap_also_after_a_restart() {
    let mut rig = Rig::new("[[policy]]\ntopic = 't'\nretention.messages = 3");
    let client = rig.client();
    at_position(&mut rig, client, "a");
    rig.send_all(client, (0..10).map(|n| text("topic://t", n)));

    let mut rig = rig.restart();
    let client = rig.client();
    let reader = at_position(&mut rig, client, "a");
    assert_eq!(fetch(&mut rig, &reader, 100), numbers(7..10));
    assert!(rig.commands(client).contains(&ControlCommand::gap(&reader.id, 7).into()));
}

#[test]
fn retroactive_subscribers_get_the_last_message_marked_to_be_retained() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let marked = |to, body| with(text(to, body), &[("ActiveMQ.Retain", Primitive::Bool(true))]);
    let (a, b) = ("topic://t.a", "topic://t.b");
    rig.send_all(
        client,
        [marked(a, "old"), marked(a, "new"), text(a, "unmarked"), marked(b, "cleared"), marked(b, "")],
    );
    let (ordinary, retroactive) =
        (rig.reader(client, a), rig.reader_with(client, "topic://t.*", |it| it.retroactive = true));
    let messages = rig.take(&retroactive);
    assert_eq!((bodies(&messages), rig.take(&ordinary)), (vec!["new".into()], vec![]));
    assert_eq!(messages[0].property(b"ActiveMQ.Retained"), Some(Primitive::Bool(true)));
}

#[test]
fn a_send_to_a_wildcard_is_refused_and_creates_nothing() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let _subscriber = rig.reader(client, "topic://a.>");
    for name in ["a.*", "b,a.>", "topic://a.>"] {
        assert_eq!(rig.try_send(client, text(name, "x")).unwrap_err().kind, FailureKind::InvalidDestination);
    }
    assert!(!rig.exists("a.*") && !rig.exists("b"));
}

#[test]
fn broker_sequence_ids_go_on_rising_after_a_restart() {
    let mut rig = Rig::new("");
    for body in 0..3 {
        let client = rig.client();
        rig.send(client, text("q", body));
        rig = rig.restart();
    }
    let messages = rig.empty("q");
    assert_eq!(bodies(&messages), numbers(0..3));
    assert!(messages.is_sorted_by(|a, b| a.broker_sequence() < b.broker_sequence()));
}

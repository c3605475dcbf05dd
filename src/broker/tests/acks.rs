//! Acknowledgements, redelivery and poison.

use super::rig::*;

#[test]
fn a_message_that_nobody_may_have_seen_is_marked_only_once() {
    let mut rig = Rig::new("");
    let producer = rig.client();
    rig.send(producer, text("q", "unseen"));
    for _ in 0..10 {
        let client = rig.client();
        let (_idle, busy) = (rig.reader(client, "q"), rig.reader(client, "other"));
        rig.send(producer, text("other", "seen"));
        let last_seen = rig.drain(&busy)[0].broker_sequence();
        rig.remove(client, &connection(client), last_seen);
    }
    assert_eq!(rig.empty("q")[0].redelivery_counter, 1);
}

#[test]
fn closing_a_connection_marks_what_each_of_its_consumers_saw() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = [rig.reader(client, "a"), rig.reader(client, "b")];
    rig.send_all(client, [text("a", "seen"), text("b", "seen"), text("a", "unseen"), text("b", "unseen")]);
    let last_seen = rig.take(&readers[1])[0].broker_sequence();
    rig.remove(client, &connection(client), last_seen);
    for queue in ["a", "b"] {
        assert_eq!(rig.empty(queue).iter().map(|it| it.redelivery_counter).collect::<Vec<_>>(), [1, 0]);
    }
}

#[test]
fn a_ranged_poison_or_expired_ack_narrows_the_window_by_its_length() {
    for ack_type in [MessageAck::POISON, MessageAck::EXPIRED] {
        let mut rig = Rig::new("");
        let client = rig.client();
        rig.send_all(client, (0..100).map(|n| text("q", n)));
        let reader = rig.reader_with(client, "q", prefetch(10));
        let first = rig.take(&reader);
        rig.ack(&reader, MessageAck::DELIVERED, &first);
        assert_eq!(rig.take(&reader).len(), 10);
        rig.ack(&reader, ack_type, &first);
        assert_eq!(rig.take(&reader).len(), 0);
    }
}

#[test]
fn returned_messages_go_back_in_their_original_order() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = [(); 3].map(|()| rig.reader_with(client, "q", prefetch(2)));
    rig.send_all(client, (0..9).map(|n| text("q", n)));
    readers.iter().rev().for_each(|reader| rig.close(reader));
    assert_eq!(bodies(&rig.empty("q")), numbers(0..9));
}

#[test]
fn older_messages_that_a_consumer_never_saw_are_not_marked() {
    let mut rig = Rig::with_policy("prioritized_messages = true");
    let client = rig.client();
    rig.send_all(client, [text("q", "unseen"), Message { priority: 9, ..text("q", "urgent") }]);
    let reader = rig.reader(client, "q");
    let taken = rig.take(&reader);
    rig.ack(&reader, MessageAck::STANDARD, &taken[..1]);
    rig.remove(client, &reader.id, taken[0].broker_sequence());
    assert_eq!(rig.empty("q")[0].redelivery_counter, 0);
}

#[test]
fn the_dead_letter_queue_takes_every_copy_and_keeps_what_is_poisoned_on_it() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = ["one", "two"].map(|name| rig.reader_with(client, "topic://t", durable(name)));
    rig.send(client, text("topic://t", "poison"));
    for reader in &readers {
        let messages = rig.take(reader);
        rig.ack(reader, MessageAck::POISON, &messages);
    }
    let undertaker = rig.reader(client, "ActiveMQ.DLQ");
    let dead = rig.take(&undertaker);
    assert_eq!(bodies(&dead), ["poison", "poison"]);
    rig.ack(&undertaker, MessageAck::POISON, &dead);
    let again = rig.take(&undertaker);
    assert_eq!(bodies(&again), ["poison", "poison"]);
    assert_eq!(again[0].original_destination, Some(destination("topic://t")));
}

//! What ActiveMQ gets wrong, numbered as in `tests/jms/behaviour.md`. The store tests the one about disk space.

use super::rig::*;

fn numbered(to: &str, n: i32) -> Message {
    with(text(to, n), &[("n", Primitive::Int(n))])
}

fn in_group(group: &str, sequence: i32, body: impl ToString) -> Message {
    Message { group_id: Some(group.into()), group_sequence: sequence, ..text("q", body) }
}

#[test]
fn a_selector_finds_its_message_behind_a_backlog_that_is_read_once_and_not_kept() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..30_000).map(|n| numbered("q", n)));
    let info = ConsumerInfo { selector: Some("n >= 29999".into()), ..rig.consumer_info(client, "q") };
    let reader = Reader { link: client, id: info.consumer_id.clone().unwrap() };
    rig.ask(client, info);
    assert!(rig.settle() > 4, "the search is spread over turns");
    assert_eq!(bodies(&rig.drain(&reader)), ["29999"]);
    assert!(rig.broker.memory.used() < 1 << 20);

    rig.traffic();
    rig.send(client, numbered("q", 30_000));
    assert_eq!(bodies(&rig.drain(&reader)), ["30000"]);
    rig.close(&reader);
    let successor = rig.reader_with(client, "q", selecting("n >= 29999"));
    rig.send(client, numbered("q", 30_001));
    assert_eq!(rig.texts(&successor), ["30001"]);
    assert!(rig.traffic().read <= 2);
}

#[test]
fn returned_messages_are_all_that_a_selector_looks_at_again() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..30_000).map(|n| numbered("q", n)));
    let urgent = rig.reader_with(client, "q", selecting("n < 0 OR (n = 5 AND JMSRedelivered)"));
    rig.traffic();
    let passer_by = rig.reader_with(client, "q", prefetch(10));
    rig.remove(client, &passer_by.id, RemoveInfo::UNKNOWN_DELIVERED);
    rig.send(client, numbered("q", -1));
    assert_eq!(rig.texts(&urgent), ["5", "-1"]);
    let traffic = rig.traffic();
    assert!(traffic.read < 500, "{traffic:?}");
}

#[test]
fn consumers_that_come_and_go_leave_no_message_behind_that_one_of_them_selects() {
    for seed in 0..30 {
        let (mut rig, mut random) =
            (Rig::with_policy("prioritized_messages = true"), fastrand::Rng::with_seed(seed));
        let client = rig.client();
        let selector = |kind: i32| format!("n % 3 = {kind}");
        let (mut readers, mut done) = (Vec::<Reader>::new(), Vec::new());
        for n in 0..300 {
            let group_id = random.bool().then(|| format!("{}-{}", n % 3, random.u8(..3)).into());
            rig.send(client, Message { priority: random.i8(3..5), group_id, ..numbered("q", n) });
            match random.u8(..5) {
                0 if readers.len() < 5 => readers.push(rig.reader_with(client, "q", |info| {
                    (info.selector, info.prefetch_size) =
                        (Some(selector(random.i32(0..3)).into()), random.i32(1..9));
                })),
                1 if !readers.is_empty() => rig.close(&readers.swap_remove(random.usize(..readers.len()))),
                2 if !readers.is_empty() => {
                    let reader = &readers[random.usize(..readers.len())];
                    done.extend(bodies(&rig.drain(reader)));
                }
                _ => {}
            }
        }
        readers.iter().for_each(|reader| rig.close(reader));
        for kind in 0..3 {
            let reader = rig.reader_with(client, "q", selecting(&selector(kind)));
            done.extend(bodies(&rig.drain(&reader)));
        }
        done.sort_by_key(|body| body.parse::<i32>().unwrap());
        assert_eq!(done, numbers(0..300), "seed {seed}");
    }
}

#[test]
fn what_waits_for_a_busy_group_owner_keeps_its_priority_and_its_expiry() {
    let mut rig = Rig::with_policy("prioritized_messages = true");
    let client = rig.client();
    let (owner, _idle) = (rig.reader_with(client, "q", prefetch(1)), rig.reader(client, "q"));
    let expiration = rig.now + 1000;
    for (body, priority, expiration) in
        [("first", 1, 0), ("low", 1, 0), ("brief", 1, expiration), ("high", 9, 0)]
    {
        rig.send(client, Message { priority, expiration, ..in_group("busy", 0, body) });
    }
    rig.advance(60_000);
    assert_eq!(bodies(&rig.empty("ActiveMQ.DLQ")), ["brief"]);
    assert_eq!(bodies(&rig.drain(&owner)), ["first", "high", "low"]);
}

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
fn a_long_search_does_not_hold_up_a_consumer_that_has_caught_up() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let early = rig.reader_with(client, "q", selecting("n < 0"));
    rig.send_all(client, (0..30_000).map(|n| numbered("q", n)));
    let (late, wanted) = (rig.consumer_info(client, "q"), rig.stamped(client, numbered("q", -1)));
    rig.ask(client, ConsumerInfo { selector: Some("n > 99999".into()), ..late });
    rig.ask(client, wanted);
    rig.turn();
    assert_eq!(bodies(&rig.wires.deliveries[&early.id]), ["-1"]);
}

#[test]
fn a_consumer_per_correlation_id_reads_no_stale_replies() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let reply = |id: usize| Message { correlation_id: Some(format!("c{id}").into()), ..text("q", id) };
    rig.send_all(client, (0..20_000).map(reply));
    rig.traffic();
    for id in 20_000..20_050 {
        let reader = rig.reader_with(client, "q", selecting(&format!("JMSCorrelationID = 'c{id}'")));
        rig.send(client, reply(id));
        assert_eq!(bodies(&rig.drain(&reader)), [id.to_string()]);
        rig.close(&reader);
    }
    let traffic = rig.traffic();
    assert!(traffic.read < 2000 && traffic.summarized < 21_000, "{traffic:?}");
    let old = rig.reader_with(client, "q", selecting("JMSCorrelationID = 'c12345'"));
    assert_eq!(rig.texts(&old), ["12345"]);
}

#[test]
fn a_full_group_owner_starves_no_other_group() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let (owner, other) = (rig.reader_with(client, "q", prefetch(1)), rig.reader(client, "q"));
    rig.send_all(client, (0..5000).map(|n| in_group("busy", 0, n)).chain([in_group("quiet", 0, "quiet")]));
    assert_eq!(rig.texts(&other), ["quiet"]);
    assert_eq!(bodies(&rig.drain(&owner)), numbers(0..5000));
}

#[test]
fn a_selective_browser_goes_past_pages_without_a_match_whatever_the_memory() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
    let client = rig.client();
    rig.send_all(client, (0..9000).map(|n| Message { persistent: n % 2 == 0, ..numbered("q", n) }));
    let selective =
        rig.reader_with(client, "q", |info| (info.browser, info.selector) = (true, Some("n = 8999".into())));
    assert_eq!(rig.texts(&selective), ["8999"]);
    let whole = rig.reader_with(client, "q", |info| info.browser = true);
    assert_eq!(bodies(&rig.drain(&whole)), numbers(0..9000));
    let ends =
        rig.commands(client).into_iter().filter(|command| matches!(command, Command::MessageDispatch(_)));
    assert_eq!(ends.count(), 2);
}

#[test]
fn persistent_resident_and_spilled_messages_keep_one_order() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
    let client = rig.client();
    rig.send_all(client, (0..9000).map(|n| Message { persistent: n % 3 == 0, ..text("q", n) }));
    assert!(rig.broker.memory.used() <= 1 << 20);
    assert_eq!(bodies(&rig.empty("q")), numbers(0..9000));
    assert_eq!(rig.broker.memory.used(), 0);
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

#[test]
fn every_kind_of_send_gets_exactly_one_producer_ack() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let producer_id = Some(connection(client).producer(-1, 1));
    rig.call(client, ProducerInfo { producer_id, window_size: 1 << 20, ..Default::default() }).unwrap();
    let _queues =
        ["Consumer.a.VirtualTopic.t", "Consumer.b.VirtualTopic.t"].map(|queue| rig.reader(client, queue));
    let scheduled = with(text("q", "x"), &[("AMQ_SCHEDULED_DELAY", Primitive::Long(5))]);
    let sends =
        [text("a,b,c", "x"), text("topic://VirtualTopic.t", "x"), scheduled, text("temp-queue://gone", "x")];
    let sends = sends.map(|message| rig.stamped(client, message));
    for message in sends.iter().chain(&sends[..1]) {
        rig.broker.handle(client, message.clone().into());
        let acks =
            rig.commands(client).into_iter().filter(|command| matches!(command, Command::ProducerAck(_)));
        assert_eq!(acks.count(), 1, "{:?}", message.destination);
    }
}

#[test]
fn groups_keep_their_owners_at_sequence_one_and_by_the_thousand() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = [(); 3].map(|()| rig.reader_with(client, "q", prefetch(9999)));
    rig.send_all(client, (0..4000).map(|n| in_group(&n.to_string(), 1, n)));
    let firsts = readers.each_ref().map(|reader| rig.texts(reader));
    rig.send_all(client, (0..4000).map(|n| in_group(&n.to_string(), 1, n)));
    assert!(firsts.iter().all(|texts| texts.len() > 1000));
    assert_eq!(readers.each_ref().map(|reader| rig.texts(reader)), firsts);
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
fn a_selector_that_cannot_be_evaluated_fails_no_send() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers =
        ["s - 1 > 0", "a = b", "1 <> missing"].map(|it| rig.reader_with(client, "topic://t", selecting(it)));
    rig.send(client, with(text("topic://t", "x"), &[("s", Primitive::String(b"text"))]));
    assert!(readers.iter().all(|reader| rig.take(reader).is_empty()));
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
fn a_blocked_producer_does_not_hold_up_the_acks_that_would_unblock_it() {
    let mut rig = Rig::new("[limits]\ndisk = '1 MiB'");
    let client = rig.client();
    let reader = rig.reader_with(client, "q", prefetch(10));
    rig.send_all(client, (0..5000).map(|n| text("q", n)));
    assert!(rig.broker.clients[client].parked.is_some() && rig.broker.accepts_input(client));
    assert_eq!(bodies(&rig.drain(&reader)), numbers(0..5000));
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
fn only_its_owner_consumes_from_or_deletes_a_temporary_destination() {
    let mut rig = Rig::new("");
    let (owner, stranger) = (rig.client(), rig.client());
    for name in ["temp-queue://mine", "temp-topic://mine"] {
        let info = DestinationInfo { destination: Some(destination(name)), ..Default::default() };
        rig.call(owner, info.clone()).unwrap();
        assert!(rig.try_reader(stranger, name, |_| {}).is_err());
        assert!(rig.try_reader(stranger, &name.replace("mine", ">"), |_| {}).is_err());
        assert!(
            rig.call(stranger, DestinationInfo { operation_type: DestinationInfo::REMOVE, ..info }).is_err()
        );
        let reader = rig.reader(owner, name);
        rig.send(stranger, text(name, "reply"));
        assert_eq!(rig.texts(&reader), ["reply"]);
    }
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

//! Limits, and what happens at them.

use super::rig::*;
use crate::broker::PeerId;

fn ask_to_send(rig: &mut Rig, client: PeerId, message: Message) -> i32 {
    let message = rig.stamped(client, message);
    let id = rig.ask(client, message);
    rig.settle();
    id
}

#[test]
fn a_send_beyond_a_cap_waits_for_room_while_other_queues_go_on() {
    for cap in ["max_messages = 2", "max_bytes = 8"] {
        let mut rig = Rig::new(&format!("[[policy]]\nqueue = 'capped'\n{cap}"));
        let (blocked, other) = (rig.client(), rig.client());
        (0..2).for_each(|_| rig.send(blocked, text("capped", "1234")));
        let third = ask_to_send(&mut rig, blocked, text("capped", "1234"));
        rig.advance(60_000);
        assert_eq!(rig.answer(blocked, third), None);
        rig.send(other, text("free", "x"));
        assert_eq!(rig.empty("capped").len(), 3);
        assert!(rig.answer(blocked, third).unwrap().is_ok());
    }
}

#[test]
fn the_policy_may_fail_a_send_at_once_or_after_a_time_out() {
    let cases = [
        ("send_fail_if_no_space = true", 0),
        ("producer_flow_control = false", 0),
        ("send_fail_if_no_space_after_timeout = '3s'", 3000),
    ];
    for (keys, budget) in cases {
        let mut rig = Rig::with_policy(&format!("max_messages = 1\n{keys}"));
        let client = rig.client();
        rig.send(client, text("q", "fits"));
        let id = ask_to_send(&mut rig, client, text("q", "refused"));
        if budget > 0 {
            rig.advance(budget - 1);
            assert_eq!(rig.answer(client, id), None);
            rig.advance(100);
        }
        assert_eq!(rig.answer(client, id).unwrap().unwrap_err().kind, FailureKind::ResourceAllocation);
        assert_eq!(bodies(&rig.empty("q")), ["fits"]);
    }
}

#[test]
fn at_its_allowance_a_producer_is_left_unread_and_one_that_consumes_is_refused() {
    for consumes in [false, true] {
        let mut rig = Rig::with_policy("max_messages = 1");
        let client = rig.client();
        let _advisories = rig.reader(client, "topic://ActiveMQ.Advisory.TempQueue");
        consumes.then(|| rig.reader(client, "elsewhere"));
        let mut sent = 0;
        while rig.broker.accepts_input(client) && sent < 20 {
            rig.send_all(client, [text("q", "x".repeat(1 << 20))]);
            sent += 1;
        }
        let refused =
            rig.commands(client).iter().filter(|it| matches!(it, Command::ConnectionError(_))).count();
        assert_eq!((sent, refused), if consumes { (20, 11) } else { (9, 0) });
        assert_eq!(rig.empty("q").len(), 9);
        assert!(rig.broker.accepts_input(client));
    }
}

#[test]
fn a_commit_and_a_flush_wait_for_parked_sends_and_a_rollback_does_not() {
    let mut rig = Rig::with_policy("max_messages = 1");
    let client = rig.client();
    rig.send(client, text("q", "first"));
    let aborted = rig.begin(client);
    rig.send_all(client, [Message { transaction_id: Some(aborted.clone()), ..text("q", "never") }]);
    rig.transact(client, &aborted, TransactionInfo::ROLLBACK).unwrap();

    let transaction_id = Some(rig.begin(client));
    rig.send_all(client, [Message { transaction_id: transaction_id.clone(), ..text("q", "second") }]);
    let commit =
        TransactionInfo { transaction_id, step: TransactionInfo::COMMIT_ONE_PHASE, ..Default::default() };
    let asked = [rig.ask(client, commit), rig.ask(client, FlushCommand::default())];
    rig.advance(1000);
    assert!(asked.iter().all(|id| rig.answer(client, *id).is_none()));
    assert_eq!(bodies(&rig.empty("q")), ["first", "second"]);
    assert!(asked.iter().all(|id| rig.answer(client, *id).unwrap().is_ok()));
}

#[test]
fn parked_sends_cost_other_queues_nothing() {
    let units = [0, 5000].map(|parked| {
        let mut rig = Rig::new("[[policy]]\nqueue = 'capped'\nmax_messages = 1");
        let (blocked, client) = ([rig.client(), rig.client()], rig.client());
        blocked.into_iter().for_each(|peer| rig.send_all(peer, (0..parked).map(|n| text("capped", n))));
        let (reader, mut units) = (rig.reader(client, "free"), 0);
        for n in 0..100 {
            rig.send(client, text("free", n));
            let ack = Rig::ack_of(&reader, MessageAck::STANDARD, &rig.take(&reader));
            rig.broker.handle(client, ack.into());
            rig.broker.work().unwrap();
            units += rig.broker.budget.renew();
        }
        units
    });
    assert_eq!(units[0], units[1]);
}

#[test]
fn a_commit_beyond_a_cap_is_routed_as_room_comes_and_is_not_overtaken() {
    let mut rig = Rig::with_policy("max_messages = 3");
    let client = rig.client();
    let id = rig.begin(client);
    rig.send_all(client, (0..10).map(|n| Message { transaction_id: Some(id.clone()), ..text("q", n) }));
    rig.transact(client, &id, TransactionInfo::COMMIT_ONE_PHASE).unwrap();
    rig.send_all(client, [text("q", 10)]);
    assert_eq!(rig.depth("q"), 3);
    assert_eq!(bodies(&rig.empty("q")), numbers(0..11));
}

#[test]
fn a_commit_that_waits_for_one_queue_holds_up_no_other() {
    let mut rig = Rig::new("[[policy]]\nqueue = 'capped'\nmax_messages = 3");
    let client = rig.client();
    let id = rig.begin(client);
    let send = |to, n| Message { transaction_id: Some(id.clone()), ..text(to, n) };
    rig.send_all(client, (0..10).flat_map(|n| [send("capped", n), send("free", n)]));
    rig.transact(client, &id, TransactionInfo::COMMIT_ONE_PHASE).unwrap();
    rig.send(client, text("free", 10));
    assert_eq!((bodies(&rig.empty("free")), rig.broker.blocked_count()), (numbers(0..11), 7));
    assert_eq!(bodies(&rig.restart().empty("capped")), numbers(0..10));
}

#[test]
fn no_copy_reaches_a_subscriber_before_the_sync_of_a_later_copy() {
    let cases: [(&[&str], &str); 4] = [
        (&["topic://t,queue://q"], "topic://t"),
        (&["topic://t", "q"], "topic://t"),
        (&["topic://durable.t"], "topic://durable.t"),
        (&["topic://VirtualTopic.t"], "topic://VirtualTopic.t"),
    ];
    for (sends, topic) in cases {
        let mut rig = Rig::new("");
        let client = rig.client();
        let live = rig.reader(client, topic);
        rig.reader_with(client, "topic://durable.>", durable("all"));
        rig.reader(client, "Consumer.a.VirtualTopic.t");
        let transaction_id = (sends.len() > 1).then(|| rig.begin(client));
        for to in sends {
            let message =
                rig.stamped(client, Message { transaction_id: transaction_id.clone(), ..text(to, "x") });
            rig.broker.handle(client, message.into());
        }
        if transaction_id.is_some() {
            rig.ask(
                client,
                TransactionInfo {
                    transaction_id,
                    step: TransactionInfo::COMMIT_ONE_PHASE,
                    ..Default::default()
                },
            );
        }
        rig.broker.dispatch(&mut rig.wires);
        assert!(rig.wires.deliveries.is_empty(), "{sends:?}");
        assert_eq!(rig.texts(&live), ["x"]);
    }
}

#[test]
fn unread_queues_spill_and_leave_memory_for_the_others() {
    let mut rig = Rig::new("[limits]\nmemory = '2 MiB'");
    let client = rig.client();
    rig.send_all(client, (0..8000).map(|n| transient("unread", n)));
    rig.send_all(client, (0..8000).map(|n| transient("also.unread", n)));
    assert!(rig.broker.memory.used() < 2 << 20);
    rig.traffic();
    let reader = rig.reader(client, "busy");
    rig.send_all(client, (0..100).map(|n| transient("busy", n)));
    assert_eq!((rig.texts(&reader), rig.traffic().appended), (numbers(0..100), 0));
}

#[test]
fn stalled_subscribers_cannot_fill_the_store_for_everybody() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'\ndisk = '2 MiB'");
    let client = rig.client();
    for topic in ["topic://a", "topic://b", "topic://c"] {
        let _stalled = rig.reader_with(client, topic, prefetch(1));
        (0..100).for_each(|_| rig.send(client, transient(topic, "x".repeat(100_000))));
    }
    rig.send(client, text("q", "still fits"));
}

#[test]
fn consumers_on_a_congested_peer_take_turns() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.wires.narrow.push(client);
    rig.send_all(client, (0..50).map(|n| text("a,b,c", n)));
    let readers = ["a", "b", "c"].map(|queue| rig.reader(client, queue));
    for _ in 0..29 {
        rig.broker.decongest(client);
        rig.settle();
    }
    let shares = readers.map(|reader| rig.take(&reader).len());
    assert!(shares.iter().sum::<usize>() == 30 && shares.iter().all(|share| *share >= 9), "{shares:?}");
}

#[test]
fn each_table_that_a_client_can_grow_has_a_limit() {
    type Make = fn(&mut Rig, PeerId, i64) -> Result<(), Failure>;
    let cases: [(&str, Make); 8] = [
        ("destinations", |rig, client, n| rig.try_send(client, text(&format!("q{n}"), "x"))),
        ("consumers_per_connection", |rig, client, _| rig.try_reader(client, "q", |_| {}).map(drop)),
        ("durable_subscriptions", |rig, client, n| {
            rig.try_reader(client, "topic://t", durable(&n.to_string())).map(drop)
        }),
        ("scheduled_jobs", |rig, client, _| {
            rig.try_send(client, with(text("q", "x"), &[("AMQ_SCHEDULED_DELAY", Primitive::Int(9))]))
        }),
        ("sessions_per_connection", |rig, client, n| {
            rig.call(
                client,
                SessionInfo { session_id: Some(connection(client).session(n)), ..Default::default() },
            )
            .map(drop)
        }),
        ("producers_per_connection", |rig, client, n| {
            rig.call(
                client,
                ProducerInfo { producer_id: Some(connection(client).producer(-1, n)), ..Default::default() },
            )
            .map(drop)
        }),
        ("transactions_per_connection", |rig, client, n| {
            rig.transact(client, &TransactionId::local(&connection(client), n), TransactionInfo::BEGIN)
                .map(drop)
        }),
        ("prepared_transactions", |rig, client, n| {
            let id = TransactionId::Xa(XaTransactionId { format_id: n as i32, ..Default::default() }.into());
            rig.transact(client, &id, TransactionInfo::BEGIN)?;
            rig.try_send(client, Message { transaction_id: Some(id.clone()), ..text("q", "x") })?;
            rig.transact(client, &id, TransactionInfo::PREPARE).map(drop)
        }),
    ];
    for (limit, make) in cases {
        let mut rig = Rig::new(&format!("[limits]\n{limit} = 3"));
        let client = rig.client();
        (0..3).for_each(|n| make(&mut rig, client, n).unwrap());
        let refusal = make(&mut rig, client, 3).unwrap_err();
        assert!(
            refusal.kind == FailureKind::ResourceAllocation && refusal.message.contains(limit),
            "{refusal}"
        );
    }
}

#[test]
fn beyond_the_limit_of_groups_messages_still_flow() {
    let mut rig = Rig::new("[limits]\ngroups_per_queue = 10");
    let client = rig.client();
    let reader = rig.reader(client, "q");
    rig.send_all(client, (0..100).map(|n| Message { group_id: Some(n.to_string().into()), ..text("q", n) }));
    assert_eq!(bodies(&rig.drain(&reader)), numbers(0..100));
    // The groups were all in flight, so the next deliveries make up for the excess.
    (0..2).for_each(|n| rig.send(client, in_group("next", 0, n)));
    assert!(rig.broker.backlogs.iter().all(|(_, backlog)| backlog.bindings().group_count() <= 10));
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
fn a_blocked_producer_does_not_hold_up_the_acks_that_would_unblock_it() {
    let mut rig = Rig::new("[limits]\ndisk = '1 MiB'");
    let client = rig.client();
    let reader = rig.reader_with(client, "q", prefetch(10));
    rig.send_all(client, (0..5000).map(|n| text("q", n)));
    assert!(rig.broker.clients[client].parked().is_some() && rig.broker.accepts_input(client));
    assert_eq!(bodies(&rig.drain(&reader)), numbers(0..5000));
}

#[test]
fn a_worker_that_holds_all_of_a_full_queue_can_send_to_it() {
    let mut rig = Rig::with_policy("max_messages = 2");
    let client = rig.client();
    (0..2).for_each(|n| rig.send(client, text("q", n)));
    let (reader, id) = (rig.reader(client, "q"), rig.begin(client));
    let ack = Rig::ack_of(&reader, MessageAck::STANDARD, &rig.take(&reader));
    rig.send(client, Message { transaction_id: Some(id.clone()), ..text("q", 2) });
    rig.call(client, MessageAck { transaction_id: Some(id.clone()), ..ack }).unwrap();
    rig.transact(client, &id, TransactionInfo::COMMIT_ONE_PHASE).unwrap();
    assert_eq!((rig.texts(&reader), rig.depth("q")), (vec!["2".to_owned()], 1));
}

#[test]
fn a_worker_whose_last_commit_waits_for_its_own_queue_goes_on_in_order() {
    let mut rig = Rig::new("[[policy]]\nqueue = 'work'\nmax_messages = 4");
    let worker = rig.client();
    rig.send_all(worker, (0..4).map(|n| text("work", n)));
    let reader = rig.reader_with(worker, "work", prefetch(1));
    let (mut seen, mut sent) = (Vec::new(), 4);
    for sends in [3, 1, 1, 1] {
        let (taken, id) = (rig.take(&reader), rig.begin(worker));
        for _ in 0..sends {
            rig.send(worker, Message { transaction_id: Some(id.clone()), ..text("work", sent) });
            sent += 1;
        }
        let ack = Rig::ack_of(&reader, MessageAck::STANDARD, &taken);
        rig.call(worker, MessageAck { transaction_id: Some(id.clone()), ..ack }).unwrap();
        rig.transact(worker, &id, TransactionInfo::COMMIT_ONE_PHASE).unwrap();
        assert_eq!(rig.depth("work"), 4);
        seen.extend(taken);
    }
    seen.extend(rig.drain(&reader));
    assert_eq!(bodies(&seen), numbers(0..sent));
}

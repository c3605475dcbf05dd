//! Transactions that are too large for memory, that fail, or that are sent twice.

use super::rig::*;

fn within(id: &TransactionId, message: Message) -> Message {
    Message { transaction_id: Some(id.clone()), ..message }
}

fn commit(id: &TransactionId) -> TransactionInfo {
    TransactionInfo {
        transaction_id: Some(id.clone()),
        step: TransactionInfo::COMMIT_ONE_PHASE,
        ..Default::default()
    }
}

#[test]
fn a_transaction_far_beyond_the_memory_limit_commits_in_slices_while_its_peer_waits() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
    let client = rig.client();
    let id = rig.begin(client);
    rig.send_all(
        client,
        (0..20_000).map(|n| within(&id, Message { persistent: n % 2 == 0, ..text("q", n) })),
    );
    assert_eq!(rig.broker.memory.used(), 0);
    let asked = rig.ask(client, commit(&id));
    assert!(!rig.broker.accepts_input(client));
    assert!(rig.settle() > 4);
    assert!(rig.answer(client, asked).unwrap().is_ok() && rig.broker.accepts_input(client));
    assert_eq!(bodies(&rig.empty("q")), numbers(0..20_000));
    assert_eq!(rig.broker.store.usage().used_bytes, 0);
}

#[test]
fn a_restart_finishes_a_large_commit_and_forgets_a_large_open_transaction() {
    for (commits, expected) in [(true, 20_000), (false, 0)] {
        let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
        let client = rig.client();
        let id = rig.begin(client);
        rig.send_all(client, (0..20_000).map(|n| within(&id, text("q", n))));
        commits.then(|| rig.ask(client, commit(&id)));
        let mut rig = rig.restart();
        assert_eq!(bodies(&rig.empty("q")), numbers(0..expected));
        assert_eq!(rig.broker.store.usage().used_bytes, 0);
    }
}

#[test]
fn a_send_that_fails_unseen_makes_the_commit_fail() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let id = rig.begin(client);
    rig.send_all(
        client,
        [within(&id, text("q", "lost with the other")), within(&id, text("temp-queue://gone", "x"))],
    );
    assert_eq!(rig.call(client, commit(&id)).unwrap_err().kind, FailureKind::RolledBack);
    assert_eq!(rig.empty("q").len(), 0);
}

#[test]
fn a_replay_is_dropped_after_a_commit_and_taken_after_a_rollback() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let message = rig.stamped(client, text("q", "once"));
    for step in
        [TransactionInfo::ROLLBACK, TransactionInfo::COMMIT_ONE_PHASE, TransactionInfo::COMMIT_ONE_PHASE]
    {
        let id = rig.begin(client);
        rig.call(client, within(&id, message.clone())).unwrap();
        rig.transact(client, &id, step).unwrap();
    }
    assert_eq!(bodies(&rig.empty("q")), ["once"]);
}

#[test]
fn one_producers_transactions_may_commit_in_any_order_without_loss() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let (slow, quick) = (rig.begin(client), rig.begin(client));
    rig.send_all(client, [within(&slow, text("q", 5000))]);
    rig.send_all(client, (0..5000).map(|n| within(&quick, text("q", n))));
    [quick, slow].iter().for_each(|id| drop(rig.call(client, commit(id)).unwrap()));
    assert_eq!(bodies(&rig.empty("q")), numbers(0..5001));
}

#[test]
fn another_connection_cannot_touch_a_local_transaction() {
    let mut rig = Rig::new("");
    let (owner, stranger) = (rig.client(), rig.client());
    let id = rig.begin(owner);
    assert!(
        rig.call(stranger, commit(&id)).is_err()
            && rig.try_send(stranger, within(&id, text("q", "x"))).is_err()
    );
    assert!(rig.call(owner, commit(&id)).is_ok());
}

#[test]
fn the_same_id_sent_to_another_queue_is_no_resend() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let message = rig.stamped(client, text("a", "x"));
    for queue in ["a", "b", "b"] {
        rig.call(client, Message { destination: Some(destination(queue)), ..message.clone() }).unwrap();
    }
    assert_eq!([rig.empty("a").len(), rig.empty("b").len()], [1, 1]);
}

#[test]
fn a_large_commit_finishes_although_the_clock_is_set_back() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
    let client = rig.client();
    let id = rig.begin(client);
    rig.send_all(client, (0..9000).map(|n| within(&id, text("q", n))));
    let asked = rig.ask(client, commit(&id));
    rig.now -= 3_600_000;
    rig.settle();
    assert!(rig.answer(client, asked).unwrap().is_ok());
}

#[test]
fn a_transacted_listener_that_replies_can_drain_a_full_store() {
    let mut rig = Rig::new("[limits]\ndisk = '1 MiB'");
    let (producer, listener) = (rig.client(), rig.client());
    rig.send_all(producer, (0..5000).map(|n| text("requests", n)));
    let reader = rig.reader_with(listener, "requests", prefetch(1));
    for _ in 0..20 {
        let (id, request) = (rig.begin(listener), rig.take(&reader));
        rig.send_all(listener, [within(&id, text("replies", "done"))]);
        rig.ask(
            listener,
            MessageAck {
                transaction_id: Some(id.clone()),
                ..Rig::ack_of(&reader, MessageAck::STANDARD, &request)
            },
        );
        rig.call(listener, commit(&id)).unwrap();
    }
    assert_eq!(rig.empty("replies").len(), 20);
}

#[test]
fn a_prepared_branch_that_is_replayed_after_a_fail_over_raises_no_error() {
    let mut rig = Rig::new("");
    let (client, id) = (rig.client(), TransactionId::Xa(XaTransactionId::default().into()));
    let message = rig.stamped(client, within(&id, text("q", "once")));
    let reconnected = rig.peer();
    for peer in [client, reconnected] {
        rig.call(peer, ConnectionInfo { failover_reconnect: true, ..Rig::login(client, "c", "", "") })
            .unwrap();
        rig.transact(peer, &id, TransactionInfo::BEGIN).unwrap();
        rig.call(peer, message.clone()).unwrap();
        rig.transact(peer, &id, TransactionInfo::PREPARE).unwrap();
    }
    rig.transact(reconnected, &id, TransactionInfo::COMMIT_TWO_PHASE).unwrap();
    assert_eq!(bodies(&rig.empty("q")), ["once"]);
}

#[test]
fn a_consumers_branch_that_is_replayed_without_its_acks_is_rolled_back() {
    for (consumes, pause, is_prepared) in [(true, 0, false), (false, 0, true), (true, 2000, true)] {
        let mut rig = Rig::new("");
        let (client, id) = (rig.peer(), TransactionId::Xa(XaTransactionId::default().into()));
        rig.call(client, ConnectionInfo { failover_reconnect: true, ..Rig::login(client, "c", "", "") })
            .unwrap();
        consumes.then(|| rig.reader(client, "jobs"));
        rig.advance(pause);
        rig.transact(client, &id, TransactionInfo::BEGIN).unwrap();
        rig.send(client, within(&id, text("results", "once")));
        rig.transact(client, &id, TransactionInfo::END).unwrap();
        assert_eq!(rig.transact(client, &id, TransactionInfo::PREPARE).is_ok(), is_prepared);
    }
}

#[test]
fn a_message_that_expires_after_its_transacted_ack_is_dead_lettered() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let reader = rig.reader_with(client, "q", prefetch(1));
    rig.send_all(client, ["late", "second", "third", "fourth"].map(|body| text("q", body)));
    let (id, late) = (rig.begin(client), rig.take(&reader));
    let ack = Rig::ack_of(&reader, MessageAck::INDIVIDUAL, &late);
    rig.call(client, MessageAck { transaction_id: Some(id.clone()), ..ack }).unwrap();
    rig.ack(&reader, MessageAck::EXPIRED, &late);
    rig.call(client, commit(&id)).unwrap();
    assert_eq!(bodies(&rig.empty("ActiveMQ.DLQ")), ["late"]);
    assert_eq!(rig.texts(&reader), ["second"], "the window is as wide as before");
}

#[test]
fn a_branch_outlives_a_connection_that_only_joined_it() {
    let mut rig = Rig::new("");
    let (peers, id) = ([rig.client(), rig.client()], TransactionId::Xa(XaTransactionId::default().into()));
    for (n, peer) in peers.into_iter().enumerate() {
        rig.transact(peer, &id, TransactionInfo::BEGIN).unwrap();
        rig.send(peer, within(&id, text("q", n)));
    }
    rig.broker.disconnect(peers[1]);
    rig.call(peers[0], commit(&id)).unwrap();
    assert_eq!(bodies(&rig.empty("q")), numbers(0..2));
}

#[test]
fn the_copies_that_a_commit_will_make_count_against_the_disk_limit() {
    let mut rig = Rig::new("[limits]\ndisk = '8 MiB'\nsend_fail_if_no_space = true");
    let client = rig.client();
    rig.send(client, text("other", "an empty store in memory takes anything"));
    let id = rig.begin(client);
    let mut send = || rig.try_send(client, within(&id, text("a,b,c,d", "x".repeat(100_000)))).is_ok();
    assert_eq!((0..50).take_while(|_| send()).count(), 20);
}

#[test]
fn browsers_and_the_queue_size_leave_out_what_a_prepared_branch_has_acknowledged() {
    let visible = |rig: &mut Rig| {
        let client = rig.client();
        let browser = rig.reader_with(client, "q", |info| info.browser = true);
        (rig.texts(&browser).len() as u64, rig.broker.view_destination(&destination("q")).unwrap().load.depth)
    };
    for (step, left) in [(TransactionInfo::ROLLBACK, 3), (TransactionInfo::COMMIT_TWO_PHASE, 1)] {
        let mut rig = Rig::new("");
        let client = rig.client();
        rig.send_all(client, (0..3).map(|n| text("q", n)));
        let (reader, id) = (rig.reader(client, "q"), TransactionId::Xa(Default::default()));
        rig.transact(client, &id, TransactionInfo::BEGIN).unwrap();
        let ack = Rig::ack_of(&reader, MessageAck::STANDARD, &rig.take(&reader)[..2]);
        rig.call(client, MessageAck { transaction_id: Some(id.clone()), ..ack }).unwrap();
        rig.transact(client, &id, TransactionInfo::PREPARE).unwrap();
        assert_eq!(visible(&mut rig), (1, 1));
        let mut rig = rig.restart();
        assert_eq!(visible(&mut rig), (1, 1));
        let client = rig.client();
        rig.transact(client, &id, step).unwrap();
        assert_eq!(visible(&mut rig), (left, left));
    }
}

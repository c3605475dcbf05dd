//! `wireloop move`.

use wireloop::client::AckMode;

use super::*;
use crate::process::run;

/// Returns the exit status, and the output with its columns closed up.
fn transfer(from: &Node, to: &Node, more: &[&str]) -> (i32, String) {
    let (status, output, errors) =
        run(&[&["move", "--from", &from.url(), "--to", &to.url()], more].concat(), &[]);
    (status, (output + &errors).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn assert_outcome((status, output): (i32, String), expected: i32, line: &str) {
    assert!(status == expected && output.contains(line), "{status}: {output}");
}

fn nodes(target: &str) -> (Node, Node) {
    (Node::start("a", ""), Node::start("b", target))
}

#[test]
fn a_dry_run_counts_a_copy_leaves_the_source_and_a_move_doubles_nothing() {
    let (a, b) = nodes("");
    a.send("q", numbers(5000));
    let ids = |node: &Node| {
        node.browse("q").iter().map(|it| (it.id(), it.timestamp(), text(it))).collect::<Vec<_>>()
    };
    let original = ids(&a);
    assert_outcome(transfer(&a, &b, &["--dry-run"]), 0, "queue://q 5000\n");
    assert!(b.rows("destinations").is_empty());
    assert_outcome(transfer(&a, &b, &["--keep"]), 0, "queue://q 5000 0\n");
    a.send("q", ["last"]);
    assert_outcome(transfer(&a, &b, &[]), 0, "queue://q 1 5000\n");
    assert!(ids(&b)[..5000] == original && ids(&a).is_empty());
    assert_outcome(transfer(&b, &a, &[]), 0, "queue://q 5001 0\n");
}

#[test]
fn names_choose_queues_with_their_jobs_and_a_wrong_one_changes_nothing() {
    let (a, b) = nodes("");
    for queue in ["x.1", "x.2", "y"] {
        a.send(queue, [queue]);
        let job = Message::text("").with_property("AMQ_SCHEDULED_DELAY", 3_600_000).with_persistence(false);
        a.connect().send(&Destination::queue(queue), job).unwrap();
    }
    let job = |node: &Node| node.rows("jobs").remove(0);
    let original = job(&a);
    assert_outcome(transfer(&a, &b, &["x.>", "z"]), 1, "the source has no queue://z");
    assert_outcome(transfer(&a, &a, &[]), 1, "the same broker");
    assert_outcome(transfer(&a, &b, &["x.>"]), 0, "total 4 0");
    assert_eq!((a.browse(">").len(), a.rows("jobs").len(), &job(&b)["id"]), (1, 1, &original["id"]));
    assert!(job(&b)["due"].as_i64().unwrap().abs_diff(original["due"].as_i64().unwrap()) < 30_000);
}

#[test]
fn a_full_target_stops_the_move_and_nothing_is_lost() {
    let (a, b) = nodes("[[policy]]\nqueue = 'q'\nmax_messages = 10");
    a.send("q", numbers(100));
    assert_outcome(transfer(&a, &b, &["--broker-timeout", "2s"]), 1, "may be full");
    let b = b.crash("");
    assert_outcome(transfer(&a, &b, &[]), 0, "total 90 ");
    assert_eq!(b.browse("q").iter().map(text).collect::<Vec<_>>(), numbers(100));
}

#[test]
fn what_is_held_or_too_large_is_reported_and_the_other_queues_move() {
    let (a, b) = nodes("listen = ['tcp://127.0.0.1:0?wireFormat.maxFrameSize=100000']");
    a.send("big", ["first", &"x".repeat(200_000), "last"]);
    a.send("held", ["held"]);
    a.send("plain", ["plain"]);
    let manual = ConsumerOptions::new().ack_mode(AckMode::Manual);
    let mut holder = a.connect().consumer_with(&Destination::queue("held"), manual).unwrap();
    texts(&mut holder, 1);
    for line in ["maxFrameSize", "queue://held 0 0 another consumer"] {
        assert_outcome(transfer(&a, &b, &[]), 1, line);
    }
    assert_eq!((a.browse(">").len(), b.browse(">").len()), (3, 2));
}

#[test]
fn a_durable_subscription_brings_its_backlog_and_no_other_gets_it() {
    let (a, b) = nodes("");
    let (online, mut other) = (a.durable("t.>", "d"), b.durable("t.>", "other"));
    a.send("topic://t.1", 0..1500);
    a.send("topic://t.2", 1500..3000);
    assert_outcome(transfer(&a, &b, &["--durable", "d:d"]), 1, "must be offline");
    drop(online);
    wait_for("the move", || (transfer(&a, &b, &["topic://>"]).0 == 0).then_some(()));
    b.send("topic://t.1", [3000]);
    assert_eq!(
        (texts(&mut b.durable("t.>", "d"), 3001), texts(&mut other, 1)),
        (numbers(3001), vec!["3000".into()])
    );

    drop((a.durable("x", "clash"), b.durable("y", "clash")));
    assert_outcome(transfer(&a, &b, &["--durable", "clash:clash"]), 1, "another topic or selector");
}

#[test]
fn a_collector_of_virtual_topics_moves_like_any_queue() {
    let (a, b) = nodes("");
    a.consumer("Consumer.x.VirtualTopic.>").close().unwrap();
    a.send("topic://VirtualTopic.t", numbers(3));
    assert_outcome(transfer(&a, &b, &[]), 0, "total 3 0");
    assert_eq!(texts(&mut b.consumer("Consumer.x.VirtualTopic.>"), 3), numbers(3));
}

#[test]
fn a_bridge_does_not_bring_back_what_is_moved() {
    let (a, b) = pair("duplex = true\nreplay_delay = 0");
    a.hear_from(&b);
    a.send("q", numbers(3000));
    b.send("q", ["own"]);
    assert_outcome(transfer(&a, &b, &["q"]), 0, "total 3000 0");
    assert_eq!((a.browse("q").len(), b.browse("q").len()), (0, 3001));
}

#[test]
fn copies_that_have_been_thrown_away_do_not_stand_for_their_originals() {
    let (a, b) = nodes("");
    a.send("q", numbers(5));
    assert_outcome(transfer(&a, &b, &["--keep"]), 0, "queue://q 5 0\n");
    assert_outcome(transfer(&a, &b, &["--keep"]), 0, "queue://q 0 5\n");
    let mut rehearsal = b.consumer("q");
    texts(&mut rehearsal, 5);
    rehearsal.close().unwrap();
    assert_outcome(transfer(&a, &b, &[]), 0, "queue://q 5 0\n");
    assert_eq!(b.browse("q").len(), 5);
}

#[test]
fn a_stored_message_is_not_forwarded_again() {
    let (a, b) = nodes("[[composite]]\nqueue = 'orders'\nforward_to = ['queue://audit']");
    a.send("orders", numbers(3));
    assert_outcome(transfer(&a, &b, &[]), 0, "total 3 0");
    assert_eq!((b.browse("orders").len(), b.browse("audit").len()), (3, 0));
}

#[test]
fn one_full_queue_holds_up_no_other_and_a_wrong_topic_is_named() {
    let (a, b) = nodes("[[policy]]\nqueue = 'full'\nmax_messages = 1");
    a.send("full", numbers(3));
    a.send("other", numbers(3));
    assert_outcome(transfer(&a, &b, &["--broker-timeout", "2s"]), 1, "queue://other 3 0");
    assert_outcome(transfer(&a, &b, &["topic://typo"]), 1, "no durable subscription or job for topic://typo");
}

//! Each policy key, against what happens without it.

use super::rig::*;
use crate::broker::PeerId;

/// What `scenario` gives without the keys, and with them.
fn without_and_with<T>(keys: &str, scenario: impl Fn(&mut Rig, PeerId) -> T) -> [T; 2] {
    ["", keys].map(|keys| {
        let mut rig = Rig::with_policy(keys);
        let client = rig.client();
        scenario(&mut rig, client)
    })
}

fn poison(rig: &mut Rig, client: PeerId, message: Message) {
    let reader = rig.reader(client, "q");
    rig.send(client, message);
    let taken = rig.take(&reader);
    rig.ack(&reader, MessageAck::POISON, &taken);
    rig.close(&reader);
}

fn expiring(rig: &Rig) -> Message {
    Message { expiration: rig.now + 100, ..text("q", "x") }
}

#[test]
fn max_page_size_and_lazy_dispatch_bound_a_page_in() {
    let largest_page = |rig: &mut Rig, client| {
        rig.send_all(client, (0..2000).map(|n| text("q", n)));
        let reader = rig.reader_with(client, "q", prefetch(5));
        assert_eq!(bodies(&rig.drain(&reader)), numbers(0..2000));
        rig.traffic().largest_read
    };
    assert_eq!(without_and_with("max_page_size = 30", largest_page), [200, 30]);
    assert_eq!(without_and_with("lazy_dispatch = true", largest_page), [200, 5]);
}

#[test]
fn prioritized_messages_overtake_the_whole_backlog_also_after_a_restart() {
    for (keys, expected) in [("", ["0", "1", "2"]), ("prioritized_messages = true", ["1999", "1000", "0"])] {
        let mut rig = Rig::with_policy(keys);
        let client = rig.client();
        let priority = |n| if n == 1999 { 9 } else { 4 + i8::from(n == 1000) };
        rig.send_all(client, (0..2000).map(|n| Message { priority: priority(n), ..text("a,b", n) }));
        let browser = rig.reader_with(client, "a", |info| info.browser = true);
        assert_eq!(rig.texts(&browser)[..3], expected);
        assert_eq!(bodies(&rig.empty("a"))[..3], expected);
        assert_eq!(bodies(&rig.restart().empty("b"))[..3], expected);
    }
}

#[test]
fn strict_order_and_exclusive_by_default_keep_to_the_first_consumer() {
    let shares = |rig: &mut Rig, client| {
        let readers = [(); 2].map(|()| rig.reader_with(client, "q", prefetch(4)));
        rig.send_all(client, (0..6).map(|n| text("q", n)));
        readers.map(|reader| rig.take(&reader).len())
    };
    assert_eq!(without_and_with("strict_order_dispatch = true", shares), [[3, 3], [4, 2]]);
    assert_eq!(without_and_with("all_consumers_exclusive_by_default = true", shares), [[3, 3], [4, 0]]);
}

#[test]
fn consumer_priority_can_be_ignored() {
    let shares = without_and_with("use_consumer_priority = false", |rig, client| {
        let readers = [0, 5].map(|priority| rig.reader_with(client, "q", |info| info.priority = priority));
        rig.send_all(client, (0..6).map(|n| text("q", n)));
        readers.map(|reader| rig.take(&reader).len())
    });
    assert_eq!(shares, [[0, 6], [3, 3]]);
}

#[test]
fn a_prefetch_policy_replaces_only_the_clients_default_and_tells_the_client() {
    let cases = [
        ("queue_prefetch", "q", 1000),
        ("queue_browser_prefetch", "q", 500),
        ("topic_prefetch", "topic://t", 32767),
        ("durable_topic_prefetch", "topic://t", 100),
    ];
    for (key, from, default) in cases {
        let mut rig = Rig::new(&format!(
            "[[policy]]\n{} = '>'\n{key} = 3",
            if from == "q" { "queue" } else { "topic" }
        ));
        for (asked, expected) in [(default, vec![3]), (7, vec![])] {
            let client = rig.client();
            rig.send_all(client, (0..20).map(|n| text("q", n)));
            let reader = rig.reader_with(client, from, |info| {
                (info.prefetch_size, info.browser) = (asked, key.contains("browser"));
                info.subscription_name = key.contains("durable").then(|| "s".into());
            });
            rig.send_all(client, (0..20).map(|n| text("topic://t", n)));
            assert_eq!(rig.take(&reader).len(), if asked == default { 3 } else { 7 }, "{key}");
            let told = rig.commands(client).into_iter().filter_map(|command| match command {
                Command::ConsumerControl(control) => Some(control.prefetch),
                _ => None,
            });
            assert_eq!(told.collect::<Vec<_>>(), expected, "{key}");
        }
    }
}

#[test]
fn a_slow_subscriber_loses_its_oldest_messages_beyond_its_limit() {
    let received = |rig: &mut Rig, client| {
        let reader = rig.reader_with(client, "topic://t", prefetch(2));
        rig.send_all(client, (0..50).map(|n| transient("topic://t", n)));
        bodies(&rig.drain(&reader))
    };
    let [all, bounded] = without_and_with("pending_message_limit = 3", received);
    assert_eq!(all, numbers(0..50));
    assert_eq!(bounded, ["0", "1", "47", "48", "49"]);
    let [_, bounded] = without_and_with("pending_bytes_limit = '4 KiB'", received);
    assert!(bounded.len() < 20 && bounded.ends_with(&numbers(47..50)));
}

#[test]
fn dead_letters_go_where_the_policy_says() {
    let landing = |rig: &mut Rig, client| {
        poison(rig, client, text("q", "x"));
        rig.empty(">")
            .iter()
            .map(|it| it.destination.as_ref().unwrap().name().to_string())
            .collect::<String>()
    };
    assert_eq!(without_and_with("dead_letter.queue = 'Morgue'", landing), ["ActiveMQ.DLQ", "Morgue"]);
    assert_eq!(without_and_with("dead_letter.strategy = 'individual'", landing)[1], "ActiveMQ.DLQ.Queue.q");
    assert_eq!(
        without_and_with("dead_letter.queue_prefix = 'DLQ.'\ndead_letter.suffix = '.x'", landing)[1],
        "DLQ.q.x"
    );
    assert_eq!(without_and_with("dead_letter.strategy = 'discard'", landing)[1], "");
    let [_, for_topic] = without_and_with("dead_letter.topic_prefix = 'T.'", |rig, client| {
        rig.send(client, Message { expiration: 1, ..text("topic://t", "x") });
        rig.exists("T.t")
    });
    assert!(for_topic);
}

#[test]
fn the_policy_decides_which_messages_become_dead_letters_and_for_how_long() {
    let expired = without_and_with("process_expired = false", |rig, client| {
        rig.send(client, expiring(rig));
        rig.advance(31_000);
        rig.empty("ActiveMQ.DLQ").len()
    });
    assert_eq!(expired, [1, 0]);
    let transients = without_and_with("process_non_persistent = true", |rig, client| {
        poison(rig, client, transient("q", "x"));
        rig.empty("ActiveMQ.DLQ").len()
    });
    assert_eq!(transients, [0, 1]);
    let after_a_minute = without_and_with("dead_letter.expiration = '10s'", |rig, client| {
        poison(rig, client, text("q", "x"));
        rig.advance(60_000);
        rig.empty(">").len()
    });
    assert_eq!(after_a_minute, [1, 0]);
}

#[test]
fn expired_messages_are_found_each_period_anywhere_in_the_backlog() {
    let found = without_and_with("expire_messages_period = '1s'", |rig, client| {
        let messages = (0..10_000).map(|n| if n % 10 == 9 { expiring(rig) } else { text("q", n) });
        rig.send_all(client, messages.collect::<Vec<_>>());
        rig.advance(1100);
        rig.empty("ActiveMQ.DLQ").len()
    });
    assert_eq!(found, [0, 1000]);
}

#[test]
fn only_empty_and_unused_destinations_are_collected() {
    let left = without_and_with(
        "gc_inactive_destinations = true\ninactive_timeout_before_gc = '5s'",
        |rig, client| {
            rig.send(client, text("full,emptied,topic://unheard", "x"));
            rig.empty("emptied");
            let _reader = rig.reader(client, "read");
            rig.advance(4000);
            assert!(rig.exists("emptied"));
            rig.advance(7000);
            ["full", "read", "emptied", "topic://unheard"].map(|name| rig.exists(name))
        },
    );
    assert_eq!(left, [[true; 4], [true, true, false, false]]);
}

#[test]
fn without_the_audit_a_duplicate_that_is_paged_in_is_dead_lettered() {
    let outcomes = without_and_with("enable_audit = false", |rig, client| {
        let message = rig.stamped(client, text("q", "once"));
        (0..2).for_each(|_| drop(rig.call(client, message.clone()).unwrap()));
        let reader = rig.reader_with(client, "q", prefetch(1));
        let delivered = rig.drain(&reader).len();
        rig.call(client, message).unwrap();
        (delivered, rig.empty("ActiveMQ.DLQ").len(), rig.take(&reader).len())
    });
    assert_eq!(outcomes, [(1, 0, 0), (1, 1, 1)]);
}

#[test]
fn a_poisoned_message_is_retried_after_growing_delays_and_then_dead_lettered() {
    let keys = "maximum_redeliveries = 3\ninitial_redelivery_delay = '1s'\nback_off_multiplier = 3\nmaximum_redelivery_delay = '5s'";
    for (more, dead) in [("", 1), ("send_to_dlq_if_max_retries_exceeded = false", 0)] {
        let mut rig = Rig::new(&format!("[[policy]]\nqueue = 'q'\n{keys}\n{more}"));
        let client = rig.client();
        let reader = rig.reader(client, "q");
        rig.send(client, text("q", "x"));
        for (tries, delay) in [1000, 3000, 5000, 99_000].into_iter().enumerate() {
            let taken = rig.take(&reader);
            assert_eq!(taken[0].redelivery_counter, tries as i32);
            rig.ack(&reader, MessageAck::POISON, &taken);
            rig.advance(delay - 1);
            assert!(rig.take(&reader).is_empty());
            rig.advance(1);
        }
        assert_eq!(rig.empty("ActiveMQ.DLQ").len(), dead);
    }
}

#[test]
fn retention_gives_retroactive_consumers_a_bounded_history() {
    let history = |keys: &str, retroactive| {
        let mut rig = Rig::new(&format!("[[policy]]\ntopic = 't'\n{keys}"));
        let client = rig.client();
        for n in 10..20 {
            rig.send(client, with(transient("topic://t", n), &[("n", Primitive::Int(n))]));
            rig.advance(1000);
        }
        let reader = rig.reader_with(client, "topic://t", |info| {
            (info.retroactive, info.selector) = (retroactive, Some("n < 19".into()));
        });
        bodies(&rig.drain(&reader))
    };
    assert_eq!(history("", true), numbers(0..0));
    assert_eq!(history("retention = true", false), numbers(0..0));
    assert_eq!(history("retention = true", true), numbers(10..19));
    assert_eq!(history("retention = true\nalways_retroactive = true", false), numbers(10..19));
    assert_eq!(history("retention.messages = 4", true), numbers(16..19));
    assert_eq!(history("retention.size = 42", true), numbers(17..19));
    assert_eq!(history("retention.age = '5500ms'", true), numbers(15..19));
}

#[test]
fn each_advisory_switch_turns_on_its_topic() {
    let switches = [
        ("advisory_for_delivery", "MessageDelivered.Queue.q"),
        ("advisory_for_consumed", "MessageConsumed.Queue.q"),
        ("advisory_for_slow_consumers", "SlowConsumer.Queue.q"),
        ("advisory_when_full", "FULL.Queue.q"),
        ("advisory_for_fast_producers", "FastProducer.Queue.q"),
        ("advisory_for_discarding_messages", "MessageDiscarded.Topic.t"),
        ("send_advisory_if_no_consumers", "NoConsumer.Topic.unheard"),
    ];
    for (switch, topic) in switches {
        let heard = [false, true].map(|is_on| {
            let mut rig = Rig::new(&format!(
                "[[policy]]\nqueue = 'q'\nmax_messages = 3\n{switch} = {is_on}\n\
                 [[policy]]\ntopic = '*'\npending_message_limit = 1\n{switch} = {is_on}"
            ));
            let client = rig.client();
            let watcher = rig.reader(client, &format!("topic://ActiveMQ.Advisory.{topic}"));
            let readers = ["q", "topic://t"].map(|from| rig.reader_with(client, from, prefetch(1)));
            rig.send_all(client, (0..5).map(|n| transient("q,topic://t,topic://unheard", n)));
            assert_eq!(rig.drain(&readers[0]).len(), 5);
            !rig.take(&watcher).is_empty()
        });
        assert_eq!(heard, [false, true], "{switch}");
    }
}

#[test]
fn advisories_carry_bodies_only_on_request() {
    let has_body = without_and_with("include_body_for_advisory = true", |rig, client| {
        let watcher = rig.reader(client, "topic://ActiveMQ.Advisory.MessageDLQd.>");
        poison(rig, client, text("q", "x"));
        matches!(rig.take(&watcher)[0].data_structure.as_deref(), Some(Command::Message(it)) if it.content.is_some())
    });
    assert_eq!(has_body, [false, true]);
}

#[test]
fn the_durable_prefetch_replaces_both_defaults_of_the_stock_client() {
    for (keys, requested, expected) in
        [("durable_topic_prefetch = 2", 100, 2), ("durable_topic_prefetch = 2", 1000, 2), ("", 1000, 150)]
    {
        let mut rig = Rig::with_policy(keys);
        let client = rig.client();
        let reader = rig.reader_with(client, "topic://t", |info| {
            (info.subscription_name, info.prefetch_size) = (Some("s".into()), requested);
        });
        rig.send_all(client, (0..150).map(|n| text("topic://t", n)));
        assert_eq!(rig.take(&reader).len(), expected);
    }
}

#[test]
fn a_subscriber_may_lower_the_pending_message_limit() {
    let mut rig = Rig::with_policy("pending_message_limit = 100");
    let client = rig.client();
    let reader = rig.reader_with(client, "topic://t", |info| {
        (info.maximum_pending_message_limit, info.prefetch_size) = (2, 1);
    });
    (0..9).for_each(|n| rig.send(client, transient("topic://t", n)));
    assert_eq!(bodies(&rig.drain(&reader)), ["0", "7", "8"]);
}

#[test]
fn delivery_is_announced_when_a_message_reaches_the_broker() {
    let mut rig = Rig::with_policy("advisory_for_delivery = true");
    let client = rig.client();
    let watcher = rig.reader(client, "topic://ActiveMQ.Advisory.MessageDelivered.>");
    rig.send(client, text("q", "unread"));
    assert_eq!(rig.take(&watcher).len(), 1);
    assert_eq!((rig.empty("q").len(), rig.take(&watcher).len()), (1, 0));
}

//! Settings that change while the broker runs.

use super::rig::*;
use crate::config::Settings;

fn reload(rig: &mut Rig, toml: &str) -> Vec<&'static str> {
    let outdated = rig.broker.reconfigure(&Settings::from_toml(toml).unwrap());
    rig.settle();
    outdated.into_iter().collect()
}

#[test]
fn a_new_quota_blocks_an_existing_queue_and_a_raised_one_frees_its_producer() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, [text("q", 0), text("q", 1)]);
    reload(&mut rig, "[[policy]]\nqueue = 'q'\nmax_messages = 1");
    let message = rig.stamped(client, text("q", 2));
    let asked = rig.ask(client, message);
    assert!(rig.answer(client, asked).is_none());
    reload(&mut rig, "[[policy]]\nqueue = 'q'\nmax_messages = 3");
    assert!(rig.answer(client, asked).unwrap().is_ok());
    assert_eq!(bodies(&rig.empty("q")), numbers(0..3));
}

#[test]
fn a_composite_and_a_virtual_topic_come_and_go_for_existing_destinations() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let reader = rig.reader(client, "Team.a.events");
    let routes = "composite = [{ queue = 'in', forward_to = [{ queue = 'out' }] }]
        virtual_topic = [{ name = 'events', prefix = 'Team.*.' }]";
    for (n, toml) in ["", routes, ""].into_iter().enumerate() {
        reload(&mut rig, toml);
        rig.send_all(client, [text("in", n), text("topic://events", n)]);
    }
    assert_eq!(
        [rig.empty("in"), rig.empty("out"), rig.take(&reader)].map(|it| bodies(&it).concat()),
        ["02", "1", "1"]
    );
}

#[test]
fn a_key_that_shapes_a_backlog_holds_only_for_new_queues_and_is_named() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send(client, text("old", "low"));
    for _ in 0..2 {
        assert_eq!(
            reload(&mut rig, "[[policy]]\nqueue = '>'\nprioritized_messages = true"),
            ["prioritized_messages"]
        );
    }
    rig.send(client, text("new", "low"));
    rig.send_all(client, ["old", "new"].map(|queue| Message { priority: 9, ..text(queue, "high") }));
    assert_eq!(["old", "new"].map(|queue| bodies(&rig.empty(queue)).concat()), ["lowhigh", "highlow"]);
}

#[test]
fn a_lower_limit_refuses_what_is_new_and_keeps_what_is_there() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..20).map(|n| text(&format!("q{n}"), n)));
    reload(&mut rig, "limits.destinations = 5");
    assert!(rig.try_send(client, text("another", "")).is_err());
    rig.send(client, text("q19", ""));
    assert_eq!(rig.depth("q19"), 2);
}

#[test]
fn a_history_and_a_wait_for_consumers_end_with_their_policies() {
    let mut rig = Rig::new(
        "policy = [{ topic = 't', retention = { messages = 2 } }, { queue = 'q', time_before_dispatch_starts = '1h' }]",
    );
    let client = rig.client();
    let reader = rig.reader(client, "q");
    rig.send_all(client, [text("q", 0), text("topic://t", 1)]);
    reload(&mut rig, "");
    rig.send(client, text("topic://t", 2));
    assert_eq!(rig.texts(&reader), ["0"]);
    let (mut rig, retroactive) = (rig.restart(), |info: &mut ConsumerInfo| info.retroactive = true);
    let client = rig.client();
    let late = rig.reader_with(client, "topic://t", retroactive);
    assert!(rig.take(&late).is_empty());
}

#[test]
fn a_new_virtual_topic_feeds_a_wildcard_consumer_that_was_there_before() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let reader = rig.reader(client, "Team.a.V.>");
    reload(&mut rig, "virtual_topic = [{ name = 'V.>', prefix = 'Team.*.' }]");
    rig.send(client, text("topic://V.orders", 0));
    assert_eq!(rig.texts(&reader), ["0"]);
}

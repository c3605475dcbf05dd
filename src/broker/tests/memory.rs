//! What counts against the memory limit.

use super::rig::*;

#[test]
fn the_cache_of_collectors_is_charged_and_keeps_to_its_share() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'");
    let client = rig.client();
    let reader = rig.reader(client, "Consumer.a.VirtualTopic.>");
    for round in 0..10 {
        rig.send_all(client, (0..100).map(|n| text(&format!("topic://VirtualTopic.{round}.{n}"), n)));
        assert_eq!(bodies(&rig.drain(&reader)), numbers(0..100));
        assert!((1..=64 << 10).contains(&rig.broker.memory.used()));
    }
}

#[test]
fn the_record_of_paged_in_messages_is_charged_and_bounded() {
    let mut rig = Rig::new("[limits]\nmemory = '1 MiB'\n[[policy]]\nqueue = '>'\nenable_audit = false");
    let client = rig.client();
    rig.send_all(client, (0..8000).map(|n| numbered("q", n)));
    let searcher = rig.reader_with(client, "q", selecting("n = 7999"));
    assert_eq!(bodies(&rig.drain(&searcher)), ["7999"]);
    rig.close(&searcher);
    assert!((64 << 10..256 << 10).contains(&rig.broker.memory.used()));
    assert_eq!(bodies(&rig.empty("q")), numbers(0..7999));
    assert_eq!(rig.broker.memory.used(), 0);
}

#[test]
fn the_correlation_index_is_charged_and_a_search_goes_on_beyond_it() {
    let mut rig = Rig::new("[limits]\nmemory = '32 KiB'");
    let client = rig.client();
    rig.send_all(
        client,
        (0..9000).map(|n| Message { correlation_id: Some(n.to_string().into()), ..text("q", n) }),
    );
    let searcher = rig.reader_with(client, "q", selecting("JMSCorrelationID = '8999'"));
    assert_eq!(bodies(&rig.drain(&searcher)), ["8999"]);
    rig.close(&searcher);
    assert!((2 << 10..=8 << 10).contains(&rig.broker.memory.used()));
    assert_eq!(rig.empty("q").len(), 8999);
    assert!(rig.broker.memory.used() < 3 << 10);
}

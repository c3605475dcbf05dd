//! A turn is bounded by the work that it does. These tests count units of the budget, turns and bytes.

use super::rig::*;
use crate::broker::PeerId;
use crate::broker::budget::UNITS_PER_TURN;

/// Commands, their overdraft and dispatch each have an allowance. No turn in these tests uses them all.
const UNITS_MAX: usize = 4 * UNITS_PER_TURN;

#[derive(Debug, Default)]
struct Cost {
    turns: usize,
    units: usize,
}

/// Turns until the broker rests, and checks that each turn is bounded.
fn settle(rig: &mut Rig) -> Cost {
    let mut cost = Cost::default();
    loop {
        let units = rig.broker.budget.renew();
        assert!(units <= UNITS_MAX, "a turn took {units} units");
        cost.units += units;
        if rig.broker.next_deadline().is_none_or(|deadline| deadline > rig.now) {
            return cost;
        }
        assert!(cost.turns < 10_000, "the broker never rests");
        cost.turns += 1;
        rig.turn();
    }
}

/// Hands over commands as the server does, and turns until all their work is done.
fn feed(rig: &mut Rig, peer: PeerId, commands: impl IntoIterator<Item = impl Into<Command>>) -> Cost {
    let mut cost = Cost::default();
    rig.broker.budget.renew();
    for command in commands {
        while !rig.broker.accepts_input(peer) {
            rig.broker.work().unwrap();
            rig.broker.dispatch(&mut rig.wires);
            let units = rig.broker.budget.renew();
            assert!(units <= UNITS_MAX, "a turn took {units} units");
            cost = Cost { turns: cost.turns + 1, units: cost.units + units };
        }
        rig.broker.handle(peer, command.into());
    }
    let rest = settle(rig);
    Cost { turns: cost.turns + rest.turns, units: cost.units + rest.units }
}

/// Opens a consumer for each destination and selector.
fn subscribe(
    rig: &mut Rig,
    peer: PeerId,
    all: impl Iterator<Item = (String, Option<String>)>,
) -> (Vec<Reader>, Cost) {
    let infos: Vec<ConsumerInfo> = all
        .map(|(from, selector)| ConsumerInfo {
            selector: selector.map(Text::from),
            ..rig.consumer_info(peer, &from)
        })
        .collect();
    let readers = infos.iter().map(|info| Reader { peer, id: info.consumer_id.clone().unwrap() }).collect();
    (readers, feed(rig, peer, infos))
}

fn with_selectors(rig: &mut Rig, peer: PeerId, from: &str, count: usize) -> Vec<Reader> {
    subscribe(rig, peer, (0..count).map(|n| (from.into(), Some(format!("n = {n}"))))).0
}

fn send(rig: &mut Rig, peer: PeerId, messages: impl Iterator<Item = Message>) -> Cost {
    let messages: Vec<Message> = messages.map(|message| rig.stamped(peer, message)).collect();
    feed(rig, peer, messages)
}

fn delivered(rig: &Rig, reader: &Reader) -> usize {
    rig.wires.deliveries.get(&reader.id).map_or(0, Vec::len)
}

/// Checks that a light client gets a message through in each turn, while the broker works off something else.
fn assert_served_in_each_turn(rig: &mut Rig, light: &Reader) -> usize {
    for turns in 1.. {
        rig.broker.dispatch(&mut rig.wires);
        let message = rig.stamped(light.peer, text("light", turns));
        assert!(rig.broker.accepts_input(light.peer));
        rig.broker.handle(light.peer, message.into());
        rig.broker.work().unwrap();
        rig.broker.commit().unwrap();
        rig.broker.dispatch(&mut rig.wires);
        assert_eq!(delivered(rig, light), turns);
        let units = rig.broker.budget.renew();
        assert!(units <= UNITS_MAX, "a turn took {units} units");
        if !rig.broker.ready.has_work() {
            return turns;
        }
    }
    unreachable!()
}

#[test]
fn a_queue_with_thousands_of_selectors_is_dispatched_in_slices_beside_a_light_client() {
    let mut rig = Rig::new("");
    let (heavy, light) = (rig.client(), rig.client());
    let (readers, light) = (with_selectors(&mut rig, heavy, "q", 3000), rig.reader(light, "light"));
    for n in 0..200 {
        let message = rig.stamped(heavy, numbered("q", n));
        rig.broker.handle(heavy, message.into());
    }
    assert!(assert_served_in_each_turn(&mut rig, &light) > 3);
    settle(&mut rig);
    assert!(readers[..200].iter().all(|reader| delivered(&rig, reader) == 1));
}

#[test]
fn thousands_of_dirty_backlogs_are_dispatched_in_slices_beside_a_light_client() {
    let mut rig = Rig::new("");
    let (heavy, light) = (rig.client(), rig.client());
    let readers = subscribe(&mut rig, heavy, (0..20_000).map(|_| ("topic://t".into(), None))).0;
    let light = rig.reader(light, "light");
    rig.broker.budget.renew();
    for n in 0..3 {
        let message = rig.stamped(heavy, transient("topic://t", n));
        rig.broker.handle(heavy, message.into());
    }
    assert!(assert_served_in_each_turn(&mut rig, &light) > 1);
    assert!(readers.iter().all(|reader| bodies(&rig.wires.deliveries[&reader.id]) == numbers(0..3)));
}

#[test]
fn a_long_search_among_many_selectors_does_not_hold_up_those_that_have_caught_up() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = with_selectors(&mut rig, client, "q", 2);
    send(&mut rig, client, (0..20_000).map(|_| numbered("q", -1)));
    let slow = format!("n IS NULL{}", " AND n > 0".repeat(3000));
    let late = ConsumerInfo { selector: Some(slow.into()), ..rig.consumer_info(client, "q") };
    let wanted = rig.stamped(client, numbered("q", 1));
    rig.ask(client, late);
    rig.ask(client, wanted);
    (0..10).for_each(|_| rig.turn());
    assert_eq!(delivered(&rig, &readers[1]), 1);
}

#[test]
fn clients_that_spend_the_budget_all_get_a_share_of_each_turn() {
    let mut rig = Rig::new("");
    let subscriber = rig.client();
    with_selectors(&mut rig, subscriber, "topic://t", 200);
    let senders: Vec<PeerId> = (0..40).map(|_| rig.client()).collect();
    for turn in 0..3 {
        rig.broker.budget.renew();
        for &peer in &senders {
            let mut sent = 0;
            while rig.broker.accepts_input(peer) {
                let message = rig.stamped(peer, numbered("topic://t", -1));
                rig.broker.handle(peer, message.into());
                sent += 1;
            }
            assert!(sent >= if turn == 0 || peer == senders[39] { 1 } else { 4 }, "{sent} in turn {turn}");
        }
        assert!(rig.broker.budget.renew() <= UNITS_MAX);
        rig.turn();
    }
}

#[test]
fn expired_messages_that_are_reserved_for_an_owner_are_loaded_a_slice_at_a_time() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let owner = rig.reader_with(client, "q", prefetch(1));
    rig.send(client, in_group("g", 0, "first"));
    let (first, _other) = (rig.take(&owner), rig.reader(client, "q"));
    let expiration = rig.now + 1000;
    send(&mut rig, client, (0..3000).map(|_| Message { expiration, ..in_group("g", 0, "x".repeat(10_000)) }));
    rig.advance(2000);
    rig.traffic();
    rig.ask(client, Rig::ack_of(&owner, MessageAck::STANDARD, &first));
    rig.turn();
    assert!(rig.traffic().appended < 1000);
    rig.settle();
    assert_eq!(rig.empty("ActiveMQ.DLQ").len(), 3000);
}

#[test]
fn a_subscriber_that_is_far_over_its_limit_is_trimmed_in_slices() {
    let mut rig = Rig::with_policy("pending_message_limit = 10");
    let client = rig.client();
    let reader = rig.reader_with(client, "topic://t", prefetch(1));
    for n in 0..100_000 {
        let message = rig.stamped(client, transient("topic://t", n));
        rig.broker.handle(client, message.into());
    }
    rig.turn();
    assert!(rig.broker.backlogs.iter().any(|(_, backlog)| backlog.depth() > 10));
    assert_eq!(bodies(&rig.drain(&reader))[1..], numbers(99_990..100_000));
}

#[test]
fn advisories_wait_for_a_congested_peer_but_for_a_few_about_temporary_destinations() {
    let mut rig = Rig::new("");
    let (stalled, client) = (rig.client(), rig.client());
    let queues = rig.reader(stalled, "topic://ActiveMQ.Advisory.Queue");
    let topics = "topic://ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic";
    let temporaries = rig.reader_with(stalled, topics, prefetch(i32::MAX));
    rig.wires.narrow.push(stalled);
    send(&mut rig, client, (0..10).map(|n| text(&format!("q{n}"), n)));
    assert_eq!(delivered(&rig, &queues), 1);

    let create = |n| DestinationInfo {
        connection_id: Some(connection(client)),
        destination: Some(destination(&format!("temp-queue://{}:{n}", connection(client)))),
        operation_type: DestinationInfo::ADD,
        ..Default::default()
    };
    feed(&mut rig, client, (0..5000).map(create));
    assert!((100..4000).contains(&delivered(&rig, &temporaries)));
    rig.wires.narrow.clear();
    rig.broker.decongest(stalled);
    assert_eq!((rig.take(&queues).len(), rig.take(&temporaries).len()), (10, 5000));
}

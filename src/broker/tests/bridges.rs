//! A peer that does what ActiveMQ does, or what no broker should. `tests/server/network` has the rest.

use super::rig::*;
use crate::broker::PeerId;
use crate::command::{
    BrokerId, BrokerInfo, Cacheable, Command, ConnectionId, ConsumerInfo, Message, RemoveInfo,
    RemoveSubscriptionInfo,
};

/// Dials the rig's broker with a duplex bridge.
fn dial(rig: &mut Rig, properties: &str) -> PeerId {
    let peer = rig.peer();
    let hello = BrokerInfo {
        broker_id: Some(BrokerId::new("far")),
        broker_name: Some("far".into()),
        network_connection: true,
        duplex_connection: true,
        network_properties: Some(properties.into()),
        ..Default::default()
    };
    rig.broker.handle(peer, hello.into());
    rig.broker.handle(peer, Rig::login(peer, "NC_far_outbound", "", "").into());
    rig.settle();
    peer
}

fn advise(rig: &mut Rig, peer: PeerId, payload: impl Into<Command>) {
    let advisory = transient("topic://ActiveMQ.Advisory.Consumer.Topic.t", "");
    rig.broker.handle(peer, Message { data_structure: Some(Box::new(payload.into())), ..advisory }.into());
    rig.settle();
}

fn subscriber(number: i64, topic: &str) -> ConsumerInfo {
    let consumer_id = Some(ConnectionId::new("remote").consumer(1, number));
    ConsumerInfo { consumer_id, destination: Some(destination(topic)), ..Default::default() }
}

#[test]
fn a_message_for_an_excluded_destination_is_refused() {
    let mut rig = Rig::new("");
    let peer = dial(&mut rig, "excludedDestinations=[queue\\://private]");
    assert!(rig.try_send(peer, text("private", "")).unwrap_err().message.contains("does not cross"));
    rig.send(peer, text("public", ""));
    assert_eq!((rig.exists("private"), rig.depth("public")), (false, 1));
}

#[test]
fn durable_demand_without_a_client_id_ends_with_its_subscription() {
    let mut rig = Rig::new("");
    let (peer, client) = (dial(&mut rig, ""), rig.client());
    let info = ConsumerInfo { subscription_name: Some("d".into()), ..subscriber(1, "topic://t") };
    advise(&mut rig, peer, info.clone());
    advise(
        &mut rig,
        peer,
        RemoveInfo { object_id: info.consumer_id.map(|id| id.to_object()), ..Default::default() },
    );
    assert_eq!(rig.broker.durables.subscriptions().len(), 1, "it outlasts the subscriber's connection");
    let (subscription_name, client_id) = (info.subscription_name, Some("stomp".into()));
    advise(&mut rig, peer, RemoveSubscriptionInfo { subscription_name, client_id, ..Default::default() });
    rig.send(client, text("topic://t", ""));
    assert_eq!(rig.broker.durables.subscriptions().len(), 0);
}

#[test]
fn a_peer_with_too_much_demand_or_bad_settings_is_closed_with_the_reason() {
    let mut rig = Rig::new("[limits]\nconsumers_per_connection = 10");
    let greedy = dial(&mut rig, "");
    (0..11).for_each(|number| advise(&mut rig, greedy, subscriber(number, &format!("topic://t{number}"))));
    let faulty = dial(&mut rig, "messageTTL=many");
    for (peer, reason) in [(greedy, "consumers_per_connection"), (faulty, "messageTTL")] {
        let said = format!("{:?}", rig.commands(peer));
        assert!(rig.wires.closed.contains_key(&peer) && said.contains(reason), "{said}");
    }
}

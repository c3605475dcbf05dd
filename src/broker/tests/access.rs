//! Logins and permissions.

use super::rig::*;
use crate::broker::PeerId;
use crate::config::Settings;

const SHOP: &str = "
    [[user]]
    name = 'shop'
    password = 'secret'
    groups = ['sellers']
    [[user]]
    name = 'boss'
    password = 'secret'
    groups = ['bosses']
    [[permission]]
    queue = '>'
    read = ['bosses']
    write = ['bosses']
    admin = ['bosses']
    [[permission]]
    queue = 'orders.>'
    read = ['sellers']
    write = ['sellers']
    admin = ['sellers']
    [[permission]]
    queue = 'inbox.>'
    write = ['sellers']
    [[permission]]
    topic = 'VirtualTopic.>'
    write = ['sellers']
    [[permission]]
    topic = 'ActiveMQ.Scheduler.Management'
    write = ['*']
    admin = ['*']
";

#[test]
fn a_temporary_queue_is_no_way_into_the_dead_letter_queue() {
    let (mut rig, shop, boss) = shop_and_boss();
    for (peer, letters) in [(shop, 0), (boss, 1)] {
        let name = format!("temp-queue://{}:1", connection(peer));
        rig.call(peer, DestinationInfo { destination: Some(destination(&name)), ..Default::default() })
            .unwrap();
        let reader = rig.reader(peer, &name);
        rig.send(peer, text(&name, "x"));
        let taken = rig.take(&reader);
        rig.ack(&reader, MessageAck::POISON, &taken);
        assert_eq!(rig.depth("ActiveMQ.DLQ"), letters);
    }
}

fn shop_and_boss() -> (Rig, PeerId, PeerId) {
    let mut rig = Rig::new(SHOP);
    let [shop, boss] = ["shop", "boss"].map(|user| rig.client_as(user, user, "secret").unwrap());
    (rig, shop, boss)
}

fn is_denied<T>(outcome: Result<T, Failure>) -> bool {
    outcome.is_err_and(|failure| failure.kind == FailureKind::Security)
}

#[test]
fn a_wrong_login_is_refused_gets_no_second_try_and_is_closed() {
    let mut rig = Rig::new(SHOP);
    let peer = rig.peer();
    for password in ["guess", "secret"] {
        let refusal = rig.call(peer, Rig::login(peer, "c", "shop", password)).unwrap_err();
        assert!(refusal.kind == FailureKind::Security && !refusal.message.contains(password));
    }
    assert!(is_denied(rig.try_send(peer, text("orders.x", "x"))));
    rig.advance(2000);
    assert!(rig.wires.closed.contains_key(&peer));
}

#[test]
fn composites_wildcards_and_advisories_are_no_way_round_a_permission() {
    let (mut rig, shop, boss) = shop_and_boss();
    rig.send(boss, text("salaries", "private"));
    rig.send(shop, text("orders.a,orders.b", "x"));
    assert!(is_denied(rig.try_send(shop, text("orders.a,salaries", "x"))));
    for from in [
        "salaries",
        "orders.a,salaries",
        ">",
        "*",
        "topic://ActiveMQ.Advisory.>",
        "topic://ActiveMQ.Advisory.Queue",
    ] {
        assert!(is_denied(rig.try_reader(shop, from, |_| {})), "{from}");
    }
    rig.reader(shop, "topic://ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic");
    let own = rig.reader(shop, "orders.*");
    assert_eq!(rig.take(&own).len(), 2);
}

#[test]
fn creating_a_destination_takes_the_admin_right_but_publishing_to_a_virtual_topic_does_not() {
    let (mut rig, shop, boss) = shop_and_boss();
    assert!(is_denied(rig.try_send(shop, text("inbox.new", "x"))));
    let readers = ["inbox.new", "Consumer.a.VirtualTopic.t"].map(|queue| rig.reader(boss, queue));
    rig.send(shop, text("inbox.new,topic://VirtualTopic.t", "x"));
    readers.iter().for_each(|reader| assert_eq!(rig.texts(reader), ["x"]));
}

#[test]
fn the_scheduler_shows_and_removes_only_a_users_own_kind_of_job() {
    let (mut rig, shop, boss) = shop_and_boss();
    let delayed = |to| with(text(to, to), &[("AMQ_SCHEDULED_DELAY", Primitive::Long(1000))]);
    rig.send(boss, delayed("salaries"));
    rig.send(shop, delayed("orders.x"));
    assert!(is_denied(rig.try_send(shop, delayed("salaries"))));
    for action in ["BROWSE", "REMOVEALL"] {
        let request = with(
            text("topic://ActiveMQ.Scheduler.Management", ""),
            &[("AMQ_SCHEDULER_ACTION", Primitive::String(action.as_bytes()))],
        );
        rig.send(shop, Message { reply_to: Some(destination("orders.replies")), ..request });
    }
    rig.advance(1000);
    let everything = rig.reader(boss, ">");
    assert_eq!(rig.texts(&everything), ["salaries", "orders.x"]);
}

#[test]
fn neither_the_user_id_nor_anothers_message_id_can_be_forged() {
    let (mut rig, shop, boss) = shop_and_boss();
    let reader = rig.reader(boss, "orders.x");
    let forged = with(text("orders.x", "x"), &[("JMSXUserID", Primitive::String(b"boss"))]);
    rig.send(shop, Message { user_id: Some("boss".into()), ..forged });
    let message = rig.take(&reader).remove(0);
    assert_eq!((message.property(b"JMSXUserID"), &message.user_id), (None, &Some("shop".into())));

    let message_id = rig.stamped(boss, Message::default()).message_id;
    let forged = Message { message_id, ..rig.stamped(shop, text("orders.x", "x")) };
    assert!(rig.call(shop, forged).is_err());
    let thief = rig.peer();
    assert!(is_denied(rig.call(thief, Rig::login(boss, "other", "shop", "secret"))));
}

#[test]
fn a_reload_closes_clients_that_have_lost_a_right_in_use() {
    let (mut rig, shop, boss) = shop_and_boss();
    let _readers = [shop, boss].map(|client| rig.reader(client, "orders.x"));
    rig.broker.set_access(Settings::from_toml(&SHOP.replace("read = ['sellers']", "")).unwrap().access);
    rig.settle();
    assert!(rig.wires.closed.contains_key(&shop) && !rig.wires.closed.contains_key(&boss));
}

#[test]
fn hashed_passwords_are_checked_one_at_a_time_and_only_until_the_right_one_is_known() {
    use argon2::{Algorithm, Argon2, Params, PasswordHasher, Version};
    let cheap = Argon2::new(Algorithm::Argon2id, Version::V0x13, Params::new(8, 1, 1, None).unwrap());
    let hash = cheap.hash_password(b"secret").unwrap();
    let mut rig = Rig::new(&format!("[[user]]\nname = 'shop'\npassword_hash = '{hash}'"));
    let attempts = ["wrong", "secret", "also wrong", "secret"].map(|password| {
        let peer = rig.peer();
        (peer, rig.ask(peer, Rig::login(peer, &peer.index.to_string(), "shop", password)))
    });
    let verdicts =
        |rig: &mut Rig| attempts.map(|(peer, id)| rig.answer(peer, id).map(|answer| answer.is_ok()));
    rig.settle();
    assert_eq!(verdicts(&mut rig), [Some(false), None, None, None]);
    rig.advance(250);
    assert_eq!(verdicts(&mut rig), [None, Some(true), Some(false), Some(true)]);
    assert!(rig.client_as("again", "shop", "secret").is_ok());
}

#[test]
fn a_user_cannot_use_up_the_message_ids_of_anothers_next_connection() {
    let mut rig = Rig::new(SHOP);
    let peers = [rig.peer(), rig.peer()];
    let message = rig.stamped(peers[0], text("orders.x", "x"));
    for (peer, user) in peers.into_iter().zip(["shop", "boss"]) {
        rig.call(peer, Rig::login(peers[0], user, user, "secret")).unwrap();
        rig.call(peer, message.clone()).unwrap();
        rig.broker.disconnect(peer);
    }
    let boss = rig.client_as("reader", "boss", "secret").unwrap();
    let reader = rig.reader(boss, "orders.x");
    assert_eq!(rig.take(&reader).len(), 2);
}

#[test]
fn a_subscription_made_in_advance_does_not_hear_anothers_temporary_topic() {
    let (mut rig, shop, boss) = shop_and_boss();
    let control = |name: &str, operation_type| DestinationInfo {
        destination: Some(destination(name)),
        operation_type,
        ..Default::default()
    };
    rig.call(shop, control("temp-topic://next,own", DestinationInfo::ADD)).unwrap();
    let spy = rig.reader(shop, "temp-topic://next,own");
    rig.call(shop, control("temp-topic://next", DestinationInfo::REMOVE)).unwrap();
    rig.call(boss, control("temp-topic://next", DestinationInfo::ADD)).unwrap();
    rig.send(boss, text("temp-topic://next", "private"));
    assert_eq!(rig.take(&spy), []);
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

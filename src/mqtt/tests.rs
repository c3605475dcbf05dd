use super::client::*;
use super::names::Names;
use super::properties::{self as id, Value};
use super::reason::*;
use super::wire::*;
use super::{Mqtt, Options};
use crate::config::Settings;
use crate::session::rig::Rig;

const QOS_1: u8 = 2;
const QOS_2: u8 = 4;
const RETAIN: u8 = 1;
const WILL: u8 = 4;

fn rig() -> Rig {
    Rig::new(Settings::default(), 0)
}

fn dial(rig: &mut Rig) -> usize {
    rig.connect(|id| Mqtt::new(id, Options { packet_len_max: 1 << 20, ..Options::default() }))
}

fn say(rig: &mut Rig, link: usize, bytes: &[u8]) -> Vec<Received> {
    rig.write(link, bytes);
    rig.settle();
    parse(&rig.read(link))
}

/// Returns the connection, and what has come after the `CONNACK`.
fn open(rig: &mut Rig, connect: &[u8], is_present: bool) -> (usize, Vec<Received>) {
    let link = dial(rig);
    let mut packets = say(rig, link, connect);
    assert_eq!(packets.remove(0).rest[..2], [is_present.into(), SUCCESS]);
    (link, packets)
}

fn subscriber(rig: &mut Rig, client_id: &str, filter: &str, options: u8) -> usize {
    let (link, _) = open(rig, &connect(client_id, CLEAN, &[], &[]), false);
    assert_eq!(say(rig, link, &subscribe(filter, options)).len(), 1);
    link
}

fn send(rig: &mut Rig, packets: &[Vec<u8>]) -> Vec<Received> {
    let (link, _) = open(rig, &connect("sender", CLEAN, &[], &[]), false);
    say(rig, link, &packets.concat())
}

fn topics(packets: &[Received]) -> Vec<&str> {
    packets.iter().filter(|it| it.first & 0xF0 == PUBLISH).map(|it| &*it.topic).collect()
}

fn will(topic: &str, properties: Properties<'_>) -> Vec<u8> {
    [encode(properties), text(topic), text("gone")].concat()
}

#[test]
fn every_topic_is_one_plain_destination_and_comes_back_as_it_was() {
    let (names, mut random) = (Names { is_virtual: false }, fastrand::Rng::with_seed(1));
    assert_eq!(names.destination("a/b.c").unwrap().name().to_str(), "a.b/c");
    for _ in 0..5000 {
        let topic: String = (0..random.usize(1..7))
            .map(|_| random.choice("a2C/.*>,? \t:%é😀".chars().collect::<Vec<_>>()).unwrap())
            .collect();
        let (destination, mut back) = (names.destination(&topic).unwrap(), String::new());
        names.write_topic(&destination, &mut back);
        assert_eq!((&back, destination.members().len(), destination.is_wildcard()), (&topic, 1, false));
    }
}

#[test]
fn wildcards_match_as_the_standard_says_and_leave_out_advisories() {
    let all = ["a", "a/", "a/b", "a/b/c", "/a", "a.b", "a,b"];
    let cases: [(&str, &[&str]); 6] = [
        ("#", &all),
        ("a/#", &all[..4]),
        ("a/+", &["a/", "a/b"]),
        ("+", &["a", "a.b", "a,b"]),
        ("+/a", &["/a"]),
        ("a,b", &["a,b"]),
    ];
    for (filter, expected) in cases {
        let rig = &mut rig();
        let link = subscriber(rig, "reader", filter, 0);
        send(rig, &all.map(|topic| publish(0, 0, topic, &[], b"x")));
        assert_eq!(topics(&say(rig, link, &[])), expected, "{filter}");
    }
}

#[test]
fn a_puback_waits_for_the_commit() {
    let rig = &mut rig();
    let (reader, _) = open(rig, &connect("reader", 0, &[FOR_EVER], &[]), false);
    say(rig, reader, &subscribe("t", 1));
    let (link, _) = open(rig, &connect("sender", CLEAN, &[], &[]), false);
    rig.write(link, &publish(QOS_1, 7, "t", &[], b"x"));
    (0..3).for_each(|_| rig.begin_turn().unwrap());
    assert!(rig.read(link).is_empty());
    rig.turn().unwrap();
    assert_eq!(rig.read(link), ack(PUBACK, 7));
}

#[test]
fn a_stored_session_keeps_its_subscriptions_and_messages_through_a_crash_until_a_clean_start() {
    let (rig, stored) = (&mut rig(), connect("reader", 0, &[FOR_EVER], &[]));
    let (link, _) = open(rig, &stored, false);
    say(rig, link, &[subscribe("kept/#", 1), subscribe("live", 0)].concat());
    rig.cut(link);
    send(rig, &[publish(QOS_1, 1, "kept/a", &[], b"x")]);
    rig.lose_power();
    let (link, backlog) = open(rig, &stored, true);
    send(rig, &[publish(0, 0, "live", &[], b"x")]);
    assert_eq!([topics(&backlog), topics(&say(rig, link, &[]))], [["kept/a"], ["live"]]);
    assert_eq!(open(rig, &connect("reader", CLEAN, &[], &[]), false).1, []);
    rig.lose_power();
    assert_eq!(open(rig, &stored, false).1, []);
}

#[test]
fn sessions_and_messages_expire() {
    let (rig, stored) = (&mut rig(), connect("reader", 0, &[(id::SESSION_EXPIRY, Value::Number(60))], &[]));
    let (link, _) = open(rig, &stored, false);
    say(rig, link, &subscribe("#", 1));
    rig.cut(link);
    let lasting =
        |topic, seconds| publish(QOS_1, 1, topic, &[(id::MESSAGE_EXPIRY, Value::Number(seconds))], b"");
    send(rig, &[lasting("short", 5), lasting("long", 50)]);
    rig.now += 10_000;
    let (link, backlog) = open(rig, &stored, true);
    assert_eq!(
        (topics(&backlog), &backlog[0].properties),
        (vec!["long"], &encode(&[(id::MESSAGE_EXPIRY, Value::Number(40))]))
    );
    rig.cut(link);
    rig.now += 61_000;
    assert_eq!(open(rig, &stored, false).1, []);
}

#[test]
fn retained_messages_survive_a_crash_come_under_wildcards_and_are_cleared_by_an_empty_one() {
    let rig = &mut rig();
    let sends = [("r/a", "old"), ("r/a", "new"), ("r/b", "b"), ("r/b", ""), ("other", "x")];
    send(rig, &sends.map(|(topic, payload)| publish(QOS_1 | RETAIN, 1, topic, &[], payload.as_bytes())));
    rig.lose_power();
    let (link, _) = open(rig, &connect("reader", CLEAN, &[], &[]), false);
    let packets = say(rig, link, &subscribe("r/+", 0));
    assert_eq!(topics(&packets), ["r/a"]);
    assert!(packets.iter().any(|it| it.first == PUBLISH | RETAIN && it.rest == b"new"));
    assert_eq!(say(rig, link, &subscribe("other", 0x20)).len(), 1);
}

#[test]
fn a_retained_message_that_a_stored_session_has_not_acknowledged_comes_again_after_a_crash() {
    let (rig, stored) = (&mut rig(), connect("reader", 0, &[FOR_EVER], &[]));
    send(rig, &[publish(QOS_1 | RETAIN, 1, "r", &[], b"x")]);
    let (link, _) = open(rig, &stored, false);
    assert_eq!(topics(&say(rig, link, &subscribe("r", 1))), ["r"]);
    rig.lose_power();
    assert_eq!(topics(&open(rig, &stored, true).1), ["r"]);
}

#[test]
fn similar_client_ids_have_consumer_queues_of_their_own_without_their_own_messages() {
    let (rig, options) = (&mut rig(), Options { uses_virtual_topics: true, ..Options::default() });
    let links = ["a/b", "a_b", "a.b", "a%2Eb"].map(|name| {
        let link = rig.connect(|id| Mqtt::new(id, options));
        say(rig, link, &[connect(name, 0, &[FOR_EVER], &[]), subscribe("t", 5)].concat());
        link
    });
    rig.write(links[0], &publish(QOS_1, 1, "t", &[], b"x"));
    assert_eq!(links.map(|link| topics(&say(rig, link, &[])).len()), [0, 1, 1, 1]);
}

#[test]
fn nobody_can_take_the_client_id_of_the_shared_subscriptions() {
    let rig = &mut rig();
    let link = dial(rig);
    assert_eq!(say(rig, link, &connect("$share", CLEAN, &[], &[]))[0].rest[1], CLIENT_ID_INVALID);
}

#[test]
fn a_will_that_waits_for_room_outlasts_the_return_of_its_client() {
    let rig = &mut Rig::new(Settings::default().policy("full", "max_messages", "1").unwrap(), 0);
    send(rig, &[publish(QOS_1, 1, "$queue/full", &[], b"x")]);
    let (link, _) = open(rig, &connect("device", CLEAN | WILL, &[], &will("$queue/full", &[])), false);
    rig.cut(link);
    open(rig, &connect("device", CLEAN, &[], &[]), false);
    let queue = crate::command::Destination::queue("full");
    rig.broker.remove_as_operator(&queue).unwrap();
    rig.now += 2000;
    rig.settle();
    assert_eq!(rig.broker.measure(&queue).unwrap().0.depth, 1);
}

#[test]
fn a_will_follows_a_break_or_a_take_over_but_no_goodbye() {
    let rig = &mut rig();
    let watcher = subscriber(rig, "watcher", "will/+", 0);
    let [broken, polite, displaced] = ["broken", "polite", "displaced"].map(|name| {
        open(rig, &connect(name, CLEAN | WILL, &[], &will(&format!("will/{name}"), &[])), false).0
    });
    rig.cut(broken);
    say(rig, polite, &[DISCONNECT, 0]);
    open(rig, &connect("displaced", CLEAN, &[], &[]), false);
    assert_eq!(say(rig, displaced, &[])[0].rest[0], TAKEN_OVER);
    assert_eq!(topics(&say(rig, watcher, &[])), ["will/broken", "will/displaced"]);
}

#[test]
fn a_delayed_will_is_withdrawn_by_a_return_in_time() {
    let rig = &mut rig();
    let watcher = subscriber(rig, "watcher", "will", 0);
    let login = connect("device", WILL, &[FOR_EVER], &will("will", &[(id::WILL_DELAY, Value::Number(10))]));
    for (is_present, absence, count) in [(false, 9000, 0), (true, 9000, 0), (true, 11_000, 1)] {
        let (link, _) = open(rig, &login, is_present);
        rig.cut(link);
        rig.now += absence;
        assert_eq!(say(rig, watcher, &[]).len(), count);
    }
}

#[test]
fn properties_arrive_in_their_order_with_repeated_names() {
    let rig = &mut rig();
    let link = subscriber(rig, "reader", "t", 0);
    let properties = [
        (id::RESPONSE_TOPIC, Value::Text("answers/a.b")),
        (id::CORRELATION_DATA, Value::Binary(&[0, 0xFF])),
        (id::USER_PROPERTY, Value::Pair("k", "😀")),
        (id::USER_PROPERTY, Value::Pair("content-type", "mine")),
        (id::USER_PROPERTY, Value::Pair("k", "2")),
        (id::PAYLOAD_FORMAT, Value::Number(1)),
        (id::CONTENT_TYPE, Value::Text("text/plain")),
    ];
    send(rig, &[publish(0, 0, "t", &properties, b"x")]);
    assert_eq!(say(rig, link, &[])[0].properties, encode(&properties));
}

#[test]
fn a_shared_subscription_gives_each_message_to_one_member_and_passes_on_what_a_lost_one_held() {
    let rig = &mut rig();
    let [first, second] = ["first", "second"].map(|name| subscriber(rig, name, "$share/g/t", 1));
    send(rig, &Vec::from_iter((1..=10).map(|id| publish(QOS_1, id, "t", &[], b"x"))));
    let counts = [first, second].map(|link| say(rig, link, &[]).len());
    assert!(counts[0] + counts[1] == 10 && !counts.contains(&0), "{counts:?}");
    rig.cut(first);
    assert_eq!(say(rig, second, &[]).len(), counts[0]);
}

#[test]
fn no_more_is_in_flight_than_the_client_receives() {
    let rig = &mut rig();
    let (link, _) = open(rig, &connect("reader", CLEAN, &[(id::RECEIVE_MAX, Value::Number(2))], &[]), false);
    say(rig, link, &subscribe("t", 1));
    send(rig, &Vec::from_iter((1..=5).map(|id| publish(QOS_1, id, "t", &[], b"x"))));
    let window = say(rig, link, &[]);
    assert_eq!((window.len(), say(rig, link, &ack(PUBACK, window[0].id)).len()), (2, 1));
}

#[test]
fn a_repeated_packet_at_qos_2_is_delivered_once() {
    let rig = &mut rig();
    let (link, again) = (subscriber(rig, "reader", "t", 0), publish(QOS_2, 9, "t", &[], b"x"));
    let answers = send(rig, &[again.clone(), again]);
    assert_eq!((answers.iter().filter(|it| it.first == PUBREC).count(), say(rig, link, &[]).len()), (2, 1));
}

#[test]
fn a_faulty_packet_closes_its_client_with_the_reason() {
    let alias = |number, topic| publish(0, 0, topic, &[(id::ALIAS, Value::Number(number))], b"");
    let cases = [
        (vec![0x00, 0], MALFORMED),
        (vec![PUBLISH, 0xFF, 0xFF, 0xFF, 0xFF, 1], MALFORMED),
        (vec![PUBLISH, 0xFF, 0xFF, 0xFF, 0x7F], PACKET_TOO_LARGE),
        (publish(6, 1, "t", &[], b""), MALFORMED),
        (publish(0, 0, "a\0", &[], b""), MALFORMED),
        (publish(QOS_1, 0, "t", &[], b""), PROTOCOL_ERROR),
        (publish(0, 0, "a/+", &[], b""), TOPIC_INVALID),
        (publish(0, 0, &"/".repeat(128), &[], b""), TOPIC_INVALID),
        (alias(257, "t"), ALIAS_INVALID),
        (alias(1, ""), PROTOCOL_ERROR),
        (subscribe("t", 3), PROTOCOL_ERROR),
        (connect("again", CLEAN, &[], &[]), PROTOCOL_ERROR),
        ((1..=1025).flat_map(|id| publish(QOS_2, id, "t", &[], b"")).collect(), RECEIVE_MAX_EXCEEDED),
    ];
    for (bytes, code) in cases {
        let last = send(&mut rig(), std::slice::from_ref(&bytes)).pop().unwrap();
        assert_eq!((last.first, last.rest[0]), (DISCONNECT, code), "{:?}", &bytes[..bytes.len().min(20)]);
    }
}

#[test]
fn stored_sessions_and_retained_messages_have_limits() {
    let mut settings = Settings::default();
    (settings.limits.stored_sessions, settings.limits.retained_messages) = (1, 1);
    let rig = &mut Rig::new(settings, 0);
    open(rig, &connect("first", 0, &[FOR_EVER], &[]), false);
    let second = dial(rig);
    assert_eq!(say(rig, second, &connect("second", 0, &[FOR_EVER], &[]))[0].rest[1], QUOTA_EXCEEDED);
    let answers = send(
        rig,
        &[(1, "a"), (2, "b"), (3, "a")].map(|(id, topic)| publish(QOS_1 | RETAIN, id, topic, &[], b"x")),
    );
    let refused = answers.iter().filter(|it| it.rest.first() == Some(&QUOTA_EXCEEDED));
    assert_eq!((answers.len(), Vec::from_iter(refused.map(|it| it.id))), (3, vec![2]));
}

#[test]
fn the_broker_outlives_any_damage_to_a_conversation() {
    let talk = [
        connect("c", WILL, &[FOR_EVER], &will("w", &[(id::WILL_DELAY, Value::Number(1))])),
        subscribe("a/#", 2),
        subscribe("$share/g/+/b", 1),
        publish(
            QOS_2 | RETAIN,
            1,
            "a/b",
            &[(id::ALIAS, Value::Number(1)), (id::USER_PROPERTY, Value::Pair("k", "v"))],
            b"x",
        ),
        [PUBREL, PUBREC, PUBCOMP, PUBACK].iter().flat_map(|kind| ack(*kind, 1)).collect(),
        packet(UNSUBSCRIBE, &[&[0, 1, 0], &text("a/#")]),
    ]
    .concat();
    crate::store::for_seeds(300, |seed| {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), talk.clone());
        (0..random.u8(..3)).for_each(|_| bytes[random.usize(..talk.len())] = random.u8(..));
        let rig = &mut rig();
        let link = dial(rig);
        bytes.chunks(random.usize(20..200)).for_each(|piece| _ = say(rig, link, piece));
        rig.lose_power();
        open(rig, &connect("next", CLEAN, &[], &[]), false);
    });
}

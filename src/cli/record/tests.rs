use std::collections::BTreeMap;

use super::*;
use crate::command::ConnectionId;
use crate::message::Value;

fn sent(message: Message) -> Message {
    let producer = ConnectionId::new("ID:c").producer(1, 1);
    Message::from_wire(
        message.into_wire(&Destination::queue("q"), (&producer, fastrand::i64(..)), 7).unwrap(),
    )
}

fn read_back(message: &Message) -> Message {
    sent(read(&write(message).unwrap()).unwrap().0)
}

fn every_type() -> Vec<Value> {
    let nested = BTreeMap::from([("a".into(), Value::List(vec![5_i64.into(), "5".into()]))]);
    let numbers = [
        5_i8.into(),
        5_i16.into(),
        5.into(),
        5_i64.into(),
        i64::MIN.into(),
        0.1_f32.into(),
        2.0.into(),
        f64::INFINITY.into(),
    ];
    [
        &numbers[..],
        &[Value::Null, true.into(), Value::Char(65), "é😀".into(), vec![0_u8, 255].into(), nested.into()],
    ]
    .concat()
}

#[test]
fn every_body_and_property_keeps_its_type() {
    let map: BTreeMap<_, _> = (0..).map(|index| format!("p{index}")).zip(every_type()).collect();
    let bodies = [
        Body::Empty,
        Body::Text("a\nb".into()),
        Body::Bytes(vec![0, 255]),
        Body::Map(map.clone()),
        Body::Stream(every_type()),
        Body::Object(vec![0xAC, 0xED]),
        Body::Blob("http://files/1".into()),
    ];
    for body in bodies {
        for message in [Message::new(body.clone()), Message::new(body.clone()).with_compression()] {
            let message = sent(
                message.with_properties(&map).with_group_id("g").with_group_sequence(-1).with_priority(0),
            );
            let copy = read_back(&message);
            assert_eq!((copy.body().unwrap(), copy.properties()), (body.clone(), map.clone()));
            assert_eq!(write(&copy), write(&message));
        }
    }
}

#[test]
fn what_json_cannot_spell_goes_as_bytes() {
    for content in [None, Some(vec![0, 0, 0, 3, 0xED, 0xA0, 0x80].into())] {
        let mut wire = sent(Message::text("").with_property("half", Value::Char(0xD800))).into_received();
        wire.content = content;
        let copy = read_back(&Message::from_wire(wire.clone())).into_received();
        assert_eq!((copy.content, copy.marshalled_properties), (wire.content, wire.marshalled_properties));
    }
}

#[test]
fn a_typed_line_needs_no_more_than_a_body() {
    let (message, destination) =
        read(br#" {"body": "a", "properties": {"n": 5, "big": 5000000000}} "#).unwrap();
    let message = sent(message);
    assert!(destination.is_none() && message.is_persistent() && message.timestamp().is_some());
    assert!(message.id().unwrap().starts_with("ID:c:"));
    assert_eq!(
        message.properties().into_values().collect::<Vec<_>>(),
        [Value::Long(5_000_000_000), Value::Int(5)]
    );
}

#[test]
fn a_bad_line_is_refused_by_its_field() {
    for (line, cause) in [
        (r#"["a"]"#, "a JSON object"),
        (r#"{"Body": "a"}"#, "unknown field `Body`"),
        (r#"{"body": "a", "body": "b"}"#, "duplicate field"),
        (r#"{"priority": 10}"#, "priority"),
        (r#"{"body_type": "bytes", "body": "!"}"#, "body: expected Base64"),
        (r#"{"properties": {"n": 300}, "property_types": {"n": "byte"}}"#, r#""n": 300 is not of type byte"#),
    ] {
        let error = format!("{:#}", read(line.as_bytes()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

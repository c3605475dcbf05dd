use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::command::{self, BodyKind, ConnectionId};

fn sent(message: Message) -> Result<Box<command::Message>, MessageError> {
    message.into_wire(&Destination::queue("q"), (&ConnectionId::new("c").producer(1, 1), 1), 1000)
}

fn received(kind: BodyKind, content: Vec<u8>, compressed: bool) -> Message {
    let wire = command::Message { kind, content: Some(content.into()), compressed, ..Default::default() };
    Message::from_wire(Box::new(wire))
}

fn bodies() -> Vec<Body> {
    let nested = BTreeMap::from([("😀".to_owned(), Value::List(vec!["\0😀".into(), Value::Null]))]);
    let values = vec![
        true.into(),
        1_i8.into(),
        Value::Char(0xD800),
        2_i16.into(),
        3.into(),
        4_i64.into(),
        0.5_f32.into(),
        0.25.into(),
        "\0😀".repeat(20_000).into(),
        vec![1_u8, 2].into(),
        nested.into(),
    ];
    vec![
        Body::Empty,
        Body::Text(String::new()),
        Body::Text("a\0😀é".into()),
        Body::Bytes(vec![]),
        Body::Bytes(vec![0, 255]),
        Body::Map(values.iter().enumerate().map(|(key, value)| (key.to_string(), value.clone())).collect()),
        Body::Stream(values),
        Body::Object(vec![0xAC, 0xED]),
        Body::Blob("file:///a".into()),
    ]
}

#[test]
fn every_body_comes_back_as_it_went_in() {
    for body in bodies() {
        assert_eq!(Message::new(body.clone()).body().unwrap(), body);
        #[cfg(feature = "compression")]
        assert_eq!(Message::new(body.clone()).with_compression().with_compression().body().unwrap(), body);
    }
}

#[test]
fn asking_for_the_wrong_body_names_both_types() {
    let error = Message::map([("a", 1)]).as_text().unwrap_err();
    assert_eq!(error.to_string(), "the message's body is of type map, not text");
}

#[test]
fn setting_a_property_again_replaces_it() {
    let message = Message::text("").with_property("a", 1).with_property("b", "x").with_property("a", 2_i64);
    assert_eq!(message.wire().properties().count(), 2);
    assert_eq!(message.properties(), [("a".into(), Value::Long(2)), ("b".into(), "x".into())].into());
}

#[test]
fn a_body_that_cannot_be_read_is_forwarded_unchanged() {
    let mut wire = sent(received(BodyKind::Map, b"no zlib".into(), true)).unwrap();
    (wire.redelivery_counter, wire.user_id) = (3, Some("eve".into()));
    let message = Message::from_wire(wire);
    assert!(matches!(message.body(), Err(MessageError::Unreadable(_))));
    let forwarded = sent(message).unwrap();
    assert_eq!((forwarded.content.as_deref(), forwarded.compressed), (Some(&b"no zlib"[..]), true));
    assert_eq!((forwarded.redelivery_counter, forwarded.user_id), (0, None));
}

#[test]
fn the_time_to_live_starts_at_the_send() {
    let expiration = |life| sent(Message::text("").with_time_to_live(life)).unwrap().expiration;
    assert_eq!([Duration::from_secs(2), Duration::ZERO, Duration::MAX].map(expiration), [3000, 0, i64::MAX]);
}

#[test]
fn what_the_format_has_no_room_for_is_refused_and_not_cut() {
    let long = "x".repeat(65_536);
    for message in [
        Message::text("").with_correlation_id(&long),
        Message::text("").with_property(&long, 1),
        Message::text("").with_reply_to(&Destination::queue(&long)),
        Message::map([(long.as_str(), 1)]),
    ] {
        assert!(matches!(sent(message), Err(MessageError::TooLong(_))));
    }
    assert!(sent(Message::text("").with_correlation_id(&long[1..])).is_ok());
}

#[test]
fn destinations_are_read_as_people_type_them() {
    assert_eq!(" Topic:// prices\r\n".parse(), Ok(Destination::topic("prices")));
    assert_eq!("a,topic://b".parse(), Ok(Destination::queue("a,topic://b")));
    for text in ["", " ", "queue://", "topics://a", "?a=b"] {
        assert!(matches!(text.parse::<Destination>(), Err(MessageError::InvalidDestination(_))), "{text}");
    }
}

#[cfg(feature = "compression")]
#[test]
fn a_compressed_bytes_body_has_the_length_that_it_states() {
    let stating = |len: usize| {
        let content = compression::deflate((len as u32).to_be_bytes().into(), b"body and padding");
        received(BodyKind::Bytes, content, true).body()
    };
    assert_eq!(stating(4), Ok(Body::Bytes(b"body".into())));
    assert!(stating(100).unwrap_err().to_string().contains("cut short"));
    assert!(stating(compression::INFLATED_LEN_MAX + 1).unwrap_err().to_string().contains("256 MiB"));
}

#[test]
fn a_body_that_is_cut_short_is_an_error() {
    let mut random = fastrand::Rng::with_seed(4);
    for body in bodies().into_iter().filter(|body| matches!(body, Body::Text(_) | Body::Map(_))) {
        let wire = sent(Message::new(body)).unwrap();
        let content = wire.content.unwrap();
        for _ in 0..50 {
            let cut = content[..random.usize(1..content.len())].to_vec();
            assert!(received(wire.kind, cut, false).body().is_err());
        }
    }
}

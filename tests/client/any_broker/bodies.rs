use std::collections::BTreeMap;
use std::process::Command;

use wireloop::{Body, Message, Value};

use crate::support::*;

const TEXT: &str = "a\0é€😀";

fn values() -> Vec<(&'static str, Value)> {
    vec![
        ("boolean", true.into()),
        ("byte", (-1_i8).into()),
        ("short", (-2_i16).into()),
        ("int", (-3).into()),
        ("long", i64::MIN.into()),
        ("float", 0.5_f32.into()),
        ("double", 0.1.into()),
        ("string", TEXT.into()),
        ("char", Value::Char(0x20AC)),
        ("bytes", vec![0_u8, 255].into()),
    ]
}

/// The same as in tests/interop/rust/Relay.java.
fn samples() -> Vec<Message> {
    let nested = BTreeMap::from([(TEXT.to_owned(), Value::List(vec![TEXT.into(), 1.into()]))]);
    let long = "€".repeat(30_000);
    let plain = [
        Message::new(Body::Empty),
        Message::text(TEXT),
        Message::bytes([0, 1, 255]),
        Message::map(values().into_iter().chain([("nested", nested.into()), ("big", long.into())])),
        Message::new(Body::Stream(values().into_iter().map(|(_, value)| value).collect())),
        Message::new(Body::Object(b"\xAC\xED\x00\x05t\x00\x02hi\x79".into())),
    ];
    let with_properties = |message: Message| {
        values()
            .into_iter()
            .take(8)
            .fold(message, |message, (name, value)| message.with_property(name, value))
    };
    plain.clone().into_iter().chain(plain.map(Message::with_compression)).map(with_properties).collect()
}

/// `WIRELOOP_TEST_RELAY` names a program that checks the samples and sends its own. Else the client forwards them.
#[test]
fn every_type_of_body_and_property_comes_back_from_a_relay() {
    let (broker, out, back) = (Broker::start(), new_queue(), new_queue());
    let connection = broker.connect();
    samples().into_iter().for_each(|sample| connection.send(&out, sample).unwrap());
    match std::env::var_os("WIRELOOP_TEST_RELAY") {
        Some(relay) => {
            let status =
                Command::new(relay).args([&broker.url, &*out.name(), &*back.name()]).status().unwrap();
            assert!(status.success());
        }
        None => broker.drain(&out).into_iter().for_each(|message| connection.send(&back, message).unwrap()),
    }
    let returned = broker.drain(&back);
    assert_eq!(returned.len(), samples().len());
    for (returned, sample) in returned.iter().zip(samples()) {
        assert_eq!(returned.properties(), sample.properties());
        assert_eq!(returned.body(), sample.body());
    }
}

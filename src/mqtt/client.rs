//! Writes and reads packets as an MQTT 5 client does, for the tests and the simulator.

use super::properties::{self, SESSION_EXPIRY, Value};
use super::wire::*;

pub const FOR_EVER: (u8, Value<'_>) = (SESSION_EXPIRY, Value::Number(u32::MAX));
pub const CLEAN: u8 = 2;

pub type Properties<'a> = &'a [(u8, Value<'a>)];

pub fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    put_packet(&mut out, first, parts);
    out
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn encode(properties: Properties<'_>) -> Vec<u8> {
    properties::encode(properties.iter().copied())
}

/// `rest` is what the flags announce, such as a will.
pub fn connect(client_id: &str, flags: u8, properties: Properties<'_>, rest: &[u8]) -> Vec<u8> {
    packet(CONNECT, &[b"\0\x04MQTT\x05", &[flags, 0, 0], &encode(properties), &text(client_id), rest])
}

pub fn subscribe(filter: &str, options: u8) -> Vec<u8> {
    packet(SUBSCRIBE, &[&[0xFF, 0xFF, 0], &text(filter), &[options]])
}

/// The flags have the QoS in their second and third bits.
pub fn publish(flags: u8, id: u16, topic: &str, properties: Properties<'_>, payload: &[u8]) -> Vec<u8> {
    let id = id.to_be_bytes();
    packet(
        PUBLISH | flags,
        &[&text(topic), if flags & 6 > 0 { &id } else { &[] }, &encode(properties), payload],
    )
}

pub fn ack(kind: u8, id: u16) -> Vec<u8> {
    packet(kind, &[&id.to_be_bytes()])
}

/// A packet from the broker. Only a `PUBLISH` has a topic and properties.
#[derive(Debug, Default, PartialEq)]
pub struct Received {
    pub first: u8,
    pub id: u16,
    pub topic: String,
    pub properties: Vec<u8>,
    pub rest: Vec<u8>,
}

pub fn parse(mut input: &[u8]) -> Vec<Received> {
    let next = || {
        let (start, end) = frame(input).unwrap()?;
        let bytes = input.split_off(..end).unwrap();
        let (mut reader, mut packet) =
            (Reader(&bytes[start..]), Received { first: bytes[0], ..Received::default() });
        match packet.first {
            PUBLISH..PUBACK => {
                packet.topic = reader.text().unwrap().into();
                packet.id = if packet.first & 6 > 0 { reader.short().unwrap() } else { 0 };
                let (whole, len) = (reader.0, reader.number().unwrap() as usize);
                reader.take(len).unwrap();
                packet.properties = whole[..whole.len() - reader.0.len()].into();
            }
            PUBACK..=UNSUBACK => packet.id = reader.short().unwrap(),
            _ => {}
        }
        Some(Received { rest: reader.0.into(), ..packet })
    };
    std::iter::from_fn(next).collect()
}

//! Reads from a message what a `PUBLISH` has of it.

use std::borrow::Cow;

use bytes::Bytes;

use super::incoming::{CONTENT_TYPE, PAYLOAD_FORMAT, QOS};
use super::names::Names;
use super::properties::{self as id, Value, put};
use crate::command::primitive::{Entries, Primitive, Values};
use crate::command::{BodyKind, Message, Millis, Text};
use crate::session::{binary_id, body};

#[derive(Clone, Copy)]
pub struct Marks {
    pub qos: u8,
    /// Whether the message was published to be retained, and whether this is the retained copy.
    pub is_retain: bool,
    pub is_replay: bool,
    /// Whether there are properties besides those that these marks are read from.
    has_more: bool,
    is_from_mqtt: bool,
}

impl Marks {
    /// A message of another protocol has QoS 1 if it is persistent, and otherwise 0.
    #[inline]
    pub fn of(message: &Message) -> Self {
        let mut marks = Self {
            qos: message.persistent.into(),
            is_retain: false,
            is_replay: false,
            has_more: false,
            is_from_mqtt: false,
        };
        for property in message.properties().map_while(Result::ok) {
            match property {
                (QOS, Primitive::Int(qos @ 0..=2)) => (marks.qos, marks.is_from_mqtt) = (qos as u8, true),
                (name, value) if name == Message::RETAIN.as_bytes() => {
                    marks.is_retain = matches!(value, Primitive::Bool(true) | Primitive::String(b"true"))
                }
                (name, Primitive::Bool(true)) if name == Message::RETAINED.as_bytes() => {
                    marks.is_replay = true
                }
                _ => marks.has_more = true,
            }
        }
        marks
    }
}

/// A body that cannot be inflated is passed on as it is stored.
#[inline]
pub fn payload(message: &Message, len_max: usize) -> Cow<'_, Bytes> {
    if let (BodyKind::Bytes, false, Some(content)) = (message.kind, message.compressed, &message.content) {
        return Cow::Borrowed(content);
    }
    Cow::Owned(match (message.kind, body::inflated(message, len_max)) {
        (_, Err(_)) => message.content.clone().unwrap_or_default(),
        (BodyKind::Text, Ok(content)) => body::to_text(&content),
        (BodyKind::Map, Ok(content)) => to_text(Primitive::Map(&content)).into_owned().into(),
        (BodyKind::Stream, Ok(content)) => list_to_text(Values::of_stream(&content)).into(),
        (_, Ok(content)) => content,
    })
}

/// Appends the message's properties. `now` is needed for the time that it has left.
#[inline]
pub fn put_properties(out: &mut Vec<u8>, message: &Message, marks: Marks, names: Names, now: Millis) {
    if message.expiration > 0 {
        let seconds = (message.expiration.saturating_sub(now).max(0) as u64).div_ceil(1000);
        put(out, id::MESSAGE_EXPIRY, Value::Number(seconds.try_into().unwrap_or(u32::MAX)));
    }
    if let Some(reply_to) = &message.reply_to {
        let mut topic = String::new();
        names.write_topic(reply_to, &mut topic);
        put(out, id::RESPONSE_TOPIC, Value::Text(&topic));
    }
    if let Some(text) = message.correlation_id.as_ref().map(Text::to_str) {
        put(
            out,
            id::CORRELATION_DATA,
            Value::Binary(binary_id::from_text(&text).as_deref().unwrap_or(text.as_bytes())),
        );
    }
    let (mut format, mut content_type) = ((message.kind == BodyKind::Text).then_some(1), None);
    let mut are_users = false;
    for (name, value) in message.properties().map_while(Result::ok).take_while(|_| marks.has_more) {
        match (name, value) {
            (QOS, _) => are_users = marks.is_from_mqtt,
            (PAYLOAD_FORMAT, Primitive::Int(given @ 0..=1)) => format = Some(given as u32),
            (CONTENT_TYPE, _) if !are_users => content_type = Some(to_text(value)),
            _ if [Message::RETAIN, Message::RETAINED].iter().any(|it| it.as_bytes() == name) => {}
            _ => put(out, id::USER_PROPERTY, Value::Pair(&Text::decode(name), &to_text(value))),
        }
    }
    format.into_iter().for_each(|format| put(out, id::PAYLOAD_FORMAT, Value::Number(format)));
    content_type.into_iter().for_each(|text| put(out, id::CONTENT_TYPE, Value::Text(&text)));
}

/// Writes a value as Java's `toString` does, but bytes as numbers.
fn to_text(value: Primitive<'_>) -> Cow<'_, str> {
    Cow::Owned(match value {
        Primitive::String(text) => return Text::decode(text),
        Primitive::Null => "null".into(),
        Primitive::Bool(value) => value.to_string(),
        Primitive::Char(unit) => String::from_utf16_lossy(&[unit]),
        Primitive::Float(value) => format!("{value:?}"),
        Primitive::Double(value) => format!("{value:?}"),
        Primitive::Bytes(bytes) => format!("{bytes:?}"),
        Primitive::List(list) => list_to_text(Values::of_list(list)),
        Primitive::Map(map) => {
            let entries = Entries::of(map)
                .map_while(Result::ok)
                .map(|(name, value)| format!("{}={}", Text::decode(name), to_text(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        whole => whole.as_integer().unwrap_or_default().to_string(),
    })
}

fn list_to_text(values: Values<'_>) -> String {
    format!("[{}]", values.map_while(Result::ok).map(to_text).collect::<Vec<_>>().join(", "))
}

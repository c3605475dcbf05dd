//! Encodes a message for an AMQP consumer: from its original if it has one, and otherwise as ActiveMQ does.

use std::borrow::Cow;

use bytes::Bytes;

use super::codes::*;
use super::convert::*;
use super::decode::Value;
use super::encode::{BINARY, MAP, STRING, put, put_composite, put_compound, put_descriptor, put_size};
use crate::command::primitive::{Primitive, Values};
use crate::command::{BodyKind, Destination, Message, Millis, Text};
use crate::session::body;

const DEFAULT_PRIORITY: u8 = 4;

/// Appends all that precedes the body's bytes to `head`, and returns those and what follows them.
#[inline]
pub fn encode_message<'a>(
    message: &'a Message,
    redeliveries: i32,
    now: Millis,
    len_max: usize,
    head: &mut Vec<u8>,
) -> (Cow<'a, Bytes>, Cow<'a, [u8]>) {
    let priority = message.clamped_priority();
    if message.persistent || priority != DEFAULT_PRIORITY || message.expiration > 0 || redeliveries > 0 {
        let ttl = (message.expiration > 0)
            .then(|| message.expiration.saturating_sub(now).clamp(1, u32::MAX.into()) as u32);
        let count = Value::Uint(redeliveries.max(0) as u32);
        let fields = [
            Value::Bool(message.persistent),
            Value::Ubyte(priority),
            ttl.map_or(Value::Null, Value::Uint),
            Value::Null,
            count,
        ];
        put_composite(head, HEADER, &fields);
    }
    let Some((gap, before, after)) = message.original().and_then(split_original) else {
        let (body, tail) = transform(message, len_max, head);
        return (Cow::Owned(body), Cow::Owned(tail));
    };
    head.extend_from_slice(before);
    let body = match (gap, &message.content) {
        (gap::CONTENT, Some(content)) => Cow::Borrowed(content),
        (gap::TEXT, Some(content)) => Cow::Owned(body::to_text(content)),
        _ => Cow::default(),
    };
    (body, Cow::Borrowed(after))
}

#[inline]
fn split_original(original: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&[gap, a, b, c, d], rest) = original.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)
        .map(|(before, after)| (gap, before, after))
}

fn transform(message: &Message, len_max: usize, head: &mut Vec<u8>) -> (Bytes, Vec<u8>) {
    // A body that cannot be inflated is passed on as it is stored.
    let (kind, content) = match body::inflated(message, len_max) {
        Ok(content) => (message.kind, content),
        Err(_) => (BodyKind::Bytes, message.content.clone().unwrap_or_default()),
    };
    if kind == BodyKind::Bytes && message.property(NATIVE) == Some(Primitive::Bool(true)) {
        return (content, Vec::new());
    }
    let properties = || message.properties().map_while(Result::ok);
    let named = |prefix| {
        properties().filter_map(move |(name, value)| Some((name.strip_prefix::<[u8]>(prefix)?, value)))
    };
    let kind_of = |destination: &Destination| Primitive::Byte(destination.kind() as i8);
    let hints = [
        (&b"x-opt-jms-msg-type"[..], Some(Primitive::Byte(jms_type_of(kind)))),
        (b"x-opt-jms-dest", message.destination.as_ref().map(kind_of)),
        (b"x-opt-jms-reply-to", message.reply_to.as_ref().map(kind_of)),
    ];
    let hints = hints.into_iter().filter_map(|(name, value)| Some((name, value?)));
    put_section(head, MESSAGE_ANNOTATIONS, hints.chain(named(ANNOTATION)));
    put_properties(head, message, kind);
    put_section(head, APPLICATION_PROPERTIES, properties().filter(|(name, _)| !name.starts_with(PREFIX)));
    let mut tail = Vec::new();
    put_section(&mut tail, FOOTER, named(FOOTNOTE));
    (put_body(head, message, kind, content), tail)
}

/// Qpid JMS takes a map or a list without this for an `ObjectMessage`.
fn jms_type_of(kind: BodyKind) -> i8 {
    match kind {
        BodyKind::Empty | BodyKind::Blob => 0,
        BodyKind::Object => 1,
        BodyKind::Map => 2,
        BodyKind::Bytes => 3,
        BodyKind::Stream => 4,
        BodyKind::Text => 5,
    }
}

/// A map may have a key only once, and the last one counts, as in Java.
fn put_section<'a>(
    out: &mut Vec<u8>,
    descriptor: u64,
    entries: impl Iterator<Item = (&'a [u8], Primitive<'a>)>,
) {
    let entries: std::collections::BTreeMap<_, _> = entries.collect();
    if !entries.is_empty() {
        put_descriptor(out, descriptor);
        put_compound(out, MAP, |out| {
            put_entries(out, entries.into_iter(), descriptor != APPLICATION_PROPERTIES)
        });
    }
}

fn put_properties(out: &mut Vec<u8>, message: &Message, kind: BodyKind) {
    let text = |text: &Option<Text>| text.as_ref().map(|text| text.to_str().into_owned());
    let id = message.message_id.as_ref().map(|id| text(&id.text_view).unwrap_or_else(|| id.to_string()));
    let [to, reply_to] =
        [&message.destination, &message.reply_to].map(|it| it.as_ref().map(Destination::qualified_name));
    let [user, subject, correlation, group] =
        [&message.user_id, &message.jms_type, &message.correlation_id, &message.group_id].map(text);
    let [content_type, content_encoding, reply_to_group] = [CONTENT_TYPE, CONTENT_ENCODING, REPLY_TO_GROUP]
        .map(|name| match message.property(name) {
            Some(Primitive::String(text)) => Some(Text::decode(text)),
            _ => None,
        });
    let content_type = if kind == BodyKind::Object {
        Some(SERIALIZED_OBJECT)
    } else {
        content_type.as_deref().map(str::as_bytes)
    };
    let time = |time: Millis| if time > 0 { Value::Timestamp(time) } else { Value::Null };
    let [mut binary_id, mut binary_correlation] = Default::default();
    let fields = [
        id.as_deref().map_or(Value::Null, |id| id_from_text(id, &mut binary_id)),
        user.as_deref().map_or(Value::Null, |user| Value::Binary(user.as_bytes())),
        to.as_deref().map_or(Value::Null, Value::String),
        subject.as_deref().map_or(Value::Null, Value::String),
        reply_to.as_deref().map_or(Value::Null, Value::String),
        correlation.as_deref().map_or(Value::Null, |id| id_from_text(id, &mut binary_correlation)),
        content_type.map_or(Value::Null, Value::Symbol),
        content_encoding.as_deref().map_or(Value::Null, |name| Value::Symbol(name.as_bytes())),
        time(message.expiration),
        time(message.timestamp),
        group.as_deref().map_or(Value::Null, Value::String),
        if message.group_sequence == 0 { Value::Null } else { Value::Uint(message.group_sequence as u32) },
        reply_to_group.as_deref().map_or(Value::Null, Value::String),
    ];
    put_composite(out, PROPERTIES, &fields);
}

/// Writes the body's section, but for the bytes of a text or a binary, which it returns.
fn put_body(out: &mut Vec<u8>, message: &Message, kind: BodyKind, content: Bytes) -> Bytes {
    let came_as = |encoding: Encoding| message.property(ENCODING) == Some(Primitive::Short(encoding as i16));
    let (descriptor, code, bytes) = match kind {
        BodyKind::Bytes | BodyKind::Object => {
            (if came_as(Encoding::Binary) { VALUE } else { DATA }, BINARY, content)
        }
        BodyKind::Text if came_as(Encoding::Data) => (DATA, BINARY, body::to_text(&content)),
        BodyKind::Text if !content.is_empty() => {
            let text = body::to_text(&content);
            let repaired =
                if let Cow::Owned(repaired) = Text::decode(&text) { Some(repaired.into()) } else { None };
            (VALUE, STRING, repaired.unwrap_or(text))
        }
        _ => {
            put_descriptor(
                out,
                if kind == BodyKind::Stream && came_as(Encoding::Sequence) { SEQUENCE } else { VALUE },
            );
            match kind {
                BodyKind::Map => put_primitive(out, Primitive::Map(&content)),
                BodyKind::Stream => put_values(out, Values::of_stream(&content)),
                _ => put(out, Value::Null),
            }
            return Bytes::new();
        }
    };
    put_descriptor(out, descriptor);
    put_size(out, code, bytes.len());
    bytes
}

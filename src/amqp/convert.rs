//! Converts values and ids between AMQP and JMS, and names the properties that hold what JMS has no field for.

use std::borrow::Cow;

use super::decode::{Items, Value};
use super::encode::{LIST, MAP, put, put_compound};
use crate::command::Text;
use crate::command::primitive::{Entries, Primitive, Values, encode_key};
use crate::session::binary_id;

pub const PREFIX: &[u8] = b"JMS_AMQP_";
pub const ANNOTATION: &[u8] = b"JMS_AMQP_MA_";
pub const FOOTNOTE: &[u8] = b"JMS_AMQP_FT_";
pub const NATIVE: &[u8] = b"JMS_AMQP_NATIVE";
pub const ENCODING: &[u8] = b"JMS_AMQP_ORIGINAL_ENCODING";
pub const CONTENT_TYPE: &[u8] = b"JMS_AMQP_ContentType";
pub const CONTENT_ENCODING: &[u8] = b"JMS_AMQP_ContentEncoding";
pub const REPLY_TO_GROUP: &[u8] = b"JMS_AMQP_ReplyToGroupID";
pub const SERIALIZED_OBJECT: &[u8] = b"application/x-java-serialized-object";
/// JMS's maps and lists may nest less deeply than AMQP's.
const DEPTH_MAX: usize = 30;

/// The section that a body has come in. The discriminants are ActiveMQ's.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    None = 1,
    Data,
    Sequence,
    Null,
    String,
    Binary,
    Map,
    List,
}

/// The first byte of a message's original says what stands between its two parts.
pub mod gap {
    pub const NOTHING: u8 = 0;
    pub const CONTENT: u8 = 1;
    pub const TEXT: u8 = 2;
}

/// Appends a value with its tag, or returns `None` if JMS has nothing like it. Only a stream has modified UTF-8.
pub fn put_as_primitive(out: &mut Vec<u8>, value: Value<'_>, is_stream: bool, depth: usize) -> Option<()> {
    let text;
    let primitive = match value {
        Value::Null => Primitive::Null,
        Value::Bool(value) => Primitive::Bool(value),
        Value::Byte(value) => Primitive::Byte(value),
        Value::Short(value) => Primitive::Short(value),
        Value::Int(value) => Primitive::Int(value),
        Value::Long(value) | Value::Timestamp(value) => Primitive::Long(value),
        Value::Ubyte(value) => value.try_into().map_or(Primitive::Short(value.into()), Primitive::Byte),
        Value::Ushort(value) => value.try_into().map_or(Primitive::Int(value.into()), Primitive::Short),
        Value::Uint(value) => value.try_into().map_or(Primitive::Long(value.into()), Primitive::Int),
        Value::Ulong(value) => Primitive::Long(value as i64),
        Value::Float(value) => Primitive::Float(value),
        Value::Double(value) => Primitive::Double(value),
        Value::Char(value) => Primitive::Char(value.try_into().ok()?),
        Value::Binary(bytes) => Primitive::Bytes(bytes),
        Value::String(value) if is_stream => {
            text = Text::encode(value);
            Primitive::String(&text)
        }
        Value::String(value) => Primitive::String(value.as_bytes()),
        Value::Symbol(name) => Primitive::String(name),
        Value::Uuid(bytes) => {
            text = uuid_to_text(bytes).into_bytes().into();
            Primitive::String(&text)
        }
        Value::Map(items) if depth < DEPTH_MAX => {
            Primitive::Map(&[]).encode(out);
            return put_as_map(out, items, depth + 1);
        }
        Value::List(mut items) if depth < DEPTH_MAX => {
            Primitive::List(&items.count.to_be_bytes()).encode(out);
            return (0..items.count)
                .try_for_each(|_| put_as_primitive(out, items.value().ok()?, false, depth + 1));
        }
        _ => return None,
    };
    primitive.encode(out);
    Some(())
}

pub fn put_as_map(out: &mut Vec<u8>, mut items: Items<'_>, depth: usize) -> Option<()> {
    out.extend((items.count / 2).to_be_bytes());
    while let Some((key, value)) = items.entry().ok()? {
        encode_key(&key_of(key)?, out);
        put_as_primitive(out, value, false, depth)?;
    }
    Some(())
}

#[inline]
pub fn key_of(key: Value<'_>) -> Option<Cow<'_, [u8]>> {
    let key = match key {
        Value::String(name) => Text::encode(name),
        Value::Symbol(name) => Text::encode(str::from_utf8(name).ok()?),
        _ => return None,
    };
    Some(key).filter(|key| key.len() <= i16::MAX as usize)
}

pub fn put_primitive(out: &mut Vec<u8>, primitive: Primitive<'_>) {
    match primitive {
        Primitive::Null => put(out, Value::Null),
        Primitive::Bool(value) => put(out, Value::Bool(value)),
        Primitive::Byte(value) => put(out, Value::Byte(value)),
        Primitive::Char(value) => put(out, Value::Char(value.into())),
        Primitive::Short(value) => put(out, Value::Short(value)),
        Primitive::Int(value) => put(out, Value::Int(value)),
        Primitive::Long(value) => put(out, Value::Long(value)),
        Primitive::Double(value) => put(out, Value::Double(value)),
        Primitive::Float(value) => put(out, Value::Float(value)),
        Primitive::String(text) => put(out, Value::String(&Text::decode(text))),
        Primitive::Bytes(bytes) => put(out, Value::Binary(bytes)),
        Primitive::Map(map) => {
            put_compound(out, MAP, |out| put_entries(out, Entries::of(map).map_while(Result::ok), false))
        }
        Primitive::List(list) => put_values(out, Values::of_list(list)),
    }
}

/// Returns the count of the elements.
pub fn put_entries<'a>(
    out: &mut Vec<u8>,
    entries: impl Iterator<Item = (&'a [u8], Primitive<'a>)>,
    are_symbols: bool,
) -> u32 {
    entries.fold(0, |count, (key, value)| {
        let name = Text::decode(key);
        put(out, if are_symbols { Value::Symbol(name.as_bytes()) } else { Value::String(&name) });
        put_primitive(out, value);
        count + 2
    })
}

pub fn put_values(out: &mut Vec<u8>, values: Values<'_>) {
    put_compound(out, LIST, |out| {
        values.map_while(Result::ok).map(|value| put_primitive(out, value)).count() as u32
    });
}

fn uuid_to_text(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}

/// Writes a message id or a correlation id as ActiveMQ does.
pub fn id_to_text(id: Value<'_>) -> Option<Text> {
    Some(match id {
        Value::String(text) if text.starts_with("AMQP_") => format!("AMQP_STRING:{text}").into(),
        Value::String(text) => text.into(),
        Value::Ulong(number) => format!("AMQP_ULONG:{number}").into(),
        Value::Uuid(bytes) => format!("AMQP_UUID:{}", uuid_to_text(bytes)).into(),
        Value::Binary(bytes) => binary_id::to_text(bytes).into(),
        _ => return None,
    })
}

/// A JMS client may have put `ID:` in front, by taking a message's id for its reply's correlation id.
pub fn id_from_text<'a>(text: &'a str, binary: &'a mut Vec<u8>) -> Value<'a> {
    let bare = text.strip_prefix("ID:").unwrap_or(text);
    let typed = match bare.split_once(':') {
        Some(("AMQP_STRING", rest)) => Some(Value::String(rest)),
        Some(("AMQP_ULONG", rest)) => rest.parse().ok().map(Value::Ulong),
        Some(("AMQP_UUID", rest)) => {
            u128::from_str_radix(&rest.replace('-', ""), 16).ok().map(|it| Value::Uuid(it.to_be_bytes()))
        }
        _ => binary_id::from_text(bare).map(|bytes| {
            *binary = bytes;
            Value::Binary(binary)
        }),
    };
    typed.unwrap_or(Value::String(text))
}

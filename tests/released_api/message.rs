//! Messages and destinations, at the root of the crate.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use wireloop::{Body, Destination, Message, MessageError, Value};

use crate::AutoTraits;

implements!(Body: AutoTraits + Clone + Debug + PartialEq);
const _: Body = Body::Empty;
const _: fn(String) -> Body = Body::Text;
const _: fn(Vec<u8>) -> Body = Body::Bytes;
const _: fn(BTreeMap<String, Value>) -> Body = Body::Map;
const _: fn(Vec<Value>) -> Body = Body::Stream;
const _: fn(Vec<u8>) -> Body = Body::Object;
const _: fn(String) -> Body = Body::Blob;

implements!(Destination: AutoTraits + Clone + PartialEq + Eq + Hash + FromStr<Err = MessageError> + Display + Debug);
const _: fn(&str) -> Destination = Destination::queue;
const _: fn(&str) -> Destination = Destination::topic;
const _: fn(&Destination) -> Cow<'_, str> = Destination::name;
const _: fn(&Destination) -> bool = Destination::is_queue;
const _: fn(&Destination) -> bool = Destination::is_topic;
const _: fn(&Destination) -> bool = Destination::is_temporary;

implements!(Message: AutoTraits + Clone + Debug);
const _: fn(Body) -> Message = Message::new;
const _: fn(Message, bool) -> Message = Message::with_persistence;
const _: fn(Message, u8) -> Message = Message::with_priority;
const _: fn(Message, Duration) -> Message = Message::with_time_to_live;
const _: fn(Message, &str) -> Message = Message::with_correlation_id;
const _: fn(Message, &Destination) -> Message = Message::with_reply_to;
const _: fn(Message, &str) -> Message = Message::with_jms_type;
const _: fn(Message, &str) -> Message = Message::with_group_id;
const _: fn(Message, i32) -> Message = Message::with_group_sequence;
#[cfg(feature = "compression")]
const _: fn(Message) -> Message = Message::with_compression;
const _: fn(&Message) -> Result<Body, MessageError> = Message::body;
const _: fn(&Message) -> Result<Cow<'_, str>, MessageError> = Message::as_text;
const _: fn(&Message) -> Result<Cow<'_, [u8]>, MessageError> = Message::as_bytes;
const _: fn(&Message) -> Result<BTreeMap<String, Value>, MessageError> = Message::to_map;
const _: fn(&Message, &str) -> Option<Value> = Message::property;
const _: fn(&Message) -> BTreeMap<String, Value> = Message::properties;
const _: fn(&Message) -> Option<String> = Message::id;
const _: fn(&Message) -> Option<Destination> = Message::destination;
const _: fn(&Message) -> bool = Message::is_persistent;
const _: fn(&Message) -> u8 = Message::priority;
const _: fn(&Message) -> Option<SystemTime> = Message::timestamp;
const _: fn(&Message) -> Option<SystemTime> = Message::expiration;
const _: fn(&Message) -> Option<Cow<'_, str>> = Message::correlation_id;
const _: fn(&Message) -> Option<Destination> = Message::reply_to;
const _: fn(&Message) -> Option<Cow<'_, str>> = Message::jms_type;
const _: fn(&Message) -> Option<Cow<'_, str>> = Message::group_id;
const _: fn(&Message) -> i32 = Message::group_sequence;
const _: fn(&Message) -> Option<Cow<'_, str>> = Message::user_id;
const _: fn(&Message) -> u32 = Message::redeliveries;

fn _message_text(text: impl AsRef<str>) -> Message {
    Message::text(text)
}

fn _message_bytes(bytes: impl Into<Vec<u8>>) -> Message {
    Message::bytes(bytes)
}

fn _message_map<K: Into<String>, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> Message {
    Message::map(entries)
}

fn _message_with_property(this: Message, name: &str, value: impl Into<Value>) -> Message {
    Message::with_property(this, name, value)
}

implements!(MessageError: AutoTraits + Clone + Debug + PartialEq + Eq + Display + std::error::Error);
const _: fn(&'static str, &'static str) -> MessageError =
    |expected, found| MessageError::WrongBody { expected, found };
const _: fn(String) -> MessageError = MessageError::Unreadable;
const _: fn(&'static str) -> MessageError = MessageError::TooLong;
const _: fn(String) -> MessageError = MessageError::InvalidDestination;

implements!(Value: AutoTraits + Clone + Debug + PartialEq);
const _: Value = Value::Null;
const _: fn(&Value) -> Option<bool> = Value::as_bool;
const _: fn(&Value) -> Option<i64> = Value::as_i64;
const _: fn(&Value) -> Option<f64> = Value::as_f64;
const _: fn(&Value) -> Option<&str> = Value::as_str;
const _: fn(bool) -> Value = Value::Bool;
const _: fn(i8) -> Value = Value::Byte;
const _: fn(u16) -> Value = Value::Char;
const _: fn(i16) -> Value = Value::Short;
const _: fn(i32) -> Value = Value::Int;
const _: fn(i64) -> Value = Value::Long;
const _: fn(f32) -> Value = Value::Float;
const _: fn(f64) -> Value = Value::Double;
const _: fn(String) -> Value = Value::String;
const _: fn(Vec<u8>) -> Value = Value::Bytes;
const _: fn(Vec<Value>) -> Value = Value::List;
const _: fn(BTreeMap<String, Value>) -> Value = Value::Map;
const _: fn(bool) -> Value = From::from;
const _: fn(i8) -> Value = From::from;
const _: fn(i16) -> Value = From::from;
const _: fn(i32) -> Value = From::from;
const _: fn(i64) -> Value = From::from;
const _: fn(u32) -> Value = From::from;
const _: fn(f32) -> Value = From::from;
const _: fn(f64) -> Value = From::from;
const _: fn(&str) -> Value = |borrowed| Value::from(borrowed);
const _: fn(String) -> Value = From::from;
const _: fn(Cow<'_, str>) -> Value = |borrowed| Value::from(borrowed);
const _: fn(&[u8]) -> Value = |borrowed| Value::from(borrowed);
const _: fn(Vec<u8>) -> Value = From::from;
const _: fn(Vec<Value>) -> Value = From::from;
const _: fn(BTreeMap<String, Value>) -> Value = From::from;

//! Formats a message as one line.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::message::{Body, Destination, Message, MessageError, Value};

/// Formats only the body: text and bytes as they are, and structured bodies as JSON.
pub fn body(message: &Message) -> Result<Vec<u8>, MessageError> {
    Ok(match message.body()? {
        Body::Empty => Vec::new(),
        Body::Text(text) | Body::Blob(text) => text.into(),
        Body::Bytes(bytes) | Body::Object(bytes) => bytes,
        structured => typed_body(structured).1.to_string().into(),
    })
}

/// Formats the whole message as JSON. Headers that are not set are left out.
pub fn record(message: &Message) -> Result<Vec<u8>, MessageError> {
    let millis =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|it| it.as_millis() as u64);
    let name = |destination: Destination| destination.wire().qualified_name();
    let (body_type, body) = typed_body(message.body()?);
    let mut record = json!({
        "id": message.id(),
        "destination": message.destination().map(name),
        "timestamp": message.timestamp().and_then(millis),
        "expiration": message.expiration().and_then(millis),
        "persistent": message.is_persistent(),
        "priority": message.priority(),
        "redeliveries": message.redeliveries(),
        "correlation_id": message.correlation_id(),
        "reply_to": message.reply_to().map(name),
        "type": message.jms_type(),
        "group": message.group_id(),
        "user": message.user_id(),
        "properties": object(message.properties()),
        "body_type": body_type,
        "body": body,
    });
    if let Json::Object(fields) = &mut record {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(record.to_string().into())
}

fn typed_body(body: Body) -> (&'static str, Json) {
    match body {
        Body::Empty => ("empty", Json::Null),
        Body::Text(text) => ("text", text.into()),
        Body::Bytes(bytes) => ("bytes", BASE64_STANDARD.encode(bytes).into()),
        Body::Map(entries) => ("map", object(entries)),
        Body::Stream(values) => ("stream", values.into_iter().map(to_json).collect()),
        Body::Object(bytes) => ("object", BASE64_STANDARD.encode(bytes).into()),
        Body::Blob(url) => ("blob", url.into()),
    }
}

fn object(entries: BTreeMap<String, Value>) -> Json {
    entries.into_iter().map(|(key, value)| (key, to_json(value))).collect()
}

fn to_json(value: Value) -> Json {
    // Converting through text keeps a float from growing digits that it never had. JSON has no number for NaN
    // or infinity.
    let number = |text: String| text.parse().map_or(Json::String(text), Json::Number);
    match value {
        Value::Null => Json::Null,
        Value::Bool(value) => value.into(),
        Value::Byte(value) => value.into(),
        Value::Short(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Long(value) => value.into(),
        Value::Float(value) => number(format!("{value:?}")),
        Value::Double(value) if value.is_finite() => value.into(),
        Value::Double(value) => value.to_string().into(),
        Value::Char(unit) => String::from_utf16_lossy(&[unit]).into(),
        Value::String(text) => text.into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::List(values) => values.into_iter().map(to_json).collect(),
        Value::Map(entries) => object(entries),
    }
}

//! Builds a message from the JSON that describes it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use super::destination::parse_destination;
use super::fields::{Fields, check_whole_numbers, trimmed};
use super::response::{Problem, Status};
use crate::command::{self, MessageId, Millis};
use crate::message::{Body, Destination, Message, Value};

pub const MESSAGE_LEN_MAX: usize = 4 << 20;
/// The count is limited because setting a property copies all those before it.
const PROPERTIES_MAX: usize = 256;

const FIELDS: &[&str] = &[
    "text",
    "base64",
    "map",
    "properties",
    "persistent",
    "priority",
    "time_to_live",
    "correlation_id",
    "reply_to",
    "type",
    "group",
];

pub fn compose(
    json: &[u8],
    destination: &command::Destination,
    id: &MessageId,
    now: Millis,
) -> Result<Box<command::Message>, Problem> {
    if trimmed(json).is_empty() {
        return Err(refuse(r#"the request has no body: describe the message, as in {"text": "hello"}"#));
    }
    let fields = Fields::of(json, FIELDS)?;
    let time_to_live = fields.get("time_to_live", "a whole number of milliseconds", Json::as_u64)?;
    let message = Message::new(body_of(&fields)?)
        .with_persistence(fields.flag("persistent")?.unwrap_or(true))
        .with_time_to_live(Duration::from_millis(time_to_live.unwrap_or(0)));
    let properties = fields.object("properties")?.unwrap_or_default();
    let mut message =
        with_properties(message, properties.into_iter().map(|(name, json)| (name, value_of(json))))?;
    let read_priority = |json: &Json| u8::try_from(json.as_u64()?).ok().filter(|priority| *priority <= 9);
    if let Some(priority) = fields.get("priority", "a whole number from 0 to 9", read_priority)? {
        message = message.with_priority(priority);
    }
    if let Some(id) = fields.text("correlation_id")? {
        message = message.with_correlation_id(&id);
    }
    if let Some(name) = fields.text("reply_to")? {
        let reply_to = parse_destination(&name).map_err(|it| it.about("\"reply_to\""))?;
        message = message.with_reply_to(&Destination::from_wire(reply_to));
    }
    if let Some(name) = fields.text("type")? {
        message = message.with_jms_type(&name);
    }
    if let Some(id) = fields.text("group")? {
        message = message.with_group_id(&id);
    }
    if ["properties", "map"].iter().any(|name| fields.has(name)) {
        check_whole_numbers(json)?;
    }
    let producer = id.producer_id.as_ref().expect("the broker's own ids name their producer");
    message
        .into_wire(&Destination::from_wire(destination.clone()), (producer, id.producer_sequence_id), now)
        .map_err(refuse)
}

pub fn with_properties(
    mut message: Message,
    properties: impl Iterator<Item = (String, Value)>,
) -> Result<Message, Problem> {
    for (count, (name, value)) in properties.enumerate() {
        if count == PROPERTIES_MAX {
            return Err(refuse(format!("a message sent from here may have {PROPERTIES_MAX} properties")));
        }
        if name == "JMSXUserID" {
            return Err(refuse("JMSXUserID is a sender's login, and only the broker sets it"));
        }
        message = message.with_property(&name, value);
    }
    Ok(message)
}

fn body_of(fields: &Fields) -> Result<Body, Problem> {
    let bytes = fields.get("base64", "text in Base64", |json| STANDARD.decode(json.as_str()?).ok())?;
    match (fields.text("text")?, bytes, fields.object("map")?) {
        (None, None, None) => Ok(Body::Empty),
        (Some(text), None, None) => Ok(Body::Text(text)),
        (None, Some(bytes), None) => Ok(Body::Bytes(bytes)),
        (None, None, Some(map)) => {
            Ok(Body::Map(map.into_iter().map(|(name, json)| (name, value_of(json))).collect()))
        }
        _ => Err(refuse("a message has one of \"text\", \"base64\" and \"map\"")),
    }
}

/// A whole number is an `int` if it fits, because Java reads an `int` as a `long` but not the other way round.
fn value_of(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(value),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => i32::try_from(whole).map_or(Value::Long(whole), Value::Int),
            None => Value::Double(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => Value::String(text),
        Json::Array(values) => Value::List(values.into_iter().map(value_of).collect()),
        Json::Object(map) => Value::Map(map.into_iter().map(|(name, json)| (name, value_of(json))).collect()),
    }
}

fn refuse(reason: impl std::fmt::Display) -> Problem {
    Status::BadRequest.because(reason)
}

//! Builds a message from the JSON that describes it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::destination::parse_destination;
use super::response::{Problem, Status};
use crate::command::{self, MessageId, Millis};
use crate::message::{Body, Destination, Message, Value};

/// The count is limited because setting a property copies all those before it.
const PROPERTIES_MAX: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    text: Option<String>,
    base64: Option<String>,
    map: Option<Map<String, Json>>,
    #[serde(default)]
    properties: Map<String, Json>,
    persistent: Option<bool>,
    priority: Option<u8>,
    /// The time to live in milliseconds. 0 means that the message never expires.
    #[serde(default)]
    time_to_live: u64,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    #[serde(rename = "type")]
    jms_type: Option<String>,
    group: Option<String>,
}

impl NewMessage {
    pub fn into_message(
        self,
        destination: &command::Destination,
        id: &MessageId,
        now: Millis,
    ) -> Result<Box<command::Message>, Problem> {
        let body = match (self.text, self.base64, self.map) {
            (None, None, None) => Body::Empty,
            (Some(text), None, None) => Body::Text(text),
            (None, Some(encoded), None) => {
                Body::Bytes(STANDARD.decode(encoded).map_err(|cause| refuse(format!("bad base64: {cause}")))?)
            }
            (None, None, Some(map)) => {
                Body::Map(map.into_iter().map(|(name, json)| (name, value_of(json))).collect())
            }
            _ => return Err(refuse("a message has one of \"text\", \"base64\" and \"map\"")),
        };
        if self.properties.len() > PROPERTIES_MAX {
            return Err(refuse(format!("a message sent from here may have {PROPERTIES_MAX} properties")));
        }
        if self.properties.contains_key("JMSXUserID") {
            return Err(refuse("JMSXUserID is a sender's login, and only the broker sets it"));
        }
        let mut message = Message::new(body)
            .with_persistence(self.persistent.unwrap_or(true))
            .with_time_to_live(Duration::from_millis(self.time_to_live));
        for (name, json) in self.properties {
            message = message.with_property(&name, value_of(json));
        }
        message = match self.priority {
            Some(priority @ 0..=9) => message.with_priority(priority),
            Some(_) => return Err(refuse("a priority is from 0 to 9")),
            None => message,
        };
        if let Some(id) = self.correlation_id {
            message = message.with_correlation_id(&id);
        }
        if let Some(name) = self.reply_to {
            message = message.with_reply_to(&Destination::from_wire(parse_destination(&name)?));
        }
        if let Some(name) = self.jms_type {
            message = message.with_jms_type(&name);
        }
        if let Some(id) = self.group {
            message = message.with_group_id(&id);
        }
        let producer = id.producer_id.as_ref().expect("the broker's own ids name their producer");
        message
            .into_wire(&Destination::from_wire(destination.clone()), (producer, id.producer_sequence_id), now)
            .map_err(refuse)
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

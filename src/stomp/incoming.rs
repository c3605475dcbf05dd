//! Converts a `SEND` frame to a message.

use std::mem;

use super::destinations::Destinations;
use super::error::Refusal;
use super::parser::{Frame, is_true, parse_number};
use super::transform;
use crate::command::primitive::{self, Primitive};
use crate::command::{BodyKind, Destination, DestinationKind, Message, Millis, Text};
use crate::session::body;

const DEFAULT_PRIORITY: i8 = 4;

/// Builds the message without its ids, and moves the frame's body into it.
pub fn to_message(
    frame: &mut Frame,
    destinations: &mut Destinations,
    now: Millis,
) -> Result<Message, Refusal> {
    let mut message = Message { timestamp: now, priority: DEFAULT_PRIORITY, ..Message::default() };
    message.destination = Some(destinations.resolve(frame.require("destination")?)?);
    let transformation_error = set_body(&mut message, frame)?;

    let mut headers: Vec<_> = frame.headers().collect();
    // The sort is stable, so a repeated header keeps its first value.
    headers.sort_by_key(|(name, _)| *name);
    headers.dedup_by_key(|(name, _)| *name);
    let mut properties = Vec::new();
    for (name, value) in headers {
        match name {
            "correlation-id" | "JMSCorrelationID" => message.correlation_id = Some(value.into()),
            "type" | "JMSType" => message.jms_type = Some(value.into()),
            "expires" | "JMSExpiration" => message.expiration = parse_number(name, value)?,
            "timestamp" | "JMSTimestamp" => message.timestamp = parse_number(name, value)?,
            "priority" | "JMSPriority" => {
                message.priority = parse_number::<i32>(name, value)?.clamp(0, 9) as i8
            }
            "persistent" => message.persistent = is_true(value),
            "JMSDeliveryMode" => {
                message.persistent = value == "2" || value.eq_ignore_ascii_case("PERSISTENT")
            }
            "JMSXGroupID" => message.group_id = Some(value.into()),
            "JMSXGroupSeq" => message.group_sequence = parse_number(name, value)?,
            "reply-to" | "JMSReplyTo" if Destinations::has_prefix(value) => {
                message.reply_to = Some(destinations.resolve(value)?)
            }
            "JMSReplyTo" if !value.trim().is_empty() => {
                message.reply_to = Some(Destination::parse(value, DestinationKind::Queue))
            }
            // These headers describe the frame or a delivery, not the message.
            "destination" | "transaction" | "receipt" | "message-id" | "subscription" | "ack"
            | "redelivered" | "JMSRedelivered" | "JMSXDeliveryCount" | "JMSXUserID" => {}
            "content-length" if frame.get("amq-msg-type").is_none() => {}
            "" => return Err(Refusal::new("a header has no name")),
            _ => properties.push((Text::encode(name), value)),
        }
    }
    properties.extend(transformation_error.as_deref().map(|why| (Text::encode("transformation-error"), why)));
    if !properties.is_empty() {
        // Java reads the names as modified UTF-8, but the values as standard.
        let entries = properties.iter().map(|(name, value)| (&**name, Primitive::String(value.as_bytes())));
        message.marshalled_properties = Some(primitive::encode_map(entries).into_boxed_slice().into());
    }
    Ok(message)
}

/// Sets the body. If a transformation fails, the body stays as it was sent and the reason is returned.
fn set_body(message: &mut Message, frame: &mut Frame) -> Result<Option<String>, Refusal> {
    let bytes = mem::take(&mut frame.body);
    let has_content_length = frame.get("content-length").is_some();
    let transformed = frame.get("transformation").filter(|_| !has_content_length);
    let transformed = transformed.and_then(|name| transform::read_map(name, &bytes));
    if let Some(Ok(map)) = transformed {
        (message.kind, message.content) = (BodyKind::Map, Some(map.into_boxed_slice().into()));
        return Ok(None);
    }
    let is_bytes = match frame.get("amq-msg-type").map(str::trim) {
        None => has_content_length,
        Some(kind) if kind.eq_ignore_ascii_case("bytes") => true,
        Some(kind) if kind.eq_ignore_ascii_case("text") => false,
        Some(kind) => return Err(Refusal::new(format!("amq-msg-type is text or bytes, not '{kind}'"))),
    };
    (message.kind, message.content) = match is_bytes {
        true => (BodyKind::Bytes, Some(bytes.into_boxed_slice().into())),
        false => (BodyKind::Text, Some(body::from_text(&bytes))),
    };
    Ok(transformed.and_then(Result::err))
}

//! Converts a delivery to a `MESSAGE` frame.

use std::borrow::Cow;

use bytes::Bytes;

use super::destinations::Destinations;
use super::transform;
use super::writer::FrameWriter;
use crate::command::primitive::Primitive;
use crate::command::{BodyKind, Delivery, Message, Text};
use crate::session::body;

/// A message property with one of these names replaces the header, as in ActiveMQ.
const REPLACEABLE: [&str; 11] = [
    "expires",
    "priority",
    "timestamp",
    "correlation-id",
    "type",
    "reply-to",
    "original-destination",
    "persistent",
    "redelivered",
    "JMSXGroupID",
    "JMSXGroupSeq",
];

/// A message's body as a subscriber gets it.
pub struct Payload<'a> {
    bytes: Bytes,
    is_binary: bool,
    transformation: Option<Cow<'a, str>>,
    error: Option<String>,
}

impl<'a> Payload<'a> {
    /// A body that cannot be converted is sent as it is stored, so that it is not lost.
    pub fn of(message: &'a Message, requested: Option<&'a str>, len_max: usize) -> Self {
        let requested = requested.filter(|_| message.kind != BodyKind::Bytes).map(Cow::Borrowed);
        let transformation = requested.or_else(|| match message.property(b"transformation")? {
            Primitive::String(name) => Some(Text::decode(name)),
            _ => None,
        });
        let is_binary = message.kind == BodyKind::Bytes;
        let mut payload = Self { bytes: Bytes::new(), is_binary, transformation, error: None };
        if let Err(error) = payload.convert(message, len_max) {
            payload.bytes = message.content.clone().unwrap_or_default();
            (payload.is_binary, payload.error) = (true, Some(error));
        }
        payload
    }

    fn convert(&mut self, message: &Message, len_max: usize) -> Result<(), String> {
        let syntax = self.transformation.as_deref().and_then(transform::Syntax::of);
        match (message.kind, syntax, &message.data_structure) {
            (BodyKind::Bytes, ..) => self.bytes = body::inflated(message, len_max)?,
            (BodyKind::Text, ..) => self.bytes = body::to_text(&body::inflated(message, len_max)?),
            (BodyKind::Map, Some(syntax), _) => {
                self.bytes = transform::write_map(&body::inflated(message, len_max)?, syntax)?.into();
                self.transformation = Some(format!("jms-map-{}", syntax.name()).into());
            }
            (BodyKind::Object, Some(_), _) => return Err(transform::NO_OBJECTS.into()),
            (BodyKind::Empty, _, Some(event)) => {
                let syntax = syntax.unwrap_or(transform::Syntax::Json);
                self.bytes = transform::write_advisory(event, syntax).into();
                self.transformation = Some(format!("jms-advisory-{}", syntax.name()).into());
            }
            _ => {}
        }
        Ok(())
    }
}

/// Writes the headers that come from the message, and the body.
pub fn finish_message(
    mut frame: FrameWriter<'_>,
    delivery: Delivery<'_>,
    payload: &Payload<'_>,
    destinations: &Destinations,
) {
    let message = delivery.message;
    let mut has_content_length = payload.is_binary || payload.bytes.contains(&0);
    let mut replaced = Vec::new();
    for (name, value) in message.properties().map_while(Result::ok) {
        match &*Text::decode(name) {
            "content-length" => has_content_length = true,
            "transformation-error" if payload.error.is_some() => {}
            "" | "destination" | "message-id" | "subscription" | "ack" | "transformation" | "JMSXUserID" => {}
            name => {
                replaced.extend(
                    REPLACEABLE.into_iter().find(|known| *known == name && !replaced.contains(known)),
                );
                frame.header(name, &transform::to_string(value));
            }
        }
    }

    let name_of = |destination| Cow::Owned(destinations.name_of(destination));
    let flag = |is_set: bool| is_set.then_some(Cow::Borrowed("true"));
    let texts = [
        ("destination", message.destination.as_ref().map(name_of)),
        ("original-destination", message.original_destination.as_ref().map(name_of)),
        ("reply-to", message.reply_to.as_ref().map(name_of)),
        ("correlation-id", message.correlation_id.as_ref().map(Text::to_str)),
        ("type", message.jms_type.as_ref().map(Text::to_str)),
        ("JMSXGroupID", message.group_id.as_ref().map(Text::to_str)),
        ("JMSXUserID", message.user_id.as_ref().map(Text::to_str)),
        ("persistent", flag(message.persistent)),
        ("redelivered", flag(delivery.redeliveries > 0)),
        ("transformation", payload.transformation.as_deref().map(Cow::Borrowed)),
        ("transformation-error", payload.error.as_deref().map(Cow::Borrowed)),
    ];
    for (name, text) in texts.into_iter().filter(|(name, _)| !replaced.contains(name)) {
        frame.optional(name, text);
    }
    let numbers = [
        ("expires", Some(message.expiration)),
        ("priority", Some(message.clamped_priority().into())),
        ("timestamp", Some(message.timestamp)),
        ("JMSXGroupSeq", (message.group_sequence != 0).then_some(message.group_sequence.into())),
        ("content-length", has_content_length.then_some(payload.bytes.len() as i64)),
    ];
    for (name, number) in numbers {
        if let Some(number) = number.filter(|_| !replaced.contains(&name)) {
            frame.number(name, number);
        }
    }
    frame.finish(&payload.bytes);
}

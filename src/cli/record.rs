//! A message as one line of JSON, which `receive --json` writes and `send --json` reads.

#[cfg(test)]
mod tests;
mod values;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::client::engine::now_millis;
use crate::command::{self, BodyKind, DestinationKind, Millis, Text};
use crate::message::{Body, Destination, Message, MessageError};
use values::{list_from_json, map_from_json, object, to_json, types_of_list, types_of_map};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a message as a JSON object")]
struct Record {
    id: Option<String>,
    destination: Option<String>,
    timestamp: Option<Millis>,
    expiration: Option<Millis>,
    persistent: Option<bool>,
    priority: Option<u8>,
    redeliveries: Option<u32>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    #[serde(rename = "type")]
    jms_type: Option<String>,
    group: Option<String>,
    user: Option<String>,
    properties: Option<Map<String, Json>>,
    body_type: Option<String>,
    body: Json,

    group_sequence: Option<i32>,
    original_destination: Option<String>,
    compressed: Option<bool>,
    mime_type: Option<String>,
    deleted_by_broker: Option<bool>,
    property_types: Json,
    body_types: Json,
    /// These hold the bytes in Base64 where JSON's text cannot: Java's null, half a surrogate pair, or damage.
    wire_properties: Option<String>,
    wire_body: Option<String>,
}

/// Formats only the body: text and bytes as they are, and structured bodies as JSON.
pub fn body(message: &Message) -> Result<Vec<u8>, MessageError> {
    Ok(match message.body()? {
        Body::Empty => Vec::new(),
        Body::Text(text) | Body::Blob(text) => text.into(),
        Body::Bytes(bytes) | Body::Object(bytes) => bytes,
        structured => typed_body(structured).1.to_string().into(),
    })
}

/// Formats the whole message. Fields that are not set are left out.
pub fn write(message: &Message) -> Result<Vec<u8>, MessageError> {
    let (wire, properties) = (message.wire(), message.properties());
    let name = |destination: &Option<command::Destination>| {
        destination.as_ref().map(command::Destination::qualified_name)
    };
    let text = |text: &Option<Text>| text.as_ref().map(|text| text.to_str().into_owned());
    let bytes = |bytes: &Option<bytes::Bytes>| BASE64_STANDARD.encode(bytes.as_deref().unwrap_or_default());
    let ((body_type, body, body_types), property_types) =
        (typed_body(message.body()?), types_of_map(&properties));
    let properties = object(properties);
    let is_null_text = wire.kind == BodyKind::Text
        && wire.content.as_ref().is_none_or(|it| it.is_empty() || it[..] == [0xFF; 4]);
    let is_damaged = wire.properties().any(|entry| entry.is_err());
    let record = Record {
        id: message.id(),
        destination: name(&wire.destination),
        timestamp: Some(wire.timestamp).filter(|time| *time > 0),
        expiration: Some(wire.expiration).filter(|time| *time > 0),
        persistent: Some(wire.persistent),
        priority: Some(message.priority()),
        redeliveries: Some(message.redeliveries()),
        correlation_id: text(&wire.correlation_id),
        reply_to: name(&wire.reply_to),
        jms_type: text(&wire.jms_type),
        group: text(&wire.group_id),
        user: text(&wire.user_id),
        group_sequence: Some(wire.group_sequence).filter(|sequence| *sequence != 0),
        original_destination: name(&wire.original_destination),
        compressed: wire.compressed.then_some(true),
        mime_type: wire.blob.as_ref().and_then(|blob| text(&blob.mime_type)),
        deleted_by_broker: wire.blob.as_ref().and_then(|blob| blob.deleted_by_broker.then_some(true)),
        wire_properties: (is_damaged || has_replacement(&properties))
            .then(|| bytes(&wire.marshalled_properties)),
        wire_body: (is_null_text || has_replacement(&body)).then(|| bytes(&wire.content)),
        properties: serde_json::from_value(properties).ok(),
        body_type: Some(body_type.into()),
        body,
        property_types,
        body_types,
    };
    let mut json = serde_json::json!(record);
    json.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    Ok(json.to_string().into())
}

fn typed_body(body: Body) -> (&'static str, Json, Json) {
    let types = match &body {
        Body::Map(entries) => types_of_map(entries),
        Body::Stream(values) => types_of_list(values),
        _ => Json::Null,
    };
    let (name, json) = match body {
        Body::Empty => ("empty", Json::Null),
        Body::Text(text) => ("text", text.into()),
        Body::Bytes(bytes) => ("bytes", BASE64_STANDARD.encode(bytes).into()),
        Body::Map(entries) => ("map", object(entries)),
        Body::Stream(values) => ("stream", values.into_iter().map(to_json).collect()),
        Body::Object(bytes) => ("object", BASE64_STANDARD.encode(bytes).into()),
        Body::Blob(url) => ("blob", url.into()),
    };
    (name, json, types)
}

fn has_replacement(json: &Json) -> bool {
    let is_in = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    match json {
        Json::String(text) => is_in(text),
        Json::Array(values) => values.iter().any(has_replacement),
        Json::Object(entries) => entries.iter().any(|(key, value)| is_in(key) || has_replacement(value)),
        _ => false,
    }
}

/// Reads a line, and returns the message with the destination that it names.
pub fn read(line: &[u8]) -> anyhow::Result<(Message, Option<Destination>)> {
    // serde would also take an array, as the fields in their order.
    ensure!(line.trim_ascii_start().starts_with(b"{"), "expected a message as a JSON object");
    let record: Record = serde_json::from_slice(line).map_err(|error| {
        let text = error.to_string();
        anyhow::anyhow!("{}", Text::from(text.replace(" at line 1 column ", " at column ")))
    })?;
    ensure!(record.priority.is_none_or(|priority| priority <= 9), "priority: expected 0 to 9");
    ensure!(
        record.redeliveries.is_none_or(|count| count <= i32::MAX as u32),
        "redeliveries: expected 0 to {}",
        i32::MAX
    );
    for (field, name) in [("destination", &record.destination), ("reply_to", &record.reply_to)] {
        ensure!(name.as_ref().is_none_or(|name| !name.trim().is_empty()), "{field}: expected a name");
    }
    let body = untyped_body(record.body_type.as_deref(), record.body, &record.body_types).context("body")?;
    let properties =
        map_from_json(record.properties.unwrap_or_default(), &record.property_types).context("properties")?;
    let mut message = Message::new(body).with_properties(&properties);
    if record.compressed == Some(true) {
        message = message.with_compression();
    }

    let name =
        |name: Option<String>| name.map(|name| command::Destination::parse(&name, DestinationKind::Queue));
    let wire = message.keep_identity(record.id.as_deref().map(Text::from));
    wire.timestamp = record.timestamp.unwrap_or_else(|| if record.id.is_some() { 0 } else { now_millis() });
    wire.expiration = record.expiration.unwrap_or(0);
    wire.persistent = record.persistent.unwrap_or(wire.persistent);
    wire.priority = record.priority.map_or(wire.priority, |priority| priority as i8);
    wire.redelivery_counter = record.redeliveries.unwrap_or(0) as i32;
    wire.group_sequence = record.group_sequence.unwrap_or(0);
    [wire.correlation_id, wire.jms_type, wire.group_id, wire.user_id] =
        [record.correlation_id, record.jms_type, record.group, record.user].map(|text| text.map(Text::from));
    [wire.reply_to, wire.original_destination] = [record.reply_to, record.original_destination].map(name);
    if let Some(blob) = &mut wire.blob {
        (blob.mime_type, blob.deleted_by_broker) =
            (record.mime_type.map(Text::from), record.deleted_by_broker == Some(true));
    }
    for (field, encoded) in
        [(&mut wire.marshalled_properties, record.wire_properties), (&mut wire.content, record.wire_body)]
    {
        if let Some(bytes) =
            encoded.as_deref().map(base64).transpose().context("wire_properties or wire_body")?
        {
            *field = (!bytes.is_empty()).then(|| bytes.into());
        }
    }
    Ok((message, name(record.destination).map(Destination::from_wire)))
}

fn base64(text: &str) -> anyhow::Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).context("expected Base64")
}

/// Without a type, the body's own shape decides.
fn untyped_body(body_type: Option<&str>, body: Json, types: &Json) -> anyhow::Result<Body> {
    let body_type = body_type.map(|name| name.trim().to_ascii_lowercase());
    Ok(match (body_type.as_deref(), body) {
        (None | Some("empty"), Json::Null) => Body::Empty,
        (None | Some("text"), Json::String(text)) => Body::Text(text),
        (Some("bytes"), Json::String(text)) => Body::Bytes(base64(&text)?),
        (Some("object"), Json::String(text)) => Body::Object(base64(&text)?),
        (Some("blob"), Json::String(url)) => Body::Blob(url),
        (None | Some("map"), Json::Object(entries)) => Body::Map(map_from_json(entries, types)?),
        (None | Some("stream"), Json::Array(values)) => Body::Stream(list_from_json(values, types)?),
        _ => bail!(
            "expected a string for the body_type text, bytes, object or blob, an object for map, an array for stream, \
             or nothing for empty"
        ),
    })
}

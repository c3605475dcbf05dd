//! Converts a `PUBLISH` or a will to a message.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;

use super::names::Names;
use super::packet::Publish;
use super::properties::{self as id, Value};
use super::reason::{IMPLEMENTATION_SPECIFIC, PROTOCOL_ERROR, Refusal};
use crate::command::primitive::{Primitive, encode_map};
use crate::command::{BodyKind, Destination, Message, Millis, Text};
use crate::session::binary_id;

/// The broker's own properties end with this one. Those after it are the user's, whatever their names.
pub const QOS: &[u8] = b"ActiveMQ.MQTT.QoS";
pub const PAYLOAD_FORMAT: &[u8] = b"ActiveMQ.MQTT.PayloadFormat";
/// STOMP's header has the same name.
pub const CONTENT_TYPE: &[u8] = b"content-type";

const DEFAULT_PRIORITY: i8 = 4;
/// In hexadecimal, this much still fits into an OpenWire string.
const CORRELATION_LEN_MAX: usize = 32_000;

/// Most messages have only these properties, so each set is encoded once.
static USUAL_PROPERTIES: LazyLock<[[Vec<u8>; 2]; 3]> =
    LazyLock::new(|| [0, 1, 2].map(|qos| [false, true].map(|retain| encode_map(usual(qos, retain)))));

fn usual<'a>(qos: u8, retain: bool) -> impl Iterator<Item = (&'a [u8], Primitive<'a>)> {
    retain
        .then_some((Message::RETAIN.as_bytes(), Primitive::Bool(true)))
        .into_iter()
        .chain([(QOS, Primitive::Int(qos.into()))])
}

/// Builds the message without its ids.
#[inline]
pub fn to_message(
    publish: &Publish<'_>,
    to: Destination,
    names: Names,
    now: Millis,
) -> Result<Box<Message>, Refusal> {
    let mut message = Message {
        kind: BodyKind::Bytes,
        destination: Some(to),
        persistent: publish.qos > 0,
        priority: DEFAULT_PRIORITY,
        timestamp: now,
        content: Some(Bytes::copy_from_slice(publish.payload)),
        marshalled_properties: Some(Bytes::from_static(
            &USUAL_PROPERTIES[usize::from(publish.qos)][usize::from(publish.retain)],
        )),
        ..Message::default()
    }
    .into_box();
    if publish.properties.concern_the_message() {
        add_properties(&mut message, publish, names)?;
    }
    Ok(message)
}

fn add_properties(message: &mut Message, publish: &Publish<'_>, names: Names) -> Result<(), Refusal> {
    let (mut own, mut users) = (Vec::new(), Vec::<(Cow<'_, [u8]>, &str)>::new());
    for property in publish.properties.iter() {
        match property {
            (id::PAYLOAD_FORMAT, Value::Number(format)) => {
                own.push((PAYLOAD_FORMAT, Primitive::Int(format as i32)))
            }
            (id::CONTENT_TYPE, Value::Text(text)) => {
                own.push((CONTENT_TYPE, Primitive::String(text.as_bytes())))
            }
            (id::MESSAGE_EXPIRY, Value::Number(seconds)) => {
                message.expiration = (message.timestamp + 1000 * Millis::from(seconds)).max(1)
            }
            (id::RESPONSE_TOPIC, Value::Text(topic)) => {
                let refuse = |it: Refusal| {
                    Refusal::new(PROTOCOL_ERROR, format!("the response topic is refused: {}", it.reason))
                };
                message.reply_to = Some(names.destination(topic).map_err(refuse)?);
            }
            (id::CORRELATION_DATA, Value::Binary(data)) => {
                message.correlation_id = Some(correlation_id(data)?)
            }
            // Java reads the names as modified UTF-8, but the values as standard.
            (_, Value::Pair(name, value)) => users.push((Text::encode(name), value)),
            _ => {}
        }
    }
    let users = users.iter().map(|(name, value)| (&**name, Primitive::String(value.as_bytes())));
    own.extend(usual(publish.qos, publish.retain));
    message.marshalled_properties = Some(encode_map(own.into_iter().chain(users)).into());
    Ok(())
}

fn correlation_id(data: &[u8]) -> Result<Text, Refusal> {
    match str::from_utf8(data) {
        _ if data.len() > CORRELATION_LEN_MAX => Err(Refusal::new(
            IMPLEMENTATION_SPECIFIC,
            format!("correlation data may have {CORRELATION_LEN_MAX} bytes"),
        )),
        Ok(text) if binary_id::from_text(text).is_none() => Ok(text.into()),
        _ => Ok(binary_id::to_text(data).into()),
    }
}

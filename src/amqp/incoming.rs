//! Converts an AMQP message to the broker's. What JMS would change of it is kept as the message's original.

use std::ops::Range;

use bytes::Bytes;

use super::codes::*;
use super::convert::*;
use super::decode::{ELEMENTS_MAX, Items, Malformed, Reader, Value, WRONG_TYPE, check};
use super::terminus::destination_at;
use crate::command::primitive::{Primitive, encode_key};
use crate::command::{BodyKind, Message, MessageId, Millis, Text};
use crate::session::body;

const DEFAULT_PRIORITY: u32 = 4;
const SCRATCH_CAPACITY_MAX: usize = 4096;

/// A message that has been checked.
#[derive(Default)]
pub struct Sections<'a> {
    /// All sections from the message annotations on, which reach an AMQP consumer as they are.
    kept: &'a [u8],
    header: Items<'a>,
    annotations: Items<'a>,
    properties: Items<'a>,
    application_properties: Items<'a>,
    footer: Items<'a>,
    /// The descriptor and the value of the first section of the body.
    body: Option<(u64, Value<'a>)>,
    /// The body's further sections, and how many bytes follow the first.
    further: &'a [u8],
    after_body: usize,
}

impl<'a> Sections<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let (mut sections, mut reader, mut last, mut allowance) =
            (Self::default(), Reader(payload), 0, ELEMENTS_MAX);
        while let rest @ [_, ..] = reader.0 {
            let (descriptor, value) = (reader.descriptor()?, reader.value()?);
            allowance = allowance.checked_sub(1).ok_or(Malformed("a message has too many sections"))?;
            check(value, 0, &mut allowance)?;
            let repeats = descriptor == last && matches!(last, DATA | SEQUENCE);
            if !repeats && (descriptor <= last || (sections.body.is_some() && descriptor < FOOTER)) {
                return Err(Malformed("a message's sections are out of order"));
            }
            if last < MESSAGE_ANNOTATIONS && descriptor >= MESSAGE_ANNOTATIONS {
                sections.kept = rest;
            }
            last = descriptor;
            match (descriptor, value) {
                (HEADER, Value::List(items)) => sections.header = items,
                (MESSAGE_ANNOTATIONS, Value::Map(items)) => sections.annotations = items,
                (PROPERTIES, Value::List(items)) => sections.properties = items,
                (APPLICATION_PROPERTIES, Value::Map(items)) => sections.application_properties = items,
                (FOOTER, Value::Map(items)) => sections.footer = items,
                (DELIVERY_ANNOTATIONS, Value::Map(_))
                | (HEADER..=APPLICATION_PROPERTIES | FOOTER, Value::Null) => {}
                (DATA, Value::Binary(_)) | (SEQUENCE, Value::List(_)) if repeats => {
                    sections.further =
                        &payload[payload.len() - sections.after_body..payload.len() - reader.0.len()];
                }
                (DATA, Value::Binary(_)) | (SEQUENCE, Value::List(_)) | (VALUE, _) => {
                    (sections.body, sections.after_body) = (Some((descriptor, value)), reader.0.len());
                }
                _ => return Err(Malformed("a message has an unknown section, or one of the wrong type")),
            }
        }
        Ok(sections)
    }

    pub fn to(&self) -> Result<Option<&'a str>, Malformed> {
        { self.properties }.skip(2)?.string()
    }

    pub fn value(&self) -> Value<'a> {
        self.body.unwrap_or_default().1
    }

    /// Returns the values of all sections of the body.
    fn parts(&self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader(self.further);
        [self.value()]
            .into_iter()
            .chain(std::iter::from_fn(move || reader.descriptor().and_then(|_| reader.value()).ok()))
    }

    /// Returns where in `kept` the last `len` bytes of the body's first section are.
    fn span(&self, len: usize) -> Range<usize> {
        self.kept.len() - self.after_body - len..self.kept.len() - self.after_body
    }
}

/// A property map that is being written.
struct Properties<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl Properties<'_> {
    #[inline]
    fn add(&mut self, name: &[u8], value: Primitive<'_>) {
        encode_key(name, self.out);
        value.encode(self.out);
        self.count += 1;
    }

    /// Leaves out what JMS has nothing like. A binary becomes text, since JMS allows no bytes as a property.
    fn convert(&mut self, name: &[u8], value: Value<'_>) {
        if let Value::Binary(bytes) = value {
            return self.add(name, Primitive::String(bytes.escape_ascii().to_string().as_bytes()));
        }
        let start = self.out.len();
        encode_key(name, self.out);
        match put_as_primitive(self.out, value, false, 0) {
            Some(()) => self.count += 1,
            None => self.out.truncate(start),
        }
    }
}

/// Builds the message without its producer and its destination.
#[inline]
pub fn to_message(
    sections: &Sections<'_>,
    mut id: MessageId,
    is_native: bool,
    now: Millis,
    scratch: &mut Vec<u8>,
) -> Result<Box<Message>, Malformed> {
    let (mut message, mut header) =
        (Message { timestamp: now, ..Message::default() }.into_box(), sections.header);
    (message.persistent, message.priority) =
        (header.flag()?, header.uint()?.unwrap_or(DEFAULT_PRIORITY).min(9) as i8);
    message.expiration = header.uint()?.filter(|ttl| *ttl > 0).map_or(0, |ttl| now + Millis::from(ttl));
    message.redelivery_counter = header.skip(1)?.uint()?.unwrap_or(0).try_into().unwrap_or(i32::MAX);

    scratch.clear();
    scratch.extend([0; 4]);
    let mut properties = Properties { out: scratch, count: 0 };
    let content_type = match sections.properties.count {
        0 => None,
        _ => read_properties(sections.properties, &mut message, &mut id, &mut properties)?,
    };
    read_maps(sections, &mut message, &mut properties, now)?;
    let converted = if is_native { None } else { read_body(sections, content_type, &mut message) };
    let (gap, span) = match converted {
        Some((encoding, gap, span)) => {
            properties.add(ENCODING, Primitive::Short(encoding as i16));
            (gap, span)
        }
        None => {
            properties.add(NATIVE, Primitive::Bool(true));
            (message.kind, message.content) = (BodyKind::Bytes, Some(Bytes::copy_from_slice(sections.kept)));
            (gap::CONTENT, 0..sections.kept.len())
        }
    };
    let count = properties.count;
    scratch[..4].copy_from_slice(&count.to_be_bytes());
    let (head, tail) = (&sections.kept[..span.start], &sections.kept[span.end..]);
    Message::put_original(scratch, &[&[gap], &(head.len() as u32).to_be_bytes(), head, tail], &id);
    (message.message_id, message.marshalled_properties) = (Some(id), Some(Bytes::copy_from_slice(scratch)));
    if scratch.capacity() > SCRATCH_CAPACITY_MAX {
        *scratch = Vec::new();
    }
    Ok(message)
}

/// Returns the content type.
fn read_properties<'a>(
    mut fields: Items<'a>,
    message: &mut Message,
    id: &mut MessageId,
    properties: &mut Properties<'_>,
) -> Result<Option<&'a [u8]>, Malformed> {
    id.text_view = id_to_text(fields.value()?);
    message.user_id = fields
        .binary()?
        .filter(|user| !user.is_empty())
        .map(|user| Text::from(&*String::from_utf8_lossy(user)));
    message.jms_type = fields.skip(1)?.string()?.map(Text::from);
    message.reply_to = fields.string()?.filter(|address| !address.is_empty()).map(destination_at);
    message.correlation_id = id_to_text(fields.value()?);
    // Some clients write these two symbols as strings.
    let [content_type, content_encoding] = [fields.value()?, fields.value()?].map(|value| match value {
        Value::Null => Ok(None),
        Value::Symbol(name) => Ok(Some(name)),
        Value::String(name) => Ok(Some(name.as_bytes())),
        _ => Err(WRONG_TYPE),
    });
    message.expiration = fields.timestamp()?.filter(|time| *time > 0).unwrap_or(message.expiration);
    message.timestamp = fields.timestamp()?.filter(|time| *time > 0).unwrap_or(message.timestamp);
    (message.group_id, message.group_sequence) =
        (fields.string()?.map(Text::from), fields.uint()?.unwrap_or(0) as i32);
    let texts = [
        (CONTENT_TYPE, content_type?),
        (CONTENT_ENCODING, content_encoding?),
        (REPLY_TO_GROUP, fields.string()?.map(str::as_bytes)),
    ];
    texts.into_iter().for_each(|(name, text)| {
        text.into_iter().for_each(|text| properties.add(name, Primitive::String(text)))
    });
    content_type
}

#[inline]
fn read_maps(
    sections: &Sections<'_>,
    message: &mut Message,
    properties: &mut Properties<'_>,
    now: Millis,
) -> Result<(), Malformed> {
    let Sections { mut application_properties, mut annotations, mut footer, .. } = *sections;
    while let Some((key, value)) = application_properties.entry()? {
        match (key_of(key).as_deref(), value) {
            (Some(b"JMSXGroupID"), Value::String(group)) => {
                _ = message.group_id.get_or_insert_with(|| group.into())
            }
            (Some(name), _) => properties.convert(name, value),
            (None, _) => {}
        }
    }
    while let Some((key, value)) = annotations.entry()? {
        match (key_of(key).as_deref(), value) {
            (Some(b"x-opt-delivery-time"), _) => {
                let time = match value {
                    Value::Long(time) | Value::Timestamp(time) => time,
                    Value::Ulong(time) => time.try_into().unwrap_or(Millis::MAX),
                    _ => return Err(Malformed("x-opt-delivery-time is a timestamp or a long")),
                };
                if time > now {
                    properties.add(b"AMQ_SCHEDULED_DELAY", Primitive::Long(time - now));
                }
            }
            (Some(b"x-opt-delivery-delay"), _) => properties.convert(b"AMQ_SCHEDULED_DELAY", value),
            (Some(b"x-opt-delivery-period"), _) => properties.convert(b"AMQ_SCHEDULED_PERIOD", value),
            (Some(b"x-opt-delivery-repeat"), _) => properties.convert(b"AMQ_SCHEDULED_REPEAT", value),
            (Some(b"x-opt-delivery-cron"), _) => properties.convert(b"AMQ_SCHEDULED_CRON", value),
            (Some(b"x-opt-jms-type"), Value::String(name)) => {
                _ = message.jms_type.get_or_insert_with(|| name.into())
            }
            (Some(b"x-opt-jms-dest" | b"x-opt-jms-reply-to" | b"x-opt-jms-msg-type") | None, _) => {}
            (Some(name), _) => properties.convert(&[ANNOTATION, name].concat(), value),
        }
    }
    while let Some((key, value)) = footer.entry()? {
        key_of(key).into_iter().for_each(|name| properties.convert(&[FOOTNOTE, &name].concat(), value));
    }
    Ok(())
}

/// Sets the body, unless JMS has nothing like it. Returns its encoding, and what of the original the content replaces.
#[inline]
fn read_body(
    sections: &Sections<'_>,
    content_type: Option<&[u8]>,
    message: &mut Message,
) -> Option<(Encoding, u8, Range<usize>)> {
    let (is_text, is_object) =
        (content_type.is_some_and(is_textual), content_type == Some(SERIALIZED_OBJECT));
    let (opaque, mut content) = (if is_object { BodyKind::Object } else { BodyKind::Bytes }, Vec::new());
    let mut set = |kind, content: Option<Bytes>| (message.kind, message.content) = (kind, content);
    let encoding = match sections.body {
        None => {
            set(if is_text { BodyKind::Text } else { opaque }, None);
            Encoding::None
        }
        Some((_, Value::Null)) => {
            set(BodyKind::Text, None);
            Encoding::Null
        }
        Some((_, Value::String(text))) => {
            set(BodyKind::Text, Some(body::from_text(text.as_bytes())));
            return Some((Encoding::String, gap::TEXT, sections.span(text.len())));
        }
        Some((DATA, Value::Binary(bytes)))
            if sections.further.is_empty() && is_text && str::from_utf8(bytes).is_ok() =>
        {
            set(BodyKind::Text, Some(body::from_text(bytes)));
            return Some((Encoding::Data, gap::TEXT, sections.span(bytes.len())));
        }
        Some((descriptor, Value::Binary(bytes))) if sections.further.is_empty() => {
            set(opaque, Some(Bytes::copy_from_slice(bytes)));
            let encoding = if descriptor == DATA { Encoding::Data } else { Encoding::Binary };
            return Some((encoding, gap::CONTENT, sections.span(bytes.len())));
        }
        Some((DATA, _)) => {
            sections.parts().for_each(|part| {
                content.extend_from_slice(if let Value::Binary(bytes) = part { bytes } else { &[] })
            });
            set(opaque, Some(content.into()));
            Encoding::Data
        }
        Some((_, Value::Map(items))) => {
            put_as_map(&mut content, items, 0)?;
            set(BodyKind::Map, Some(content.into()));
            Encoding::Map
        }
        Some((descriptor, Value::List(_))) => {
            for part in sections.parts() {
                let Value::List(mut items) = part else { return None };
                // A stream has no nested values, so the depth is spent from the start.
                (0..items.count).try_for_each(|_| {
                    put_as_primitive(&mut content, items.value().ok()?, true, usize::MAX)
                })?;
            }
            set(BodyKind::Stream, Some(content.into()));
            if descriptor == SEQUENCE { Encoding::Sequence } else { Encoding::List }
        }
        Some(_) => return None,
    };
    Some((encoding, gap::NOTHING, 0..0))
}

fn is_textual(content_type: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content_type).to_ascii_lowercase().replace([' ', '"'], "");
    let (kind, parameters) = text.split_once(';').unwrap_or((&text, ""));
    let is_known = |name: &str| {
        matches!(name, "xml" | "xml-dtd" | "json" | "javascript" | "ecmascript")
            || name.ends_with("+xml")
            || name.ends_with("+json")
    };
    (kind.starts_with("text/") || kind.strip_prefix("application/").is_some_and(is_known))
        && parameters
            .split(';')
            .filter_map(|it| it.strip_prefix("charset="))
            .all(|charset| charset == "utf-8")
}

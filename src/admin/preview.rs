//! Renders a message as JSON. Only its beginning is read, whatever its size, and a Java object is never
//! deserialised.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::broker::manage::{Found, cause_of_dead_letter, origin_of_dead_letter};
use crate::command::primitive::{Entries, Primitive, Values};
use crate::command::{BodyKind, Destination, Malformed, Message, Text};

pub const PREVIEW_LEN: usize = 160;
/// The most bytes that are shown of a body, and of the properties.
pub const SHOWN_LEN_MAX: usize = 256 * 1024;
/// The allowance that each value uses on top of its bytes.
const VALUE_COST: usize = 64;
/// JavaScript rounds integers beyond this.
const EXACT_MAX: u64 = 1 << 53;

pub fn summary(found: &Found) -> Value {
    let message = &found.message;
    let text = |text: &Option<Text>| json!(text.as_ref().map(Text::to_str));
    let name = |destination: &Option<Destination>| destination.as_ref().map(Destination::qualified_name);
    let body_types = ["empty", "bytes", "map", "object", "stream", "text", "blob"];
    json!({
        "sequence": found.sequence,
        "id": message.message_id.as_ref().map(ToString::to_string),
        "timestamp": message.timestamp,
        "expiration": message.expiration,
        "priority": message.clamped_priority(),
        "persistent": message.persistent,
        "redeliveries": message.redelivery_counter,
        "in_flight": found.is_in_flight,
        "dead_letter": origin_of_dead_letter(message).is_some(),
        "cause": cause_of_dead_letter(message),
        "correlation_id": text(&message.correlation_id),
        "reply_to": name(&message.reply_to),
        "type": text(&message.jms_type),
        "group": text(&message.group_id),
        "original_destination": name(&message.original_destination),
        "size": message.payload_len(),
        "body_type": body_types[usize::from(message.kind as u8 - BodyKind::FIRST_CODE)],
        "preview": as_text(message, PREVIEW_LEN),
    })
}

/// Returns the first `len` bytes of a body that can be read as text.
pub fn as_text(message: &Message, len: usize) -> Option<String> {
    match message.kind {
        BodyKind::Text => beginning(message, len).map(|(content, is_cut)| decode(&content, is_cut)).ok(),
        BodyKind::Bytes => beginning(message, len).ok().and_then(|(content, is_cut)| {
            let is_binary =
                |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace());
            Some(decode(&content, is_cut)).filter(|text| !text.contains(is_binary))
        }),
        _ => None,
    }
}

pub fn detail(found: &Found) -> Value {
    let mut json = summary(found);
    let mut reader = Reader::new();
    json["properties"] = reader.entries(found.message.properties().map(named)).into();
    json["properties_truncated"] = reader.is_cut.into();
    json["body"] = body(&found.message);
    json
}

pub fn properties_as_text(message: &Message) -> impl Iterator<Item = (String, String)> + use<> {
    let as_pair = |name: Option<String>, _: &str, value: Value| {
        (name.unwrap_or_default(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    Reader::new().each(message.properties().map(named), as_pair).into_iter()
}

fn body(message: &Message) -> Value {
    let (content, is_cut) = match beginning(message, SHOWN_LEN_MAX) {
        Ok(beginning) => beginning,
        Err(problem) => {
            let raw = message.content.as_deref().unwrap_or_default();
            let shown = &raw[..raw.len().min(SHOWN_LEN_MAX)];
            return json!({ "base64": STANDARD.encode(shown), "truncated": shown.len() < raw.len(), "problem": problem });
        }
    };
    let mut reader = Reader::new();
    let (name, value) = match message.kind {
        BodyKind::Empty => return json!({ "truncated": false }),
        BodyKind::Text => ("text", decode(&content, is_cut).into()),
        BodyKind::Bytes | BodyKind::Object => ("base64", STANDARD.encode(&content).into()),
        BodyKind::Map => ("entries", reader.entries(Entries::of(&content).map(named)).into()),
        BodyKind::Stream => {
            ("entries", reader.entries(Values::of_stream(&content).map(|value| Ok((None, value?)))).into())
        }
        BodyKind::Blob => (
            "text",
            json!(
                message
                    .blob
                    .as_ref()
                    .and_then(|blob| blob.remote_blob_url.as_ref())
                    .map_or("".into(), Text::to_str)
            ),
        ),
    };
    json!({ name: value, "truncated": is_cut || reader.is_cut })
}

/// Returns up to `len` bytes of the content, inflated and without a text's length prefix, and whether there
/// is more.
fn beginning(message: &Message, len: usize) -> Result<(Cow<'_, [u8]>, bool), String> {
    let content = message.content.as_deref().unwrap_or_default();
    let start = if message.kind == BodyKind::Text { size_of::<i32>() } else { 0 };
    let cut =
        |plain: &'_ [u8]| (start.min(plain.len())..plain.len().min(start + len), plain.len() > start + len);
    if !message.compressed || content.is_empty() {
        let (range, is_cut) = cut(content);
        return Ok((Cow::Borrowed(&content[range]), is_cut));
    }
    // A compressed bytes message starts with its length, which is needed because Java pads the stream.
    let plain = match (message.kind, content.split_first_chunk()) {
        (BodyKind::Bytes, Some((stated, deflated))) => {
            inflate(deflated, (len + 1).min(u32::from_be_bytes(*stated) as usize))
        }
        _ => inflate(content, start + len + 1),
    }?;
    let (range, is_cut) = cut(&plain);
    Ok((Cow::Owned(plain[range].to_vec()), is_cut))
}

#[cfg(feature = "compression")]
fn inflate(deflated: &[u8], len_max: usize) -> Result<Vec<u8>, String> {
    // A deflate stream can consume any number of bytes without producing output, so the input is bounded too.
    let deflated = &deflated[..deflated.len().min(2 * len_max + 1024)];
    let mut plain = Vec::with_capacity(len_max);
    match flate2::Decompress::new(true).decompress_vec(deflated, &mut plain, flate2::FlushDecompress::None) {
        Ok(_) => Ok(plain),
        Err(cause) => Err(format!("The body is marked as compressed, but does not inflate: {cause}.")),
    }
}

#[cfg(not(feature = "compression"))]
fn inflate(_: &[u8], _: usize) -> Result<Vec<u8>, String> {
    Err("The body is compressed, and this build lacks the feature `compression`.".into())
}

/// Decodes text. If it was truncated, drops the remains of a character that was cut in two.
fn decode(text: &[u8], is_cut: bool) -> String {
    let text = Text::decode(text);
    if is_cut { text.trim_end_matches(char::REPLACEMENT_CHARACTER) } else { &text }.to_owned()
}

type Entry<'a> = Result<(Option<&'a [u8]>, Primitive<'a>), Malformed>;

fn named<'a>(entry: Result<(&'a [u8], Primitive<'a>), Malformed>) -> Entry<'a> {
    entry.map(|(name, value)| (Some(name), value))
}

/// Turns primitives into JSON until its allowance is spent.
struct Reader {
    allowance: usize,
    is_cut: bool,
}

impl Reader {
    fn new() -> Self {
        Self { allowance: SHOWN_LEN_MAX, is_cut: false }
    }

    fn entries<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) -> Vec<Value> {
        self.each(entries, |name, type_name, value| match name {
            Some(name) => json!({ "name": name, "type": type_name, "value": value }),
            None => json!({ "type": type_name, "value": value }),
        })
    }

    fn each<'a, T>(
        &mut self,
        entries: impl Iterator<Item = Entry<'a>>,
        make: impl Fn(Option<String>, &str, Value) -> T,
    ) -> Vec<T> {
        let mut made = Vec::new();
        for entry in entries {
            let (Ok((name, value)), 1..) = (entry, self.allowance) else {
                self.is_cut = true;
                break;
            };
            self.allowance = self.allowance.saturating_sub(VALUE_COST + name.map_or(0, <[u8]>::len));
            let (type_name, value) = self.value(value);
            made.push(make(name.map(|name| decode(name, false)), type_name, value));
        }
        made
    }

    /// Returns the value's Java type and its JSON.
    fn value(&mut self, value: Primitive<'_>) -> (&'static str, Value) {
        let real = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
        match value {
            Primitive::Null => ("null", Value::Null),
            Primitive::Bool(value) => ("boolean", value.into()),
            Primitive::Byte(value) => ("byte", value.into()),
            Primitive::Char(unit) => ("char", String::from_utf16_lossy(&[unit]).into()),
            Primitive::Short(value) => ("short", value.into()),
            Primitive::Int(value) => ("int", value.into()),
            Primitive::Long(value) if value.unsigned_abs() < EXACT_MAX => ("long", value.into()),
            Primitive::Long(value) => ("long", value.to_string().into()),
            // Convert through the decimal text, or 0.1 would show as 0.10000000149011612.
            Primitive::Float(value) => ("float", real(value.to_string().parse().unwrap_or(f64::NAN))),
            Primitive::Double(value) => ("double", real(value)),
            Primitive::String(text) => ("string", decode(self.take(text), self.is_cut).into()),
            Primitive::Bytes(bytes) => ("bytes", STANDARD.encode(self.take(bytes)).into()),
            Primitive::Map(map) => {
                let entries = self
                    .each(Entries::of(map).map(named), |name, _, value| (name.unwrap_or_default(), value));
                ("map", Value::Object(entries.into_iter().collect()))
            }
            Primitive::List(list) => (
                "list",
                self.each(Values::of_list(list).map(|value| Ok((None, value?))), |_, _, value| value).into(),
            ),
        }
    }

    fn take<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let len = bytes.len().min(self.allowance);
        self.allowance -= len;
        self.is_cut |= len < bytes.len();
        &bytes[..len]
    }
}

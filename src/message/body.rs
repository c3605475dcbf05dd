//! Encodes and decodes message bodies.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::value::{ValueReader, count_prefix};
use super::{MessageError, Value, compression};
use crate::command::primitive::Values;
use crate::command::{self, Blob, BodyKind, Malformed, Text};

/// The content of a message, by its JMS type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Body {
    /// A plain `Message`, which has only headers and properties.
    Empty,
    /// A `TextMessage`. Java's null text is read as empty.
    Text(String),
    /// A `BytesMessage`.
    Bytes(Vec<u8>),
    /// A `MapMessage`.
    Map(BTreeMap<String, Value>),
    /// A `StreamMessage`.
    Stream(Vec<Value>),
    /// An `ObjectMessage`, still in Java's or .NET's serialized form.
    Object(Vec<u8>),
    /// A `BlobMessage`: the URL of its content, which is never fetched.
    Blob(String),
}

impl Body {
    pub(super) fn encode(self, wire: &mut command::Message) -> Result<(), MessageError> {
        let mut content = Vec::new();
        wire.kind = match self {
            Self::Empty => BodyKind::Empty,
            Self::Text(text) => {
                content = encode_text(&text);
                BodyKind::Text
            }
            Self::Bytes(bytes) => {
                content = bytes;
                BodyKind::Bytes
            }
            Self::Map(entries) => {
                content.extend(count_prefix(entries.len()));
                entries.iter().try_for_each(|(key, value)| value.encode_entry(key, &mut content))?;
                BodyKind::Map
            }
            Self::Stream(values) => {
                values.iter().try_for_each(|value| value.encode(&mut content))?;
                BodyKind::Stream
            }
            Self::Object(bytes) => {
                content = bytes;
                BodyKind::Object
            }
            Self::Blob(url) => {
                wire.blob = Some(Box::new(Blob { remote_blob_url: Some(url.into()), ..Blob::default() }));
                BodyKind::Blob
            }
        };
        wire.content = (!content.is_empty()).then(|| content.into());
        Ok(())
    }

    pub(super) fn decode(wire: &command::Message) -> Result<Self, MessageError> {
        let mut reader = ValueReader::default();
        Ok(match wire.kind {
            BodyKind::Empty => Self::Empty,
            BodyKind::Text => Self::Text(decode_text(wire)?.into_owned()),
            BodyKind::Bytes => Self::Bytes(plain_content(wire)?.into_owned()),
            BodyKind::Map => Self::Map(reader.map(&plain_content(wire)?)?),
            BodyKind::Stream => Self::Stream(reader.list(Values::of_stream(&plain_content(wire)?))?),
            BodyKind::Object => Self::Object(plain_content(wire)?.into_owned()),
            BodyKind::Blob => {
                let url = wire.blob.as_ref().and_then(|blob| blob.remote_blob_url.as_ref());
                Self::Blob(url.map(Text::to_str).unwrap_or_default().into_owned())
            }
        })
    }
}

pub(super) fn kind_name(kind: BodyKind) -> &'static str {
    match kind {
        BodyKind::Empty => "empty",
        BodyKind::Text => "text",
        BodyKind::Bytes => "bytes",
        BodyKind::Map => "map",
        BodyKind::Stream => "stream",
        BodyKind::Object => "object",
        BodyKind::Blob => "blob",
    }
}

pub(super) fn encode_text(text: &str) -> Vec<u8> {
    let text = Text::encode(text);
    [&count_prefix(text.len())[..], &text].concat()
}

pub(super) fn decode_text(wire: &command::Message) -> Result<Cow<'_, str>, MessageError> {
    Ok(match plain_content(wire)? {
        Cow::Borrowed(content) => Text::decode(counted(content)?),
        Cow::Owned(content) => Cow::Owned(Text::decode(counted(&content)?).into_owned()),
    })
}

/// The content, inflated if it is compressed.
pub(super) fn plain_content(wire: &command::Message) -> Result<Cow<'_, [u8]>, MessageError> {
    let content = wire.content.as_deref().unwrap_or_default();
    if !wire.compressed || content.is_empty() {
        return Ok(Cow::Borrowed(content));
    }
    if wire.kind != BodyKind::Bytes {
        return compression::inflate(content, None).map(Cow::Owned);
    }
    let (len, deflated) = content.split_first_chunk().ok_or(Malformed::CutShort)?;
    let len = i32::from_be_bytes(*len).try_into().map_err(|_| Malformed::NegativeLength)?;
    compression::inflate(deflated, Some(len)).map(Cow::Owned)
}

/// Returns the bytes after a length prefix. Empty content and a negative length both stand for Java's null.
fn counted(content: &[u8]) -> Result<&[u8], Malformed> {
    if content.is_empty() {
        return Ok(content);
    }
    let (len, rest) = content.split_first_chunk().ok_or(Malformed::CutShort)?;
    rest.get(..i32::from_be_bytes(*len).try_into().unwrap_or(0)).ok_or(Malformed::CutShort)
}

//! Converts message bodies between Java's layout and that of other protocols.

use std::borrow::Cow;

use bytes::Bytes;

use crate::command::{BodyKind, Message, Text};

const COUNT_LEN: usize = 4;

/// Encodes the content of a text message. A body that is not UTF-8 is stored unchanged.
pub fn from_text(text: &[u8]) -> Bytes {
    let text = str::from_utf8(text).map_or(Cow::Borrowed(text), Text::encode);
    [&(text.len() as u32).to_be_bytes(), &text[..]].concat().into()
}

/// Extracts the text of a text message, and converts Java's modified UTF-8 to standard UTF-8.
pub fn to_text(content: &Bytes) -> Bytes {
    let text = content.slice(COUNT_LEN.min(content.len())..);
    match Text::decode(&text) {
        Cow::Owned(standard) if *Text::encode(&standard) == text[..] => standard.into(),
        _ => text,
    }
}

/// Returns the message's content, decompressed if necessary.
pub fn inflated(message: &Message, len_max: usize) -> Result<Bytes, String> {
    let content = message.content.clone().unwrap_or_default();
    if !message.compressed || content.is_empty() {
        return Ok(content);
    }
    let too_large = || format!("the body inflates to more than {len_max} bytes");
    if message.kind != BodyKind::Bytes {
        let plain = inflate(&content, len_max.saturating_add(COUNT_LEN + 1))?;
        return if plain.len().saturating_sub(COUNT_LEN) > len_max { Err(too_large()) } else { Ok(plain) };
    }
    // Java compresses its whole buffer, so only the count tells where the bytes end.
    let (count, stream) = content.split_first_chunk().ok_or("the compressed body is cut short")?;
    match u32::from_be_bytes(*count) as usize {
        0 => Ok(Bytes::new()),
        len if len > len_max => Err(too_large()),
        len => inflate(stream, len),
    }
}

#[cfg(feature = "compression")]
fn inflate(stream: &[u8], len_max: usize) -> Result<Bytes, String> {
    use std::io::Read;

    let mut plain = Vec::new();
    match flate2::bufread::ZlibDecoder::new(stream).take(len_max as u64).read_to_end(&mut plain) {
        Ok(_) => Ok(plain.into()),
        Err(error) => Err(format!("the compressed body is damaged: {error}")),
    }
}

#[cfg(not(feature = "compression"))]
fn inflate(_: &[u8], _: usize) -> Result<Bytes, String> {
    Err("the body is compressed, and this broker was built without the feature `compression`".into())
}

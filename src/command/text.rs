//! Strings as Java sends them.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

/// A shared string in modified UTF-8, kept as bytes because unpaired surrogates are legal in it.
///
/// `Display` escapes control characters, so a peer's text cannot forge a log line. [`Text::to_str`]
/// gives the text itself.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(Arc<[u8]>);

impl Text {
    /// Takes the bytes unvalidated.
    pub fn from_wire(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_str(&self) -> Cow<'_, str> {
        Self::decode(&self.0)
    }

    /// Reads modified or standard UTF-8, since clients send both. Anything else becomes U+FFFD.
    pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
        if let Ok(text) = str::from_utf8(bytes) {
            return Cow::Borrowed(text);
        }
        let mut text = String::with_capacity(bytes.len());
        let mut rest = bytes;
        while let Some(chunk) = rest.utf8_chunks().next() {
            text.push_str(chunk.valid());
            rest = &rest[chunk.valid().len()..];
            let (character, len) = match *rest {
                [] => break,
                [0xC0, 0x80, ..] => ('\0', 2),
                [0xED, a @ 0xA0..=0xAF, b @ 0x80..=0xBF, 0xED, c @ 0xB0..=0xBF, d @ 0x80..=0xBF, ..] => {
                    let ten_bits = |high: u8, low: u8| u32::from(high & 0x0F) << 6 | u32::from(low & 0x3F);
                    let code = 0x1_0000 + (ten_bits(a, b) << 10 | ten_bits(c, d));
                    (char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), 6)
                }
                [0xED, 0xA0..=0xBF, 0x80..=0xBF, ..] => (char::REPLACEMENT_CHARACTER, 3),
                _ => (char::REPLACEMENT_CHARACTER, chunk.invalid().len()),
            };
            text.push(character);
            rest = &rest[len..];
        }
        Cow::Owned(text)
    }

    /// Writes modified UTF-8, which differs from UTF-8 only for NUL and beyond U+FFFF.
    pub fn encode(text: &str) -> Cow<'_, [u8]> {
        if text.bytes().all(|byte| byte != 0 && byte < 0xF0) {
            return Cow::Borrowed(text.as_bytes());
        }
        let mut bytes = Vec::with_capacity(text.len() + 8);
        for unit in text.encode_utf16() {
            let tail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
            match unit {
                1..0x80 => bytes.push(unit as u8),
                0 | 0x80..0x800 => bytes.extend([0xC0 | (unit >> 6) as u8, tail(0)]),
                _ => bytes.extend([0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
            }
        }
        Cow::Owned(bytes)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::from_wire(&Self::encode(text))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_str().chars().try_for_each(|character| match character.is_control() {
            true => write!(f, "{}", character.escape_default()),
            false => f.write_char(character),
        })
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_str(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nul_and_emoji_take_javas_form_and_come_back() {
        let text = Text::from("a\0😀é");
        assert_eq!(text.as_bytes(), b"a\xC0\x80\xED\xA0\xBD\xED\xB8\x80\xC3\xA9");
        assert_eq!(text.to_str(), "a\0😀é");
    }

    #[test]
    fn standard_utf8_and_damage_are_read_too() {
        assert_eq!(Text::decode("😀".as_bytes()), "😀");
        assert_eq!(Text::decode(b"a\xED\xA0\xBDb\xFF"), "a\u{FFFD}b\u{FFFD}");
    }

    #[test]
    fn display_cannot_start_a_new_log_line() {
        assert_eq!(Text::from("a\nb").to_string(), "a\\nb");
    }
}

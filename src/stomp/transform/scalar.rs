//! Formats values as Java does.

use std::borrow::Cow;
use std::fmt;

use crate::command::Text;
use crate::command::primitive::{Entries, Primitive, Values};

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Formats a value like Java's `toString()`, except that bytes are Base64.
pub fn to_string(value: Primitive<'_>) -> Cow<'_, str> {
    Cow::Owned(match value {
        Primitive::String(text) => return Text::decode(text),
        Primitive::Null => "null".into(),
        Primitive::Bool(value) => value.to_string(),
        Primitive::Byte(value) => value.to_string(),
        Primitive::Short(value) => value.to_string(),
        Primitive::Int(value) => value.to_string(),
        Primitive::Long(value) => value.to_string(),
        Primitive::Char(unit) => String::from_utf16_lossy(&[unit]),
        Primitive::Float(value) => decimal(value),
        Primitive::Double(value) => decimal(value),
        Primitive::Bytes(bytes) => to_base64(bytes),
        Primitive::List(list) => joined(['[', ']'], Values::of_list(list).flatten().map(to_string)),
        Primitive::Map(map) => {
            let entry = |(key, value)| format!("{}={}", Text::decode(key), to_string(value)).into();
            joined(['{', '}'], Entries::of(map).flatten().map(entry))
        }
    })
}

fn joined<'a>([open, close]: [char; 2], items: impl Iterator<Item = Cow<'a, str>>) -> String {
    let mut text = String::from(open);
    for (index, item) in items.enumerate() {
        text.extend([if index == 0 { "" } else { ", " }, &item]);
    }
    text.push(close);
    text
}

/// Formats a number with a fraction, and with an exponent if it is outside 0.001 to 10 million.
pub fn decimal<T: Copy + Into<f64> + fmt::Display + fmt::UpperExp>(value: T) -> String {
    let magnitude = value.into().abs();
    if !magnitude.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let is_plain = magnitude == 0.0 || (1e-3..1e7).contains(&magnitude);
    let mut text = if is_plain { value.to_string() } else { format!("{value:E}") };
    if !text.contains('.') {
        text.insert_str(text.find('E').unwrap_or(text.len()), ".0");
    }
    text
}

fn to_base64(bytes: &[u8]) -> String {
    let digits = bytes.chunks(3).flat_map(|chunk| {
        let bits = (0..3).fold(0, |bits, index| bits << 8 | usize::from(*chunk.get(index).unwrap_or(&0)));
        (0..4)
            .map(move |index| if index > chunk.len() { b'=' } else { BASE64[bits >> (18 - 6 * index) & 63] })
    });
    digits.map(char::from).collect()
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut bits, mut bit_count) = (Vec::new(), 0, 0);
    for digit in text.bytes().filter(|byte| *byte != b'=' && !byte.is_ascii_whitespace()) {
        bits = bits << 6 | BASE64.iter().position(|known| *known == digit)?;
        bit_count += 6;
        if bit_count >= 8 {
            bit_count -= 8;
            bytes.push((bits >> bit_count) as u8);
        }
    }
    Some(bytes)
}

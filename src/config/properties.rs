//! Java's format for properties.

use std::collections::HashMap;
use std::fmt::Write;

pub fn parse(text: &str) -> HashMap<String, String> {
    let mut entries = HashMap::new();
    let mut lines = text.lines().map(str::trim_start);
    while let Some(first) = lines.by_ref().find(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = first.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line += lines.next().unwrap_or_default();
        }
        let mut is_escaped = false;
        let key_len = line.find(|character: char| {
            let ends_key = !is_escaped && (character == '=' || character == ':' || character.is_whitespace());
            is_escaped = !is_escaped && character == '\\';
            ends_key
        });
        let (key, rest) = line.split_at(key_len.unwrap_or(line.len()));
        let rest = rest.trim_start();
        entries.insert(unescape(key), unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start()));
    }
    entries
}

fn unescape(text: &str) -> String {
    // Collect UTF-16 units, because two escapes can make one character.
    let mut units = Vec::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let character = match (character == '\\').then(|| characters.next()).flatten() {
            Some('u') => {
                let digits: String = characters.by_ref().take(4).collect();
                units.push(u16::from_str_radix(&digits, 16).unwrap_or(char::REPLACEMENT_CHARACTER as u16));
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\u{C}',
            escaped => escaped.unwrap_or(character),
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

/// Writes entries whose names need no escapes. Java reads the text as Latin-1, so all but plain ASCII is escaped.
pub fn write(entries: impl Iterator<Item = (&'static str, String)>) -> String {
    let mut text = String::new();
    for (name, value) in entries {
        text.extend([name, "="]);
        for unit in value.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ b'!'..=b'~') if byte != b'\\' => text.push(byte.into()),
                _ => _ = write!(text, "\\u{unit:04x}"),
            }
        }
        text.push('\n');
    }
    text
}

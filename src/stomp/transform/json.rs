//! Converts elements to and from JSON. Children are members, and children of one name share an array.

use std::fmt;

use bytes::Bytes;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;

use super::scalar::decimal;
use super::{Element, ElementCounter};

pub fn write(root: &Element) -> String {
    let mut out = String::new();
    write_members(None, std::slice::from_ref(root), &mut out);
    out
}

fn write_members(class: Option<&str>, children: &[Element], out: &mut String) {
    out.push('{');
    out.extend(class.map(|class| format!(r#""@class":"{class}","#)));
    // A linear search is enough, because the only names are those of types and fields.
    let mut names = Vec::new();
    for child in children {
        if !names.contains(&&child.name) {
            names.push(&child.name);
        }
    }
    for name in names {
        write_string(name, out);
        let namesakes: Vec<_> = children.iter().filter(|child| child.name == *name).collect();
        let (open, close) = if namesakes.len() > 1 { (":[", "],") } else { (":", ",") };
        out.push_str(open);
        for element in namesakes {
            write_value(element, out);
            out.push(',');
        }
        out.pop();
        out.push_str(close);
    }
    out.pop();
    out.push('}');
}

fn write_value(element: &Element, out: &mut String) {
    let text = &element.text;
    // As in ActiveMQ, whatever looks like a number or a boolean loses its quotes, even a string.
    let is_literal = matches!(&**text, "true" | "false")
        || text.parse().is_ok_and(|number: i64| number.to_string() == *text)
        || text.parse().is_ok_and(|number: f64| number.is_finite() && decimal(number) == *text);
    if !element.children.is_empty() {
        write_members(element.class, &element.children, out);
    } else if is_literal {
        out.push_str(text);
    } else {
        write_string(text, out);
    }
}

fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '/' => out.extend(['\\', character]),
            '\n' | '\r' | '\t' => out.extend(character.escape_default()),
            ..' ' => out.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
    }
    out.push('"');
}

pub fn read(text: &str) -> Result<Element, String> {
    let mut roots = read_members(text.trim_end()).map_err(|error| explain(&error, text))?;
    match (roots.pop(), roots.is_empty()) {
        (Some(root), true) => Ok(root),
        _ => Err(r#"the JSON is not of the form {"map":{"entry":[...]}}"#.into()),
    }
}

fn read_members(text: &str) -> serde_json::Result<Vec<Element>> {
    let normalized = normalize(text)?;
    let mut deserializer = Deserializer::from_slice(&normalized);
    // The counter limits the depth. A level may take an object and an array, which serde_json counts as two.
    deserializer.disable_recursion_limit();
    let members = Members { counter: &mut ElementCounter::default(), depth: 0 };
    let roots = de::Deserializer::deserialize_map(&mut deserializer, members)?;
    deserializer.end()?;
    Ok(roots)
}

/// Rewrites the values that serde_json would change or refuse.
///
/// Numbers are quoted, so that `1.50` keeps its digits and Python's `NaN` is accepted. Strings are read
/// as bytes, which may hold control characters and lone surrogates, and are written back as strict JSON.
fn normalize(text: &str) -> serde_json::Result<Vec<u8>> {
    let is_literal = |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
    let form_feed_to_space = |byte| if byte == b'\x0C' { b' ' } else { byte };
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(|character| character == '"' || is_literal(character)) {
        out.extend(rest[..start].bytes().map(form_feed_to_space));
        rest = &rest[start..];
        let len = if rest.starts_with('"') {
            let mut strings = Deserializer::from_str(rest).into_iter::<Bytes>();
            let string = strings.next().transpose()?.unwrap_or_default();
            serde_json::to_writer(&mut out, &replace_lone_surrogates(&string))?;
            strings.byte_offset()
        } else {
            let literal = &rest[..rest.find(|character| !is_literal(character)).unwrap_or(rest.len())];
            let quote = if literal.parse::<f64>().is_ok() { "\"" } else { "" };
            out.extend([quote, literal, quote].into_iter().flat_map(str::bytes));
            literal.len()
        };
        rest = &rest[len..];
    }
    out.extend(rest.bytes().map(form_feed_to_space));
    Ok(out)
}

/// serde_json encodes a lone surrogate as three bytes, of which only the first is `0xED`.
fn replace_lone_surrogates(string: &[u8]) -> String {
    let replacement = |invalid: &[u8]| if invalid == [0xED] { "\u{FFFD}" } else { "" };
    string.utf8_chunks().flat_map(|chunk| [chunk.valid(), replacement(chunk.invalid())]).collect()
}

/// The error's position refers to the normalized text, so a syntax error is located again in the original.
fn explain(error: &serde_json::Error, original: &str) -> String {
    if !error.is_data()
        && let Err(located) = serde_json::from_str::<IgnoredAny>(original)
    {
        return format!("the JSON is malformed: {located}");
    }
    let message = error.to_string();
    // A message about a value of the wrong type quotes the value, which may be of any length.
    format!("{:.200}", message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason))
}

/// Reads the members of an object as elements, in their order and with repeated names kept.
struct Members<'a> {
    counter: &'a mut ElementCounter,
    depth: usize,
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<Element>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Vec<Element>, A::Error> {
        let Self { counter, depth } = self;
        let mut elements = Vec::new();
        while let Some(name) = members.next_key::<String>()? {
            let value = MemberValue { name: &name, elements: &mut elements, counter, depth, is_item: false };
            members.next_value_seed(value)?;
        }
        Ok(elements)
    }
}

/// Reads a member's value into `elements`. An array adds one element for each of its items.
struct MemberValue<'a> {
    name: &'a str,
    elements: &'a mut Vec<Element>,
    counter: &'a mut ElementCounter,
    depth: usize,
    /// Whether the value is an item of an array, and so cannot be an array itself.
    is_item: bool,
}

impl<'de> DeserializeSeed<'de> for MemberValue<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for MemberValue<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object, string, number, boolean or null")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.counter.add(self.name, self.depth).map_err(E::custom)?;
        self.elements.push(Element::leaf(self.name, text));
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.visit_str(&value.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.visit_str("null")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        self.counter.add(self.name, self.depth).map_err(de::Error::custom)?;
        let children = Members { counter: self.counter, depth: self.depth + 1 }.visit_map(members)?;
        self.elements.push(Element::parent(self.name, children));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if self.is_item {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let Self { name, elements, counter, depth, .. } = self;
        while items
            .next_element_seed(MemberValue { name, elements, counter, depth, is_item: true })?
            .is_some()
        {}
        Ok(())
    }
}

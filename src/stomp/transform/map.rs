//! Converts a primitive map to and from a tree of elements.

use std::str::FromStr;

use super::scalar::{from_base64, to_string};
use super::{Element, ElementCounter};
use crate::command::primitive::{Entries, Primitive, Values};
use crate::command::{Malformed, Text};

pub fn decode(content: &[u8]) -> Result<Element, String> {
    to_element(Primitive::Map(content), &mut ElementCounter::default(), 0)
}

fn to_element(value: Primitive<'_>, counter: &mut ElementCounter, depth: usize) -> Result<Element, String> {
    let damaged = |cause: Malformed| format!("the map is damaged: {cause}");
    let name = match value {
        Primitive::Null => "null",
        Primitive::Bool(_) => "boolean",
        Primitive::Byte(_) => "byte",
        Primitive::Char(_) => "char",
        Primitive::Short(_) => "short",
        Primitive::Int(_) => "int",
        Primitive::Long(_) => "long",
        Primitive::Double(_) => "double",
        Primitive::Float(_) => "float",
        Primitive::String(_) => "string",
        Primitive::Bytes(_) => "byte-array",
        Primitive::Map(_) => "map",
        Primitive::List(_) => "list",
    };
    counter.add(name, depth)?;
    let mut element = Element::leaf(name, "");
    match value {
        Primitive::Null => {}
        Primitive::Map(map) => {
            for entry in Entries::of(map) {
                let (key, value) = entry.map_err(damaged)?;
                counter.add("entry", depth + 1)?;
                let key = to_element(Primitive::String(key), counter, depth + 2)?;
                element
                    .children
                    .push(Element::parent("entry", [key, to_element(value, counter, depth + 2)?]));
            }
        }
        Primitive::List(list) => {
            for value in Values::of_list(list) {
                element.children.push(to_element(value.map_err(damaged)?, counter, depth + 1)?);
            }
        }
        scalar => element.text = to_string(scalar).into_owned(),
    }
    Ok(element)
}

pub fn encode(root: &Element) -> Result<Vec<u8>, String> {
    match &*root.name {
        "map" | "linked-hash-map" => encode_entries(root),
        other => Err(format!("the outermost element is '{other}', not 'map'")),
    }
}

fn encode_entries(map: &Element) -> Result<Vec<u8>, String> {
    if !map.text.trim().is_empty() {
        return Err("a map holds entries, not text".into());
    }
    let mut out = (map.children.len() as u32).to_be_bytes().to_vec();
    for entry in &map.children {
        let (key, value) = match &entry.children[..] {
            // JSON's members have no order, so the key may come second.
            [key, value] | [value, key] if entry.name == "entry" && key.name == "string" => (key, value),
            _ => return Err("each entry of a map needs a string and a value".into()),
        };
        let key = Text::encode(&key.text);
        out.extend(u16::try_from(key.len()).map_err(|_| "a key is longer than 65535 bytes")?.to_be_bytes());
        out.extend_from_slice(&key);
        encode_value(value, &mut out)?;
    }
    Ok(out)
}

fn encode_value(element: &Element, out: &mut Vec<u8>) -> Result<(), String> {
    fn parse<T: FromStr>(element: &Element) -> Result<T, String> {
        element.text.trim().parse().map_err(|_| unfit(element))
    }
    fn unfit(element: &Element) -> String {
        format!("'{:.40}' is not a value of the type '{}'", element.text, element.name)
    }
    let bytes;
    let value = match &*element.name {
        "map" | "linked-hash-map" => {
            bytes = encode_entries(element)?;
            Primitive::Map(&bytes)
        }
        "list" => {
            let mut list = (element.children.len() as u32).to_be_bytes().to_vec();
            element.children.iter().try_for_each(|child| encode_value(child, &mut list))?;
            bytes = list;
            Primitive::List(&bytes)
        }
        name if !element.children.is_empty() => return Err(format!("'{name}' cannot hold elements")),
        "null" => Primitive::Null,
        "string" => Primitive::String(element.text.as_bytes()),
        "boolean" => Primitive::Bool(parse(element)?),
        "byte" => Primitive::Byte(parse(element)?),
        "short" => Primitive::Short(parse(element)?),
        "int" => Primitive::Int(parse(element)?),
        "long" => Primitive::Long(parse(element)?),
        "float" => Primitive::Float(parse(element)?),
        "double" => Primitive::Double(parse(element)?),
        "char" => match element.text.encode_utf16().take(2).collect::<Vec<_>>()[..] {
            [unit] => Primitive::Char(unit),
            _ => return Err(unfit(element)),
        },
        "byte-array" => {
            bytes = from_base64(&element.text).ok_or_else(|| unfit(element))?;
            Primitive::Bytes(&bytes)
        }
        name => return Err(format!("a map cannot hold the type '{name}'")),
    };
    value.encode(out);
    Ok(())
}

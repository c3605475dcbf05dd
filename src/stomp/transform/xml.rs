//! Converts elements to and from XML. The reader refuses a DTD, skips attributes and limits the depth.

use std::error::Error;
use std::mem;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::{Element, ElementCounter};

const NOT_A_MAP: &str = "the XML is not of the form <map><entry>...</entry></map>";
const ENTITIES: [(char, &str); 5] = [('<', "lt"), ('>', "gt"), ('&', "amp"), ('"', "quot"), ('\'', "apos")];

pub fn write(root: &Element) -> String {
    let mut out = String::new();
    write_element(root, 0, &mut out);
    out
}

fn write_element(element: &Element, depth: usize, out: &mut String) {
    let Element { name, class, text, children } = element;
    let new_line = |depth, out: &mut String| out.extend(["\n", &"  ".repeat(depth)]);
    out.extend(["<", name]);
    out.extend(class.map(|class| format!(r#" class="{class}""#)));
    if text.is_empty() && children.is_empty() && name != "string" {
        return out.push_str("/>");
    }
    out.push('>');
    for character in text.chars() {
        match (character, ENTITIES.iter().find(|(special, _)| *special == character)) {
            (_, Some((_, entity))) => out.extend(["&", entity, ";"]),
            ('\n' | '\t' | ' '.., _) => out.push(character),
            _ => out.push_str(&format!("&#x{:x};", u32::from(character))),
        }
    }
    for child in children {
        new_line(depth + 1, out);
        write_element(child, depth + 1, out);
    }
    if !children.is_empty() {
        new_line(depth, out);
    }
    out.extend(["</", name, ">"]);
}

pub fn read(text: &str) -> Result<Element, String> {
    let mut reader = Reader::from_str(text);
    let mut counter = ElementCounter::default();
    // `current` is the innermost open element. At first it stands for the document.
    let (mut current, mut ancestors) = (Element::default(), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().map_err(|error| explain(&error))? {
            Event::Start(tag) => {
                let name = tag.name().into_inner();
                counter.add(name, ancestors.len())?;
                ancestors.push(mem::replace(&mut current, Element::leaf(name, "")));
            }
            Event::End(_) => {
                let parent = ancestors.pop().ok_or(NOT_A_MAP)?;
                let child = mem::replace(&mut current, parent);
                current.children.push(child);
            }
            Event::Text(text) => current.text.push_str(&text),
            Event::CData(text) => current.text.push_str(&text),
            Event::GeneralRef(reference) => {
                let unknown = || format!("the XML has the unknown entity '{:.40}'", &*reference);
                current.text.push(resolve(&reference).ok_or_else(unknown)?);
            }
            Event::DocType(_) => return Err("the XML has a DOCTYPE, which is not supported".into()),
            Event::Eof if !ancestors.is_empty() => {
                return Err(format!("the XML lacks '</{}>'", current.name));
            }
            Event::Eof => break,
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
        }
    }
    match (current.children.pop(), current.children.is_empty()) {
        (Some(root), true) => Ok(root),
        _ => Err(NOT_A_MAP.into()),
    }
}

/// The error's source has the details. They quote the body, so they may be of any length.
fn explain(error: &quick_xml::Error) -> String {
    format!("the XML is malformed: {:.200}", error.source().unwrap_or(error).to_string())
}

/// Resolves a reference. Unlike quick-xml's resolver, this accepts `&#x0;`, which the writer emits for a NUL.
fn resolve(name: &str) -> Option<char> {
    match name.strip_prefix('#').map(|number| (number, number.strip_prefix('x'))) {
        Some((_, Some(hex))) => char::from_u32(u32::from_str_radix(hex, 16).ok()?),
        Some((decimal, None)) => char::from_u32(decimal.parse().ok()?),
        None => ENTITIES.iter().find(|(_, known)| *known == name).map(|(character, _)| *character),
    }
}

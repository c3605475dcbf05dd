//! Implements the `transformation` header, which carries map messages and advisories as JSON or XML.
//!
//! As in ActiveMQ, both syntaxes are made from one tree of elements that follows XStream's conventions.

mod advisory;
mod json;
mod map;
mod scalar;
mod xml;

pub use scalar::to_string;

use crate::command::Command;

pub const NO_OBJECTS: &str = "Java objects cannot be transformed";
const DEPTH_MAX: usize = 64;
/// Bounds memory, since two bytes of input can make an element of a hundred. A map entry is three elements.
const ELEMENTS_MAX: usize = 300_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Xml,
}

impl Syntax {
    pub fn of(transformation: &str) -> Option<Self> {
        match transformation.strip_prefix("jms-")? {
            "json" | "map-json" | "object-json" | "advisory-json" => Some(Self::Json),
            "xml" | "map-xml" | "object-xml" | "advisory-xml" => Some(Self::Xml),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["json", "xml"][self as usize]
    }

    fn write(self, root: &Element) -> String {
        match self {
            Self::Json => json::write(root),
            Self::Xml => xml::write(root),
        }
    }
}

/// Converts a body to the content of a map message. Returns `None` if the transformation is unknown.
pub fn read_map(transformation: &str, body: &[u8]) -> Option<Result<Vec<u8>, String>> {
    let read = match (Syntax::of(transformation)?, transformation.starts_with("jms-map-")) {
        (Syntax::Json, true) => json::read,
        (Syntax::Xml, true) => xml::read,
        _ if transformation.starts_with("jms-object-") => return Some(Err(NO_OBJECTS.into())),
        _ => return Some(Err(format!("{transformation} is for subscribers"))),
    };
    let text = str::from_utf8(body).map_err(|_| String::from("the body is not UTF-8"));
    Some(text.and_then(|text| map::encode(&read(text.trim_start_matches('\u{FEFF}'))?)))
}

pub fn write_map(content: &[u8], syntax: Syntax) -> Result<String, String> {
    Ok(syntax.write(&map::decode(content)?))
}

pub fn write_advisory(event: &Command, syntax: Syntax) -> String {
    syntax.write(&advisory::describe(event))
}

/// A node of the tree. An element has text or children, not both.
#[derive(Debug, Default, PartialEq)]
struct Element {
    name: String,
    /// The attribute that tells which subclass a field holds.
    class: Option<&'static str>,
    text: String,
    children: Vec<Element>,
}

impl Element {
    fn leaf(name: &str, text: impl ToString) -> Self {
        Self { name: name.into(), text: text.to_string(), ..Self::default() }
    }

    fn parent(name: &str, children: impl IntoIterator<Item = Self>) -> Self {
        Self { name: name.into(), children: children.into_iter().collect(), ..Self::default() }
    }
}

/// Enforces the limits on a tree while it is built.
#[derive(Default)]
struct ElementCounter(usize);

impl ElementCounter {
    fn add(&mut self, name: &str, depth: usize) -> Result<(), String> {
        // JSON names all the elements of an array at once, so a long name would be copied many times.
        const NAME_LEN_MAX: usize = 64;
        self.0 += 1;
        if name.len() > NAME_LEN_MAX {
            Err(format!("an element's name is longer than {NAME_LEN_MAX} bytes"))
        } else if depth > DEPTH_MAX {
            Err(format!("the map is nested more than {DEPTH_MAX} levels deep"))
        } else if self.0 > ELEMENTS_MAX {
            Err(format!("the map has more than {ELEMENTS_MAX} elements"))
        } else {
            Ok(())
        }
    }
}

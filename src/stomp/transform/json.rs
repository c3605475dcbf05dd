//! Elements as JSON: children are members, and those of one name share an array.

use super::scalar::decimal;
use super::{Census, Element};

pub fn write(root: &Element) -> String {
    let mut out = String::new();
    write_members(None, std::slice::from_ref(root), &mut out);
    out
}

fn write_members(class: Option<&str>, children: &[Element], out: &mut String) {
    out.push('{');
    out.extend(class.map(|class| format!(r#""@class":"{class}","#)));
    // Few: they are the names of types and of fields.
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
    let mut reader = Reader { rest: text, len: text.len(), census: Census::default() };
    let mut roots = Vec::new();
    reader.expect('{')?;
    reader.members(&mut roots, 0)?;
    match (roots.pop(), roots.is_empty() && reader.rest.trim().is_empty()) {
        (Some(root), true) => Ok(root),
        _ => Err(r#"the JSON is not of the form {"map":{"entry":[...]}}"#.into()),
    }
}

struct Reader<'a> {
    rest: &'a str,
    len: usize,
    census: Census,
}

impl Reader<'_> {
    fn eat(&mut self, token: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: char) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.lacks(&format!("'{token}'"))) }
    }

    fn lacks(&self, what: &str) -> String {
        format!("the JSON lacks {what} at byte {}", self.len - self.rest.len())
    }

    /// Reads items with commas between them, and the token that closes the list.
    fn list(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(',') {
                return self.expect(close);
            }
        }
    }

    fn members(&mut self, children: &mut Vec<Element>, depth: usize) -> Result<(), String> {
        self.list('}', |reader| {
            reader.expect('"')?;
            let name = reader.string()?;
            reader.expect(':')?;
            let mut add = |reader: &mut Self| reader.element(&name, depth).map(|child| children.push(child));
            if reader.eat('[') { reader.list(']', add) } else { add(reader) }
        })
    }

    fn element(&mut self, name: &str, depth: usize) -> Result<Element, String> {
        self.census.add(name, depth)?;
        let mut element = Element::leaf(name, "");
        if self.eat('{') {
            self.members(&mut element.children, depth + 1)?;
        } else if self.eat('"') {
            element.text = self.string()?;
        } else {
            let len =
                self.rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
            let (literal, rest) = self.rest.split_at(len.count());
            if !matches!(literal, "true" | "false" | "null") && literal.parse::<f64>().is_err() {
                return Err(self.lacks("a value"));
            }
            (element.text, self.rest) = (literal.into(), rest);
        }
        Ok(element)
    }

    /// From behind the opening quote.
    fn string(&mut self) -> Result<String, String> {
        let mut units = Vec::new();
        loop {
            let end = self.rest.find(['"', '\\']).ok_or_else(|| self.lacks("the end of a string"))?;
            units.extend(self.rest[..end].encode_utf16());
            self.rest = &self.rest[end..];
            let hex = || u16::from_str_radix(self.rest.get(2..6)?, 16).ok();
            let (unit, len) = match self.rest.as_bytes() {
                [b'"', ..] => break,
                [_, plain @ (b'"' | b'\\' | b'/'), ..] => ((*plain).into(), 2),
                [_, b'b', ..] => (8, 2),
                [_, b't', ..] => (9, 2),
                [_, b'n', ..] => (10, 2),
                [_, b'f', ..] => (12, 2),
                [_, b'r', ..] => (13, 2),
                [_, b'u', ..] => (hex().ok_or_else(|| self.lacks("four hexadecimal digits"))?, 6),
                _ => return Err(self.lacks("a valid escape")),
            };
            units.push(unit);
            self.rest = &self.rest[len..];
        }
        self.rest = &self.rest[1..];
        Ok(String::from_utf16_lossy(&units))
    }
}

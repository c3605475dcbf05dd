//! Elements as XML. The reader knows no DTD, skips attributes, and bounds the depth.

use super::{Census, Element};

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
    let mut reader = Reader { rest: text, census: Census::default() };
    let mut document = Element::default();
    reader.content(&mut document, 0)?;
    match (document.children.pop(), document.children.is_empty() && reader.rest.is_empty()) {
        (Some(root), true) => Ok(root),
        _ => Err("the XML is not of the form <map><entry>...</entry></map>".into()),
    }
}

struct Reader<'a> {
    rest: &'a str,
    census: Census,
}

impl<'a> Reader<'a> {
    /// What lies between `open`, if the rest starts with that, and `close`.
    fn between(&mut self, open: &str, close: &str) -> Result<Option<&'a str>, String> {
        let Some(opened) = self.rest.strip_prefix(open) else { return Ok(None) };
        let (inside, rest) = opened.split_once(close).ok_or_else(|| format!("the XML lacks '{close}'"))?;
        self.rest = rest;
        Ok(Some(inside))
    }

    /// Up to an end tag, or to the end of the input.
    fn content(&mut self, parent: &mut Element, depth: usize) -> Result<(), String> {
        loop {
            let (text, rest) = self.rest.split_at(self.rest.find(['<', '&']).unwrap_or(self.rest.len()));
            parent.text.push_str(text);
            self.rest = rest;
            if rest.is_empty() || rest.starts_with("</") {
                return Ok(());
            } else if let Some(name) = self.between("&", ";")? {
                parent.text.push(
                    entity(name).ok_or_else(|| format!("the XML has the unknown entity '{name:.40}'"))?,
                );
            } else if let Some(text) = self.between("<![CDATA[", "]]>")? {
                parent.text.push_str(text);
            } else if self.between("<!--", "-->")?.is_none()
                && self.between("<?", "?>")?.is_none()
                && let Some(tag) = self.between("<", ">")?
            {
                parent.children.push(self.element(tag, depth)?);
            }
        }
    }

    fn element(&mut self, tag: &str, depth: usize) -> Result<Element, String> {
        let name = tag.trim_end_matches('/').split_whitespace().next().unwrap_or_default();
        self.census.add(name, depth)?;
        let mut element = Element::leaf(name, "");
        if !tag.ends_with('/') {
            self.content(&mut element, depth + 1)?;
            if self.between("</", ">")?.map(str::trim_end) != Some(name) {
                return Err(format!("the XML lacks '</{name}>'"));
            }
        }
        Ok(element)
    }
}

fn entity(name: &str) -> Option<char> {
    match name.strip_prefix('#').map(|number| (number, number.strip_prefix('x'))) {
        Some((_, Some(hex))) => char::from_u32(u32::from_str_radix(hex, 16).ok()?),
        Some((decimal, None)) => char::from_u32(decimal.parse().ok()?),
        None => ENTITIES.iter().find(|(_, known)| *known == name).map(|(character, _)| *character),
    }
}

//! Java's properties files, and the beans that name them.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::xml::Element;
use crate::config::text_file;

pub fn load_named_files(root: Element) {
    let is_configurer = |element: &Element| {
        let class = element.peek("class").unwrap_or_default();
        element.is("property-placeholder")
            || class.contains("Property") && class.ends_with("PlaceholderConfigurer")
    };
    for configurer in root.descendants().filter(is_configurer) {
        configurer.mark_whole();
        load(configurer);
    }
}

fn load(configurer: Element) {
    let placeholders = &configurer.source.placeholders;
    let property = |names: &'static str| {
        let is_named = move |property: &Element| {
            property.peek("name").is_some_and(|name| names.split(' ').any(|n| n == name))
        };
        configurer.elements().filter(is_named).flat_map(Element::descendants)
    };
    let asks_for_override =
        property("systemPropertiesModeName").flat_map(values).any(|mode| mode.ends_with("OVERRIDE"));
    let is_modern = configurer.peek("class").is_none_or(|class| class.contains("PropertySources"));
    placeholders.environment_beats_files.set(asks_for_override || is_modern);

    for inline in property("properties") {
        let entries = inline
            .peek("key")
            .map_or_else(|| parse(inline.text()), |key| [(key.into(), inline.text().into())].into());
        placeholders.from_files.borrow_mut().extend(entries);
    }
    let locations = property("location locations").flat_map(values).chain(configurer.peek("location"));
    for location in locations.flat_map(|list| list.split(',')).map(str::trim) {
        let loaded = placeholders.expand(location).and_then(|location| {
            let path = placeholders.resource(&location);
            read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        });
        match loaded {
            Ok(entries) => placeholders.from_files.borrow_mut().extend(entries),
            Err(problem) => configurer.leave_out(format_args!("a properties file is left out: {problem}")),
        }
    }
}

/// Spring takes a value as an attribute or as text.
fn values(element: Element<'_>) -> Option<&str> {
    element.peek("value").or(Some(element.text())).filter(|value| !value.is_empty())
}

pub fn read(path: &Path) -> io::Result<HashMap<String, String>> {
    text_file::read(path, |_| true).map(|text| parse(&text))
}

fn parse(text: &str) -> HashMap<String, String> {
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

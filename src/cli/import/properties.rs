//! Java's properties files, and the beans that name them.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::xml::Element;
use crate::config::properties::parse;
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

//! Prometheus's text format.

use std::fmt::Display;

pub fn labels<const N: usize>(labels: [(&str, &str); N]) -> String {
    let mut text = String::with_capacity(96);
    for (name, value) in labels {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\n' => text.push_str("\\n"),
                '"' | '\\' => text.extend(['\\', character]),
                _ => text.push(character),
            }
        }
        text.push('"');
    }
    text + "}"
}

/// The name gives the type: a counter's ends in `_total`.
pub fn put_heading(out: &mut Vec<u8>, name: &str, help: &str) {
    put_typed_heading(out, name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
}

pub fn put_typed_heading(out: &mut Vec<u8>, name: &str, help: &str, kind: &str) {
    out.extend(format!("# HELP wireloop_{name} {help}.\n# TYPE wireloop_{name} {kind}\n").bytes());
}

pub fn put_sample(out: &mut Vec<u8>, name: &str, labels: &str, value: impl Display) {
    for part in ["wireloop_", name, labels, " ", &value.to_string(), "\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Writes a family that has one sample.
pub fn put_metric(out: &mut Vec<u8>, name: &str, help: &str, value: impl Display) {
    put_heading(out, name, help);
    put_sample(out, name, "", value);
}

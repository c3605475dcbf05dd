//! Maps MQTT's topics and filters to destinations, and back.
//!
//! As in ActiveMQ, `/` is swapped with `.`, `+` with `*` and `#` with `>`. No MQTT topic has a `+`, so a `*` within a level
//! is free to escape what means something in a destination's name: `a,b` becomes `a*2Cb`.

use std::fmt::Write;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::reason::{FILTER_INVALID, Refusal, TOPIC_INVALID};
use crate::command::{Destination, DestinationKind};

const LEVELS_MAX: usize = 128;
const LEN_MAX: usize = 4000;
const VIRTUAL_PREFIX: &str = "VirtualTopic.";
/// These name what is no topic, so that a device can answer a request from any client.
const OTHER_KINDS: [(&str, DestinationKind); 3] = [
    ("$queue/", DestinationKind::Queue),
    ("$temp-queue/", DestinationKind::TempQueue),
    ("$temp-topic/", DestinationKind::TempTopic),
];
const ESCAPED: &AsciiSet = &CONTROLS.add(b'+').add(b'#').add(b'%');
const ESCAPED_IN_ID: &AsciiSet = &CONTROLS.add(b'.').add(b',').add(b'?').add(b'%');

#[derive(Clone, Copy)]
pub struct Names {
    /// Whether every topic is a virtual one.
    pub is_virtual: bool,
}

pub struct Filter<'a> {
    pub topic: Destination,
    /// The group and the filter of a shared subscription.
    pub share: Option<&'a str>,
}

impl Names {
    pub fn destination(self, topic: &str) -> Result<Destination, Refusal> {
        if topic.is_empty() || topic.contains(['+', '#']) {
            return Err(Refusal::new(TOPIC_INVALID, "a topic is empty, or has a wildcard"));
        }
        check_size(topic, TOPIC_INVALID)?;
        Ok(match OTHER_KINDS.iter().find_map(|(prefix, kind)| Some((*kind, topic.strip_prefix(prefix)?))) {
            Some((kind, name)) => Destination::new(kind, &*percent_decode_str(name).decode_utf8_lossy()),
            None => self.topic(topic),
        })
    }

    pub fn filter(self, text: &str) -> Result<Filter<'_>, Refusal> {
        check_size(text, FILTER_INVALID)?;
        let share = text.strip_prefix("$share/");
        let filter = match share.map(|share| share.split_once('/')) {
            None => text,
            Some(Some((group, filter))) if !group.is_empty() && !group.contains(['+', '#']) => filter,
            Some(_) => {
                return Err(Refusal::new(
                    FILTER_INVALID,
                    "a shared subscription is written as $share/GROUP/FILTER",
                ));
            }
        };
        let mut levels = filter.rsplit('/').enumerate();
        if filter.is_empty()
            || !levels.all(|(after, level)| {
                level == "+" || (level, after) == ("#", 0) || !level.contains(['+', '#'])
            })
        {
            return Err(Refusal::new(FILTER_INVALID, "a filter is empty, or has a wildcard out of place"));
        }
        Ok(Filter { topic: self.topic(filter), share })
    }

    fn topic(self, text: &str) -> Destination {
        let name = swap(text);
        let is_plain = !self.is_virtual || name.starts_with(VIRTUAL_PREFIX) || name.starts_with('$');
        Destination::topic(if is_plain { name } else { [VIRTUAL_PREFIX, &name].concat() })
    }

    /// Returns the consumer queue that takes the place of a durable subscription.
    pub fn queue(client_id: &str, qos: &str, topic: &Destination) -> Destination {
        // The client id must stay one level of the name, and differ from every other.
        let client_id = utf8_percent_encode(client_id, ESCAPED_IN_ID);
        Destination::queue(format!("Consumer.{client_id}:{qos}.{}", topic.name().to_str()))
    }

    /// Appends the MQTT topic of a destination.
    pub fn write_topic(self, destination: &Destination, out: &mut String) {
        let name = destination.name().to_str();
        if let Some((prefix, _)) = OTHER_KINDS.iter().find(|(_, kind)| *kind == destination.kind()) {
            return out.extend([*prefix].into_iter().chain(utf8_percent_encode(&name, ESCAPED)));
        }
        let mut rest = name
            .strip_prefix(VIRTUAL_PREFIX)
            .filter(|rest| self.is_virtual && !rest.is_empty())
            .unwrap_or(&name)
            .chars();
        while let Some(character) = rest.next() {
            out.push(match character {
                '.' => '/',
                '/' => '.',
                '+' => '*',
                '#' => '>',
                '\0' => char::REPLACEMENT_CHARACTER,
                '*' if let Some(escaped) = unescape(rest.as_str()) => {
                    rest.nth(1);
                    escaped
                }
                _ => character,
            });
        }
    }
}

fn check_size(text: &str, code: u8) -> Result<(), Refusal> {
    match text.len() > LEN_MAX || text.split('/').count() > LEVELS_MAX {
        true => Err(Refusal::new(
            code,
            format!("a topic or a filter may have {LEN_MAX} bytes and {LEVELS_MAX} levels"),
        )),
        false => Ok(()),
    }
}

/// A comma would make a composite, a question mark would begin options, and outer spaces would be trimmed.
fn swap(text: &str) -> String {
    let mut name = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let is_outer = index == 0 || index + 1 == text.len();
        match character {
            '/' => name.push('.'),
            '.' => name.push('/'),
            '+' => name.push('*'),
            '*' => name.push('+'),
            '#' => name.push('>'),
            '>' => name.push('#'),
            _ if matches!(character, ',' | '?') || (is_outer && character.is_ascii_whitespace()) => {
                _ = write!(name, "*{:02X}", character as u8);
            }
            _ => name.push(character),
        }
    }
    name
}

fn unescape(rest: &str) -> Option<char> {
    let character = char::from(u8::from_str_radix(rest.get(..2)?, 16).ok()?);
    (matches!(character, ',' | '?') || character.is_ascii_whitespace()).then_some(character)
}

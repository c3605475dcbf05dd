//! What the import has to tell, in the order of its consequences.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consequence {
    /// The broker does not start, or cannot be used, until the operator acts.
    Action,
    /// Clients or their messages fare differently.
    Behaviour,
    /// Only tuning or tools differ.
    Minor,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub consequence: Consequence,
    pub line: usize,
    pub text: String,
}

const MESSAGES_STAY: &str = "Old messages, durable subscriptions and scheduled jobs are not carried over by these \
    settings: `wireloop move` brings them.";

/// Returns the lines for the top of the settings file, which has every note.
pub fn for_settings(notes: &[Note]) -> Vec<String> {
    let sections = sections(notes, |note| format!("  line {}: {}", note.line, note.text));
    [MESSAGES_STAY.into()].into_iter().chain(sections).collect()
}

/// Returns the lines for the terminal. The minor notes are only counted, so that they bury no other.
pub fn for_terminal(notes: &[Note], file: &Path) -> Vec<String> {
    let (major, minor) = notes.split_at(notes.partition_point(|note| note.consequence < Consequence::Minor));
    let mut lines = vec![MESSAGES_STAY.into()];
    lines.extend(sections(major, |note| format!("{}:{}: {}", file.display(), note.line, note.text)));
    if !minor.is_empty() {
        lines.push(format!("\nThe top of the settings also lists minor differences: {}.", minor.len()));
    }
    lines
}

fn sections(notes: &[Note], show: impl Fn(&Note) -> String) -> Vec<String> {
    let mut lines = Vec::new();
    for section in notes.chunk_by(|a, b| a.consequence == b.consequence) {
        let heading = match section[0].consequence {
            Consequence::Action => "To do before you switch:",
            Consequence::Behaviour => "What clients may notice:",
            Consequence::Minor => "Minor differences:",
        };
        lines.extend([String::new(), heading.into()].into_iter().chain(section.iter().map(&show)));
    }
    lines
}

//! A TOML document as a tree in which every value knows its key and its line.

use std::fmt::Display;
use std::slice;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::key;
use crate::config::text_file::Lines;

/// What is wrong, and in which line.
pub struct Problem {
    pub line: usize,
    pub text: String,
}

pub type Outcome<T = ()> = Result<T, Problem>;

#[derive(Clone)]
pub struct Node {
    /// The key of this value. The items of a list have the list's key.
    pub key: String,
    pub line: usize,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    String(String),
    /// A number, boolean or date, as text.
    Bare(String),
    List(Vec<Node>),
    /// A table's entries, in the order of the file.
    Table(Vec<Node>),
}

/// Parses a document, and returns its top-level keys.
pub fn parse(text: &str) -> Outcome<Vec<Node>> {
    let lines = Lines::of(text);
    match DeTable::parse(text) {
        Ok(table) => Ok(fields(table.get_ref(), &lines)),
        // Use only the message: the error's own `Display` shows the line, which may hold a password.
        Err(error) => {
            let line = lines.number(error.span().map_or(0, |span| span.start));
            let hint = match text.lines().nth(line - 1).unwrap_or_default() {
                line if line.contains(['“', '”', '‘', '’']) => " (TOML needs straight quotes)",
                line if line.contains('\u{A0}') => " (the line has a no-break space)",
                line if line.contains('\\') => " (a backslash needs 'single quotes' around the value)",
                line if line.trim_start().starts_with('<') => {
                    " (`wireloop import` translates an activemq.xml)"
                }
                line if line.contains('=') && !line.contains(['"', '\'']) => {
                    " (text needs quotes, as in \"30s\")"
                }
                _ => "",
            };
            Err(Problem { line, text: format!("this is not valid TOML: {}{hint}", error.message().trim()) })
        }
    }
}

fn fields(table: &DeTable, lines: &Lines) -> Vec<Node> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter().map(|(key, value)| node(key.get_ref(), value, lines)).collect()
}

fn node(key: &str, value: &Spanned<DeValue>, lines: &Lines) -> Node {
    let content = match value.get_ref() {
        DeValue::String(text) => Content::String(text.to_string()),
        DeValue::Integer(digits) => {
            let number = i128::from_str_radix(digits.as_str(), digits.radix());
            Content::Bare(number.map_or_else(|_| digits.to_string(), |number| number.to_string()))
        }
        DeValue::Float(number) => Content::Bare(number.to_string()),
        DeValue::Boolean(switch) => Content::Bare(switch.to_string()),
        DeValue::Datetime(date) => Content::Bare(date.to_string()),
        DeValue::Array(items) => Content::List(items.iter().map(|item| node(key, item, lines)).collect()),
        DeValue::Table(table) => Content::Table(fields(table, lines)),
    };
    Node { key: key.trim().into(), line: lines.number(value.span().start), content }
}

impl Node {
    pub fn problem(&self, text: impl Display) -> Problem {
        Problem { line: self.line, text: text.to_string() }
    }

    /// A problem with this key's value.
    pub fn bad(&self, expectation: impl Display) -> Problem {
        self.problem(format_args!("{}: {expectation}", self.key.escape_debug()))
    }

    pub fn text(&self) -> Outcome<&str> {
        match &self.content {
            Content::String(text) | Content::Bare(text) => Ok(text),
            Content::List(_) => Err(self.bad("expected one value, not a list")),
            Content::Table(_) => Err(self.bad("expected a value, not a table")),
        }
    }

    /// Returns the text without the spaces around it, and refuses blank text.
    pub fn word(&self) -> Outcome<&str> {
        Some(self.text()?.trim()).filter(|word| !word.is_empty()).ok_or_else(|| self.bad("expected a value"))
    }

    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Outcome<T> {
        read(self.text()?).map_err(|expectation| self.bad(expectation))
    }

    /// Returns the items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => slice::from_ref(self),
        }
    }

    /// Reads each item of a list, or of a string with commas.
    pub fn read_each<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Outcome<Vec<T>> {
        let mut values = Vec::new();
        for item in self.items() {
            for text in crate::config::value::list(item.text()?) {
                values.push(read(text).map_err(|expectation| item.bad(expectation))?);
            }
        }
        Ok(values)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.content, Content::Table(_))
    }

    pub fn children(&self) -> Outcome<&[Self]> {
        match &self.content {
            Content::Table(children) => Ok(children),
            _ => Err(self.bad("expected a table")),
        }
    }

    /// Flattens nested tables into their values under dotted keys. An empty table reads as `true`.
    pub fn leaves(&self) -> Vec<Self> {
        match &self.content {
            Content::Table(children) if children.is_empty() => {
                vec![Self { content: Content::Bare("true".into()), ..self.clone() }]
            }
            Content::Table(children) => (children.iter().flat_map(Self::leaves))
                .map(|leaf| Self { key: format!("{}.{}", self.key, leaf.key), ..leaf })
                .collect(),
            _ => vec![self.clone()],
        }
    }

    /// Returns the child for each of `keys`, each of which lists its spellings with spaces between them. Any
    /// other child is a problem.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Outcome<[Option<&Self>; N]> {
        let mut found: [Option<&Self>; N] = [None; N];
        for child in self.children()? {
            let Some(index) = keys.iter().position(|names| key::is_among(&child.key, names)) else {
                return Err(unknown_key(child, &keys));
            };
            if let Some(first) = found[index].replace(child) {
                return Err(child.repeats(first));
            }
        }
        Ok(found)
    }

    pub fn repeats(&self, first: &Self) -> Problem {
        self.bad(format_args!("line {} has set this already", first.line))
    }

    /// Unwraps a required field, or reports that `name` is missing from this table.
    pub fn needs<'a>(&self, field: Option<&'a Self>, name: &str) -> Outcome<&'a Self> {
        field.ok_or_else(|| self.bad(format_args!("`{name}` is missing")))
    }
}

pub fn unknown_key(node: &Node, keys: &[&str]) -> Problem {
    let documented = keys.iter().filter_map(|names| names.split(' ').next());
    misplaced(node)
        .unwrap_or_else(|| node.problem(key::unknown("key", &node.key, key::nearest(&node.key, documented))))
}

/// Recognises a top-level key inside a table, a common mistake: in TOML, a line that is added at the end of a
/// file joins the last table.
pub fn misplaced(node: &Node) -> Option<Problem> {
    let is_option = key::Key::find(crate::config::options::KEYS, &node.key).is_some();
    (is_option || key::is_among(&node.key, "listen admin broker_name data store persistent allow_anonymous"))
        .then(|| node.problem(format_args!("`{}` belongs above the first [table] of the file", node.key)))
}

//! The progress line, and the table at the end.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::session::Answer;
use crate::cli::table;
use crate::command::Text;

const TERMINAL_PERIOD: Duration = Duration::from_millis(250);
const LOG_PERIOD: Duration = Duration::from_secs(2);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Default)]
pub struct Row {
    name: String,
    /// What the source holds, if that is known.
    pub depth: Option<u64>,
    moved: u64,
    duplicates: u64,
    /// Why something is left behind.
    pub problem: Option<String>,
}

pub struct Report {
    rows: Vec<Row>,
    by_name: HashMap<String, usize>,
    current: usize,
    is_terminal: bool,
    /// The messages of all rows, now and at the last progress line.
    total: u64,
    last_shown: (Instant, u64),
}

impl Report {
    pub fn new() -> Self {
        let (is_terminal, last_shown) = (io::stderr().is_terminal(), (Instant::now(), 0));
        Self { rows: Vec::new(), by_name: HashMap::new(), current: 0, is_terminal, total: 0, last_shown }
    }

    /// Makes the row of that name the current one.
    pub fn turn_to(&mut self, name: String) -> &mut Row {
        self.current = *self.by_name.entry(name).or_insert_with_key(|name| {
            // `Text` escapes control characters, so that a name cannot control the terminal.
            self.rows.push(Row { name: Text::from(name.as_str()).to_string(), ..Row::default() });
            self.rows.len() - 1
        });
        self.row()
    }

    pub fn row(&mut self) -> &mut Row {
        &mut self.rows[self.current]
    }

    /// Counts the target's answer to a message, and returns whether the target has that message.
    pub fn count(&mut self, answer: &Answer) -> bool {
        match answer {
            Answer::Done => self.row().moved += 1,
            Answer::Duplicate => self.row().duplicates += 1,
            Answer::Refused(_) => return false,
        }
        self.total += 1;
        true
    }

    pub fn complain(&mut self, problem: String) {
        self.row().problem.get_or_insert(problem);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn first_problem(&self) -> Option<String> {
        self.rows.iter().find_map(|row| Some(format!("{}: {}", row.name, row.problem.as_ref()?)))
    }

    pub fn show_progress(&mut self) {
        let (elapsed, row) = (self.last_shown.0.elapsed(), &self.rows[self.current]);
        if elapsed < if self.is_terminal { TERMINAL_PERIOD } else { LOG_PERIOD } {
            return;
        }
        let rate = (self.total - self.last_shown.1) as f64 / elapsed.as_secs_f64();
        let of = row.depth.map_or(String::new(), |depth| format!(" of {depth}"));
        let (start, end) = if self.is_terminal { (CLEAR_LINE, "") } else { ("", "\n") };
        let (name, done, total) = (&row.name, row.moved + row.duplicates, self.total);
        let _ = write!(io::stderr(), "{start}{name}: {done}{of}; {total} in all, {rate:.0} a second{end}");
        self.last_shown = (Instant::now(), total);
    }

    /// Prints what has arrived. `verb` heads that column.
    pub fn print(&self, verb: &str) -> io::Result<()> {
        let sum = |count: fn(&Row) -> u64| self.rows.iter().map(count).sum();
        let total = Row {
            name: "total".into(),
            moved: sum(|it| it.moved),
            duplicates: sum(|it| it.duplicates),
            ..Row::default()
        };
        let cells = self.rows.iter().chain([&total]).map(|row| {
            [
                row.name.clone(),
                row.moved.to_string(),
                row.duplicates.to_string(),
                row.problem.clone().unwrap_or_default(),
            ]
        });
        self.write(&table::align(["FROM", verb, "ALREADY THERE", ""], cells))
    }

    /// Prints what would be moved.
    pub fn print_plan(&self) -> io::Result<()> {
        let total = Row {
            name: "total".into(),
            depth: self.rows.iter().flat_map(|it| it.depth).reduce(|a, b| a + b),
            ..Row::default()
        };
        let cells = self.rows.iter().chain([&total]).map(|row| {
            [
                row.name.clone(),
                row.depth.map_or("?".into(), |it| it.to_string()),
                row.problem.clone().unwrap_or_default(),
            ]
        });
        self.write(&table::align(["FROM", "TO MOVE", ""], cells))
    }

    fn write(&self, table: &str) -> io::Result<()> {
        if self.is_terminal {
            write!(io::stderr(), "{CLEAR_LINE}")?;
        }
        io::stdout().write_all(table.as_bytes())
    }
}

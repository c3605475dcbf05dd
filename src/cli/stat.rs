//! `wireloop stat`.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::port::{Port, percent_encode};
use crate::command::{Millis, Text};

const EXAMPLES: &str = "\
Examples:
  wireloop stat                        every destination, with its rates over one second
  wireloop stat orders --watch         those with `orders` in their name, until interrupted
  wireloop stat --json | jq '.[] | select(.state == \"no_consumer\") | .name'
  wireloop stat --admin https://broker:8161 --user admin --ca-file ca.pem";

/// Rates are taken over this time.
const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only destinations with this in their name
    search: Option<String>,
    /// Print a JSON array on one line
    #[arg(long)]
    json: bool,
    /// Print again every second
    #[arg(long)]
    watch: bool,
    /// Include advisory topics
    #[arg(long)]
    advisories: bool,
    #[command(flatten)]
    port: Port,
}

#[derive(Deserialize)]
struct Listing {
    items: Vec<Row>,
    time: Millis,
}

#[derive(Default, Deserialize, Serialize)]
struct Row {
    name: String,
    kind: String,
    depth: u64,
    in_flight: u64,
    producers: u64,
    consumers: u64,
    enqueued: u64,
    dequeued: u64,
    #[serde(skip_deserializing)]
    enqueued_per_second: f64,
    #[serde(skip_deserializing)]
    dequeued_per_second: f64,
    state: String,
    reason: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let search = percent_encode(args.search.as_deref().unwrap_or_default());
    let path = format!("destinations?limit=all&advisories={}&search={search}", args.advisories);
    let mut earlier: Listing = args.port.get(&path)?;
    loop {
        std::thread::sleep(INTERVAL);
        let mut listing: Listing = args.port.get(&path)?;
        listing.take_rates_since(&earlier);
        listing.items.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        let text = match (args.json, args.watch) {
            (true, _) => serde_json::to_string(&listing.items)? + "\n",
            (false, false) => table(&listing.items),
            (false, true) => frame(&listing.items),
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Ok(()) if args.watch => earlier = listing,
            outcome => return Ok(outcome?),
        }
    }
}

impl Listing {
    fn take_rates_since(&mut self, earlier: &Self) {
        let before: HashMap<_, _> = earlier.items.iter().map(|row| ((&row.kind, &row.name), row)).collect();
        let seconds = (self.time - earlier.time).max(1) as f64 / 1000.0;
        let rate = |now: u64, then: u64| (now.saturating_sub(then) as f64 / seconds * 10.0).round() / 10.0;
        for row in &mut self.items {
            let (enqueued, dequeued) =
                before.get(&(&row.kind, &row.name)).map_or((0, 0), |row| (row.enqueued, row.dequeued));
            row.enqueued_per_second = rate(row.enqueued, enqueued);
            row.dequeued_per_second = rate(row.dequeued, dequeued);
        }
    }
}

/// Formats one table of `--watch`. On a terminal it replaces the last one, and is cut to fit.
fn frame(rows: &[Row]) -> String {
    if !io::stdout().is_terminal() {
        return table(rows) + "\n";
    }
    let height = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    match height.checked_sub(3).filter(|room| *room < rows.len()) {
        Some(room) => format!("{CLEAR_SCREEN}{}and {} more\n", table(&rows[..room]), rows.len() - room),
        None => format!("{CLEAR_SCREEN}{}", table(rows)),
    }
}

fn table(rows: &[Row]) -> String {
    let heading = ["DESTINATION", "DEPTH", "IN FLIGHT", "PRODUCERS", "CONSUMERS", "IN/S", "OUT/S", "STATE"];
    let cells = rows.iter().map(|row| {
        [
            // `Text` escapes control characters, so that a name cannot control the terminal.
            Text::from(format!("{}://{}", row.kind, row.name)).to_string(),
            row.depth.to_string(),
            row.in_flight.to_string(),
            row.producers.to_string(),
            row.consumers.to_string(),
            format!("{:.0}", row.enqueued_per_second),
            format!("{:.0}", row.dequeued_per_second),
            row.state.replace('_', " "),
        ]
    });
    super::table::align(heading, cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(name: &str, enqueued: u64) -> Row {
        Row {
            name: name.into(),
            kind: "queue".into(),
            enqueued,
            state: "no_consumer".into(),
            ..Row::default()
        }
    }

    #[test]
    fn rates_count_from_nothing_for_a_new_destination_and_are_never_negative() {
        let earlier = Listing { items: vec![row("old", 100), row("restarted", 100)], time: 1000 };
        let mut later =
            Listing { items: vec![row("old", 150), row("restarted", 4), row("new", 8)], time: 3000 };
        later.take_rates_since(&earlier);
        assert_eq!(
            later.items.iter().map(|row| row.enqueued_per_second).collect::<Vec<_>>(),
            [25.0, 0.0, 4.0]
        );
    }

    #[test]
    fn the_table_is_aligned_and_escapes_control_characters() {
        assert_eq!(
            table(&[Row { depth: 1234567, ..row("a\x1bb", 0) }]),
            "DESTINATION         DEPTH  IN FLIGHT  PRODUCERS  CONSUMERS  IN/S  OUT/S  STATE\n\
             queue://a\\u{1b}b  1234567          0          0          0     0      0  no consumer\n"
        );
    }
}

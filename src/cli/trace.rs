//! `wireloop trace`.

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail};
use serde::Deserialize;

use super::port::{Port, percent_encode};
use crate::Destination;
use crate::command::Text;

const EXAMPLES: &str = "\
A trace shows what happens from now on, until it is interrupted. `wireloop find` looks for what is stored already.

Examples:
  wireloop trace orders
  wireloop trace 'topic://prices.>' --selector \"region = 'eu'\"
  wireloop trace --id order-4711 --json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only messages to this destination or wildcard: `orders` or `topic://prices.>`
    destination: Option<Destination>,
    /// Only messages that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// Only messages with this message id or correlation id
    #[arg(long)]
    id: Option<String>,
    /// Stop after this many events
    #[arg(long, short = 'n')]
    count: Option<std::num::NonZeroU64>,
    /// Print one line of JSON for each event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    port: Port,
}

#[derive(Deserialize)]
struct Event {
    time: u64,
    event: String,
    id: Option<String>,
    correlation_id: Option<String>,
    destination: Option<String>,
    client_id: Option<String>,
    address: Option<String>,
    detail: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let destination = args.destination.map(|it| it.to_wire()).transpose()?.map(|it| it.qualified_name());
    let subject = Text::from(destination.as_deref().unwrap_or("every destination"));
    let [destination, selector, id] =
        [destination, args.selector, args.id].map(|it| percent_encode(&it.unwrap_or_default()));
    let stream = args.port.stream(&format!("trace?destination={destination}&selector={selector}&id={id}"))?;
    let mut left = args.count.map_or(u64::MAX, u64::from);
    for line in stream.lines().filter(|line| !line.as_ref().is_ok_and(String::is_empty)) {
        let line = line.context("the trace has broken off")?;
        let event: Event = serde_json::from_str(&line).context("the trace has broken off")?;
        match event.event.as_str() {
            "started" => writeln!(io::stderr(), "tracing {subject}; press Ctrl-C to stop")?,
            "ended" => bail!("the trace has ended, because {}", event.detail.unwrap_or_default()),
            _ => match writeln!(io::stdout(), "{}", if args.json { line } else { describe(event) }) {
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => return Ok(()),
                outcome => left -= outcome.map(|()| 1)?,
            },
        }
        if left == 0 {
            return Ok(());
        }
    }
    bail!("the broker has closed the trace")
}

fn describe(event: Event) -> String {
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(event.time));
    let role = match event.event.as_str() {
        "dispatched" => "to",
        "acknowledged" => "by",
        "dropped" => "for",
        _ => "from",
    };
    let client = event.client_id.zip(event.address).map(|(id, address)| format!("{role} {id} at {address}"));
    let correlation = event.correlation_id.map(|id| format!("({id})"));
    let subject: Vec<_> = [event.destination, event.id, correlation, client].into_iter().flatten().collect();
    let rest: Vec<_> =
        [Some(subject.join(" ")).filter(|it| !it.is_empty()), event.detail].into_iter().flatten().collect();
    // `Text` escapes control characters, so that a name cannot control the terminal.
    format!("{time} {:<13} {}", event.event, Text::from(rest.join(": ")))
}

//! `wireloop bench`: loads any OpenWire broker from one mio loop, and checks what arrives.

mod checker;
mod client;
mod consumer;
mod driver;
mod meter;
mod plan;
mod producer;
mod properties;
mod report;
mod stamp;
mod stream;
#[cfg(test)]
mod tests;
mod wire;

use std::io::{self, Write};
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use crate::config::{parse_duration, parse_size};
use plan::Plan;

const EXAMPLES: &str = "\
Examples:
  wireloop bench                                         one producer and one consumer, for 10 s
  wireloop bench --persistent --producers 64             sends that each wait for the disk
  wireloop bench --topic --consumers 10 --size 1KiB      fan-out
  wireloop bench --rate 5000 --duration 1m --json        latency at a fixed rate
  wireloop bench --name deep --count 1000000 --only fill     a backlog; then the same with --only drain

Every message is checked. The exit status is 1 if any was lost, repeated, damaged or out of order.
Ctrl-C stops the sending, and reports once the rest has arrived.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The broker, as tcp://HOST:PORT or ssl://HOST:PORT
    #[arg(long, env = "WIRELOOP_URL", hide_env_values = true, default_value = "tcp://127.0.0.1:61616")]
    url: String,
    /// The user to log in as
    #[arg(long, env = "WIRELOOP_USER")]
    user: Option<String>,
    /// That user's password
    #[arg(long, env = "WIRELOOP_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Trusts the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "PATH", env = "WIRELOOP_CA_FILE")]
    ca_file: Option<std::path::PathBuf>,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
    /// Shows no progress
    #[arg(long, short)]
    quiet: bool,

    /// Producers, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    producers: u32,
    /// Consumers, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    consumers: u32,
    /// Queues or topics, shared out among the producers and among the consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    destinations: u32,
    /// Connections that log in and do nothing
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = up_to_a_million(0), help_heading = "Clients")]
    idle: u32,
    /// Uses topics, not queues
    #[arg(long, help_heading = "Clients")]
    topic: bool,
    /// Uses NAME.0, NAME.1 and so on, and keeps them [default: a new name, deleted after the run]
    #[arg(long, help_heading = "Clients")]
    name: Option<String>,
    /// Uses loose encoding, not tight
    #[arg(long, help_heading = "Clients")]
    loose: bool,
    /// Turns the marshalling cache off
    #[arg(long, help_heading = "Clients")]
    no_cache: bool,

    /// The size of a body, from 24 bytes
    #[arg(long, default_value = "100", value_parser = parse_size, help_heading = "Sending")]
    size: u64,
    /// Sends persistent messages
    #[arg(long, help_heading = "Sending")]
    persistent: bool,
    /// Has every send confirmed, with up to N at a time [default: 1 if persistent and not in a transaction]
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), help_heading = "Sending")]
    window: Option<u32>,
    /// Sends and acknowledges in transactions of N messages
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), conflicts_with = "window", help_heading = "Sending")]
    transaction: Option<u32>,
    /// Sends N messages a second in all, and counts latency from when each was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Sending")]
    rate: Option<u32>,
    /// Lets the producers get at most N messages ahead of the consumers [default: up to 10000, by size]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Sending")]
    in_flight: Option<u32>,
    /// Gives each message N properties
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1000), help_heading = "Sending")]
    properties: u32,
    /// Spreads the messages over N message groups
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), conflicts_with_all = ["topic", "selectors"], help_heading = "Sending")]
    groups: Option<u32>,
    /// Opens a new connection for every send, as Spring's JmsTemplate does
    #[arg(long, conflicts_with_all = ["transaction", "window"], help_heading = "Sending")]
    reconnect: bool,

    /// The messages that a consumer may hold unacknowledged
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = up_to_a_million(1), help_heading = "Receiving")]
    prefetch: u32,
    /// How to acknowledge
    #[arg(long, value_name = "MODE", default_value = "auto", help_heading = "Receiving")]
    ack: AckMode,
    /// Gives each consumer a selector for an equal share of its destination's messages
    #[arg(long, help_heading = "Receiving")]
    selectors: bool,
    /// Makes the subscriptions durable
    #[arg(long, requires = "topic", help_heading = "Receiving")]
    durable: bool,

    /// How long to send [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Length")]
    duration: Option<Duration>,
    /// How many messages to send in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40), conflicts_with = "duration", help_heading = "Length")]
    count: Option<u64>,
    /// Sends for this long before the duration begins, checking but not measuring
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "count", help_heading = "Length")]
    warmup: Option<Duration>,
    /// Runs one half of the work; give both halves the same options
    #[arg(long, value_name = "HALF", requires_all = ["name", "count"], help_heading = "Length")]
    only: Option<Half>,
    /// Gives up, and counts what is missing as lost, after such a silence
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration, help_heading = "Length")]
    timeout: Duration,
    /// Also reports the CPU time per message of this process, from /proc
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum AckMode {
    /// Each message, as AUTO_ACKNOWLEDGE does
    Auto,
    /// Each message, as INDIVIDUAL_ACKNOWLEDGE does
    Individual,
    /// Up to 200 messages at once, as DUPS_OK_ACKNOWLEDGE and CLIENT_ACKNOWLEDGE can
    #[value(aliases = ["client", "dups-ok"])]
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Half {
    /// Send, and leave the messages with the broker
    Fill,
    /// Receive and check what a fill left
    Drain,
}

fn up_to_a_million(least: i64) -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(least..=1_000_000)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let plan = Plan::new(args)?;
    if plan.args.only != Some(Half::Drain) {
        // The first Ctrl-C stops the producers and lets the run finish. The second ends it.
        flag::register_conditional_default(SIGINT, plan.interrupt.clone())?;
        flag::register(SIGINT, plan.interrupt.clone())?;
    }
    let report = driver::run(&plan)?;
    let text = if plan.args.json { report.to_json() } else { report.to_table() };
    writeln!(io::stdout(), "{text}")?;
    report.verdict()
}

//! The command line. A script's keys are the flags of a [`Workload`], and go through the same parser.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};

use super::expect::Expectation;
use super::schedule::Stage;
use super::span::Span;
use crate::config::parse_duration;

const EXAMPLES: &str = "\
Examples:
  wireloop bench                                         one producer and one consumer, for 10 s
  wireloop bench --persistent --producers 64             sends that each wait for the disk
  wireloop bench --topic --consumers 10 --size 1KiB      fan-out
  wireloop bench --rate 5000 --expect 'p99 < 10ms'       latency at a fixed rate, with a verdict
  wireloop bench --script shop.toml --report shop.html   several workloads at once
  wireloop bench --name deep --count 1000000 --only fill     a backlog; then the same with --only drain

Every message is checked. The exit status is
  1 if one was lost, repeated, damaged or out of order, or the run failed,
  2 if the flags, the script or the baseline have a mistake,
  3 if an expectation was missed.
Ctrl-C stops the sending, and reports once the rest has arrived.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub target: Target,
    /// Runs the workloads of this TOML file at the same time
    #[arg(long, value_name = "FILE", conflicts_with = "Workload")]
    pub script: Option<PathBuf>,
    /// Runs only this workload of the script; may be repeated
    #[arg(long = "workload", value_name = "NAME", requires = "script")]
    pub selected: Vec<String>,
    /// Reads the flags and the script, and runs nothing
    #[arg(long)]
    pub check: bool,
    /// Lets the script have these keys too. `--check --json` prints them for scripts/load, with each workload's flags.
    #[arg(long, hide = true, value_delimiter = ',', requires = "script")]
    pub foreign_keys: Vec<String>,
    /// Stops sending after this long, as Ctrl-C does
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub stop_after: Option<Duration>,
    /// Also reports the CPU time per message of this process, from /proc
    #[arg(long, value_name = "PID")]
    pub broker_pid: Option<u32>,

    /// What must hold, such as 'p99 < 50ms'; may be repeated. The figures are rate, p50, p90, p99, p99.9, max, pause
    /// and duplicates
    #[arg(long, value_name = "BOUND", help_heading = "Results")]
    pub expect: Vec<Expectation>,
    /// Repeats the run at other rates, to find the highest at which the expectations hold
    #[arg(long, conflicts_with_all = ["only", "count", "stop_after", "baseline"], help_heading = "Results")]
    pub find_limit: bool,
    /// Prints the result as JSON
    #[arg(long, help_heading = "Results")]
    pub json: bool,
    /// Writes the result as a page with charts
    #[arg(long, value_name = "FILE.html", help_heading = "Results")]
    pub report: Option<PathBuf>,
    /// Shows the change against the --json output of an earlier run
    #[arg(long, value_name = "OLD.json", help_heading = "Results")]
    pub baseline: Option<PathBuf>,
    /// Fails if the rate, p50 or p99 is worse than the baseline's by more than this, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = percentage, requires = "baseline", help_heading = "Results")]
    pub max_regression: Option<f64>,
    /// Shows no progress
    #[arg(long, short, help_heading = "Results")]
    pub quiet: bool,

    #[command(flatten)]
    pub workload: Workload,
}

/// What the command line may set for a script too.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Target {
    /// The broker: tcp://, ssl://, stomp://, stomp+ssl://, mqtt:// or mqtt+ssl://HOST:PORT, or failover:(URL,URL)
    /// [default: tcp://127.0.0.1:61616]
    #[arg(long, env = "WIRELOOP_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The user to log in as
    #[arg(long, env = "WIRELOOP_USER")]
    pub user: Option<String>,
    /// That user's password
    #[arg(long, env = "WIRELOOP_PASSWORD", hide_env_values = true)]
    pub password: Option<String>,
    /// Trusts the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "PATH", env = "WIRELOOP_CA_FILE")]
    pub ca_file: Option<PathBuf>,
    /// Decides the sizes and the times that are drawn from ranges [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

impl Target {
    pub fn or(self, other: Self) -> Self {
        Self {
            url: self.url.or(other.url),
            user: self.user.or(other.user),
            password: self.password.or(other.password),
            ca_file: self.ca_file.or(other.ca_file),
            seed: self.seed.or(other.seed),
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    /// Producers, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    pub producers: u32,
    /// Consumers, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    pub consumers: u32,
    /// Queues or topics, shared out among the producers and among the consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to_a_million(1), help_heading = "Clients")]
    pub destinations: u32,
    /// Connections that log in and do nothing
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = up_to_a_million(0), help_heading = "Clients")]
    pub idle: u32,
    /// Uses topics, not queues
    #[arg(long, help_heading = "Clients")]
    pub topic: bool,
    /// Uses NAME.0, NAME.1 and so on, and keeps them [default: a new name, deleted after the run]
    #[arg(long, help_heading = "Clients")]
    pub name: Option<String>,
    /// Uses loose encoding, not tight
    #[arg(long, help_heading = "Clients")]
    pub loose: bool,
    /// Turns the marshalling cache off
    #[arg(long, help_heading = "Clients")]
    pub no_cache: bool,
    /// Shares the destinations and their clients out among N threads
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=256), help_heading = "Clients")]
    pub threads: u32,

    /// The size of a body, from 24 bytes, or a range such as 100..2KiB
    #[arg(long, default_value = "100", value_parser = Span::of_sizes, help_heading = "Sending")]
    pub size: Span,
    /// Sends the content of this file, behind 24 bytes by which the message is checked
    #[arg(long, value_name = "FILE", conflicts_with = "size", help_heading = "Sending")]
    pub body: Option<PathBuf>,
    /// Sends persistent messages
    #[arg(long, help_heading = "Sending")]
    pub persistent: bool,
    /// Has every send confirmed, with up to N at a time [default: 1 if persistent and not in a transaction]
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), help_heading = "Sending")]
    pub window: Option<u32>,
    /// Sends and acknowledges in transactions of N messages
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), conflicts_with = "window", help_heading = "Sending")]
    pub transaction: Option<u32>,
    /// Sends N messages a second in all, and counts latency from when each was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Sending")]
    pub rate: Option<u32>,
    /// Sends at changing rates, as in 200:10s,5000:1m:ramp. A ramp moves evenly from the rate before it
    #[arg(long, value_name = "RATE:TIME", value_delimiter = ',', conflicts_with_all = ["rate", "duration", "count"], help_heading = "Sending")]
    pub stages: Vec<Stage>,
    /// Lets the producers get at most N messages ahead of the consumers [default: up to 10000, by size]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Sending")]
    pub in_flight: Option<u32>,
    /// Gives each message N properties
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1000), help_heading = "Sending")]
    pub properties: u32,
    /// Spreads the messages over N message groups
    #[arg(long, value_name = "N", value_parser = up_to_a_million(1), conflicts_with_all = ["topic", "selectors"], help_heading = "Sending")]
    pub groups: Option<u32>,
    /// Opens a new connection for every send, as Spring's JmsTemplate does
    #[arg(long, conflicts_with_all = ["transaction", "window"], help_heading = "Sending")]
    pub reconnect: bool,
    /// Has the consumers reply, and measures the round trip. Without a rate, each producer has --window requests open
    #[arg(long, conflicts_with_all = ["topic", "transaction", "reconnect", "only"], help_heading = "Sending")]
    pub request_reply: bool,

    /// The messages that a consumer may hold unacknowledged
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = up_to_a_million(1), help_heading = "Receiving")]
    pub prefetch: u32,
    /// How to acknowledge
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true, help_heading = "Receiving")]
    pub ack: AckMode,
    /// The time that a consumer takes for each message, or a range such as 1ms..20ms
    #[arg(long, value_name = "TIME", value_parser = Span::of_times, help_heading = "Receiving")]
    pub work: Option<Span>,
    /// Gives each consumer a selector for an equal share of its destination's messages
    #[arg(long, help_heading = "Receiving")]
    pub selectors: bool,
    /// Makes the subscriptions durable
    #[arg(long, requires = "topic", help_heading = "Receiving")]
    pub durable: bool,

    /// How long to send [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Length")]
    pub duration: Option<Duration>,
    /// How many messages to send in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40), conflicts_with = "duration", help_heading = "Length")]
    pub count: Option<u64>,
    /// Starts to send this long after the run has begun
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Length")]
    pub start: Option<Duration>,
    /// Sends for this long before the duration begins, checking but not measuring
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "count", help_heading = "Length")]
    pub warmup: Option<Duration>,
    /// Runs one half of the work; give both halves the same options
    #[arg(long, value_name = "HALF", requires_all = ["name", "count"], ignore_case = true, help_heading = "Length")]
    pub only: Option<Half>,
    /// Gives up, and counts what is missing as lost, after such a silence [default: 10s, or 1m with failover:]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Length")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AckMode {
    /// Each message, as AUTO_ACKNOWLEDGE does
    Auto,
    /// Each message, as INDIVIDUAL_ACKNOWLEDGE does
    Individual,
    /// Up to 200 messages at once, as DUPS_OK_ACKNOWLEDGE and CLIENT_ACKNOWLEDGE can
    #[value(aliases = ["client", "dups-ok"])]
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Half {
    /// Send, and leave the messages with the broker
    Fill,
    /// Receive and check what a fill left
    Drain,
}

/// One workload with all that it needs, from the flags or from a script.
#[derive(Clone, Debug)]
pub struct Job {
    /// The name that reports show.
    pub label: String,
    pub target: Target,
    pub workload: Workload,
    pub expectations: Vec<Expectation>,
}

fn up_to_a_million(least: i64) -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(least..=1_000_000)
}

/// A bare number is refused, since 0.1 might mean a tenth.
fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|it| (0.0..f64::INFINITY).contains(it))
        .map(|it| it / 100.0)
        .ok_or("expected a percentage, as in 10%")
}

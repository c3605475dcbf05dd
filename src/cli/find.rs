//! `wireloop find`.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::Value;

use super::port::{Port, percent_encode};
use crate::command::Text;

const EXAMPLES: &str = "\
This reads every queue and durable subscription that you may read, and fails if none holds the message.

Examples:
  wireloop find order-4711
  wireloop find ID:shop-40123-1700000000000-1:1:1:1:7 --json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A message id or a correlation id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Print a JSON array on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    port: Port,
}

#[derive(Deserialize)]
struct Outcome {
    items: Vec<Value>,
    truncated: bool,
    forbidden: u64,
}

pub fn run(Args { id, json, port }: Args) -> anyhow::Result<()> {
    let Outcome { items, truncated, forbidden } =
        port.wait_for(&format!("messages?id={}", percent_encode(&id)))?;
    if forbidden > 0 {
        writeln!(
            io::stderr(),
            "warning: {forbidden} queue(s) or subscription(s) were left out, because you may not read them"
        )?;
    }
    if truncated {
        writeln!(io::stderr(), "warning: these are only the first {} matches", items.len())?;
    }
    ensure!(
        !items.is_empty(),
        "no queue and no durable subscription holds {id:?}; `wireloop trace --id` shows what becomes of a resend"
    );
    let lines =
        if json { vec![serde_json::to_string(&items)?] } else { items.iter().map(describe).collect() };
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}

fn describe(item: &Value) -> String {
    let text = |value: &Value| value.as_str().map(Text::from).unwrap_or_default();
    let place = match &item["subscription"] {
        Value::Null => text(&item["destination"]).to_string(),
        it => format!(
            "the subscription {} of {} to {}",
            text(&it["name"]),
            text(&it["client_id"]),
            text(&item["destination"])
        ),
    };
    let expiry =
        item["expiration"].as_u64().filter(|it| *it > 0).map(|it| UNIX_EPOCH + Duration::from_millis(it));
    let state = match item["in_flight"] == true {
        true => "is with a consumer of",
        false if expiry.is_some_and(|time| time < SystemTime::now()) => "has expired in",
        false => "waits in",
    };
    let letter = match item["dead_letter"] == true {
        true => format!(
            ", as a dead letter from {}. {}",
            text(&item["original_destination"]),
            text(&item["cause"])
        ),
        false => String::new(),
    };
    format!("{} {state} {place}{letter}", text(&item["id"]))
}

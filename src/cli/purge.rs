//! `wireloop purge`.

use std::io::{self, Write};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::json;

use super::port::{Port, percent_encode};
use crate::Destination;

const EXAMPLES: &str = "\
Examples:
  wireloop purge orders
  wireloop purge ActiveMQ.DLQ --selector \"region = 'test'\"
  ACTIVEMQ_WEB_USER=admin ACTIVEMQ_WEB_PASSWORD=secret wireloop purge orders --admin https://broker:8161";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The queue: `orders` or `queue://orders`
    queue: Destination,
    /// Only the messages that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    #[command(flatten)]
    port: Port,
}

#[derive(Deserialize)]
struct Outcome {
    count: u64,
    skipped: u64,
}

pub fn run(Args { queue, selector, port }: Args) -> anyhow::Result<()> {
    ensure!(
        selector.as_ref().is_none_or(|it| !it.trim().is_empty()),
        "--selector is empty; leave it out to purge all"
    );
    let path = format!("destinations/{}", percent_encode(&queue.to_wire()?.qualified_name()));
    let Outcome { count, skipped } = match selector {
        Some(selector) => port.post(&format!("{path}/delete"), &json!({ "selector": selector }))?,
        None => port.post(&format!("{path}/purge"), &json!({}))?,
    };
    let plural = if count == 1 { "" } else { "s" };
    let rest = if skipped > 0 { format!("; consumers still hold {skipped}") } else { String::new() };
    Ok(writeln!(io::stdout(), "purged {count} message{plural} from {queue}{rest}")?)
}

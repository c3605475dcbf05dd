//! `wireloop settings`.

use std::io::{self, Write};

use serde_json::Value;

use super::port::{Port, percent_encode};
use crate::Destination;

const EXAMPLES: &str = "\
The output is JSON, without passwords. Times are in milliseconds, unless they have a unit.

Examples:
  wireloop settings
  wireloop settings orders | jq .max_messages";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show the policy that holds for this destination: `orders` or `topic://prices`
    destination: Option<Destination>,
    #[command(flatten)]
    port: Port,
}

pub fn run(Args { destination, port }: Args) -> anyhow::Result<()> {
    let path = match destination {
        Some(destination) => {
            format!("destinations/{}/policy", percent_encode(&destination.to_wire()?.qualified_name()))
        }
        None => "settings".into(),
    };
    Ok(writeln!(io::stdout(), "{:#}", port.get::<Value>(&path)?)?)
}

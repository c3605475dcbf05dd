//! `wireloop reload`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::control;
use super::port::Port;
use crate::admin::Reloaded;

const EXAMPLES: &str = "\
Unlike SIGHUP, this waits for the broker's answer, and fails with the reason if the broker keeps its old settings.
It prints the settings' warnings, and names the changed settings that need a restart.

Examples:
  wireloop reload --admin 127.0.0.1:8161
  wireloop serve --config wireloop.toml --control-socket wireloop.sock &
  wireloop reload --control-socket wireloop.sock";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Asks through the socket that `wireloop serve` was given, and not through the admin port
    #[arg(long, value_name = "PATH")]
    control_socket: Option<PathBuf>,
    #[command(flatten)]
    port: Port,
}

/// Returns a line on what has been reloaded, and a further line for each warning.
pub fn report(Reloaded { applied, need_restart, warnings }: &Reloaded) -> String {
    let mut done = "reloaded users, permissions and certificates".to_owned();
    done.extend((!applied.is_empty()).then(|| format!(", and the changes to {}", applied.join(", "))));
    let rest = (!need_restart.is_empty())
        .then(|| format!("these settings have changed, and need a restart: {}", need_restart.join(", ")));
    [done].into_iter().chain(warnings.iter().cloned()).chain(rest).collect::<Vec<_>>().join("\n")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let answer = match &args.control_socket {
        Some(path) => control::request_reload(path)?,
        None => report(&args.port.post("reload", &json!({}))?),
    };
    let (outcome, warnings) = answer.split_once('\n').unwrap_or((&answer, ""));
    for warning in warnings.lines() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    Ok(writeln!(io::stdout(), "{outcome}")?)
}

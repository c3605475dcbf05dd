//! The binary's subcommands.

mod backup;
mod bench;
mod check;
mod control;
mod find;
mod hash_password;
mod import;
mod logging;
mod port;
mod purge;
mod receive;
mod record;
mod reload;
mod send;
mod serve;
mod settings;
mod stat;
mod store;
mod table;
mod trace;
mod transfer;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  wireloop                                  serve on loopback, with data in ./wireloop-data
  wireloop serve --config wireloop.toml     serve with settings
  wireloop send orders 'hello'              send one message to the queue orders
  wireloop receive orders --count 1         and take it out again
  wireloop stat --watch                     watch depths and rates";

/// A message broker for ActiveMQ Classic's clients.
#[derive(Parser)]
#[command(name = "wireloop", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the broker (the default)
    Serve(serve::Args),
    /// Sends messages
    Send(send::Args),
    /// Receives messages and prints them
    Receive(receive::Args),
    /// Moves stored messages from one broker to another
    Move(transfer::Args),
    /// Shows the destinations of a running broker
    Stat(stat::Args),
    /// Empties a queue of a running broker
    Purge(purge::Args),
    /// Follows messages through a running broker
    Trace(trace::Args),
    /// Looks for a stored message by its id or correlation id
    Find(find::Args),
    /// Copies the store of a running broker
    Backup(backup::Args),
    /// Has a running broker read its settings again
    Reload(reload::Args),
    /// Shows the settings of a running broker, or the policy of one destination
    Settings(settings::Args),
    /// Loads any broker over OpenWire, STOMP or MQTT, and checks what arrives
    Bench(Box<bench::Args>),
    /// Checks a settings file
    Check(check::Args),
    /// Translates an activemq.xml into settings
    Import(import::Args),
    /// Checks or repairs a data directory, or copies it to or from a database
    Store(store::Args),
    /// Hashes a password for the settings file
    HashPassword(hash_password::Args),
    /// Prints completions for a shell
    #[command(after_help = "Example:\n  wireloop completions bash > /etc/bash_completion.d/wireloop")]
    Completions { shell: clap_complete::Shell },
}

/// The binary's `main`.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(args) => return serve::run(args).unwrap_or_else(fail),
        Command::Send(args) => send::run(args),
        Command::Receive(args) => receive::run(args),
        Command::Move(args) => transfer::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Find(args) => find::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Settings(args) => settings::run(args),
        Command::Bench(args) => return bench::run(*args).unwrap_or_else(fail),
        Command::Check(args) => check::run(args),
        Command::Import(args) => import::run(args),
        Command::Store(args) => store::run(args),
        Command::HashPassword(args) => hash_password::run(args),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    let _ = writeln!(io::stderr(), "wireloop: {error:#}");
    ExitCode::FAILURE
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Generate into a buffer, because the generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wireloop", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

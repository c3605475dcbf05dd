//! `wireloop hash-password`.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, ensure};
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::config::Password;

const LEN_MAX: usize = 4096;

const EXAMPLES: &str = "\
It asks for the password, or takes the first line of standard input, and prints a value for `password_hash`.

Examples:
  wireloop hash-password
  wireloop hash-password < secret.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The password, if others may see it in the list of processes and in your shell's history
    password: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let password = match args.password {
        Some(password) => password,
        None if io::stdin().is_terminal() => ask_twice()?,
        None => read_line()?,
    };
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(password.len() <= LEN_MAX, "the password is longer than {LEN_MAX} bytes");
    let hash = Password::hash(&password).map_err(anyhow::Error::msg)?;
    Ok(writeln!(io::stdout(), "{hash}")?)
}

fn ask_twice() -> anyhow::Result<String> {
    let usual = termios::tcgetattr(io::stdin())?;
    let mut silent = usual.clone();
    silent.local_modes = usual.local_modes.difference(LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
    let ask = |prompt| write!(io::stderr(), "{prompt}: ").map_err(Into::into).and_then(|()| read_line());
    let answers = ask("Password").and_then(|first| Ok((first, ask("Again")?)));
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &usual)?;
    let (first, second) = answers?;
    ensure!(first == second, "the two passwords differ");
    Ok(first)
}

fn read_line() -> anyhow::Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(2 * LEN_MAX as u64).read_line(&mut line).context("cannot read the password")?;
    Ok(line.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).into())
}

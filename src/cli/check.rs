//! `wireloop check`.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::config::{Settings, Storage};

const EXAMPLES: &str = "\
The check fails if the file is empty, or if `wireloop serve` would refuse it in this environment. It opens no port,
no data directory and no database.

Example:
  wireloop check --config wireloop.toml";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The settings file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// Checks as for `wireloop serve --allow-anonymous`
    #[arg(long)]
    allow_anonymous: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = Settings::load(Some(&args.config), &|name| std::env::var(name).ok())?;
    settings.access.allow_anonymous |= args.allow_anonymous;
    settings.fill_default_endpoints();

    let file = args.config.display();
    ensure!(!settings.is_file_empty, "{file} is empty, as after an import that has failed");
    for warning in settings.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    check_start(&settings).with_context(|| format!("the broker will not start with {file}"))?;
    Ok(summarize(&args, &settings, &mut io::stdout().lock())?)
}

fn check_start(settings: &Settings) -> anyhow::Result<()> {
    crate::server::check_settings(settings)?;
    if let Storage::Directory(path) = &settings.storage {
        // Other errors prove nothing, because the broker may run as another user.
        let is_file =
            path.metadata().map_or_else(|error| error.kind() == ErrorKind::NotADirectory, |it| !it.is_dir());
        ensure!(!is_file, "a file is in the way of the data directory {}", path.display());
    }
    Ok(())
}

fn summarize(args: &Args, settings: &Settings, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{} is valid", args.config.display())?;
    for listener in &settings.listen {
        writeln!(out, "  listen  {listener}")?;
    }
    if let Some(admin) = &settings.admin {
        writeln!(out, "  admin   {}://{}", if admin.tls { "https" } else { "http" }, admin.address)?;
    }
    match &settings.storage {
        Storage::Directory(path) => writeln!(out, "  data    {}", path.display())?,
        Storage::Memory => writeln!(out, "  data    in memory only")?,
    }
    settings.store.iter().try_for_each(|url| writeln!(out, "  store   {url}"))?;
    for connector in &settings.connectors {
        for remotes in &connector.uri.links {
            let remotes: Vec<_> = remotes.iter().map(ToString::to_string).collect();
            writeln!(out, "  bridge  {} to {}", connector.name, remotes.join(" or "))?;
        }
    }
    let anonymous = if settings.access.anonymous().is_some() { "allowed" } else { "refused" };
    writeln!(out, "  users   {}, and anonymous clients are {anonymous}", settings.access.users().count())
}

//! `wireloop check`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::config::{Settings, Storage};

const EXAMPLES: &str = "\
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

    // Flags and variables can still supply what is missing, so an exposed port is no fault of the file.
    crate::server::check_settings(&settings.clone().allow_anonymous(true))?;
    let exposure = settings
        .check_exposure()
        .err()
        .map(|problem| format!("as it is, the broker will not start: {problem}"));
    for warning in settings.warnings().into_iter().chain(exposure) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    Ok(summarize(&args, &settings, &mut io::stdout().lock())?)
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
    let anonymous = if settings.access.anonymous().is_some() { "allowed" } else { "refused" };
    writeln!(out, "  users   {}, and anonymous clients are {anonymous}", settings.access.users().count())
}

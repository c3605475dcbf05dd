//! `wireloop store`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;

use crate::config::StoreUrl;
use crate::postgres::open_mirror;
use crate::store::mirror::Purpose;
use crate::store::{self, Repair, Report};

const EXAMPLES: &str = "\
Examples:
  wireloop store check wireloop-data     verify every record, and change nothing
  wireloop store repair wireloop-data    save what can be saved, and keep the original
  wireloop store push wireloop-data --store postgres://mq@db/mq
  wireloop store pull wireloop-data --store postgres://mq@db/mq

Stop the broker first.";

/// The most runs of a reader's lost sequences that are listed, so that the line stays short.
const RUNS_LISTED_MAX: usize = 20;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Verifies a data directory without changing it, and fails if it is damaged
    Check(Directory),
    /// Saves what can be saved of a damaged data directory, keeps the original and lists what was lost
    Repair {
        #[command(flatten)]
        directory: Directory,
        /// Write the repaired store to this new directory, and leave the damaged one as it is
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    /// Copies a data directory into a database that holds no store yet, and makes the directory its cache
    Push(Transfer),
    /// Copies a database's store into an empty directory or its own cache, and makes that a data directory
    Pull(Transfer),
}

#[derive(Debug, clap::Args)]
struct Transfer {
    #[command(flatten)]
    directory: Directory,
    /// The database, as `wireloop serve` takes it [password: PGPASSWORD]
    #[arg(long, value_name = "URL")]
    store: String,
}

impl Transfer {
    fn resolve(self) -> anyhow::Result<(PathBuf, StoreUrl)> {
        Ok((self.directory.path(), StoreUrl::parse(&self.store, &|name| std::env::var(name).ok())?))
    }
}

#[derive(Debug, clap::Args)]
struct Directory {
    /// The data directory
    #[arg(value_name = "DIR", default_value = "wireloop-data")]
    directory: PathBuf,
    /// The same, as `wireloop serve` takes it
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    data: Option<PathBuf>,
}

impl Directory {
    fn path(self) -> PathBuf {
        self.data.unwrap_or(self.directory)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let out = &mut io::stdout().lock();
    match args.action {
        Action::Check(directory) => check(directory.path(), out),
        Action::Repair { directory, to } => repair(directory.path(), to, out),
        Action::Push(transfer) => push(transfer, out),
        Action::Pull(transfer) => pull(transfer, out),
    }
}

fn push(transfer: Transfer, out: &mut impl Write) -> anyhow::Result<()> {
    let (path, url) = transfer.resolve()?;
    let messages = verify(&path, out)?.messages;
    open_mirror(&url, &path, Purpose::Push)?.0.push()?;
    Ok(writeln!(out, "copied {messages} message(s) to {url}; {} is now its cache", path.display())?)
}

fn pull(transfer: Transfer, out: &mut impl Write) -> anyhow::Result<()> {
    let (path, url) = transfer.resolve()?;
    open_mirror(&url, &path, Purpose::Pull)?.0.pull()?;
    let messages = verify(&path, out)?.messages;
    Ok(writeln!(out, "copied {messages} message(s) to {}; {url} still holds them too", path.display())?)
}

fn check(path: PathBuf, out: &mut impl Write) -> anyhow::Result<()> {
    let Report { messages, segments, .. } = verify(&path, out)?;
    Ok(writeln!(out, "{} is sound: {messages} message(s) in {segments} segment(s)", path.display())?)
}

/// Prints what a check finds, and fails unless the store is sound.
fn verify(path: &Path, out: &mut impl Write) -> anyhow::Result<Report> {
    let (report, path) = (store::check(path)?, path.display());
    print_findings(&report, out)?;
    if !report.is_sound() {
        bail!("{path} is damaged; `wireloop store repair {path}` would save {} message(s)", report.messages);
    }
    Ok(report)
}

fn repair(path: PathBuf, to: Option<PathBuf>, out: &mut impl Write) -> anyhow::Result<()> {
    let Repair { report, original } = store::repair(&path, to.as_deref())?;
    match report {
        Some(report) if original.is_none() && to.is_none() => {
            print_findings(&report, out)?;
            writeln!(out, "{} is sound, and was left as it is", path.display())?;
        }
        Some(report) => {
            print_findings(&report, out)?;
            let lost = report.lost.iter().fold(0, |count: u64, (_, seqs)| count.saturating_add(seqs.len()));
            let more = if report.may_miss_losses { ", and perhaps others that nothing records" } else { "" };
            writeln!(
                out,
                "saved {} message(s) in {}, lost {lost}{more}",
                report.messages,
                to.unwrap_or(path).display()
            )?;
        }
        None => writeln!(out, "finished a repair that was interrupted")?,
    }
    original.map_or(Ok(()), |original| Ok(writeln!(out, "the original is kept in {}", original.display())?))
}

fn print_findings(report: &Report, out: &mut impl Write) -> io::Result<()> {
    report.damage.iter().try_for_each(|damage| writeln!(out, "{damage}"))?;
    for (reader, seqs) in &report.lost {
        let runs = seqs.runs_from(0).take(RUNS_LISTED_MAX).map(|run| match run.end - run.start {
            1 => run.start.to_string(),
            _ => format!("{}-{}", run.start, run.end - 1),
        });
        let more = (seqs.run_count() > RUNS_LISTED_MAX).then(|| "...".to_owned());
        let listed = runs.chain(more).collect::<Vec<_>>().join(", ");
        writeln!(out, "lost: {} message(s) of {reader}, at sequence {listed}", seqs.len())?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))
}

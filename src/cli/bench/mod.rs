//! `wireloop bench`: loads any broker over OpenWire, STOMP or MQTT, checks what arrives, and judges the figures.
//!
//! The flags or a [`script`] give [`Job`]s. [`run`] gives each thread of a job a [`plan`] and a [`driver`], and
//! [`verdict`] judges their outcomes.

mod baseline;
mod broker;
mod checker;
mod checks;
mod client;
mod clients;
mod consumer;
mod driver;
mod expect;
mod limit;
mod meter;
mod mqtt;
mod options;
mod outcome;
mod output;
mod plan;
mod producer;
mod progress;
mod properties;
mod refusal;
mod run;
mod schedule;
mod script;
mod span;
mod stamp;
mod stomp;
mod stream;
#[cfg(test)]
mod tests;
mod transactions;
mod units;
mod verdict;
mod wire;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use self::baseline::Baseline;
use self::checks::Mistake;
pub use self::options::Args;
use self::options::Job;
use self::script::Script;
use self::verdict::{Results, Status};
use crate::config::nearest;

/// The exit statuses besides 0 and 1. The parser of the flags exits with the first too.
const MISTAKE: u8 = 2;
const MISSED: u8 = 3;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let of_flags = args.script.is_none().then(|| job_of_flags(&args)).transpose()?;
    let (Script { jobs, summaries }, baseline) = match prepare(&args, of_flags) {
        Ok(prepared) => prepared,
        Err(mistake) => {
            writeln!(io::stderr(), "wireloop: {}", units::printable(&format!("{mistake:#}")))?;
            return Ok(MISTAKE.into());
        }
    };
    if args.check {
        let text = if args.json {
            Value::from(summaries).to_string()
        } else {
            format!("{} workload(s), and no mistake", jobs.len())
        };
        writeln!(io::stdout(), "{text}")?;
        return Ok(ExitCode::SUCCESS);
    }

    // The first Ctrl-C stops the producers and lets the run finish. The second ends it.
    let (interrupt, has_signal) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    flag::register_conditional_default(SIGINT, has_signal.clone())?;
    flag::register(SIGINT, has_signal)?;
    flag::register(SIGINT, interrupt.clone())?;
    let run = |jobs: &[Job], baseline| {
        Ok(Results::new(jobs, run::run(jobs, &args, &interrupt)?, baseline, args.script.is_some()))
    };
    let results = match args.find_limit {
        true => limit::find(&jobs, args.quiet, |jobs| run(jobs, None))?,
        false => run(&jobs, baseline.as_ref())?,
    };
    show(&results, &args)?;
    Ok(match results.status() {
        Status::Passed => ExitCode::SUCCESS,
        Status::Missed => MISSED.into(),
        Status::Failed => ExitCode::FAILURE,
    })
}

fn job_of_flags(args: &Args) -> anyhow::Result<Job> {
    let label = args.workload.name.clone().unwrap_or("workload 1".into());
    let job = Job {
        label,
        target: args.target.clone(),
        workload: args.workload.clone(),
        expectations: args.expect.clone(),
    };
    checks::check(&job).map_err(|Mistake(flag, text)| anyhow!("--{flag} {text}"))?;
    Ok(job)
}

/// Reads the files and tries the report's, so that no mistake shows only after the load.
fn prepare(args: &Args, of_flags: Option<Job>) -> anyhow::Result<(Script, Option<Baseline>)> {
    let mut script = match &args.script {
        Some(path) => script::read(path, args)?,
        None => Script { jobs: of_flags.into_iter().collect(), summaries: Vec::new() },
    };
    let is_named = |job: &Job, name: &String| job.label.to_lowercase() == name.to_lowercase();
    if let Some(name) = args.selected.iter().find(|name| !script.jobs.iter().any(|job| is_named(job, name))) {
        let nearest = nearest(name, script.jobs.iter().map(|job| job.label.as_str())).unwrap_or_default();
        bail!(
            "the script has no workload `{}`; did you mean `{}`?",
            name.escape_debug(),
            nearest.escape_debug()
        );
    }
    script
        .jobs
        .retain(|job| args.selected.is_empty() || args.selected.iter().any(|name| is_named(job, name)));
    if args.find_limit {
        limit::check(&script.jobs)?;
    }
    let read = |path: &Path| {
        Baseline::read(path, args.max_regression, &script.jobs)
            .with_context(|| format!("the baseline {}", path.display()))
    };
    let baseline = args.baseline.as_deref().map(read).transpose()?;
    // Without a script, a bad URL is a run that fails.
    for Job { target, .. } in script.jobs.iter().filter(|_| args.script.is_some() || args.check) {
        target.url.as_deref().filter(|url| !url.is_empty()).map(broker::parse_url).transpose()?;
        if let Some(path) = &target.ca_file {
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
    }
    if let Some(path) = args.report.as_ref().filter(|_| !args.check) {
        try_report(path, args).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok((script, baseline))
}

fn try_report(path: &Path, args: &Args) -> anyhow::Result<()> {
    let Ok(existing) = path.canonicalize() else {
        return Ok(File::create(path).and_then(|_| fs::remove_file(path))?);
    };
    let mut inputs = args.script.iter().chain(&args.baseline).flat_map(|input| input.canonicalize());
    ensure!(!inputs.any(|input| input == existing), "it is the script or the baseline");
    // An earlier page must not pass for that of a run which cannot even connect.
    Ok(File::create(path).map(drop)?)
}

fn show(results: &Results, args: &Args) -> anyhow::Result<()> {
    let text = if args.json { format!("{:#}", output::to_json(results)) } else { output::to_table(results) };
    let printed = writeln!(io::stdout(), "{text}");
    results.complaints().iter().try_for_each(|complaint| writeln!(io::stderr(), "wireloop: {complaint}"))?;
    if let Some(path) = &args.report {
        let title =
            args.script.as_deref().and_then(|script| script.file_name()).unwrap_or("wireloop bench".as_ref());
        fs::write(path, output::to_html(results, &title.to_string_lossy()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(printed?)
}

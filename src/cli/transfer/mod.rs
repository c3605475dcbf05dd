//! `wireloop move`. It reads the source as a client, and writes to the target as a bridge, which keeps the messages' ids.

mod durables;
mod job;
mod jobs;
mod pump;
mod queues;
mod report;
mod session;
mod sighting;
mod survey;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::send::broker::{duration, with_credentials};
use crate::client::Options;
use crate::command::Destination;
use report::Report;
use session::{Endpoint, Login, Session};
use survey::Survey;

const EXAMPLES: &str = "\
Examples:
  wireloop move --from tcp://old:61616 --to tcp://new:61616 --dry-run     count every queue and scheduled job
  wireloop move --from tcp://old:61616 --to tcp://new:61616               and move them
  wireloop move --from tcp://old:61616 --to tcp://new:61616 'orders.>'    only these queues, with their jobs
  wireloop move --from tcp://old:61616 --to tcp://new:61616 'topic://>'   every durable subscription
  wireloop move --from 'ssl://old:61617?tls.ca=ca.pem' --to tcp://new:61616 --durable billing:invoices

A message leaves the source only after the target has confirmed it, so the command can be stopped and run again.
On a wireloop with users, the user for --to must be in the group `bridges`. To move durable subscriptions, so must
the user for --from.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source: tcp://HOST:PORT or ssl://HOST:PORT
    #[arg(long, value_name = "URL")]
    from: String,
    /// The target
    #[arg(long, value_name = "URL")]
    to: String,
    /// Queues, or topics for their durable subscriptions, with their scheduled jobs. Wildcards are allowed
    /// [default: every queue and every job]
    #[arg(value_name = "DEST")]
    destinations: Vec<crate::Destination>,
    /// Moves one durable subscription, whose subscriber must be offline; may be repeated
    #[arg(long, value_name = "CLIENT_ID:NAME")]
    durable: Vec<String>,
    /// Only counts what would be moved
    #[arg(long)]
    dry_run: bool,
    /// Copies, and leaves the source as it is. Fails if a browser may have missed messages
    #[arg(long)]
    keep: bool,
    /// Logs in at the source as this user
    #[arg(long, env = "WIRELOOP_FROM_USER", value_name = "NAME", help_heading = "Connection")]
    from_user: Option<String>,
    /// Other users of this machine can see a flag, so prefer the variable
    #[arg(
        long,
        env = "WIRELOOP_FROM_PASSWORD",
        value_name = "PASSWORD",
        hide_env_values = true,
        help_heading = "Connection"
    )]
    from_password: Option<String>,
    /// Logs in at the target as this user
    #[arg(long, env = "WIRELOOP_TO_USER", value_name = "NAME", help_heading = "Connection")]
    to_user: Option<String>,
    /// Other users of this machine can see a flag, so prefer the variable
    #[arg(
        long,
        env = "WIRELOOP_TO_PASSWORD",
        value_name = "PASSWORD",
        hide_env_values = true,
        help_heading = "Connection"
    )]
    to_password: Option<String>,
    /// How long to wait for a broker that does not answer or is full [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Connection")]
    broker_timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Move,
    Copy,
    Count,
}

struct Transfer<'a> {
    mode: Mode,
    source: &'a Endpoint,
    target_endpoint: &'a Endpoint,
    survey: Survey,
    target: Session,
    report: Report,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let options = args.broker_timeout.into_iter().fold(Options::new(), Options::timeout);
    let endpoint = |role, flag_prefix, url: &String, user: &Option<String>, password: &Option<String>| {
        let options = with_credentials(options.clone(), user.clone(), password.clone(), flag_prefix)?;
        anyhow::Ok(Endpoint { role, flag_prefix, url: url.clone(), options })
    };
    let source = endpoint("the source", "from-", &args.from, &args.from_user, &args.from_password)?;
    let target = endpoint("the target", "to-", &args.to, &args.to_user, &args.to_password)?;
    let names = args
        .destinations
        .iter()
        .map(|name| Ok(name.to_wire()?.members()))
        .collect::<anyhow::Result<Vec<_>>>()?
        .concat();
    ensure!(!names.iter().any(Destination::is_temporary), "temporary destinations cannot be moved");

    let lists_subscriptions = !args.durable.is_empty() || names.iter().any(Destination::is_topic);
    let mode = match (args.dry_run, args.keep) {
        (true, _) => Mode::Count,
        (_, true) => Mode::Copy,
        _ => Mode::Move,
    };
    let mut transfer = Transfer {
        mode,
        survey: Survey::open(&source)?,
        target: open_target(&target, mode, lists_subscriptions)?,
        target_endpoint: &target,
        source: &source,
        report: Report::new(),
    };
    ensure!(
        transfer.survey.session.broker != transfer.target.broker,
        "--from and --to lead to the same broker, or to copies of one data directory"
    );
    let outcome = transfer.run(&names, &args.durable);
    let report = transfer.report;
    match mode {
        _ if outcome.is_err() && report.is_empty() => {}
        Mode::Move => report.print("MOVED")?,
        Mode::Copy => report.print("COPIED")?,
        Mode::Count => report.print_plan()?,
    }
    match report.first_problem().filter(|_| mode != Mode::Count) {
        Some(problem) if outcome.is_ok() => bail!("not everything has reached the target. {problem}"),
        _ => outcome,
    }
}

fn open_target(target: &Endpoint, mode: Mode, lists_subscriptions: bool) -> anyhow::Result<Session> {
    Session::open(target, Login::Bridge { lists_subscriptions, is_copy: mode == Mode::Copy })
}

impl Transfer<'_> {
    fn run(&mut self, names: &[Destination], keys: &[String]) -> anyhow::Result<()> {
        let (queues, topics): (Vec<_>, Vec<_>) = names.iter().partition(|name| name.is_queue());
        let takes_all = names.is_empty() && keys.is_empty();
        let durables = self.find_durables(keys, &topics)?;
        let takes_queues = takes_all || !queues.is_empty();
        let listed = if takes_queues { self.find_queues(&queues)? } else { Vec::new() };
        let subscribed = durables.iter().flat_map(|info| &info.destination).flat_map(Destination::members);
        let present: Vec<_> = subscribed.chain(listed).collect();
        for name in names.iter().filter(|name| name.name().as_bytes() != b">") {
            // A queue that has only jobs does not exist yet.
            ensure!(
                present.iter().any(|other| name.matches(other)) || self.has_jobs_for(name)?,
                "the source has no {}{name}",
                if name.is_topic() { "durable subscription or job for " } else { "" }
            );
        }
        // The jobs come first, so that what fires meanwhile is moved with its queue.
        if takes_all || !names.is_empty() {
            self.take_jobs(names)?;
        }
        self.take_durables(durables)?;
        if takes_queues {
            self.survey.restart_clock();
            let first = self.find_queues(&queues)?;
            self.take_queues(&first)?;
            // Reading a queue lets its expired messages go, which may create a dead-letter queue.
            if self.mode == Mode::Move {
                self.survey.restart_clock();
                let (mut later, first) = (self.find_queues(&queues)?, HashSet::<_>::from_iter(first));
                later.retain(|queue| !first.contains(queue));
                self.take_queues(&later)?;
            }
        }
        Ok(())
    }

    /// Returns the source's queues that these names cover, or all if there are none.
    fn find_queues(&mut self, names: &[&Destination]) -> anyhow::Result<Vec<Destination>> {
        let mut queues = match self.survey.queues() {
            Err(_) if !names.is_empty() && !names.iter().any(|name| name.is_wildcard()) => {
                return Ok(names.iter().copied().cloned().collect());
            }
            listed => listed.context("cannot list the source's queues, so name each of them")?,
        };
        let everything = Destination::queue(">");
        for name in names.iter().chain(names.is_empty().then_some(&&everything)) {
            // A browser of a plain name would create that queue.
            let wildcard = if name.is_wildcard() {
                (*name).clone()
            } else {
                Destination::queue(format!("{}.>", name.name().to_str()))
            };
            if name.is_wildcard() || !queues.contains(name) {
                queues.extend(self.survey.queues_of_jobs(&wildcard)?);
            }
        }
        queues.retain(|queue| names.is_empty() || names.iter().any(|name| name.matches(queue)));
        // A queue with a wildcard in its name comes last, because reading it reads all that it covers.
        queues.sort_by_cached_key(|queue| (queue.is_wildcard(), queue.qualified_name()));
        queues.dedup();
        Ok(queues)
    }
}

//! `wireloop receive`.

mod output;

use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::record;
use super::send::broker::{self, Broker};
use crate::client::{AckMode, Connection, ConsumerOptions, Error, ErrorKind, Options};
use crate::message::{Destination, Message};
use output::Output;

const EXAMPLES: &str = "\
Examples:
  wireloop receive orders --count 1                      take one message, waiting for it if need be
  wireloop receive orders --timeout 2s > saved           take all, and end after 2 s of silence
  wireloop receive orders --browse --json                look without taking, with headers and properties
  wireloop receive 'topic://prices.>' --selector \"fruit = 'apple'\"
  wireloop receive topic://prices --durable audit        also get what was sent since the last run

A message is acknowledged only after it is written out, and read if that is to a pipe. A reader such as `head`
may discard what it has read, so prefer --count. Text and bytes are printed as they are, so use --json for bodies
with line breaks.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// orders, queue://orders or topic://prices
    #[arg(value_name = "DEST")]
    destination: Destination,
    /// Ends after so many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Ends after such a silence, as in 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = broker::duration)]
    timeout: Option<Duration>,
    /// Takes only the messages that match a JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// Prints the messages of a queue and leaves them there
    #[arg(long)]
    browse: bool,
    /// Prints JSON Lines, with headers and properties, which `wireloop send --json` reads
    #[arg(long)]
    json: bool,
    /// Subscribes to a topic under a name, so that messages wait between runs
    #[arg(long, value_name = "NAME", conflicts_with = "browse")]
    durable: Option<String>,
    /// The owner of the durable subscription [default: its name]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Starts with the history that the broker keeps for a topic
    #[arg(long, conflicts_with = "browse")]
    retroactive: bool,
    #[command(flatten)]
    broker: Broker,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let is_topic = args.destination.is_topic();
    ensure!(is_topic || !args.retroactive, "--retroactive needs a topic, as in topic://prices");
    let client_id = args.client_id.as_deref().or(args.durable.as_deref());
    let connection = args.broker.connect(client_id.into_iter().fold(Options::new(), Options::client_id))?;
    let mut output = Output::new(args.browse || args.count.is_some() || args.timeout.is_some());
    let outcome = match args.browse {
        true => args.browse(&connection, &mut output),
        false => args.consume(&connection, &mut output),
    };
    // A broken pipe is no failure: a reader such as `head` has had enough, and what it has not read is still
    // with the broker.
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    outcome.or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) })?;
    // With fail-over, the flush tells a silent queue from a broker that is gone.
    warn_if_in_doubt(connection.flush())
}

/// Turns `InDoubt` into a warning: after a fail-over, what was printed may come again, but nothing is lost.
fn warn_if_in_doubt(outcome: Result<(), Error>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::InDoubt => {
            eprintln!("wireloop: the connection was lost, so messages that were printed may come again");
        }
        outcome => outcome?,
    }
    Ok(())
}

impl Args {
    fn browse(&self, connection: &Connection, output: &mut Output) -> anyhow::Result<()> {
        let count = self.count.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
        let mut messages = connection.browse(&self.destination, self.selector.as_deref())?.take(count);
        let outcome = messages.try_for_each(|message| {
            output.add(&self.line(&message?)?);
            if output.is_due() { output.write_out().map(drop) } else { Ok(()) }
        });
        output.write_out().and(outcome)
    }

    fn consume(&self, connection: &Connection, output: &mut Output) -> anyhow::Result<()> {
        let mut consumer = connection.consumer_with(&self.destination, self.consumer_options())?;
        let mut remaining = self.count.unwrap_or(u64::MAX);
        // The messages that are printed, and not acknowledged yet.
        let mut batch = Vec::new();
        while remaining > 0 {
            let mut next = consumer.receive(self.timeout.unwrap_or(Duration::MAX))?;
            if next.is_none() {
                break;
            }
            // What has arrived already is written together, and then acknowledged together.
            while let Some(message) = next.take() {
                match self.line(&message) {
                    Ok(line) => output.add(&line),
                    Err(error) => {
                        output.write_out()?;
                        batch.iter().try_for_each(|message| consumer.acknowledge(message))?;
                        return Err(error);
                    }
                }
                batch.push(message);
                remaining -= 1;
                if remaining > 0 && !output.is_due() {
                    next = consumer.receive(Duration::ZERO)?;
                }
            }
            if output.write_out()? {
                batch.clear();
                warn_if_in_doubt(consumer.acknowledge_all())?;
            }
        }
        if !batch.is_empty() {
            // A reader that still has not begun is waiting for this process to end, and has to be trusted.
            output.write_out()?;
            warn_if_in_doubt(consumer.acknowledge_all())?;
        }
        warn_if_in_doubt(consumer.close())
    }

    fn consumer_options(&self) -> ConsumerOptions {
        /// A shorter timeout could pass before the broker has sent what it has.
        const BRIEF: Duration = Duration::from_millis(100);

        let mut options = ConsumerOptions::new().ack_mode(AckMode::Manual);
        options = self.selector.as_deref().into_iter().fold(options, ConsumerOptions::selector);
        options = self.durable.as_deref().into_iter().fold(options, ConsumerOptions::durable);
        if self.retroactive {
            options = options.retroactive();
        }
        let has_backlog = self.destination.is_queue() || self.durable.is_some() || self.retroactive;
        match (self.timeout, self.count) {
            // Without a prefetch, it is the broker that says when there is nothing.
            (Some(timeout), _) if timeout < BRIEF && has_backlog => options.prefetch(0),
            // Prefetch no more than will be printed, so that other consumers get the rest.
            (_, Some(count @ ..1000)) if self.destination.is_queue() => options.prefetch(count as u16),
            _ => options,
        }
    }

    fn line(&self, message: &Message) -> anyhow::Result<Vec<u8>> {
        let line = if self.json { record::write(message) } else { record::body(message) };
        let id = || message.id().unwrap_or_default();
        line.with_context(|| format!("{} stays with the broker, since it cannot be printed", id()))
    }
}

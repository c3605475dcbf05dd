//! `wireloop send`.

pub(super) mod broker;
mod lines;
mod property;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::record;
use crate::client::{Connection, Options};
use crate::message::{Destination, Message};
use lines::Lines;
use property::Property;

/// This limit is above any broker's usual frame limit. It keeps an endless input from filling the memory.
const BODY_LEN_MAX: u64 = 1 << 30;

const FLAGS_FOR_ONE_MESSAGE: [&str; 11] = [
    "body",
    "bytes",
    "properties",
    "priority",
    "ttl",
    "non_persistent",
    "correlation_id",
    "reply_to",
    "jms_type",
    "group",
    "compress",
];

const EXAMPLES: &str = "\
Examples:
  wireloop send orders 'two apples'                      one persistent message to the queue orders
  wireloop send topic://prices 0.80 -p fruit=apple       with a property, to a topic
  wireloop send orders --priority 9 --ttl 10m < list     one message for each line
  wireloop send scans --bytes --file scan.pdf            a whole file as one message
  wireloop send --json < saved.jsonl                     what `wireloop receive --json` has written
  WIRELOOP_PASSWORD=secret wireloop send --url ssl://mq:61617 --user shop orders hello

The command succeeds only if the broker has confirmed every message.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// orders, queue://orders or topic://prices. With --json, it replaces each message's own
    #[arg(value_name = "DEST", required_unless_present = "json")]
    destination: Option<Destination>,
    /// Without it, each line of standard input is a message
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Sends a whole file as one message; - is standard input
    #[arg(long, value_name = "PATH", conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Sends bytes messages in place of text, with the input as it is
    #[arg(long)]
    bytes: bool,
    /// Reads the JSON Lines of `wireloop receive --json`, from standard input or --file, and keeps ids and headers
    #[arg(long, conflicts_with_all = FLAGS_FOR_ONE_MESSAGE)]
    json: bool,
    /// Sets a property. 5, 0.5 and true are a number or a boolean, and all else is a string, unless a type is
    /// given, as in zip:string=12345 (string, boolean, byte, short, int, long, float, double)
    #[arg(short, long = "property", value_name = "NAME=VALUE")]
    properties: Vec<Property>,
    /// From 0 to 9
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: u8,
    /// Lets messages expire, as in 30s or 2h
    #[arg(long, alias = "time-to-live", value_name = "DURATION", value_parser = broker::duration)]
    ttl: Option<Duration>,
    /// Does not keep messages over a restart of the broker
    #[arg(long)]
    non_persistent: bool,
    /// Sets JMSCorrelationID
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Sets JMSReplyTo
    #[arg(long, value_name = "DEST")]
    reply_to: Option<Destination>,
    /// Sets JMSType
    #[arg(long = "type", value_name = "NAME")]
    jms_type: Option<String>,
    /// Sets JMSXGroupID
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Compresses bodies
    #[arg(long)]
    compress: bool,
    #[command(flatten)]
    broker: broker::Broker,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let in_file = |path: &Path| path.display().to_string();
    let input = args.file.as_deref().map(|path| open(path).with_context(|| in_file(path))).transpose()?;
    let (single, input) = match (&args.body, args.file.as_deref().zip(input)) {
        (Some(body), _) => (Some(args.message(body.clone().into_vec()).context("BODY")?), None),
        (_, Some((path, input))) if !args.json => {
            (Some(args.message_from(input).with_context(|| in_file(path))?), None)
        }
        (_, file) => (None, file.map(|(_, input)| input)),
    };
    let connection = args.broker.connect(Options::new())?;
    match single.zip(args.destination.as_ref()) {
        Some((message, destination)) => connection.send(destination, message)?,
        None => args.send_lines(&connection, input)?,
    }
    // Every message is confirmed, so a broker that goes away now is no failure.
    drop(connection);
    Ok(())
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

impl Args {
    /// Returns the message of a line, and where it goes. A blank line of JSON is no message.
    fn parse(&self, line: Vec<u8>) -> anyhow::Result<Option<(Message, Destination)>> {
        let (message, own) = match self.json {
            true if line.trim_ascii().is_empty() => return Ok(None),
            true => record::read(&line)?,
            false => (self.message(line)?, None),
        };
        let destination = self.destination.clone().or(own).context("it has no destination, so give DEST")?;
        Ok(Some((message, destination)))
    }

    fn send_lines(&self, connection: &Connection, file: Option<Box<dyn Read>>) -> anyhow::Result<()> {
        if file.is_none() && io::stdin().is_terminal() {
            let to =
                self.destination.as_ref().map_or(String::new(), |destination| format!(" to {destination}"));
            eprintln!("wireloop: each line is a message{to}; end with Ctrl-D");
        }
        let mut lines = Lines::new(file.unwrap_or_else(|| Box::new(io::stdin().lock())), !self.bytes);
        let (mut number, mut sent, mut confirmed) = (0_u64, 0_u64, 0_u64);
        let mut send_all = || {
            let end = loop {
                number += 1;
                match lines.next().and_then(|line| line.map(|line| self.parse(line)).transpose()) {
                    Ok(Some(Some((message, destination)))) => {
                        connection.send_pipelined(&destination, message)?;
                        sent += 1;
                    }
                    Ok(Some(None)) => {}
                    end => break end.map(drop).with_context(|| format!("line {number}")),
                }
                // Flush before waiting, since the next line may be long in coming, as from `tail -f`.
                if !lines.has_line_ready() {
                    connection.flush()?;
                    confirmed = sent;
                }
            };
            if sent > confirmed {
                connection.flush()?;
                confirmed = sent;
            } else if self.json && sent == 0 && end.is_ok() {
                eprintln!("wireloop: the input has no message; give a file with --file or <");
            }
            end
        };
        send_all().with_context(|| match sent - confirmed {
            0 => format!("stopped after {confirmed} confirmed message(s)"),
            more => {
                format!("stopped after {confirmed} confirmed message(s), and {more} that may have arrived")
            }
        })
    }

    fn message_from(&self, input: impl Read) -> anyhow::Result<Message> {
        let mut body = Vec::new();
        input.take(BODY_LEN_MAX + 1).read_to_end(&mut body)?;
        ensure!(body.len() as u64 <= BODY_LEN_MAX, "it is over the limit of {BODY_LEN_MAX} bytes");
        if !self.bytes {
            lines::remove_byte_order_mark(&mut body)?;
        }
        self.message(body)
    }

    fn message(&self, body: Vec<u8>) -> anyhow::Result<Message> {
        let advice = "this is not UTF-8; convert it with iconv, or send it as it is with --bytes";
        let mut message = match self.bytes {
            true => Message::bytes(body),
            false => Message::text(str::from_utf8(&body).ok().context(advice)?),
        };
        message = message.with_priority(self.priority).with_persistence(!self.non_persistent);
        message = self
            .properties
            .iter()
            .fold(message, |message, it| message.with_property(&it.name, it.value.clone()));
        message = self.ttl.into_iter().fold(message, Message::with_time_to_live);
        message = self.correlation_id.as_deref().into_iter().fold(message, Message::with_correlation_id);
        message = self.reply_to.iter().fold(message, Message::with_reply_to);
        message = self.jms_type.as_deref().into_iter().fold(message, Message::with_jms_type);
        message = self.group.as_deref().into_iter().fold(message, Message::with_group_id);
        Ok(if self.compress { message.with_compression() } else { message })
    }
}

//! `wireloop import`: translates an `activemq.xml` into a settings file.
//!
//! Reading an element or attribute marks it. Whatever is unmarked in the end is reported by line, so nothing
//! is dropped silently, not even what this module has never heard of.

mod connectors;
mod defaults;
mod destinations;
mod jaas;
mod jdbc;
mod jetty;
mod leftovers;
mod login_config;
mod network;
mod notes;
mod options;
mod placeholders;
mod policies;
mod precedence;
mod properties;
mod security;
mod storage;
#[cfg(test)]
mod tests;
mod toml_text;
mod xml;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use self::placeholders::Placeholders;
use self::toml_text::{Table, quoted};
use self::xml::{Element, Source};
use crate::config::{Environment, Settings};

const EXAMPLES: &str = "\
The settings go to standard output. What works differently is listed by its consequence. If leaving
something out would weaken security or durability, nothing is printed and the import fails.

Examples:
  wireloop import /opt/activemq/conf/activemq.xml > wireloop.toml
  wireloop import activemq.xml --set activemq.data=/var/lib/activemq > wireloop.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// ActiveMQ's configuration
    #[arg(value_name = "ACTIVEMQ_XML")]
    file: PathBuf,
    /// Gives the placeholder ${NAME} a value; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let import = import(&args.file, &args.set, &|name| std::env::var(name).ok())?;
    io::stdout().write_all(import.settings.as_bytes())?;
    for note in import.notes {
        writeln!(io::stderr(), "{note}")?;
    }
    Ok(())
}

struct Import {
    settings: String,
    notes: Vec<String>,
}

fn import(file: &Path, assignments: &[String], environment: Environment) -> anyhow::Result<Import> {
    let text = xml::read(file)?;
    let document = xml::parse(&text).with_context(|| format!("{} is not valid XML", file.display()))?;
    let source = Source::new(&text, Placeholders::new(file, assignments, environment)?);
    let root = source.root(&document);
    properties::load_named_files(root);
    let Some(broker) = root.find("broker") else {
        bail!("{} has no <broker> element; if it imports the file that has, name that one", file.display());
    };
    let body: String = translate(root, broker).iter().map(Table::to_string).collect();
    let refusal = |blockers: Vec<(usize, String)>| {
        let lines: Vec<_> =
            blockers.iter().map(|(line, text)| format!("{}:{line}: {text}", file.display())).collect();
        anyhow!(
            "nothing is imported, because these are faulty or cannot be left out without weakening \
             security or durability:\n{}",
            lines.join("\n")
        )
    };
    // `defaults` reads this attribute later, and needs the finished settings.
    broker.skip("schedulerSupport");
    leftovers::report(root);
    match Settings::from_text(&body, Path::new(""), environment) {
        Ok(settings) => defaults::report(broker, &settings),
        // A table that is incomplete because of a blocker would only repeat it.
        Err(_) if source.is_blocked() => {}
        Err(error) => error.to_string().lines().for_each(|problem| block_at_origin(broker, &body, problem)),
    }
    let (blockers, notes) = source.findings();
    if !blockers.is_empty() {
        return Err(refusal(blockers));
    }
    let title = format!("Settings for wireloop, imported from {}.", file.display());
    let preface =
        [title].into_iter().chain(notes::for_settings(&notes)).map(|line| toml_text::comment(&line));
    Ok(Import { settings: preface.chain([body]).collect(), notes: notes::for_terminal(&notes, file) })
}

/// Reports a problem of the settings, given as `:LINE: TEXT`, at the line of the XML that it comes from.
fn block_at_origin(broker: Element, settings: &str, problem: &str) {
    let located = problem.strip_prefix(':').and_then(|rest| rest.split_once(": "));
    let (line, text) = located.unwrap_or(("", problem));
    let origin = line.parse().ok().and_then(|line| toml_text::origin(settings, line));
    broker.source.block(origin.unwrap_or(broker.line()), text);
}

/// Returns the keys at the top of the settings file, followed by the tables.
fn translate(root: Element, broker: Element) -> Vec<Table> {
    let mut top = Table::top();
    let name = broker.attribute("brokerName").filter(|name| !name.is_empty()).unwrap_or("localhost".into());
    top.set("broker_name", quoted(&name));
    // wireloop always has these on.
    for feature in ["advisorySupport", "enableStatistics"] {
        broker.accept(feature, "true");
    }

    let listeners = connectors::listeners(broker, &mut top);
    let admin_has_tls = jetty::admin_port(root, &mut top);
    storage::data_directory(root, broker, &name, &mut top);
    destinations::declared(broker, &mut top);
    options::translate(broker, &mut top);
    let sections = [
        connectors::tls(broker, &listeners, admin_has_tls).into_iter().collect(),
        vec![storage::limits(broker)],
        policies::entries(broker),
        policies::redelivery(broker),
        destinations::virtual_ones(broker, &mut top),
        network::connectors(broker),
        security::users_and_permissions(broker, &listeners, &mut top),
    ];
    [top].into_iter().chain(sections.into_iter().flatten()).collect()
}

//! `wireloop import`: translates an `activemq.xml` into a settings file.
//!
//! Reading an element or attribute marks it. Whatever is unmarked in the end is reported by line, so nothing
//! is dropped silently, not even what this module has never heard of.

mod connectors;
mod destinations;
mod jetty;
mod leftovers;
mod placeholders;
mod policies;
mod properties;
mod security;
mod storage;
#[cfg(test)]
mod tests;
mod toml_text;
mod xml;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use self::placeholders::Placeholders;
use self::toml_text::{Table, quoted};
use self::xml::{Element, Source};
use crate::config::{Environment, Settings};

const EXAMPLES: &str = "\
The settings go to standard output. What has no equivalent is listed by line. If leaving it out would
weaken security or durability, nothing is printed and the import fails.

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
    let tables = translate(root, broker);
    leftovers::report(root);

    let (blockers, notes) = source.findings();
    let located = |(line, text): &(usize, String)| format!("{}:{line}: {text}", file.display());
    if !blockers.is_empty() {
        let blockers: Vec<_> = blockers.iter().map(located).collect();
        bail!(
            "nothing is imported, because these are faulty or cannot be left out without weakening \
             security or durability:\n{}",
            blockers.join("\n")
        );
    }
    let settings = preface(file, &notes) + &tables.iter().map(Table::to_string).collect::<String>();
    Settings::from_text(&settings, Path::new("result"), environment)
        .with_context(|| format!("{} translates to settings that wireloop refuses", file.display()))?;
    Ok(Import { settings, notes: notes.iter().map(located).chain([MESSAGES_STAY.into()]).collect() })
}

const MESSAGES_STAY: &str = "Old messages, durable subscriptions and scheduled jobs are not carried over: \
    drain ActiveMQ before you switch.";

/// Returns the keys at the top of the settings file, followed by the tables.
fn translate(root: Element, broker: Element) -> Vec<Table> {
    let mut top = Table::top();
    let name = broker.attribute("brokerName").filter(|name| !name.is_empty()).unwrap_or("localhost".into());
    top.set("broker_name", quoted(&name));
    // wireloop always has these on.
    for feature in ["schedulerSupport", "advisorySupport", "enableStatistics"] {
        broker.accept(feature, "true");
    }

    let listeners = connectors::listeners(broker, &mut top);
    let admin_has_tls = jetty::admin_port(root, &mut top);
    storage::data_directory(broker, &name, &mut top);
    destinations::declared(broker, &mut top);
    let sections = [
        connectors::tls(broker, &listeners, admin_has_tls).into_iter().collect(),
        vec![storage::limits(broker)],
        policies::entries(broker),
        policies::redelivery(broker),
        destinations::virtual_ones(broker, &mut top),
        security::users_and_permissions(broker, &mut top),
    ];
    [top].into_iter().chain(sections.into_iter().flatten()).collect()
}

fn preface(file: &Path, notes: &[(usize, String)]) -> String {
    let mut lines =
        vec![format!("Settings for wireloop, imported from {}.", file.display()), MESSAGES_STAY.into()];
    if !notes.is_empty() {
        lines.extend([String::new(), "What is left out or works differently:".into()]);
        lines.extend(notes.iter().map(|(line, text)| format!("  line {line}: {text}")));
    }
    lines.iter().map(|line| toml_text::comment(line)).collect()
}

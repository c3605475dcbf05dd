//! The settings file.

mod access;
mod destinations;
mod endpoints;
#[cfg(feature = "network")]
mod network;
pub mod node;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use self::node::{Node, Outcome, Problem, misplaced, unknown_key};
use super::{Environment, Settings, SettingsError, Storage, key, text_file, value};

/// The most problems that one error lists. More would only bury the first.
const PROBLEMS_SHOWN_MAX: usize = 20;

type Section = fn(&mut Reader, &Node) -> Outcome;

/// The keys at the top of the file, each with its other spellings.
const SECTIONS: &[(&str, Section)] = &[
    ("listen listener listeners transport_connector transport_connectors", endpoints::listen),
    ("admin", endpoints::admin),
    ("tls ssl", endpoints::tls),
    ("broker_name", broker_name),
    ("data data_directory data_dir", data),
    ("persistent", persistent),
    ("store", store),
    ("network networks network_connector network_connectors", network),
    ("limits", limits),
    ("force_delivery_mode", options),
    ("time_stamping", options),
    ("populate_jmsx_user_id", options),
    ("mirrored_queues use_mirrored_queues", options),
    ("reject_durable_consumers", options),
    ("offline_durable_subscriber_timeout", options),
    ("blob_upload_url broker_upload_url", options),
    ("allow_anonymous anonymous_access_allowed", access::allow_anonymous),
    ("user users", access::users),
    ("permission permissions", access::permissions),
    ("policy policies policy_entry", destinations::policies),
    ("queues", destinations::queues),
    ("topics", destinations::topics),
    ("virtual_topic virtual_topics", destinations::virtual_topics),
    ("composite composites composite_destination", destinations::composites),
    ("composite_queue", destinations::composites),
    ("composite_topic", destinations::composites),
];

impl Settings {
    /// Reads a settings file. Relative paths in it start at its directory.
    ///
    /// `environment` looks up the variables that `password_env` names: pass `|name|
    /// std::env::var(name).ok()`,
    /// or `|_| None`.
    pub fn from_file(
        path: impl AsRef<Path>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, SettingsError> {
        let path = path.as_ref();
        let text = text_file::read(path, |_| false)
            .map_err(|error| SettingsError::new(format!("cannot read {}: {error}", path.display())))?;
        Self::from_text(&text, path, &environment)
    }

    /// Reads the text of a settings file, with no environment and with paths as they stand.
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        Self::from_text(text, Path::new("settings"), &|_| None)
    }

    /// Parses settings. Errors name `path`, and relative paths start at its directory.
    pub(crate) fn from_text(
        text: &str,
        path: &Path,
        environment: Environment,
    ) -> Result<Self, SettingsError> {
        let mut reader = Reader {
            settings: Self::default(),
            path,
            environment,
            names_storage: false,
            problems: Vec::new(),
        };
        #[cfg(feature = "cli")]
        {
            reader.settings.is_file_empty = text.trim().is_empty();
        }
        match node::parse(text) {
            Ok(sections) => reader.read(&sections),
            Err(problem) => reader.problems.push(problem),
        }
        reader.finish()
    }
}

struct Reader<'a> {
    settings: Settings,
    path: &'a Path,
    environment: Environment<'a>,
    names_storage: bool,
    problems: Vec<Problem>,
}

impl Reader<'_> {
    fn read(&mut self, sections: &[Node]) {
        let mut seen = HashMap::new();
        self.each(sections, |reader, node| {
            let section = SECTIONS.iter().find(|(names, _)| key::is_among(&node.key, names));
            let (names, read) = section.ok_or_else(|| unknown_section(node))?;
            #[cfg(feature = "cli")]
            reader.settings.file_keys.extend(names.split(' ').next());
            seen.insert(names, node).map_or_else(|| read(reader, node), |first| Err(node.repeats(first)))
        });
    }

    /// Reads each node, and continues after a problem so that one run reports them all.
    fn each<'n>(&mut self, nodes: &'n [Node], mut read: impl FnMut(&mut Self, &'n Node) -> Outcome) {
        for node in nodes {
            if let Err(problem) = read(self, node) {
                self.problems.push(problem);
            }
        }
    }

    fn path(&self, node: &Node) -> Outcome<PathBuf> {
        match node.word()? {
            path if path == "~" || path.starts_with("~/") => {
                Err(node.bad("only a shell expands ~, so write the whole path"))
            }
            path => Ok(self.path.parent().unwrap_or(Path::new("")).join(path)),
        }
    }

    fn choose_storage(&mut self, node: &Node, storage: Storage) -> Outcome {
        self.settings.storage = storage;
        match std::mem::replace(&mut self.names_storage, true) {
            true => Err(node.problem("`persistent = false` and `data` exclude each other")),
            false => Ok(()),
        }
    }

    fn warn(&mut self, problem: &Problem) {
        let warning = self.describe(problem);
        self.settings.file_warnings.push(warning);
    }

    fn describe(&self, problem: &Problem) -> String {
        format!("{}:{}: {}", self.path.display(), problem.line, problem.text)
    }

    fn finish(mut self) -> Result<Settings, SettingsError> {
        if self.problems.is_empty() {
            return Ok(self.settings);
        }
        self.problems.sort_by_key(|problem| problem.line);
        let mut lines: Vec<_> =
            self.problems.iter().take(PROBLEMS_SHOWN_MAX).map(|problem| self.describe(problem)).collect();
        if self.problems.len() > lines.len() {
            lines.push(format!("and {} more", self.problems.len() - lines.len()));
        }
        Err(SettingsError::new(lines.join("\n")))
    }
}

fn broker_name(reader: &mut Reader, node: &Node) -> Outcome {
    reader.settings.broker_name = node.word()?.into();
    match reader.settings.broker_name.contains(char::is_control) {
        true => Err(node.bad("expected a name without control characters")),
        false => Ok(()),
    }
}

fn data(reader: &mut Reader, node: &Node) -> Outcome {
    reader.choose_storage(node, Storage::Directory(reader.path(node)?))
}

fn persistent(reader: &mut Reader, node: &Node) -> Outcome {
    if node.read(value::switch)? { Ok(()) } else { reader.choose_storage(node, Storage::Memory) }
}

#[cfg(feature = "postgres")]
fn store(reader: &mut Reader, node: &Node) -> Outcome {
    let mut url =
        super::StoreUrl::parse(node.text()?, reader.environment).map_err(|error| node.problem(error))?;
    url.rebase(reader.path.parent().unwrap_or(Path::new("")));
    reader.settings.store = Some(url);
    Ok(())
}

#[cfg(not(feature = "postgres"))]
fn store(_: &mut Reader, node: &Node) -> Outcome {
    Err(node.problem("`store` needs wireloop's feature `postgres`, which this build lacks"))
}

#[cfg(feature = "network")]
use self::network::connectors as network;

#[cfg(not(feature = "network"))]
fn network(_: &mut Reader, node: &Node) -> Outcome {
    Err(node.problem("`network` needs wireloop's feature `network`, which this build lacks"))
}

fn limits(reader: &mut Reader, node: &Node) -> Outcome {
    let mut seen = HashMap::new();
    reader.each(node.children()?, |reader, limit| {
        let name = reader.settings.set_limit(&limit.key, limit.text()?);
        let name = name.map_err(|text| misplaced(limit).unwrap_or_else(|| limit.problem(text)))?;
        seen.insert(name, limit).map_or(Ok(()), |first| Err(limit.repeats(first)))
    });
    Ok(())
}

/// Reads one option of the whole broker, or a table of them.
fn options(reader: &mut Reader, node: &Node) -> Outcome {
    let (mut leaves, mut seen) = (node.leaves(), HashMap::new());
    // The switch of a group goes last, so that it overrides what the other keys imply.
    leaves.sort_by_key(|leaf| leaf.key.ends_with(".enabled"));
    reader.each(&leaves, |reader, leaf| {
        let name = reader.settings.options.set(&leaf.key, leaf.text()?).map_err(|text| leaf.problem(text))?;
        seen.insert(name, leaf).map_or(Ok(()), |first| Err(leaf.repeats(first)))
    });
    Ok(())
}

fn unknown_section(node: &Node) -> Problem {
    if key::Key::find(super::limits::KEYS, &node.key).is_some() {
        node.problem(format_args!("`{}` belongs under [limits]", node.key))
    } else if super::policy_keys::Assignment::key(&node.key).is_some() {
        node.problem(format_args!("`{}` belongs in a [[policy]]", node.key))
    } else {
        unknown_key(node, &SECTIONS.iter().map(|(names, _)| *names).collect::<Vec<_>>())
    }
}

//! Spring's `${name}` and `${name:default}`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{self, Path, PathBuf};

use anyhow::Context;

use crate::config::Environment;

/// Bounds the work for one value, also if its placeholders refer to each other.
const SUBSTITUTIONS_MAX: usize = 200;

pub struct Placeholders<'a> {
    /// The values from `--set`.
    assigned: HashMap<String, String>,
    pub from_files: RefCell<HashMap<String, String>>,
    environment: Environment<'a>,
    pub environment_beats_files: Cell<bool>,
    /// The directory of the imported file.
    directory: PathBuf,
}

impl<'a> Placeholders<'a> {
    pub fn new(file: &Path, assignments: &[String], environment: Environment<'a>) -> anyhow::Result<Self> {
        let assigned = assignments.iter().map(|assignment| {
            let (name, value) = assignment.split_once('=').context("--set takes NAME=VALUE")?;
            Ok((name.trim().into(), value.into()))
        });
        let file = normalized(&path::absolute(file)?);
        Ok(Self {
            assigned: assigned.collect::<anyhow::Result<_>>()?,
            from_files: RefCell::default(),
            environment,
            environment_beats_files: Cell::new(false),
            directory: file.parent().unwrap_or(&file).into(),
        })
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        let text = self.substitute(text, &mut { SUBSTITUTIONS_MAX })?;
        match text.split_once("#{").is_some_and(|(_, rest)| rest.contains('}')) {
            true => {
                Err("a Spring expression, #{…}, cannot be evaluated; write its value or a ${placeholder}"
                    .into())
            }
            false => Ok(text),
        }
    }

    /// Returns the variable's name, if `text` is a single placeholder whose value comes from the environment.
    pub fn variable<'t>(&self, text: &'t str) -> Option<&'t str> {
        let name = text.strip_prefix("${")?.strip_suffix('}')?;
        let value = (self.environment)(name)?;
        (!self.assigned.contains_key(name) && self.expand(text).ok()? == value).then_some(name)
    }

    /// Returns the directory that a placeholder such as `activemq.base` or `activemq.conf` names.
    pub fn directory(&self, name: &str) -> PathBuf {
        self.expand(&format!("${{{name}}}")).map_or_else(|_| self.directory.clone(), PathBuf::from)
    }

    /// Finds one of Spring's resources. `conf` is on ActiveMQ's class path.
    pub fn resource(&self, location: &str) -> PathBuf {
        let (scheme, path) = location.split_once(':').unwrap_or(("", location));
        let candidates = match scheme {
            "classpath" | "classpath*" => [self.directory("activemq.conf"), self.directory.clone()]
                .map(|directory| directory.join(path.trim_start_matches('/'))),
            "file" => [self.directory("activemq.base").join(path), self.directory.join(path)],
            _ => [self.directory.join(location), self.directory("activemq.base").join(location)],
        };
        normalized(candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]))
    }

    fn substitute(&self, mut text: &str, allowance: &mut usize) -> Result<String, String> {
        let mut result = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some(end) = closing_brace(rest)
        {
            *allowance = allowance.checked_sub(1).ok_or("placeholders refer to each other in a circle")?;
            let (name, default) =
                rest[..end].split_once(':').map_or((&rest[..end], None), |(a, b)| (a, Some(b)));
            let name = self.substitute(name, allowance)?;
            let value = self.look_up(&name).or(default.map(String::from));
            let value = value
                .ok_or_else(|| format!("${{{name}}} has no value; give it one with --set {name}=VALUE"))?;
            result = result + before + &self.substitute(&value, allowance)?;
            text = &rest[end + 1..];
        }
        Ok(result + text)
    }

    fn look_up(&self, name: &str) -> Option<String> {
        let in_files = || self.from_files.borrow().get(name).cloned();
        let in_environment = || {
            let shouted = name.strip_prefix("env.").unwrap_or(name).replace(['.', '-'], "_").to_uppercase();
            (self.environment)(name).or_else(|| (self.environment)(&shouted))
        };
        let given = match self.environment_beats_files.get() {
            true => in_environment().or_else(in_files),
            false => in_files().or_else(in_environment),
        };
        self.assigned.get(name).cloned().or(given).or_else(|| self.default(name))
    }

    /// Returns the value that ActiveMQ's start script would set, if the file is in the `conf` directory of an
    /// installation.
    fn default(&self, name: &str) -> Option<String> {
        let is_installed = self.directory.ends_with("conf");
        let base = self.directory.parent().filter(|_| is_installed).unwrap_or(&self.directory);
        match name {
            "activemq.conf" => Some(self.directory.display().to_string()),
            "activemq.home" => Some(base.display().to_string()),
            "activemq.base" => Some("${activemq.home}".into()),
            "activemq.data" => Some("${activemq.base}/data".into()),
            _ => None,
        }
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.find(|character| {
        open += i32::from(character == '{') - i32::from(character == '}');
        open == 0
    })
}

/// Removes `.` and `..` from a path, whether or not it exists on this machine.
pub fn normalized(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut result, component| {
        match component {
            path::Component::ParentDir => _ = result.pop(),
            _ => result.push(component),
        }
        result
    })
}

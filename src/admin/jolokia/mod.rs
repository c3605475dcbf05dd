//! Jolokia's protocol, read-only, for monitoring that was written for ActiveMQ.
//!
//! As in Jolokia, a request's own outcome is the `status` in its answer, and the HTTP status is 200.

mod answer;
mod beans;
mod name;

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use self::answer::Answer;
use self::name::ObjectName;
use super::api::parse_body;
use super::job::{Budget, Job, Step, after_survey};
use super::request::Request;
use super::response::{Problem, Status};
use crate::broker::manage::BrokerView;

const BULK_MAX: usize = 1000;
/// The longest object name, which bounds the work of matching it against each bean.
const NAME_LEN_MAX: usize = 4096;

/// One request.
struct Query {
    /// The request, in the form in which the answer echoes it.
    echo: Map<String, Value>,
    kind: Result<Kind, Fault>,
}

enum Kind {
    Version,
    Search(ObjectName),
    Read(ReadRequest),
}

struct ReadRequest {
    name: ObjectName,
    /// The requested attributes. An empty list requests all of them.
    attributes: Vec<String>,
    /// True if one attribute was named outside a list, so that its value is returned without its name.
    is_bare: bool,
    ignores_errors: bool,
}

/// An error as Java would report it.
struct Fault {
    status: u16,
    class: &'static str,
    message: String,
}

impl Fault {
    fn illegal(message: impl Into<String>) -> Self {
        Self { status: 400, class: "java.lang.IllegalArgumentException", message: message.into() }
    }
}

pub fn start(request: &Request, path: &str, body: &[u8]) -> Result<Job, Problem> {
    let parameter =
        |name: &str| request.query.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str());
    let ignores_errors = parameter("ignoreErrors").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let asked = match request.method.as_str() {
        "POST" => parse_body(body)?,
        _ => from_path(parameter("p").unwrap_or(path)),
    };
    let (asked, is_bulk) = match asked {
        Value::Array(all) if all.len() > BULK_MAX => {
            return Err(Status::TooLarge.because(format!("a bulk request may have {BULK_MAX} parts")));
        }
        Value::Array(all) => (all, true),
        one => (vec![one], false),
    };
    let queries = asked.into_iter().map(|asked| Query::new(asked, ignores_errors)).collect();
    Ok(after_survey(move |view| answer_all(queries, is_bulk, view)))
}

fn answer_all(mut queries: VecDeque<Query>, is_bulk: bool, view: BrokerView) -> Job {
    let (mut current, mut has_begun) = (None::<Answer>, false);
    Box::new(move |broker, out| {
        let mut budget = Budget::new();
        if !std::mem::replace(&mut has_begun, true) && is_bulk {
            out.push(b'[');
        }
        while budget.is_left() {
            let Some(answer) = &mut current else {
                let Some(query) = queries.pop_front() else {
                    out.extend(is_bulk.then_some(b']'));
                    return Ok(Step::Done);
                };
                current = Some(Answer::new(query));
                continue;
            };
            let (before, cost) = (out.len(), answer.step_cost());
            if answer.step(broker, &view, out) == Step::Done {
                current = None;
                out.extend((!queries.is_empty()).then_some(b','));
            }
            budget.spend(cost + 2 * (out.len() - before));
        }
        Ok(Step::More)
    })
}

/// Converts a path such as `/read/NAME/ATTRIBUTE,ATTRIBUTE` to its JSON form. `!` escapes the next character.
fn from_path(path: &str) -> Value {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let mut characters = path.chars().chain(['/']);
    while let Some(character) = characters.next() {
        match character {
            '!' => part.extend(characters.next()),
            '/' => parts.extend(Some(std::mem::take(&mut part)).filter(|part| !part.is_empty())),
            _ => part.push(character),
        }
    }
    let mut asked = json!({ "type": parts.first().map_or("version", String::as_str) });
    if let Some(name) = parts.get(1) {
        asked["mbean"] = json!(name);
    }
    match parts.get(2) {
        Some(list) if list.contains(',') => asked["attribute"] = list.split(',').collect(),
        Some(one) => asked["attribute"] = json!(one),
        None => {}
    }
    if parts.len() > 3 {
        asked["path"] = parts[3..].join("/").into();
    }
    asked
}

impl Query {
    fn new(asked: Value, ignores_errors: bool) -> Self {
        let kind = Kind::of(&asked, ignores_errors);
        let repeated =
            ["mbean", "attribute", "type"].map(|key| Some((key.to_owned(), asked.get(key)?.clone())));
        let mut echo: Map<String, Value> = repeated.into_iter().flatten().collect();
        // Metricbeat looks its mappings up by the canonical name.
        if let Ok(Kind::Search(name) | Kind::Read(ReadRequest { name, .. })) = &kind {
            echo.insert("mbean".into(), name.to_string().into());
        }
        Self { echo, kind }
    }
}

impl Kind {
    fn of(asked: &Value, ignores_errors: bool) -> Result<Self, Fault> {
        let name = || {
            let text = asked["mbean"].as_str().ok_or_else(|| Fault::illegal("the request names no mbean"))?;
            if text.len() > NAME_LEN_MAX {
                return Err(Fault::illegal(format!("an object name may have {NAME_LEN_MAX} bytes")));
            }
            ObjectName::parse(text).ok_or_else(|| Fault::illegal(format!("{text} is no object name")))
        };
        let refuse = |message: String| Fault { status: 403, class: "java.lang.SecurityException", message };
        match asked["type"].as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
            _ if !asked["target"].is_null() => Err(refuse("this broker is no JMX proxy".into())),
            "version" => Ok(Self::Version),
            "search" => Ok(Self::Search(name()?)),
            "read" if asked["path"].as_str().is_some_and(|path| !path.is_empty()) => {
                Err(Fault::illegal("inner paths are not supported"))
            }
            "read" => {
                let attribute = &asked["attribute"];
                let listed = attribute.as_array().map_or(std::slice::from_ref(attribute), Vec::as_slice);
                let mut attributes: Vec<String> =
                    listed.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                attributes.sort();
                attributes.dedup();
                let option = &asked["config"]["ignoreErrors"];
                let ignores_errors = ignores_errors || option == true || option == "true";
                Ok(Self::Read(ReadRequest {
                    name: name()?,
                    attributes,
                    is_bare: attribute.is_string(),
                    ignores_errors,
                }))
            }
            kind @ ("write" | "exec") => Err(refuse(format!(
                "Jolokia is read-only here, so there is no {kind}: see /api/destinations"
            ))),
            kind => Err(Fault::illegal(format!("the type {kind:?} is not one of read, search and version"))),
        }
    }
}

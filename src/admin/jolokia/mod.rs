//! Jolokia's protocol, read-only, for monitoring that was written for ActiveMQ.
//!
//! As in Jolokia, a request's own outcome is the `status` in its answer, and the HTTP status is 200.

mod answer;
mod beans;
mod lists;
mod name;
mod query;
mod subscriber;

use std::collections::VecDeque;

use serde_json::{Value, json};

use self::answer::Answer;
use self::query::Query;
use super::fields::parse_body;
use super::job::{Budget, Job, Step, after_survey};
use super::request::Request;
use super::response::{Problem, Status};
use crate::broker::manage::BrokerView;

const BULK_MAX: usize = 1000;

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
        Some(operation) if asked["type"] == "exec" => asked["operation"] = json!(operation),
        Some(list) if list.contains(',') => asked["attribute"] = list.split(',').collect(),
        Some(one) => asked["attribute"] = json!(one),
        None => {}
    }
    if parts.len() > 3 {
        asked["path"] = parts[3..].join("/").into();
    }
    asked
}

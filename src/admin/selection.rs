//! Counts, deletes, moves and retries the chosen messages of a queue.

use serde_json::{Value, json};

use super::destination::parse_destination;
use super::fields::Fields;
use super::job::{Job, Step, put_json};
use super::operation::Change;
use super::response::{Problem, Status};
use crate::broker::Broker;
use crate::broker::manage::{Browse, Choice, Fate, Place, Sweep};
use crate::command::Destination;
use crate::selector::Selector;

/// A request with a limit is answered after this many slices, so that its caller can stop soon.
const SLICES_PER_BATCH: usize = 8;

/// Reads a selector. One that is absent or blank matches all messages.
pub fn matching(selector: Option<&str>) -> Result<Choice, Problem> {
    match selector.filter(|text| !text.trim().is_empty()) {
        Some(text) => {
            Selector::parse(text).map(Choice::Matching).map_err(|it| Status::BadRequest.because(it))
        }
        None => Ok(Choice::All),
    }
}

pub fn count(broker: &Broker, queue: &Destination, choice: Choice) -> Result<Job, Problem> {
    let (mut browse, mut count) = (Browse::new(broker, &Place::Queue(queue.clone()), choice, 0)?, 0);
    Ok(Box::new(move |broker, out| {
        let Some(more) = browse.count(broker)? else {
            put_json(out, &json!({ "count": count, "before": browse.end() }));
            return Ok(Step::Done);
        };
        count += more;
        Ok(Step::More)
    }))
}

pub fn purge(broker: &mut Broker, queue: &Destination, body: &[u8]) -> Result<Job, Problem> {
    // Refuse any field: ignoring a selector would purge the whole queue.
    Fields::of(body, &[])?;
    Ok(run_whole(Sweep::new(broker, queue, Choice::All, Fate::Delete)?))
}

/// Starts a delete, a move or a retry.
pub fn sweep(broker: &mut Broker, change: &Change, queue: &Destination, body: &[u8]) -> Result<Job, Problem> {
    let fields = Fields::of(body, &["sequences", "selector", "all", "to", "after", "before", "limit"])?;
    let fate = match (change, fields.text("to")?) {
        (Change::Move(_), Some(to)) => Fate::Move(parse_destination(&to).map_err(|it| it.about("\"to\""))?),
        (Change::Delete(_), None) => Fate::Delete,
        (Change::Retry(_), None) => Fate::Retry,
        _ => return Err(Status::BadRequest.because("a move needs \"to\", and only a move takes it")),
    };
    let from = fields.number("after")?.map_or(0, |after| after.saturating_add(1));
    let end = fields.number("before")?.unwrap_or(u64::MAX);
    let limit = fields.get("limit", "a whole number of 1 or more", |it| it.as_u64().filter(|it| *it > 0))?;
    // A script that has failed to find a bound must not act without one.
    if let Some(name) = ["before", "limit"].into_iter().find(|name| fields.is_null(name)) {
        return Err(Status::BadRequest.because(format!("{name:?} must be a whole number, not null")));
    }
    let mut sweep = Sweep::new(broker, queue, choice_of(&fields)?, fate)?;
    sweep.narrow(from..end, limit.unwrap_or(u64::MAX));
    Ok(if limit.is_some() { run_batch(sweep) } else { run_whole(sweep) })
}

fn choice_of(fields: &Fields) -> Result<Choice, Problem> {
    let sequences = fields.get("sequences", "a list of sequence numbers, such as [12, 15]", |list| {
        list.as_array()?.iter().map(Value::as_u64).collect()
    })?;
    let selected = matching(fields.text("selector")?.as_deref()).map_err(|it| it.about("\"selector\""))?;
    match (sequences, selected, fields.flag("all")?.unwrap_or(false)) {
        (Some(sequences), Choice::All, false) => Ok(Choice::Listed(sequences)),
        (None, choice @ Choice::Matching(_), false) | (None, choice @ Choice::All, true) => Ok(choice),
        _ => Err(Status::BadRequest
            .because("choose messages by one of \"sequences\", \"selector\" and \"all\": true")),
    }
}

fn run_whole(mut sweep: Sweep) -> Job {
    Box::new(move |broker, out| match sweep.step(broker) {
        Ok(false) => Ok(Step::More),
        Ok(true) => {
            put_json(out, &json!({ "count": sweep.count, "skipped": sweep.skipped }));
            Ok(Step::Done)
        }
        Err(mut failure) => {
            failure.message += &format!(" (stopped after {} messages)", sweep.count);
            Err(failure.into())
        }
    })
}

/// A batch fails only if it has changed nothing, so the caller's total is exact. The next batch meets the failure.
fn run_batch(mut sweep: Sweep) -> Job {
    let mut slices = 0;
    Box::new(move |broker, out| {
        slices += 1;
        let next = match sweep.step(broker) {
            Ok(true) => None,
            Ok(false) if slices < SLICES_PER_BATCH && !sweep.is_at_limit() => return Ok(Step::More),
            Err(failure) if sweep.count == 0 => return Err(failure.into()),
            Ok(false) | Err(_) => Some(sweep.position().saturating_sub(1)),
        };
        put_json(out, &json!({ "count": sweep.count, "skipped": sweep.skipped, "next": next }));
        Ok(Step::Done)
    })
}

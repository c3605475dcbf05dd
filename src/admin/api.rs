//! The JSON API, except for its listings.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::compose::NewMessage;
use super::destination::parse_destination;
use super::guard::{Caller, Guard};
use super::job::{Budget, Job, Step, after_survey, answer, put_json};
use super::operation::{Change, Read};
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use super::rows::Row;
use super::{listing, preview};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, Browse, Choice, Fate, Found, JobKey, JobView, Sweep, Unscheduling};
use crate::command::{Destination, Text};
use crate::selector::Selector;
use crate::store::{Seq, Usage};

pub fn read(
    read: &Read,
    request: &Request,
    caller: &Caller,
    guard: &Guard,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    match read {
        Read::Broker => {
            let caller = caller.clone();
            Ok(after_survey(move |view| answer(overview(&view, &caller))))
        }
        Read::Listing(start) => start(request),
        Read::Destination(destination) => {
            let mut view = broker.view_destination(destination)?.to_json(broker);
            view.insert("time".into(), broker.time().into());
            Ok(answer(view.into()))
        }
        Read::Jobs => {
            let parameters = Parameters::of(request, &["after", "limit"])?;
            let bad_cursor = || Status::BadRequest.because("after takes the \"next\" of an earlier page");
            let mut after =
                parameters.text("after").map(|text| parse_rank(text).ok_or_else(bad_cursor)).transpose()?;
            let next_jobs = move |broker: &mut Broker, wanted| {
                let jobs = broker.view_jobs(after, wanted)?;
                after = jobs.last().map(|job| job.rank);
                Ok(Some(jobs).filter(|jobs| !jobs.is_empty()))
            };
            Ok(page(listing::limit(&parameters)?, next_jobs, |job| {
                (format!("{}.{}", job.rank.0, job.rank.1).into(), describe_job(job))
            }))
        }
        Read::Messages(queue) => {
            guard.check_browsing(caller, queue)?;
            let parameters = Parameters::of(request, &["selector", "after", "limit"])?;
            let choice = match parameters.text("selector").filter(|text| !text.trim().is_empty()) {
                Some(text) => Choice::Matching(parse_selector(text)?),
                None => Choice::All,
            };
            let mut browse = Browse::new(broker, queue, choice, first_sequence(&parameters)?)?;
            let next_messages = move |broker: &mut Broker, wanted| Ok(browse.step(broker, wanted)?);
            Ok(page(listing::limit(&parameters)?, next_messages, |found: &Found| {
                (found.sequence.into(), preview::summary(found))
            }))
        }
        Read::Message(queue, sequence) => {
            guard.check_browsing(caller, queue)?;
            let found = Browse::new(broker, queue, Choice::Listed(vec![*sequence]), 0)?.step(broker, 1)?;
            match found.as_deref() {
                Some([found]) => Ok(answer(preview::detail(found))),
                _ => Err(Status::NotFound
                    .because(format!("{queue} does not hold the message {sequence} any more"))),
            }
        }
    }
}

pub fn change(change: &Change, request: &Request, body: &[u8], broker: &mut Broker) -> Result<Job, Problem> {
    let known: &[&str] =
        if matches!(change, Change::RemoveSubscription) { &["client_id", "name"] } else { &[] };
    let parameters = Parameters::of(request, known)?;
    match change {
        Change::Purge(queue) => {
            // Refuse any body: ignoring a selector in it would purge the whole queue.
            let Nothing {} = parse_body(body)?;
            return sweep(broker, queue, Choice::All, Fate::Delete);
        }
        Change::Delete(queue) | Change::Move(queue) | Change::Retry(queue) => {
            let mut selection: Selection = parse_body(body)?;
            let fate = match (change, selection.to.take()) {
                (Change::Move(_), Some(to)) => Fate::Move(parse_destination(&to)?),
                (Change::Delete(_), None) => Fate::Delete,
                (Change::Retry(_), None) => Fate::Retry,
                _ => return Err(Status::BadRequest.because("a move needs \"to\", and only a move takes it")),
            };
            return sweep(broker, queue, selection.into_choice()?, fate);
        }
        Change::Send(destination) => {
            let message: NewMessage = parse_body(body)?;
            let id = broker.next_message_id();
            broker.send_as_operator(message.into_message(destination, &id, broker.time())?)?;
            return Ok(answer(json!({ "id": id.to_string() })));
        }
        Change::Create(destination) => broker.open_as_operator(destination)?,
        Change::Remove(destination) => broker.remove_as_operator(destination)?,
        Change::SetPaused(queue, is_paused) => broker.pause_as_operator(queue, *is_paused)?,
        Change::CloseConnection(id) => broker.close_as_operator(&id.as_str().into())?,
        Change::RemoveSubscription => {
            let (Some(client_id), Some(name)) = (parameters.text("client_id"), parameters.text("name"))
            else {
                return Err(
                    Status::BadRequest.because("name the subscription by the parameters client_id and name")
                );
            };
            broker.unsubscribe_as_operator(&client_id.into(), &name.into())?;
        }
        Change::RemoveJob(id) => {
            let (mut search, mut confirm) = (Unscheduling::of(id.as_str().into()), answer(json!({})));
            return Ok(Box::new(
                move |broker, out| if search.step(broker)? { confirm(broker, out) } else { Ok(Step::More) },
            ));
        }
    }
    Ok(answer(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

/// Which messages to delete, move or retry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    sequences: Option<Vec<Seq>>,
    selector: Option<String>,
    #[serde(default)]
    all: bool,
    to: Option<String>,
}

impl Selection {
    fn into_choice(self) -> Result<Choice, Problem> {
        match (self.sequences, self.selector.filter(|text| !text.trim().is_empty()), self.all) {
            (Some(sequences), None, false) => Ok(Choice::Listed(sequences)),
            (None, Some(selector), false) => Ok(Choice::Matching(parse_selector(&selector)?)),
            (None, None, true) => Ok(Choice::All),
            _ => Err(Status::BadRequest
                .because("choose messages by one of \"sequences\", \"selector\" and \"all\": true")),
        }
    }
}

fn sweep(broker: &mut Broker, queue: &Destination, choice: Choice, fate: Fate) -> Result<Job, Problem> {
    let mut sweep = Sweep::new(broker, queue, choice, fate)?;
    Ok(Box::new(move |broker, out| match sweep.step(broker) {
        Ok(false) => Ok(Step::More),
        Ok(true) => {
            put_json(out, &json!({ "count": sweep.count, "skipped": sweep.skipped }));
            Ok(Step::Done)
        }
        Err(mut failure) => {
            failure.message += &format!(" (stopped after {} messages)", sweep.count);
            Err(failure.into())
        }
    }))
}

/// Returns a job that writes one page of items that are already ordered. `next` fetches some more items, or
/// `None` at the end, and `describe` gives an item's cursor and JSON.
fn page<T: Send + 'static>(
    limit: usize,
    mut next: impl FnMut(&mut Broker, usize) -> Result<Option<Vec<T>>, Problem> + Send + 'static,
    describe: fn(&T) -> (Value, Value),
) -> Job {
    let (mut count, mut last) = (0, Value::Null);
    let mut found = Vec::new().into_iter();
    Box::new(move |broker, out| {
        let mut is_at_end = false;
        if found.len() == 0 {
            // Fetch one more item than fits, to learn whether there is another page.
            let items = next(broker, limit + 1 - count)?;
            is_at_end = items.is_none();
            found = items.unwrap_or_default().into_iter();
        }
        let mut budget = Budget::new();
        while budget.is_left()
            && count < limit
            && let Some(item) = found.next()
        {
            out.extend_from_slice(if count == 0 { b"{\"items\":[" } else { b"," });
            let ((cursor, json), before) = (describe(&item), out.len());
            put_json(out, &json);
            budget.spend(8 * (out.len() - before));
            (count, last) = (count + 1, cursor);
        }
        let has_more = count == limit && found.len() > 0;
        if !is_at_end && !has_more {
            return Ok(Step::More);
        }
        let opening = if count == 0 { "{\"items\":[" } else { "" };
        out.extend(format!("{opening}],\"next\":{}}}", json!(has_more.then_some(&last))).bytes());
        Ok(Step::Done)
    })
}

fn first_sequence(parameters: &Parameters<'_>) -> Result<Seq, Problem> {
    Ok(parameters.parsed::<Seq>("after")?.map_or(0, |after| after.saturating_add(1)))
}

fn parse_rank(cursor: &str) -> Option<JobKey> {
    let (due, sequence) = cursor.split_once('.')?;
    due.parse().ok().zip(sequence.parse().ok())
}

fn parse_selector(text: &str) -> Result<Selector, Problem> {
    Selector::parse(text).map_err(|cause| Status::BadRequest.because(cause))
}

/// Parses a JSON body. An empty body counts as an empty object.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body).trim_ascii();
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|cause| {
        Status::BadRequest.because(format!("the body is not the JSON that this route takes: {cause}"))
    })
}

fn overview(view: &BrokerView, caller: &Caller) -> Value {
    let usage = |usage: Usage| json!({ "used": usage.used_bytes, "limit": usage.limit_bytes });
    json!({
        "name": view.name.to_str(),
        "id": view.id.to_str(),
        "version": env!("CARGO_PKG_VERSION"),
        "time": view.time,
        "started": view.started,
        "connections": view.connections,
        "producers": view.load.producers,
        "consumers": view.load.consumers,
        "queues": view.queues,
        "topics": view.topics,
        "subscriptions": view.subscriptions,
        "jobs": view.jobs,
        "depth": view.load.depth,
        "in_flight": view.load.in_flight,
        "enqueued": view.load.counters.enqueued,
        "dispatched": view.load.counters.dispatched,
        "dequeued": view.load.counters.dequeued,
        "expired": view.load.counters.expired,
        "dead_lettered": view.load.counters.dead_lettered,
        "memory": usage(view.memory),
        "store": usage(view.store),
        "user": caller.user.as_ref().map(|user| &user.name),
        "may_change": caller.may_change,
    })
}

fn describe_job(job: &JobView) -> Value {
    json!({
        "id": job.id.as_ref().map(Text::to_str),
        "destination": job.destination.as_ref().map(Destination::qualified_name),
        "due": job.rank.0,
        "period": job.period,
        "repeat": job.repeat,
        "cron": job.cron.as_ref().map(Text::to_str),
    })
}

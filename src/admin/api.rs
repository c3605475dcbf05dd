//! The JSON API, except for its listings.

use serde_json::{Value, json};

use super::compose::compose;
use super::destination::destination_of;
use super::group::Group;
use super::guard::{Caller, Guard};
use super::job::{Budget, Job, Step, after_survey, answer, put_json};
use super::operation::{Change, Read};
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use super::rows::Row;
use super::{listing, preview, selection};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, Browse, Choice, Found, JobKey, JobView, Unscheduling};
use crate::command::{Destination, Text};
use crate::store::{Seq, Usage};

pub fn read(
    read: &Read,
    request: &Request,
    caller: &Caller,
    (guard, group): (&Guard, Option<&Group>),
    broker: &mut Broker,
) -> Result<Job, Problem> {
    match read {
        Read::Broker => {
            let (caller, group) = (caller.clone(), group.map(Group::to_json));
            Ok(after_survey(move |view| answer(overview(&view, &caller, group.as_ref()))))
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
        Read::Count(queue) => {
            guard.check_browsing(caller, queue)?;
            let parameters = Parameters::of(request, &["selector"])?;
            selection::count(broker, queue, selection::matching(parameters.text("selector"))?)
        }
        Read::Messages(queue) => {
            guard.check_browsing(caller, queue)?;
            let parameters = Parameters::of(request, &["selector", "after", "limit"])?;
            let choice = selection::matching(parameters.text("selector"))?;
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
    let known: &[&str] = match change {
        Change::Remove(_) => &["max_depth", "max_enqueued"],
        Change::RemoveSubscription => &["client_id", "name", "max_depth"],
        Change::RemoveJob(_) => &["destination", "due"],
        _ => &[],
    };
    let parameters = Parameters::of(request, known)?;
    match change {
        Change::Purge(queue) => return selection::purge(broker, queue, body),
        Change::Delete(queue) | Change::Move(queue) | Change::Retry(queue) => {
            return selection::sweep(broker, change, queue, body);
        }
        Change::Send(destination) => {
            let id = broker.next_message_id();
            broker.send_as_operator(compose(body, destination, &id, broker.time())?)?;
            return Ok(answer(json!({ "id": id.to_string() })));
        }
        Change::Create(destination) => broker.open_as_operator(destination)?,
        Change::Remove(destination) => {
            let load = broker.view_destination(destination)?.load;
            check_unchanged(&parameters, "max_depth", load.depth)?;
            check_unchanged(&parameters, "max_enqueued", load.counters.enqueued)?;
            broker.remove_as_operator(destination)?;
        }
        Change::SetPaused(queue, is_paused) => broker.pause_as_operator(queue, *is_paused)?,
        Change::CloseConnection(id) => broker.close_as_operator(&id.as_str().into())?,
        Change::RemoveSubscription => {
            let (Some(client_id), Some(name)) = (parameters.text("client_id"), parameters.text("name"))
            else {
                return Err(
                    Status::BadRequest.because("name the subscription by the parameters client_id and name")
                );
            };
            let (client_id, name) = (client_id.into(), name.into());
            check_unchanged(&parameters, "max_depth", broker.subscription_depth(&client_id, &name))?;
            broker.unsubscribe_as_operator(&client_id, &name)?;
        }
        Change::RemoveJob(id) => {
            let due = parameters.parsed("due", "a time in milliseconds")?;
            let (mut search, mut confirm) =
                (Unscheduling::of(id.as_str().into(), destination_of(&parameters)?, due), answer(json!({})));
            return Ok(Box::new(
                move |broker, out| if search.step(broker)? { confirm(broker, out) } else { Ok(Step::More) },
            ));
        }
    }
    Ok(answer(json!({})))
}

/// Refuses a removal that would take messages which its caller has not counted.
fn check_unchanged(parameters: &Parameters<'_>, name: &str, actual: u64) -> Result<(), Problem> {
    match parameters.bound(name)? {
        Some(most) if actual > most => Err(Status::Conflict.because(format!(
            "Nothing was deleted, because messages have arrived since they were counted: at least {}.",
            actual - most
        ))),
        _ => Ok(()),
    }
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
    Ok(parameters.number("after")?.map_or(0, |after| after.saturating_add(1)))
}

fn parse_rank(cursor: &str) -> Option<JobKey> {
    let (due, sequence) = cursor.split_once('.')?;
    due.parse().ok().zip(sequence.parse().ok())
}

fn overview(view: &BrokerView, caller: &Caller, group: Option<&Value>) -> Value {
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
        "group": group,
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

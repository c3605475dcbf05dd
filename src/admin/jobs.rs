//! Lists, searches and opens the scheduled messages.

use serde_json::{Value, json};

use super::destination::destination_of;
use super::guard::Caller;
use super::job::{Job, answer};
use super::page::page;
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use super::{listing, preview};
use crate::broker::Broker;
use crate::broker::manage::{Found, JobKey, JobView};
use crate::command::{Destination, Text};

/// A search looks at this much of a body.
const SEARCHED_LEN: usize = 4096;

pub fn list(request: &Request, caller: &Caller) -> Result<Job, Problem> {
    let parameters = Parameters::of(request, &["search", "destination", "after", "limit"])?;
    let bad_cursor = || Status::BadRequest.because("after takes the \"next\" of an earlier page");
    let mut after =
        parameters.text("after").map(|text| parse_key(text).ok_or_else(bad_cursor)).transpose()?;
    let (wanted, search) = (destination_of(&parameters)?, parameters.text("search").map(str::to_lowercase));
    let caller = caller.clone();
    let next_jobs = move |broker: &mut Broker, count| {
        let jobs =
            broker.view_jobs(after, if wanted.is_some() || search.is_some() { usize::MAX } else { count })?;
        let Some(last) = jobs.last() else { return Ok(None) };
        after = Some(last.rank);
        let is_wanted = |job: &JobView| {
            let targets = || job.message.destination.iter().flat_map(|it| it.members());
            wanted.as_ref().is_none_or(|wanted| targets().any(|target| wanted.matches(&target)))
        };
        let jobs =
            jobs.into_iter().filter(is_wanted).map(|job| (check_reading(&job, &caller, broker).is_ok(), job));
        let found =
            jobs.filter(|(may_read, job)| search.as_ref().is_none_or(|it| contains(job, it, *may_read)));
        Ok(Some(found.collect()))
    };
    Ok(page(listing::limit(&parameters)?, next_jobs, |(may_read, job)| {
        (key_of(job).into(), describe(job, *may_read))
    }))
}

pub fn open(key: &str, caller: &Caller, broker: &mut Broker) -> Result<Job, Problem> {
    let bad_key = || Status::NotFound.because("a scheduled message is opened by the \"key\" of its job");
    let job = broker.view_job(parse_key(key).ok_or_else(bad_key)?)?;
    check_reading(&job, caller, broker)?;
    Ok(answer(preview::detail(&Found { sequence: job.rank.1, message: job.message, is_in_flight: false })))
}

fn check_reading(job: &JobView, caller: &Caller, broker: &Broker) -> Result<(), Problem> {
    job.message.destination.iter().try_for_each(|to| caller.check_browsing(broker, to))
}

/// A search must not reveal the content of a message that its caller may not read.
fn contains(job: &JobView, search: &str, may_read: bool) -> bool {
    let JobView { id, cron, message, .. } = job;
    let text = |text: &Option<Text>| text.as_ref().map(|it| it.to_str().into_owned());
    let names = [text(id), text(cron), message.destination.as_ref().map(Destination::qualified_name)];
    let content = may_read.then(|| {
        let id = message.message_id.as_ref().map(ToString::to_string);
        [id, text(&message.correlation_id), preview::as_text(message, SEARCHED_LEN)]
    });
    names
        .into_iter()
        .chain(content.into_iter().flatten())
        .flatten()
        .any(|it| it.to_lowercase().contains(search))
}

fn key_of(job: &JobView) -> String {
    format!("{}.{}", job.rank.0, job.rank.1)
}

fn parse_key(key: &str) -> Option<JobKey> {
    let (due, sequence) = key.split_once('.')?;
    due.parse().ok().zip(sequence.parse().ok())
}

fn describe(job: &JobView, may_read: bool) -> Value {
    json!({
        "id": job.id.as_ref().map(Text::to_str),
        "destination": job.message.destination.as_ref().map(Destination::qualified_name),
        "due": job.rank.0,
        "period": job.period,
        "repeat": job.repeat,
        "cron": job.cron.as_ref().map(Text::to_str),
        "key": key_of(job),
        "preview": preview::as_text(&job.message, preview::PREVIEW_LEN).filter(|_| may_read),
    })
}

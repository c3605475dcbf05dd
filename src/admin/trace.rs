//! `/api/trace`, a stream with one line of JSON for each event.

use serde_json::{Value, json};

use super::destination::destination_of;
use super::guard::Caller;
use super::job::{Budget, Job, Step, put_json};
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use crate::broker::Broker;
use crate::broker::trace::{Interest, Record};
use crate::command::{Destination, Millis};
use crate::selector::Selector;

pub const CONTENT_TYPE: &str = "application/x-ndjson";

const POLL_MILLIS: Millis = 20;
/// An empty line this often keeps proxies from closing a quiet stream, and shows whether the reader is still there.
const HEARTBEAT_MILLIS: Millis = 5000;

pub fn start(request: &Request, caller: &Caller, broker: &mut Broker) -> Result<Job, Problem> {
    let parameters = Parameters::of(request, &["destination", "selector", "id"])?;
    let destination = destination_of(&parameters)?;
    if let Some(destination) = destination.as_ref().filter(|it| !it.is_wildcard()) {
        caller.check_browsing(broker, destination)?;
    }
    let selector = parameters.text("selector").map(Selector::parse).transpose();
    let interest = Interest {
        destination,
        selector: selector.map_err(|cause| Status::BadRequest.because(cause))?,
        id: parameters.text("id").map(str::to_owned),
        login: caller.user.clone(),
        reader: caller.reader(broker.settings())?.cloned(),
    };
    let (trace, mut last_written) = (broker.tracer().start(interest)?, None);
    Ok(Box::new(move |broker, out| {
        let (time, mut budget) = (broker.time(), Budget::new());
        if last_written.is_none() {
            put_line(out, &json!({ "time": time, "event": "started" }));
        }
        while budget.is_left() {
            let before = out.len();
            match broker.tracer().take(&trace) {
                Some(Ok(record)) => put_line(out, &describe(&record)),
                Some(Err(0)) => {
                    let is_quiet = last_written.is_some_and(|last| time - last >= HEARTBEAT_MILLIS);
                    out.extend((is_quiet && out.is_empty()).then_some(b'\n'));
                    last_written = if out.is_empty() { last_written } else { Some(time) };
                    return Ok(Step::Wait(POLL_MILLIS));
                }
                Some(Err(count)) => {
                    let detail = format!("{count} events came faster than they were read");
                    put_line(
                        out,
                        &json!({ "time": time, "event": "skipped", "count": count, "detail": detail }),
                    );
                }
                None => {
                    put_line(
                        out,
                        &json!({ "time": time, "event": "ended", "detail": "its login has changed" }),
                    );
                    return Ok(Step::Done);
                }
            }
            budget.spend(4 * (out.len() - before));
        }
        last_written = Some(time);
        Ok(Step::More)
    }))
}

fn put_line(out: &mut Vec<u8>, line: &Value) {
    put_json(out, line);
    out.push(b'\n');
}

fn describe(record: &Record) -> Value {
    json!({
        "time": record.time,
        "event": record.event,
        "id": record.id,
        "correlation_id": record.correlation_id,
        "destination": record.destination.as_ref().map(Destination::qualified_name),
        "client_id": record.client.as_ref().map(|(id, _)| id),
        "address": record.client.as_ref().map(|(_, address)| address.to_str()),
        "cause": record.cause,
        "detail": record.detail,
    })
}

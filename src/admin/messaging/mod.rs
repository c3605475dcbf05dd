//! `/api/message`, ActiveMQ's route for sending and receiving with curl. Each request is a client while it lasts.

mod receive;
mod send;

use super::destination::parse_destination;
use super::guard::Caller;
use super::job::{Job, Step};
use super::request::{Parameters, Request, parse_query};
use super::response::{Problem, Status};
use crate::broker::Broker;
use crate::command::Destination;

pub fn start(
    request: &Request,
    path: &str,
    body: &[u8],
    caller: &Caller,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    let pairs = [request.query.clone(), form_of(request, body).unwrap_or_default()].concat();
    let destination = destination_of(path, &Parameters::any(&pairs))?;
    let (peer, user) = (caller.peer, caller.user.clone());
    let producer = broker.begin_visit(peer, format!("http://{}", caller.address).into(), user)?;
    let job = match request.method.as_str() {
        "POST" => send::start(&pairs, body, destination, (peer, &producer), broker),
        _ => receive::start(request, destination, peer, broker),
    };
    let mut job = job.inspect_err(|_| broker.disconnect(peer))?;
    Ok(Box::new(move |broker, out| {
        let step = job(broker, out);
        if !matches!(step, Ok(Step::Wait(_))) {
            broker.disconnect(peer);
        }
        step
    }))
}

/// curl calls every body a form, so one without the field `body` is taken as the message itself.
fn form_of(request: &Request, body: &[u8]) -> Option<Vec<(String, String)>> {
    request
        .header("content-type")
        .filter(|it| it.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded"))?;
    let form =
        str::from_utf8(body).ok().filter(|form| form.split('&').any(|pair| pair.starts_with("body=")))?;
    parse_query(form).ok()
}

/// As in ActiveMQ, a plain name is a topic's unless `type=queue` is given, and the slashes of a path are dots.
fn destination_of(path: &str, parameters: &Parameters<'_>) -> Result<Destination, Problem> {
    let in_path = path.trim_matches('/');
    let name = match parameters.text("destination") {
        Some(name) => name.to_owned(),
        None if in_path.is_empty() => {
            return Err(
                Status::BadRequest.because("name a destination, as in /api/message/orders?type=queue")
            );
        }
        None if in_path.contains("://") => in_path.to_owned(),
        None => in_path.replace('/', "."),
    };
    match parameters.text("type").map(str::to_ascii_lowercase).as_deref() {
        _ if name.contains("://") => parse_destination(&name),
        None | Some("topic") => parse_destination(&format!("topic://{name}")),
        Some("queue") => parse_destination(&format!("queue://{name}")),
        Some(_) => Err(Status::BadRequest.because("the parameter type must be queue or topic")),
    }
}

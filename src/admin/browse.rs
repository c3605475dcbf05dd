//! Lists, opens and searches the messages of queues and durable subscriptions.

use serde_json::{Value, json};

use super::destination::subscription_of;
use super::guard::Caller;
use super::job::{Job, Step, answer, put_json};
use super::page::page;
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use super::{listing, preview, selection};
use crate::broker::Broker;
use crate::broker::manage::{Browse, Choice, DestinationView, Found, Listed, Place, SubscriptionView, Walk};
use crate::command::{Destination, FailureKind};
use crate::store::Seq;

/// One slice of a search passes over at most this many empty places.
const PLACES_PER_SLICE: usize = 256;

pub fn list(
    queue: Option<&Destination>,
    request: &Request,
    caller: &Caller,
    broker: &Broker,
) -> Result<Job, Problem> {
    let (place, parameters) = place_of(queue, request, &["selector", "after", "limit"])?;
    let from = parameters.number("after")?.map_or(0, |after| after.saturating_add(1));
    let mut browse = begin(&place, selection::matching(parameters.text("selector"))?, from, caller, broker)?;
    let next_messages = move |broker: &mut Broker, wanted| Ok(browse.step(broker, wanted)?);
    Ok(page(listing::limit(&parameters)?, next_messages, |found: &Found| {
        (found.sequence.into(), preview::summary(found))
    }))
}

pub fn open(
    queue: Option<&Destination>,
    sequence: Seq,
    request: &Request,
    caller: &Caller,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    let place =
        queue.cloned().map(Place::Queue).map_or_else(|| place_of(None, request, &[]).map(|it| it.0), Ok)?;
    let mut browse = begin(&place, Choice::Listed(vec![sequence]), 0, caller, broker)?;
    match browse.step(broker, 1)?.as_deref() {
        Some([found]) => Ok(answer(preview::detail(found))),
        _ => Err(Status::NotFound
            .because(format!("{} does not hold the message {sequence} any more", browse.destination()))),
    }
}

fn place_of<'a>(
    queue: Option<&Destination>,
    request: &'a Request,
    known: &[&str],
) -> Result<(Place, Parameters<'a>), Problem> {
    if let Some(queue) = queue {
        return Ok((Place::Queue(queue.clone()), Parameters::of(request, known)?));
    }
    let parameters = Parameters::of(request, &[&["client_id", "name"], known].concat())?;
    let (client_id, name) = subscription_of(&parameters)?;
    Ok((Place::Subscription(client_id, name), parameters))
}

fn begin(
    place: &Place,
    choice: Choice,
    from: Seq,
    caller: &Caller,
    broker: &Broker,
) -> Result<Browse, Problem> {
    if let Place::Queue(queue) = place {
        caller.check_browsing(broker, queue)?;
    }
    let browse = Browse::new(broker, place, choice, from)?;
    caller.check_browsing(broker, browse.destination()).map(|()| browse)
}

/// Looks for a message id or a correlation id in every queue and durable subscription that the caller may read.
pub fn search(request: &Request, caller: &Caller) -> Result<Job, Problem> {
    let parameters = Parameters::of(request, &["id", "correlation_id", "limit"])?;
    let quote = |name| parameters.text(name).map(|id| id.replace('\'', "''"));
    let selector = match (quote("id"), quote("correlation_id")) {
        (Some(id), None) => format!("JMSMessageID = '{id}' OR JMSCorrelationID = '{id}'"),
        (None, Some(id)) => format!("JMSCorrelationID = '{id}'"),
        _ => {
            return Err(
                Status::BadRequest.because("a search takes one of the parameters id and correlation_id")
            );
        }
    };
    let mut search = Search {
        choice: selection::matching(Some(&selector))?,
        caller: caller.clone(),
        limit: listing::limit(&parameters)?,
        queues: Some(Walk::default()),
        subscriptions: Some(Walk::default()),
        current: None,
        found: 0,
        forbidden: 0,
    };
    Ok(Box::new(move |broker, out| search.step(broker, out)))
}

struct Search {
    choice: Choice,
    caller: Caller,
    limit: usize,
    /// Each walk is `None` once it is over.
    queues: Option<Walk>,
    subscriptions: Option<Walk>,
    current: Option<(Place, Browse)>,
    found: usize,
    /// The places with messages that the caller may not read.
    forbidden: u64,
}

impl Search {
    fn step(&mut self, broker: &mut Broker, out: &mut Vec<u8>) -> Result<Step, Problem> {
        if self.found > self.limit || self.subscriptions.is_none() {
            let opening = if self.found == 0 { "{\"items\":[" } else { "" };
            let (is_cut, forbidden) = (self.found > self.limit, self.forbidden);
            out.extend(format!(r#"{opening}],"truncated":{is_cut},"forbidden":{forbidden}}}"#).bytes());
            return Ok(Step::Done);
        }
        let Some((place, browse)) = &mut self.current else {
            self.current = (0..PLACES_PER_SLICE).find_map(|_| self.next_place(broker));
            return Ok(Step::More);
        };
        match browse.step(broker, 1) {
            Ok(Some(matches)) => {
                for found in matches {
                    self.found += 1;
                    if self.found <= self.limit {
                        out.extend_from_slice(if self.found == 1 { b"{\"items\":[" } else { b"," });
                        put_json(out, &describe(&found, place, browse.destination()));
                    }
                }
            }
            Err(failure) if failure.kind != FailureKind::NoSuchDestination => return Err(failure.into()),
            // A queue that is deleted meanwhile holds nothing.
            Ok(None) | Err(_) => self.current = None,
        }
        Ok(Step::More)
    }

    /// Looks at one more place, and returns it if it is to be searched.
    fn next_place(&mut self, broker: &Broker) -> Option<(Place, Browse)> {
        let place = if self.queues.is_some() {
            let view = advance::<DestinationView>(&mut self.queues, broker)?;
            (view.destination.is_queue() && view.load.depth > 0).then_some(Place::Queue(view.destination))?
        } else {
            let view = advance::<SubscriptionView>(&mut self.subscriptions, broker)?;
            (view.depth > 0).then_some(Place::Subscription(view.client_id, view.name))?
        };
        let browse = begin(&place, self.choice.clone(), 0, &self.caller, broker);
        self.forbidden += u64::from(browse.is_err());
        Some((place, browse.ok()?))
    }
}

fn advance<T: Listed>(walk: &mut Option<Walk>, broker: &Broker) -> Option<T> {
    let item = T::next(broker, walk.as_mut()?);
    walk.take_if(|_| item.is_none());
    item
}

fn describe(found: &Found, place: &Place, destination: &Destination) -> Value {
    let mut json = preview::summary(found);
    json["destination"] = destination.qualified_name().into();
    json["subscription"] = match place {
        Place::Queue(_) => Value::Null,
        Place::Subscription(client_id, name) => {
            json!({ "client_id": client_id.to_str(), "name": name.to_str() })
        }
    };
    json
}

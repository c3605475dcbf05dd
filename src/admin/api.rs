//! The JSON API, except for its listings.

use serde_json::{Value, json};

use super::compose::compose;
use super::context::Context;
use super::destination::{destination_of, subscription_of};
use super::group::Group;
use super::guard::Caller;
use super::job::{Job, Step, after_survey, answer, put_json};
use super::operation::{Change, Read};
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use super::rows::Row;
use super::{browse, jobs, selection};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, Unscheduling};
use crate::store::Usage;

pub fn read(
    read: &Read,
    request: &Request,
    caller: &Caller,
    context: &Context,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    match read {
        Read::Broker => {
            let (caller, group) = (caller.clone(), context.group.as_ref().map(Group::to_json));
            Ok(after_survey(move |view| answer(overview(&view, &caller, group.as_ref()))))
        }
        Read::Listing(start) => start(request),
        Read::Destination(destination) => {
            let mut view = broker.view_destination(destination)?.to_json(broker);
            view.insert("time".into(), broker.time().into());
            Ok(answer(view.into()))
        }
        Read::Policy(destination) => Ok(answer(broker.view_policy(destination).to_json())),
        Read::Settings => Ok(answer(broker.settings().to_json())),
        Read::Jobs => jobs::list(request, caller),
        Read::Job(key) => jobs::open(key, caller, broker),
        Read::Count(queue) => {
            caller.check_browsing(broker, queue)?;
            let parameters = Parameters::of(request, &["selector"])?;
            selection::count(broker, queue, selection::matching(parameters.text("selector"))?)
        }
        Read::Messages(queue) => browse::list(queue.as_ref(), request, caller, broker),
        Read::Message(queue, sequence) => browse::open(queue.as_ref(), *sequence, request, caller, broker),
        Read::Search => browse::search(request, caller),
    }
}

pub fn change(
    change: &Change,
    request: &Request,
    body: &[u8],
    context: &mut Context,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    let known: &[&str] = match change {
        Change::Remove(_) => &["max_depth", "max_enqueued"],
        Change::RemoveSubscription => &["client_id", "name", "max_depth"],
        Change::RemoveJob(_) => &["destination", "due"],
        _ => &[],
    };
    let parameters = Parameters::of(request, known)?;
    match change {
        Change::Reload => return reload(context),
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
        #[cfg(feature = "mqtt")]
        Change::EndSession(client_id) => broker.end_session_as_operator(&client_id.as_str().into())?,
        Change::RemoveSubscription => {
            let (client_id, name) = subscription_of(&parameters)?;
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
        "consumers": view.load.live_consumers(),
        "blocked_producers": view.blocked_producers,
        "queues": view.queues,
        "topics": view.topics,
        "subscriptions": view.subscriptions,
        "sessions": view.sessions,
        "retained": view.retained,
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

/// Asks the program to read its settings again, which it does between two turns.
fn reload(context: &mut Context) -> Result<Job, Problem> {
    let refusal =
        || Status::Conflict.because("this broker is embedded, so only its program can change the settings");
    let outcome = context.reloads.as_mut().ok_or_else(refusal)?.push_mut(Default::default()).clone();
    Ok(Box::new(move |_, out| {
        let Some(outcome) = outcome.get() else { return Ok(Step::More) };
        put_json(out, outcome.as_ref().map_err(|reason| Status::Conflict.because(reason))?);
        Ok(Step::Done)
    }))
}

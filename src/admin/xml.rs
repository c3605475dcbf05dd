//! The three XML pages of ActiveMQ's console, which Telegraf, Datadog and Netdata read.

use super::job::{Budget, Job, Step};
use crate::broker::manage::{DestinationView, Listed, SubscriptionView, Walk};
use crate::command::{DestinationKind, Text};

pub const CONTENT_TYPE: &str = "text/xml; charset=utf-8";

pub fn named(page: &str) -> Option<fn() -> Job> {
    match page {
        "queues.jsp" => Some(|| list("queues", |view| destination("queue", DestinationKind::Queue, view))),
        "topics.jsp" => Some(|| list("topics", |view| destination("topic", DestinationKind::Topic, view))),
        "subscribers.jsp" => Some(|| list("subscribers", |view| Some(subscriber(view)))),
        _ => None,
    }
}

fn list<T: Listed + 'static>(root: &'static str, element: fn(&T) -> Option<String>) -> Job {
    let mut walk = None;
    Box::new(move |broker, out| {
        let walk = walk.get_or_insert_with(|| {
            out.extend(format!("<{root}>\n").bytes());
            Walk::default()
        });
        let mut budget = Budget::new();
        while budget.is_left() {
            let Some(view) = T::next(broker, walk) else {
                out.extend(format!("</{root}>\n").bytes());
                return Ok(Step::Done);
            };
            let element = element(&view).unwrap_or_default();
            budget.spend(element.len());
            out.extend(element.bytes());
        }
        Ok(Step::More)
    })
}

fn destination(
    tag: &str,
    kind: DestinationKind,
    DestinationView { destination, load, .. }: &DestinationView,
) -> Option<String> {
    let stats = stats([
        ("size", load.depth),
        ("consumerCount", load.consumers),
        ("enqueueCount", load.counters.enqueued),
        ("dequeueCount", load.counters.dequeued),
    ]);
    (destination.kind() == kind).then(|| element(tag, &[("name", destination.name())], &stats))
}

fn subscriber(view: &SubscriptionView) -> String {
    let consumer = view.consumer.as_ref();
    let (in_flight, dispatched, acknowledged) =
        consumer.map_or((0, 0, 0), |it| (it.in_flight, it.dispatched, it.acknowledged));
    let stats = stats([
        ("pendingQueueSize", view.depth.saturating_sub(in_flight)),
        ("dispatchedQueueSize", in_flight),
        ("dispatchedCounter", dispatched),
        ("enqueueCounter", acknowledged + view.depth),
        ("dequeueCounter", acknowledged),
    ]);
    let attributes = [
        ("clientId", &view.client_id),
        ("subscriptionName", &view.name),
        ("connectionId", &consumer.map_or("NOTSET".into(), |it| it.client.connection.clone())),
        ("destinationName", view.destination.name()),
        ("selector", &view.selector.clone().unwrap_or_default()),
        ("active", &if consumer.is_some() { "yes" } else { "no" }.into()),
    ];
    element("subscriber", &attributes, &stats)
}

fn stats<const N: usize>(figures: [(&str, u64); N]) -> String {
    format!("<stats{}/>", figures.map(|(name, value)| format!(" {name}=\"{value}\"")).concat())
}

fn element(tag: &str, attributes: &[(&str, &Text)], content: &str) -> String {
    let attributes: String =
        attributes.iter().map(|(name, value)| format!(" {name}=\"{}\"", escape(value))).collect();
    format!("<{tag}{attributes}>{content}</{tag}>\n")
}

/// XML has no form for most control characters, and one of them in a name would make a parser refuse the whole page.
fn escape(text: &Text) -> String {
    let escape = |character| match character {
        '<' | '>' | '&' | '"' | '\t' | '\n' | '\r' => format!("&#{};", u32::from(character)),
        ..' ' | '\u{FFFE}' | '\u{FFFF}' => char::REPLACEMENT_CHARACTER.into(),
        _ => character.into(),
    };
    text.to_str().chars().map(escape).collect()
}

//! `/metrics`, written a slice at a time.

mod families;
mod text;

use self::families::*;
use self::text::{labels, put_heading, put_metric, put_sample, put_typed_heading};
use super::context::Context;
use super::job::{Budget, Fetch, Job, Step, after_survey};
use crate::broker::Broker;
use crate::broker::manage::{BrokerView, DestinationView, Listed, Walk};
use crate::broker::trace::Loss;
use crate::store::SyncTimes;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn start(context: &Context) -> Job {
    let (process, failures) = (of_process(false, context), context.guard.login_failures);
    after_survey(move |mut view| {
        view.login_failures += failures;
        write(view, process)
    })
}

pub fn of_standby(context: &Context) -> Vec<u8> {
    let mut out = of_process(true, context);
    put_login_failures(context.guard.login_failures, &mut out);
    out
}

/// Returns the metrics that need no broker.
fn of_process(is_standby: bool, Context { group, turns, .. }: &Context) -> Vec<u8> {
    let mut out = Vec::new();
    put_metric(
        &mut out,
        "standby",
        "1 while the broker serves no clients, and waits to take over",
        u8::from(is_standby),
    );
    put_metric(
        &mut out,
        "loop_busy_seconds_total",
        "Time that the one thread has spent working",
        turns.busy.as_secs_f64(),
    );
    put_metric(
        &mut out,
        "loop_longest_turn_seconds",
        "The longest turn of the last one or two minutes",
        turns.longest().as_secs_f64(),
    );
    group.iter().for_each(|group| put_families(GROUP, group, &mut out));
    out
}

fn write(view: BrokerView, process: Vec<u8>) -> Job {
    let mut view = Some(view);
    let mut destinations = Passes { families: DESTINATION, walk: None, label: label_destination };
    let mut ages = Ages::default();
    let mut subscriptions = Passes { families: SUBSCRIPTION, walk: None, label: label_subscription };
    #[cfg(feature = "network")]
    let mut bridges = Passes { families: BRIDGE, walk: None, label: label_bridge };
    Box::new(move |broker, out| {
        if let Some(view) = view.take() {
            put_broker(&view, out);
            put_store(broker, out);
            out.extend_from_slice(&process);
        }
        let mut budget = Budget::new();
        let is_done = destinations.write(broker, out, &mut budget)
            && ages.write(broker, out, &mut budget)
            && subscriptions.write(broker, out, &mut budget);
        #[cfg(feature = "network")]
        let is_done = is_done && bridges.write(broker, out, &mut budget);
        Ok(if is_done { Step::Done } else { Step::More })
    })
}

fn put_broker(view: &BrokerView, out: &mut Vec<u8>) {
    put_heading(out, "info", "The broker's name and version");
    put_sample(
        out,
        "info",
        &labels([("broker", &view.name.to_str()), ("version", env!("CARGO_PKG_VERSION"))]),
        1,
    );
    put_families(BROKER, view, out);
    put_login_failures(view.login_failures, out);
    put_heading(out, "dropped_messages_total", "Messages that reached no consumer and no dead-letter queue");
    for (loss, count) in Loss::ALL.into_iter().zip(view.losses) {
        put_sample(out, "dropped_messages_total", &labels([("cause", loss.name())]), count);
    }
}

fn put_login_failures(count: u64, out: &mut Vec<u8>) {
    put_metric(out, "login_failures_total", "Logins refused, on all ports", count);
}

fn put_store(broker: &mut Broker, out: &mut Vec<u8>) {
    if let Some(bytes) = broker.device_free() {
        put_metric(out, "device_free_bytes", "Free space on the device of the data directory", bytes);
    }
    let times = broker.sync_times().copied().unwrap_or_default();
    put_typed_heading(
        out,
        "store_sync_seconds",
        "How long the store has taken to make a commit durable",
        "histogram",
    );
    let bounds = SyncTimes::BOUNDS_MICROS.map(|micros| (f64::from(micros) / 1e6).to_string());
    let mut count = 0;
    for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(times.buckets) {
        count += more;
        put_sample(out, "store_sync_seconds_bucket", &labels([("le", bound)]), count);
    }
    put_sample(out, "store_sync_seconds_sum", "", times.sum.as_secs_f64());
    put_sample(out, "store_sync_seconds_count", "", count);
}

fn put_families<T>(families: &[Family<T>], view: &T, out: &mut Vec<u8>) {
    families.iter().for_each(|(name, help, value)| put_metric(out, name, help, value(view)));
}

/// One pass over the rows for each family, because the format keeps a family's samples together.
struct Passes<T: 'static> {
    families: &'static [Family<T>],
    walk: Option<Walk>,
    /// Formats a row's labels, or returns `None` to leave the row out.
    label: fn(&T) -> Option<String>,
}

impl<T: Listed> Passes<T> {
    /// Writes samples until the budget is spent, and returns whether all are written.
    fn write(&mut self, broker: &Broker, out: &mut Vec<u8>, budget: &mut Budget) -> bool {
        while let [(name, help, value), rest @ ..] = self.families
            && budget.is_left()
        {
            let walk = self.walk.get_or_insert_with(|| {
                put_heading(out, name, help);
                Walk::default()
            });
            let before = out.len();
            match T::next(broker, walk) {
                Some(row) => (self.label)(&row)
                    .into_iter()
                    .for_each(|labels| put_sample(out, name, &labels, value(&row))),
                None => (self.families, self.walk) = (rest, None),
            }
            budget.spend(out.len() - before);
        }
        self.families.is_empty()
    }
}

/// The pass for the age of each destination's oldest message, which may have to be read from the disk.
#[derive(Default)]
struct Ages {
    walk: Option<Walk>,
    /// The destination whose message the device is fetching.
    awaited: Option<(DestinationView, Fetch)>,
    is_done: bool,
}

impl Ages {
    const NAME: &str = "destination_oldest_message_age_seconds";

    fn write(&mut self, broker: &mut Broker, out: &mut Vec<u8>, budget: &mut Budget) -> bool {
        while !self.is_done && budget.is_left() {
            let walk = self.walk.get_or_insert_with(|| {
                put_heading(
                    out,
                    Self::NAME,
                    "How long the oldest unacknowledged message has been here, or 0",
                );
                Walk::default()
            });
            let next = self
                .awaited
                .take()
                .or_else(|| Some((DestinationView::next(broker, walk)?, Fetch::default())));
            self.is_done = next.is_none();
            budget.spend(0);
            let Some((labels, (view, mut fetch))) = next.and_then(|it| Some((label_destination(&it.0)?, it)))
            else {
                continue;
            };
            let Some((millis, read)) = broker.oldest_age(&view.destination, fetch.may_block(broker.time()))
            else {
                self.awaited = Some((view, fetch));
                break;
            };
            put_sample(out, Self::NAME, &labels, millis as f64 / 1000.0);
            budget.spend(labels.len() + read);
        }
        self.is_done
    }
}

//! The columns of each listing. One table gives its JSON, its sort keys and what a search looks at.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::destination::kind_name;
use crate::broker::Broker;
use crate::broker::manage::{
    ConnectionView, ConsumerView, DestinationView, Listed, ProducerView, SenderView, SubscriptionView,
};
use crate::command::{Destination, Text};

pub enum Cell<'a> {
    Null,
    Flag(bool),
    Number(i64),
    Text(Cow<'a, str>),
}

pub type Column<T> = (&'static str, for<'a> fn(&'a T) -> Cell<'a>);

/// What a listing can be narrowed to, beyond a search.
#[derive(Default)]
pub struct Filter {
    pub destination: Option<Destination>,
    pub wants_queues: Option<bool>,
    pub with_advisories: bool,
    pub only_stalled: bool,
}

impl Filter {
    /// Returns true if a client of `theirs`, which may be a pattern or a composite, passes the filter.
    fn admits(&self, theirs: Option<&Destination>) -> bool {
        match (&self.destination, theirs) {
            (Some(wanted), Some(theirs)) => theirs.members().iter().any(|member| member.matches(wanted)),
            (Some(_), None) => false,
            (None, theirs) => self.with_advisories || !theirs.is_some_and(Destination::is_advisory),
        }
    }
}

pub trait Row: Listed + Send + 'static {
    /// The listing's columns. The first gives the default order.
    const COLUMNS: &[Column<Self>];
    const SEARCHED: &[&str];
    /// The query parameters that the listing takes for its [`Filter`].
    const FILTERS: &[&str] = &["destination", "advisories"];

    fn passes(&self, filter: &Filter, broker: &Broker) -> bool;

    fn to_json(&self, _: &Broker) -> Map<String, Value> {
        cells(self)
    }
}

fn cells<T: Row>(row: &T) -> Map<String, Value> {
    let json = |cell| match cell {
        Cell::Null => Value::Null,
        Cell::Flag(flag) => flag.into(),
        Cell::Number(number) => number.into(),
        Cell::Text(text) => text.into(),
    };
    T::COLUMNS.iter().map(|(name, cell)| ((*name).to_owned(), json(cell(row)))).collect()
}

fn count(count: u64) -> Cell<'static> {
    Cell::Number(count.try_into().unwrap_or(i64::MAX))
}

fn text<'a>(text: impl Into<Option<&'a Text>>) -> Cell<'a> {
    text.into().map_or(Cell::Null, |text| Cell::Text(text.to_str()))
}

fn name<'a>(destination: impl Into<Option<&'a Destination>>) -> Cell<'a> {
    destination.into().map_or(Cell::Null, |destination| Cell::Text(destination.qualified_name().into()))
}

impl Row for DestinationView {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |row| text(row.destination.name())),
        ("kind", |row| Cell::Text(kind_name(row.destination.kind()).into())),
        ("paused", |row| Cell::Flag(row.is_paused)),
        ("depth", |row| count(row.load.depth)),
        ("in_flight", |row| count(row.load.in_flight)),
        ("producers", |row| count(row.load.producers)),
        ("consumers", |row| count(row.load.live_consumers())),
        ("offline_subscriptions", |row| count(row.load.offline)),
        ("enqueued", |row| count(row.load.counters.enqueued)),
        ("dispatched", |row| count(row.load.counters.dispatched)),
        ("dequeued", |row| count(row.load.counters.dequeued)),
        ("expired", |row| count(row.load.counters.expired)),
        ("dead_lettered", |row| count(row.load.counters.dead_lettered)),
    ];
    const SEARCHED: &[&str] = &["name"];
    const FILTERS: &[&str] = &["kind", "stalled", "advisories"];

    fn passes(&self, filter: &Filter, broker: &Broker) -> bool {
        filter.admits(Some(&self.destination))
            && filter.wants_queues.is_none_or(|wants_queues| wants_queues == self.destination.is_queue())
            && (!filter.only_stalled
                || (self.load.depth > 0 && broker.diagnose(self).is_stalled())
                || broker.has_blocked_producers(&self.destination))
    }

    fn to_json(&self, broker: &Broker) -> Map<String, Value> {
        let diagnosis = broker.diagnose(self);
        let mut json = cells(self);
        json.insert("state".into(), diagnosis.name().into());
        json.insert("blocked_producers".into(), diagnosis.blocked_producers.into());
        json.insert("reason".into(), diagnosis.reason.into());
        json
    }
}

impl Row for ConnectionView {
    const COLUMNS: &[Column<Self>] = &[
        ("id", |row| text(&row.client.connection)),
        ("client_id", |row| text(&row.client.client_id)),
        ("address", |row| text(&row.client.address)),
        ("listener", |row| text(&row.listener)),
        ("protocol", |row| Cell::Text(row.protocol.into())),
        ("user", |row| text(&row.user)),
        ("connected", |row| Cell::Number(row.connected)),
        ("producers", |row| count(row.producers)),
        ("consumers", |row| count(row.consumers)),
    ];
    const SEARCHED: &[&str] = &["id", "client_id", "address", "protocol", "user"];
    const FILTERS: &[&str] = &[];

    fn passes(&self, _: &Filter, _: &Broker) -> bool {
        true
    }
}

impl Row for ProducerView {
    const COLUMNS: &[Column<Self>] = &[
        ("id", |row| Cell::Text(row.id.to_string().into())),
        ("connection", |row| text(&row.client.connection)),
        ("client_id", |row| text(&row.client.client_id)),
        ("address", |row| text(&row.client.address)),
        ("destination", |row| name(&row.destination)),
    ];
    const SEARCHED: &[&str] = &["connection", "client_id", "address", "destination"];

    fn passes(&self, filter: &Filter, _: &Broker) -> bool {
        filter.admits(self.destination.as_ref())
    }
}

impl Row for SenderView {
    const COLUMNS: &[Column<Self>] = &[
        ("id", |row| count(row.id)),
        ("client_id", |row| text(&row.client_id)),
        ("address", |row| text(&row.address)),
        ("user", |row| text(&row.user)),
        ("destination", |row| name(&row.destination)),
        ("connected", |row| Cell::Flag(row.is_connected)),
        ("sent", |row| count(row.count)),
        ("per_minute", |row| count(row.per_minute)),
        ("last_sent", |row| Cell::Number(row.last_sent)),
    ];
    const SEARCHED: &[&str] = &["client_id", "address", "user", "destination"];

    fn passes(&self, filter: &Filter, _: &Broker) -> bool {
        filter.admits(Some(&self.destination))
    }
}

impl Row for ConsumerView {
    const COLUMNS: &[Column<Self>] = &[
        ("id", |row| Cell::Text(row.id.to_string().into())),
        ("connection", |row| text(&row.client.connection)),
        ("client_id", |row| text(&row.client.client_id)),
        ("address", |row| text(&row.client.address)),
        ("destination", |row| name(&row.destination)),
        ("selector", |row| text(&row.selector)),
        ("subscription", |row| text(&row.subscription)),
        ("browser", |row| Cell::Flag(row.is_browser)),
        ("exclusive", |row| Cell::Flag(row.is_exclusive)),
        ("full", |row| Cell::Flag(row.is_full)),
        ("prefetch", |row| count(row.prefetch)),
        ("in_flight", |row| count(row.in_flight)),
        ("dispatched", |row| count(row.dispatched)),
        ("acknowledged", |row| count(row.acknowledged)),
        ("silent_for", |row| Cell::Number(row.silent_for)),
    ];
    const SEARCHED: &[&str] = &["connection", "client_id", "address", "destination", "selector"];

    fn passes(&self, filter: &Filter, _: &Broker) -> bool {
        filter.admits(Some(&self.destination))
    }
}

impl Row for SubscriptionView {
    const COLUMNS: &[Column<Self>] = &[
        ("id", |row| count(row.id)),
        ("client_id", |row| text(&row.client_id)),
        ("name", |row| text(&row.name)),
        ("destination", |row| name(&row.destination)),
        ("selector", |row| text(&row.selector)),
        ("active", |row| Cell::Flag(row.consumer.is_some())),
        ("depth", |row| count(row.depth)),
    ];
    const SEARCHED: &[&str] = &["client_id", "name", "destination"];
    const FILTERS: &[&str] = &["destination"];

    fn passes(&self, filter: &Filter, _: &Broker) -> bool {
        filter.admits(Some(&self.destination))
    }
}

#[cfg(feature = "mqtt")]
impl Row for crate::broker::manage::SessionView {
    const COLUMNS: &[Column<Self>] = &[
        ("client_id", |row| text(&row.client_id)),
        ("user", |row| text(&row.user)),
        ("offline_since", |row| row.offline_since.map_or(Cell::Null, Cell::Number)),
        ("expires", |row| row.expires.map_or(Cell::Null, Cell::Number)),
        ("subscriptions", |row| count(row.subscriptions)),
        ("depth", |row| count(row.depth)),
    ];
    const SEARCHED: &[&str] = &["client_id", "user"];
    const FILTERS: &[&str] = &[];

    fn passes(&self, _: &Filter, _: &Broker) -> bool {
        true
    }
}

#[cfg(feature = "network")]
impl Row for crate::broker::manage::BridgeView {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |row| text(&row.name)),
        ("peer", |row| text(&row.peer)),
        ("address", |row| text(&row.address)),
        ("outbound", |row| Cell::Flag(row.is_outbound)),
        ("duplex", |row| Cell::Flag(row.is_duplex)),
        ("state", |row| Cell::Text(row.state.into())),
        ("since", |row| Cell::Number(row.since)),
        ("error", |row| text(&row.error)),
        ("demand", |row| count(row.demand)),
        ("held_back", |row| count(row.held_back)),
        ("in_flight", |row| count(row.in_flight)),
        ("forwarded", |row| count(row.counters.forwarded)),
        ("received", |row| count(row.counters.received)),
        ("refused", |row| count(row.counters.refused)),
    ];
    const SEARCHED: &[&str] = &["name", "peer", "address"];
    const FILTERS: &[&str] = &[];

    fn passes(&self, _: &Filter, _: &Broker) -> bool {
        true
    }
}

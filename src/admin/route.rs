//! Maps a method and a path to a route.

use super::console::Asset;
use super::destination::parse_destination;
use super::group::Group;
use super::guard::{Caller, Guard};
use super::job::{Job, Step};
use super::operation::{Change, Read};
use super::request::{Request, percent_decode};
use super::response::{JSON, Problem, Status};
use super::{api, jolokia, listing, metrics};
use crate::broker::Broker;
use crate::broker::manage::{ConnectionView, ConsumerView, DestinationView, ProducerView, SubscriptionView};

const MESSAGE_LEN_MAX: usize = 4 << 20;
const BODY_LEN_MAX: usize = 256 << 10;

pub enum Route {
    Live,
    Ready,
    Guarded(Target),
}

pub enum Target {
    Asset(&'static Asset),
    Metrics,
    /// A Jolokia request, with the rest of its path, decoded.
    Jolokia(String),
    Read(Read),
    Change(Change),
}

impl Route {
    pub fn of(request: &Request) -> Result<Self, Problem> {
        let method = if request.method == "HEAD" { "GET" } else { &request.method };
        let only = |methods, route| match str::split(methods, ", ").any(|known| known == method) {
            true => Ok(route),
            false => Err(Status::WrongMethod(methods).because(format!("this route takes {methods}"))),
        };
        let read = |read| only("GET", Self::Guarded(Target::Read(read)));
        let change = |methods, change| only(methods, Self::Guarded(Target::Change(change)));
        let unknown = || Status::NotFound.because(format!("there is no route {}", request.path));
        let asset = |name| only("GET", Self::Guarded(Target::Asset(Asset::named(name).ok_or_else(unknown)?)));
        let sequence = |text: &str| text.parse().map_err(|_| unknown());

        if let Some(rest) =
            request.path.strip_prefix("/api/jolokia").filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return only("GET, POST", Self::Guarded(Target::Jolokia(percent_decode(rest)?)));
        }
        // The slashes of a scheme, as in topic://prices, do not separate segments.
        let path = request.path.replacen("://", ":%2F%2F", 1);
        let segments: Vec<&str> = path.trim_end_matches('/').split('/').skip(1).collect();
        match segments[..] {
            [] => asset("index.html"),
            ["console", name] => asset(name),
            ["health", "live"] => only("GET", Self::Live),
            ["health", "ready"] => only("GET", Self::Ready),
            ["metrics"] => only("GET", Self::Guarded(Target::Metrics)),
            ["api", "broker"] => read(Read::Broker),
            ["api", "destinations"] => read(Read::Listing(listing::start::<DestinationView>)),
            ["api", "producers"] => read(Read::Listing(listing::start::<ProducerView>)),
            ["api", "consumers"] => read(Read::Listing(listing::start::<ConsumerView>)),
            #[cfg(feature = "network")]
            ["api", "bridges"] => read(Read::Listing(listing::start::<crate::broker::manage::BridgeView>)),
            ["api", "connections"] => read(Read::Listing(listing::start::<ConnectionView>)),
            ["api", "connections", id] => change("DELETE", Change::CloseConnection(percent_decode(id)?)),
            ["api", "subscriptions"] if method == "GET" => {
                read(Read::Listing(listing::start::<SubscriptionView>))
            }
            ["api", "subscriptions"] => change("GET, DELETE", Change::RemoveSubscription),
            ["api", "jobs"] => read(Read::Jobs),
            ["api", "jobs", job] => change("DELETE", Change::RemoveJob(percent_decode(job)?)),
            ["api", "destinations", name, ref rest @ ..] => {
                let destination = parse_destination(&percent_decode(name)?)?;
                match (rest, method) {
                    ([], "GET") => read(Read::Destination(destination)),
                    ([], "PUT") => change("PUT", Change::Create(destination)),
                    ([], _) => change("GET, PUT, DELETE", Change::Remove(destination)),
                    (["messages"], "GET") => read(Read::Messages(destination)),
                    (["messages"], _) => change("GET, POST", Change::Send(destination)),
                    (["messages", message], _) => read(Read::Message(destination, sequence(message)?)),
                    (["count"], _) => read(Read::Count(destination)),
                    (["purge"], _) => change("POST", Change::Purge(destination)),
                    (["delete"], _) => change("POST", Change::Delete(destination)),
                    (["move"], _) => change("POST", Change::Move(destination)),
                    (["retry"], _) => change("POST", Change::Retry(destination)),
                    (["pause"], _) => change("POST", Change::SetPaused(destination, true)),
                    (["resume"], _) => change("POST", Change::SetPaused(destination, false)),
                    _ => Err(unknown()),
                }
            }
            _ => Err(unknown()),
        }
    }
}

impl Target {
    pub fn changes(&self) -> bool {
        matches!(self, Self::Change(_))
    }

    pub fn body_len_max(&self) -> usize {
        if matches!(self, Self::Change(Change::Send(_))) { MESSAGE_LEN_MAX } else { BODY_LEN_MAX }
    }

    pub fn content_type(&self) -> &'static str {
        match self {
            Self::Asset(asset) => asset.content_type(),
            Self::Metrics => metrics::CONTENT_TYPE,
            _ => JSON,
        }
    }

    /// Whether a standby can answer too.
    pub fn needs_no_broker(&self) -> bool {
        matches!(self, Self::Asset(_) | Self::Metrics)
    }

    pub fn answer_without_broker(&self, group: Option<&Group>) -> Vec<u8> {
        if let Self::Asset(asset) = self { asset.content.into() } else { metrics::of_role(true, group) }
    }

    pub fn start(
        &self,
        request: &Request,
        body: &[u8],
        caller: &Caller,
        (guard, group): (&Guard, Option<&Group>),
        broker: &mut Broker,
    ) -> Result<Job, Problem> {
        match self {
            &Self::Asset(asset) => Ok(Box::new(move |_, out| {
                out.extend_from_slice(asset.content.as_bytes());
                Ok(Step::Done)
            })),
            Self::Metrics => Ok(metrics::start(group)),
            Self::Jolokia(path) => jolokia::start(request, path, body),
            Self::Read(read) => api::read(read, request, caller, (guard, group), broker),
            Self::Change(change) => api::change(change, request, body, broker),
        }
    }
}

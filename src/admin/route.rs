//! Maps a method and a path to a route.

use super::compose::MESSAGE_LEN_MAX;
use super::console::Asset;
use super::context::Context;
use super::destination::parse_destination;
use super::guard::{Audience, Caller};
use super::job::{Job, Step};
use super::operation::{Change, Read};
use super::request::{Request, percent_decode};
use super::response::{JSON, Problem, Status, TEXT};
use super::{api, backup, jolokia, listing, messaging, metrics, trace, xml};
use crate::broker::Broker;
use crate::broker::manage::{
    ConnectionView, ConsumerView, DestinationView, ProducerView, SenderView, SubscriptionView,
};

const BODY_LEN_MAX: usize = 256 << 10;

pub enum Route {
    Live,
    Ready,
    LogOut,
    Guarded(Target),
}

pub enum Target {
    Asset(&'static Asset),
    Metrics,
    /// A Jolokia request, with the rest of its path, decoded.
    Jolokia(String),
    Xml(fn() -> Job),
    /// A send or a receive in ActiveMQ's manner, with the rest of its path, decoded.
    Messaging(String),
    Trace,
    Backup,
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
        // `HEAD` would begin a stream, or take a message, and then show nothing of it.
        let without_head = |methods, target| match request.method == "HEAD" {
            true => Err(Status::WrongMethod(methods).because(format!("this route takes {methods}"))),
            false => only(methods, Self::Guarded(target)),
        };
        let below = |prefix| {
            request.path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
        };

        if let Some(rest) = below("/api/jolokia") {
            return only("GET, POST", Self::Guarded(Target::Jolokia(percent_decode(rest)?)));
        }
        if let Some(rest) = below("/api/message") {
            return without_head("GET, POST, DELETE", Target::Messaging(percent_decode(rest)?));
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
            ["logout"] => only("GET", Self::LogOut),
            ["admin", "xml", page] => {
                only("GET", Self::Guarded(Target::Xml(xml::named(page).ok_or_else(unknown)?)))
            }
            ["api", "broker"] => read(Read::Broker),
            ["api", "settings"] => read(Read::Settings),
            ["api", "reload"] => change("POST", Change::Reload),
            ["api", "backup"] => without_head("GET", Target::Backup),
            ["api", "trace"] => without_head("GET", Target::Trace),
            ["api", "messages"] => read(Read::Search),
            ["api", "senders"] => read(Read::Listing(listing::start::<SenderView>)),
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
            ["api", "subscriptions", "messages"] => read(Read::Messages(None)),
            ["api", "subscriptions", "messages", message] => read(Read::Message(None, sequence(message)?)),
            #[cfg(feature = "mqtt")]
            ["api", "sessions"] => read(Read::Listing(listing::start::<crate::broker::manage::SessionView>)),
            #[cfg(feature = "mqtt")]
            ["api", "sessions", id] => change("DELETE", Change::EndSession(percent_decode(id)?)),
            ["api", "jobs"] => read(Read::Jobs),
            ["api", "jobs", key, "message"] => read(Read::Job(key.into())),
            ["api", "jobs", job] => change("DELETE", Change::RemoveJob(percent_decode(job)?)),
            ["api", "destinations", name, ref rest @ ..] => {
                let destination = parse_destination(&percent_decode(name)?)?;
                match (rest, method) {
                    ([], "GET") => read(Read::Destination(destination)),
                    ([], "PUT") => change("PUT", Change::Create(destination)),
                    ([], _) => change("GET, PUT, DELETE", Change::Remove(destination)),
                    (["messages"], "GET") => read(Read::Messages(Some(destination))),
                    (["messages"], _) => change("GET, POST", Change::Send(destination)),
                    (["messages", message], _) => read(Read::Message(Some(destination), sequence(message)?)),
                    (["policy"], _) => read(Read::Policy(destination)),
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
        matches!(self, Self::Change(_) | Self::Messaging(_))
    }

    pub fn audience(&self) -> Audience {
        match self {
            Self::Metrics | Self::Jolokia(_) | Self::Xml(_) => Audience::Monitors,
            Self::Change(_) | Self::Backup | Self::Read(Read::Settings) => Audience::Admins,
            Self::Messaging(_) => Audience::Clients,
            Self::Asset(_) | Self::Trace | Self::Read(_) => Audience::Users,
        }
    }

    /// Whether the log says who has asked for this.
    pub fn is_logged(&self) -> bool {
        matches!(self, Self::Change(_) | Self::Backup | Self::Trace)
    }

    pub fn body_len_max(&self) -> usize {
        if matches!(self, Self::Change(Change::Send(_)) | Self::Messaging(_)) {
            MESSAGE_LEN_MAX
        } else {
            BODY_LEN_MAX
        }
    }

    pub fn content_type(&self) -> &'static str {
        match self {
            Self::Asset(asset) => asset.content_type(),
            Self::Metrics => metrics::CONTENT_TYPE,
            Self::Xml(_) => xml::CONTENT_TYPE,
            Self::Messaging(_) => TEXT,
            Self::Trace => trace::CONTENT_TYPE,
            Self::Backup => backup::CONTENT_TYPE,
            _ => JSON,
        }
    }

    /// Whether a standby can answer too.
    pub fn needs_no_broker(&self) -> bool {
        matches!(self, Self::Asset(_) | Self::Metrics)
    }

    pub fn answer_without_broker(&self, context: &Context) -> Vec<u8> {
        if let Self::Asset(asset) = self { asset.content.into() } else { metrics::of_standby(context) }
    }

    pub fn start(
        &self,
        request: &Request,
        body: &[u8],
        caller: &Caller,
        context: &mut Context,
        broker: &mut Broker,
    ) -> Result<Job, Problem> {
        match self {
            &Self::Asset(asset) => Ok(Box::new(move |_, out| {
                out.extend_from_slice(asset.content.as_bytes());
                Ok(Step::Done)
            })),
            Self::Metrics => Ok(metrics::start(context)),
            Self::Jolokia(path) => jolokia::start(request, path, body),
            Self::Xml(start) => Ok(start()),
            Self::Messaging(path) => messaging::start(request, path, body, caller, broker),
            Self::Trace => trace::start(request, caller, broker),
            Self::Backup => backup::start(request, broker),
            Self::Read(read) => api::read(read, request, caller, context, broker),
            Self::Change(change) => api::change(change, request, body, context, broker),
        }
    }
}

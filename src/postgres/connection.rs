//! Runs queries on whichever of the URL's hosts is the primary, and connects again after a failure.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Registry, Waker};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::session::{Failure, Query, Row, Session};
use super::stream::Stream;
use crate::config::{Address, StoreUrl};
use crate::lookup::Lookup;

/// What all connections to one database share.
pub struct Target {
    pub url: StoreUrl,
    pub tls: Option<Arc<ClientConfig>>,
    pub registry: Registry,
    pub waker: Arc<Waker>,
}

enum Link {
    Closed,
    Resolving,
    Open(Box<Session>),
}

pub struct Connection {
    link: Link,
    /// The index of the host that is in use, or else of the one to try next.
    host: usize,
    /// The further addresses of that host.
    addresses: VecDeque<SocketAddr>,
    /// For each host, the look-up that has not ended. So a resolver that hangs holds up one thread a host.
    lookups: Vec<Option<Lookup>>,
    /// Why each host so far has failed, in this round over all of them.
    refusals: Vec<String>,
    unsent: Option<Query>,
    /// The time by which the server must show progress, while a query is under way.
    deadline: Option<Instant>,
    silence_max: Duration,
    failure: Option<Failure>,
}

impl Connection {
    pub fn new(target: &Target, silence_max: Duration) -> Self {
        Self {
            link: Link::Closed,
            host: 0,
            addresses: VecDeque::new(),
            lookups: target.url.hosts.iter().map(|_| None).collect(),
            refusals: Vec::new(),
            unsent: None,
            deadline: None,
            silence_max,
            failure: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn close(&mut self) {
        (self.link, self.unsent, self.deadline, self.failure) = (Link::Closed, None, None, None);
        self.addresses.clear();
        self.refusals.clear();
    }

    pub fn send(&mut self, query: Query) {
        let now = Instant::now();
        match &mut self.link {
            Link::Open(session) if session.is_ready() => {
                self.failure = session.send(&query).err();
                self.deadline = Some(if self.failure.is_some() { now } else { now + self.silence_max });
            }
            _ => (self.unsent, self.deadline) = (Some(query), Some(now)),
        }
    }

    /// Does the I/O that is possible now, and returns the outcome of a query that has ended. Any failure closes the
    /// connection, because the rest of a `COPY` may be on its way.
    pub fn receive(&mut self, target: &Target) -> Option<Result<Vec<Row>, Failure>> {
        let outcome =
            if self.unsent.is_some() { self.connect(target).map(|()| None) } else { self.read(target) };
        let was_busy = self.is_busy();
        match &outcome {
            Ok(None) => {}
            Ok(Some(_)) => self.deadline = None,
            Err(_) => self.close(),
        }
        outcome.transpose().filter(|_| was_busy)
    }

    fn read(&mut self, target: &Target) -> Result<Option<Vec<Row>>, Failure> {
        let Link::Open(session) = &mut self.link else { return Ok(None) };
        let before = session.traffic;
        let rows = self.failure.take().map_or_else(|| session.work(&target.url), Err)?;
        let (Some(deadline), now) = (&mut self.deadline, Instant::now()) else { return Ok(rows) };
        if session.traffic != before {
            *deadline = now + self.silence_max;
        } else if now >= *deadline {
            self.host = (self.host + 1) % target.url.hosts.len();
            return Err(Failure::new(format!("no answer within {} s", self.silence_max.as_secs())));
        }
        Ok(rows)
    }

    /// Tries each address of each host once, and sends the query to the first that is ready.
    fn connect(&mut self, target: &Target) -> Result<(), Failure> {
        let hosts = &target.url.hosts;
        while let Err(Failure { text, .. }) = self.advance(target) {
            self.link = Link::Closed;
            if !self.addresses.is_empty() {
                continue;
            }
            self.refusals.push(if hosts.len() > 1 { format!("{}: {text}", hosts[self.host]) } else { text });
            self.host = (self.host + 1) % hosts.len();
            if self.refusals.len() == hosts.len() {
                return Err(Failure::new(self.refusals.join("; ")));
            }
        }
        Ok(())
    }

    fn advance(&mut self, target: &Target) -> Result<(), Failure> {
        let (host, now) = (&target.url.hosts[self.host], Instant::now());
        if matches!(self.link, Link::Closed) {
            self.deadline = Some(now + target.url.connect_timeout);
            self.link = self.dial(host, target)?;
        }
        if matches!(self.link, Link::Resolving)
            && let Some(found) = self.lookups[self.host].as_ref().and_then(Lookup::outcome)
        {
            self.lookups[self.host] = None;
            self.addresses = found.map_err(|error| Failure::new(error.to_string()))?.into();
            self.link = self.dial(host, target)?;
        }
        if let Link::Open(session) = &mut self.link {
            session.work(&target.url)?;
            if session.is_ready()
                && let Some(query) = self.unsent.take()
            {
                self.addresses.clear();
                self.refusals.clear();
                self.send(query);
                return Ok(());
            }
        }
        match self.deadline.is_some_and(|deadline| now >= deadline) {
            true => {
                Err(Failure::new(format!("no connection within {} s", target.url.connect_timeout.as_secs())))
            }
            false => Ok(()),
        }
    }

    fn dial(&mut self, Address { host, port }: &Address, target: &Target) -> Result<Link, Failure> {
        if host.starts_with('/') {
            let stream = Stream::unix(&Path::new(host).join(format!(".s.PGSQL.{port}")), &target.registry)?;
            return Ok(Link::Open(Box::new(Session::new(stream, None))));
        }
        let literal = host.parse().ok().map(|ip: IpAddr| SocketAddr::new(ip, *port));
        let Some(address) = self.addresses.pop_front().or(literal) else {
            if self.lookups[self.host].is_none() {
                let waker = target.waker.clone();
                self.lookups[self.host] = Some(Lookup::start(host.clone(), *port, move || _ = waker.wake())?);
            }
            return Ok(Link::Resolving);
        };
        let name = ServerName::try_from(host.clone()).unwrap_or_else(|_| address.ip().into());
        let tls = target.tls.clone().map(|config| (config, name));
        Ok(Link::Open(Box::new(Session::new(Stream::tcp(address, &target.registry)?, tls))))
    }
}

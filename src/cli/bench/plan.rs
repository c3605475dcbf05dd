//! The plan of a run, derived from the options: who sends what to whom.
//!
//! A *stream* is what one producer sends to one destination. Stream `n` belongs to producer `n` and
//! destination `n`, each modulo their number. Subscriptions are distributed over the consumers in the same
//! way.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::stamp::Stamp;
use super::{Args, Half};
use crate::client::{Options, net};
use crate::command::{Destination, DestinationKind};
use crate::config::{Address, ClientUrl};
use crate::openwire::{Format, Offer};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DURATION_MAX: Duration = Duration::from_secs(30 * 24 * 3600);
const SIZE_MAX: u64 = 1 << 30;
/// A bound on memory, since the checker remembers each producer's order within each group.
const GROUP_MARKS_MAX: u64 = 100_000_000;

pub struct Plan {
    pub args: Args,
    pub address: SocketAddr,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    pub offer: Offer,
    /// A random number that differs between runs.
    pub nonce: u64,
    pub name: String,
    pub destinations: Vec<Destination>,
    pub warmup: Duration,
    /// When the producers stop: after this many messages, or else at `send_until`.
    pub count: Option<u64>,
    pub send_until: Duration,
    /// Ctrl-C sets this flag, which stops the producers early.
    pub interrupt: Arc<AtomicBool>,
}

impl Plan {
    pub fn new(mut args: Args) -> anyhow::Result<Self> {
        let url: ClientUrl = args.url.parse()?;
        let [endpoint] = &url.endpoints[..] else { bail!("bench loads one broker, so name only one") };
        let (address, offer) = (resolve(&endpoint.address)?, offer(&args, &url));
        let tls = match endpoint.tls {
            true => {
                let options = args.ca_file.iter().fold(Options::new(), Options::ca_file);
                Some((net::configure_tls(&options)?, endpoint.address.host.clone().try_into()?))
            }
            false => None,
        };
        (args.user, args.password) = (args.user.or(url.user), args.password.or(url.password));
        ensure!((Stamp::LEN as u64..=SIZE_MAX).contains(&args.size), "--size is from 24 bytes to 1 GiB");
        ensure!(
            args.only.is_none() || !args.topic || args.durable,
            "a topic needs --durable to keep a backlog"
        );
        ensure!(args.only != Some(Half::Drain) || args.rate.is_none(), "a drain has no --rate");
        let marks = u64::from(args.groups.unwrap_or(0)) * u64::from(args.producers.max(args.destinations));
        ensure!(
            marks <= GROUP_MARKS_MAX,
            "--groups times the producers or destinations is over {GROUP_MARKS_MAX}"
        );

        let (warmup, duration) = (args.warmup.unwrap_or_default(), args.duration.unwrap_or(DEFAULT_DURATION));
        for (option, time) in [("--duration", duration), ("--timeout", args.timeout)] {
            ensure!(!time.is_zero() && time <= DURATION_MAX, "{option} is from 1 ms to 30 days");
        }
        let send_until = warmup.min(DURATION_MAX) + duration;
        // At a fixed rate all that falls due is sent, however late: a slow broker must not shorten its own test.
        let due = args.rate.map(|rate| (send_until.as_secs_f64() * f64::from(rate)).ceil() as u64);

        let nonce = fastrand::u64(..);
        let name = args.name.clone().unwrap_or_else(|| format!("bench.{:08x}", nonce as u32));
        ensure!(!name.contains([',', '*', '>', '?', '/']), "--name is a plain name, such as bench.orders");
        let kind = if args.topic { DestinationKind::Topic } else { DestinationKind::Queue };
        let destinations =
            (0..args.destinations).map(|index| Destination::new(kind, format!("{name}.{index}")));
        Ok(Self {
            destinations: destinations.collect(),
            count: args.count.or(due),
            tls,
            args,
            address,
            offer,
            nonce,
            name,
            warmup,
            send_until,
            interrupt: Arc::default(),
        })
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }

    /// Returns the value that marks a message as this run's. The two halves of a run must agree on it.
    pub fn run_mark(&self) -> u32 {
        if self.args.only.is_some() { u32::from_be_bytes(*b"fill") } else { self.nonce as u32 }
    }

    pub fn stream_count(&self) -> u32 {
        self.args.producers.max(self.args.destinations)
    }

    pub fn streams_of(&self, producer: u32) -> impl Iterator<Item = u32> + use<> {
        (producer..self.stream_count()).step_by(self.args.producers as usize)
    }

    pub fn subscription_count(&self) -> u32 {
        self.args.consumers.max(self.args.destinations)
    }

    pub fn subscriptions_of(&self, consumer: u32) -> impl Iterator<Item = u32> + use<> {
        (consumer..self.subscription_count()).step_by(self.args.consumers as usize)
    }

    /// Returns the destination of a stream or of a subscription.
    pub fn destination_of(&self, index: u32) -> &Destination {
        &self.destinations[(index % self.args.destinations) as usize]
    }

    /// Returns the number of subscriptions on a stream's destination.
    pub fn subscriber_count_of(&self, stream: u32) -> u32 {
        share(self.subscription_count().into(), self.args.destinations, stream % self.args.destinations)
            as u32
    }

    /// Returns true if each message goes to one subscription, and not to all on its destination.
    pub fn is_shared(&self) -> bool {
        !self.args.topic || self.args.selectors
    }

    pub fn copies_of(&self, stream: u32) -> u32 {
        if self.is_shared() { 1 } else { self.subscriber_count_of(stream) }
    }

    pub fn quota_of(&self, producer: u32) -> Option<u64> {
        self.count.map(|count| share(count, self.args.producers, producer))
    }

    /// Returns how many messages a stream has once its producer has met its quota.
    pub fn final_len_of(&self, stream: u32) -> u64 {
        let producers = self.args.producers;
        let siblings = share(self.stream_count().into(), producers, stream % producers) as u32;
        share(self.quota_of(stream % producers).unwrap_or(0), siblings, stream / producers)
    }

    /// Returns how many deliveries may be outstanding: enough to keep a broker busy, too few to make it spool
    /// to disk.
    pub fn outstanding_max(&self) -> u64 {
        let copies = u64::from(self.copies_of(0));
        let default = ((8 << 20) / self.args.size).min(100_000 / copies).clamp(16, 10_000);
        match (self.args.only, self.args.in_flight) {
            (Some(_), _) => u64::MAX,
            (None, Some(messages)) => u64::from(messages) * copies,
            (None, None) => default.max(self.args.producers.into()) * copies,
        }
    }

    /// When the message with this number, counted over all producers, is to be sent.
    pub fn due_time(&self, number: u64) -> Option<Duration> {
        let rate = u64::from(self.args.rate?);
        Some(Duration::new(number / rate, (number % rate * 1_000_000_000 / rate) as u32))
    }

    /// How many messages are due by that time.
    pub fn due_count(&self, time: Duration) -> Option<u64> {
        let count = time.as_nanos() * u128::from(self.args.rate?) / 1_000_000_000 + 1;
        Some(self.count?.min(count as u64))
    }
}

/// How many of `total` things, dealt out in turn to `takers`, go to the one at `index`.
fn share(total: u64, takers: u32, index: u32) -> u64 {
    total.saturating_sub(index.into()).div_ceil(takers.into())
}

fn resolve(address: &Address) -> anyhow::Result<SocketAddr> {
    let found = (address.host.as_str(), address.port).to_socket_addrs();
    // Prefer IPv4: `localhost` often resolves to `::1` first, where brokers seldom listen.
    let found = found.with_context(|| format!("cannot resolve {address}"))?.min_by_key(SocketAddr::is_ipv6);
    found.with_context(|| format!("{address} has no address"))
}

fn offer(args: &Args, url: &ClientUrl) -> Offer {
    let stock = Offer::default();
    let format = Format {
        version: url.version,
        tight: url.tight_encoding && !args.loose,
        cache_slots: if url.cache_enabled && !args.no_cache { stock.format.cache_slots } else { 0 },
        ..stock.format
    };
    Offer { format, max_inactivity: Duration::ZERO, max_frame_size: i32::MAX as usize, ..stock }
}

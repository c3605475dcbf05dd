//! The loop: listeners, connections, buffers and timers around the broker. Start reading at [`turn`].

mod accept;
#[cfg(feature = "admin")]
mod admin_port;
mod budget;
#[cfg(feature = "tls")]
mod certificates;
mod clock;
mod connection;
mod context;
mod core;
#[cfg(feature = "network")]
mod dialer;
mod discovery;
mod error;
#[cfg(feature = "postgres")]
mod failover;
mod failure_log;
mod host;
mod large_output;
mod lifecycle;
mod listener;
mod local;
mod logins;
mod pacer;
mod peers;
mod ports;
mod protocol;
mod reload;
mod service;
mod test_broker;
#[cfg(test)]
mod tests;
mod transport;
mod turn;

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::{fmt, io};

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};

use self::core::Core;
pub use self::error::{ServerError, ServerErrorKind};
#[cfg(feature = "cli")]
pub(crate) use self::lifecycle::check_settings;
#[cfg(all(feature = "websocket", fuzzing))]
pub(crate) use self::transport::websocket::fuzz_websocket;
use crate::config::Settings;

pub mod exports {
    pub use super::host::{HostConsumer, Receipt, Statistics, Subscription, Transaction};
    pub use super::test_broker::TestBroker;
    pub use super::{Server, ServerError, ServerErrorKind};
}

/// A broker that runs in the caller's thread, whenever [`turn`](Self::turn) is called.
///
/// On its own it is `loop { server.turn(None)?; }`. In a host's loop it is a mio [`Source`]: register it as
/// readable, sleep no longer than [`next_timeout`](Self::next_timeout), and call `turn` after each wake-up. Other
/// loops can watch its descriptor, from [`AsFd`] or [`AsRawFd`]. It starts no thread, installs no logger or signal handler, and
/// shares nothing with other servers in the process.
///
/// ```
/// use std::time::Duration;
///
/// use mio::{Events, Interest, Poll, Token};
/// use wireloop::{Destination, Message, Server, Settings, Subscription};
///
/// let mut server = Server::new(Settings::default().in_memory().listen("tcp://127.0.0.1:0")?)?;
/// let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(64));
/// poll.registry().register(&mut server, Token(0), Interest::READABLE)?;
///
/// let orders = Destination::queue("orders");
/// let mut consumer = server.subscribe(&Subscription::new(orders.clone()))?;
/// server.send(&orders, Message::text("coffee"))?;
/// loop {
///     poll.poll(&mut events, server.next_timeout())?;
///     server.turn(Some(Duration::ZERO))?;
///     if let Some(order) = server.receive(&mut consumer)? {
///         assert_eq!(order.as_text()?, "coffee");
///         server.acknowledge(&consumer, &order)?;
///         break;
///     }
/// }
/// server.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    poll: Poll,
    events: Events,
    /// True if the last poll filled `events`. Any events that did not fit will not wake a host again.
    has_more_events: bool,
    is_interrupted: bool,
    /// True if the host has changed something since the last turn, which the next turn must write.
    has_host_changes: bool,
    /// The read buffer that all connections share.
    scratch: Box<[u8]>,
    peers: peers::Peers,
    sockets_max: usize,
    next_sweep: Option<clock::ActiveTime>,
    announcers: Vec<discovery::Announcer>,
    #[cfg(feature = "network")]
    targets: Vec<dialer::Target>,
    core: Core,
    #[cfg(feature = "postgres")]
    failover: Option<failover::Failover>,
    host: host::Host,
    /// There are verdicts only if the settings have an authenticator.
    verdicts: Option<Arc<logins::Verdicts>>,
    ids: lifecycle::Ids,
    stage: Stage,
    settings: Settings,
}

enum Stage {
    Standby,
    Recovering {
        percent: u8,
    },
    Serving,
    #[cfg(feature = "postgres")]
    Suspended,
    Stopped(ServerError),
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standby => f.write_str("standby: another broker has the data directory"),
            Self::Recovering { percent } => write!(f, "recovering: {percent}%"),
            Self::Serving => f.write_str("serving"),
            #[cfg(feature = "postgres")]
            Self::Suspended => f.write_str("suspended: the lease has run out"),
            Self::Stopped(why) => write!(f, "stopped: {why}"),
        }
    }
}

impl Server {
    /// The bound address of each listener, in the order of the settings. There are none on standby.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners().map(|listener| listener.address).collect()
    }

    /// Like [`Self::addresses`], but in the form that clients take, such as `tcp://127.0.0.1:40123`.
    pub fn urls(&self) -> Vec<String> {
        self.listeners().map(|listener| listener.url.to_string()).collect()
    }

    /// The bound address of the admin port, if it is open.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.peers
            .cx
            .listeners
            .iter()
            .find(|listener| listener.uri.is_none())
            .map(|listener| listener.address)
    }

    /// Returns true while the server waits for another broker to release the data directory, or for its database's lease.
    pub fn is_standby(&self) -> bool {
        !matches!(self.stage, Stage::Serving | Stage::Stopped(_))
    }

    fn listeners(&self) -> impl Iterator<Item = &listener::Listener> {
        self.peers.cx.listeners.iter().filter(|listener| listener.uri.is_some() && listener.socket.is_some())
    }

    /// Returns the registry and token for a source whose events end the wait in [`Self::turn`], which saves a
    /// second `Poll`.
    pub(crate) fn interrupter(&self) -> (&Registry, Token) {
        (self.poll.registry(), peers::INTERRUPT)
    }

    /// Returns true if the source registered through [`Self::interrupter`] has had an event since the last
    /// call.
    pub(crate) fn take_interrupt(&mut self) -> bool {
        std::mem::take(&mut self.is_interrupted)
    }
}

/// The server is only ever readable, whatever the interests.
impl Source for Server {
    fn register(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.poll.as_raw_fd()).register(registry, token, Interest::READABLE)
    }

    fn reregister(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.poll.as_raw_fd()).reregister(registry, token, Interest::READABLE)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.poll.as_raw_fd()).deregister(registry)
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}

impl AsRawFd for Server {
    fn as_raw_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("urls", &self.urls()).finish_non_exhaustive()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A panic may have left a change half made, so skip the shutdown. As in a crash, only what was
        // committed is kept.
        if !matches!(self.stage, Stage::Stopped(_))
            && !std::thread::panicking()
            && let Err(error) = self.shut_down()
        {
            log::error!("{error}");
        }
    }
}

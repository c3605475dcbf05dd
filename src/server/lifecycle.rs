//! Start, standby, reload and stop.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll};

use super::accept::sockets_max;
use super::clock::{Tick, Timer, wall_time};
use super::connection::SCRATCH_LEN;
use super::context::Context;
use super::logins::Verdicts;
use super::peers::{Peers, STORE};
use super::ports::system_error;
#[cfg(feature = "tls")]
use super::ports::tls_of;
use super::transport::CloseReason;
use super::{Core, Server, ServerError, ServerErrorKind, Stage};
use crate::broker::Broker;
use crate::command::ConnectionId;
use crate::config::Wire;
use crate::config::{Settings, Storage};
use crate::store::{Journal, MemoryStore, Store, StoreError};

const EVENTS_PER_TURN_MAX: usize = 1024;
/// How often a standby tries the lock.
const TAKE_OVER_PERIOD: Tick = 200;
/// The most turns that are spent on input that has already arrived: at a stop, and at each step of a
/// recovery.
const SPARE_TURNS_MAX: usize = 16;

/// Generates ids that are unique across servers and restarts.
pub struct Ids {
    prefix: String,
    count: u64,
}

impl Ids {
    fn new() -> Self {
        let random = RandomState::new().hash_one(std::process::id()) as u32;
        Self { prefix: format!("ID:wireloop-{random:08x}-{}", wall_time()), count: 0 }
    }

    pub fn connection(&mut self) -> ConnectionId {
        self.count += 1;
        ConnectionId::new(format!("{}:{}", self.prefix, self.count))
    }
}

impl Server {
    /// Opens the store and binds the listeners. Clients are served as [`Self::turn`] is called.
    ///
    /// # Errors
    ///
    /// Fails if the settings are faulty, a port is taken, or the data directory is unusable or locked by
    /// another broker. With a [database](Settings::store), this first waits for the lease, and fails if another broker
    /// renews that.
    pub fn new(settings: Settings) -> Result<Self, ServerError> {
        Self::start(settings, false)
    }

    /// Like [`Self::new`], but if another broker has locked the data directory, waits to take over from it.
    ///
    /// The waiting happens in [`Self::turn`]. Meanwhile the listeners are closed and the admin port answers.
    /// With a [database](Settings::store), every server starts on standby.
    pub fn standby(settings: Settings) -> Result<Self, ServerError> {
        Self::start(settings, true)
    }

    fn start(settings: Settings, may_stand_by: bool) -> Result<Self, ServerError> {
        check_settings(&settings)?;
        settings.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        let poll = Poll::new().map_err(|error| system_error("create a poll", error))?;
        let verdicts = settings.hooks.authenticator.as_ref().map(|_| Verdicts::new(poll.registry()));
        let mut server = Self {
            poll,
            verdicts: verdicts.transpose().map_err(|error| system_error("create a pipe", error))?,
            events: Events::with_capacity(EVENTS_PER_TURN_MAX),
            has_more_events: false,
            is_interrupted: false,
            has_host_changes: false,
            scratch: vec![0; SCRATCH_LEN].into(),
            peers: Peers::new(Context::new(&settings)),
            sockets_max: sockets_max(),
            next_sweep: None,
            announcers: Vec::new(),
            #[cfg(feature = "network")]
            targets: Vec::new(),
            core: Core::default(),
            #[cfg(feature = "postgres")]
            failover: None,
            host: Default::default(),
            ids: Ids::new(),
            stage: Stage::Standby,
            settings,
        };
        // A standby on the same machine shares the admin address with the broker that it waits for.
        let admin_port = server.open_admin_port(Instant::now());
        #[cfg(feature = "postgres")]
        if let (Some(url), Storage::Directory(cache)) =
            (server.settings.store.clone(), server.settings.storage.clone())
        {
            server.join_group(&url, &cache, may_stand_by)?;
            admin_port.unwrap_or_else(|error| log::warn!("{error}; it will be opened at the take-over"));
            return Ok(server);
        }
        match server.open_broker() {
            Ok(()) => admin_port.and_then(|()| server.open_listeners(Instant::now()))?,
            Err(locked @ StoreError::Locked { .. }) if may_stand_by => {
                log::info!("{locked}: waiting on standby, with the messaging ports closed");
                admin_port.unwrap_or_else(|error| log::warn!("{error}; it will be opened at the take-over"));
                server.peers.cx.timers.set(TAKE_OVER_PERIOD, Timer::TakeOver);
            }
            Err(error) => return Err(ServerError::of_store(error)),
        }
        Ok(server)
    }

    pub(super) fn try_to_take_over(&mut self) -> Result<(), ServerError> {
        match self.open_broker() {
            Ok(()) => log::info!("the data directory is free: taking over"),
            Err(StoreError::Locked { .. }) => {
                let cx = &mut self.peers.cx;
                cx.timers.set(cx.clock.now() + TAKE_OVER_PERIOD, Timer::TakeOver);
                return Ok(());
            }
            Err(error) => return Err(ServerError::of_store(error)),
        }
        self.open_ports_after_standby()
    }

    pub(super) fn open_broker(&mut self) -> Result<(), StoreError> {
        let limit = self.settings.limits.disk;
        let store: Box<dyn Store> = match self.settings.storage.clone() {
            #[cfg(feature = "postgres")]
            _ if let Some(mirror) = self.failover.as_ref().map(|failover| failover.mirror.clone()) => {
                Box::new(Journal::open_mirrored(&mirror, limit, &mut |percent| self.serve_health(percent))?)
            }
            Storage::Memory => Box::new(MemoryStore::new(self.settings.limits.memory)),
            Storage::Directory(directory) => {
                Box::new(Journal::open_with(&directory, limit, &mut |percent| self.serve_health(percent))?)
            }
        };
        let fresh_id = self.ids.connection().name().clone();
        let broker = Broker::open(&self.settings, store, wall_time(), fresh_id)?;
        if let Some(event) = broker.sync_event() {
            let registered =
                self.poll.registry().register(&mut SourceFd(&event.as_raw_fd()), STORE, Interest::READABLE);
            registered.map_err(|source| StoreError::Io {
                action: "watch the syncs of",
                path: "the store".into(),
                source,
            })?;
        }
        #[cfg(feature = "network")]
        self.forget_lookups();
        self.core.broker = Some(broker);
        (self.stage, self.has_host_changes) = (Stage::Serving, true);
        Ok(())
    }

    /// Lets the admin port, the only open listener, answer between the steps of a recovery.
    fn serve_health(&mut self, percent: u8) {
        self.stage = Stage::Recovering { percent };
        for _ in 0..SPARE_TURNS_MAX {
            // The error can be ignored, because it will recur in the first real turn.
            let _ = self.run_turn(Some(Duration::ZERO), false);
            if self.events.is_empty() && self.next_timeout() != Some(Duration::ZERO) {
                break;
            }
        }
    }

    /// Makes everything durable, closes all sockets and releases the data directory.
    ///
    /// Dropping the server does the same, but can only log an error.
    ///
    /// # Errors
    ///
    /// [`Full`](ServerErrorKind::Full) if persistent sends or commits of the host were still waiting for room. The server
    /// has stopped in order, without them.
    pub fn stop(mut self) -> Result<(), ServerError> {
        match &self.stage {
            Stage::Stopped(error) => Err(error.clone()),
            _ => self.shut_down(),
        }
    }

    pub(super) fn shut_down(&mut self) -> Result<(), ServerError> {
        let mut turns = 0;
        while self.core.broker.is_some() && (turns < SPARE_TURNS_MAX || self.is_committing_for_host()) {
            self.turn(Some(Duration::ZERO))?;
            self.await_disk()?;
            turns = if self.next_timeout() == Some(Duration::ZERO) { turns + 1 } else { SPARE_TURNS_MAX };
        }
        let unstored = self.check_nothing_waits();
        // The broker is not told that the connections close, or it would count their messages as redelivered.
        let broker = self.core.broker.take();
        self.peers.for_each_connection(|connection, cx| connection.end(CloseReason::Finished, cx));
        self.peers.reap(&mut self.core, self.poll.registry());
        // Free the ports before the lock, so that a standby on this machine can bind them.
        #[cfg(feature = "postgres")]
        let failover = self.failover.take();
        self.abort(ServerErrorKind::Closed.because("the server has stopped"));
        let closed = broker.map_or(Ok(()), Broker::close);
        #[cfg(feature = "postgres")]
        failover.into_iter().for_each(|failover| failover.mirror.release());
        closed.map_err(ServerError::of_store).and(unstored)
    }

    /// Releases the sockets and the store, and writes nothing more.
    pub(super) fn abort(&mut self, why: ServerError) {
        self.announcers.clear();
        self.peers.clear();
        self.core = Core::default();
        #[cfg(feature = "postgres")]
        self.failover.take();
        self.host.fail(&why);
        self.stage = Stage::Stopped(why);
    }
}

/// Checks the settings up front, so that a standby does not find a fault only when it takes over.
pub fn check_settings(settings: &Settings) -> Result<(), ServerError> {
    settings.validate().map_err(|error| ServerErrorKind::Settings.because(error))?;
    #[cfg(feature = "tls")]
    for uri in settings.listen.iter().map(Some).chain([None]) {
        tls_of(settings, uri)?;
    }
    #[cfg(feature = "postgres")]
    if let Some(url) = &settings.store {
        crate::postgres::configure_tls(url)
            .map_err(|cause| ServerErrorKind::Settings.because(format_args!("store: {cause}")))?;
    }
    #[cfg(feature = "network")]
    super::dialer::check_links(settings)?;
    let uses_websocket = settings.listen.iter().any(|uri| uri.protocol == crate::config::Protocol::WebSocket);
    let uses_tls =
        settings.listen.iter().any(|uri| uri.tls) || settings.admin.as_ref().is_some_and(|admin| admin.tls);
    let serves_only = |wire| settings.listen.iter().any(|uri| uri.wires() == [wire]);
    let features = [
        ("admin", cfg!(feature = "admin"), settings.admin.is_some()),
        ("tls", cfg!(feature = "tls"), uses_tls),
        ("mqtt", cfg!(feature = "mqtt"), serves_only(Wire::Mqtt)),
        ("amqp", cfg!(feature = "amqp"), serves_only(Wire::Amqp)),
        ("websocket", cfg!(feature = "websocket"), uses_websocket),
    ];
    match features.into_iter().find(|(_, is_built, is_used)| *is_used && !is_built) {
        Some((name, ..)) => Err(ServerErrorKind::Settings
            .because(format_args!("the settings need wireloop's feature `{name}`, which this build lacks"))),
        None => Ok(()),
    }
}

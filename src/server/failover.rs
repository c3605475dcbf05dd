//! The server's part in a fail-over on a database: it follows the mirror's role.
//!
//! A master whose lease runs out cannot tell a database that is down from one that it is cut off from. So it is
//! *suspended*: it keeps its broker, but closes its ports, and neither reads from its clients nor writes to them.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use mio::Interest;
use mio::unix::SourceFd;

use super::clock::{Tick, Timer};
use super::peers::STORE;
use super::transport::CloseReason;
use super::{Server, ServerError, ServerErrorKind, Stage};
use crate::config::StoreUrl;
use crate::postgres::open_mirror;
use crate::store::StoreError;
use crate::store::mirror::{Mirror, Purpose, Role, Status};

/// A suspended master keeps the clients that cannot fail over for this long, which outlasts a restart of the database.
const SUSPENSION_MAX: Tick = 30_000;

pub struct Failover {
    pub mirror: Mirror,
    event: OwnedFd,
    pub has_event: bool,
    /// Damage that outlasts a fresh copy of the cache is the database's, so the cache is fetched again only once.
    has_refetched: bool,
}

impl Server {
    /// Connects to the database. Unless the server may stand by, this also waits for the lease and opens the broker.
    pub(super) fn join_group(
        &mut self,
        url: &StoreUrl,
        directory: &Path,
        may_stand_by: bool,
    ) -> Result<(), ServerError> {
        let (mirror, event) = open_mirror(url, directory, Purpose::Serve).map_err(ServerError::of_store)?;
        self.peers.cx.writes_early = false;
        let Failover { mirror, event, .. } =
            self.failover.insert(Failover { mirror, event, has_event: false, has_refetched: false });
        (self.poll.registry().register(&mut SourceFd(&event.as_raw_fd()), STORE, Interest::READABLE))
            .map_err(|error| ServerErrorKind::System.because(format_args!("cannot watch {url}: {error}")))?;
        mirror.connect().map_err(ServerError::of_store)?;
        if may_stand_by {
            log::info!("following {url}: waiting on standby, with the messaging ports closed");
            return Ok(());
        }
        while self.core.broker.is_none() {
            self.failover.iter().try_for_each(|it| it.mirror.acquire()).map_err(ServerError::of_store)?;
            self.follow_role()?;
        }
        Ok(())
    }

    fn role(&self) -> Option<Role> {
        self.failover.as_ref().map(|failover| failover.mirror.role())
    }

    pub(super) fn failover_status(&self) -> Option<Status> {
        self.failover.as_ref().map(|failover| failover.mirror.status())
    }

    pub(super) fn failover_timeout(&self) -> Option<Duration> {
        let mirror = &self.failover.as_ref()?.mirror;
        match (mirror.role(), &self.stage) {
            (Role::Master, Stage::Standby | Stage::Suspended) | (Role::Suspended, Stage::Serving) => {
                Some(Duration::ZERO)
            }
            _ => mirror.next_timeout(),
        }
    }

    /// Lets the mirror take the database's answers, and acts on its role. This begins each turn.
    pub(super) fn follow_role(&mut self) -> Result<(), ServerError> {
        let Some(Failover { mirror, has_event, has_refetched, .. }) = &mut self.failover else {
            return Ok(());
        };
        if !*has_refetched && self.core.broker.as_ref().is_some_and(|broker| broker.messages_set_aside() > 0)
        {
            return self.refetch();
        }
        if std::mem::take(has_event) || mirror.next_timeout() == Some(Duration::ZERO) {
            mirror.work().map_err(ServerError::of_store)?;
        }
        match (mirror.role(), &self.stage) {
            (_, Stage::Recovering { .. }) => {}
            (Role::Master, Stage::Standby) => self.take_over_from_database()?,
            (Role::Master, Stage::Suspended) => self.resume()?,
            (Role::Suspended, Stage::Serving) => self.suspend(),
            (Role::Deposed, _) => self.step_down("the lease is lost"),
            _ => {}
        }
        Ok(())
    }

    /// Suspends a master whose lease has run out since the turn began. This comes before anything is written to a client.
    #[inline]
    pub(super) fn check_lease(&mut self) {
        if matches!(self.stage, Stage::Serving) && self.role().is_some_and(|role| role != Role::Master) {
            self.suspend();
        }
    }

    /// Sends what the turn has written and nobody waits for.
    pub(super) fn flush_mirror(&mut self) -> Result<(), ServerError> {
        self.failover.iter().try_for_each(|failover| failover.mirror.flush()).map_err(ServerError::of_store)
    }

    /// Gives the admin port the mirror's status, if it has a request to work on.
    #[cfg(feature = "admin")]
    pub(super) fn show_role(&mut self) {
        if let (Some(Failover { mirror, .. }), Some(admin)) = (&self.failover, &mut self.core.admin)
            && admin.has_work()
        {
            let Status { epoch, holder, lag_bytes, trouble, is_full, .. } = mirror.status();
            let role = match self.stage {
                Stage::Serving => "master",
                Stage::Suspended => "suspended",
                _ => "standby",
            };
            admin.context.group =
                Some(crate::admin::Group { role, epoch, holder, lag_bytes, trouble, is_full });
        }
    }

    fn take_over_from_database(&mut self) -> Result<(), ServerError> {
        let epoch = self.failover_status().map_or(0, |status| status.epoch);
        log::info!("the lease is free: taking over as the master of epoch {epoch}");
        match self.open_broker() {
            Ok(()) => self.open_ports_after_standby().inspect(|()| self.check_lease()),
            Err(error) => self.survive(error),
        }
    }

    /// Becomes a standby after an error of the store, if the database is its cause. Any other error stops the server.
    #[cold]
    pub(super) fn survive(&mut self, error: StoreError) -> Result<(), ServerError> {
        let Some(Failover { mirror, has_refetched, .. }) = &self.failover else {
            return Err(ServerError::of_store(error));
        };
        mirror.work().map_err(ServerError::of_store)?;
        if matches!(error, StoreError::Sync { .. }) || mirror.role() == Role::Deposed {
            log::warn!("{error}");
            self.step_down("the database has not confirmed the last changes");
            return Ok(());
        }
        if error.is_damage() && !has_refetched {
            log::warn!("{error}");
            return self.refetch();
        }
        if error.is_damage() {
            mirror.release();
            mirror.distrust_cache().map_err(ServerError::of_store)?;
            return Err(ServerErrorKind::Storage.because(format_args!(
                "{error}; if the damage is in the database too, `wireloop store pull` makes a copy to repair"
            )));
        }
        Err(ServerError::of_store(error))
    }

    /// Gives up the lease, and replaces the cache with a fresh copy.
    fn refetch(&mut self) -> Result<(), ServerError> {
        let Some(Failover { mirror, has_refetched, .. }) = &mut self.failover else { return Ok(()) };
        *has_refetched = true;
        mirror.release();
        mirror.distrust_cache().map_err(ServerError::of_store)?;
        self.step_down("the cache is damaged, and is fetched again");
        Ok(())
    }

    fn suspend(&mut self) {
        log::warn!(
            "suspended, because the lease could not be renewed: serving nobody until the database answers"
        );
        self.close_listeners();
        (self.core.suspended, self.stage) = (self.core.broker.take(), Stage::Suspended);
        self.peers.cx.is_suspended = true;
        self.drop_clients(|fails_over| fails_over);
        let cx = &mut self.peers.cx;
        cx.timers.set(cx.clock.peek() + SUSPENSION_MAX, Timer::Suspension);
    }

    /// Drops the messaging connections for which `is_dropped` holds, with all that has not been written to them.
    pub(super) fn drop_clients(&mut self, is_dropped: impl Fn(bool) -> bool) {
        let broker = self.core.suspended.as_ref();
        self.peers.for_each_connection(|connection, cx| {
            let fails_over = broker.is_none_or(|broker| broker.may_fail_over(connection.id));
            if connection.is_messaging() && is_dropped(fails_over) {
                connection.end(CloseReason::Lost(ErrorKind::ConnectionAborted.into()), cx);
            }
        });
    }

    fn resume(&mut self) -> Result<(), ServerError> {
        log::info!("the lease is renewed: serving again");
        self.end_suspension();
        (self.core.broker, self.stage) = (self.core.suspended.take(), Stage::Serving);
        self.core.broker.iter_mut().for_each(|broker| broker.set_time(self.peers.cx.clock.wall()));
        self.peers.for_each_connection(|connection, cx| {
            connection.schedule(cx);
            connection.mark_dirty(cx);
        });
        self.open_ports_after_standby()
    }

    fn end_suspension(&mut self) {
        self.peers.cx.is_suspended = false;
        self.peers.cx.timers.cancel_all(|timer| timer == Timer::Suspension);
    }

    /// Drops the broker without a word to its clients or its store, as a crash would.
    fn step_down(&mut self, cause: &str) {
        let status = self.failover_status().filter(|status| status.role == Role::Deposed);
        let why = match status.and_then(|status| status.holder) {
            Some(holder) => format!("the broker {holder:?} has taken over"),
            None => cause.into(),
        };
        log::warn!("{why}: waiting on standby, with the messaging ports closed");
        self.close_listeners();
        (self.core.broker, self.core.suspended, self.stage) = (None, None, Stage::Standby);
        self.peers.cx.is_suspended = true;
        self.drop_clients(|_| true);
        self.peers.reap(&mut self.core, self.poll.registry());
        self.peers.close_locals();
        self.end_suspension();
        self.host.fail(&ServerErrorKind::Closed.because(why));
        #[cfg(feature = "admin")]
        self.core.admin.iter_mut().for_each(crate::admin::Admin::forget_broker);
        self.failover.iter().for_each(|failover| failover.mirror.step_down());
    }
}

//! One turn of the loop.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::clock::{NEVER, Tick, Timer, wall_time};
use super::connection::Connection;
use super::pacer::NAP;
use super::peers::INTERRUPT;
use super::{Server, ServerError, ServerErrorKind, Stage};
use crate::broker::Broker;
use crate::store::StoreError;

/// While a budget is spent, connections are checked this often for holding memory without making progress.
const SWEEP_PERIOD: Tick = 5_000;
const STALL_WORTH_LOGGING: Duration = Duration::from_secs(2);

impl Server {
    /// Waits for work, no longer than `timeout` if there is one, and then does whatever is due.
    ///
    /// A host that has a `Poll` of its own passes `Some(Duration::ZERO)`. An early or needless call is harmless.
    /// The disk syncs in the background, and the end of a sync is an event like any other. With a timeout of zero the
    /// call never waits for one. Otherwise it does for a quick sync that only one client needs, and without a timeout,
    /// for the host's own sends while no client is connected.
    ///
    /// # Errors
    ///
    /// After an error the server has stopped: its sockets are closed, and what it had not confirmed may be lost.
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), ServerError> {
        self.turn_with(timeout, timeout != Some(Duration::ZERO))
    }

    /// `may_block` says whether the caller would rather wait for a quick sync than come back for it.
    pub(crate) fn turn_with(
        &mut self,
        timeout: Option<Duration>,
        may_block: bool,
    ) -> Result<(), ServerError> {
        if let Stage::Stopped(error) = &self.stage {
            return Err(error.clone());
        }
        self.run_turn(timeout, may_block).inspect_err(|error| self.abort(error.clone()))
    }

    pub(super) fn run_turn(&mut self, timeout: Option<Duration>, may_block: bool) -> Result<(), ServerError> {
        self.wait(timeout)?;
        #[cfg(feature = "admin")]
        let start = self.read_meters();
        #[cfg(feature = "postgres")]
        self.follow_role()?;
        self.core.broker.iter_mut().for_each(|broker| broker.allow_blocking(may_block));

        for _ in 0..self.peers.cx.scheduled.len() {
            self.peers.read_next(&mut self.core, &mut self.scratch);
            self.dispatch();
        }
        // Accept after the reads, which may have found that a full listener has room again.
        self.accept();

        self.fire_timers()?;
        self.with_broker(Broker::work)?;
        if let (Some(verdicts), Some(broker)) = (&self.verdicts, &mut self.core.broker) {
            verdicts.exchange(&self.settings.hooks, broker);
        }
        self.work_for_host();
        #[cfg(feature = "network")]
        self.dial();
        #[cfg(feature = "admin")]
        self.serve_admin();

        // What does not depend on the disk leaves before the commit, and what a sync has released, right after it.
        self.dispatch_and_write();
        let is_host_alone = timeout.is_none()
            && self.host.awaits_sync()
            && !self.peers.has_connections()
            && !self.has_database();
        self.with_broker(if is_host_alone { Broker::commit_and_wait } else { Broker::commit })?;
        self.dispatch_and_write();

        self.peers.reap(&mut self.core, self.poll.registry());
        self.check_budgets();
        self.with_broker(Broker::maintain)?;
        #[cfg(feature = "postgres")]
        self.flush_mirror()?;
        self.settle_receipts();
        self.note_stall();
        #[cfg(feature = "admin")]
        self.note_turn(start);
        Ok(())
    }

    /// Returns how long the host may sleep before it must call [`Self::turn`], if the server's token has no
    /// event.
    ///
    /// `None` means no limit. Ask again before each sleep, since any other call on the server may shorten the
    /// time.
    pub fn next_timeout(&self) -> Option<Duration> {
        if matches!(self.stage, Stage::Stopped(_)) {
            return None;
        }
        let cx = &self.peers.cx;
        if self.has_host_changes || self.has_more_events || cx.has_work() {
            return Some(Duration::ZERO);
        }
        let timer =
            Some(cx.timers.next()).filter(|at| *at != NEVER).map(|at| at.saturating_sub(cx.clock.peek()));
        let deadline = self.core.next_deadline().map(|at| at.saturating_sub(wall_time()).max(0) as u64);
        let of_host = self
            .host
            .next_deadline()
            .filter(|_| !cx.is_suspended)
            .map(|at| at.saturating_duration_since(Instant::now()));
        #[cfg(feature = "postgres")]
        let of_host = of_host.into_iter().chain(self.failover_timeout());
        timer.into_iter().chain(deadline).map(Duration::from_millis).chain(of_host).min()
    }

    fn has_database(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.failover.is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }

    /// Polls, and notes what is ready.
    fn wait(&mut self, timeout: Option<Duration>) -> Result<(), ServerError> {
        let timeout = match timeout {
            Some(Duration::ZERO) => timeout,
            _ => timeout.into_iter().chain(self.next_timeout()).min(),
        };
        let is_awaited =
            self.core.broker.as_mut().is_none_or(|broker| broker.take_urgency() || broker.awaits_sync());
        if self.peers.cx.pacer.naps(!is_awaited && timeout != Some(Duration::ZERO)) {
            std::thread::sleep(NAP);
        }
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Err(ServerErrorKind::System.because(format_args!("cannot poll: {error}")));
            }
            _ => {}
        }
        let cx = &mut self.peers.cx;
        cx.clock.advance(cx.timers.next());
        cx.begin_turn();
        if let Some(broker) = &mut self.core.broker {
            broker.set_time(cx.clock.wall());
        }
        let mut count = 0;
        for event in &self.events {
            self.is_interrupted |= event.token() == INTERRUPT;
            #[cfg(feature = "postgres")]
            if let Some(failover) = &mut self.failover {
                failover.has_event |= event.token() == super::peers::STORE;
            }
            self.peers.note(event);
            count += 1;
        }
        self.has_more_events = count == self.events.capacity();
        self.has_host_changes = false;
        Ok(())
    }

    #[inline]
    pub(super) fn with_broker(
        &mut self,
        step: impl FnOnce(&mut Broker) -> Result<(), StoreError>,
    ) -> Result<(), ServerError> {
        let outcome = self.core.broker.as_mut().map_or(Ok(()), step);
        #[cfg(feature = "postgres")]
        return outcome.or_else(|error| self.survive(error));
        #[cfg(not(feature = "postgres"))]
        outcome.map_err(ServerError::of_store)
    }

    /// Waits for the disk, and sends all that has waited for it.
    pub(super) fn await_disk(&mut self) -> Result<(), ServerError> {
        self.with_broker(Broker::commit_and_wait).inspect_err(|error| self.abort(error.clone()))?;
        self.dispatch_and_write();
        self.settle_receipts();
        Ok(())
    }

    fn dispatch_and_write(&mut self) {
        self.dispatch();
        #[cfg(feature = "postgres")]
        self.check_lease();
        self.peers.write_dirty(&mut self.core);
    }

    fn fire_timers(&mut self) -> Result<(), ServerError> {
        let now = self.peers.cx.clock.now();
        while let Some(timer) = self.peers.cx.timers.pop_due(now) {
            match timer {
                Timer::Connection(index) => self.peers.fire_timer(index),
                Timer::Accept => {
                    self.peers.cx.listeners.iter_mut().for_each(|listener| listener.is_ready = true)
                }
                Timer::Announce(number) => self.announcers[number].announce(number, &mut self.peers.cx),
                Timer::FailureLog => self.peers.cx.failure_log.sum_up(now),
                #[cfg(feature = "postgres")]
                Timer::Suspension => self.drop_clients(|_| true),
                #[cfg(feature = "network")]
                Timer::Lookup(target) => self.await_lookup(target),
                Timer::Sweep => self.sweep(),
                Timer::TakeOver => self.try_to_take_over()?,
            }
        }
        Ok(())
    }

    fn check_budgets(&mut self) {
        self.peers.serve_waiting();
        self.peers.serve_large(&mut self.core);
        let cx = &mut self.peers.cx;
        if self.next_sweep.is_none()
            && (cx.input.is_contended() || cx.output.is_spent() || cx.large.is_contended())
        {
            let at = *self.next_sweep.insert(cx.clock.active_time().plus(SWEEP_PERIOD));
            cx.timers.set(cx.clock.tick_of(at), Timer::Sweep);
        }
    }

    fn sweep(&mut self) {
        let cx = &mut self.peers.cx;
        match self.next_sweep {
            Some(at) if at > cx.clock.active_time() => cx.timers.set(cx.clock.tick_of(at), Timer::Sweep),
            _ => {
                self.next_sweep = None;
                self.peers.for_each_connection(Connection::sweep);
                self.peers.cx.large.end_sweep(self.peers.cx.clock.active_time());
            }
        }
    }

    fn note_stall(&mut self) {
        if let Some(stall) = self.peers.cx.clock.advance(0).filter(|stall| *stall >= STALL_WORTH_LOGGING) {
            log::warn!(
                "the broker was stalled for {:.1} s, most likely by the disk; no client is dropped for that",
                stall.as_secs_f32()
            );
        }
    }
}

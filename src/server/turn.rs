//! One turn of the loop.

use std::io::ErrorKind;
use std::time::Duration;

use super::clock::{Alarm, NEVER, Tick, wall_time};
use super::connection::Connection;
use super::links::INTERRUPT;
use super::pacer::NAP;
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
    /// The call blocks while the journal is synced.
    ///
    /// # Errors
    ///
    /// After an error the server has stopped: its sockets are closed, and what it had not confirmed may be lost.
    pub fn turn(&mut self, timeout: Option<Duration>) -> Result<(), ServerError> {
        if let Stage::Stopped(error) = &self.stage {
            return Err(error.clone());
        }
        self.run_turn(timeout).inspect_err(|error| self.abort(error.clone()))
    }

    pub(super) fn run_turn(&mut self, timeout: Option<Duration>) -> Result<(), ServerError> {
        self.wait(timeout)?;

        for _ in 0..self.links.cx.scheduled.len() {
            self.links.read_next(&mut self.core, &mut self.scratch);
            self.dispatch();
        }
        // Accept after the reads, which may have found that a full listener has room again.
        self.accept();

        self.ring_alarms()?;
        self.with_broker(Broker::work)?;
        #[cfg(feature = "admin")]
        self.serve_admin();

        // What does not depend on the disk leaves before the sync, and what does, right after it.
        self.dispatch_and_write();
        self.with_broker(Broker::commit)?;
        self.dispatch_and_write();

        self.links.reap(&mut self.core, self.poll.registry());
        self.tend_budgets();
        self.settle_receipts();
        self.with_broker(Broker::maintain)?;
        self.note_stall();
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
        let cx = &self.links.cx;
        if self.has_news || self.has_more_events || cx.has_work() {
            return Some(Duration::ZERO);
        }
        let alarm =
            Some(cx.alarms.next()).filter(|at| *at != NEVER).map(|at| at.saturating_sub(cx.clock.peek()));
        let deadline = self.core.next_deadline().map(|at| at.saturating_sub(wall_time()).max(0) as u64);
        alarm.into_iter().chain(deadline).min().map(Duration::from_millis)
    }

    /// Polls, and notes what is ready.
    fn wait(&mut self, timeout: Option<Duration>) -> Result<(), ServerError> {
        let timeout = match timeout {
            Some(Duration::ZERO) => timeout,
            _ => timeout.into_iter().chain(self.next_timeout()).min(),
        };
        let is_awaited = self.core.broker.as_mut().is_none_or(Broker::take_urgency);
        if self.links.cx.pacer.naps(!is_awaited && timeout != Some(Duration::ZERO)) {
            std::thread::sleep(NAP);
        }
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Err(ServerErrorKind::System.because(format_args!("cannot poll: {error}")));
            }
            _ => {}
        }
        let cx = &mut self.links.cx;
        cx.clock.advance(cx.alarms.next());
        cx.begin_turn();
        if let Some(broker) = &mut self.core.broker {
            broker.set_time(cx.clock.wall());
        }
        let mut count = 0;
        for event in &self.events {
            self.is_interrupted |= event.token() == INTERRUPT;
            self.links.note(event);
            count += 1;
        }
        self.has_more_events = count == self.events.capacity();
        self.has_news = false;
        Ok(())
    }

    #[inline]
    fn with_broker(
        &mut self,
        step: impl FnOnce(&mut Broker) -> Result<(), StoreError>,
    ) -> Result<(), ServerError> {
        self.core.broker.as_mut().map_or(Ok(()), step).map_err(ServerError::of_store)
    }

    fn dispatch_and_write(&mut self) {
        self.dispatch();
        self.links.write_touched(&mut self.core);
    }

    fn ring_alarms(&mut self) -> Result<(), ServerError> {
        let now = self.links.cx.clock.now();
        while let Some(alarm) = self.links.cx.alarms.pop_due(now) {
            match alarm {
                Alarm::Connection(index) => self.links.ring(index),
                Alarm::Accept => {
                    self.links.cx.listeners.iter_mut().for_each(|listener| listener.is_ready = true)
                }
                Alarm::Announce(number) => self.announcers[number].announce(number, &mut self.links.cx),
                Alarm::Complaints => self.links.cx.complaints.sum_up(now),
                Alarm::Sweep => self.sweep(),
                Alarm::TakeOver => self.try_to_take_over()?,
            }
        }
        Ok(())
    }

    fn tend_budgets(&mut self) {
        self.links.serve_waiting();
        let cx = &mut self.links.cx;
        if self.next_sweep.is_none() && (cx.input.is_contended() || cx.output.is_spent()) {
            let at = *self.next_sweep.insert(cx.clock.fair().plus(SWEEP_PERIOD));
            cx.alarms.set(cx.clock.tick_of(at), Alarm::Sweep);
        }
    }

    fn sweep(&mut self) {
        let cx = &mut self.links.cx;
        match self.next_sweep {
            Some(at) if at > cx.clock.fair() => cx.alarms.set(cx.clock.tick_of(at), Alarm::Sweep),
            _ => {
                self.next_sweep = None;
                self.links.for_each_connection(Connection::sweep);
            }
        }
    }

    fn note_stall(&mut self) {
        if let Some(stall) = self.links.cx.clock.advance(0).filter(|stall| *stall >= STALL_WORTH_LOGGING) {
            log::warn!(
                "the broker was stalled for {:.1} s, most likely by the disk; no client is dropped for that",
                stall.as_secs_f32()
            );
        }
    }
}

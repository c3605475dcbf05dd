//! A connection's timeouts. Traffic only records the time; when the connection's one timer fires, it works
//! out what is really due.

use super::{Connection, Phase};
use crate::server::budget::{ALLOWANCE, WATERMARK};
use crate::server::clock::{Alarm, Clock, Fair, NEVER, Tick, coarsen};
use crate::server::context::Context;
use crate::server::protocol::{Protocol, Pulse};
use crate::server::transport::Ending;

/// The Java client logs in only when a connection is first used, so the login may take this many times as
/// long as the handshake.
const LOGIN_TIME_FACTOR: Tick = 10;
/// The bytes that a connection must transfer between two sweeps, if it holds memory that is scarce.
const SWEEP_PROGRESS_MIN: usize = 64 << 10;

pub struct Watch {
    pub alarm: Tick,
    /// When the connection was accepted, or began to close.
    pub phase_start: Fair,
    pulse: Pulse,
    heard: Fair,
    wrote: Tick,
    blocked_since: Option<Fair>,
    /// The bytes transferred since a sweep found the connection holding scarce memory.
    pub progress: Option<usize>,
}

impl Watch {
    pub fn new(clock: &Clock) -> Self {
        Self {
            alarm: NEVER,
            phase_start: clock.fair(),
            pulse: Pulse::NONE,
            heard: clock.fair(),
            wrote: clock.now(),
            blocked_since: None,
            progress: None,
        }
    }

    #[inline]
    pub fn hear(&mut self, count: usize, clock: &Clock) {
        self.heard = self.heard.max(clock.fair());
        self.progress = self.progress.map(|moved| moved.saturating_add(count));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Handshake,
    Login,
    Silence,
    Write,
    Linger,
    KeepAlive,
}

impl Connection {
    #[inline]
    pub(super) fn adopt_pulse(&mut self, cx: &mut Context) {
        if let Some(pulse) = self.protocol.take_pulse() {
            (self.watch.pulse, self.watch.heard) = (pulse, cx.clock.fair().plus(pulse.initial_delay));
            self.arm(cx);
        }
    }

    #[inline]
    pub(super) fn watch_write(&mut self, count: usize, cx: &mut Context) {
        if count > 0 {
            self.watch.wrote = cx.clock.now();
            self.watch.blocked_since = None;
            self.watch.progress = self.watch.progress.map(|moved| moved.saturating_add(count));
        }
        if self.transport.socket.is_blocked() && self.watch.blocked_since.is_none() {
            self.watch.blocked_since = Some(cx.clock.fair());
            self.arm(cx);
        }
    }

    /// Moves the timer earlier if need be. A timer that has become too early is left alone, and is set again
    /// when it fires.
    pub(super) fn arm(&mut self, cx: &mut Context) {
        let at = coarsen(self.next_deadline(cx).0, cx.clock.now());
        if at < self.watch.alarm {
            let alarm = Alarm::Connection(self.id.index);
            cx.alarms.cancel(std::mem::replace(&mut self.watch.alarm, at), alarm);
            cx.alarms.set(at, alarm);
        }
    }

    fn next_deadline(&self, cx: &Context) -> (Tick, Deadline) {
        let (listener, watch) = (&cx.listeners[self.listener], &self.watch);
        let after = |start: Fair, span: Tick| cx.clock.tick_of(start.plus(span));
        let of_phase = match (self.phase, &self.protocol) {
            (Phase::Opening, Protocol::OpenWire(session)) if session.has_shaken_hands() => {
                let time = listener.handshake_time().saturating_mul(LOGIN_TIME_FACTOR);
                (if cx.needs_login { after(watch.phase_start, time) } else { NEVER }, Deadline::Login)
            }
            (Phase::Opening, _) => (after(watch.phase_start, listener.handshake_time()), Deadline::Handshake),
            (Phase::Open, _) => (NEVER, Deadline::Login),
            (Phase::Ending | Phase::Dead, _) => return (NEVER, Deadline::Linger),
            (Phase::Closing | Phase::Draining, _) => {
                return (after(watch.phase_start, listener.linger_time()), Deadline::Linger);
            }
        };
        let write = watch.blocked_since.map_or(NEVER, |since| after(since, listener.write_time()));
        // Aim early, so that the keep-alive is on time however the timer is rounded.
        let keep_alive = match watch.pulse.write_every {
            NEVER => NEVER,
            period => watch.wrote.saturating_add(period - period / 16),
        };
        of_phase
            .min((after(watch.heard, watch.pulse.silence_max), Deadline::Silence))
            .min((write, Deadline::Write))
            .min((keep_alive, Deadline::KeepAlive))
    }

    pub fn ring(&mut self, cx: &mut Context) {
        self.watch.alarm = NEVER;
        let (at, deadline) = self.next_deadline(cx);
        if at <= cx.clock.now() {
            self.meet(deadline, cx);
        }
        self.arm(cx);
    }

    fn meet(&mut self, deadline: Deadline, cx: &mut Context) {
        let listener = &cx.listeners[self.listener];
        let ending = match deadline {
            Deadline::KeepAlive => {
                self.watch.wrote = cx.clock.now();
                if !self.transport.wants_write() {
                    self.send_keep_alive(cx);
                }
                return;
            }
            Deadline::Silence if self.pause.is_some() || self.transport.socket.has_input() => {
                return self.watch.hear(0, &cx.clock);
            }
            Deadline::Silence => {
                Ending::Fault(format!("it was silent for {} ms", self.watch.pulse.silence_max))
            }
            Deadline::Handshake => Ending::Fault(format!(
                "no handshake within {} ms (connectionTimeout)",
                listener.handshake_time()
            )),
            Deadline::Login => Ending::Fault(format!(
                "no login within {LOGIN_TIME_FACTOR} times {} ms (connectionTimeout)",
                listener.handshake_time()
            )),
            Deadline::Write => Ending::Stuck(format!(
                "writes were blocked for {} ms (soWriteTimeout)",
                listener.write_time()
            )),
            Deadline::Linger => return self.die(cx),
        };
        self.end(ending, cx);
    }

    /// Closes the connection if it holds memory that others are short of, and has almost stopped transferring
    /// data.
    pub fn sweep(&mut self, cx: &mut Context) {
        let holds_input = cx.input.is_contended() && self.charged_input >= ALLOWANCE && self.pause.is_none();
        let holds_output = cx.output.is_spent() && self.charged_output > 2 * WATERMARK;
        let progress =
            std::mem::replace(&mut self.watch.progress, (holds_input || holds_output).then_some(0));
        if self.watch.progress.is_some() && progress.is_some_and(|moved| moved < SWEEP_PROGRESS_MIN) {
            let what = if holds_input { "an unfinished frame" } else { "unread output" };
            self.end(Ending::Stuck(format!("it has stalled with {what} while memory is short")), cx);
        }
    }
}

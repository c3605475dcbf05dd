//! A connection's timeouts. Traffic only records the time; when the connection's one timer fires, it works
//! out what is really due.

use super::{Connection, Phase};
use crate::server::budget::{ALLOWANCE, WATERMARK};
use crate::server::clock::{ActiveTime, Clock, NEVER, Tick, Timer, coarsen};
use crate::server::context::Context;
use crate::server::protocol::{Heartbeat, Protocol};
use crate::server::transport::CloseReason;

/// The Java client logs in only when a connection is first used, so the login may take this many times as
/// long as the handshake.
const LOGIN_TIME_FACTOR: Tick = 10;
/// The bytes that a connection must transfer between two sweeps, if it holds memory that is scarce.
const SWEEP_PROGRESS_MIN: usize = 64 << 10;

pub struct Timeouts {
    pub timer: Tick,
    /// When the connection was accepted, or began to close.
    pub phase_start: ActiveTime,
    heartbeat: Heartbeat,
    last_input: ActiveTime,
    last_write: Tick,
    blocked_since: Option<ActiveTime>,
    /// The bytes transferred since a sweep found the connection holding scarce memory for input.
    pub progress: Option<usize>,
    /// The bytes written since the last sweep, up to the amount that counts as progress.
    written: u32,
    /// How many sweeps have found the connection holding scarce memory for output since it last made progress.
    stalled_sweeps: u16,
}

impl Timeouts {
    pub fn new(clock: &Clock) -> Self {
        Self {
            timer: NEVER,
            phase_start: clock.active_time(),
            heartbeat: Heartbeat::NONE,
            last_input: clock.active_time(),
            last_write: clock.now(),
            blocked_since: None,
            progress: None,
            written: 0,
            stalled_sweeps: 0,
        }
    }

    #[inline]
    pub fn note_input(&mut self, count: usize, clock: &Clock) {
        self.last_input = self.last_input.max(clock.active_time());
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
    pub(super) fn adopt_heartbeat(&mut self, cx: &mut Context) {
        if let Some(heartbeat) = self.protocol.take_heartbeat() {
            (self.timeouts.heartbeat, self.timeouts.last_input) =
                (heartbeat, cx.clock.active_time().plus(heartbeat.initial_delay));
            self.arm_timer(cx);
        }
    }

    #[inline]
    pub(super) fn note_write(&mut self, count: usize, cx: &mut Context) {
        if count > 0 {
            self.timeouts.last_write = cx.clock.now();
            self.timeouts.blocked_since = None;
            self.timeouts.progress = self.timeouts.progress.map(|moved| moved.saturating_add(count));
            self.timeouts.written = (self.timeouts.written as usize + count).min(SWEEP_PROGRESS_MIN) as u32;
        }
        if self.transport.socket.is_blocked() && self.timeouts.blocked_since.is_none() {
            self.timeouts.blocked_since = Some(cx.clock.active_time());
            self.arm_timer(cx);
        }
    }

    /// Moves the timer earlier if need be. A timer that has become too early is left alone, and is set again
    /// when it fires.
    pub(super) fn arm_timer(&mut self, cx: &mut Context) {
        let at = coarsen(self.next_deadline(cx).0, cx.clock.now());
        if at < self.timeouts.timer {
            let timer = Timer::Connection(self.id.index);
            cx.timers.cancel(std::mem::replace(&mut self.timeouts.timer, at), timer);
            cx.timers.set(at, timer);
        }
    }

    fn next_deadline(&self, cx: &Context) -> (Tick, Deadline) {
        let (listener, timeouts) = (&cx.listeners[self.listener], &self.timeouts);
        let after = |start: ActiveTime, span: Tick| cx.clock.tick_of(start.plus(span));
        let of_phase = match (self.phase, &self.protocol) {
            (Phase::Opening, Protocol::OpenWire(session)) if session.has_shaken_hands() => {
                let time = listener.handshake_time().saturating_mul(LOGIN_TIME_FACTOR);
                (if cx.needs_login { after(timeouts.phase_start, time) } else { NEVER }, Deadline::Login)
            }
            (Phase::Opening, _) => {
                (after(timeouts.phase_start, listener.handshake_time()), Deadline::Handshake)
            }
            (Phase::Open, _) => (NEVER, Deadline::Login),
            (Phase::Ended | Phase::Dead, _) => return (NEVER, Deadline::Linger),
            (Phase::Closing | Phase::Draining, _) => {
                return (after(timeouts.phase_start, listener.linger_time()), Deadline::Linger);
            }
        };
        let write = timeouts.blocked_since.map_or(NEVER, |since| after(since, listener.write_time()));
        // Aim early, so that the keep-alive is on time however the timer is rounded.
        let keep_alive = match timeouts.heartbeat.write_every {
            NEVER => NEVER,
            period => timeouts.last_write.saturating_add(period - period / 16),
        };
        of_phase
            .min((after(timeouts.last_input, timeouts.heartbeat.silence_max), Deadline::Silence))
            .min((write, Deadline::Write))
            .min((keep_alive, Deadline::KeepAlive))
    }

    pub fn fire_timer(&mut self, cx: &mut Context) {
        self.timeouts.timer = NEVER;
        let (at, deadline) = self.next_deadline(cx);
        if at <= cx.clock.now() {
            self.handle_deadline(deadline, cx);
        }
        self.arm_timer(cx);
    }

    fn handle_deadline(&mut self, deadline: Deadline, cx: &mut Context) {
        let listener = &cx.listeners[self.listener];
        let close_reason = match deadline {
            Deadline::KeepAlive => {
                self.timeouts.last_write = cx.clock.now();
                if !self.transport.wants_write() {
                    self.send_keep_alive(cx);
                }
                return;
            }
            Deadline::Silence if self.pause.is_some() || self.transport.socket.has_input() => {
                return self.timeouts.note_input(0, &cx.clock);
            }
            Deadline::Silence => {
                CloseReason::Silent(format!("it was silent for {} ms", self.timeouts.heartbeat.silence_max))
            }
            Deadline::Handshake => CloseReason::Fault(format!(
                "no handshake within {} ms (connectionTimeout)",
                listener.handshake_time()
            )),
            Deadline::Login => CloseReason::Fault(format!(
                "no login within {LOGIN_TIME_FACTOR} times {} ms (connectionTimeout)",
                listener.handshake_time()
            )),
            Deadline::Write => CloseReason::Stuck(format!(
                "writes were blocked for {} ms (soWriteTimeout)",
                listener.write_time()
            )),
            Deadline::Linger => return self.mark_dead(cx),
        };
        self.end(close_reason, cx);
    }

    /// Closes the connection if it holds memory that others are short of, and has almost stopped transferring
    /// data.
    pub fn sweep(&mut self, cx: &mut Context) {
        let holds_input = cx.input.is_contended() && self.charged_input >= ALLOWANCE && self.pause.is_none();
        let progress = std::mem::replace(&mut self.timeouts.progress, holds_input.then_some(0));
        let what = if holds_input && progress.is_some_and(|moved| moved < SWEEP_PROGRESS_MIN) {
            "an unfinished frame"
        } else if self.has_stalled_with_output(cx) {
            "unread output"
        } else {
            return;
        };
        self.end(CloseReason::Stuck(format!("it has stalled with {what} while memory is short")), cx);
    }

    /// A peer that has had more than one delivery may be working on an earlier one. So it gets more time, and its
    /// large message counts only while another connection waits for that room.
    fn has_stalled_with_output(&mut self, cx: &mut Context) -> bool {
        let may_be_working = self.deliveries > 1;
        let claim = self.claim.as_ref().filter(|claim| claim.is_holding());
        let is_over_budget = cx.output.is_spent() && self.charged_output > 2 * WATERMARK;
        let holds_output = claim.is_some_and(|claim| cx.large.is_in_the_way(claim))
            || (is_over_budget && !(may_be_working && claim.is_some() && self.replies_len <= 2 * WATERMARK));
        let timeouts = &mut self.timeouts;
        if std::mem::take(&mut timeouts.written) as usize == SWEEP_PROGRESS_MIN || !holds_output {
            timeouts.stalled_sweeps = 0;
        }
        timeouts.stalled_sweeps = timeouts.stalled_sweeps.saturating_add(holds_output.into());
        let has_stalled = timeouts.stalled_sweeps > if may_be_working { cx.large.stall_timeout() } else { 1 };
        if has_stalled && may_be_working {
            cx.large.note_timed_out(cx.clock.active_time());
        }
        has_stalled
    }
}

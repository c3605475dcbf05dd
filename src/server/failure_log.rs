//! Logs failed connections, with a rate limit so that peers cannot flood the log.

use std::fmt;

use super::clock::{Tick, Timer, Timers};

const LINES_PER_PERIOD_MAX: u32 = 100;
const PERIOD: Tick = 60_000;

#[derive(Default)]
pub struct FailureLog {
    period_end: Tick,
    count: u32,
}

impl FailureLog {
    pub fn log(&mut self, now: Tick, timers: &mut Timers, line: fmt::Arguments<'_>) {
        if now >= self.period_end {
            self.sum_up(now);
            self.period_end = now + PERIOD;
        }
        self.count = self.count.saturating_add(1);
        if self.count <= LINES_PER_PERIOD_MAX {
            return log::warn!("{line}");
        }
        if self.count == LINES_PER_PERIOD_MAX + 1 {
            log::warn!("too many connections are failing: for up to a minute, they are only counted");
            timers.set(self.period_end, Timer::FailureLog);
        }
        log::debug!("{line}");
    }

    pub fn sum_up(&mut self, now: Tick) {
        if now >= self.period_end
            && let left_out @ 1.. = std::mem::take(&mut self.count).saturating_sub(LINES_PER_PERIOD_MAX)
        {
            log::warn!("{left_out} more connections failed within a minute");
        }
    }
}

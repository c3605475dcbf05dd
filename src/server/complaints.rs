//! Logs failed connections, with a rate limit so that peers cannot flood the log.

use std::fmt;

use super::clock::{Alarm, Alarms, Tick};

const LINES_PER_PERIOD_MAX: u32 = 100;
const PERIOD: Tick = 60_000;

#[derive(Default)]
pub struct Complaints {
    period_end: Tick,
    count: u32,
}

impl Complaints {
    pub fn log(&mut self, now: Tick, alarms: &mut Alarms, line: fmt::Arguments<'_>) {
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
            alarms.set(self.period_end, Alarm::Complaints);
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

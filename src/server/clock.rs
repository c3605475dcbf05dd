//! The loop's clock and its timers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use crate::command::Millis;

/// Milliseconds since the server started.
pub type Tick = u64;

pub const NEVER: Tick = Tick::MAX;

/// The shortest delay that counts as a stall. Anything shorter is the ordinary cost of work and of
/// scheduling.
const STALL_MIN: Tick = 100;

pub fn ticks(duration: Duration) -> Tick {
    duration.as_millis().try_into().unwrap_or(NEVER)
}

pub fn wall_time() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// A time on a clock that stops while the loop is stalled. Peers' timeouts use it, so that a stall of the
/// broker never times a peer out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActiveTime(Tick);

impl ActiveTime {
    pub fn plus(self, span: Tick) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// The clock is read twice a turn and cached, so that nothing else has to ask the system for the time.
pub struct Clock {
    origin: Instant,
    now: Tick,
    /// The same reading as `now`, to the nanosecond.
    pub exact: Duration,
    wall: Millis,
    stalled: Tick,
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: Instant::now(), now: 0, exact: Duration::ZERO, wall: wall_time(), stalled: 0 }
    }

    pub fn now(&self) -> Tick {
        self.now
    }

    pub fn wall(&self) -> Millis {
        self.wall
    }

    pub fn active_time(&self) -> ActiveTime {
        ActiveTime(self.now - self.stalled)
    }

    /// Returns the tick at which `moment` comes, unless the loop stalls before then.
    pub fn tick_of(&self, moment: ActiveTime) -> Tick {
        moment.0.saturating_add(self.stalled)
    }

    /// Reads the system's time, unlike [`Self::now`], which returns the cached reading.
    pub fn peek(&self) -> Tick {
        ticks(self.origin.elapsed())
    }

    /// Updates the cached time. Returns the length of the stall, if this reading comes much later than `due`.
    pub fn advance(&mut self, due: Tick) -> Option<Duration> {
        (self.wall, self.exact) = (wall_time(), self.origin.elapsed());
        self.advance_to(ticks(self.exact), due)
    }

    /// Puts the clock forward by `span`, from the next reading on.
    #[cfg(test)]
    pub fn skip(&mut self, span: Tick) {
        self.origin -= Duration::from_millis(span);
    }

    fn advance_to(&mut self, now: Tick, due: Tick) -> Option<Duration> {
        let delay = now.saturating_sub(due.max(self.now));
        self.now = now;
        (delay >= STALL_MIN).then(|| {
            self.stalled += delay;
            Duration::from_millis(delay)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The connection in this slot has a deadline to check.
    Connection(u32),
    /// A listener ran out of descriptors.
    Accept,
    Announce(usize),
    FailureLog,
    /// The addresses of a broker to dial may have been found.
    #[cfg(feature = "network")]
    Lookup(usize),
    /// The buffers are over their budget.
    Sweep,
    /// A suspended master has kept its last clients for long enough.
    #[cfg(feature = "postgres")]
    Suspension,
    TakeOver,
}

#[derive(Default)]
pub struct Timers(BTreeSet<(Tick, Timer)>);

impl Timers {
    pub fn set(&mut self, at: Tick, timer: Timer) {
        if at != NEVER {
            self.0.insert((at, timer));
        }
    }

    pub fn cancel(&mut self, at: Tick, timer: Timer) {
        self.0.remove(&(at, timer));
    }

    #[cfg(feature = "postgres")]
    pub fn cancel_all(&mut self, is_cancelled: impl Fn(Timer) -> bool) {
        self.0.retain(|(_, timer)| !is_cancelled(*timer));
    }

    pub fn next(&self) -> Tick {
        self.0.first().map_or(NEVER, |(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Tick) -> Option<Timer> {
        if self.next() <= now { self.0.pop_first().map(|(_, timer)| timer) } else { None }
    }
}

/// Delays `at` by up to a sixteenth of the wait, so that the timers of many connections share a wake-up.
pub fn coarsen(at: Tick, now: Tick) -> Tick {
    let grain = 1 << (at.saturating_sub(now) / 16).max(1).ilog2();
    at.checked_next_multiple_of(grain).unwrap_or(NEVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_postpones_the_deadlines_of_peers_by_its_length() {
        let mut clock = Clock::new();
        let deadline = clock.active_time().plus(30_000);
        assert_eq!(clock.advance_to(1_010, 1_000), None);
        assert_eq!(clock.tick_of(deadline), 30_000);
        assert_eq!(clock.advance_to(61_010, 1_010), Some(Duration::from_secs(60)));
        assert_eq!(clock.tick_of(deadline), 90_000);
    }

    #[test]
    fn a_stall_counts_once_and_sleep_not_at_all() {
        let mut clock = Clock::new();
        assert_eq!(clock.advance_to(5_000, NEVER), None);
        assert!(clock.advance_to(9_000, 5_000).is_some());
        assert_eq!(clock.advance_to(9_001, 6_000), None, "the timer at 6 s fell within the stall");
    }

    #[test]
    fn ten_thousand_keep_alives_share_a_few_wake_ups() {
        let wake_ups: BTreeSet<Tick> = (0..10_000).map(|now| coarsen(now + 10_000, now)).collect();
        assert!(wake_ups.len() <= 21, "{}", wake_ups.len());
        assert!((0..5_000).all(|wait| (wait..=wait + wait / 16).contains(&coarsen(wait, 0))));
    }
}

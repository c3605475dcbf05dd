//! How long the loop's turns take.

use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Turns {
    /// The time spent in turns, without the waits for the disk.
    pub(super) busy: Duration,
    /// The longest turn of the previous window and of the current one. A scrape resets nothing, so two scrapers agree.
    longest: [Duration; 2],
    window_start: Duration,
}

impl Turns {
    /// `end` is a reading of the loop's clock.
    #[inline]
    pub fn add(&mut self, end: Duration, duration: Duration, waited: Duration) {
        let age = end.saturating_sub(self.window_start);
        if age >= WINDOW {
            let previous = if age < 2 * WINDOW { self.longest[1] } else { Duration::ZERO };
            (self.longest, self.window_start) = ([previous, Duration::ZERO], end);
        }
        self.busy += duration.saturating_sub(waited);
        self.longest[1] = self.longest[1].max(duration);
    }

    pub(super) fn longest(&self) -> Duration {
        self.longest[0].max(self.longest[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_turn_shows_for_one_to_two_minutes_and_a_wait_for_the_disk_is_not_work() {
        let (mut turns, seconds) = (Turns::default(), Duration::from_secs);
        turns.add(seconds(50), seconds(5), seconds(4));
        turns.add(seconds(110), seconds(1), seconds(0));
        assert_eq!((turns.longest(), turns.busy), (seconds(5), seconds(2)));
        turns.add(seconds(170), seconds(0), seconds(0));
        assert_eq!(turns.longest(), seconds(1));
    }
}

//! The seed loop that the store's tests and the simulator share.

use std::panic::{self, RefUnwindSafe};
use std::time::{Duration, Instant};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs `test` for the first `count` seeds. `WIRELOOP_SEED` picks one seed instead, and `WIRELOOP_SECONDS` goes
/// on for that long, from `WIRELOOP_SEED` if that is set too.
pub fn for_seeds(count: u64, test: impl Fn(u64) + RefUnwindSafe) {
    let (seed, start) = (variable("WIRELOOP_SEED"), Instant::now());
    let is_due = |done: &u64| match variable("WIRELOOP_SECONDS") {
        Some(seconds) => start.elapsed() < Duration::from_secs(seconds),
        None => *done < seed.map_or(count, |_| 1),
    };
    let clean = (0..).take_while(is_due).map(|done| seed.unwrap_or(0) + done).inspect(|&seed| {
        assert!(panic::catch_unwind(|| test(seed)).is_ok(), "replay this failure with WIRELOOP_SEED={seed}");
    });
    println!("{} seeds were clean", clean.count());
}

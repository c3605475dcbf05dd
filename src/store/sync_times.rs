//! How long the journal's syncs have taken.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncTimes {
    /// The syncs that took no longer than each bound, and longer than the one before. The last is for all slower ones.
    pub buckets: [u64; Self::BOUNDS_MICROS.len() + 1],
    pub sum: Duration,
    /// The part of `sum` for which the loop has stood still.
    pub waited: Duration,
}

impl SyncTimes {
    pub const BOUNDS_MICROS: [u32; 14] = [
        100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
        5_000_000,
    ];

    pub fn add(&mut self, time: Duration) {
        self.buckets[Self::BOUNDS_MICROS.partition_point(|bound| u128::from(*bound) < time.as_micros())] += 1;
        self.sum += time;
    }
}

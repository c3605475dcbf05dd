//! The real broker on the real journal, with a simulated clock, disk and clients.
//!
//! A seed decides everything: what the [`client`]s do, and when the [`world`] drops a connection, kills the broker,
//! cuts the power, fails a sync or fills the disk. The [`ledger`] sees only what clients see, and checks that
//! against the promises. Each seed runs twice, with the broker's fast paths on and off, and both runs must give the
//! same output. `docs/contributing.md` says how to replay a seed and how to run for longer.

mod client;
mod ledger;
mod transaction;
mod world;

#[test]
fn the_promises_hold_whatever_fails() {
    crate::store::for_seeds(300, |seed| crate::broker::assert_no_drift(|| world::World::new(seed).run()));
}

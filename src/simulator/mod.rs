//! The real broker on the real journal, with a simulated clock, disk and clients.
//!
//! A seed decides everything: the [`scenario`], what the [`client`]s do, and when the [`world`] drops a connection,
//! kills the broker, cuts the power, fails a sync or fills the disk. The [`ledger`] sees only what clients see, and
//! checks that against the promises. [`limits`] checks disk space, memory and work in every turn.
//!
//! Each seed runs twice, with the broker's fast paths on and off, and both runs must give the same output.
//! `docs/contributing.md` says how to replay a seed and how to run for longer.

mod client;
mod consumer;
#[cfg(feature = "mqtt")]
mod devices;
mod ledger;
mod limits;
mod names;
mod network;
#[cfg(feature = "admin")]
mod operator;
#[cfg(feature = "postgres")]
mod pair;
mod producer;
mod scenario;
mod transaction;
mod units;
mod world;

use std::env;
use std::sync::LazyLock;

/// Prints an event, if a single seed is being replayed.
fn trace(event: std::fmt::Arguments<'_>) {
    static IS_REPLAY: LazyLock<bool> =
        LazyLock::new(|| env::var_os("WIRELOOP_SEED").is_some() && env::var_os("WIRELOOP_SECONDS").is_none());
    if *IS_REPLAY {
        println!("{event}");
    }
}

#[test]
fn the_promises_hold_whatever_fails() {
    crate::store::for_seeds(200, |seed| crate::broker::assert_no_drift(|| world::World::new(seed).run()));
}

#[cfg(feature = "postgres")]
#[test]
fn two_brokers_on_a_database_act_as_one_through_lost_answers_pauses_and_partitions() {
    crate::store::for_seeds(100, |seed| world::World::on_database(seed).run_pair());
}

#[cfg(feature = "mqtt")]
#[test]
fn mqtt_delivers_exactly_once_at_qos_2_and_at_least_once_at_qos_1_whatever_fails() {
    crate::store::for_seeds(60, devices::run);
}

/// These seeds reach states that are too rare for the usual run.
#[test]
fn a_full_store_moves_a_large_dead_letter_rests_while_it_waits_and_counts_every_spilled_copy() {
    [470, 1295, 3399].into_iter().for_each(|seed| drop(world::World::new(seed).run()));
}

#[test]
fn workers_that_feed_their_own_full_queue_do_not_wait_for_each_other() {
    [683, 4261, 4384, 20_196].into_iter().for_each(|seed| drop(world::World::new(seed).run()));
}

#[test]
fn a_new_wildcard_subscription_gets_a_blocked_commit_before_the_producers_later_sends() {
    world::World::new(1987).run();
}

#[test]
fn a_poison_message_that_cannot_fit_twice_comes_again_after_a_restart() {
    world::World::new(5427).run();
}

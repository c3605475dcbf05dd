//! The rules, tried through commands on a clock of our own. What a stock client can show is in `tests/jms`.

mod access;
mod acks;
mod audit;
#[cfg(feature = "network")]
mod bridges;
mod dead_letters;
mod disorder;
mod flow;
mod full_store;
mod groups;
mod late_syncs;
mod lock_outs;
mod memory;
mod options;
mod policies;
mod reloads;
mod rig;
mod routing;
mod runs;
mod schedule;
mod selectors;
mod slow;
mod transactions;
mod turns;
mod watched;

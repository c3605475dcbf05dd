//! The rules, tried through commands on a clock of our own. What a stock client can show is in `tests/jms`.

mod access;
mod defects;
mod disorder;
mod flow;
mod policies;
mod rig;
mod routing;
mod runs;
mod schedule;
mod transactions;
mod watched;

//! What operators see and do. An operation whose cost grows with the broker is a value that its caller advances by
//! one step in each turn.

#[cfg(feature = "admin")]
mod actions;
#[cfg(feature = "admin")]
mod age;
#[cfg(feature = "admin")]
mod blocked;
#[cfg(feature = "admin")]
mod diagnosis;
#[cfg(feature = "admin")]
mod jobs;
#[cfg(feature = "admin")]
mod letters;
#[cfg(feature = "admin")]
mod listing;
mod load;
mod measure;
#[cfg(feature = "admin")]
mod messages;
#[cfg(feature = "admin")]
mod operations;
mod pass;
mod purge;
mod requests;
#[cfg(feature = "admin")]
mod senders;
mod statistics;
#[cfg(feature = "admin")]
mod tap;
#[cfg(feature = "admin")]
mod views;
#[cfg(feature = "admin")]
mod visits;

pub use self::load::Load;
pub use self::pass::{Choice, Pass};
pub(super) use self::requests::StatisticsRequests;
pub(super) use self::statistics::is_statistics;
#[cfg(feature = "admin")]
pub use self::{
    letters::{cause_of_dead_letter, origin_of_dead_letter},
    listing::Listed,
    load::percent,
    operations::{Browse, Fate, Found, Place, Sweep, Unscheduling},
    views::*,
};
#[cfg(feature = "admin")]
pub(super) use self::{
    senders::Senders,
    tap::{Inboxes, Tap},
};
#[cfg(all(feature = "admin", feature = "network"))]
pub use super::network::BridgeView;
#[cfg(feature = "admin")]
pub use super::scheduler::JobKey;

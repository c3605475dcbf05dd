//! What operators see and do. Whatever grows with the broker is a value that its caller steps once per turn.

#[cfg(feature = "admin")]
mod diagnosis;
mod load;
#[cfg(feature = "admin")]
mod messages;
#[cfg(feature = "admin")]
mod orders;
mod statistics;
#[cfg(feature = "admin")]
mod views;

pub(super) use self::statistics::{State, answer_statistics, is_statistics, work};
#[cfg(feature = "admin")]
pub use self::{
    messages::{Browse, Choice, Fate, Found, Sweep},
    orders::Unscheduling,
    views::*,
};

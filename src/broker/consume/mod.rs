//! The way of a message out of the broker: subscriptions, dispatch, pulls, acks, expiry and dead letters.

mod acks;
mod close;
mod closings;
mod dead_letter;
mod dispatch;
mod durable;
mod durables;
mod expiry;
mod failure;
mod failures;
mod pull;
mod subscribe;

pub use closings::{Closings, LastSeen};
#[cfg(feature = "admin")]
pub use dead_letter::ORIGINAL_EXPIRATION;
pub use durables::Durables;
pub use failures::Failures;
pub use subscribe::compile_selector;

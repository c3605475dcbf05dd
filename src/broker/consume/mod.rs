//! The way of a message out of the broker: subscriptions, dispatch, pulls, acks, expiry and dead letters.

mod acks;
mod close;
mod dead_letter;
mod dispatch;
mod durable;
mod durables;
mod expiry;
mod failure;
mod failures;
#[cfg(feature = "amqp")]
mod links;
mod pull;
mod recipients;
mod slow;
mod steps;
mod subscribe;
mod visited;

pub use durables::Durables;
pub use failures::{Cause, Failures};
#[cfg(any(feature = "admin", feature = "network"))]
pub use recipients::RECIPIENTS;
pub use steps::{ConsumerSteps, LastSeen};
pub use subscribe::compile_selector;
#[cfg(feature = "admin")]
pub use {dead_letter::ORIGINAL_EXPIRATION, recipients::ORIGINAL_SEQUENCE, visited::VISITED};

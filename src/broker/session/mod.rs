//! MQTT's sessions and wills. A session that outlives its connection is *stored*: its subscriptions and its packets at
//! QoS 2 are entries in the store, and change in the same commit as the messages that they concern.

mod entries;
mod lifecycle;
#[cfg(feature = "admin")]
mod listing;
mod state;
mod wills;

pub use state::Sessions;

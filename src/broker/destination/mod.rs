//! Queues and topics: how they are found, created and removed, and what is counted and retained for each.

mod caps;
mod control;
mod counters;
mod destinations;
mod feeds;
mod last_value;
mod lifecycle;
mod policy;
mod retention;
mod segments;
mod state;
mod subscription_index;
mod virtual_topic;

pub use counters::{Counters, Waits};
pub use destinations::{Destinations, checked_members, covers};
pub use feeds::Feed;
pub use last_value::{LastValues, is_marked_to_retain, is_retained};

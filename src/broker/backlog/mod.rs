//! Backlogs and their consumers.
//!
//! A *backlog* is one reader's view of a destination's log. A queue has one backlog, and a topic has one for each
//! subscription. A backlog holds sequence numbers, and loads the messages when it dispatches them. A consumer has a
//! *binding* to each backlog that it reads. Nothing in this folder knows of `Broker`.

mod ack_index;
mod authorization;
mod bindings;
mod bodies;
mod browse;
mod chunks;
mod congestion;
mod consumer;
mod consumers;
mod convoy;
mod correlation;
mod deferred;
mod delivered;
mod dispatch;
mod duplicates;
mod expiry;
mod group_share;
mod groups;
mod in_flight;
mod lane;
mod lru;
mod ownership;
mod pace;
mod paging;
mod policy;
mod pulls;
mod ready;
mod revisit;
mod role;
mod route;
mod share;
mod state;
mod stream;
mod survey;
mod unacknowledged;

pub use authorization::Authorization;
pub use bindings::Interest;
pub use browse::{Browse, Browsed};
pub use consumer::{Consumer, Pull, Reading};
pub use consumers::Consumers;
pub use deferred::{Source, Work};
pub use dispatch::{Dispatching, Outcome, Reject};
pub use duplicates::FAILURE_CAUSE;
pub use group_share::GroupShare;
pub use in_flight::InFlightList;
pub use lane::Slot;
pub use pace::Pace;
pub use ready::ReadyLists;
pub use role::{Durable, Filter, Role};
#[cfg(feature = "network")]
pub use route::Passage;
pub use route::Route;
pub use state::{Backlog, Backlogs};
pub use survey::Survey;
pub use unacknowledged::InFlight;

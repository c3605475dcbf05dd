//! The way of a message into the broker: admission, flow control, the audit of resends, and routing.

mod admission;
mod audit;
mod audit_id;
mod buffers;
mod edits;
mod flow;
#[cfg(feature = "network")]
mod forwarded;
mod parking;

mod route;
mod send;

pub use audit::Audit;
pub use buffers::RoutingBuffers;
pub use parking::Parking;

#[cfg(feature = "network")]
pub use audit_id::{destination_hash, hash_on};
pub use send::Admitted;

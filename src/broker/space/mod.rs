//! The one ledger of the store's space, the quotas of destinations, and everything that waits for either.
//!
//! Every rule that writes a message or metadata asks here first, with every copy counted. There are two kinds of
//! request. A *send* adds to the store, and must leave the store's room for moves alone. A *move* releases a message as
//! it writes another: a firing, a dead letter, a worker's commit. It may use that room, so a full store can be drained.

mod ledger;
mod room;
mod shortage;
mod waiters;
mod wake;

pub use ledger::{Ledger, Source, Step};
pub use room::size_max;
pub use shortage::{Lack, Shortage};
pub use waiters::{Resource, Waiter, Waiters};

//! The store, the ids, and the output that waits for a sync.
//!
//! Only this folder commits the store or asks what is durable. The rest of the broker changes the store through a
//! [`StoreHandle`], which offers neither.

mod ids;
mod output;
mod store;
mod sync;
#[cfg(feature = "admin")]
mod upkeep;

pub use ids::Ids;
pub use output::{CommitNumber, Held, Output, PendingOutput};
pub use store::{Releases, StoreHandle, key_hash, summary_of};

//! Local and XA transactions. All that a transaction does takes effect in one commit of the store.

mod control;
mod room;
mod sends;
mod staging;
mod state;

pub use sends::Grant;
pub use state::Transactions;

//! Local and XA transactions. All that a transaction does takes effect in one commit of the store.

mod control;
mod sends;
mod staging;
mod state;

pub use state::Transactions;

//! The message.

pub mod exports {}

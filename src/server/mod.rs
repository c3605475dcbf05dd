//! The server.

pub mod exports {}

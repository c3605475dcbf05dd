//! The errors that a frame can cause.

use std::fmt;

use crate::command::Text;

/// An error that closes the connection. Its `ERROR` frame has already been written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal(pub String);

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The reason may quote the client.
        fmt::Display::fmt(&Text::from(&*self.0), f)
    }
}

impl std::error::Error for Fatal {}

/// The reason for an `ERROR` frame. As in ActiveMQ, most refusals leave the connection open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    pub is_fatal: bool,
}

impl Refusal {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_fatal: false }
    }

    pub fn fatal(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_fatal: true }
    }
}

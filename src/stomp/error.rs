//! The two ways in which a frame can fail.

use std::fmt;

use crate::command::Text;

/// Ends the connection. The `ERROR` frame that says so has been written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal(pub String);

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The reason may quote the client.
        fmt::Display::fmt(&Text::from(&*self.0), f)
    }
}

impl std::error::Error for Fatal {}

/// What an `ERROR` frame will say. As in ActiveMQ, most leave the connection open.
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

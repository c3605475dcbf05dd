//! The errors that a frame can cause.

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

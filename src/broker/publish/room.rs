//! The room that a send asks for, and why it may not get it.

use std::fmt;
use std::sync::Arc;

use crate::broker::table::DestinationKey;
use crate::command::Message;
use crate::config::Policy;

/// What a send asks of the store.
#[derive(Clone, Copy)]
pub enum Claim {
    /// The send needs room only if one of its backlogs would store it.
    AsTargetsNeed,
    /// The send needs room in any case, on top of `beside` bytes that its transaction will write.
    Stored { beside: usize },
    /// The send's transaction takes out as much as it puts in. Holding it back would keep a full broker from draining.
    Replacement,
}

/// Why a send has to wait.
pub struct Shortage {
    /// The destination is `None` for a commit.
    pub destination: Option<DestinationKey>,
    /// The policy decides whether the send waits or fails.
    pub policy: Arc<Policy>,
    pub lack: Lack,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Store,
    MaxMessages,
    MaxBytes,
}

impl fmt::Display for Lack {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Store => "the store is full",
            Self::MaxMessages => "it has reached max_messages",
            Self::MaxBytes => "it has reached max_bytes",
        })
    }
}

/// Estimates [`Message::footprint`], at less cost.
#[inline]
pub fn rough_footprint(message: &Message) -> usize {
    message.payload_len() + 2 * size_of::<Message>()
}

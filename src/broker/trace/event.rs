//! What can happen to a message.

#![cfg_attr(not(feature = "admin"), expect(dead_code, reason = "only the admin port reads events"))]

use crate::broker::consume::Cause;
use crate::broker::peer::PeerId;
use crate::broker::space::Lack;
use crate::command::{Destination, Failure, Millis};

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// An operator's send has no peer.
    Accepted(Option<PeerId>),
    Refused(PeerId, &'a Failure),
    Blocked(PeerId, Lack),
    Scheduled(Millis),
    Routed,
    Stored,
    Dispatched(PeerId),
    Expired,
    DeadLettered(&'a Destination, &'a Cause),
    Dropped(Loss, Option<PeerId>),
}

/// Why a message is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    NoSubscriber,
    NoMatch,
    NoConsumerQueue,
    NoTarget,
    Duplicate,
    PendingLimit,
    Expired,
    Poison,
}

impl Loss {
    pub const ALL: [Self; 8] = [
        Self::NoSubscriber,
        Self::NoMatch,
        Self::NoConsumerQueue,
        Self::NoTarget,
        Self::Duplicate,
        Self::PendingLimit,
        Self::Expired,
        Self::Poison,
    ];

    pub fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Poison(_) => Self::Poison,
            Cause::Expired => Self::Expired,
            Cause::Duplicate => Self::Duplicate,
            Cause::Discarded => Self::PendingLimit,
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn reason(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NoSubscriber => ("no_subscriber", "the topic has no subscriber"),
            Self::NoMatch => ("no_match", "no subscriber's selector matches it"),
            Self::NoConsumerQueue => {
                ("no_consumer_queue", "the virtual topic has no consumer queue that takes it")
            }
            Self::NoTarget => {
                ("no_target", "no target of the composite takes it, or its temporary destination is gone")
            }
            Self::Duplicate => ("duplicate", "it is a duplicate of a message that the broker has had"),
            Self::PendingLimit => ("pending_limit", "a slow subscriber has reached its pending limit"),
            Self::Expired => ("expired", "it has expired"),
            Self::Poison => ("poison", "a consumer has given up on it"),
        }
    }
}

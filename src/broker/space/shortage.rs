//! Why a send or a move cannot go ahead.

use std::fmt;

use super::waiters::Resource;
use crate::broker::table::{BacklogKey, DestinationKey, TransactionKey};

pub struct Shortage {
    pub lack: Lack,
    /// The destination that cannot take the message. A commit as a whole has none.
    pub destination: Option<DestinationKey>,
    /// The backlog that is at its quota, or whose consumers could make room in a full store.
    pub backlog: Option<BacklogKey>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    /// The store is full until consumers take messages out.
    Store,
    /// A move has to wait until the store has reclaimed what earlier moves left behind.
    Reclaim,
    /// The send or its transaction would not fit even into an empty store.
    Capacity,
    /// The room is held by transactions that wait for room themselves.
    Deadlock,
    /// A worker's staged sends have used up the room for moves, so waiting would stop all other moves.
    LargeBatch,
    MaxMessages,
    MaxBytes,
    /// The producer's earlier messages are in a committed transaction that is still being routed.
    Commit(TransactionKey),
}

impl Lack {
    pub fn is_quota(self) -> bool {
        matches!(self, Self::MaxMessages | Self::MaxBytes)
    }

    /// Whether the lack concerns some destinations only, so that sends to others can go ahead.
    pub fn is_local(self) -> bool {
        self.is_quota() || matches!(self, Self::Commit(_))
    }

    /// Whether only consumers can help. The other waits end by themselves.
    pub fn is_full(self) -> bool {
        !matches!(self, Self::Reclaim | Self::Commit(_))
    }
}

impl Shortage {
    pub fn of(lack: Lack) -> Self {
        Self { lack, destination: None, backlog: None }
    }

    /// Returns what has to change before another try can succeed. The first is the cause, and the second may help.
    pub fn resources(&self) -> [Option<Resource>; 2] {
        let backlog = self.backlog.map(Resource::Backlog);
        match self.lack {
            Lack::MaxMessages | Lack::MaxBytes => [backlog, None],
            Lack::Commit(transaction) => [Some(Resource::Transaction(transaction)), None],
            Lack::Store | Lack::Reclaim | Lack::Capacity | Lack::Deadlock | Lack::LargeBatch => {
                [Some(Resource::Store), backlog]
            }
        }
    }
}

impl fmt::Display for Lack {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Store => "the store is full (limits.disk, or the device)",
            Self::Reclaim => "the store is full, and is reclaiming space",
            Self::Capacity => "it can never fit in the store",
            Self::Deadlock => {
                "the store or the queue is full, and its room is held by transactions that wait for more"
            }
            Self::LargeBatch => "the store is full, and has room only for smaller transactions",
            Self::MaxMessages => "it has reached max_messages",
            Self::MaxBytes => "it has reached max_bytes",
            Self::Commit(_) => "an earlier transaction of the producer is still waiting for room",
        })
    }
}

//! A command on its way to its answer.

use crate::broker::peer::PeerId;
use crate::command::{Header, Message, TransactionId};
use crate::store::Mark;

/// What the broker needs to answer a command after the command itself has been consumed.
pub struct Request {
    pub peer: PeerId,
    pub header: Header,
    /// The transaction of a command that asks for no answer. If the command fails, it becomes rollback-only.
    pub transaction: Option<TransactionId>,
    /// The store's mark before the command. If the mark has moved, the answer waits for a sync.
    pub mark: Mark,
}

impl Request {
    #[inline(always)]
    pub fn for_send(peer: PeerId, message: &Message, mark: Mark) -> Self {
        let transaction =
            message.transaction_id.as_ref().filter(|_| !message.header.response_required).cloned();
        Self { peer, header: message.header, transaction, mark }
    }
}

/// The result of a command that did not fail.
pub enum Reply {
    Done,
    /// The vote of a prepared XA branch.
    Vote(i32),
    /// A bridge has sent a message that the broker has already.
    #[cfg(feature = "network")]
    Duplicate,
    /// The XA branches that a recovery lists.
    InDoubt(Vec<TransactionId>),
    /// The command is unfinished, and the rule that finishes it will answer it.
    Later,
}

/// A command that takes several turns. Until `Broker::resume` answers it, its client is left unread.
#[derive(Clone, Copy)]
pub enum Wait {
    /// A login waits for its hashed password to be checked, or for the host's authenticator.
    Login(Header),
    /// A commit waits for its staged sends to be routed.
    Commit(Header),
    /// A request to the scheduler waits for its pass over the jobs.
    Scheduler(Header),
    /// The client's changes must be durable before it may add to them.
    Sync,
    /// The client's last command has been answered, but the turn's budget is spent.
    NextTurn,
}

impl Wait {
    pub(super) fn header(self) -> Header {
        match self {
            Self::Login(header) | Self::Commit(header) | Self::Scheduler(header) => header,
            Self::Sync | Self::NextTurn => Header::default(),
        }
    }
}

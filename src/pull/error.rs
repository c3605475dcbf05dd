//! What can go wrong in the pull model.

use std::fmt;

use crate::client;
use crate::command::Destination;
use crate::message::MessageError;
use crate::server::exports::ServerError;

/// Why a call of the pull model failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// `poll` was called before `attach_queue`.
    NotAttached,
    /// The consumer is attached to another queue.
    #[non_exhaustive]
    OtherQueue {
        /// The queue that the consumer is attached to.
        attached: String,
    },
    /// The name does not stand for one queue or topic: it is empty, or has a wildcard, a comma or a question
    /// mark.
    InvalidName(String),
    /// A retention policy dropped messages before this queue had read them. The next `poll` continues after
    /// them.
    #[non_exhaustive]
    Gap {
        /// The topic's name.
        topic: String,
        /// How many messages were missed.
        missed: u64,
    },
    /// The broker is not wireloop, and so does not know this model.
    NotWireloop,
    /// The broker in this process cannot start, for example because another has locked its directory.
    Open(ServerError),
    /// The broker refused or cannot be reached. The [`kind`](client::Error::kind) tells which.
    Broker(client::Error),
}

/// Positions are kept for single topics, so a name must not stand for several.
pub(super) fn check_name(destination: &Destination) -> Result<(), Error> {
    let name = destination.name();
    match name.is_empty()
        || name.as_bytes().contains(&b'?')
        || destination.is_wildcard()
        || destination.is_composite()
    {
        true => Err(Error::InvalidName(name.to_str().into_owned())),
        false => Ok(()),
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        Self::Broker(error)
    }
}

impl From<MessageError> for Error {
    fn from(error: MessageError) -> Self {
        Self::Broker(error.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAttached => f.write_str("the consumer has no queue; call attach_queue first"),
            Self::OtherQueue { attached } => {
                write!(
                    f,
                    "the consumer is attached to the queue {attached:?}; another queue needs another consumer"
                )
            }
            Self::InvalidName(name) => {
                write!(
                    f,
                    "{name:?} is not the name of one queue or topic; use no wildcard, comma or question mark"
                )
            }
            Self::Gap { topic, missed } => {
                write!(
                    f,
                    "retention dropped {missed} unread message(s) of the topic {topic:?}; poll again to go on"
                )
            }
            Self::NotWireloop => {
                f.write_str("the pull model needs a wireloop broker; for ActiveMQ, use wireloop::client")
            }
            Self::Open(cause) => cause.fmt(f),
            Self::Broker(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

//! The errors that the host program can receive.

use std::fmt;

use crate::command::{Failure, FailureKind};
use crate::message::Message;
use crate::store::StoreError;

/// Why a [`Server`](super::Server) could not start, has stopped, or refused the host's request.
///
/// The error displays as one sentence that names the cause.
#[derive(Clone, Debug)]
pub struct ServerError {
    kind: ServerErrorKind,
    text: String,
    unsent: Option<Box<Message>>,
}

/// Errors are equal if their kinds and their sentences are.
impl PartialEq for ServerError {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.text) == (other.kind, &other.text)
    }
}

impl Eq for ServerError {}

/// The sort of a [`ServerError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerErrorKind {
    /// The settings, or the certificates that they name, are faulty.
    Settings,
    /// An address could not be bound, or the system refused something else that the loop needs.
    System,
    /// Another broker has locked the data directory, or holds the lease of the database.
    Locked,
    /// The data directory or the database is unusable. A server that was running has stopped.
    Storage,
    /// There is no room, or a limit was reached. The same request may succeed later.
    Full,
    /// The request breaks a messaging rule, as an invalid selector does, or the interceptor has refused it.
    Refused,
    /// The server is on standby or has stopped, or the handle is closed or another server's.
    Closed,
}

impl ServerErrorKind {
    pub(super) fn because(self, text: impl fmt::Display) -> ServerError {
        ServerError { kind: self, text: text.to_string(), unsent: None }
    }
}

impl ServerError {
    /// Returns the kind of this error.
    pub fn kind(&self) -> ServerErrorKind {
        self.kind
    }

    /// Hands back the message that [`Server::send`](super::Server::send) or its receipt has refused with this error.
    pub fn into_message(self) -> Option<Message> {
        self.unsent.map(|message| *message)
    }

    pub(super) fn with_message(self, message: Message) -> Self {
        Self { unsent: Some(Box::new(message)), ..self }
    }

    pub(super) fn of_store(error: StoreError) -> Self {
        match error {
            StoreError::Locked { .. } => ServerErrorKind::Locked.because(error),
            #[cfg(feature = "postgres")]
            StoreError::Leased { .. } => ServerErrorKind::Locked.because(error),
            StoreError::Damaged { .. } => ServerErrorKind::Storage
                .because(format_args!("{error}; `wireloop store check` tells what a repair would save")),
            _ => ServerErrorKind::Storage.because(error),
        }
    }

    pub(super) fn of_failure(failure: Failure) -> Self {
        let is_full = failure.kind == FailureKind::ResourceAllocation;
        if is_full { ServerErrorKind::Full } else { ServerErrorKind::Refused }.because(failure)
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for ServerError {}

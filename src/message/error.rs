//! What can be wrong with a message or a destination.

use std::fmt;

use super::NAME_LEN_MAX;
use crate::command::Malformed;

/// Why a message cannot be read or sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageError {
    /// The body is of another type than was asked for.
    WrongBody {
        /// The type that was asked for, such as `"text"`.
        expected: &'static str,
        /// The type that the body has, such as `"map"`.
        found: &'static str,
    },
    /// The body is damaged, or would take too much memory once decoded. The message can still be forwarded.
    Unreadable(String),
    /// The part that is named here does not fit in the 65,535 bytes that OpenWire has for it.
    TooLong(&'static str),
    /// The text does not name a destination, for the reason given.
    InvalidDestination(String),
}

impl From<Malformed> for MessageError {
    fn from(cause: Malformed) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl fmt::Display for MessageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongBody { expected, found } => {
                write!(f, "the message's body is of type {found}, not {expected}")
            }
            Self::Unreadable(cause) => write!(f, "the message's body cannot be read: {cause}"),
            Self::TooLong(part) => write!(f, "{part} is longer than the limit of {NAME_LEN_MAX} bytes"),
            Self::InvalidDestination(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for MessageError {}

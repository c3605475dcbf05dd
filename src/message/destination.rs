//! Where a message goes.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::{MessageError, NAME_LEN_MAX};
use crate::command::{self, DestinationKind};

/// A queue or a topic. Cloning is cheap.
///
/// Names are ActiveMQ's: a consumer may use the wildcards `*` and `>`, and a comma joins several names.
///
/// ```
/// use wireloop::Destination;
///
/// assert_eq!("orders".parse(), Ok(Destination::queue("orders")));
/// assert_eq!("topic://prices.>".parse(), Ok(Destination::topic("prices.>")));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Destination(command::Destination);

impl Destination {
    /// A queue, which gives each message to one of its consumers.
    pub fn queue(name: &str) -> Self {
        Self(command::Destination::queue(name.trim_ascii()))
    }

    /// A topic, which gives each message to all of its subscribers.
    pub fn topic(name: &str) -> Self {
        Self(command::Destination::topic(name.trim_ascii()))
    }

    /// The name without `queue://` or `topic://`.
    pub fn name(&self) -> Cow<'_, str> {
        self.0.name().to_str()
    }

    /// Returns true if this is a queue, temporary or not.
    pub fn is_queue(&self) -> bool {
        self.0.is_queue()
    }

    /// Returns true if this is a topic, temporary or not.
    pub fn is_topic(&self) -> bool {
        self.0.is_topic()
    }

    /// Returns true if this destination ends with the connection that made it.
    pub fn is_temporary(&self) -> bool {
        self.0.is_temporary()
    }

    pub(crate) fn from_wire(destination: command::Destination) -> Self {
        Self(destination)
    }

    /// Converts to the wire type, and fails for a name that a broker cannot decode.
    pub(crate) fn to_wire(&self) -> Result<command::Destination, MessageError> {
        check_name(&self.0).map(|()| self.0.clone())
    }

    pub(crate) fn wire(&self) -> &command::Destination {
        &self.0
    }
}

pub(super) fn check_name(destination: &command::Destination) -> Result<(), MessageError> {
    match destination.name().as_bytes() {
        // Everything after a question mark is options, so such a name is empty too.
        [] | [b'?', ..] => Err(MessageError::InvalidDestination("a destination needs a name".into())),
        name if name.len() > NAME_LEN_MAX => Err(MessageError::TooLong("a destination's name")),
        _ => Ok(()),
    }
}

/// Reads `queue://orders`, `topic://prices` and their `temp-` forms. A bare name is a queue.
impl FromStr for Destination {
    type Err = MessageError;

    fn from_str(text: &str) -> Result<Self, MessageError> {
        let text = text.trim();
        let first_member = text.split(',').next().unwrap_or(text);
        let (scheme, name) = text.split_at(first_member.find("://").map_or(0, |at| at + "://".len()));
        let is_named = |kind: &DestinationKind| kind.scheme().eq_ignore_ascii_case(scheme);
        let kind = match DestinationKind::ALL.into_iter().find(is_named) {
            Some(kind) => kind,
            None if scheme.is_empty() => DestinationKind::Queue,
            None => {
                let advice = format!("{scheme:?} is no kind of destination: write queue:// or topic://");
                return Err(MessageError::InvalidDestination(advice));
            }
        };
        let destination = command::Destination::new(kind, name.trim_start());
        check_name(&destination).map(|()| Self(destination))
    }
}

/// Displays as in `queue://orders`, with control characters escaped.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

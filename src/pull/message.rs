//! OpenMessaging's bytes message.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::command::BodyKind;
use crate::message::{Destination, Message, MessageError, Value};

/// Headers travel as properties with this prefix on their names, so selectors can test them.
const HEADER_PREFIX: &str = "OMS_";

/// A body of bytes, with headers and properties. To a JMS client it is a persistent `BytesMessage`.
///
/// The header [`TOPIC`](Self::TOPIC) or [`QUEUE`](Self::QUEUE) names its destination.
#[derive(Clone, Debug)]
pub struct BytesMessage {
    pub(super) message: Message,
    pub(super) destination: Destination,
}

impl BytesMessage {
    /// The header that names the message's topic.
    pub const TOPIC: &str = "Topic";
    /// The header that names the message's queue.
    pub const QUEUE: &str = "Queue";

    /// Sets a header to an `i32`, an `i64`, an `f64` or a string. A string for [`TOPIC`](Self::TOPIC) or
    /// [`QUEUE`](Self::QUEUE) replaces the destination; any other value for them makes the send fail.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        match name {
            Self::TOPIC => self.destination = Destination::topic(value.as_str().unwrap_or_default()),
            Self::QUEUE => self.destination = Destination::queue(value.as_str().unwrap_or_default()),
            _ => self.message = self.message.with_property(&[HEADER_PREFIX, name].concat(), value),
        }
        self
    }

    /// Sets a property to an `i32`, an `i64`, an `f64` or a string. Names that start with `OMS_` are headers.
    #[must_use]
    pub fn with_property(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.message = self.message.with_property(name, value);
        self
    }

    /// The body. A JMS client's text comes as UTF-8; for its other bodies, see [`into_message`](Self::into_message).
    pub fn body(&self) -> Result<Cow<'_, [u8]>, MessageError> {
        match self.message.wire().kind {
            BodyKind::Empty => Ok(Cow::default()),
            BodyKind::Text => Ok(match self.message.as_text()? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
            _ => self.message.as_bytes(),
        }
    }

    /// The queue or topic, as the header names it.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The header of that name.
    pub fn header(&self, name: &str) -> Option<Value> {
        match name {
            Self::TOPIC | Self::QUEUE => {
                (name == self.destination_header()).then(|| self.destination.name().into())
            }
            _ => self.message.property(&[HEADER_PREFIX, name].concat()),
        }
    }

    /// All headers.
    pub fn headers(&self) -> BTreeMap<String, Value> {
        (self.message.properties().into_iter())
            .filter_map(|(name, value)| Some((name.strip_prefix(HEADER_PREFIX)?.to_owned(), value)))
            .chain([(self.destination_header().to_owned(), self.destination.name().into())])
            .collect()
    }

    /// The property of that name.
    pub fn property(&self, name: &str) -> Option<Value> {
        self.message.property(name)
    }

    /// All properties, without the headers.
    pub fn properties(&self) -> BTreeMap<String, Value> {
        let mut properties = self.message.properties();
        properties.retain(|name, _| !name.starts_with(HEADER_PREFIX));
        properties
    }

    /// The message as a JMS client sees it, with its id, its timestamp and any type of body.
    pub fn into_message(self) -> Message {
        self.message
    }

    fn destination_header(&self) -> &'static str {
        if self.destination.is_topic() { Self::TOPIC } else { Self::QUEUE }
    }
}

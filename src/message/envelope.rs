//! The message: its headers, its properties and access to its body.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::value::{ValueReader, count_prefix};
use super::{Body, Destination, MessageError, NAME_LEN_MAX, Value, body, destination};
use crate::command::{self, BodyKind, MessageId, Millis, ProducerId, Text, primitive};

/// A message to send, or one that was received.
///
/// A new message is persistent, has priority 4 and never expires. A received one can be sent on: its body and
/// properties stay byte for byte as they came, whether or not Rust can read them. Clones share the body.
///
/// ```
/// use wireloop::{Message, Value};
///
/// let order = Message::text("2 apples").with_property("price", 0.8).with_priority(7);
/// assert_eq!(order.as_text()?, "2 apples");
/// assert_eq!(order.property("price"), Some(Value::Double(0.8)));
/// # Ok::<(), wireloop::MessageError>(())
/// ```
#[derive(Clone)]
pub struct Message {
    wire: Box<command::Message>,
    /// The time to live, which becomes the expiration when the message is sent.
    time_to_live: Option<Duration>,
    /// The error of a part that could not be encoded. The send reports it, so that building needs no
    /// `Result`.
    encode_error: Option<Box<MessageError>>,
    tag: Option<Tag>,
}

/// Identifies the delivery of a received message. The message's id would not do, since a message can arrive
/// twice.
#[derive(Clone, Copy, Debug)]
pub struct Tag {
    pub consumer: i64,
    pub ordinal: u64,
}

/// Building.
impl Message {
    const DEFAULT_PRIORITY: i8 = 4;

    /// A message with any type of body.
    pub fn new(body: Body) -> Self {
        let mut message = Self::of(BodyKind::Empty, None);
        message.encode_error = body.encode(&mut message.wire).err().map(Box::new);
        message
    }

    /// A `TextMessage`.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::of(BodyKind::Text, Some(body::encode_text(text.as_ref())))
    }

    /// A `BytesMessage`.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self::of(BodyKind::Bytes, Some(bytes.into()))
    }

    /// A `MapMessage`.
    pub fn map<K: Into<String>, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        Self::new(Body::Map(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }

    fn of(kind: BodyKind, content: Option<Vec<u8>>) -> Self {
        let wire = command::Message {
            kind,
            content: content.map(Into::into),
            persistent: true,
            priority: Self::DEFAULT_PRIORITY,
            ..command::Message::default()
        };
        Self::from_wire(wire.into_box())
    }

    /// Replaces the body, and keeps the headers and the properties.
    #[must_use]
    pub fn with_body(mut self, body: Body) -> Self {
        (self.wire.content, self.wire.blob, self.wire.compressed) = (None, None, false);
        self.encode_error = body.encode(&mut self.wire).err().map(Box::new).or(self.encode_error);
        self
    }

    /// Sets a property, which selectors can test.
    #[must_use]
    pub fn with_property(mut self, name: &str, value: impl Into<Value>) -> Self {
        let key = Text::encode(name);
        let others = || self.wire.properties().map_while(Result::ok).filter(|(other, _)| *other != &*key);
        let count = others().count();
        let mut map = primitive::encode_map(others());
        match value.into().encode_entry(name, &mut map) {
            Ok(()) => {
                map[..4].copy_from_slice(&count_prefix(count + 1));
                self.wire.marshalled_properties = Some(map.into());
            }
            Err(encode_error) => self.encode_error = Some(Box::new(encode_error)),
        }
        self
    }

    /// Sets whether the message outlives a restart of the broker.
    #[must_use]
    pub fn with_persistence(mut self, is_persistent: bool) -> Self {
        self.wire.persistent = is_persistent;
        self
    }

    /// Sets the priority, from 0 to 9. Anything higher counts as 9.
    #[must_use]
    pub fn with_priority(mut self, priority: u8) -> Self {
        self.wire.priority = priority.min(9) as i8;
        self
    }

    /// Lets the message expire this long after it is sent. Zero means never, as in JMS.
    #[must_use]
    pub fn with_time_to_live(mut self, time_to_live: Duration) -> Self {
        self.time_to_live = Some(time_to_live);
        self
    }

    /// Sets `JMSCorrelationID`, which ties a reply to its request.
    #[must_use]
    pub fn with_correlation_id(mut self, id: &str) -> Self {
        self.wire.correlation_id = Some(id.into());
        self
    }

    /// Sets `JMSReplyTo`.
    #[must_use]
    pub fn with_reply_to(mut self, destination: &Destination) -> Self {
        self.wire.reply_to = Some(destination.wire().clone());
        self
    }

    /// Sets `JMSType`.
    #[must_use]
    pub fn with_jms_type(mut self, name: &str) -> Self {
        self.wire.jms_type = Some(name.into());
        self
    }

    /// Sets `JMSXGroupID`: a queue gives all messages of a group to one consumer.
    #[must_use]
    pub fn with_group_id(mut self, id: &str) -> Self {
        self.wire.group_id = Some(id.into());
        self
    }

    /// Sets `JMSXGroupSeq`. A negative number ends the group.
    #[must_use]
    pub fn with_group_sequence(mut self, sequence: i32) -> Self {
        self.wire.group_sequence = sequence;
        self
    }

    /// Compresses the body, as ActiveMQ's `useCompression` does. Receivers inflate it automatically.
    #[cfg(feature = "compression")]
    #[must_use]
    pub fn with_compression(mut self) -> Self {
        let wire = &mut *self.wire;
        if let Some(plain) = wire.content.as_mut().filter(|_| !wire.compressed) {
            let prefix = if wire.kind == BodyKind::Bytes { count_prefix(plain.len()).into() } else { vec![] };
            *plain = super::compression::deflate(prefix, plain).into();
            wire.compressed = true;
        }
        self
    }
}

/// Reading.
impl Message {
    /// Decodes the body, whatever its type.
    pub fn body(&self) -> Result<Body, MessageError> {
        Body::decode(&self.wire)
    }

    /// The body of a `TextMessage`, without a copy where possible.
    pub fn as_text(&self) -> Result<Cow<'_, str>, MessageError> {
        self.expect_body(BodyKind::Text).and_then(body::decode_text)
    }

    /// The body of a `BytesMessage`, without a copy unless it is compressed.
    pub fn as_bytes(&self) -> Result<Cow<'_, [u8]>, MessageError> {
        self.expect_body(BodyKind::Bytes).and_then(body::plain_content)
    }

    /// The body of a `MapMessage`.
    pub fn to_map(&self) -> Result<BTreeMap<String, Value>, MessageError> {
        ValueReader::default().map(&self.expect_body(BodyKind::Map).and_then(body::plain_content)?)
    }

    fn expect_body(&self, kind: BodyKind) -> Result<&command::Message, MessageError> {
        let (expected, found) = (body::kind_name(kind), body::kind_name(self.wire.kind));
        if self.wire.kind == kind { Ok(&self.wire) } else { Err(MessageError::WrongBody { expected, found }) }
    }

    /// The property of that name.
    pub fn property(&self, name: &str) -> Option<Value> {
        ValueReader::default().value(self.wire.property(&Text::encode(name))?).ok()
    }

    /// Returns all properties or, if the sender encoded them wrongly, those before the damage.
    pub fn properties(&self) -> BTreeMap<String, Value> {
        let mut reader = ValueReader::default();
        self.wire.properties().map_while(|entry| reader.entry(entry.ok()?).ok()).collect()
    }

    /// `JMSMessageID`, once the message has been sent.
    pub fn id(&self) -> Option<String> {
        self.wire.message_id.as_ref().map(MessageId::to_string)
    }

    /// Where a received message came from.
    pub fn destination(&self) -> Option<Destination> {
        self.wire.destination.clone().map(Destination::from_wire)
    }

    /// Where a message was before the broker moved it. For a dead letter, this is the queue or topic that it failed on.
    pub fn original_destination(&self) -> Option<Destination> {
        self.wire.original_destination.clone().map(Destination::from_wire)
    }

    /// Returns true if the message outlives a restart of the broker.
    pub fn is_persistent(&self) -> bool {
        self.wire.persistent
    }

    /// The priority, from 0 to 9.
    pub fn priority(&self) -> u8 {
        self.wire.clamped_priority()
    }

    /// When a received message was sent, by the sender's clock.
    pub fn timestamp(&self) -> Option<SystemTime> {
        system_time(self.wire.timestamp)
    }

    /// When a received message expires.
    pub fn expiration(&self) -> Option<SystemTime> {
        system_time(self.wire.expiration)
    }

    /// `JMSCorrelationID`.
    pub fn correlation_id(&self) -> Option<Cow<'_, str>> {
        self.wire.correlation_id.as_ref().map(Text::to_str)
    }

    /// `JMSReplyTo`.
    pub fn reply_to(&self) -> Option<Destination> {
        self.wire.reply_to.clone().map(Destination::from_wire)
    }

    /// `JMSType`.
    pub fn jms_type(&self) -> Option<Cow<'_, str>> {
        self.wire.jms_type.as_ref().map(Text::to_str)
    }

    /// `JMSXGroupID`.
    pub fn group_id(&self) -> Option<Cow<'_, str>> {
        self.wire.group_id.as_ref().map(Text::to_str)
    }

    /// `JMSXGroupSeq`, or 0.
    pub fn group_sequence(&self) -> i32 {
        self.wire.group_sequence
    }

    /// `JMSXUserID`: the sender's user name, if the broker records it.
    pub fn user_id(&self) -> Option<Cow<'_, str>> {
        self.wire.user_id.as_ref().map(Text::to_str)
    }

    /// How often the message was delivered before.
    pub fn redeliveries(&self) -> u32 {
        self.wire.redelivery_counter.try_into().unwrap_or(0)
    }
}

/// Converting.
impl Message {
    pub(crate) fn from_wire(wire: Box<command::Message>) -> Self {
        Self { wire, time_to_live: None, encode_error: None, tag: None }
    }

    pub(crate) fn into_received(self) -> Box<command::Message> {
        self.wire
    }

    pub(crate) fn tagged(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub(crate) fn tag(&self) -> Option<Tag> {
        self.tag
    }

    pub(crate) fn wire(&self) -> &command::Message {
        &self.wire
    }

    /// Sets all properties in one pass.
    #[cfg(feature = "cli")]
    pub(crate) fn with_properties(mut self, properties: &BTreeMap<String, Value>) -> Self {
        let mut map = count_prefix(properties.len()).to_vec();
        let outcome = properties.iter().try_for_each(|(name, value)| value.encode_entry(name, &mut map));
        self.encode_error = outcome.err().map(Box::new).or(self.encode_error);
        self.wire.marshalled_properties = (!properties.is_empty()).then(|| map.into());
        self
    }

    /// Makes the send keep every field, and show `id` as the `JMSMessageID`. The message still gets a number from its new
    /// producer, so no broker takes it for a resend.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_identity(&mut self, id: Option<Text>) -> &mut command::Message {
        self.wire.message_id = Some(MessageId { text_view: id, ..MessageId::default() });
        &mut self.wire
    }

    /// Returns the message as a producer sends it, without the fields that an earlier send or delivery has
    /// set.
    pub(crate) fn into_wire(
        self,
        destination: &Destination,
        (producer, sequence): (&ProducerId, i64),
        now: Millis,
    ) -> Result<Box<command::Message>, MessageError> {
        self.check()?;
        let mut wire = self.wire;
        let (text_view, timestamp) = match wire.message_id.take() {
            None => (None, now),
            Some(MessageId { producer_id: None, text_view, .. }) => (text_view, wire.timestamp),
            Some(_) => {
                *wire = with_authored_part(command::Message::default(), *wire);
                (None, now)
            }
        };
        wire.destination = Some(destination.to_wire()?);
        wire.producer_id = Some(producer.clone());
        wire.message_id = Some(MessageId { text_view, ..MessageId::new(producer, sequence) });
        wire.timestamp = timestamp;
        wire.expiration = self.time_to_live.map_or(wire.expiration, |life| expiration(life, now));
        Ok(wire)
    }

    /// Returns the message as it takes the place of a send, whose ids, destination and transaction it gets.
    pub(crate) fn replacing(self, send: command::Message) -> Result<Box<command::Message>, MessageError> {
        self.check()?;
        let mut wire = self.wire;
        let unedited = send.original().is_some().then(|| send.clone());
        *wire = with_authored_part(send, *wire);
        if unedited.is_some_and(|unedited| unedited != *wire) {
            wire.forget_original();
        }
        if let Some(life) = self.time_to_live {
            let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as Millis);
            wire.expiration = expiration(life, now);
        }
        Ok(wire)
    }

    fn check(&self) -> Result<(), MessageError> {
        if let Some(encode_error) = &self.encode_error {
            return Err(MessageError::clone(encode_error));
        }
        let wire = &self.wire;
        let headers = [
            ("the correlation id", wire.correlation_id.as_ref()),
            ("the JMS type", wire.jms_type.as_ref()),
            ("the group id", wire.group_id.as_ref()),
            ("the blob's URL", wire.blob.as_ref().and_then(|blob| blob.remote_blob_url.as_ref())),
            ("the blob's type", wire.blob.as_ref().and_then(|blob| blob.mime_type.as_ref())),
            ("the user", wire.user_id.as_ref()),
            ("the id", wire.message_id.as_ref().and_then(|id| id.text_view.as_ref())),
        ];
        match headers.into_iter().find(|(_, text)| text.is_some_and(|text| text.len() > NAME_LEN_MAX)) {
            Some((header, _)) => Err(MessageError::TooLong(header)),
            None => {
                wire.reply_to.iter().chain(&wire.original_destination).try_for_each(destination::check_name)
            }
        }
    }
}

fn expiration(time_to_live: Duration, now: Millis) -> Millis {
    match time_to_live {
        Duration::ZERO => 0,
        life => now.saturating_add(life.as_millis().try_into().unwrap_or(Millis::MAX)),
    }
}

/// Takes the fields that the application chose from `wire`, and those that a client or a broker adds from `rest`.
fn with_authored_part(rest: command::Message, wire: command::Message) -> command::Message {
    command::Message {
        kind: wire.kind,
        blob: wire.blob,
        content: wire.content,
        compressed: wire.compressed,
        marshalled_properties: wire.marshalled_properties,
        data_structure: wire.data_structure,
        persistent: wire.persistent,
        priority: wire.priority,
        expiration: wire.expiration,
        correlation_id: wire.correlation_id,
        reply_to: wire.reply_to,
        jms_type: wire.jms_type,
        group_id: wire.group_id,
        group_sequence: wire.group_sequence,
        ..rest
    }
}

fn system_time(millis: Millis) -> Option<SystemTime> {
    let millis = u64::try_from(millis).ok().filter(|&millis| millis > 0)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.wire.content.as_ref().map_or(0, |content| content.len());
        f.debug_struct("Message")
            .field("id", &self.id())
            .field("destination", &self.destination())
            .field("properties", &self.properties())
            .field("body", &format_args!("{} of {len} bytes", body::kind_name(self.wire.kind)))
            .finish_non_exhaustive()
    }
}

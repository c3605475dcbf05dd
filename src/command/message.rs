//! The methods of a message, and the types that identify and deliver one.

use std::cell::RefCell;
use std::fmt;
use std::hint::cold_path;

use bytes::Bytes;

use super::primitive::{self, Entries, Primitive};
use super::{
    Blob, Cacheable, Command, ConsumerId, Described, Destination, Field, Malformed, Message, MessageId,
    Millis, Nested, ProducerId, Sink, Source, Text,
};

/// How `content` is laid out. The discriminants are the type codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    #[default]
    Empty = 23,
    Bytes,
    Map,
    Object,
    Stream,
    Text,
    Blob,
}

impl BodyKind {
    pub const FIRST_CODE: u8 = Self::Empty as u8;
    pub const LAST_CODE: u8 = Self::Blob as u8;
    const ALL: &[Self] =
        &[Self::Empty, Self::Bytes, Self::Map, Self::Object, Self::Stream, Self::Text, Self::Blob];

    #[inline]
    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code.wrapping_sub(Self::FIRST_CODE))).copied()
    }
}

impl Nested for Message {
    #[inline]
    fn code(&self) -> u8 {
        self.kind as u8
    }

    #[inline]
    fn read_fields<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Self, Malformed> {
        let mut message = Self::default();
        message.fill_as(code, source).map(|()| message)
    }

    #[inline]
    fn read_boxed<'a>(code: u8, source: &mut impl Source<'a>) -> Result<Box<Self>, Malformed> {
        let mut message = Self::spare_box();
        message.fill_as(code, source).map(|()| message)
    }

    #[inline]
    fn refill_boxed<'a>(
        target: &mut Option<Box<Self>>,
        code: u8,
        source: &mut impl Source<'a>,
    ) -> Result<(), Malformed> {
        target.get_or_insert_with(Self::spare_box).fill_as(code, source)
    }

    #[inline]
    fn write_fields(&self, sink: &mut impl Sink) {
        self.write(sink);
        if self.kind == BodyKind::Blob {
            self.blob.as_deref().unwrap_or(&Blob::default()).write(sink);
        }
    }
}

impl From<Message> for Command {
    fn from(message: Message) -> Self {
        Self::Message(message.into_box())
    }
}

/// The pool is large enough for what a few consumers acknowledge at once. It takes 1.5 MiB, and under 10 MiB
/// with long names.
const SPARE_BOXES_MAX: usize = 4096;
const SPARE_FOOTPRINT_MAX: usize = 1024;

/// Messages are boxed, as the broker keeps them, so that they are never moved.
pub type Messages = Vec<Box<Message>>;

thread_local! {
    /// A pool of boxes. Messages come and go in hundreds, and are too large for the allocator's own fast
    /// path.
    static SPARE_BOXES: RefCell<Messages> = const { RefCell::new(Vec::new()) };
}

/// This is `map_or(0, len)`, which the compiler does not inline into the path of every message.
#[inline(always)]
fn len_of<T>(field: Option<&T>, len: impl Fn(&T) -> usize) -> usize {
    if let Some(value) = field { len(value) } else { 0 }
}

impl Message {
    /// The property that makes a message its topic's last value, and the one that marks a replay of it.
    pub const RETAIN: &str = "ActiveMQ.Retain";
    pub const RETAINED: &str = "ActiveMQ.Retained";

    /// Returns a box that the caller must overwrite: a [recycled](Self::recycle) one still has its old
    /// header.
    #[inline(always)]
    pub(super) fn spare_box() -> Box<Self> {
        SPARE_BOXES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    /// Keeps the box for a later message, together with the names that such a message is likely to repeat.
    /// `footprint` is the message's [footprint](Self::footprint), or more.
    #[inline]
    pub fn recycle(mut self: Box<Self>, footprint: usize) {
        if footprint + self.ids_len() > SPARE_FOOTPRINT_MAX + self.payload_len() {
            return;
        }
        (self.content, self.marshalled_properties) = (None, None);
        self.transaction_id.take_if(|id| id.is_xa());
        // This fails only while the thread ends, when the pool is gone.
        let _ = SPARE_BOXES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < SPARE_BOXES_MAX {
                spares.push(self);
            }
        });
    }

    #[inline]
    fn fill_as<'a>(&mut self, code: u8, source: &mut impl Source<'a>) -> Result<(), Malformed> {
        self.kind = BodyKind::from_code(code).ok_or(Malformed::MisplacedType(code))?;
        self.refill(source)?;
        if self.kind == BodyKind::Blob {
            cold_path();
            self.blob = Some(Box::new(Blob::read(source)?));
        } else if self.blob.is_some() {
            cold_path();
            self.blob = None;
        }
        Ok(())
    }

    pub fn into_box(self) -> Box<Self> {
        let mut boxed = Self::spare_box();
        *boxed = self;
        boxed
    }

    /// The bytes of the body and the properties: what quotas and producer windows count.
    #[inline(always)]
    pub fn payload_len(&self) -> usize {
        self.content.as_ref().map_or(0, Bytes::len)
            + self.marshalled_properties.as_ref().map_or(0, Bytes::len)
    }

    /// The memory that holding this message takes, except for the ids that it shares with others.
    #[inline(always)]
    pub fn footprint(&self) -> usize {
        const ALLOCATOR_OVERHEAD: usize = 96;
        if !self.is_plain() {
            cold_path();
            return Described::footprint(self);
        }
        size_of::<Self>()
            + ALLOCATOR_OVERHEAD
            + self.payload_len()
            + if self.has_names() { self.names_len() } else { 0 }
    }

    /// The length of the names in the message's ids, which a spare box may be the last to hold.
    #[inline(always)]
    pub fn ids_len(&self) -> usize {
        let origin = self.message_id.as_ref().and_then(|id| id.producer_id.as_ref());
        let name = |id: &ProducerId| id.connection().len();
        len_of(self.producer_id.as_ref(), name)
            + len_of(origin, name)
            + len_of(self.destination.as_ref(), |to| to.name().len())
    }

    /// Returns true if the message has none of the rare fields that hold memory.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.data_structure.is_none()
            && self.broker_path.is_none()
            && self.cluster.is_none()
            && self.blob.is_none()
            && self.target_consumer_id.is_none()
            && self.original_transaction_id.is_none()
            && self.message_id.as_ref().is_none_or(|id| id.text_view.is_none())
    }

    #[inline(always)]
    fn has_names(&self) -> bool {
        self.group_id.is_some()
            || self.correlation_id.is_some()
            || self.jms_type.is_some()
            || self.user_id.is_some()
            || self.reply_to.is_some()
            || self.original_destination.is_some()
    }

    /// The memory that the common strings and names of the message's header take.
    #[inline(never)]
    fn names_len(&self) -> usize {
        let (text, name) = (|text: &Text| text.len() + 32, Destination::footprint);
        len_of(self.group_id.as_ref(), text)
            + len_of(self.correlation_id.as_ref(), text)
            + len_of(self.jms_type.as_ref(), text)
            + len_of(self.user_id.as_ref(), text)
            + len_of(self.reply_to.as_ref(), name)
            + len_of(self.original_destination.as_ref(), name)
    }

    /// Returns the priority clamped to 0 to 9, as Java does.
    #[inline]
    pub fn clamped_priority(&self) -> u8 {
        self.priority.clamp(0, 9) as u8
    }

    #[inline]
    pub fn is_expired(&self, now: Millis) -> bool {
        self.expiration > 0 && now > self.expiration
    }

    #[inline]
    pub fn broker_sequence(&self) -> i64 {
        self.message_id.as_ref().map_or(0, |id| id.broker_sequence_id)
    }

    pub fn properties(&self) -> Entries<'_> {
        Entries::of(self.marshalled_properties.as_deref().unwrap_or_default())
    }

    /// Looks up a property. The last entry of that name counts, as in Java. Entries after any damage are not
    /// found.
    pub fn property(&self, name: &[u8]) -> Option<Primitive<'_>> {
        self.properties().map_while(Result::ok).filter(|(key, _)| *key == name).last().map(|(_, value)| value)
    }

    /// Removes the properties named in `removed`, and adds or replaces those in `set`. An original stays.
    pub fn edit_properties(&mut self, removed: &[&str], set: &[(&str, Primitive<'_>)]) {
        let edited = || removed.iter().chain(set.iter().map(|(name, _)| name)).map(|name| name.as_bytes());
        let kept =
            self.properties().map_while(Result::ok).filter(|(key, _)| edited().all(|name| name != *key));
        let added = set.iter().map(|(name, value)| (name.as_bytes(), *value));
        let mut map = primitive::encode_map(kept.chain(added));
        if let Some((original, id)) = self.original().zip(self.message_id.as_ref()) {
            Self::put_original(&mut map, &[original], id);
        }
        self.marshalled_properties = Some(map.into());
    }
}

/// The identity of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageKey {
    /// A 64-bit fingerprint of the producer's id under a secret key. It is as good as the id, and keeps no
    /// memory alive.
    producer: u64,
    sequence: i64,
}

impl MessageKey {
    #[inline]
    pub fn identifies(&self, id: &MessageId) -> bool {
        self.sequence == id.producer_sequence_id && *self == id.key()
    }
}

impl MessageId {
    pub fn new(producer: &ProducerId, sequence: i64) -> Self {
        Self { producer_id: Some(producer.clone()), producer_sequence_id: sequence, ..Self::default() }
    }

    #[inline]
    pub fn key(&self) -> MessageKey {
        MessageKey {
            producer: self.producer_id.as_ref().map_or(0, Cacheable::fingerprint),
            sequence: self.producer_sequence_id,
        }
    }
}

/// The text form, which is the `JMSMessageID`.
impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.text_view, &self.producer_id) {
            (Some(text), _) if text.as_bytes().starts_with(b"ID:") => write!(f, "{text}"),
            (Some(text), _) => write!(f, "ID:{text}"),
            (None, Some(producer)) => write!(f, "{producer}:{}", self.producer_sequence_id),
            (None, None) => write!(f, "null:{}", self.producer_sequence_id),
        }
    }
}

/// A [`MessageDispatch`](super::MessageDispatch) that borrows its message, so that none is copied on its way out.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub consumer: &'a ConsumerId,
    pub message: &'a Message,
    pub redeliveries: i32,
    /// Stands in for the message's `broker_out_time`.
    pub departure: Millis,
    /// The message's log and sequence, if other consumers are likely to get the very same delivery.
    pub shared_as: Option<(u64, u64)>,
}

impl Delivery<'_> {
    pub const CODE: u8 = 21;

    /// Writes the fields of the equivalent `MessageDispatch`.
    #[inline]
    pub fn write_fields(&self, sink: &mut impl Sink) {
        super::Header::default().write(sink);
        sink.cached(Some(self.consumer));
        sink.cached(self.message.destination.as_ref());
        sink.nested(Some(self.message));
        self.redeliveries.write(sink);
    }

    /// A copy of the message as its consumer sees it. The body is shared.
    pub fn to_message(self) -> Message {
        Message {
            redelivery_counter: self.redeliveries,
            broker_out_time: self.departure,
            ..self.message.clone()
        }
    }

    #[cfg(test)]
    pub fn to_command(self) -> super::Command {
        let (consumer_id, message) = (Some(self.consumer.clone()), Some(Box::new(self.to_message())));
        super::MessageDispatch { consumer_id, message, ..Default::default() }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::ConnectionId;

    #[test]
    fn a_box_is_kept_with_usual_names_and_not_with_long_ones() {
        let is_kept = |connection_len: usize, queue_len: usize| {
            let producer = ConnectionId::new("c".repeat(connection_len)).producer(1, 1);
            let message = Box::new(Message {
                message_id: Some(MessageId::new(&producer, 1)),
                producer_id: Some(producer),
                destination: Some(Destination::queue("q".repeat(queue_len))),
                content: Some(vec![0; 10_000].into()),
                ..Message::default()
            });
            let footprint = message.footprint();
            message.recycle(footprint);
            Message::spare_box().destination.is_some()
        };
        assert_eq!([is_kept(100, 100), is_kept(4096, 100), is_kept(100, 4096)], [true, false, false]);
    }
}

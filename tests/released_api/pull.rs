//! The module `pull`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::path::Path;

use wireloop::client::Options;
use wireloop::pull::{AccessPoint, BytesMessage, Error, Producer, PullConsumer};
use wireloop::{Destination, Message, MessageError, ServerError, Settings, Value};

use crate::AutoTraits;

implements!(AccessPoint: AutoTraits + Clone + Debug);
const _: fn(Settings) -> Result<AccessPoint, Error> = AccessPoint::open_with;
const _: fn(&str) -> Result<AccessPoint, Error> = AccessPoint::connect;
const _: fn(&str, Options) -> Result<AccessPoint, Error> = AccessPoint::connect_with;
const _: fn(&AccessPoint) -> Result<Producer, Error> = AccessPoint::producer;
const _: fn(&AccessPoint) -> PullConsumer = AccessPoint::consumer;

fn _access_point_open(directory: impl AsRef<Path>) -> Result<AccessPoint, Error> {
    AccessPoint::open(directory)
}

implements!(BytesMessage: AutoTraits + Clone + Debug);
const _: &str = BytesMessage::TOPIC;
const _: &str = BytesMessage::QUEUE;
const _: fn(&BytesMessage) -> Result<Cow<'_, [u8]>, MessageError> = BytesMessage::body;
const _: fn(&BytesMessage) -> &Destination = BytesMessage::destination;
const _: fn(&BytesMessage, &str) -> Option<Value> = BytesMessage::header;
const _: fn(&BytesMessage) -> BTreeMap<String, Value> = BytesMessage::headers;
const _: fn(&BytesMessage, &str) -> Option<Value> = BytesMessage::property;
const _: fn(&BytesMessage) -> BTreeMap<String, Value> = BytesMessage::properties;
const _: fn(BytesMessage) -> Message = BytesMessage::into_message;

fn _bytes_message_with_header(this: BytesMessage, name: &str, value: impl Into<Value>) -> BytesMessage {
    BytesMessage::with_header(this, name, value)
}

fn _bytes_message_with_property(this: BytesMessage, name: &str, value: impl Into<Value>) -> BytesMessage {
    BytesMessage::with_property(this, name, value)
}

implements!(Error: AutoTraits + Debug + Display + std::error::Error);
const _: [Error; 2] = [Error::NotAttached, Error::NotWireloop];
const _: fn(String) -> Error = Error::InvalidName;
const _: fn(ServerError) -> Error = Error::Open;
const _: fn(wireloop::client::Error) -> Error = Error::Broker;
const _: fn(wireloop::client::Error) -> Error = From::from;
const _: fn(MessageError) -> Error = From::from;

fn _error_other_queue(error: Error) -> Option<String> {
    let Error::OtherQueue { attached, .. } = error else { return None };
    Some(attached)
}

fn _error_gap(error: Error) -> Option<(String, u64)> {
    let Error::Gap { topic, missed, .. } = error else { return None };
    Some((topic, missed))
}

implements!(Producer: AutoTraits + Debug);
const _: fn(&Producer, BytesMessage) -> Result<(), Error> = Producer::send;
const _: fn(&Producer) -> Result<(), Error> = Producer::flush;

fn _producer_create_bytes_message_to_topic(
    this: &Producer,
    topic: &str,
    body: impl Into<Vec<u8>>,
) -> BytesMessage {
    Producer::create_bytes_message_to_topic(this, topic, body)
}

fn _producer_create_bytes_message_to_queue(
    this: &Producer,
    queue: &str,
    body: impl Into<Vec<u8>>,
) -> BytesMessage {
    Producer::create_bytes_message_to_queue(this, queue, body)
}

implements!(PullConsumer: AutoTraits + Debug);
const _: fn(PullConsumer, u16) -> PullConsumer = PullConsumer::with_batch_size;
const _: fn(&mut PullConsumer) -> Result<Option<BytesMessage>, Error> = PullConsumer::poll;
const _: fn(PullConsumer) -> Result<(), Error> = PullConsumer::close;

fn _pull_consumer_attach_queue<'a>(
    this: &mut PullConsumer,
    queue: &str,
    topics: impl IntoIterator<Item = &'a str>,
) -> Result<(), Error> {
    PullConsumer::attach_queue(this, queue, topics)
}

#[test]
fn the_header_names_keep_their_values() {
    assert_eq!(BytesMessage::TOPIC, "Topic");
    assert_eq!(BytesMessage::QUEUE, "Queue");
}

//! Waits for one message, and answers with it.

use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::admin::compose::MESSAGE_LEN_MAX;
use crate::admin::job::{Job, Step};
use crate::admin::preview;
use crate::admin::request::{Parameters, Request};
use crate::admin::response::{Head, JSON, Problem, Status, TEXT};
use crate::broker::{Broker, PeerId};
use crate::command::{self, BodyKind, Destination, Failure, FailureKind, Millis};
use crate::message::{Body, Message};

/// This is also the default, as in ActiveMQ.
const TIMEOUT_MILLIS_MAX: Millis = 20_000;
/// Even a request that does not want to wait leaves the broker time to read a message from the disk.
const TIMEOUT_MILLIS_MIN: Millis = 100;
const POLL_MILLIS_MAX: Millis = 50;
/// Proxies refuse a longer head.
const HEADERS_LEN_MAX: usize = 8000;
/// A property becomes a header only if it cannot steer a browser or a proxy. Those headers all have a hyphen, or
/// are among these.
const TAKEN_NAMES: [&str; 19] = [
    "age",
    "allow",
    "connection",
    "date",
    "destination",
    "etag",
    "expires",
    "id",
    "link",
    "location",
    "nel",
    "pragma",
    "refresh",
    "server",
    "te",
    "trailer",
    "upgrade",
    "vary",
    "via",
];

pub fn start(
    request: &Request,
    from: Destination,
    peer: PeerId,
    broker: &mut Broker,
) -> Result<Job, Problem> {
    let parameters = Parameters::any(&request.query);
    let timeout = parameters.parsed("readTimeout", "a number of milliseconds")?.filter(|millis| *millis >= 0);
    let timeout = timeout.unwrap_or(Millis::MAX).clamp(TIMEOUT_MILLIS_MIN, TIMEOUT_MILLIS_MAX);
    let is_set = |name| parameters.text(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let text_type = [("xml", "application/xml"), ("json", JSON)].into_iter().find(|(name, _)| is_set(name));
    let text_type = text_type.map_or(TEXT, |(_, content_type)| content_type);
    let selector = request.header("selector").or(parameters.text("selector"));
    broker.subscribe_visitor(peer, from, selector.map(Into::into))?;
    let since = broker.time();
    Ok(Box::new(move |broker, out| {
        let waited = broker.time() - since;
        Ok(match broker.receive_as_visitor(peer, |message| answer(message, text_type))? {
            Some((head, body)) => {
                *out = body;
                Step::DoneWith(head)
            }
            None if waited >= timeout => Step::DoneWith(Status::NoContent.with(TEXT)),
            None => Step::Wait((waited / 4).clamp(1, POLL_MILLIS_MAX)),
        })
    }))
}

/// A message that cannot be handed over whole is refused, and so stays where it is.
fn answer(wire: Box<command::Message>, text_type: &'static str) -> Result<(Head, Vec<u8>), Failure> {
    let refuse = |reason: &dyn std::fmt::Display| {
        FailureKind::General
            .because(format_args!("The next message needs a messaging client, and stays: {reason}"))
    };
    if wire.payload_len() > MESSAGE_LEN_MAX {
        return Err(refuse(&format_args!("it has more than {MESSAGE_LEN_MAX} bytes")));
    }
    if matches!(wire.kind, BodyKind::Map | BodyKind::Stream | BodyKind::Blob) {
        return Err(refuse(&"its body is neither text nor bytes"));
    }
    let headers = headers_of(&wire);
    let (content_type, body) = match Message::from_wire(wire).body().map_err(|cause| refuse(&cause))? {
        Body::Text(text) => (text_type, text.into_bytes()),
        Body::Bytes(bytes) => ("application/octet-stream", bytes),
        Body::Object(bytes) => ("application/x-java-serialized-object", bytes),
        _ => (text_type, Vec::new()),
    };
    Ok((Head { status: Status::Ok, content_type, headers }, body))
}

fn headers_of(message: &command::Message) -> String {
    let own = [
        ("destination", message.destination.as_ref().map(Destination::qualified_name)),
        ("id", message.message_id.as_ref().map(ToString::to_string)),
        ("JMSCorrelationID", message.correlation_id.as_ref().map(|id| id.to_str().into_owned())),
        ("JMSReplyTo", message.reply_to.as_ref().map(Destination::qualified_name)),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let is_harmless = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte))
            && !TAKEN_NAMES.iter().any(|taken| taken.eq_ignore_ascii_case(name))
    };
    let mut headers = String::new();
    for (name, value) in own.chain(preview::properties_as_text(message).filter(|(name, _)| is_harmless(name)))
    {
        let line = format!("{name}: {}\r\n", utf8_percent_encode(&value, CONTROLS));
        if headers.len() + line.len() <= HEADERS_LEN_MAX {
            headers += &line;
        }
    }
    headers
}

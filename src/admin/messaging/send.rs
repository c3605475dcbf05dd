//! Sends the message that a request describes.

use std::time::Duration;

use crate::admin::compose::with_properties;
use crate::admin::destination::parse_destination;
use crate::admin::job::{Job, Step};
use crate::admin::request::Parameters;
use crate::admin::response::{Head, Problem, Status, TEXT};
use crate::broker::{Broker, PeerId};
use crate::command::{self, ProducerId};
use crate::message::{Destination, Message};

/// Every other parameter becomes a property.
const RESERVED: [&str; 10] = [
    "destination",
    "type",
    "body",
    "JMSDeliveryMode",
    "JMSPriority",
    "JMSTimeToLive",
    "JMSCorrelationID",
    "JMSReplyTo",
    "JMSType",
    "JMSXGroupID",
];
/// ActiveMQ's route has this default, although JMS has 4.
const PRIORITY_DEFAULT: u8 = 5;

pub fn start(
    pairs: &[(String, String)],
    body: &[u8],
    to: command::Destination,
    (peer, producer): (PeerId, &ProducerId),
    broker: &mut Broker,
) -> Result<Job, Problem> {
    let message = compose(pairs, body)?.into_wire(&Destination::from_wire(to), (producer, 1), broker.time());
    let message = message.map_err(|cause| Status::BadRequest.because(cause))?;
    let headers: String = message.message_id.iter().map(|id| format!("messageID: {id}\r\n")).collect();
    broker.send_as_visitor(peer, message)?;
    Ok(Box::new(move |_, out| {
        out.extend_from_slice(b"Message sent");
        Ok(Step::DoneWith(Head { headers: headers.clone(), ..Status::Ok.with(TEXT) }))
    }))
}

fn compose(pairs: &[(String, String)], body: &[u8]) -> Result<Message, Problem> {
    let (parameters, refuse) = (Parameters::any(pairs), |reason| Status::BadRequest.because(reason));
    let message = match pairs.iter().find(|(name, _)| name == "body") {
        Some((_, text)) => Message::text(text),
        None => str::from_utf8(body).map_or_else(|_| Message::bytes(body), Message::text),
    };
    let is_persistent = match parameters.text("JMSDeliveryMode").map(str::to_ascii_lowercase).as_deref() {
        None | Some("persistent" | "2") => true,
        Some("non_persistent" | "non-persistent" | "nonpersistent" | "1") => false,
        Some(_) => return Err(refuse("the parameter JMSDeliveryMode must be persistent or non_persistent")),
    };
    let priority = match parameters.parsed("JMSPriority", "a whole number from 0 to 9")? {
        Some(10..) => return Err(refuse("the parameter JMSPriority must be a whole number from 0 to 9")),
        priority => priority.unwrap_or(PRIORITY_DEFAULT),
    };
    let time_to_live = Duration::from_millis(parameters.number("JMSTimeToLive")?.unwrap_or(0));
    let mut message =
        message.with_persistence(is_persistent).with_priority(priority).with_time_to_live(time_to_live);
    if let Some(name) = parameters.text("JMSReplyTo") {
        let reply_to = parse_destination(name).map_err(|it| it.about("the parameter JMSReplyTo"))?;
        message = message.with_reply_to(&Destination::from_wire(reply_to));
    }
    message = parameters.text("JMSCorrelationID").into_iter().fold(message, Message::with_correlation_id);
    message = parameters.text("JMSType").into_iter().fold(message, Message::with_jms_type);
    message = parameters.text("JMSXGroupID").into_iter().fold(message, Message::with_group_id);
    let properties = pairs.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()));
    with_properties(message, properties.map(|(name, value)| (name.clone(), value.as_str().into())))
}

//! Speaks STOMP 1.2 in place of OpenWire.

use std::collections::HashMap;

use anyhow::{Context, bail};
use bytes::Bytes;

use super::options::AckMode;
use super::refusal::Refusal;
use super::wire::{Input, Translator};
use crate::command::primitive::Primitive;
use crate::command::{
    Cacheable, Command, ConnectionId, ConsumerId, Destination, Header, Message, MessageDispatch, MessageId,
    Outbound, Text, TransactionId, TransactionInfo,
};
use crate::stomp::FrameWriter;

/// A broker's frame has a few hundred bytes of headers, or some ten thousands with many properties.
const HEAD_LEN_MAX: usize = 1 << 20;

pub struct Stomp {
    ack_mode: &'static str,
    /// The subscription that was ended last. STOMP names one to delete its durable subscription.
    last_unsubscribed: i64,
    connection: ConnectionId,
    consumers: HashMap<i64, ConsumerId>,
}

impl Stomp {
    pub fn new(ack: AckMode) -> Self {
        let ack_mode = if ack == AckMode::Individual { "client-individual" } else { "client" };
        Self {
            ack_mode,
            last_unsubscribed: 0,
            connection: ConnectionId::new("stomp"),
            consumers: HashMap::new(),
        }
    }
}

impl Translator for Stomp {
    fn encode(&mut self, command: &Command, out: &mut Outbound) -> bool {
        let mut frame;
        match command {
            Command::ConnectionInfo(info) => {
                frame = FrameWriter::of_client("CONNECT", out);
                frame.header("accept-version", "1.2");
                frame.header("host", "localhost");
                frame.optional("login", text(&info.user_name));
                frame.optional("passcode", text(&info.password));
                frame.optional("client-id", text(&info.client_id));
                frame.finish(&Bytes::new());
                return true;
            }
            Command::Message(message) => {
                self.encode_message(message, out);
                return true;
            }
            Command::ConsumerInfo(info) => {
                frame = FrameWriter::of_client("SUBSCRIBE", out);
                frame.number("id", info.consumer_id.as_ref().map_or(0, ConsumerId::value));
                frame.optional("destination", info.destination.as_ref().map(path));
                frame.header("ack", self.ack_mode);
                frame.number("activemq.prefetchSize", info.prefetch_size.into());
                frame.optional("selector", text(&info.selector));
                frame.optional("activemq.subscriptionName", text(&info.subscription_name));
            }
            Command::MessageAck(ack) => {
                frame = FrameWriter::of_client("ACK", out);
                frame.optional("id", ack.last_message_id.as_ref().and_then(|id| text(&id.text_view)));
                name_transaction(&mut frame, &ack.transaction_id);
            }
            Command::TransactionInfo(info) => {
                frame = FrameWriter::of_client(
                    if info.step == TransactionInfo::BEGIN { "BEGIN" } else { "COMMIT" },
                    out,
                );
                name_transaction(&mut frame, &info.transaction_id);
            }
            Command::RemoveInfo(info) => match info.object_id.as_ref().and_then(ConsumerId::from_object) {
                Some(consumer) => {
                    self.last_unsubscribed = consumer.value();
                    frame = FrameWriter::of_client("UNSUBSCRIBE", out);
                    frame.number("id", self.last_unsubscribed);
                }
                None => frame = FrameWriter::of_client("DISCONNECT", out),
            },
            Command::RemoveSubscriptionInfo(info) => {
                frame = FrameWriter::of_client("UNSUBSCRIBE", out);
                frame.number("id", self.last_unsubscribed);
                frame.optional("activemq.subscriptionName", text(&info.subscription_name));
            }
            _ => return false,
        }
        finish(frame, command.header(), &Bytes::new());
        true
    }

    fn encode_message(&mut self, message: &Message, out: &mut Outbound) {
        let (mut frame, body) =
            (FrameWriter::of_client("SEND", out), message.content.clone().unwrap_or_default());
        frame.optional("destination", message.destination.as_ref().map(path));
        frame.number("content-length", body.len() as i64);
        frame.optional("persistent", message.persistent.then_some("true"));
        frame.optional("reply-to", message.reply_to.as_ref().map(path));
        frame.optional("JMSXGroupID", text(&message.group_id));
        name_transaction(&mut frame, &message.transaction_id);
        for (name, value) in message.properties().flatten() {
            let value = match value {
                Primitive::String(text) => String::from_utf8_lossy(text).into_owned(),
                other => other.as_integer().map_or("true".into(), |number| number.to_string()),
            };
            frame.header(&String::from_utf8_lossy(name), &value);
        }
        finish(frame, message.header, &body);
    }

    fn decode(&mut self, input: &mut &[u8], dispatch: &mut MessageDispatch) -> anyhow::Result<Option<Input>> {
        *input = input.trim_ascii_start();
        let Some(head_len) = input.windows(2).position(|pair| pair == b"\n\n") else {
            let is_plausible =
                input.len() <= HEAD_LEN_MAX && input.first().is_none_or(u8::is_ascii_uppercase);
            return if is_plausible { Ok(None) } else { bail!("this port does not speak STOMP") };
        };
        let (head, rest) = (String::from_utf8_lossy(&input[..head_len]), &input[head_len + 2..]);
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let body_len = match header("content-length") {
            Some(len) => Some(len.parse().context("the broker sent a faulty content-length")?),
            None => rest.iter().position(|byte| *byte == 0),
        };
        let Some((body, [_, rest @ ..])) = body_len.and_then(|len| rest.split_at_checked(len)) else {
            return Ok(None);
        };
        let frame = match head.lines().next() {
            Some("CONNECTED" | "RECEIPT") => Input::Answer,
            Some("MESSAGE") => {
                let value = header("subscription")
                    .and_then(|id| id.parse().ok())
                    .context("a message names no subscription")?;
                let consumer =
                    self.consumers.entry(value).or_insert_with(|| self.connection.consumer(1, value));
                let ack = header("ack").context("the broker does not speak STOMP 1.2")?.replace(r"\c", ":");
                let message = dispatch.message.get_or_insert_default();
                message.message_id = Some(MessageId { text_view: Some(ack.into()), ..MessageId::default() });
                (dispatch.consumer_id, message.content) =
                    (Some(consumer.clone()), Some(Bytes::copy_from_slice(body)));
                Input::Dispatch
            }
            Some("ERROR") => {
                let reason = Text::from(header("message").unwrap_or_default().replace(r"\c", ":"));
                return Err(Refusal(reason.to_string()).into());
            }
            _ => bail!("this port does not speak STOMP"),
        };
        *input = rest;
        Ok(Some(frame))
    }
}

fn text(text: &Option<Text>) -> Option<std::borrow::Cow<'_, str>> {
    text.as_ref().map(Text::to_str)
}

fn path(destination: &Destination) -> String {
    format!("/{}/{}", if destination.is_queue() { "queue" } else { "topic" }, destination.name().to_str())
}

fn name_transaction(frame: &mut FrameWriter<'_>, id: &Option<TransactionId>) {
    if let Some(TransactionId::Local(local)) = id {
        frame.number("transaction", local.value);
    }
}

fn finish(mut frame: FrameWriter<'_>, header: Header, body: &Bytes) {
    if header.response_required {
        frame.number("receipt", header.command_id.into());
    }
    frame.finish(body);
}

//! Speaks MQTT 3.1.1 in place of OpenWire. A send that is to be confirmed has QoS 1, and any other QoS 0.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;

use super::refusal::Refusal;
use super::wire::{Input, Translator};
use crate::command::{
    Cacheable, Command, ConnectionId, ConnectionInfo, ConsumerId, Destination, Message, MessageDispatch,
    MessageId, Outbound,
};
use crate::mqtt::reason;
use crate::mqtt::wire::*;

/// `SUBSCRIBE` and `UNSUBSCRIBE` need an id, but their answers are only counted.
const ANY_ID: [u8; 2] = [0xFF; 2];

pub struct Mqtt {
    subscription_qos: u8,
    is_clean: bool,
    connection: ConnectionId,
    consumers: HashMap<Box<[u8]>, ConsumerId>,
    /// The topic of the subscription that was ended last.
    last_closed: Box<[u8]>,
    /// The destination of the last send, and its topic.
    last_sent: Option<(Destination, Box<[u8]>)>,
    last_id: u16,
}

impl Mqtt {
    pub fn new(subscription_qos: u8, is_clean: bool) -> Self {
        let (consumers, last_closed, last_sent, last_id) = Default::default();
        let connection = ConnectionId::new("mqtt");
        Self { subscription_qos, is_clean, connection, consumers, last_closed, last_sent, last_id }
    }

    fn connect(&self, info: &ConnectionInfo, out: &mut Vec<u8>) {
        let password = info.user_name.as_ref().and(info.password.as_ref());
        let flags = u8::from(info.user_name.is_some()) << 7
            | u8::from(password.is_some()) << 6
            | u8::from(self.is_clean) << 1;
        let mut payload = Vec::new();
        for text in info.client_id.iter().chain(&info.user_name).chain(password) {
            put_binary(&mut payload, text.to_str().as_bytes());
        }
        put_packet(out, CONNECT, &[b"\0\x04MQTT\x04", &[flags, 0, 0], &payload]);
    }

    fn take_publish(
        &self,
        first: u8,
        mut body: Reader<'_>,
        dispatch: &mut MessageDispatch,
    ) -> anyhow::Result<()> {
        let consumer = self.consumers.get(body.binary().map_err(malformed)?);
        let id = if first & 6 == 0 { 0 } else { body.short().map_err(malformed)? };
        dispatch.consumer_id =
            Some(consumer.context("the broker sent a topic that nobody subscribed to")?.clone());
        let message = dispatch.message.get_or_insert_default();
        message.message_id = Some(MessageId { producer_sequence_id: id.into(), ..MessageId::default() });
        message.content = Some(Bytes::copy_from_slice(body.0));
        Ok(())
    }
}

impl Translator for Mqtt {
    fn encode(&mut self, command: &Command, out: &mut Outbound) -> bool {
        let length = |topic: &[u8]| (topic.len() as u16).to_be_bytes();
        match command {
            Command::ConnectionInfo(info) => self.connect(info, &mut out.bytes),
            Command::ConsumerInfo(info) => {
                let topic = info.destination.as_ref().map(topic_of).unwrap_or_default();
                put_packet(
                    &mut out.bytes,
                    SUBSCRIBE,
                    &[&ANY_ID, &length(&topic), &topic, &[self.subscription_qos]],
                );
                let value = info.consumer_id.as_ref().map_or(0, ConsumerId::value);
                self.consumers.insert(topic, self.connection.consumer(1, value));
            }
            Command::MessageAck(ack) => {
                match ack.last_message_id.as_ref().map_or(0, |id| id.producer_sequence_id) {
                    0 => return false,
                    id => put_packet(&mut out.bytes, PUBACK, &[&(id as u16).to_be_bytes()]),
                }
            }
            Command::RemoveInfo(info) => match info.object_id.as_ref().and_then(ConsumerId::from_object) {
                Some(closed) => {
                    let found =
                        self.consumers.iter().find(|(_, consumer)| consumer.value() == closed.value());
                    self.last_closed = found.map(|(topic, _)| topic.clone()).unwrap_or_default();
                    return false;
                }
                // A `DISCONNECT` has no answer.
                None => put_packet(&mut out.bytes, PINGREQ, &[]),
            },
            Command::RemoveSubscriptionInfo(_) => {
                put_packet(
                    &mut out.bytes,
                    UNSUBSCRIBE,
                    &[&ANY_ID, &length(&self.last_closed), &self.last_closed],
                );
            }
            Command::ShutdownInfo(_) => put_packet(&mut out.bytes, DISCONNECT, &[]),
            _ => return false,
        }
        true
    }

    fn encode_message(&mut self, message: &Message, out: &mut Outbound) {
        let (Some(to), Some(body)) = (&message.destination, &message.content) else { return };
        self.last_sent.take_if(|(last, _)| last != to);
        let (_, topic) = self.last_sent.get_or_insert_with(|| (to.clone(), topic_of(to)));
        let qos = u8::from(message.header.response_required);
        out.bytes.push(PUBLISH | qos << 1);
        put_number(&mut out.bytes, 2 + topic.len() + 2 * usize::from(qos) + body.len());
        put_binary(&mut out.bytes, topic);
        if qos == 1 {
            self.last_id = self.last_id % (u16::MAX - 1) + 1;
            out.put(&self.last_id.to_be_bytes());
        }
        out.put_body(body);
    }

    fn decode(&mut self, input: &mut &[u8], dispatch: &mut MessageDispatch) -> anyhow::Result<Option<Input>> {
        let Some((start, end)) = frame(input).map_err(malformed)? else { return Ok(None) };
        let Some(packet) = input.split_off(..end) else { return Ok(None) };
        Ok(Some(match (packet[0], &packet[start..]) {
            (first @ PUBLISH..PUBACK, body) => {
                self.take_publish(first, Reader(body), dispatch).map(|()| Input::Dispatch)?
            }
            (CONNACK, [_, code @ 1..=u8::MAX]) => {
                return Err(Refusal(format!("the login is refused with the code {code}")).into());
            }
            (SUBACK, [_, _, reason::UNSPECIFIED]) => {
                return Err(
                    Refusal("no right to the topic, or a limit; --name chooses the topics".into()).into()
                );
            }
            (CONNACK | PUBACK | SUBACK | UNSUBACK | PINGRESP, _) => Input::Answer,
            _ => bail!("this port does not speak MQTT"),
        }))
    }
}

fn topic_of(destination: &Destination) -> Box<[u8]> {
    destination.name().to_str().replace('.', "/").into_bytes().into()
}

fn malformed(refusal: reason::Refusal) -> anyhow::Error {
    anyhow!("this port does not speak MQTT: {}", refusal.reason)
}
